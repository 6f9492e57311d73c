"""Feed a recording to the real adapter and the kernel. Replies reach only a simulator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any, Generic, TypeVar

from channels_demo.agents import echo
from channels_demo.platforms import build_adapter
from channels_demo.replay.api import ReplayApi
from channels_demo.replay.pacing import PacedInbound
from channels_demo.replay.readers.base import Participant, Skipped, seconds
from channels_demo.replay.readers.native import is_foreign
from channels_demo.replay.recording import Recording
from channels_demo.replay.rows import Row
from channels_demo.replay.summary import Summary
from channels_demo.rig import OPEN
from kernel import Agent, ContractError, MemoryStore, Policy, Routing
from kernel.calls import call
from kernel.extras.checks import identify
from kernel.extras.pairing import APPROVED
from kernel.keys import join_key
from kernel.order import DEDUPE_SECONDS, SEEN
from kernel.sessions import JOINED_THREADS, READ_THREADS, SESSIONS

T = TypeVar("T")
PROGRESS_STEPS = 200  # A widget cannot be redrawn for every row.


class Stream(ABC, Generic[T]):
    """Await it for a list. Use `async for` to hold one item at a time."""

    @abstractmethod
    def __aiter__(self) -> AsyncGenerator[T, None]: ...

    def __await__(self) -> Generator[Any, None, list[T]]:
        async def collect() -> list[T]:
            return [item async for item in self]

        return collect().__await__()


class _Store(MemoryStore):
    """Smaller than a server's, so that a long replay needs no more memory than a short one."""

    def trim(self, now: float) -> None:
        for table, most in (SESSIONS, 2000), (JOINED_THREADS, 20_000), (READ_THREADS, 2000):
            rows = self._tables[table.name]
            while len(rows) > most:
                rows.popitem(last=False)
        seen = self._tables[SEEN.name]  # The kernel ignores a claim that is a day old.
        while seen and now - next(iter(seen.values())) >= DEDUPE_SECONDS:
            seen.popitem(last=False)


@dataclass(eq=False, repr=False)
class Replay(Stream[Row]):
    """Made by `replay`. Each pass starts afresh, and leaves its totals in `summary`."""

    recording: Recording
    bot: Participant
    policy: Policy
    routing: Routing | None
    agent: Agent | Mapping[str, Agent]
    adapter: Callable[..., Any]
    approved: Collection[str]
    progress: Callable[[int, int], None] | None
    summary: Summary = field(default_factory=Summary)

    def __repr__(self) -> str:
        return f"<Replay of {self.recording.kind}; await it for the rows>"

    async def __aiter__(self) -> AsyncGenerator[Row, None]:
        recording = self.recording
        bot = self.bot
        summary = self.summary = Summary(f"Replayed {recording.kind}, with {bot} as the bot.")
        store = _Store()
        inbound = PacedInbound(self.agent, policy=self.policy, routing=self.routing, store=store)
        inbound.pairing.random = Random(0)  # So that two replays print the same.
        api: Any = ReplayApi(recording.runs_on, bot, inbound.clock)
        adapter = build_adapter(self.adapter, api)
        for id in self.approved:
            await store.put(APPROVED, join_key(*identify(adapter), id), 0)
        # The clock must be set before an event runs, so a second adapter is asked for its time.
        scout = build_adapter(self.adapter, api) if is_foreign(recording.platform) else None
        total = recording.total if self.progress else 0
        done = count()
        step = max(total // PROGRESS_STEPS, 1)

        def finished() -> Iterator[Row]:
            for row in inbound.finished():
                summary.add(row)
                yield row

        try:
            for reader in recording.readers:
                await inbound.begin_file(adapter, reader.setup(bot))
                for entry in reader.entries(bot):
                    if self.progress and (number := next(done)) % step == 0:
                        self.progress(number, total)
                    if isinstance(entry, Skipped):
                        summary.skip(entry)
                        continue
                    if scout:
                        entry.time = await _time_of(scout, entry.raw)
                    api.hear(entry.raw)
                    await inbound.start(adapter, entry)
                    api.forget()
                    store.trim(inbound.clock.now())
                    for row in finished():
                        yield row
            await inbound.flush()
            for row in finished():
                yield row
        finally:
            await inbound.cancel()
        if self.progress:
            self.progress(total, total)


async def _time_of(adapter: Any, raw: object) -> float | None:
    try:
        return seconds((await call(adapter.ingest, raw)).timestamp, 1000)
    except Exception:  # It has no time, or its run will report what is wrong.
        return None


def replay(
    recording: Recording,
    bot: str | int | Participant,
    *,
    bot_name: str | None = None,
    policy: Policy = OPEN,
    routing: Routing | None = None,
    agent: Agent | Mapping[str, Agent] = echo,
    adapter: Callable[..., Any] | None = None,
    approved: Collection[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> Replay:
    """What the kernel does with each event, in input order. Await the list, or use `async for`.

    `bot` is a participant's id or name. Everyone is allowed unless a `policy` says otherwise.
    `adapter` is a class to use in place of the platform's. `approved` are the ids of senders who
    are paired already. `progress` gets (done, total).
    """
    if not isinstance(recording, Recording):
        raise ContractError("replay() takes a Recording; make one with open_recording(path)")
    adapter = recording.runs_on.named(adapter) or recording.runs_on.adapter
    cast = recording.cast(bot, bot_name)
    return Replay(recording, cast, policy, routing, agent, adapter, approved, progress)
