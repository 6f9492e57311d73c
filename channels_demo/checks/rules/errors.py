"""Faults that explain others: a hook that raises or hangs, or does not do its work."""

import traceback
from collections.abc import Iterator
from pathlib import Path

import kernel
from channels_demo.checks.agent import AgentError
from channels_demo.checks.record import Said
from channels_demo.checks.rules.rule import WAITS, Fault, Rule, is_undermined, troubles
from channels_demo.checks.trial import Trial
from channels_demo.rig import Lane
from kernel import ContractError, NotDispatchedError, PartialDeliveryError, RateLimitedError, Result
from kernel.adapter import HOOKS
from kernel.errors import causes
from kernel.extras.safe_text import describe

_KERNEL = Path(kernel.__file__).parent
_KIT = Path(__file__).parents[2]
AWAIT = "Put await in front of self.api.call(...), in a hook that is written with async def."
STUCK = Fault(
    "Twenty minutes later, the bot had not finished.",
    "Look for a loop that retries for ever, or a wait for something that never comes.",
)


@Rule
def hooks_work(trial: Trial) -> Iterator[Fault]:
    """A hook raises only when the platform has failed, and always comes to an end."""
    for lane in trial.lanes:
        said = None if lane.is_echo else trial.said.get(lane.step)
        if lane.result and not _is_excused(trial, lane, said):
            yield from own_faults(lane.result, made_calls=bool((said or lane).calls))
            lanes = [lane, *(said.lanes if said else ())]
            lanes += said.offer.lanes if said and said.offer else []
            is_cut = len(trial.sim.posts) > 40  # An adapter may warn that a long thread was cut.
            if not (troubles(lanes) or is_cut):
                yield from _warnings(lane.result)
    if trial.is_stuck:
        yield STUCK


def own_faults(result: Result, made_calls: bool) -> Iterator[Fault]:
    """What a run shows to be wrong in the adapter's code, whatever the event was about."""
    if result.error:
        yield Fault(result.summary, _advice(result.error), result)
    elif result.admission.reason == "malformed" and result.event is None:
        detail = result.admission.detail or ""
        fix = "ingest raised on a sound event. Look at result.raw: not every event has every field."
        yield Fault(result.summary, AWAIT if "coroutine" in detail else fix, result)
    elif any(each.success and each.payload.text for each in result.deliveries) and not made_calls:
        yield Fault("deliver returned, and had made no call to the platform.", AWAIT, result)


def _warnings(result: Result) -> Iterator[Fault]:
    for warning in result.warnings:
        fix = f"Mend this, which only warned because the run could go on: {warning.split(':')[0]}."
        yield Fault(f"Nothing was set to fail, yet: {warning}", fix, result)


def _is_excused(trial: Trial, lane: Lane, said: Said | None) -> bool:
    """May this run have failed through no fault of the adapter's?"""
    result = lane.result
    if said and (is_undermined(said) or said.lost_its_draft):
        return True
    if not (result and result.error):
        return False
    if isinstance(result.error, AgentError) or result.merged_into:
        return True
    if result.stage != "dispatch" or said is None:
        return bool(troubles([lane]))
    if said.answer.file and (
        troubles([lane]) or _declines_files(lane, said.answer.file.split()[0])
    ):
        return True
    failed = [call for call in said.calls if call.failure and call.failure not in WAITS]
    return "crash" in troubles(said.lanes) or any(trial.sim.is_send(c.method) for c in failed)


def _declines_files(lane: Lane, name: str) -> bool:
    """An adapter need not send files, if it says so. One that tries must succeed."""
    error = lane.result.error if lane.result else None
    has_tried = any(name in f"{call.method} {call.body}" for call in lane.calls)
    return not has_tried and any(isinstance(each, NotDispatchedError) for each in causes(error))


def _advice(error: BaseException) -> str:
    if isinstance(error, PartialDeliveryError) and error.__cause__:
        error = error.__cause__
    if "coroutine" in str(error):
        return AWAIT
    if isinstance(error, ContractError):
        return f"Do as the message says: {error}"
    if isinstance(error, RateLimitedError):
        return "Send each Part through a Pacer, and give RateLimitedError the wait in seconds."
    if isinstance(error, NotDispatchedError):
        return f"The platform refused a call ({error}). Compare its body with the API's rules."
    frames = traceback.extract_tb(error.__traceback__)
    hook = next((frame.name for frame in frames if _is_hook(frame)), "the adapter")
    own = [frame for frame in frames if _is_the_adapters(frame)]
    line = f" at `{own[-1].line}`" if own and own[-1].line else ""
    return f"Mend {hook}, which raised {describe(error)}{line}."


def _is_hook(frame: traceback.FrameSummary) -> bool:
    return frame.name in HOOKS and _is_the_adapters(frame)


def _is_the_adapters(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    is_library = "site-packages" in path.parts or path.is_relative_to(_KERNEL)
    return not (is_library or path.parent in (_KIT, _KIT / "checks", _KIT / "toolkit"))
