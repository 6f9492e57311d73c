"""The cost of an event in `channel-kit serve`: inbox, kernel, outbox and log line, with no SDK."""

import asyncio
import json
import logging
import tempfile
from pathlib import Path
from statistics import median
from time import process_time

from channels_demo.matrix import sync_events
from channels_demo.serve import Bot
from channels_demo.toolkit.transport import ChannelOptions, Transport
from kernel import Policy
from tests.bench.contenders import PEERS, build
from tests.bench.workload import MIXES, Wire, matrix_direct, payloads, talk

BATCH = 64


class Feed(Transport):
    """Connects to nothing, and leaves its intake for the benchmark to fill."""

    def __init__(self, platform, folder):
        super().__init__(ChannelOptions(platform=platform), folder)
        self.wire, self.intake = Wire(platform), asyncio.get_running_loop().create_future()

    async def connect(self):
        return build(self.options.platform, self.wire)

    async def listen(self, intake):
        self.intake.set_result(intake)
        await asyncio.Event().wait()

    async def call(self, method, body): ...

    async def close(self): ...


async def cost(platform, count, batch=BATCH, rooms=500):
    shares, template = MIXES["mixed"]
    said = list(talk(count, shares))
    read = sync_events if platform == "matrix" else lambda payload: [json.loads(payload)]
    events = [event for payload in payloads(platform, said) for event in read(payload)]
    with tempfile.TemporaryDirectory() as folder:
        feed, policy = Feed(platform, Path(folder)), Policy(dm="open", groups="open")
        options = {"policy": policy, "store": Path(folder, "state.db")}
        async with Bot(feed, agent=lambda context: template.format(context.text), **options) as bot:
            intake = await feed.intake
            if platform == "matrix":
                await intake.accept([{"type": "m.direct", "content": matrix_direct(rooms)}])
            await bot.idle()
            started = process_time()
            for at in range(0, count, batch):
                await intake.accept(events[at : at + batch], cursor=str(at))
                await bot.idle()
            spent = process_time() - started
    assert feed.wire.replies == sum(each.kind != "chatter" for each in said)
    return spent / count * 1e6


async def serve():
    """CPU µs an event of the mixed workload, by how many the transport hands over at once."""
    log = logging.getLogger("channel_kit")
    log.setLevel(logging.INFO)
    yield "Platform", "1 at once", f"{BATCH} at once", "Ten times the events and DM rooms"
    for platform in PEERS:
        sizes = (500, 1), (2000, BATCH), (20_000, BATCH, 5000)
        costs = [median([await cost(platform, *size) for _ in range(3)]) for size in sizes]
        yield platform, *(f"{each:.0f}" for each in costs)
    log.setLevel(logging.NOTSET)
