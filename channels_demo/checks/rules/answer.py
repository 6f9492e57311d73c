"""The rule for what people read of an answer."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations

from channels_demo.checks.record import Said, Turn
from channels_demo.checks.rules.rule import (
    WAITS,
    Fault,
    Rule,
    clip,
    is_undermined,
    speaker,
    troubles,
)
from channels_demo.checks.story import CHOICES, Answer
from channels_demo.checks.texts import answer_marks, inline_styles, lost_in_answer
from channels_demo.checks.trial import Trial
from channels_demo.toolkit.scene import Post

_SHARED = "Keep nothing about one reply on the adapter: turns run side by side."
_QUOTED = re.compile("“.*?”")
_ESCAPE = (
    "Escape the agent's text once, after cutting it, in posts, drafts and edits alike. "
    "(A simulator of your own must give `publish` what people read, not the wire's markup.)"
)


def repeated(said: Iterable[str], shown: Iterable[str]) -> list[str]:
    """The agent's words that people read more often than it said them."""
    wanted = Counter(word for text in said for word in re.findall(r"\w+", text))
    seen = Counter(word for text in shown for word in re.findall(r"\w+", text))
    return [word for word in wanted if seen[word] > wanted[word]]


@Rule
def read_truly(trial: Trial) -> Iterator[Fault]:
    """People read what the agent said: whole, once, in order, and as it was written."""
    for said in trial.all_said:
        for fault in _misread(trial, said) if said.turns else ():
            yield fault._replace(result=speaker(said))
    yield from _out_of_turn(trial)


def _misread(trial: Trial, said: Said) -> Iterator[Fault]:
    turn = said.turns[-1]
    posts = [post for post in said.posts if not is_stranded_draft(trial, said, post)]
    # The kernel's notice of a cut-off answer quotes that answer's start.
    shown = "\n".join(_QUOTED.sub("", post.text) for post in posts)
    yield from _garbled(trial, said)
    yield from _doubled(trial, said, shown)
    yield from _wrong_files(said, [file.name for post in posts for file in post.files])
    is_calm = not (troubles(said.lanes) or is_undermined(said) or said.lost_its_draft)
    if is_calm and len(said.turns) == 1 and _was_redone(trial, said):
        yield Fault(
            "The platform refused to finish the draft, though nothing was set to fail.",
            "Keep a draft within the platform's limits for an edit, in size and in number.",
        )

    result = speaker(said)
    is_sent = result and result.admission.runs_agent and not result.error
    if result and is_sent and all(each.outcome != "unknown" for each in result.deliveries):
        yield from _incomplete(turn, said.answer, posts, shown)
        yield from _unstyled(trial, turn, said.answer, posts)
        has_leftovers = any(number != turn.number for number, _ in answer_marks(shown))
        if has_leftovers and not _is_disowned(trial, said, shown):
            yield Fault(
                "Part of an answer that was cut off still stands beside the new one.",
                "Return the id of every message from deliver, and let delete remove that message.",
            )


def _garbled(trial: Trial, said: Said) -> Iterator[Fault]:
    """Every state of every post counts, a draft's too."""
    turns = said.turns + (said.offer.turns if said.offer else [])  # A choice edits its offer.
    written = {turn.number: turn.text for turn in turns}
    for text in (effect.text for call in said.calls for effect in call.effects):
        for number in sorted({number for number, _ in answer_marks(text)}):
            if number not in written:
                yield Fault(f"People read {clip(text)}, from another message's answer.", _SHARED)
            elif wrong := lost_in_answer(written[number], text):
                yield Fault(_contrast(*wrong), _ESCAPE)


def _doubled(trial: Trial, said: Said, shown: str) -> Iterator[Fault]:
    number = said.turns[-1].number
    places = [place for turn, place in answer_marks(shown) if turn == number]
    if twice := repeated(map(str, set(places)), map(str, places)):
        advice = ["Repeat a send only if it surely failed, or under the same key."]
        if said.answer.is_streamed and hasattr(trial.adapter, "preview"):
            advice.append("Edit the draft that info.preview_id names; preview must return its id.")
        if len(said.lanes) > len(said.step.events):  # It ran again, perhaps much later.
            advice.append("`idempotent` must not be longer than the platform remembers a key.")
        yield Fault(f"People read A{number}.{min(twice, key=int)} twice.", " ".join(advice))
    if places != sorted(places):
        yield Fault("The answer's parts came out of order.", "Await each send before the next.")


def _wrong_files(said: Said, names: list[str]) -> Iterator[Fault]:
    own = [name for turn in said.turns for name in turn.files]
    if len(names) > len(own):
        yield Fault(f"People got {len(names)} files for {len(own)}.", "Send each file once.")
    for name in (name for name in names if name not in own):
        if name.startswith("turn"):
            yield Fault(f"People got {name}, a file of another answer.", _SHARED)
        elif all(each.endswith(".pdf") for each in own):  # A picture may go without a name.
            yield Fault(f"{own[-1]} came as {name}.", "Upload a file under its Media.name.")


def _incomplete(turn: Turn, answer: Answer, posts: list[Post], shown: str) -> Iterator[Fault]:
    """What is missing from an answer that was reported as sent."""
    if missing := [mark for mark in answer_marks(turn.text) if mark not in answer_marks(shown)]:
        marks = ", ".join(f"A{number}.{place}" for number, place in missing[:8])
        yield Fault(
            f"It was reported as sent, and people never read {marks}.",
            "Send every part, read each response, and raise if one failed. Give each its own key.",
        )
    elif wrong := lost_in_answer(turn.text, shown):
        yield Fault(_contrast(*wrong), "Cut with kernel.chunk, the same way at every attempt.")
    came = sum(len(post.files) for post in posts) + sum(name in shown for name in turn.files)
    if came < len(turn.files):
        yield Fault(
            f"It was reported as sent, and of {answer.file}, {came} came.",
            "Send all of payload.media, each under its own key, or raise RefusedError.",
        )
    buttons = [label for post in posts for label in post.buttons]
    if answer.choices and buttons not in ([], list(CHOICES)):
        yield Fault(f"The buttons said {buttons}.", "Show info.buttons once, on the last part.")


def _unstyled(trial: Trial, turn: Turn, answer: Answer, posts: list[Post]) -> Iterator[Fault]:
    last_writes = {effect.post: call for call in trial.sim.calls for effect in call.effects}
    bodies = str([last_writes[post].body for post in posts]).replace("\\", "")
    for address in re.findall(r"\]\((.*?)\)", answer.odd) if turn.text else ():
        if address not in bodies:
            yield Fault(f"A link lost its address, {address}.", "Show the address, or link to it.")
    styles = {style for post in posts for style in trial.sim.styles_of(post)}
    if styles and "**" not in bodies and "](" not in bodies and not answer.filler:
        for style, text in sorted(inline_styles(turn.text) - styles):
            fix = "Put each span over its own text, counting in the platform's unit."
            yield Fault(f"People did not see {text!r} as {style}.", fix)


def _out_of_turn(trial: Trial) -> Iterator[Fault]:
    calm = [
        said for said in trial.messages if said.turns and said.posts and not troubles(said.lanes)
    ]
    order = trial.sim.sent
    for first, second in combinations(calm, 2):
        is_together = first.turns[0].context.session_key == second.turns[0].context.session_key
        is_late = order.index(first.posts[-1]) > order.index(second.posts[0])
        if is_together and is_late and len(first.turns) == 1 and not first.turns[0].is_cut_off:
            fix = "Await every send inside deliver, and set Event.conversation_id to the room's id."
            yield Fault(f"{clip(second.post.text)} was answered out of turn.", fix, speaker(second))


def _contrast(written: str, read: str) -> str:
    return f"The agent wrote {clip(written)}, and people read {clip(read)}."


def _was_redone(trial: Trial, said: Said) -> bool:
    """Was a draft deleted after a send that the platform refused?"""
    sends = [call for call in said.calls if trial.sim.is_send(call.method)]
    has_deleted = any(effect.kind == "delete" for call in sends for effect in call.effects)
    return has_deleted and not all(call.effects for call in sends)


def is_stranded_draft(trial: Trial, said: Said, post: Post) -> bool:
    """A draft stays on screen if its id never came back, or if nothing could remove it."""
    trouble = troubles(said.lanes) - WAITS
    failures = sum(call.failure is not None for call in said.calls)
    could_delete = hasattr(trial.adapter, "delete") and trouble == {"refused"} and failures == 1
    if not (said.answer.is_streamed and trouble) or could_delete:
        return False
    marks = set(answer_marks(post.text))
    later = said.posts[said.posts.index(post) + 1 :]
    again = {mark for each in later for mark in answer_marks(each.text)}
    is_in_doubt = any(post in call.posts and call.response is None for call in said.calls)
    # The kernel risks a repeat of a long answer's start, sooner than lose all the rest of it.
    is_repeated = is_in_doubt and bool(said.answer.filler and marks & again)
    return is_repeated or (bool(marks) and marks < again)


def _is_disowned(trial: Trial, said: Said, shown: str) -> bool:
    """What a failed attempt left must be deleted or, where that cannot be, marked as cut off."""
    can_delete = hasattr(trial.adapter, "delete") and getattr(trial.adapter, "durable", False)
    can_delete = can_delete and said.turns[-1].time - said.turns[0].time < 3600  # Not too late.
    has_doubt = any(call.response is None for call in said.calls)
    has_doubt = has_doubt or bool(troubles(said.lanes) - WAITS - {"crash"})
    return has_doubt or is_undermined(said) or ("cut off" in shown and not can_delete)
