"""What comes with a message: files, history, quote and thread. Each is loaded only if needed.

G8: other people's words are marked here as allowed or not, and `build_context` then filters them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kernel.adapter import Preflight
from kernel.calls import Warn, call
from kernel.context import is_visible
from kernel.facts import Excerpt, Facts, Supplemental
from kernel.history import HistoryWindow
from kernel.keys import history_key
from kernel.limits import MAX_ATTACHMENTS
from kernel.media import Media
from kernel.policy import Policy


async def load_supplements(
    facts: Facts, early: Preflight, pending: Sequence[Excerpt], policy: Policy, warn: Warn
) -> Facts:
    """The facts of a turn, with all that its agent may be shown."""
    mark = partial(_mark, facts, policy)
    history = (*map(mark, facts.message.inbound_history), *pending)
    if history:
        facts = facts.with_(message=facts.message.with_(inbound_history=history))
    if callable(early.media):
        media = await load("media", early.media, facts.media, warn)
        facts = facts.replace(media=media[:MAX_ATTACHMENTS])

    thread = await load("the thread", early.thread, (), warn) if early.thread else ()
    if not (thread or facts.supplemental):
        return facts
    given = facts.supplemental or Supplemental()
    quote = given.quote and mark(given.quote)
    may_see_quote = quote and is_visible(policy.context_visibility, "quote", quote.sender_allowed)
    if quote and may_see_quote and early.quote_media:
        media = await load("the quote's media", early.quote_media, quote.media, warn)
        quote = quote.replace(media=media[:MAX_ATTACHMENTS])
    shown = {facts.message_id, *(entry.id for entry in history)} - {None}
    thread = tuple(mark(each) for each in thread or given.thread if each.id not in shown)
    forwarded = given.forwarded and mark(given.forwarded)
    return facts.replace(supplemental=Supplemental(quote=quote, forwarded=forwarded, thread=thread))


def mark_again(facts: Facts, policy: Policy, pending: Sequence[Excerpt]) -> list[Excerpt]:
    """Pending entries as the policy sees them now. It may have changed since they were kept."""
    return [_mark(facts, policy, entry, again=True) for entry in pending]


async def keep_in_history(
    history: HistoryWindow, facts: Facts, early: Preflight, policy: Policy, warn: Warn, wait: bool
) -> bool:
    """Keep a message that started no turn. Of its files, only images are loaded."""
    options, group = early.history, facts.access.group
    entry = Excerpt(
        id=facts.message_id,
        sender=facts.sender,
        body=_history_text(facts, policy),
        media=facts.media,
        timestamp=facts.timestamp,
        sender_allowed=group is None or group.sender_allowed,
    )
    most = policy.history_media_limit if options.media_limit is None else options.media_limit
    loader = partial(early.images, most) if early.images else early.media
    may_have_images = not facts.media or any(map(_may_be_image, facts.media))
    images = None
    # G13: the room waits for this download, so there is none for a sender who is not allowed.
    if callable(loader) and may_have_images and entry.sender_allowed:
        images = partial(load, "media", loader, facts.media, warn)
    return await history.record(
        history_key(facts, options.key),
        entry,
        limit=policy.history_limit if options.limit is None else options.limit,
        media=images,
        media_limit=most,
        should_record=options.should_record,
        wait=wait,
    )


async def load(
    what: str, loader: Callable[[], Any], known: tuple[Any, ...], warn: Warn
) -> tuple[Any, ...]:
    """Call a loader. A failed download loses no message: what was `known` stays, with a warning."""
    try:
        loaded = list(await call(loader))
    except Exception as error:
        warn(f"loading {what}", error)
        return known
    for place, item in enumerate(loaded):
        if isinstance(item, BaseException):  # As gather(..., return_exceptions=True) gives.
            warn(f"loading {what}", item)
            loaded[place] = known[place] if place < len(known) else Media()
    return tuple(loaded) or known


def _may_be_image(item: Media) -> bool:
    return item.category in ("image", "unknown")


def _history_text(facts: Facts, policy: Policy) -> str:
    """A forward is marked as one, or its words would read as the sender's own."""
    text = facts.message.text
    forward = facts.supplemental and facts.supplemental.forwarded
    if not forward:
        return text
    if not forward.body:  # The platform gave the forwarded words as the message itself.
        return f"[Forwarded] {text}".strip()
    is_allowed = _mark(facts, policy, forward).sender_allowed
    words = forward.body if is_visible(policy.context_visibility, "forwarded", is_allowed) else ""
    return f"{text} [Forwarded] {words}".strip()


def _mark(facts: Facts, policy: Policy, excerpt: Excerpt, again: bool = False) -> Excerpt:
    """An excerpt with `sender_allowed` filled in. The bot and the current sender always are."""
    if excerpt.sender_allowed is not None and not again:
        return excerpt
    author = excerpt.sender
    is_party = author is not None and (author.is_self or author.id == facts.sender.id)
    allowed = is_party or policy.allows(facts.channel, facts.conversation, author)
    return excerpt if allowed == excerpt.sender_allowed else excerpt.replace(sender_allowed=allowed)
