"""Pending history: group talk that started no turn, kept as context for the next one.

G8: a turn borrows entries. Success clears exactly those, failure gives them back, and meanwhile no
other turn sees them. So nothing is lost and nothing is shown twice.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from kernel.facts import Excerpt
from kernel.order import Queues
from kernel.store import Store


class PendingHistory:
    """The newest unanswered messages of each room or thread."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._borrowed: dict[str, frozenset[str | None]] = {}  # The ids that turns hold, by window.
        self._queues = Queues()  # One turn borrows from a window at a time.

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


@dataclass(slots=True)
class Loan:
    """The entries that one turn has taken from a window."""

    history: PendingHistory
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
