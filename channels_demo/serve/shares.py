"""Limits that all senders share, kept so that no one of them can use up everything."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from weakref import WeakValueDictionary

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 64 * 1024 * 1024
STORED = "every event"
ADMITTED = "those that wait for a turn"


class Slots:
    """So many agents at once, first come first served. One sender gets at most a quarter."""

    def __init__(self, total: int) -> None:
        self._all = asyncio.Semaphore(total)
        self._share = max(total // 4, 1)
        self._own: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def is_free(self, sender: Hashable) -> bool:
        return not (self._all.locked() or (sender in self._own and self._own[sender].locked()))

    async def take(self, sender: Hashable) -> Callable[[], None]:
        """Wait for a slot. Returns a function that frees it, and can be called more than once."""
        with ExitStack() as taken:
            for semaphore in (
                self._own.setdefault(sender, asyncio.Semaphore(self._share)),
                self._all,
            ):
                await semaphore.acquire()
                taken.callback(semaphore.release)
            return taken.pop_all().close


class Usage:
    """How much of the inbox is in use, as a fraction of whichever limit is nearer.

    A sender may hold as much as is still free. So one alone can fill half, and however many flood
    it, some is left for the next person.
    """

    def __init__(self) -> None:
        self.events: Counter[Hashable] = Counter()  # By sender, and for STORED and ADMITTED.
        self._size: Counter[Hashable] = Counter()

    def add(self, sender: Hashable, events: int, size: int) -> None:
        self.events[sender] += events
        self._size[sender] += size
        if not self.events[sender]:
            del self.events[sender]
            del self._size[sender]

    def used(self, sender: Hashable) -> float:
        return max(self.events[sender] / MAX_WAITING, self._size[sender] / MAX_WAITING_BYTES)

    def admits(self, sender: Hashable) -> bool:
        return self.used(sender) <= 1 - self.used(ADMITTED)
