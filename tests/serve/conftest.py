import logging

import pytest

from channels_demo.rig import OPEN
from channels_demo.serve import Bot, SimulatedTransport


@pytest.fixture
def chat():
    return SimulatedTransport("telegram")


@pytest.fixture
async def start(chat, tmp_path, caplog):
    """Starts bots on one store, and stops them after the test."""
    caplog.set_level(logging.DEBUG, "channel_kit")
    bots = []

    async def start(*transports, **options):
        options = {"policy": OPEN, "store": tmp_path / "state.db"} | options
        bots.append(Bot(*transports or [chat], **options))
        return await bots[-1].start()

    yield start
    for bot in bots:
        await bot.stop(now=True)


@pytest.fixture
def outcomes(caplog):
    return lambda: [line for line in caplog.messages if line.startswith("outcome ")]
