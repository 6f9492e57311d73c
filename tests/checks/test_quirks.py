"""A quirk that changes no event, or is always skipped, would pass for any adapter."""

from copy import deepcopy
from functools import partial

import pytest

from channels_demo.checks import quirks
from channels_demo.checks.scenario import Scenario
from channels_demo.checks.subject import find_subject
from channels_demo.checks.virtual_time import run_virtually

MODULES = {"slack": quirks.slack, "telegram": quirks.telegram, "matrix": quirks.matrix}


def each(*tables):
    return [
        pytest.param(platform, quirk, id=f"{platform}-{quirk.__name__}")
        for platform, module in MODULES.items()
        for table in tables
        for quirk in getattr(module, table)
    ]


async def on_a_new_rig(platform, play):
    scenario = Scenario(find_subject(platform, None))
    await play(scenario)
    return scenario


@pytest.mark.parametrize(("platform", "wording"), each("WORDINGS", "RARE_WORDINGS"))
def test_a_wording_changes_some_event_that_the_check_sends(platform, wording):
    changed = []

    def watched(event):
        before = deepcopy(event)
        wording(event)
        changed.append(event != before)

    play = partial(quirks.say_everything, wording=watched)
    run_virtually(partial(on_a_new_rig, platform, play))
    assert any(changed)


@pytest.mark.parametrize(("platform", "extra"), each("EXTRAS"))
def test_an_extra_applies_to_the_packaged_adapter(platform, extra):
    scenario = run_virtually(partial(on_a_new_rig, platform, extra))
    assert (scenario.trial or scenario).steps
