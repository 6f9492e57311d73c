"""What a bot says by itself, so that nobody is left without a word."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import Field

from channels_demo.serve.channel import Channel
from channels_demo.serve.job import Job
from channels_demo.serve.log import log, safe_error
from kernel import Clock, DeliveryInfo, Facts, Result, Settlement, build_context
from kernel.calls import call
from kernel.delivery.dispatcher import Dispatcher
from kernel.extras.notices import say
from kernel.extras.settings import Settings
from kernel.model import Id

QUIET_SECONDS = 25
LOOK_SECONDS = 1


class Notices(Settings):
    """The wording of each notice."""

    failed: Id = Field(
        "Sorry, I could not answer that. Please try again.",
        description="In the place of a reply that has failed for good.",
    )
    waiting: str = Field(
        "Still working on it…",
        description="When an answer is slow to begin. It is deleted afterwards. Empty: never.",
    )
    busy: Id = Field(
        "Too many of your messages are waiting, so I am skipping new ones for now.",
        description="Once, to somebody whose messages have filled their share of the inbox.",
    )
    approved: Id = Field(
        "You are approved, and can write to me now.",
        description="To somebody whose pairing code has been approved.",
    )


async def post(channel: Channel, facts: Facts, text: str) -> Settlement | None:
    """Post a notice outside any turn. It gets one try, through the user's hooks."""
    inbound = channel.inbound
    result = Result(facts.channel, facts.account, inbound.policy, inbound.routing, resolved=facts)
    dispatcher = Dispatcher(result, channel.adapter, inbound.hooks, inbound.clock, None)
    try:
        await say(dispatcher, facts, text)
    except Exception as error:
        to = f"{facts.channel}:{facts.sender.id}"
        log.warning("notice to %s failed: %s", to, safe_error(error, result))
    return next(iter(result.deliveries), None)


async def agents_own_notice(channel: Channel, result: Result) -> str | None:
    """An agent with a `failure_notice` may know better what a failed turn has done."""
    if not (context := result.context):
        return None
    agents = channel.inbound.agent
    agent = agents.get(context.route.agent_id) if isinstance(agents, Mapping) else agents
    if not (ask := getattr(agent, "failure_notice", None)):
        return None
    try:
        notice: str | None = await call(ask, context)
    except Exception as error:
        result.warn("failure_notice", error)
        return None
    return notice


@dataclass
class Wait:
    """One person's unanswered messages in one session, oldest first."""

    since: float  # When they asked, or last saw an answer grow or end.
    shown: object = (0, None)  # How far the running answer had got at the last look.
    jobs: dict[Job, Facts] = field(default_factory=dict)


class WaitingNotices:
    """A turn that shows nothing for a while gets a notice, until its answer comes."""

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

    async def take_back(self, job: Job) -> None:
        """Delete the notice of a job that has its outcome, where the platform can."""
        if posting := self._posting.pop(job, None):
            await asyncio.wait([posting])
        id = job.event.notice_id
        facts = job.facts
        if id and facts and (delete := getattr(job.channel.adapter, "delete", None)):
            try:
                await call(
                    delete, id, DeliveryInfo(build_context(facts), job.channel.inbound.clock, id)
                )
            except Exception as error:
                problem = safe_error(error, job.result)
                log.warning("notice event=%d stays: %s", job.event.number, problem)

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
        sent = await post(job.channel, facts, self.text)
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
