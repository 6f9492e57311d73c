"""Whole bots, each a process of its own, on real sockets. Each section yields a table's rows."""

import asyncio
import ctypes
import os
import pstats
import random
import re
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from statistics import median
from time import clock_gettime, monotonic

from tests.bench import workload
from tests.bench.mocks import MOCKS
from tests.bench.peers import PEERS
from tests.bench.timing import ROOT
from tests.bench.workload import MIXED, PEOPLE, THINKING_SECONDS, TOKENS, Said

OURS = "channel-kit"
ROUNDS = 7
BURST = 50
BURSTS_A_ROUND = 10
LONE_A_ROUND = 12
LAG_SECONDS = 0.02  # Makes the replies to many chats overlap, as a real platform's delay does.

CONFIG = """
agent = "tests.bench.agent:echo"
[policy]
dm = "open"
groups = "open"
[[channels]]
platform = "{platform}"
base_url = "{url}"
"""


class Contender:
    """A running bot, and the mock that it talks to."""

    def __init__(self, mock, process, folder):
        self.mock = mock
        self.process = process
        self.folder = folder
        self.said_at = 0  # When the latest burst was said.
        self._numbers = count()

    def cpu(self):
        """The seconds that all of its threads have run so far."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) == 0
        return clock_gettime(clock.value)

    async def rest(self, seconds=0.004):
        """Wait until it has done what it does after the last reply, too."""
        while True:
            before = self.cpu()
            await asyncio.sleep(seconds)
            if self.cpu() - before < seconds / 50:
                return

    async def hear(self, burst):
        """Say it all at once, and wait for the replies and the acknowledgements."""
        mock = self.mock
        burst = [said._replace(number=next(self._numbers)) for said in burst]
        asked = [said for said in burst if said.kind != "chatter"]
        assert not mock.replies, f"nobody asked for {mock.replies}"
        self.said_at = monotonic()
        await mock.say(burst)
        await mock.until(lambda: len(mock.replies) >= len(asked) and not mock.unacknowledged)
        replies = mock.replies
        mock.replies = []
        return asked, replies

    async def answer(self, burst):
        """The replies to a burst, which must be the right ones, each once and in its room."""
        asked, replies = await self.hear(burst)
        wanted = Counter((self.mock.room_of(said), f"You said: {said.text}") for said in asked)
        got = Counter((reply.room, reply.text) for reply in replies)
        assert got == wanted, f"missing: {wanted - got}; not asked for: {got - wanted}"
        return replies

    async def cost(self, bursts):
        """CPU µs a message."""
        started = self.cpu()
        for burst in bursts:
            await self.answer(burst)
            await self.rest()
        await self.rest(0.05)
        return (self.cpu() - started) / sum(map(len, bursts)) * 1e6

    async def lone_reply(self):
        """The ms from a DM to its reply, in a bot that has nothing else to do."""
        await self.rest()
        (reply,) = await self.answer(dms(1))
        return (reply.arrived - self.said_at) * 1e3

    async def first_words(self, person):
        """The ms from a streaming agent's first sentence to the post that shows it."""
        _, (reply,) = await self.hear([Said(0, "dm", person, person, "stream")])
        written = float(re.search(r"written at ([\d.]+)", reply.text)[1])
        return (reply.arrived - written) * 1e3

    async def warm_up(self):
        """Everybody speaks once, so that their names are known, and every path has run."""
        for first in range(0, PEOPLE, BURST):
            await self.answer([Said(0, "chatter", 0, n, "hi") for n in range(first, first + BURST)])
        await self.cost(mixed(seed=-1))


@asynccontextmanager
async def running(platform, name):
    async with AsyncExitStack() as stack:
        mock = await stack.enter_async_context(MOCKS[platform]())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((folder / "log").open("w+"))
        if name == OURS:
            (folder / "bot.toml").write_text(CONFIG.format(platform=platform, url=mock.url))
            command = ["channels_demo.cli", "serve", "bot.toml"]
        else:
            command = ["tests.bench.peers", name, mock.url]
        # Nothing else is inherited: no proxy and no real token.
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), **TOKENS}
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", *command, cwd=folder, env=env, stdout=log, stderr=log
        )
        try:
            await mock.until(lambda: mock.listening)
            yield Contender(mock, process, folder)
            assert not mock.replies, f"nobody asked for {mock.replies}"
        except Exception as error:
            error.add_note(f"The log of {name} ends:\n{(folder / 'log').read_text()[-2000:]}")
            raise
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()


def mixed(seed, bursts=BURSTS_A_ROUND):
    said = list(workload.talk(bursts * BURST, MIXED, seed=seed))
    return [said[at : at + BURST] for at in range(0, len(said), BURST)]


def dms(chats):
    rng = random.Random(chats)
    return [Said(0, "dm", n, n, workload.sentence(rng)) for n in range(chats)]


async def served():
    """Whole processes. Medians of interleaved rounds; the ratios are against the fastest peer."""
    yield "Platform", "Bot", "CPU µs a message", "Ratio", "ms to a lone reply", "Ratio"
    for platform, peers in PEERS.items():
        costs = defaultdict(list)
        waits = defaultdict(list)
        async with AsyncExitStack() as stack:
            bots = {}
            for name in (OURS, *peers):
                bots[name] = await stack.enter_async_context(running(platform, name))
                await bots[name].warm_up()
            for seed in range(ROUNDS):
                for name, bot in bots.items():
                    costs[name].append(await bot.cost(mixed(seed)))
                    waits[name] += [await bot.lone_reply() for _ in range(LONE_A_ROUND)]
                    await bot.rest()
        least_cost = min(median(costs[name]) for name in peers)
        least_wait = min(median(waits[name]) for name in peers)
        for name in bots:
            cost = median(costs[name])
            wait = median(waits[name])
            yield (
                platform.title(),
                f"**{name}**" if name == OURS else name,
                f"{cost:,.0f}",
                f"{cost / least_cost:.2f}",
                f"{wait:.1f}",
                f"{wait / least_wait:.2f}",
            )


async def chats():
    """`channel-kit serve`: CPU µs an answered DM by the chats at once, and a stream's delay."""
    yield "Platform", "10 chats", "1,000 chats", "Ratio", "ms to a stream's first words"
    for platform in PEERS:
        async with running(platform, OURS) as bot:
            bot.mock.lag = LAG_SECONDS
            await bot.cost([dms(10)] * 3)
            few = median([await bot.cost([dms(10)] * 10) for _ in range(3)])
            bot.mock.lag = 0
            delays = []
            for person in range(10, 19):  # In a chat that was just answered, a draft must wait.
                delays.append(await bot.first_words(person))
                await bot.rest(1.5 * THINKING_SECONDS)
            bot.mock.lag = LAG_SECONDS
            bot.mock.open_dms(1000)
            await bot.cost([dms(1000)])
            many = median([await bot.cost([dms(1000)]) for _ in range(3)])
        figures = f"{few:,.0f}", f"{many:,.0f}", f"{many / few:.2f}", f"{median(delays):.1f}"
        yield platform.title(), *figures


async def profile(platform, path):
    """Profile the event loop of `channel-kit serve` under the mixed workload, into a file."""
    async with running(platform, OURS) as bot:
        await bot.warm_up()
        bot.process.send_signal(signal.SIGUSR1)
        await bot.cost(mixed(seed=0, bursts=40))
        bot.process.send_signal(signal.SIGUSR2)
        await bot.lone_reply()  # The loop goes on only when the file is written.
        stats = pstats.Stats(str(bot.folder / "profile"))
    stats.dump_stats(path)
    print(f"{40 * BURST:,} messages; the whole profile is in {path}")
    stats.strip_dirs().sort_stats("tottime").print_stats(40)
