"""Pending history: group talk that started no turn, kept as context for the next one.

G8: a turn borrows entries. Success clears exactly those, failure gives them back, and meanwhile no
other turn sees them. So nothing is lost and nothing is shown twice.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from uuid import uuid4

from kernel.adapter import LazyMedia
from kernel.calls import MaybeAsync, call
from kernel.extras.envelope import TITLES, format_excerpt, indent
from kernel.facts import Excerpt
from kernel.media import keep_few_images
from kernel.order import Queues
from kernel.store import MemoryStore, Store


class HistoryWindow:
    """The newest unanswered messages of each room or thread. A channel may also use one alone."""

    def __init__(self, store: Store | None = None) -> None:
        self.store = store or MemoryStore()
        self._borrowed: dict[str, frozenset[str | None]] = {}  # The ids that turns hold, by window.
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
        if not (files or entry.body.strip() or entry.unread):
            return False
        if files or not entry.id:
            files = keep_few_images(files, media_limit)
            entry = entry.replace(id=entry.id or uuid4().hex, media=files)
        await self.store.append_history(key, entry, limit, wait)
        return True

    async def pending(self, key: str) -> list[Excerpt]:
        """The entries that the next turn would get, oldest first."""
        # This is looked up first, or a slow read could return entries that are cleared meanwhile.
        borrowed = self._borrowed.get(key, frozenset())
        return [entry for entry in await self.store.read_history(key) if entry.id not in borrowed]

    async def borrow(self, key: str) -> Loan:
        """Take the pending entries for one turn, which must then `leave` the loan."""
        with self._queues.join(key) as place:
            await place.wait()
            loan = Loan(self, key, await self.pending(key))
        self._borrowed[key] = self._borrowed.get(key, frozenset()).union(loan.ids)
        return loan

    async def clear(
        self, key: str, ids: Collection[str | None] | None = None, wait: bool = True
    ) -> None:
        """Remove the entries that have these ids, or else all that are pending."""
        if ids is None:
            ids = [entry.id for entry in await self.pending(key)]
        if ids:
            await self.store.clear_history(key, ids, wait)

    async def build_pending_context(
        self,
        key: str,
        current: str,
        format_entry: Callable[[Excerpt], str] | None = None,
        limit: int | None = None,
    ) -> str:
        """The newest entries and then the current message, for a channel that writes its own."""
        entries = await self.pending(key)
        if limit is not None:
            entries = entries[max(len(entries) - limit, 0) :]
        if not entries:
            return current
        lines = [indent(format_entry(e)) if format_entry else format_excerpt(e) for e in entries]
        return "\n".join([TITLES["history"], *lines, "[Current message]", indent(current)])


@dataclass(slots=True)
class Loan:
    """The entries that one turn has taken from a window."""

    history: HistoryWindow
    key: str
    entries: list[Excerpt]

    @property
    def ids(self) -> list[str | None]:
        return [entry.id for entry in self.entries]

    def leave(self) -> None:
        """Let other turns see whatever has not been cleared. Leaving twice does no harm."""
        borrowed = self.history._borrowed
        if others := borrowed.pop(self.key, frozenset()).difference(self.ids):
            borrowed[self.key] = others
        self.entries = []
