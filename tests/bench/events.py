"""The cost of one event. Each section yields a table's rows."""

import asyncio
import gc
import resource
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median, quantiles
from time import perf_counter, process_time

from channels_demo.agents import echo
from channels_demo.matrix import sync_events
from kernel import Delivered, Inbound, Policy, SqliteStore
from tests.bench.contenders import PEERS, adapter_alone, build, channel_kit
from tests.bench.workload import MIXES, SYNC_SIZE, Wire, payloads, talk

EVENTS, ROUNDS = 4000, 7


async def cost(contender, platform, mix="mixed", *, events=EVENTS, seed=0, in_flight=1, **options):
    """CPU microseconds an event, and each payload's latency in seconds."""
    shares, template = MIXES[mix]
    said = list(talk(events, shares, seed=seed))
    queue, wire, latencies = iter(payloads(platform, said)), Wire(platform), []
    handle = await contender(platform, wire, template, **options)

    async def work():
        for payload in queue:
            started = perf_counter()
            await handle(payload)
            latencies.append(perf_counter() - started)

    gc.collect()
    started = process_time()
    await asyncio.gather(*(work() for _ in range(in_flight)))
    spent = process_time() - started
    assert wire.replies == sum(each.kind != "chatter" for each in said)
    return spent / events * 1e6, latencies


async def peers():
    """CPU µs an event. Medians of interleaved rounds, each with new payloads."""
    yield "Workload", "Peer", "Peer's cost", "Ours", "Our speed"
    for mix in MIXES:
        for platform, peer in PEERS.items():
            rounds = [
                [(await cost(each, platform, mix, seed=seed))[0] for each in (peer, channel_kit)]
                for seed in range(ROUNDS)
            ]
            theirs, ours = map(median, zip(*rounds, strict=True))
            name = peer.__name__.replace("_", "-")
            yield mix, name, f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}×"


async def _kernel_alone(platform):
    """The same events with their facts made beforehand, and replies that go nowhere."""
    adapter, said = build(platform, Wire(platform)), list(talk(EVENTS, MIXES["mixed"][0]))
    events = [
        adapter.ingest(raw)
        for payload in payloads(platform, said)
        for raw in (sync_events(payload) if platform == "matrix" else [payload])
    ]
    facts, sent, done = {event.id: adapter.resolve(event) for event in events}, [], Delivered()

    class ReadyMade:
        def ingest(self, event):
            return event

        def resolve(self, event):
            return facts[event.id]

        def deliver(self, payload, info):
            sent.append(payload.text)
            return done

    inbound, ready = Inbound(echo, policy=Policy(dm="open", groups="open")), ReadyMade()
    gc.collect()
    started = process_time()
    for event in events:
        await inbound.run(ready, event)
    spent = process_time() - started
    assert len(sent) == sum(each.kind != "chatter" for each in said)
    return spent / EVENTS * 1e6


async def stages():
    """Where the mixed workload's time goes: mean µs an event, from the kernel's own trace."""
    spent = defaultdict(lambda: defaultdict(float))
    for platform in PEERS:

        def add(result, platform=platform):
            for stage, seconds in result.seconds.items():
                spent[stage][platform] += seconds / (5 * EVENTS) * 1e6

        await cost(channel_kit, platform, events=5 * EVENTS, on_result=add)
    yield "Stage", *PEERS
    for stage in sorted(spent, key=lambda stage: -fmean(spent[stage].values())):
        yield stage, *(f"{value:.1f}" for value in spent[stage].values())

    adapters = [[(await cost(adapter_alone, each))[0] for _ in range(ROUNDS)] for each in PEERS]
    yield "No kernel: parse, facts and the API call", *(f"{median(r):.1f}" for r in adapters)
    kernels = [[await _kernel_alone(each) for _ in range(ROUNDS)] for each in PEERS]
    yield "No adapter: facts ready-made, nothing sent", *(f"{median(r):.1f}" for r in kernels)


@asynccontextmanager
async def _on_disk():
    with tempfile.TemporaryDirectory() as folder:
        async with SqliteStore(Path(folder, "state.db")) as store:
            yield store


async def sqlite():
    """The mixed workload with SqliteStore and the outbox. CPU µs include the store's thread."""
    yield "Platform", "In flight", "Peer's cost", "Ours", "Events a second", "p50 ms", "p99 ms"
    for platform, peer in PEERS.items():
        for in_flight, events in ((1, EVENTS // 2), (64, EVENTS * 3)):
            theirs, ours = [], []
            for seed in range(ROUNDS):
                options = {"seed": seed, "in_flight": in_flight}
                theirs.append((await cost(peer, platform, events=EVENTS // 2, **options))[0])
                async with _on_disk() as store:
                    options |= {"events": events, "store": store}
                    ours.append(await cost(channel_kit, platform, **options))
            cpu, latencies = sorted(ours)[ROUNDS // 2]
            batch = SYNC_SIZE if platform == "matrix" else 1  # A sync's events run one by one.
            cuts = quantiles([each / batch * 1e3 for each in latencies], n=100)
            rate = in_flight * batch / fmean(latencies)
            figures = f"{cpu:.0f}", f"{rate:,.0f}", f"{cuts[49]:.1f}", f"{cuts[98]:.1f}"
            yield platform, str(in_flight), f"{median(theirs):.0f}", *figures


async def _cost_among(count, store, events):
    """Every event is a DM, from one of `count` people who each have a session already.

    Many sessions need many events, to include a fair share of the garbage collector's full passes.
    """
    wire = Wire("telegram")
    handle = await channel_kit("telegram", wire, MIXES["mixed"][1], store=store)
    everyone = (s._replace(room=s.number, user=s.number) for s in talk(count, (0, 0, 1)))
    later = (s._replace(number=count + s.number) for s in talk(events, (0, 0, 1), count * 10))
    first, timed = payloads("telegram", everyone), payloads("telegram", later)

    async def run(said):
        for at in range(0, len(said), 64):
            await asyncio.gather(*map(handle, said[at : at + 64]))

    await run(first)
    started = process_time()
    await run(timed)
    spent = process_time() - started
    assert wire.replies == count + events
    return spent / events * 1e6


async def sessions():
    """CPU µs for an answered Telegram DM, by the number of sessions. Medians of three rounds."""
    yield "Store", "100", "100,000", "Ratio"
    for name, opened in (("memory", nullcontext), ("SQLite", _on_disk)):
        rounds = defaultdict(list)
        for count, events in ((100, 20_000), (100_000, 100_000)) * 3:
            gc.collect()
            async with opened() as store:
                rounds[count].append(await _cost_among(count, store, events))
        few, many = map(median, rounds.values())
        yield name, f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}"


CHECKPOINTS = (100_000, 250_000, 500_000, 1_000_000)


def _peaks(on_disk):
    async def run():
        async with _on_disk() if on_disk else nullcontext() as store:
            shares, template = MIXES["mixed"]
            handle = await channel_kit("slack", Wire("slack"), template, store)
            said, peaks = talk(CHECKPOINTS[-1], shares), []
            while batch := list(islice(said, 50)):
                await asyncio.gather(*map(handle, payloads("slack", batch)))
                if batch[-1].number + 1 in CHECKPOINTS:
                    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
            return peaks

    return asyncio.run(run())


async def memory():
    """Peak MB of a new process, by the number of Slack events so far. Linux only."""
    yield "Store", *(f"{count:,}" for count in CHECKPOINTS)
    for name in ("memory", "SQLite"):
        # A fork server is small, and a child's peak starts from its parent's.
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            peaks = await asyncio.wrap_future(pool.submit(_peaks, name == "SQLite"))
        yield name, *(f"{peak:.0f}" for peak in peaks)
