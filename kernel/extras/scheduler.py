"""The one seam for programs that need a say in when runs go on, as `serve` and `replay` do."""

from collections.abc import Awaitable, Callable

from kernel.admission import Admission
from kernel.facts import Facts
from kernel.order import Place
from kernel.result import Result

MAX_WAITING_TURNS = 100
Attempt = Callable[[], Awaitable[None]]
GiveUp = Callable[[str], Awaitable[None]]


class Scheduler:
    """This one adds nothing to the queues: a run goes on when it is first, and has one attempt."""

    durable = False  # For an adapter that does not say whether its delivery is.

    async def wait_for_gates(self, place: Place) -> None:
        """Return when the run may pass the gates. `place` is in its conversation's queue."""
        await place.wait()

    def refusal(self, facts: Facts, waiting: int) -> Admission | None:
        """A verdict if there is no room for one more turn, where so many wait for the session."""
        if waiting < MAX_WAITING_TURNS:
            return None
        return Admission.drop("queue_full", detail=f"at most {MAX_WAITING_TURNS} may wait")

    async def wait_for_session(self, place: Place) -> None:
        """Return when the turn may begin. `place` is in its session's queue."""
        await place.wait()

    async def take_turn(self, result: Result, attempt: Attempt, give_up: GiveUp) -> None:
        """Run the turn of an admitted event. It keeps its claim and its place until this returns.

        If `attempt` fails and leaves `result.retryable` set, it may be called again after
        `start_again(result)`. `give_up(notice)` shows a notice in the reply's place.
        """
        await attempt()

    def start_again(self, result: Result) -> None:
        """Before a further attempt at a turn: the failure of the last one becomes a warning."""
        if result.error:
            result.warn("an earlier attempt", result.error)
        del result.trace[result.trace.stages.index("assemble") :]
        result.stage = "finalize"
        result.error = result.context = None
        result.deliveries = []
