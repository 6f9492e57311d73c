"""A clock for simulations: the same on every run, and no wait takes real time."""

import asyncio
import heapq
from itertools import count

from kernel import Clock

START = 1_767_258_000.0  # 2026-01-01, 09:00 UTC.


class SimClock(Clock):
    """Time moves by `advance`, and jumps ahead when all work is asleep (unless `jumps` is off)."""

    def __init__(self, start: float = START, *, jumps: bool = True) -> None:
        self.time = start
        self.jumps = jumps
        self._timers: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = count()
        self._sleeping: set[asyncio.Future[None]] = set()
        self._driver: asyncio.Task[None] | None = None

    def now(self) -> float:
        return self.time

    def advance(self, seconds: float) -> None:
        self.advance_to(self.time + seconds)

    def advance_to(self, time: float) -> None:
        """Move forward, never back, and wake whatever is due."""
        self.time = max(self.time, time)
        while self._timers and self._timers[0][0] <= self.time:
            timer = heapq.heappop(self._timers)[2]
            if not timer.done():
                timer.set_result(None)

    async def idle(self, seconds: float) -> None:
        await self._timer(seconds)

    async def sleep(self, seconds: float) -> None:
        timer = self._timer(seconds)
        self._sleeping.add(timer)
        timer.add_done_callback(self._sleeping.discard)
        if self.jumps and (self._driver is None or self._driver.done()):
            self._driver = asyncio.create_task(self._drive())
        await timer

    def _timer(self, seconds: float) -> asyncio.Future[None]:
        timer = asyncio.get_running_loop().create_future()
        heapq.heappush(self._timers, (self.time + seconds, next(self._order), timer))
        self.advance(0)
        return timer

    async def _drive(self) -> None:
        await settle()
        while self._sleeping:
            self.advance_to(self._timers[0][0])
            await settle()


async def settle() -> None:
    """Let every task that is ready run until it waits again."""
    for _ in range(25):  # asyncio does not tell when it is idle, and a run needs fewer rounds.
        await asyncio.sleep(0)
