"""A rig that behaves as a served bot does: events overlap, come again, and outlive a crash."""

import asyncio
from collections.abc import Callable
from copy import copy, deepcopy
from itertools import count
from typing import Any
from zlib import crc32

from pydantic import BaseModel

from channels_demo.checks.agent import local_file
from channels_demo.checks.virtual_time import LoopClock
from channels_demo.platforms import PlatformLike, build_adapter
from channels_demo.rig import Lane, Rig, Step
from channels_demo.toolkit.scene import Call
from kernel import Agent, Inbound, Media, MemoryStore
from kernel.store import T, Table

LATENCY = 0.1  # Each way, so that calls overlap and a crash can find one in flight.
ATTEMPTS = 3
BACKOFF = 20
PATIENCE = 1200  # Longer than a pacer waits for one call.


def path_of(media: Media) -> str:
    return local_file(f"download-{crc32(str(media.id or media.url).encode())}")


class _Disk(MemoryStore):
    """Keeps a row as it was when it was written, as a real store does."""

    persistent = True

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None:
        await super().put(table, key, deepcopy(value), wait)

    async def get(self, table: Table[T], key: str) -> T | None:
        return deepcopy(await super().get(table, key))


class Process(Rig):
    """It runs on a `VirtualLoop`. Only a `durable` one has an outbox, and can restart."""

    def __init__(
        self,
        platform: PlatformLike,
        adapter: Callable[..., Any],
        agent: Agent,
        durable: bool,
        **options: Any,
    ) -> None:
        store = _Disk() if durable else None
        super().__init__(platform, adapter=adapter, agent=agent, clock=LoopClock(), store=store)
        self._options = options  # For the adapter.
        self.adapter = self._new_adapter()
        self.inbound.scheduler.durable = durable
        self.sim.latency = LATENCY
        self.lanes: list[Lane] = []
        self.done_at: dict[Step, float] = {}  # When the last of its own events was done with.
        self._inbox: dict[int, tuple[Step, bool, Any]] = {}  # What is not done with yet.
        self._numbers = count()
        self._tasks: set[asyncio.Task[None]] = set()
        self._state: str | None = None
        self._is_down = False

    def begin(self, step: Step) -> None:
        """Hand over a step's events, and do not wait for them."""
        self.steps.append(step)
        for raw in step.events:
            self._accept(step, False, raw)

    async def finish(self) -> bool:
        """Wait until nothing is at work. False if something still is, long after."""
        while self._tasks:
            _, stuck = await asyncio.wait(self._tasks, timeout=PATIENCE)
            if stuck:
                return False
        return True

    async def restart(self, down: float) -> None:
        """Whatever the dying process still writes or sends is lost."""
        self.note(None, "The process is killed." if self._tasks else "The process stops.")
        self._is_down = True
        old = self.inbound
        disk = deepcopy(old.store)
        # Clean-up outlasts one cancellation, and a bad adapter may ignore them all.
        for _ in range(100):
            if not (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                break
            for task in tasks:
                task.cancel()
            await asyncio.sleep(0)
        await self.clock.sleep(down)

        self._is_down = False
        self.note(None, "It starts again, with a new adapter.")
        self.inbound = Inbound(
            old.agent, policy=old.policy, store=disk, clock=self.clock, scheduler=old.scheduler
        )
        self._log = None
        self.adapter = self._new_adapter()
        if self._state:
            self.adapter.state = self.adapter.state.model_validate_json(self._state)
        for number in self._inbox:
            self._start(number, "comes again")
        self._accept_echoes(self.steps[-1] if self.steps else Step("feed", {}, []))

    async def download(self, media: Media) -> Media:
        """Offered to the adapter, as a transport offers it. Each handle has a path of its own."""
        await self.clock.sleep(2 * LATENCY)
        return media.replace(path=path_of(media))

    def _new_adapter(self) -> Any:
        return build_adapter(self.make_adapter, self.sim, download=self.download, **self._options)

    def note(self, lane: Lane | None, what: Any) -> None:
        if not self._is_down:
            super().note(lane, what)

    def note_call(self, lane: Lane, call: Call) -> None:
        if not self._is_down:
            super().note_call(lane, call)
            # An echo can overtake the answer to the call that caused it.
            asyncio.get_running_loop().call_later(1.5 * LATENCY, self._accept_echoes, lane.step)

    def _accept_echoes(self, step: Step) -> None:
        for raw in [] if self._is_down else self.sim.take_echoes():
            self._accept(step, True, raw)

    def _accept(self, step: Step, is_echo: bool, raw: Any) -> None:
        number = next(self._numbers)
        self._inbox[number] = step, is_echo, raw
        self._start(number, "arrives")

    def _start(self, number: int, how: str) -> None:
        task = asyncio.create_task(self._work(number, how))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _work(self, number: int, how: str) -> None:
        step, is_echo, raw = self._inbox[number]
        for attempt in range(ATTEMPTS):
            if attempt:
                await self.clock.sleep(BACKOFF + number / 1e6)  # An album keeps its order.
                how = "is tried again"
            self.lanes.append(lane := Lane(step, is_echo))
            result = await self.run(lane, copy(raw), how)
            step.results.append(result)
            if not result.retryable:
                break
        if isinstance(state := getattr(self.adapter, "state", None), BaseModel):
            self._state = state.model_dump_json()
        del self._inbox[number]
        if not is_echo:
            self.done_at[step] = self.clock.now()
