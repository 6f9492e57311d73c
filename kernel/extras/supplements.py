"""What comes with a message: files, history, quote and thread. Each is loaded only if needed.

What cannot be loaded loses no message: it leaves a warning, and a mark that the prompt shows.
G8: other people's words are marked here as allowed or not, and `build_context` then filters them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from kernel.adapter import LazyMedia, Preflight
from kernel.calls import call
from kernel.context import ContextKind, may_see
from kernel.extras.limits import MAX_ATTACHMENTS
from kernel.extras.safe_text import describe
from kernel.facts import Excerpt, Facts, Supplemental
from kernel.media import Media
from kernel.policy import Policy
from kernel.result import Result

_REST_OF_THREAD = Excerpt(unread=("earlier messages of this thread",), sender_allowed=True)


async def load_supplements(
    facts: Facts, early: Preflight, pending: Sequence[Excerpt], result: Result
) -> Facts:
    """The facts of a turn, with all that its agent may be shown."""
    mark = partial(mark_excerpt, facts, result.policy)
    # The policy may have changed since these were kept. An adapter's own rules cannot be asked.
    if result.resolved and result.resolved.access.group is None:
        pending = [mark(entry, again=True) for entry in pending]
    history = (*map(mark, facts.message.inbound_history), *pending)
    if history:
        facts = facts.copy_with(message=facts.message.copy_with(inbound_history=history))
    if callable(early.media):
        facts = facts.replace(media=await load_media(early.media, facts.media, result))
    if facts.media or facts.message.unread:
        warn_of_gaps(result, [Excerpt(media=facts.media, unread=facts.message.unread)])

    thread = await _load_thread(early.thread, result) if early.thread else ()
    if not (thread or facts.supplemental):
        return facts
    given = facts.supplemental or Supplemental()
    quote = given.quote and await _with_media("quote", mark(given.quote), early.quote_media, result)
    forwarded = given.forwarded and mark(given.forwarded)
    if forwarded:
        forwarded = await _with_media("forwarded", forwarded, early.forwarded_media, result)
    shown = {facts.message_id, *(entry.id for entry in history)} - {None}
    thread = tuple(mark(each) for each in thread or given.thread if each.id not in shown)
    warn_of_gaps(result, filter(None, [quote, forwarded, *thread]))
    return facts.replace(supplemental=Supplemental(quote=quote, forwarded=forwarded, thread=thread))


async def load_media(
    loader: LazyMedia, known: tuple[Media, ...], result: Result
) -> tuple[Media, ...]:
    """What the loader gives. A file that it fails on stays as it was `known`, with the error."""
    try:
        loaded = list(await call(loader))
    except Exception as error:
        loaded = [error] * (len(known) or 1)
    for place, item in enumerate(loaded):
        if isinstance(item, BaseException):  # As gather(..., return_exceptions=True) gives.
            before = known[place] if place < len(known) else Media()
            loaded[place] = before.replace(error=describe(item))
    media = tuple(loaded[:MAX_ATTACHMENTS]) or known
    warn_of_gaps(result, [Excerpt(media=media)])
    return media


async def _with_media(
    kind: ContextKind, excerpt: Excerpt, loader: LazyMedia | None, result: Result
) -> Excerpt:
    if loader and may_see(result.policy.context_visibility, kind, excerpt):
        return excerpt.replace(media=await load_media(loader, excerpt.media, result))
    return excerpt


async def _load_thread(loader: Callable[[], Any], result: Result) -> tuple[Excerpt, ...]:
    """A loader that got only a part of the thread puts its error in the place of the rest."""
    try:
        loaded = list(await call(loader))
    except Exception as error:
        loaded = [error]
    for place, item in enumerate(loaded):
        if isinstance(item, BaseException):
            result.warn("loading the thread", item)
            loaded[place] = _REST_OF_THREAD
    return tuple(loaded)


def warn_of_gaps(result: Result, excerpts: Iterable[Excerpt]) -> None:
    """A warning for each thing that could not be read, and each file that could not be fetched."""
    for excerpt in excerpts:
        if excerpt.unread and excerpt is not _REST_OF_THREAD:
            result.warn("reading a message", f"could not read {', '.join(excerpt.unread)}")
        for item in excerpt.media:
            if item.error:
                result.warn("loading media", item.error)


def mark_excerpt(facts: Facts, policy: Policy, excerpt: Excerpt, again: bool = False) -> Excerpt:
    """An excerpt with `sender_allowed` filled in. The bot and the current sender always are."""
    if excerpt.sender_allowed is not None and not again:
        return excerpt
    author = excerpt.sender
    is_party = author is not None and (author.is_self or author.id == facts.sender.id)
    allowed = is_party or policy.allows(facts.channel, facts.conversation, author)
    return excerpt if allowed == excerpt.sender_allowed else excerpt.replace(sender_allowed=allowed)
