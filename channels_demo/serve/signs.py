"""Nobody waits half a minute without a sign: a slow turn gets a notice until its answer comes."""

import asyncio
from dataclasses import dataclass, field

from channels_demo.serve import notices
from channels_demo.serve.job import Job
from kernel import Clock, Facts, Result

QUIET_SECONDS = 25
LOOK_SECONDS = 1


@dataclass
class Wait:
    """One person's unanswered messages in one session, oldest first."""

    since: float  # When they asked, or last saw an answer grow or end.
    shown: object = (0, None)  # How far the running answer had got at the last look.
    jobs: dict[Job, Facts] = field(default_factory=dict)


class Signs:
    def __init__(self, clock: Clock, text: str) -> None:
        self.clock = clock
        self.text = text
        self._waits: dict[tuple[str, str], Wait] = {}
        self._posting: dict[Job, asyncio.Task[None]] = {}

    def begin(self, job: Job, facts: Facts) -> None:
        if self.text and not facts.is_silent:
            self._waits.setdefault(_key(facts), Wait(self.clock.now())).jobs[job] = facts

    def end(self, job: Job, facts: Facts) -> None:
        if wait := self._waits.get(_key(facts)):
            wait.since = self.clock.now()
            wait.jobs.pop(job, None)
            if not wait.jobs:
                del self._waits[_key(facts)]

    async def take_back(self, job: Job, facts: Facts | None) -> None:
        """Delete the notice of a job that has its outcome."""
        if posting := self._posting.pop(job, None):
            await asyncio.wait([posting])
        if job.event.notice_id and facts:
            await notices.delete(job, facts, job.event.notice_id)

    async def watch(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self.clock.idle(LOOK_SECONDS)
                for wait in self._waits.values():
                    job, facts = next(iter(wait.jobs.items()))
                    shown = _shown(job.result)
                    if shown != wait.shown and any(shown):
                        wait.since = self.clock.now()
                    wait.shown = shown
                    has_notice = job in self._posting or job.event.notice_id
                    if self.clock.now() - wait.since >= QUIET_SECONDS and not has_notice:
                        wait.since = self.clock.now()
                        self._posting[job] = tasks.create_task(self._post(job, facts))

    async def _post(self, job: Job, facts: Facts) -> None:
        sent = await notices.post(job.channel, facts, self.text)
        if sent is None or sent.outcome == "not_sent":
            self._posting.pop(job, None)  # It is tried again after another quiet spell.
            return
        job.event.notice_id = next(iter(sent.message_ids), None)
        await job.save()  # After a restart, the notice must still be taken away.


def _key(facts: Facts) -> tuple[str, str]:
    return facts.session_key, facts.sender.id


def _shown(result: Result | None) -> tuple[int, object]:
    if result is None:
        return 0, None
    return sum(each.success for each in result.deliveries), result.draft and result.draft.content
