"""A time limit for users' code, so that an agent or hook that hangs holds no session for ever."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from kernel import Clock, PermanentError
from kernel.extras.safe_text import describe

TURN_SECONDS = 15 * 60.0
_timers: ContextVar[tuple[asyncio.Timeout, ...]] = ContextVar("timers", default=())


class TurnTimeoutError(Exception):
    """An agent or hook took too long. Trying again would hold the session as long again."""


class Budget:
    """The seconds that one agent's turn, or one call of a hook, may take."""

    def __init__(self, who: str, seconds: float) -> None:
        self.who = who
        self.seconds = seconds
        self.left = seconds

    async def spend(self, work: Awaitable[Any]) -> Any:
        now = asyncio.get_running_loop().time
        timer = asyncio.timeout(self.left)
        token = _timers.set((*_timers.get(), timer))
        try:
            async with timer:
                return await work
        except TimeoutError:
            if not timer.expired():  # It is the work's own.
                raise
            advice = "if it needs longer, raise turn_seconds"
            raise TurnTimeoutError(f"{self.who} took over {self.seconds:g} s; {advice}") from None
        except (Exception, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            # Left as it is, this would look like the end of the whole bot.
            raise PermanentError(f"{self.who} raised {describe(error)}") from None
        finally:
            _timers.reset(token)
            self.left = (timer.when() or 0) - now()


class UncountedClock(Clock):
    """A clock whose sleeps, such as a wait that the platform has asked for, cost no budget."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def now(self) -> float:
        return self._clock.now()

    async def sleep(self, seconds: float) -> None:
        for timer in _timers.get():
            with suppress(RuntimeError):  # The call that it timed has ended.
                timer.reschedule((timer.when() or 0) + seconds)
        await self._clock.sleep(seconds)

    async def idle(self, seconds: float) -> None:
        await self._clock.idle(seconds)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._clock, name)  # A simulated clock has more, such as `advance`.
