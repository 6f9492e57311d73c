"""A served bot's scheduler: a failed turn is tried again, and keeps its place in its session."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from channels_demo.serve.job import Job
from channels_demo.serve.log import explain, log
from channels_demo.serve.time_limit import TurnTimeoutError
from kernel import Clock, Place, Result, Scheduler, StoreError

MAX_FAILURES = 8
MAX_BACKOFF = 60


class Turns(Scheduler):
    """`jobs` says which stored event each task is running. Any other run is left alone."""

    max_waiting = math.inf  # The inbox has its own limit, and loses nothing past it.

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.jobs: dict[object, Job] = {}
        self._trial = asyncio.Lock()
        self._sleeping: set[asyncio.Task[object]] = set()
        self.is_draining = False
        self._left_for_later: set[str | None] = set()  # Sessions that wait for the next start.

    async def take_turn(self, result: Result, attempt: Callable[[], Awaitable[None]]) -> None:
        job = self.jobs.get(asyncio.current_task())
        if job is None:
            return await attempt()
        job.note(result)
        try:
            while True:
                try:
                    async with job.held:
                        return await attempt()
                except Exception:
                    if not await self.wait_to_retry(job, result):
                        raise
                result.start_again()
        except asyncio.CancelledError:
            if self.is_draining:
                self._left_for_later.add(result.session_key)
            raise

    async def wait_for_session(self, place: Place) -> None:
        job = self.jobs.get(asyncio.current_task())
        if job is None:
            return await place.wait()
        if job.is_suspect or not place.is_first:
            await job.set_at_work(False)
        if job.start:
            job.start.leave()
        await place.wait()
        if job.event.session in self._left_for_later:  # It would overtake an earlier message.
            raise asyncio.CancelledError
        if job.is_suspect:
            # A crash during this wait was not its doing, and no two suspects share a crash.
            await self.sleep(2 ** (job.event.deaths - 1))
            await job.held.enter_async_context(self._trial)
        return await job.set_at_work(True)

    async def wait_to_retry(self, job: Job, result: Result) -> bool:
        """After a failure: back off and return True, or return False if it is final."""
        error = (result.merged_into or result).error or result.error
        if not (error and result.retryable):
            return False
        # A failing store or a lost connection is not the event's fault, and will get better.
        is_store_down = isinstance(error, StoreError) or isinstance(error.__cause__, StoreError)
        if job.channel.health.listening and not is_store_down:
            job.event.failures += 1
        if job.event.failures >= MAX_FAILURES or isinstance(error, TurnTimeoutError):
            return False
        seconds = min(2**job.retries, MAX_BACKOFF)
        job.retries += 1
        log.warning("retry event=%d in %d s: %s", job.event.number, seconds, explain(error, result))
        await job.set_at_work(False)
        await self.sleep(seconds)
        return True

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
