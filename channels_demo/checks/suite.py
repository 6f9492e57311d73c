"""Runs the checks, from a cell or from pytest."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from channels_demo.checks import malformed, receiving, replying
from channels_demo.checks.report import Report, Verdict
from channels_demo.checks.trial import Check, ExpectationError, Trial
from channels_demo.platforms import PLATFORMS
from channels_demo.toolkit.simulator import Simulator, UnsupportedError
from kernel import ContractError
from kernel.extras.safe_text import did_you_mean

Platform = str | type[Simulator]

# In the order in which an adapter is usually built.
CHECKS = tuple(
    each
    for module in (receiving, replying, malformed)
    for each in vars(module).values()
    if isinstance(each, Check)
)
TOPICS = tuple(dict.fromkeys(check.topic for check in CHECKS))
PATIENCE = 20  # Real seconds for one check, so that an adapter that hangs still gets its report.


async def check_adapter(
    adapter: Callable[..., Any],
    platform: Platform | None = None,
    *,
    only: str | Iterable[str] = (),
    upto: str | None = None,
) -> Report:
    """Check an adapter class on a packaged platform, or on a simulator class of your own.

    `only` picks topics or checks by name; `upto` runs every topic as far as that one.
    """
    platform = platform or _platform_of(adapter)
    verdicts = tuple([await _judge(check, adapter, platform) for check in _select(only, upto)])
    name = platform if isinstance(platform, str) else platform.platform
    return Report(getattr(adapter, "__name__", "The adapter"), name, verdicts)


def adapter_tests(
    adapter: Callable[..., Any],
    platform: Platform | None = None,
    *,
    only: str | Iterable[str] = (),
    upto: str | None = None,
) -> Any:
    """One pytest test per check: `test_my_adapter = adapter_tests(MyAdapter, "slack")`."""
    import pytest

    @pytest.mark.parametrize("check", _select(only, upto), ids=lambda check: check.name)
    def test(check: Check) -> None:
        verdict = asyncio.run(_judge(check, adapter, platform or _platform_of(adapter)))
        if verdict.status == "not applicable":
            pytest.skip(f"not applicable: {verdict.happened}")
        if verdict.status == "failed":
            pytest.fail(repr(verdict), pytrace=False)

    return test


async def _judge(check: Check, adapter: Callable[..., Any], platform: Platform) -> Verdict:
    trial = Trial(platform, adapter)
    try:
        async with asyncio.timeout(PATIENCE):
            await check.run(trial)
    except UnsupportedError as error:
        return Verdict(check, "not applicable", str(error))
    except (ExpectationError, TimeoutError) as error:
        happened = str(error) or f"It had not finished after {PATIENCE} seconds."
        step = trial.steps[-1] if trial.steps else None
        result = None
        if step and step.results:
            # The run that went wrong is the last that failed or ran the agent, if any did.
            suspects = [each for each in step.results if each.error or each.context]
            result = suspects[-1] if suspects else step.result
        return Verdict(check, "failed", happened, tuple(trial.scenario), result)
    return Verdict(check, "passed")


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
        hint = did_you_mean(name, known)
        raise LookupError(f"there is no {name!r}{hint}; the topics are: {', '.join(TOPICS)}")


def _platform_of(adapter: object) -> str:
    channel = getattr(adapter, "channel", None)
    if channel not in PLATFORMS:
        raise ContractError(f"name a platform ({', '.join(PLATFORMS)}) or pass a simulator class")
    return str(channel)
