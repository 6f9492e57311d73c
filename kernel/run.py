"""One event on its way through the stages: its result so far, and the places that it holds.

Order is kept by two queues. Events from one conversation pass the gates in the order in which they
arrived, however long their hooks took. Those admitted then queue for their session.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from kernel import limits
from kernel.access import Access
from kernel.adapter import Preflight, identify
from kernel.admission import Admission
from kernel.calls import MaybeAsync, T, call, wrong_return
from kernel.context import Context
from kernel.delivery.outbox import Outbox
from kernel.errors import ContractError
from kernel.facts import Event, Excerpt, Facts
from kernel.keys import history_key, place_key, sender_key
from kernel.policy import Prior
from kernel.queues import Ticket
from kernel.result import Result
from kernel.sessions import JOINED_THREADS, RecordOptions

if TYPE_CHECKING:
    from kernel.bursts import Burst
    from kernel.inbound import Inbound

_NO_PREFLIGHT = Preflight()
_numbers = count()


class Run:
    """The stages' working state. Users see only `result`."""

    # Each is set by a stage before a later one reads it.
    event: Event
    facts: Facts
    lane: object

    early = _NO_PREFLIGHT
    intent: Admission | None = None  # An adapter's `dispatch` or `observe_only`.
    burst: Burst | None = None
    outbox: Outbox | None = None
    borrowed: Sequence[Excerpt] = ()
    arrival: Ticket | None = None
    turn: Ticket | None = None
    thread: Ticket | None = None
    prepared: Callable[[], MaybeAsync[Any]] | None = None
    on_pre_dispatch_failure: Callable[[BaseException], MaybeAsync[None]] | None = None
    observers: asyncio.Future[list[Result | BaseException]] | None = None
    interrupt: BaseException | None = None  # A cancellation, to pass on after finalize.

    def __init__(
        self, inbound: Inbound, adapter: Any, channel: str, account: str, raw: object = None
    ) -> None:
        self.inbound, self.adapter, self.record = inbound, adapter, inbound.record
        self.result = Result(channel, account, raw, inbound.policy, inbound.routing)
        self.number, self.now = next(_numbers), inbound.clock.now()
        self.claims: list[str] = []

    @classmethod
    def of_event(cls, inbound: Inbound, adapter: Any, raw: object) -> Self:
        account, bot_id = identify(adapter), getattr(adapter, "bot_id", None)
        if bot_id and inbound.bot_ids.setdefault(account, bot_id) != bot_id:
            raise ContractError("two bots would share their sessions; give each its own `account`")
        return cls(inbound, adapter, *account, raw)

    @classmethod
    def of_context(
        cls, inbound: Inbound, context: Context, delivery: Any, record: RecordOptions | None
    ) -> Self:
        if not isinstance(context, Context):
            raise ContractError("this takes a Context; make one with build_context(facts)")
        run = cls(inbound, delivery, context.channel, context.account)
        run.facts = run.result.facts = run.result.context = context
        run.intent = run.result.admission = context.admission or Admission.dispatch("assembled")
        run.record = record or inbound.record
        return run

    @property
    def context(self) -> Context:
        assert self.result.context
        return self.result.context

    @property
    def is_silent(self) -> bool:
        return self.intent is not None and self.intent.kind == "observe_only"

    @property
    def history_key(self) -> str:
        return history_key(self.facts, self.early.history.key)

    # Facts

    def heed(self, admission: Admission | None) -> Admission | None:
        """An adapter's verdict if it ends the run. One that lets it go on is kept for later."""
        if admission is None or not admission.runs_agent:
            return admission
        if not self.is_silent:  # Once silent, always silent.
            self.intent = admission
        return None

    async def ask_for_facts(self) -> Facts | Admission:
        facts = await call(self.adapter.resolve, self.event)
        if isinstance(facts, Facts):
            return self.adopt(facts)
        if isinstance(facts, Admission) and not (facts.runs_agent or facts.record_history):
            return facts
        more = ", admission=..." if isinstance(facts, Admission) else ""
        shape = f"Facts(sender=..., conversation=..., reply=..., message=...{more})"
        raise wrong_return("resolve", facts, shape)

    def adopt(self, facts: Facts) -> Facts:
        """Add what the event and the preflight already told us."""
        event, early, message = self.event, self.early, facts.message
        known: dict[str, Any] = {}
        if event.text_for_agent is not None and message.body_for_agent is None:
            known["message"] = message = message._with(body_for_agent=event.text_for_agent)
        if event.text_for_commands is not None and message.command_body is None:
            known["message"] = message._with(command_body=event.text_for_commands)
        if early is not _NO_PREFLIGHT:
            for name in ("access", "supplemental", "media"):
                value = getattr(early, name)
                if value and not callable(value) and name not in facts.model_fields_set:
                    known[name] = value
        self.facts = self.result.resolved = facts._with(
            channel=self.result.channel,
            account=self.result.account,
            message_id=event.id,
            timestamp=event.timestamp or facts.timestamp,
            **known,
        )
        return self.facts

    async def complete_facts(self) -> None:
        """Look up what is remembered, then let routing and the policy say the rest."""
        facts, inbound, result = self.facts, self.inbound, self.result
        approved = joined = False
        if facts.conversation.kind == "direct":
            approved = result.policy.dm == "pairing" and await inbound.pairing.is_approved(facts)
        if thread := thread_key(facts, facts.conversation.thread_id):
            # A follow-up can arrive before the first answer is out.
            joined = inbound.queues.length(("thread", thread)) > 0
            joined = joined or await inbound.store.get(JOINED_THREADS, thread) is not None
        result.prior = Prior(approved, joined)
        access = result.policy.access(facts, result.prior)
        if facts.sender.is_bot and self._is_looping(access):
            result.prior = Prior(approved, joined, bot_resting=True)
            access = result.policy.access(facts, result.prior)
        route = facts.route or result.routing.route(facts)
        self.facts = result.facts = facts._with(route=route, access=access)

    def _is_looping(self, access: Access) -> bool:
        """Count another bot's message, if it is one that would be answered."""
        facts, policy = self.facts, self.result.policy
        unaddressed = access.mentions and access.mentions.should_skip
        if unaddressed or facts.sender.is_self or not policy.allow_bots:
            return False
        return self.inbound.loop_guard.is_resting(sender_key(facts), self.now, policy)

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

    def arrive(self, event: Event) -> None:
        self.event = self.result.event = event
        self.lane = ("arrival", self.result.channel, self.result.account, event.conversation_id)
        self.arrival = self.inbound.queues.join(self.lane)

    async def wait_for_earlier_events(self) -> None:
        if self.arrival:
            await self.arrival.wait()

    def queue_for_session(self) -> Admission | None:
        queues, facts, session = self.inbound.queues, self.facts, self.result.session_key
        if queues.length(session) > limits.MAX_WAITING_TURNS:  # The first is running, not waiting.
            return limits.QUEUE_FULL
        self.turn = queues.join(session)
        self.turn.task = asyncio.current_task()
        if not self.is_silent and (thread := thread_key(facts, facts.reply.message_thread_id)):
            self.thread = queues.join(("thread", thread))
        if self.arrival:
            self.arrival.leave()
        return None

    async def wait_for_session(self) -> None:
        if self.turn:
            await self.turn.wait()

    # Reporting

    def fail(self, stage: str, error: BaseException) -> None:
        """Keep the first error as the cause. Later ones must not hide it."""
        if not isinstance(error, Exception):
            self.interrupt = error
        if self.result.error:
            self.result.warn(stage, error)
            return
        self.result.error = error
        if stage != "finalize":
            self.result.stage = stage

    async def notify(self, name: str, listener: Callable[[T], MaybeAsync[None]], news: T) -> None:
        """Call a listener, whose failure is not the run's."""
        try:
            await call(listener, news)
        except Exception as error:
            self.result.warn(name, error)
        except BaseException as error:
            self.fail("finalize", error)


def thread_key(facts: Facts, thread_id: str | None) -> str | None:
    """Names a thread that the bot can take part in. A topic is a room, not an exchange."""
    where = facts.conversation
    if not thread_id or where.is_topic:
        return None
    return place_key(facts.channel, facts.account, where, thread_id)
