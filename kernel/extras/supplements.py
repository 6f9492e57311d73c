"""What comes with a message: files, history, quote and thread. Each is loaded only if needed.

G8: other people's words are marked here as allowed or not, and `build_context` then filters them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kernel.adapter import Preflight
from kernel.calls import Warn, call
from kernel.context import is_visible
from kernel.extras.limits import MAX_ATTACHMENTS
from kernel.extras.media import Media
from kernel.facts import Excerpt, Facts, Supplemental
from kernel.policy import Policy
from kernel.result import Result


async def load_supplements(
    facts: Facts, early: Preflight, pending: Sequence[Excerpt], result: Result
) -> Facts:
    """The facts of a turn, with all that its agent may be shown."""
    policy = result.policy
    warn = result.warn
    mark = partial(mark_excerpt, facts, policy)
    # The policy may have changed since these were kept. An adapter's own rules cannot be asked.
    if result.resolved and result.resolved.access.group is None:
        pending = [mark(entry, again=True) for entry in pending]
    history = (*map(mark, facts.message.inbound_history), *pending)
    if history:
        facts = facts.copy_with(message=facts.message.copy_with(inbound_history=history))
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


def mark_excerpt(facts: Facts, policy: Policy, excerpt: Excerpt, again: bool = False) -> Excerpt:
    """An excerpt with `sender_allowed` filled in. The bot and the current sender always are."""
    if excerpt.sender_allowed is not None and not again:
        return excerpt
    author = excerpt.sender
    is_party = author is not None and (author.is_self or author.id == facts.sender.id)
    allowed = is_party or policy.allows(facts.channel, facts.conversation, author)
    return excerpt if allowed == excerpt.sender_allowed else excerpt.replace(sender_allowed=allowed)
