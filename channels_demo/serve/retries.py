"""Whether a failure is tried again, and when."""

from channels_demo.serve.job import Job
from channels_demo.serve.time_limit import TurnTimeoutError
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.failures import outlook
from kernel import RateLimitedError, Result, StoreError
from kernel.errors import causes
from kernel.keys import history_key

MAX_FAILURES = 3
MAX_BACKOFF = 60
OUTAGE_SECONDS = 10 * 60


def failure_of(result: Result) -> BaseException | None:
    """A message that joined a burst fails for the reason that the burst's turn did."""
    return (result.merged_into or result).error or result.error


class Retries:
    def __init__(self) -> None:
        self._failed_rooms: Recent[str, None] = Recent(1000)  # Their last turn failed for good.

    def delay(self, job: Job, result: Result, error: BaseException) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        if not result.retryable:
            return None
        job.retries += 1
        backoff: float = min(2 ** min(job.retries - 1, 10), MAX_BACKOFF)
        for cause in causes(error):
            if isinstance(cause, RateLimitedError):  # This and the next are not the event's fault.
                return max(cause.retry_after, 1)
            if isinstance(cause, StoreError):
                return backoff
        kind = outlook(error)
        if kind != "permanent" and not job.channel.health.listening:
            return backoff
        if kind == "outage":
            job.outage_seconds += backoff
            return backoff if job.outage_seconds <= OUTAGE_SECONDS else None

        job.event.failures += 1
        if self._may_be_its_context(job, result, kind == "permanent"):
            job.goes_without_context = True
            return 0
        is_hopeless = kind == "permanent" or isinstance(error, TurnTimeoutError)
        return None if is_hopeless or job.event.failures >= MAX_FAILURES else backoff

    def note_outcome(self, result: Result, failed: bool) -> None:
        if result.context and failed:
            self._failed_rooms.put(history_key(result.context), None)
        elif result.context and self._failed_rooms:
            self._failed_rooms.pop(history_key(result.context), None)

    def _may_be_its_context(self, job: Job, result: Result, is_permanent: bool) -> bool:
        """Context stays after a failed turn, so something in it could fail every later turn too."""
        context = result.context
        is_agents = result.stage == "dispatch" and not any(e.error for e in result.deliveries)
        if not (context and is_agents) or job.goes_without_context:
            return False
        has_context = bool(
            context.history or (context.supplemental and context.supplemental.thread)
        )
        return has_context and (is_permanent or history_key(context) in self._failed_rooms)
