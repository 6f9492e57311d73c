"""Each piece of timed work asserts that it was done. Here each runs once, and nothing is timed."""

import pytest

from kernel.calls import call
from tests.bench import replays, views


@pytest.mark.parametrize("name", views.VIEWS)
async def test_each_view_does_its_work(name):
    small, _, prepare = views.VIEWS[name]
    work = await call(prepare, small)
    await work()


@pytest.mark.parametrize("name", replays.KINDS)
async def test_each_recording_is_played_whole_and_answered(name, tmp_path):
    await replays.playing(replays.KINDS[name], tmp_path, 200)()


async def test_the_other_policy_changes_outcomes(tmp_path):
    await replays.comparing(tmp_path, 200)()
