"""The rule for the message that the agent is given."""

import re
from collections.abc import Iterator

from channels_demo.checks.process import path_of
from channels_demo.checks.record import Said, Turn
from channels_demo.checks.rules.rule import Fault, Rule, clip, is_undermined, troubles
from channels_demo.checks.texts import answer_marks, lost_in_message, message_marks, unpadded
from channels_demo.checks.trial import Trial
from channels_demo.toolkit.scene import Person, Post
from kernel import Context, Excerpt, Media, Sender, Supplemental


@Rule
def told_truly(trial: Trial) -> Iterator[Fault]:
    """The agent is told what the person sent: who, when, the whole text and all that came along."""
    for said in trial.messages:
        for turn in said.turns:
            if not _is_burst(trial, said, turn):
                faults = _untruths(trial, said, turn.context)
                yield from (fault._replace(result=turn.lane.result) for fault in faults)


def _is_burst(trial: Trial, said: Said, turn: Turn) -> bool:
    """Did the turn take in another message too?"""
    others = (lane.result for lane in trial.lanes if lane.step.post is not said.post)
    leaders = [result.merged_into for result in others if result and result.merged_into]
    if turn.lane.result is None:  # It was killed, and the kernel had no time to say.
        return len(set(message_marks(turn.context.text)) - said.marks) > 0 or not said.marks
    return turn.lane.result in leaders


def _untruths(trial: Trial, said: Said, context: Context) -> Iterator[Fault]:
    post = said.post
    extra = context.supplemental or Supplemental()
    is_calm = not (troubles(said.lanes) or is_undermined(said))  # Then every look-up has worked.
    if wrong := misnamed(trial, context.sender, post.author, needs_name=is_calm):
        yield Fault(f"The sender was {wrong}.", "Give Sender the author's stable id, and name.")
    if "times" in trial.can and abs((context.timestamp or 0) / 1000 - post.time) > 2:
        yield Fault(
            f"The time was {context.timestamp}, and should be {int(post.time) * 1000}.",
            "Set Event.timestamp from the platform's time, in milliseconds since the epoch.",
        )
    if (context.conversation.kind == "direct") != bool(post.room.partner):
        yield Fault(
            f"{post.room.name} was called a {context.conversation.kind} conversation.",
            'Give a private chat, and no other, Conversation(kind="direct").',
        )
    heard = context.text
    if post.forwarded_from and extra.forwarded and not message_marks(heard):
        heard = extra.forwarded.body
    lost = [mistold(trial, version.text, heard) for version in said.versions]
    if all(lost):
        yield Fault(
            f"{clip(post.text)} reached the agent as {clip(heard)}: {lost[-1]}.",
            "Pass on the whole text. Undo the platform's escaping once, and remove only this "
            "bot's mention.",
        )
    elif stray := _words_of_the_quote(said, heard):
        yield Fault(
            f"{stray!r}, from the message that it answers, was given as the sender's own word.",
            "Take the whole of a quoted text out of the message, and give it as the quote.",
        )
    if post.forwarded_from and context.command:
        fix = 'Give a forward Message(command_body=""): its words are somebody else\'s.'
        yield Fault(f"A forwarded {context.command} was run as the sender's command.", fix)
    if wrong := _misfiled(trial, context, post, is_calm):
        yield Fault(wrong, "Give one Media per file, in order, with its type, name, and id or url.")
    if wrong := _misforwarded(trial, extra.forwarded, post):
        fix = "Give Supplemental(forwarded=Excerpt(sender=...)) for a forward, with its author."
        yield Fault(f"The forward's origin was {wrong}.", fix)
    if is_calm and (wrong := _misquoted(trial, extra, post)):
        fix = (
            "Give a reply, and nothing else, Supplemental(quote=Excerpt(id, sender, body, media))."
        )
        yield Fault(wrong, fix)


def _words_of_the_quote(said: Said, heard: str) -> str | None:
    quoted = re.findall(r"(?<![@\w])\w{4,}", said.post.reply_to.text) if said.post.reply_to else []
    own = " ".join(version.text for version in said.versions)
    words = set(re.findall(r"(?<![@!\w])\w+", heard))  # A mention may be spelt another way.
    return next((word for word in quoted if word in words and word not in own), None)


def mistold(trial: Trial, typed: str, heard: str) -> str | None:
    """How a text differs from what was typed, if it does in more than the form of its mentions."""
    if message_marks(heard) != message_marks(typed) or answer_marks(heard):
        return "it is missing, doubled, or mixed with another message"
    if heard.strip() and not typed:
        return "there was no text"
    parts = trial.sim.split_mentions(typed.replace("`", " "))
    words = " ".join(part for part in parts if isinstance(part, str)).strip()
    if lost := lost_in_message(words, heard):
        return f"see {lost!r}"
    for person in trial.sim.people.values():
        is_named = any(name in heard for name in (person.name, person.display_name, person.id))
        if person in parts and person is not trial.sim.bot and not is_named:
            return f"the mention of {person.display_name} is gone"
    return None


def misnamed(
    trial: Trial, sender: Sender | None, person: Person, needs_name: bool = False
) -> str | None:
    """How a sender differs from the person, if it does. A bot may go by more than one id."""
    if sender is None:
        return f"left out, and should be {person.display_name}"
    if person.id not in sender.id and not (person.is_bot and (sender.is_bot or sender.is_self)):
        return f"{sender.id!r}, and should be {person.display_name}'s id, {person.id!r}"
    names = f"{sender.name or ''} {sender.username or ''} {sender.display_label or ''}".lower()
    is_named = person.name in names or person.display_name.lower() in names
    is_another = any(other in names.split() for other in trial.sim.people if other != person.name)
    if is_another or (needs_name and "names" in trial.can and not is_named):
        return f"named {sender.name!r}, and should be {person.display_name!r}"
    return None


def _misfiled(trial: Trial, context: Context, post: Post, is_calm: bool) -> str | None:
    extra = context.supplemental or Supplemental()
    others = [each for each in (extra.quote, extra.forwarded, *extra.thread) if each]
    media = context.media[: len(post.files)]  # Those of a quote follow.
    if not 0 <= len(context.media) - len(post.files) <= sum(len(each.media) for each in others):
        is_split = not is_calm and 0 < len(media) < len(post.files)  # As a crash splits an album.
        got = len(context.media)
        return None if is_split else f"Of {len(post.files)} files, the agent got {got}."
    downloads = is_calm and getattr(trial.adapter, "download", None) == trial.download
    if downloads and any(item.path != path_of(item) for item in context.media if item.id):
        return "A file was not downloaded, or came with the path of another."
    handles = {item.id or item.url or item.path for item in media} - {None}
    if "file ids" in trial.can and len(handles) < len(media):
        return "A file came without an id or url of its own, so nobody could fetch it."
    names = [file.name for file in post.files]
    for item, file in zip(media, post.files, strict=True):
        kind = Media(content_type=file.content_type).category
        if item.category != kind and (kind == "image" or item.category != "unknown"):
            return f"{file.name} came as {item.category}."
        if (handle := trial.sim.handle_of(file)) and handle not in (item.id, item.url):
            return f"{file.name} came as {item.id or item.url!r}, and the whole file is {handle!r}."
        needs_name = kind == "document" and "file names" in trial.can
        if item.name != file.name and (needs_name or item.name in names):
            return f"{file.name} came under the name {item.name!r}."
    return None


def _misforwarded(trial: Trial, forward: Excerpt | None, post: Post) -> str | None:
    if post.forwarded_from:
        return misnamed(trial, forward.sender if forward else None, post.forwarded_from)
    return "made up" if forward and not post.reply_to else None


def _misquoted(trial: Trial, extra: Supplemental, post: Post) -> str | None:
    original = post.reply_to
    if original is None:  # To ask in a thread may count as quoting its first message.
        if extra.quote is None or (post.thread and _is_copy(extra.quote, post.thread)):
            return None
        return f"It answered nothing, yet {clip(extra.quote.body)} was quoted."
    quote = extra.quote or extra.forwarded  # Where replies are shares.
    if quote is None:
        return f"It answered {clip(original.text)}, which was not quoted."
    writer = original.forwarded_from if message_marks(quote.body) else None
    if wrong := misnamed(trial, quote.sender, writer or original.author):
        return f"The quote's author was {wrong}."
    if (
        len(quote.media) != len(original.files)
        and len(original.files) < 2
        and "captions" in trial.can
    ):
        return f"The quote came with {len(quote.media)} files, and had {len(original.files)}."
    is_plain = not (original.edits or original.forwarded_from or original.author is trial.sim.bot)
    if is_plain and (lost := mistold(trial, unpadded(original.text), quote.body)):
        return f"{clip(original.text)} was quoted as {clip(quote.body)}: {lost}."
    if not _is_copy(quote, original):
        return f"It answered {clip(original.text)}, and {clip(quote.body)} was quoted."
    return None


def _is_copy(excerpt: Excerpt, post: Post) -> bool:
    """A long message may be quoted in part, and an edited one in either form."""
    marks = message_marks(post.text)
    is_same = message_marks(excerpt.body) == marks or bool(post.forwarded_from)
    return bool(post.edits) or (
        is_same and answer_marks(excerpt.body)[:1] == answer_marks(post.text)[:1]
    )
