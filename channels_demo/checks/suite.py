"""Runs the checks, from a cell or from pytest."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from channels_demo.checks import malformed, quirks, reading, receiving, replying, stress, writing
from channels_demo.checks.report import Report, Verdict
from channels_demo.checks.rules.errors import own_faults
from channels_demo.checks.rules.rule import Fault
from channels_demo.checks.rules.turns import ECHO, why_no_turn
from channels_demo.checks.scenario import Check, ExpectationError, Scenario
from channels_demo.checks.subject import Subject, find_subject
from channels_demo.checks.virtual_time import run_virtually
from channels_demo.platforms import PlatformLike
from channels_demo.toolkit.awaiting import needs_await
from channels_demo.toolkit.simulator import UnsupportedError
from kernel.extras.safe_text import did_you_mean

# In the order in which an adapter is usually built.
CHECKS = tuple(
    each
    for module in (receiving, replying, malformed, reading, writing, stress, quirks)
    for each in vars(module).values()
    if isinstance(each, Check)
)
TOPICS = tuple(dict.fromkeys(check.topic for check in CHECKS))
# For each reason to drop a message, the topics whose advice is about that.
_FORESEEN = {
    "missing_mention": ("basics", "mentions", "media", "reading"),
    "duplicate": ("identity",),
    "message": ("media",),
}


@needs_await
async def check_adapter(
    adapter: Callable[..., Any] | PlatformLike,
    platform: PlatformLike | None = None,
    *,
    only: str | Iterable[str] = (),
    upto: str | None = None,
    without: str | Iterable[str] = (),
) -> Report:
    """Check an adapter class on a platform, or a platform's own adapter.

    `only` picks topics or checks by name, and `upto` runs every topic as far as that one.
    `without` names what the adapter leaves out on purpose, such as "forwards".
    """
    subject = find_subject(adapter, platform, without)
    verdicts: list[Verdict] = []
    for check in _select(only, upto):
        verdict = await asyncio.to_thread(run_virtually, partial(_judge, check, subject))
        cause = next((each for each in verdicts if _share_a_cause(each, verdict)), None)
        verdicts.append(replace(verdict, same_as=cause.check.name) if cause else verdict)
    return Report(subject.name, subject.platform.name, tuple(verdicts))


def adapter_tests(
    adapter: Callable[..., Any] | PlatformLike,
    platform: PlatformLike | None = None,
    *,
    only: str | Iterable[str] = (),
    upto: str | None = None,
    without: str | Iterable[str] = (),
) -> Any:
    """One pytest test per check: `test_my_adapter = adapter_tests(MyAdapter, "slack")`."""
    import pytest

    @pytest.mark.parametrize("check", _select(only, upto), ids=lambda check: check.name)
    def test(check: Check) -> None:
        verdict = run_virtually(partial(_judge, check, find_subject(adapter, platform, without)))
        if verdict.status == "not applicable":
            pytest.skip(f"not applicable: {verdict.happened}")
        if verdict.status == "failed":
            pytest.fail(repr(verdict), pytrace=False)

    return test


async def _judge(check: Check, subject: Subject) -> Verdict:
    scenario = Scenario(subject)
    try:
        await check.run(scenario)
    except UnsupportedError as error:
        return Verdict(check, "not applicable", str(error))
    except ExpectationError as error:
        scenario = scenario.latest
        trial = scenario.trial or scenario
        fault = error.fault if error.fault.fix else _diagnose(scenario, check, error.fault.happened)
        happened, fix, result = fault
        return Verdict(check, "failed", happened, tuple(trial.scenario), result, fix, trial)
    return Verdict(check, "passed")


def _diagnose(scenario: Scenario, check: Check, happened: str) -> Fault:
    """A check's own advice is for the bug that it was written for. Another may have come first."""
    step = scenario.steps[-1] if scenario.steps else None
    if step is None or not step.results:
        return Fault(happened, check.fix)
    for result in step.results if check.topic != "malformed" else ():
        if not scenario.may_fail(result):
            for fault in own_faults(result, made_calls=bool(step.calls)):
                return fault
    if echoes := [each for each in step.results[len(step.events) :] if each.context]:
        return ECHO._replace(result=echoes[0])
    suspects = [each for each in step.results if each.error or each.context]
    if suspects:
        return Fault(happened, check.fix, suspects[-1])
    reason = step.result.admission.reason
    is_foreseen = check.topic in _FORESEEN.get(reason, ()) or "did not run" not in happened
    return Fault(happened, check.fix if is_foreseen else why_no_turn(step.result), step.result)


def _share_a_cause(earlier: Verdict, later: Verdict) -> bool:
    """What keeps a plain message from an answer fails most other checks in the same way."""
    if not earlier.status == later.status == "failed" or earlier.same_as:
        return False
    endings = [each.result and each.result.admission for each in (earlier, later)]
    is_alike = endings[0] == endings[1] and not (endings[0] and endings[0].runs_agent)
    return earlier.fix == later.fix or (earlier.check.topic == "basics" and is_alike)


def _select(only: str | Iterable[str], upto: str | None) -> list[Check]:
    names = [only] if isinstance(only, str) else list(only)
    for name in names:
        _require_known(name, [*TOPICS, *(check.name for check in CHECKS)])
    if upto:
        _require_known(upto, TOPICS)
        names += TOPICS[: TOPICS.index(upto) + 1]
    return [check for check in CHECKS if not names or check.topic in names or check.name in names]


def _require_known(name: str, known: Iterable[str]) -> None:
    if name not in known:
        hint = did_you_mean(name, TOPICS) or did_you_mean(name, known)
        raise LookupError(f"there is no {name!r}{hint}; the topics are: {', '.join(TOPICS)}")
