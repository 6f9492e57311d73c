"""One event on its way through the stages: its result so far, and the places that it holds.

Order is kept by two queues. Events from one conversation pass the gates in the order in which they
arrived, however long their hooks took. Those admitted then queue for their session.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Self, cast
from uuid import uuid4

from kernel import limits
from kernel.access import NO_ACCESS
from kernel.adapter import Preflight
from kernel.admission import Admission
from kernel.calls import MaybeAsync, T, call, expect, wrong_return
from kernel.context import Context
from kernel.delivery.outbox import Outbox
from kernel.errors import ContractError
from kernel.facts import Event, Excerpt, Facts, Route
from kernel.keys import history_key, sender_key, thread_key
from kernel.queues import Ticket
from kernel.result import Result
from kernel.rules import Prior, Rulebook, Rules, Standing
from kernel.sessions import JOINED_THREADS, RecordOptions
from kernel.trace import failure_status

if TYPE_CHECKING:
    from kernel.bursts import Burst
    from kernel.inbound import Inbound

NO_PREFLIGHT, NO_PRIOR = Preflight.model_construct(), Prior()
_FACTS = "Facts(sender=..., conversation=..., reply=..., message=...{})"


@dataclass(slots=True, eq=False, repr=False)
class Run:
    """The stages' working state. Users see only `result`."""

    inbound: Inbound
    adapter: Any
    result: Result
    rulebook: Rulebook
    now: float

    # Each is set by a stage before a later one reads it.
    event: Event = field(init=False)
    lane: Hashable = field(init=False)
    facts: Facts = field(init=False)  # As the adapter gave them: the result has their origin.
    rules: Rules = field(init=False)
    standing: Standing = field(init=False)
    session: str = field(init=False)
    context: Context = field(init=False)

    number: int = field(default_factory=count().__next__)
    early: Preflight = NO_PREFLIGHT
    intent: Admission | None = None  # An adapter's `dispatch` or `observe_only`.
    claims: tuple[str, ...] = ()
    burst: Burst | None = None
    outbox: Outbox | None = None
    borrowed: Sequence[Excerpt] = ()
    arrival: Ticket | None = None
    turn: Ticket | None = None
    thread: Ticket | None = None
    record: RecordOptions | None = None  # In place of the kernel's.
    prepared: Callable[[], MaybeAsync[Any]] | None = None
    on_pre_dispatch_failure: Callable[[BaseException], MaybeAsync[None]] | None = None
    observers: asyncio.Future[list[Result | BaseException]] | None = None
    interrupt: BaseException | None = None  # A cancellation, to pass on after finalize.

    @classmethod
    def of_context(
        cls, inbound: Inbound, context: Context, delivery: Any, record: RecordOptions | None
    ) -> Self:
        if not isinstance(context, Context):
            raise ContractError("this takes a Context; make one with build_context(facts)")
        result = Result(context.channel, context.account, None, inbound.policy, inbound.routing)
        run = cls(inbound, delivery, result, inbound.rulebook, inbound.clock.now(), record=record)
        run.facts = run.context = result._facts = result.context = context
        result.admission = context.admission or Admission.dispatch("assembled")
        run.heed(result.admission)
        if result.admission.record_history:  # Finalize needs these to keep it.
            run.event = Event(id=context.message_id or uuid4().hex)
            result.access = context.access
            run.rules = run.rulebook.rules(context.channel, context.conversation)
        return run

    @property
    def is_silent(self) -> bool:
        return self.intent is not None and self.intent.kind == "observe_only"

    def history_key(self) -> str:
        result, where = self.result, self.facts.conversation
        return history_key(result.channel, result.account, where, self.early.history.key)

    def thread_key(self, id: str | None) -> str | None:
        return thread_key(self.result.channel, self.result.account, self.facts.conversation, id)

    # Facts

    def heed(self, admission: Admission | None) -> Admission | None:
        """An adapter's verdict if it ends the run. One that lets it go on is kept for later."""
        if admission is None or not admission.runs_agent:
            return admission
        if not self.is_silent:  # Once silent, always silent.
            self.intent = admission
        return None

    async def expect_facts(self, answer: object) -> Facts | Admission:
        """What `resolve` returned. Only a verdict that needs no facts may come without them."""
        facts = await expect(answer, (Facts, Admission), "resolve", _FACTS.format(""))
        if isinstance(facts, Admission) and (facts.runs_agent or facts.record_history):
            raise wrong_return("resolve", facts, _FACTS.format(", admission=..."))
        return cast("Facts | Admission", facts)

    def adopt(self, facts: Facts) -> Facts:
        """Add what the event and the preflight already told us."""
        event, message = self.event, facts.message
        if message.body_for_agent is None and event.text_for_agent is not None:
            facts = facts._with(message=message._with(body_for_agent=event.text_for_agent))
        if event.text_for_commands is not None and message.command_body is None:
            facts = facts._with(message=facts.message._with(command_body=event.text_for_commands))
        if self.early is not NO_PREFLIGHT:
            for name in ("access", "supplemental", "media"):
                value = getattr(self.early, name)
                if value and not callable(value) and getattr(facts, name) in (None, (), NO_ACCESS):
                    facts = facts._with(**{name: value})
        self.facts = self.result.given = facts
        return facts

    async def find_standing(self) -> None:
        """When earlier events have had their turn, look up what is remembered and ask the rules."""
        if self.arrival and self.arrival.ahead:
            await self.arrival.wait()
        facts, result, prior = self.facts, self.result, NO_PRIOR
        rules = self.rules = self.rulebook.rules(result.channel, facts.conversation)
        if rules.mode == "pairing" or facts.conversation.thread_id:
            prior = await self._recall()
        standing = rules.standing(facts, prior)
        if standing.is_bot and self._is_looping(standing):
            prior = prior._replace(bot_resting=True)
            standing = rules.standing(facts, prior)
        self.standing, result.access, result.prior = standing, standing.access, prior

    async def _recall(self) -> Prior:
        inbound, approved, joined = self.inbound, False, False
        if self.rules.mode == "pairing":
            approved = await inbound.pairing.is_approved(self._sender_key())
        if thread := self.thread_key(self.facts.conversation.thread_id):
            joined = ("thread", thread) in inbound.queues.last  # Its first answer is on the way.
            joined = joined or await inbound.store.get(JOINED_THREADS, thread) is not None
        return Prior(approved, joined)

    def _is_looping(self, standing: Standing) -> bool:
        """Count another bot's message, if it is one that would be answered."""
        mentions, policy = standing.access.mentions, standing.policy
        if (mentions and mentions.should_skip) or standing.is_self or not policy.allow_bots:
            return False
        return self.inbound.loop_guard.is_resting(self._sender_key(), self.now, policy)

    def _sender_key(self) -> str:
        return sender_key(self.result.channel, self.result.account, self.facts.sender.id)

    # Order

    async def in_arrival_order(self, work: Awaitable[T]) -> T:
        """Await an async `ingest`, and go on only after those that started before it."""
        ticket = self.inbound.queues.join(("ingest", self.result.channel, self.result.account))
        try:
            value = await work
            await ticket.wait()
            return value
        finally:
            ticket.leave()

    def queue_for_session(self, route: Route) -> Admission | None:
        queues, self.result.route = self.inbound.queues, route
        session = self.session = route.session_key
        # The first in line is running, not waiting.
        if session in queues.last and len(queues.line(session)) > limits.MAX_WAITING_TURNS:
            return limits.QUEUE_FULL
        self.turn = queues.join(session)
        self.turn.task = asyncio.current_task()
        thread = self.facts.reply.message_thread_id
        if thread and not self.is_silent and (thread := self.thread_key(thread)):
            self.thread = queues.join(("thread", thread))
        if self.arrival:
            self.arrival.leave()
            self.arrival = None
        return None

    async def wait_for_session(self, turn: Ticket) -> None:
        if self.inbound.queues.line(self.session)[-1].task is turn.task:
            raise ContractError(
                "a run inside a run would wait for itself; "
                "yield a Payload instead, or start it with asyncio.create_task(...)"
            )
        await turn.wait()

    # Reporting

    def fail(self, stage: str, error: BaseException) -> None:
        """Keep the first error as the cause. Later ones must not hide it."""
        if not isinstance(error, Exception):
            self.interrupt = error
        if self.result.error:
            self.result.warn(stage, error)
        else:
            self.result.error, self.result.exits[stage] = error, failure_status(error)

    async def notify(self, name: str, listener: Callable[[T], MaybeAsync[None]], news: T) -> None:
        """Call a listener, whose failure is not the run's."""
        try:
            await call(listener, news)
        except Exception as error:
            self.result.warn(name, error)
        except BaseException as error:
            self.fail(name, error)
