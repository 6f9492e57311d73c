"""A served bot's scheduler: when a turn may begin, and what follows if it fails.

A turn that is tried again keeps its place in its session, so nothing overtakes it.
"""

import asyncio
from collections.abc import Callable
from copy import copy

from channels_demo.serve.job import SUSPECT_DEATHS, Job
from channels_demo.serve.log import log, safe_error, scrub
from channels_demo.serve.notices import Notices, WaitingNotices, agents_own_notice, post
from channels_demo.serve.retries import OUTAGE_SECONDS, Retries, failure_of
from channels_demo.serve.shares import ADMITTED, Slots, Usage
from channels_demo.serve.status import is_status_command
from channels_demo.toolkit.failures import outlook
from channels_demo.toolkit.transport import FatalError
from kernel import Admission, Clock, Facts, PermanentError, Place, Result, Scheduler
from kernel.errors import causes
from kernel.extras.control import Turn
from kernel.extras.scheduler import Attempt, GiveUp

MAX_TURNS = 64
NEW_SUSPECTS_AT_ONCE = 8
NOTICE_TRIES = 10
NOTICE_PAUSE_SECONDS = 15
OVER_SHARE = Admission.drop("queue_full", detail="the sender's share of the inbox is full")


class Turns(Scheduler):
    """`jobs` says which stored event each task is running. Any other run is left alone."""

    durable = True

    def __init__(
        self, clock: Clock, max_turns: int, notices: Notices, stop_bot: Callable[[Exception], None]
    ) -> None:
        self.clock = clock
        self.stop_bot = stop_bot
        self.usage = Usage()
        self.notices = notices
        self.waiting_notices = WaitingNotices(clock, notices.waiting)
        self.jobs: dict[object, Job] = {}
        self.is_draining = False
        self._slots = Slots(max_turns)
        self._retries = Retries()
        self._new_suspects = asyncio.Semaphore(NEW_SUSPECTS_AT_ONCE)
        self._old_suspects = asyncio.Semaphore(1)
        self._sleeping: set[asyncio.Task[object]] = set()
        self._told_of_refusal: set[object] = set()
        self._left_for_later: set[str | None] = set()  # Sessions that wait for the next start.

    def current_job(self) -> Job | None:
        return self.jobs.get(asyncio.current_task())

    def refusal(self, facts: Facts, waiting: int) -> Admission | None:
        job = self.current_job()
        if job is None:
            return super().refusal(facts, waiting)
        return None if job.is_resumed or self.usage.admits(sender_of(facts)) else OVER_SHARE

    async def take_turn(self, result: Result, attempt: Attempt, give_up: GiveUp) -> None:
        job = self.current_job()
        facts = result.facts
        if job is None or facts is None:
            return await attempt()
        job.note(result)
        self.waiting_notices.begin(job, facts)
        try:
            return await self._attempt_until_final(job, result, attempt, give_up)
        except asyncio.CancelledError:
            if self.is_draining:
                self._left_for_later.add(result.session_key)
            raise
        finally:
            self.waiting_notices.end(job, facts)
            self._count(job, facts, 0)

    async def wait_for_session(self, place: Place) -> None:
        job = self.current_job()
        if job is None or (facts := job.facts) is None:
            return await place.wait()
        if is_status_command(facts) and not job.is_suspect:
            return None  # It runs no agent, and is most wanted when a turn is stuck.
        self._count(job, facts, len(place.claims) if isinstance(place, Turn) else 1)
        if job.is_suspect or not (place.is_first and self._slots.is_free(sender_of(facts))):
            await job.set_at_work(False)
        if job.start:
            job.start.leave()
        await place.wait()
        if job.event.session in self._left_for_later:  # It would overtake an earlier message.
            raise asyncio.CancelledError
        if job.is_suspect:
            await self._wait_as_suspect(job)
        is_stop = isinstance(place, Turn) and place.stop_reply
        if not (is_stop or job.has_answer):  # A slot is for running an agent.
            job.free_slot = await self._slots.take(sender_of(facts))
            job.held.callback(job.free_slot)
        await job.set_at_work(True)
        return await asyncio.sleep(0)  # An edit that came in the same batch is noted first.

    async def tell_of_refusal(self, job: Job, facts: Facts) -> None:
        """Say that messages are being skipped, once until the sender's backlog has cleared."""
        if sender_of(facts) not in self._told_of_refusal and not facts.is_silent:
            self._told_of_refusal.add(sender_of(facts))
            await post(job.channel, facts, self.notices.busy)

    async def wait_to_retry(self, job: Job, result: Result) -> bool:
        """After a failure: back off and return True, or return False if it is final."""
        error = failure_of(result)
        if fatal := next((each for each in causes(error) if isinstance(each, FatalError)), None):
            # A refused token is not the event's fault, so it stays stored for the next start.
            self.stop_bot(FatalError(f"{job.channel.name}: {fatal}"))
            self.drain()
            raise asyncio.CancelledError
        seconds = self._retries.delay(job, result, error) if error else None
        if error is None or seconds is None:
            return False
        job.trouble = safe_error(error, result)
        log.warning("retry event=%d in %d s: %s", job.event.number, seconds, job.trouble)
        await job.set_at_work(False)
        await self.sleep(seconds)
        return True

    def start_again(self, result: Result) -> None:
        """The next attempt may have another context, so the words of this one are masked now."""
        attempt = copy(result)  # It keeps the context and replies that the next line clears.
        super().start_again(result)
        masked = (scrub(each, attempt) for each in result.warnings)
        result.warnings = tuple(dict.fromkeys(masked))

    async def sleep(self, seconds: float) -> None:
        """A wait that a stopping bot does not sit out: it cancels the task instead."""
        task = asyncio.current_task()
        if self.is_draining or not task:
            raise asyncio.CancelledError
        self._sleeping.add(task)
        try:
            await self.clock.sleep(seconds)
        finally:
            self._sleeping.discard(task)

    def drain(self) -> None:
        """From now on, an event that would have to wait for a retry is left for the next start."""
        self.is_draining = True
        for task in self._sleeping:
            task.cancel()

    async def _attempt_until_final(
        self, job: Job, result: Result, attempt: Attempt, give_up: GiveUp
    ) -> None:
        """End in an answer, the agent's silence, or one notice."""
        while True:
            try:
                async with job.held:
                    await (self._refuse(job, result) if job.is_hopeless else attempt())
                break
            except Exception:
                task = asyncio.current_task()
                if task and task.cancelling():  # The agent made its own error of a cancellation.
                    raise asyncio.CancelledError from None
                if await self.wait_to_retry(job, result):
                    self.start_again(result)
                    continue
                self._retries.note_outcome(result, failed=True)
                # A send that may have arrived is listed for the operator, and may need no notice.
                if result.retryable or not any(e.outcome == "unknown" for e in result.deliveries):
                    await self._tell_of_failure(job, result, give_up)
                raise
        self._retries.note_outcome(result, failed=False)
        if job.goes_without_context:
            result.warnings += ("the agent failed with its context, which was dropped",)
        if broken := next((each.error for each in result.deliveries if each.error), None):
            await self._tell_of_failure(job, result, give_up)  # A sending hook kept something back.
            result.fail("dispatch", broken)

    async def _refuse(self, job: Job, result: Result) -> None:
        """In place of an attempt, for an event that keeps killing the process."""
        await job.set_at_work(True)
        error = PermanentError(f"the process died {job.event.deaths} times while it ran")
        result.fail("authorize", error)
        raise error

    async def _tell_of_failure(self, job: Job, result: Result, give_up: GiveUp) -> None:
        notice = await agents_own_notice(job.channel, result) or self.notices.failed
        for _ in range(NOTICE_TRIES):
            try:
                return await give_up(notice)
            except Exception as error:
                result.warn("the notice", error)
                if outlook(error) != "outage" or job.outage_seconds > OUTAGE_SECONDS:
                    break
            await self.sleep(NOTICE_PAUSE_SECONDS)
        return None

    async def _wait_as_suspect(self, job: Job) -> None:
        """Sit out crashes that have another cause, then run beside few other suspects or none."""
        crashes_since = job.event.deaths - SUSPECT_DEATHS
        await self.sleep(2 ** (crashes_since + 1))
        await job.held.enter_async_context(
            self._old_suspects if crashes_since else self._new_suspects
        )

    def _count(self, job: Job, facts: Facts, messages: int) -> None:
        """Set how many stored messages wait for this turn: more than one for a burst."""
        change = messages - job.messages
        job.messages = messages
        for who in (sender_of(facts), ADMITTED):
            self.usage.add(who, change, change * job.size)
        if not self.usage.events[sender_of(facts)]:
            self._told_of_refusal.discard(sender_of(facts))


def sender_of(facts: Facts) -> tuple[str, str, str]:
    return facts.channel, facts.account, facts.sender.id
