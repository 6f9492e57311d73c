"""Time, behind three methods, so that simulations and tests can supply their own."""

import asyncio
import time


class Clock:
    """The real time."""

    _offset = float("-inf")

    def now(self) -> float:
        """Seconds since the epoch. It never goes back, or a wait that is over would start again."""
        steady = time.monotonic()
        self._offset = max(self._offset, time.time() - steady)
        return steady + self._offset

    async def sleep(self, seconds: float) -> None:
        """A wait that holds up work. A simulated clock jumps over it."""
        await asyncio.sleep(seconds)

    async def idle(self, seconds: float) -> None:
        """A wait that holds up nothing. A simulated clock lets it end only when time passes."""
        await asyncio.sleep(seconds)
