"""Run events one after another on the recording's clock, and let only waiting ones overlap.

An album or a debounced burst waits for time to pass, and time passes only when later events are
read. So such a run is left waiting. Any other, however slow its agent, ends before the next starts.
"""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from channels_demo.replay.readers.base import Entry
from channels_demo.replay.rows import Row
from channels_demo.toolkit.clock import SimClock
from channels_demo.toolkit.scene import Call
from channels_demo.toolkit.simulator import ON_CALL
from kernel import Agent, Inbound, InboundError, Place, Result, Scheduler

MAX_HELD = 5000  # Rows held back behind a waiting run. Past that, its wait is cut short.
LONGEST_WAIT = 60  # The most that a policy can debounce for, in seconds.
QUIET_ROUNDS = 6  # From a timer to the next sign of life takes three turns of the event loop.


@dataclass(slots=True, eq=False)
class Job:
    entry: Entry
    calls: list[Call] = field(default_factory=list)
    result: Result | None = None
    has_lock: bool = False
    task: asyncio.Task[None] = field(init=False)


JOB: ContextVar[Job] = ContextVar("job")


class RecordingClock(SimClock):
    """Moved by the recording. Only a wait in mid-reply, such as a pause between parts, jumps."""

    def __init__(self, answering: set[Job]) -> None:
        super().__init__(0, jumps=False)
        self.answering = answering

    async def sleep(self, seconds: float) -> None:
        if JOB.get(None) in self.answering:
            return self.advance(seconds)
        return await super().sleep(seconds)


class OneAtATime(Scheduler):
    """Lets one run past the gates at a time.

    Otherwise the runs behind a burst would all go on at once, and overflow a slow agent's queue.
    """

    def __init__(self) -> None:
        self.lock = asyncio.Lock()

    async def wait_for_gates(self, place: Place) -> None:
        await place.wait()
        if (job := JOB.get(None)) and not job.has_lock:
            job.has_lock = await self.lock.acquire()


class PacedInbound(Inbound):
    """The kernel, fed from a recording: `start` entries, take the `finished` rows, `flush`."""

    clock: RecordingClock
    scheduler: OneAtATime

    def __init__(self, agent: Any, **options: Any) -> None:
        self._held: deque[Job] = deque()  # In input order, which is the order of the rows.
        self._open: set[Job] = set()
        self._answering: set[Job] = set()
        self._previous = 0.0  # The time of the entry before.
        self._is_new_file = False
        clock = RecordingClock(self._answering)
        super().__init__(agent, clock=clock, scheduler=OneAtATime(), **options)

    def agent_for(self, agent_id: str) -> Agent:
        if job := JOB.get(None):  # From here on it takes real time, and needs no later event.
            self._answering.add(job)
        return super().agent_for(agent_id)

    async def begin_file(self, adapter: Any, setup: list[Any]) -> None:
        self._is_new_file = True
        for event in setup:
            await self.run(adapter, event)

    async def start(self, adapter: Any, entry: Entry) -> None:
        """Run an entry until it ends, or has to wait for time to pass."""
        await self._move_to(entry.time)
        job = Job(entry)
        self._held.append(job)
        self._open.add(job)
        job.task = asyncio.create_task(self._run(adapter, job))
        await self._settle()
        if len(self._held) > MAX_HELD:
            await self.flush()

    def finished(self) -> Iterator[Row]:
        """The rows that no earlier event is holding back."""
        while self._held and self._held[0] not in self._open:
            job = self._held.popleft()
            if job.result is None:
                job.task.result()  # Raises what stopped it.
            assert job.result
            yield Row.of(job.entry, job.result, job.calls)

    async def flush(self) -> None:
        """Let time pass until nothing is waiting."""
        while self._open:
            self.clock.advance(1)
            await self._settle()

    async def cancel(self) -> None:
        tasks = [job.task for job in self._open]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, adapter: Any, job: Job) -> None:
        token = JOB.set(job)
        ON_CALL.set(job.calls.append)
        try:
            job.result = await self.run(adapter, job.entry.raw)
        except InboundError as error:
            job.result = error.result
        finally:
            JOB.reset(token)  # Or the job and its task would hold each other, and the result.
            self._open.discard(job)
            self._answering.discard(job)
            if job.has_lock:
                self.scheduler.lock.release()

    async def _move_to(self, time: float | None) -> None:
        if time is None:
            return
        if self._is_new_file and time < self._previous - LONGEST_WAIT:
            await self.flush()  # Or its first message would join the last file's last burst.
        now = self.clock.now()
        gap = max(time - self._previous, 0)
        self._previous = time
        self._is_new_file = False
        if time < now:  # An older file after a newer one: its gaps still count.
            time = now + gap
        if self._open and time > now:
            # Stop just short, so that an event at a window's very end is still inside it.
            self.clock.advance_to(math.nextafter(time, 0))
            await self._settle()
            self.clock.time = max(time, self.clock.time)
        elif not self._open:
            self.clock.advance_to(time)

    async def _settle(self) -> None:
        """Until every run has ended, or is waiting for the clock or for one that is."""
        quiet = 0
        while self._open and quiet < QUIET_ROUNDS:
            before = len(self._open)
            await asyncio.sleep(0)
            quiet = 0 if self._answering or len(self._open) < before else quiet + 1
            if self._answering:
                await asyncio.wait([job.task for job in self._answering])
