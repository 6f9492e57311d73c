"""The assemble stage's fetching: history, media and thread, loaded only for a turn that runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from kernel.calls import call
from kernel.context import is_visible
from kernel.facts import Excerpt, Facts, Supplemental
from kernel.limits import MAX_ATTACHMENTS
from kernel.media import Media
from kernel.sessions import SESSIONS

if TYPE_CHECKING:
    from kernel.run import Run


async def gather(run: Run, fields: dict[str, Any]) -> list[Excerpt]:
    """Put all context in `fields`, and return the history. Each piece is marked allowed or not."""
    facts, commands = run.facts, run.standing.access.commands
    if run.burst or callable(run.early.media):
        fields["media"] = await load_media(run)

    if not (commands and commands.is_command):  # A /status must not use up the room's context.
        run.borrowed = await run.inbound.history.borrow(run.history_key())
    history = []
    for entry in facts.message.inbound_history:
        history.append(_judge(run, entry))
    for entry in run.borrowed:
        # The policy may have changed since then. An adapter's own rules cannot be asked again.
        history.append(_judge(run, entry, again=facts.access.group is None))

    thread = run.early.thread and await _load_thread(run, run.early.thread)
    if thread or facts.supplemental:
        extra, judge = facts.supplemental or Supplemental(), partial(_judge, run)
        shown = {run.event.id, *(entry.id for entry in history)} - {None}
        fields["supplemental"] = Supplemental(
            quote=extra.quote and await _load_quote(run, judge(extra.quote)),
            forwarded=extra.forwarded and judge(extra.forwarded),
            thread=tuple(judge(each) for each in thread or extra.thread if each.id not in shown),
        )
    return history


def history_text(run: Run) -> str:
    """A message as one entry. A forward is marked, or its words would read as the sender's."""
    text, extra = run.facts.message.text, run.facts.supplemental
    if not extra or not extra.forwarded:
        return text
    if not extra.forwarded.body:  # The platform gave the forwarded words as the message itself.
        return f"[Forwarded] {text}".strip()
    mode, forward = run.result.policy.context_visibility, _judge(run, extra.forwarded)
    words = forward.body if is_visible(mode, "forwarded", forward.sender_allowed) else ""
    return f"{text} [Forwarded] {words}".strip()


async def load_media(run: Run) -> tuple[Media, ...]:
    """The attachments of a run and of those merged into it."""
    media: list[Media] = []
    for part, facts in _parts(run).items():
        lazy = part.early.media
        media += await _load(run, "media", lazy, facts.media) if callable(lazy) else facts.media
    return tuple(media[:MAX_ATTACHMENTS])


async def _load_quote(run: Run, quote: Excerpt) -> Excerpt:
    lazy = next(filter(None, (part.early.quote_media for part in _parts(run))), None)
    if lazy and is_visible(run.result.policy.context_visibility, "quote", quote.sender_allowed):
        media = await _load(run, "the quote's media", lazy, quote.media)
        return quote.replace(media=media[:MAX_ATTACHMENTS])
    return quote


async def _load_thread(run: Run, lazy: Callable[[], Any]) -> tuple[Excerpt, ...]:
    joined = run.result.prior and run.result.prior.thread_joined
    if joined and await run.inbound.store.get(SESSIONS, run.session) is not None:
        return ()
    return await _load(run, "the thread", lazy)


async def _load(
    run: Run, what: str, lazy: Callable[[], Any], known: tuple[Any, ...] = ()
) -> tuple[Any, ...]:
    """A failed download loses no message: what was `known` stays, with a warning."""
    try:
        loaded = list(await call(lazy))
    except Exception as error:
        run.result.warn(f"loading {what}", error)
        return known
    for place, item in enumerate(loaded):
        if isinstance(item, BaseException):  # As gather(..., return_exceptions=True) gives.
            run.result.warn(f"loading {what}", item)
            loaded[place] = known[place] if place < len(known) else Media()
    return tuple(loaded) or known


def _parts(run: Run) -> dict[Run, Facts]:
    return run.burst.parts if run.burst else {run: run.facts}


def _judge(run: Run, excerpt: Excerpt, again: bool = False) -> Excerpt:
    if excerpt.sender_allowed is not None and not again:
        return excerpt
    if (sender := excerpt.sender) is None:
        allowed = run.rules.mode == "open"
    else:
        allowed = run.rules.allows(sender) or sender.is_self or sender.id == run.facts.sender.id
    return excerpt if allowed == excerpt.sender_allowed else excerpt.replace(sender_allowed=allowed)
