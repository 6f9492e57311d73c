"""How a message that started no turn becomes an entry of pending history."""

from functools import partial

from kernel.adapter import LazyMedia, Preflight
from kernel.context import may_see
from kernel.extras.bursts import Received
from kernel.extras.corrections import Corrections
from kernel.extras.supplements import load_media, mark_excerpt, warn_of_gaps
from kernel.facts import Excerpt, Facts
from kernel.history import HistoryWindow
from kernel.keys import history_key
from kernel.policy import Policy
from kernel.result import Result


async def keep(
    messages: list[Received], result: Result, history: HistoryWindow, corrections: Corrections
) -> None:
    """Each message of a burst is an entry of its own, so that it can be corrected alone."""
    policy = result.policy
    for facts, early, _ in await corrections.apply(result, messages):
        options = early.history
        window = history_key(facts, options.key)
        entry = _as_entry(facts, result)
        most = policy.history_media_limit if options.media_limit is None else options.media_limit
        was_kept = await history.record(
            window,
            entry,
            limit=policy.history_limit if options.limit is None else options.limit,
            media=_image_loader(entry, early, most, result),
            media_limit=most,
            should_record=options.should_record,
            wait=result.event is None,  # An event's claim is stored next, in the same commit.
        )
        if was_kept:
            result.kept_in_history = True
            await corrections.watch(result, facts.message_id, window)


def _as_entry(facts: Facts, result: Result) -> Excerpt:
    group = result.facts.access.group if result.facts else None
    entry = Excerpt(
        id=facts.message_id,
        sender=facts.sender,
        body=_history_text(facts, result.policy),
        media=facts.media,
        timestamp=facts.timestamp,
        unread=facts.message.unread,
        sender_allowed=group is None or group.sender_allowed,
    )
    warn_of_gaps(result, [entry])
    return entry


def _image_loader(entry: Excerpt, early: Preflight, most: int, result: Result) -> LazyMedia | None:
    """Of a kept message's files, only images are loaded."""
    loader = partial(early.images, most) if early.images else early.media
    # G13: the room waits for this download, so there is none for a sender who is not allowed.
    if not (callable(loader) and entry.sender_allowed):
        return None
    if entry.media and not any(item.category in ("image", "unknown") for item in entry.media):
        return None
    return partial(load_media, loader, entry.media, result)


def _history_text(facts: Facts, policy: Policy) -> str:
    """A forward is marked as one, or its words would read as the sender's own."""
    text = facts.message.text
    forward = facts.supplemental and facts.supplemental.forwarded
    if not forward:
        return text
    if not forward.body:  # The platform gave the forwarded words as the message itself.
        return f"[Forwarded] {text}".strip()
    is_shown = may_see(policy.context_visibility, "forwarded", mark_excerpt(facts, policy, forward))
    words = forward.body if is_shown else "(withheld by the policy)"
    return f"{text} [Forwarded] {words}".strip()
