"""The inbox: an event is stored before it is acknowledged, and stays until it has an outcome.

Events run side by side, and the kernel keeps each session in order. One that cannot finish now is
parked in its session's line. Later events of that session then step back and park behind it, and
one worker takes the line in order. Only the kernel can tell an event's session, so the stepping
back happens inside the run: `_watch` is the kernel's `log`, and raises `Postponed`.

An event is marked in the store while it is at work. A mark that is found at the next start means
that the process died meanwhile, which may or may not have been that event's doing.
"""

from __future__ import annotations

import asyncio
import json
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from channels_demo.serve.channel import Channel
from channels_demo.serve.log import explain, log, outcome_line
from channels_demo.serve.patience import TurnTimeoutError
from channels_demo.serve.tables import COUNTERS, INBOX, RETRIES, SET_ASIDE, Stored
from kernel import ContractError, Inbound, InboundError, Result, StageEvent, StoreError
from kernel.adapter import identify
from kernel.bursts import MAX_EVENTS
from kernel.keys import claim_key

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 64 * 1024 * 1024
MAX_FAILURES = 8
MAX_BACKOFF = 60
SUSPECT_DEATHS, MAX_DEATHS = 2, 5


class Postponed(BaseException):
    """Ends a run that would overtake an earlier event. Like a cancellation, it is no failure."""


@dataclass(eq=False, slots=True)
class Job:
    """A stored event, and where it stands in this process."""

    event: Stored
    channel: Channel
    task: asyncio.Task[None] | None = None  # Its latest run.
    line: str | None = None  # Where it is parked.
    marked: bool = False
    setbacks: int = 0  # Failures, and the troubles that are not held against it.
    not_before: float = 0
    id: str | None = None
    leader: str | None = None  # The id of the event that it was merged into.


class Inbox:
    """Runs stored events through `inbound`, and gives each final result to `report`."""

    def __init__(self, inbound: Inbound, report: Callable[[Result], None]) -> None:
        self.inbound, self.report = inbound, report
        self.store, self.clock = inbound.store, inbound.clock
        inbound.log = self._watch
        self.waiting = self._bytes = self._number = 0
        self.tasks: set[asyncio.Task[None]] = set()
        self._channels: dict[str, Channel] = {}
        self._unfinished: defaultdict[str, list[Stored]] = defaultdict(list)
        self._running: dict[object, Job] = {}  # By task.
        self._lines: dict[str, list[Job]] = {}
        self._resting: set[asyncio.Task[None]] = set()
        self._room, self._trial = asyncio.Event(), asyncio.Lock()
        self._draining = False

    async def load(self, channels: Sequence[str]) -> None:
        self._number = await self.store.get(COUNTERS, "inbox") or 0
        for _, event in await self.store.items(INBOX):
            self._unfinished[event.channel].append(event)
            self._number = max(self._number, event.number)
        for name in self._unfinished.keys() - channels:
            left = len(self._unfinished.pop(name))
            log.warning("%d stored events wait for %s, which is not configured", left, name)

    async def resume(self, channel: Channel, adapter: Any) -> None:
        """Start a channel's unfinished events, before it takes any new one."""
        identity = identify(adapter)
        if any(identify(other.adapter) == identity for other in self._channels.values()):
            raise ContractError("two adapters would share sessions; give each its own `account`")
        events = sorted(self._unfinished[channel.name], key=lambda event: event.number)
        jobs = [Job(event, channel) for event in events]
        trusted = [job for job in jobs if job.event.deaths < SUSPECT_DEATHS]
        await asyncio.gather(*(self._mark(job, True) for job in trusted))
        del self._unfinished[channel.name]
        channel.adapter, self._channels[channel.name] = adapter, channel
        for job in jobs:
            self._count(job, 1)
            if job.marked:
                self._start(job)
            else:  # If the process dies while a suspect waits, it was somebody else.
                deaths = job.event.deaths
                job.not_before = self.clock.now() + (2 ** (deaths - 1) * (deaths < MAX_DEATHS))
                self._park(job, job.event.session or channel.name)

    async def wait_for_room(self) -> None:
        """Back-pressure: what is not acknowledged stays with the platform."""
        while self.waiting >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
            self._room.clear()
            await self._room.wait()

    async def add(self, channel: Channel, payloads: Sequence[str]) -> None:
        """Store events in one commit, and start them."""
        first, now = self._number + 1, self.clock.now()
        self._number += len(payloads)
        events = [Stored(n, channel.name, each, now) for n, each in enumerate(payloads, first)]
        for event in events:
            await self.store.put(INBOX, event.key, event, wait=False)
        await self.store.put(COUNTERS, "inbox", self._number)
        for event in events:
            self._count(job := Job(event, channel), 1)
            self._start(job)

    async def take_retries(self) -> None:
        """Take back, as new arrivals, the events that the operator wants tried again."""
        for key, event in await self.store.items(RETRIES):
            if channel := self._channels.get(event.channel):
                await self.add(channel, [event.payload])
                await self.store.delete(RETRIES, key)

    def drain(self) -> None:
        """From now on, an event that would have to wait for a retry is left for the next start."""
        self._draining = True
        for task in self._resting:
            task.cancel()

    # One run

    async def _attempt(self, job: Job) -> None:
        task = asyncio.current_task()
        self._running[task] = job
        try:
            result = await self.inbound.run(job.channel.adapter, json.loads(job.event.payload))
        except InboundError as error:
            result = error.result
        except Postponed:
            await self._try_to_mark(job, False)
            return
        except asyncio.CancelledError as error:
            if task and task.cancelling():
                await self._try_to_mark(job, False)
                raise
            await self._give_up(job, explain(error))  # The agent let somebody else's escape.
            return
        except (Exception, SystemExit) as error:
            await self._give_up(job, explain(error))
            return
        finally:
            del self._running[task]
        await self._settle(job, result)

    async def _watch(self, stage: StageEvent) -> None:
        """The kernel awaits this after each stage, which is the time to hold a run back."""
        job = self._running.get(asyncio.current_task())
        if job is None or stage.stage == "finalize" or not stage.session_key:
            return
        job.id, job.event.session = stage.message_id, stage.session_key
        if stage.event == "failed" or stage.reason == "queue_full":
            self._park(job, stage.session_key)  # Now, before the kernel lets the next one go.
        elif stage.event == "done" and stage.stage in ("authorize", "assemble"):
            for line in (job.channel.name, stage.session_key):
                ahead = self._lines.get(line)
                if ahead and ahead[0].event.number < job.event.number:
                    self._park(job, line)
                    raise Postponed
            # Between these two stages it only waits for its session.
            await self._try_to_mark(job, stage.stage == "assemble")

    async def _settle(self, job: Job, result: Result) -> None:
        event, leader = job.event, result.merged_into or result
        error = leader.error or result.error
        event.error = explain(error, result) if error else None
        if result.event:
            event.claim = claim_key(result.channel, result.account, result.event.id)
        # The store, a full queue or a lost connection is to blame, and will get better.
        no_store = any(isinstance(each, StoreError) for each in (error, error and error.__cause__))
        if result.retryable and error and not (no_store or isinstance(error, Postponed)):
            event.failures += job.channel.health.listening
        if event.failures >= MAX_FAILURES or isinstance(error, TurnTimeoutError):
            result.retryable = False
        if not result.retryable:
            await self._finish(job, result)
            return

        job.leader = leader.event.id if leader is not result and leader.event else None
        if not isinstance(error, Postponed):
            wait = min(2**job.setbacks, MAX_BACKOFF)
            job.setbacks, job.not_before = job.setbacks + 1, self.clock.now() + wait
            if event.error:
                log.warning("retry event=%d in %d s: %s", event.number, wait, event.error)
        # Without a session to hold back, only a failing store is reason to hold back everything.
        self._park(job, leader.session_key or (job.channel.name if no_store else event.key))
        with suppress(StoreError):
            await self._mark(job, False)

    async def _give_up(self, job: Job, why: str) -> None:
        job.event.error = why
        await self._finish(job, None)

    async def _finish(self, job: Job, result: Result | None) -> None:
        """The outcome is told before the event leaves, so a crash cannot leave it untold."""
        event, failed = job.event, job.event.error is not None
        tell = log.warning if failed else log.info
        tell("%s", outcome_line(event, job.id, result))
        if result:
            self.report(result)
        while True:
            try:
                await job.channel.save_state()
                if failed:
                    await self.store.put(SET_ASIDE, event.key, event)
                await self.store.delete(INBOX, event.key)
                break
            except StoreError as error:
                log.error("event=%d cannot leave the inbox yet: %s", event.number, error)
                await self._rest(5)
        self._unpark(job)
        self._count(job, -1)

    async def _mark(self, job: Job, at_work: bool) -> None:
        """A mark is a death counted in advance, and taken back if it does not come."""
        event = replace(job.event, deaths=job.event.deaths + at_work)
        job.marked = at_work
        await self.store.put(INBOX, event.key, event)

    async def _try_to_mark(self, job: Job, at_work: bool) -> None:
        if job.marked != at_work:
            with suppress(StoreError):  # The run meets the same error, and knows what to do.
                await self._mark(job, at_work)

    # Lines

    def _park(self, job: Job, line: str) -> None:
        if job.line != line:
            self._unpark(job)
            if line not in self._lines:
                self._lines[line] = []
                self._spawn(self._work_through(line))
            job.line = line
            insort(self._lines[line], job, key=lambda each: each.event.number)

    def _unpark(self, job: Job) -> None:
        if job.line:
            self._lines[job.line].remove(job)
            job.line = None

    async def _work_through(self, line: str) -> None:
        jobs = self._lines[line]
        while jobs:
            job = jobs[0]
            if job.task and not job.task.done():  # It was parked in the middle of its run.
                await asyncio.wait([job.task])
            elif job.task and job.task.cancelled():  # The bot is stopping.
                return
            elif (wait := job.not_before - self.clock.now()) > 0:
                await self._rest(wait)
            elif job.event.deaths >= MAX_DEATHS:
                await self._give_up(job, f"the process died {MAX_DEATHS} times while it ran")
            else:
                await self._run_again(job, jobs)
        del self._lines[line]

    async def _run_again(self, job: Job, line: list[Job]) -> None:
        """An album runs together. Suspects run one at a time, so none is blamed for another."""
        group = [job, *(each for each in line[1:MAX_EVENTS] if job.id and each.leader == job.id)]
        if ending := [each.task for each in group if each.task and not each.task.done()]:
            await asyncio.wait(ending)
            return
        async with self._trial if job.event.deaths >= SUSPECT_DEATHS else nullcontext():
            if job.event.deaths:
                await self._try_to_mark(job, True)
            await asyncio.wait([self._start(each) for each in group])

    async def _rest(self, seconds: float) -> None:
        task = asyncio.current_task()
        if self._draining or not task:
            raise asyncio.CancelledError
        self._resting.add(task)
        try:
            await self.clock.sleep(seconds)
        finally:
            self._resting.discard(task)

    def _start(self, job: Job) -> asyncio.Task[None]:
        job.task = self._spawn(self._attempt(job))
        return job.task

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def _count(self, job: Job, change: int) -> None:
        self.waiting += change
        self._bytes += change * len(job.event.payload)
        if change < 0:
            self._room.set()
