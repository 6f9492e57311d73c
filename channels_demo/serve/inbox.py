"""The inbox: an event is stored before it is acknowledged, and stays until it has an outcome.

Each event runs in a task of its own. The kernel keeps each session in order, and `Turns` decides
when a failure is tried again.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from channels_demo.serve.channel import Channel
from channels_demo.serve.job import MAX_DEATHS, Job
from channels_demo.serve.log import log, safe_error
from channels_demo.serve.outcomes import Outcomes, facts_to_keep
from channels_demo.serve.retries import failure_of
from channels_demo.serve.shares import STORED
from channels_demo.serve.tables import COUNTERS, CURSORS, INBOX, SET_ASIDE, STRANGERS, Stored
from channels_demo.serve.turns import OVER_SHARE, Turns
from kernel import ContractError, Inbound, InboundError, Place, Queues, Result, StoreError
from kernel.extras.checks import identify
from kernel.extras.durable import OUTBOX
from kernel.keys import join_key
from kernel.order import SEEN

T = TypeVar("T")
ALONE_SECONDS = 10  # How long a suspect's early hooks may hold up the events behind it.


class Inbox:
    """Runs stored events through `inbound`, and gives each final result to `report`."""

    def __init__(self, inbound: Inbound, turns: Turns, report: Callable[[Result], None]) -> None:
        self.inbound = inbound
        self.store = inbound.store
        self.turns = turns
        self.report = report
        self.usage = turns.usage
        self.tasks: set[asyncio.Task[Any]] = set()
        self.channels: dict[str, Channel] = {}  # Those that have connected.
        self._outcomes = Outcomes(inbound)
        self._last_number = 0
        self._unfinished: defaultdict[str, list[Stored]] = defaultdict(list)
        self._has_room = asyncio.Event()
        self._starts = Queues()

    async def load(self, channels: Sequence[str]) -> None:
        """Read what an earlier process left unfinished."""
        self._last_number = await self.store.get(COUNTERS, "inbox") or 0
        await self._outcomes.load()
        rows = await self.store.items(INBOX)
        events = sorted((event for _, event in rows), key=lambda event: event.number)
        await self._renew(events)
        for event in events:
            self._unfinished[event.channel].append(event)
            self._last_number = max(self._last_number, event.number)
        for name in self._unfinished.keys() - channels:
            left = len(self._unfinished.pop(name))
            log.warning("%d stored events wait for %s, which is not configured", left, name)

    async def _renew(self, events: list[Stored]) -> None:
        """Renew the events, their claims and their outboxes, so that none expires before it runs.

        All are read before the first write, which is when the store sweeps out old rows.
        """
        rows: list[tuple[Any, str, object]] = [(INBOX, event.key, event) for event in events]
        for claim in filter(None, (event.claim for event in events)):
            if await self.store.get(SEEN, claim):
                rows.append((SEEN, claim, self.inbound.clock.now()))
            if turn := await self.store.get(OUTBOX, claim):
                rows.append((OUTBOX, claim, turn))
        await asyncio.gather(*(self.store.put(*row) for row in rows))

    async def resume(self, channel: Channel, adapter: Any) -> None:
        """Start a channel's unfinished events, before it takes any new one."""
        identity = identify(adapter)
        if any(identify(other.adapter) == identity for other in self.channels.values()):
            raise ContractError("two adapters would share sessions; give each its own `account`")
        events = self._unfinished.pop(channel.name, [])
        jobs = [Job(event, channel, is_resumed=True) for event in events]
        await asyncio.gather(*(job.set_at_work(True) for job in jobs if not job.is_suspect))
        channel.adapter = adapter
        self.channels[channel.name] = channel
        self.channels.setdefault(":".join(identity), channel)  # Its adapter may use another name.
        for job in jobs:
            self._start(job)

    async def wait_for_room(self) -> None:
        """Back-pressure: what is not acknowledged stays with the platform."""
        while self.usage.used(STORED) >= 1:
            self._has_room.clear()
            await self._has_room.wait()

    async def add(
        self, channel: Channel, payloads: Sequence[str], cursor: str | None = None
    ) -> None:
        """Store events and their cursor in one commit, and start them."""
        events = []
        for payload in payloads:
            self._last_number += 1
            event = Stored(self._last_number, channel.name, payload, self.inbound.clock.now())
            await self.store.put(INBOX, event.key, event, wait=False)
            events.append(event)
        if cursor is not None:
            await self.store.put(CURSORS, channel.name, cursor, wait=False)
        try:
            await self.store.put(COUNTERS, "inbox", self._last_number)
        except StoreError:
            events.clear()
            raise
        finally:  # They are stored even if a stop cancels this wait.
            for event in events:
                self._start(Job(event, channel))

    async def idle(self) -> None:
        while self.tasks:
            await asyncio.wait(self.tasks)

    async def flush(self) -> None:
        """Commit what is written, so that another process finds the store unlocked."""
        with suppress(StoreError):
            await self.store.put(COUNTERS, "inbox", self._last_number)

    def track(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that a stopping bot gives time to finish."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def _start(self, job: Job) -> None:
        self.usage.add(STORED, 1, job.size)
        self.track(self._work(job))

    async def _work(self, job: Job) -> None:
        task = asyncio.current_task()
        self.turns.jobs[task] = job
        job.start = self._starts.join(job.channel.name)
        result = None
        try:
            # If it died in its turn, it gets one more run, which only posts the notice.
            if job.is_hopeless and (job.event.deaths > MAX_DEATHS or not job.event.session):
                job.event.error = f"the process died {job.event.deaths} times while it ran"
            else:
                await self._wait_to_start(job, job.start)
                result = await self._run(job)
                job.note(result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # A cancellation that is not ours is one that a hook let escape.
            is_ours = self.turns.is_draining or (task is not None and task.cancelling() > 0)
            if isinstance(error, asyncio.CancelledError) and is_ours:
                await job.set_at_work(False)
                raise
            job.event.error = safe_error(error, job.result)
        finally:
            del self.turns.jobs[task]
            job.start.leave()
        await self._finish(job, result)

    async def _wait_to_start(self, job: Job, place: Place) -> None:
        """Events start in order. A suspect's early hooks run alone, so a crash blames only it."""
        if not place.is_first:
            await job.set_at_work(False)
            await place.wait()
        if job.is_suspect and not job.event.session:  # It has never got as far as its turn.
            await job.set_at_work(True)
            asyncio.get_running_loop().call_later(ALONE_SECONDS, place.leave)
        else:
            place.leave()

    async def _run(self, job: Job) -> Result:
        """Retry an event that fails before it is admitted. After that, `Turns` does it."""
        while True:
            try:
                result = await self.inbound.run(job.channel.adapter, json.loads(job.event.payload))
            except InboundError as error:
                result = error.result
            was_admitted = (result.merged_into or result).admission.runs_agent
            if was_admitted or not await self.turns.wait_to_retry(job, result):
                return result

    async def _finish(self, job: Job, result: Result | None) -> None:
        """Report the outcome before removing the event, so that a crash cannot lose it."""
        event = job.event
        await self.turns.waiting_notices.take_back(job)
        if result:
            await self._tell(job, result)
        else:
            line = "outcome event=%d channel=%s | Set aside: %s."
            log.warning(line, event.number, event.channel, event.error)
        while True:
            try:
                await self._remove(job)
                break
            except StoreError as error:
                log.error("event=%d cannot leave the inbox yet: %s", event.number, error)
                await self.turns.sleep(5)
        self.usage.add(STORED, -1, -job.size)
        self._has_room.set()

    async def _tell(self, job: Job, result: Result) -> None:
        """Log an outcome, and keep it for `why`. These writes share the commit of `_remove`."""
        result.retryable = False
        error = failure_of(result)
        # A turn that was done when the store failed lacks only its claim, which `_remove` keeps.
        is_done = isinstance(error, StoreError) and result.stage == "finalize"
        job.event.error = safe_error(error, result) if error and not is_done else None
        if result.facts and result.admission is OVER_SHARE:
            await self.turns.tell_of_refusal(job, result.facts)
        try:
            await self._outcomes.note(job.event, result, with_text=bool(job.channel.record))
            if result.resolved and result.admission.reason == "pairing_required" and result.replies:
                key = join_key(result.channel, result.account, result.resolved.sender.id)
                facts = facts_to_keep(result.resolved, result.policy)
                await self.store.put(STRANGERS, key, facts, wait=False)
        except (StoreError, ValueError) as failure:  # The event must leave all the same.
            problem = safe_error(failure, result)
            log.error("event=%d has no stored outcome: %s", job.event.number, problem)
        self.report(result)

    async def _remove(self, job: Job) -> None:
        event = job.event
        has_failed = bool(event.error or (job.result and job.result.error))
        await job.channel.save_state()
        if has_failed and event.claim:  # A redelivery must not bring a second notice.
            await self.inbound.dedupe.mark_done([event.claim])
        if event.error and job.result and job.result.event:  # It may be run again by hand.
            await self.inbound.corrections.watch(job.result, job.result.event.id)
        if event.error:
            event.private_keys = tuple(sorted(job.channel.transport.private_keys))
            await self.store.put(SET_ASIDE, event.key, event, wait=False)
        # If a crash loses this write, the event only runs again as a duplicate.
        await self.store.delete(INBOX, event.key, wait=has_failed)
