"""The one seam for programs that need a say in when runs go on, as `serve` and `replay` do."""

from collections.abc import Awaitable, Callable

from kernel.order import Place
from kernel.result import Result


class Scheduler:
    """This one adds nothing to the queues: a run goes on when it is first, and has one attempt."""

    max_waiting: float = 100  # Turns that may wait for one session.

    async def wait_for_gates(self, place: Place) -> None:
        """Return when the run may pass the gates. `place` is in its conversation's queue."""
        await place.wait()

    async def wait_for_session(self, place: Place) -> None:
        """Return when the turn may begin. `place` is in its session's queue."""
        await place.wait()

    async def take_turn(self, result: Result, attempt: Callable[[], Awaitable[None]]) -> None:
        """Run the turn of an admitted event.

        If `attempt` fails and leaves `result.retryable` set, it may be called again after
        `result.start_again()`. The run keeps its claim and its place, so nothing overtakes it.
        """
        await attempt()
