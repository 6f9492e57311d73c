"""Once, and in order: the dedupe claim (G5), and the queues that runs wait in (G6).

A run passes through three queues, and joins each before it leaves the last: its account's during
`ingest`, its conversation's up to the gates, and its session's from there to `finalize`.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, Self

from kernel.clock import Clock
from kernel.store import Store, Table, put_newest

DEDUPE_SECONDS = 24 * 60 * 60  # Some platforms redeliver for more than seven hours.
MAX_UNSAVED = 1000
SEEN = Table("seen", float, capacity=100_000, keep_days=1)


class Dedupe:
    """Claims live in the process and only finished events in the store, so a crash frees them."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self._claimed: set[str] = set()
        self._unsaved: OrderedDict[str, float] = OrderedDict()  # The store failed to take these.

    async def claim(self, key: str) -> bool:
        """True for exactly one of any number of deliveries."""
        if key in self._claimed:
            return False
        self._claimed.add(key)  # This comes before the first await, which makes the claim atomic.
        is_new = False
        try:
            seen = self._unsaved.get(key) or await self.store.get(SEEN, key)
            is_new = seen is None or self.clock.now() - seen >= DEDUPE_SECONDS
        finally:
            if not is_new:
                self._claimed.remove(key)
        return is_new

    async def mark_done(self, keys: Sequence[str]) -> None:
        """These events are done with, and stay so even if the store fails."""
        now = self.clock.now()
        try:
            for key in keys:  # They share one commit, or a crash could leave half a burst to run.
                await self.store.put(SEEN, key, now, key == keys[-1])
        except BaseException:
            for key in keys:
                put_newest(self._unsaved, key, now, MAX_UNSAVED)
            raise
        finally:
            self._claimed.difference_update(keys)

    def release(self, keys: Sequence[str]) -> None:
        """Let a redelivery try again."""
        for key in keys:
            self._claimed.discard(key)
            self._unsaved.pop(key, None)


class Queues(dict[Hashable, list["Place"]]):
    """First come, first served, for each key. A queue exists only while somebody is in it."""

    def join(self, *key: Hashable) -> Place:
        """Take a place at once, to wait for it later."""
        return Place(self, key)

    def length(self, *key: Hashable) -> int:
        return len(self.get(key, ()))


class Place:
    """One place in a queue."""

    def __init__(self, queues: Queues, key: tuple[Hashable, ...], owner: Any = None) -> None:
        queues.setdefault(key, []).append(self)
        self.queues = queues
        self.key = key
        self.owner = owner
        self._called: asyncio.Event | None = None
        self._has_left = False

    @property
    def is_first(self) -> bool:
        return self._has_left or self.queues[self.key][0] is self

    async def wait(self) -> None:
        """Until everyone who joined earlier has left."""
        if not self.is_first:
            self._called = asyncio.Event()
            await self._called.wait()

    def leave(self) -> None:
        """From anywhere in the queue. Leaving twice does no harm."""
        if self._has_left:
            return
        self._has_left = True
        queue = self.queues[self.key]
        queue.remove(self)
        if not queue:
            del self.queues[self.key]
        elif waiting := queue[0]._called:
            waiting.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.leave()


NOWHERE = Queues().join()  # The place of a run that has not joined a queue.
NOWHERE.leave()
