"""Pending history: group talk that started no turn, kept as context for the next one.

A turn borrows entries. Success clears exactly those, failure hands them back, and meanwhile no
other turn sees them. So nothing is lost and nothing is shown twice.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from operator import attrgetter
from uuid import uuid4

from kernel.calls import MaybeAsync, call
from kernel.context import format_excerpt, indent
from kernel.facts import Excerpt
from kernel.media import Media
from kernel.queues import Queues
from kernel.store import MemoryStore, Store

LazyMedia = Callable[[], MaybeAsync[Sequence[Media]]]
_NONE = frozenset[str | None]()
ids_of: Callable[[Sequence[Excerpt]], Iterator[str | None]] = partial(map, attrgetter("id"))


class HistoryWindow:
    """The newest unanswered messages of each room or thread."""

    def __init__(self, store: Store | None = None) -> None:
        self.store = store or MemoryStore()
        self._borrowed: dict[str, frozenset[str | None]] = {}
        self._queues = Queues()  # One turn borrows from a window at a time.

    async def record(
        self,
        key: str,
        entry: Excerpt,
        *,
        limit: int = 50,
        media: LazyMedia | None = None,
        media_limit: int = 4,
        should_record: Callable[[], MaybeAsync[bool]] | None = None,
        wait: bool = True,
    ) -> bool:
        """Keep an entry. `media` is called only if it will be kept. Returns whether it was."""
        if limit < 1 or (should_record and not await call(should_record)):
            return False
        files = entry.media
        if media and media_limit:
            files = tuple(await call(media)) or files
            # A download takes time, and the message may be withdrawn meanwhile.
            if should_record and not await call(should_record):
                return False
        if not files and not entry.body.strip():
            return False
        if files or not entry.id:
            entry = entry.replace(id=entry.id or uuid4().hex, media=_bounded(files, media_limit))
        await self.store.append_history(key, entry, limit, wait)
        return True

    async def pending(self, key: str) -> list[Excerpt]:
        """The entries that the next turn would get, oldest first."""
        # Looked up first, or a slow read could return entries that have just been cleared.
        borrowed = self._borrowed.get(key)
        entries = await self.store.read_history(key)
        return [entry for entry in entries if entry.id not in borrowed] if borrowed else entries

    async def borrow(self, key: str) -> list[Excerpt]:
        """Take the pending entries for one turn, which must then `settle` them."""
        ticket = self._queues.join(key)
        try:
            if ticket.ahead:
                await ticket.wait()
            if entries := await self.pending(key):
                self._borrowed[key] = self._borrowed.get(key, _NONE).union(ids_of(entries))
            return entries
        finally:
            ticket.leave()

    async def settle(
        self, key: str, entries: Sequence[Excerpt], used: Collection[str | None], wait: bool = True
    ) -> None:
        """End a loan: clear the entries whose ids are in `used`, and hand back the others."""
        try:
            if used:
                await self.store.clear_history(key, used, wait)
        finally:
            if still := self._borrowed.pop(key, _NONE).difference(ids_of(entries)):
                self._borrowed[key] = still

    async def build_pending_context(
        self, key: str, current: str, format_entry: Callable[[Excerpt], str] | None = None
    ) -> str:
        """The pending entries and then the current message, for a channel that writes its own."""
        lines = [
            indent(format_entry(entry)) if format_entry else format_excerpt(entry)
            for entry in await self.pending(key)
        ]
        if not lines:
            return current
        return "\n".join(["[Since your last turn]", *lines, "[Current message]", indent(current)])


def _bounded(media: Sequence[Media], limit: int) -> tuple[Media, ...]:
    """Only the first few local images keep their file. The others keep their kind, as a trace."""
    kept = []
    for item in media:
        if limit and item.category == "image" and item.path and _readable(item.path):
            kept.append(item.replace(url=None))
            limit -= 1
        else:
            kept.append(Media(kind=item.category, message_id=item.message_id))
    return tuple(kept)


def _readable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path raises)
