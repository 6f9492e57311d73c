"""Whatever fails, and wherever a run is cancelled, finalize runs once and nothing stays held."""

import asyncio
from itertools import count

import pytest

from channels_demo.toolkit.clock import settle
from kernel import (
    Delivered,
    EventClass,
    Hooks,
    InboundError,
    Media,
    Payload,
    Preflight,
    Routing,
)
from tests.kernel.support import (
    Chat,
    SlowStore,
    assert_nothing_held,
    event,
    make,
    pause,
    slowly,
)


class World:
    """Every hook and store call suspends. Once armed, the calls numbered in `failing` raise."""

    def __init__(self, debounce):
        self.calls, self.failing, self.finalized = 0, (), []
        self.chat = chat = Chat(observe_message_sent=True)
        early = Preflight(media=self.slow(lambda: [Media(kind="image")]), debounce=debounce)
        hooks = {
            "ingest": chat.ingest,
            "classify": lambda e: EventClass(kind="message", can_start_agent_turn=True),
            "preflight": lambda e: early,
            "resolve": chat.resolve,
            "deliver": lambda *_: Delivered(finalization=self.slow(lambda: None)()),
            "typing": lambda *_: None,
            "preview": lambda *_: "draft",
            "on_delivered": lambda *_: None,
        }
        vars(chat).update({name: self.slow(hook) for name, hook in hooks.items()})
        chat.finalize = lambda r: self.finalized.append(r.raw["id"]) or self.slow(lambda: None)()
        self.inbound = make(
            self.agent,
            store=SlowStore(self.tick),
            routing=Routing(observers=["scribe", "critic"]),
            hooks=Hooks(message_sent=self.slow(lambda *_: None)),
            log=self.slow(lambda _: None),
        )

    def tick(self, *_):
        self.calls += 1
        if self.calls in self.failing:
            raise RuntimeError("injected")

    def slow(self, function):
        return slowly(function, self.tick)

    async def agent(self, context):
        for item in ("one", Payload(text="tool", kind="tool"), "two"):
            yield await self.slow(lambda item=item: item)()

    async def start(self, failing=()):
        await self.inbound.run(self.chat, event("0", "earlier talk", thread="t"))
        self.calls, self.failing = 0, failing
        events = [
            event("1", thread="t"),
            event("2", thread="t"),
            event("3", "talk", who="bob"),
        ]
        return [asyncio.create_task(self.inbound.run(self.chat, each)) for each in events]

    async def check(self, tasks):
        endings = await asyncio.gather(*tasks, return_exceptions=True)
        assert sorted(self.finalized) == ["0", "1", "2", "3"]
        assert_nothing_held(self.inbound)
        self.inbound.clock.jumps = False
        await settle()
        assert asyncio.all_tasks() <= {asyncio.current_task(), self.inbound.clock._driver}
        return endings


@pytest.mark.parametrize("debounce", [None, 1])
@pytest.mark.parametrize("width", [1, 1000], ids=["one call", "every call from then on"])
async def test_finalize_runs_once_and_nothing_leaks_whichever_call_fails(debounce, width):
    for first in count(1):
        world = World(debounce)
        for ending in await world.check(await world.start(range(first, first + width))):
            assert isinstance(ending, InboundError) or ending.error is None
        if world.calls < first:
            break
    assert first > 50


@pytest.mark.parametrize("debounce", [None, 1])
@pytest.mark.parametrize("victim", range(3))
async def test_finalize_runs_once_and_nothing_leaks_wherever_a_run_is_cancelled(debounce, victim):
    for turns in count(1):
        world = World(debounce)
        tasks = await world.start()
        await pause(turns)
        cancelled = tasks[victim].cancel()
        await world.check(tasks)
        if not cancelled:
            break
        assert tasks[victim].cancelled()
    assert turns > 10
