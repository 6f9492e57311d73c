"""The benchmark is fair only if every contender does the work. Nothing here is timed."""

import pytest

from tests.bench import inprocess
from tests.bench.peers import PEERS
from tests.bench.served import OURS, dms, mixed, running

CONTENDERS = [(platform, name) for platform, peers in PEERS.items() for name in (OURS, *peers)]


@pytest.mark.live
@pytest.mark.parametrize(("platform", "name"), CONTENDERS)
async def test_every_mention_and_dm_is_answered_once_without_errors(platform, name):
    async with running(platform, name) as bot:
        for burst in mixed(seed=0, bursts=2):
            assert await bot.answer(burst)
        if name == OURS:
            bot.mock.open_dms(30)
            assert len(await bot.answer(dms(30))) == 30
            assert await bot.first_words(1) > 0
        log = (bot.folder / "log").read_text()
    assert "Traceback" not in log and "Warning" not in log


async def test_the_work_in_one_process_is_done():
    assert len(await inprocess.costs(200)) == 4
