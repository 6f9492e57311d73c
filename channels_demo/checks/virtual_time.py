"""An event loop on which no wait takes real time, not even an adapter's own `asyncio.sleep`."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from channels_demo.toolkit.clock import START, SimClock

T = TypeVar("T")


class _Selector(selectors.SelectSelector):
    """Where a loop would block until its next timer, this moves the time there."""

    seconds = 0.0
    _spins = 0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            return super().select()
        # Time must pass for code that waits by polling with sleep(0), too.
        self._spins = 0 if timeout else self._spins + 1
        self.seconds += timeout if self._spins < 1000 else 0.05
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = _Selector()
        super().__init__(self.selector)

    def time(self) -> float:
        return self.selector.seconds

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """In this thread, so that no time passes and the order is the same on every run."""

        async def work() -> Any:
            return func(*args)

        return self.create_task(work())


class LoopClock(SimClock):
    """The time of the `VirtualLoop` that is running."""

    def __init__(self) -> None:
        super().__init__()
        loop = asyncio.get_running_loop()
        assert isinstance(loop, VirtualLoop)
        self._selector = loop.selector
        self._start = START - loop.time()

    def now(self) -> float:
        return self._start + self._selector.seconds

    def advance_to(self, time: float) -> None:
        self._selector.seconds += max(time - self.now(), 0)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    idle = sleep


def run_virtually(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run to the end on a new loop. Call it from a thread that is not running one."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(work())
