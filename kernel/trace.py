"""G4: each stage that runs leaves one timed event in the result, as it ends."""

from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from time import perf_counter
from typing import Any, NamedTuple, TypeVar, cast

from kernel.admission import Admission, AdmissionKind
from kernel.calls import MaybeAsync, notify
from kernel.result import Result, StageEvent, Status

Log = Callable[[StageEvent], MaybeAsync[None]]
Step = TypeVar("Step", bound=Callable[..., Awaitable[Any]])


class Stage(NamedTuple):
    """A stage as the diagrams and explanations show it."""

    name: str
    purpose: str
    exits: tuple[str, ...]  # The kinds of admission that can end a run here.


STAGES: list[Stage] = []  # Filled by `stage`, in the order of inbound.py.


def stage(exits: Sequence[AdmissionKind] = ()) -> Callable[[Step], Step]:
    """Make a function a stage: time it, note its verdict or error in the result, and log it."""

    def decorate(step: Step) -> Step:
        name = step.__name__
        STAGES.append(Stage(name, step.__doc__ or "", tuple(exits)))

        @wraps(step)
        async def traced(run: Any, *given: Any) -> Any:
            result: Result = run.result
            status: Status = "done"
            failure = None
            started = perf_counter()
            try:
                made = await step(run, *given)
                if type(made) is Admission:
                    status = "stopped"
                    result.end(name, made)
                return made
            except BaseException as error:
                if result.called_off and not isinstance(error, Exception):
                    status = "stopped"
                    result.end(name, result.called_off)
                    raise
                status = "failed" if isinstance(error, Exception) else "cancelled"
                failure = type(error).__name__
                result.fail(name, error)
                raise
            finally:
                event = result.add_stage(name, status, perf_counter() - started, failure)
                if run.kernel.log:
                    await notify("log", result.warn, run.kernel.log, event)

        return cast(Step, traced)

    return decorate
