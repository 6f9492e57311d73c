"""The nine stages that take a platform's event to an agent's reply. Start at `receive`.

A stage returns what it made, or an `Admission` that ends the run. However the run ends, `finalize`
follows once and gives back all that it held. G1 to G13 are the guarantees in `__init__.py`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from kernel.adapter import NO_PREFLIGHT, Adapter, Preflight, combine
from kernel.admission import Admission
from kernel.calls import MaybeAsync, awaited, finish, notify
from kernel.clock import Clock
from kernel.context import Context, build_context
from kernel.delivery.contract import Payload
from kernel.delivery.dispatcher import Agent, Dispatcher
from kernel.errors import ContractError
from kernel.extras import checks, control, limits, notices, observers, supplements
from kernel.extras.assembled import Prepared, PreparedDispatcher
from kernel.extras.bursts import Burst, Bursts, Received, merge
from kernel.extras.checks import ask
from kernel.extras.choices import Choices, show_choice
from kernel.extras.control import Turn
from kernel.extras.corrections import Corrections
from kernel.extras.hooks import Hooks
from kernel.extras.keeping import keep
from kernel.extras.loop_guard import LoopGuard
from kernel.extras.pairing import Pairing
from kernel.extras.scheduler import Scheduler
from kernel.extras.unprompted import Unprompted
from kernel.facts import Event, Facts
from kernel.gates import Prior, decide_access, judge
from kernel.history import HistoryWindow, Loan
from kernel.keys import claim_key, history_key, thread_key
from kernel.order import NOWHERE, Dedupe, Place, Queues
from kernel.policy import Policy
from kernel.result import Result
from kernel.routing import Routing
from kernel.sessions import RecordOptions, Sessions, Threads
from kernel.store import Store
from kernel.trace import Log, stage


async def receive(run: Run, raw: object) -> None:
    """Stages one to five decide whether the event gets a turn."""
    event = await ingest(run, raw)
    if isinstance(event, Admission):
        return
    if isinstance(await classify(run, event), Admission):
        return
    early = await preflight(run, event)
    if isinstance(early, Admission):
        return
    facts = await resolve(run, event, early)
    if isinstance(facts, Admission):
        return
    turn = await authorize(run, facts)
    if isinstance(turn, Turn):
        await _take_turn(run, facts, turn)  # This calls `answer`: once, unless a bot retries.


async def answer(run: Run, facts: Facts, turn: Turn) -> None:
    """Stages six to eight are one attempt at the turn. `_complete` calls the ninth."""
    try:
        context = await assemble(run, facts, turn)
        if isinstance(context, Context):
            await record(run, context)
            await dispatch(run, context, turn)
    finally:
        run.result.retryable = _can_repeat(run)


@dataclass(eq=False)
class Run:
    """One event on its way. What it made is in `result`; the rest is what finalize must settle."""

    kernel: Inbound
    adapter: Any
    result: Result
    dispatcher: Dispatcher
    record_options: RecordOptions
    number: int = field(default_factory=count().__next__)  # A later arrival has a higher one.
    arrival: Place = NOWHERE  # Its place among its conversation's events, up to the gates.
    claims: list[str] = field(default_factory=list)  # The events that only this run may answer.
    messages: list[Received] = field(default_factory=list)  # Its own, or all those of its burst.
    loan: Loan | None = None  # The pending history that its turn reads.
    held: list[Place | Loan | Burst] = field(default_factory=list)  # Other runs wait for these.
    observers: observers.Watching | None = None


@stage(exits=["drop"])
async def ingest(run: Run, raw: object) -> Event | Admission:
    """Turn the raw event into an Event with a stable id."""
    result = run.result
    result.raw, refusal = limits.check_event(raw)
    if refusal:
        return refusal
    # G6: the conversation is not known yet, so all of the account's events queue here in order.
    with run.kernel.queues.join("ingest", result.channel, result.account) as place:
        try:
            event: Event | None = await ask(run.adapter, "ingest", result.raw)
        except (ValueError, LookupError) as error:
            return checks.malformed(error)  # G1
        if event is None:
            return Admission.drop("not_an_event")
        await place.wait()
    conversation = result.channel, result.account, event.conversation_id
    run.arrival = run.kernel.queues.join("arrival", *conversation)
    run.held.append(run.arrival)
    result.event = event
    return event


@stage(exits=["handled"])
async def classify(run: Run, event: Event) -> Admission | None:
    """Ask whether the event can start a turn."""
    found = run.result.event_class = await ask(run.adapter, "classify", event)
    if found and (found.edits or found.retracts):  # G12: it corrects an earlier message.
        wait = partial(run.kernel.scheduler.wait_for_gates, run.arrival)
        await run.kernel.corrections.make(run.result, event, found, run.claims, wait)
    if found and not found.can_start_agent_turn:
        return Admission.handled(found.reason or found.kind)
    return None


@stage(exits=["drop", "handled"])
async def preflight(run: Run, event: Event) -> Preflight | Admission:
    """Claim the event, so that it runs once; then let the adapter look at it early."""
    result = run.result
    key = claim_key(result.channel, result.account, event.id)
    if not await run.kernel.dedupe.claim(key):  # G5
        return Admission.drop("duplicate")
    run.claims.append(key)

    result.preflight = await ask(run.adapter, "preflight", event)
    early = result.preflight or NO_PREFLIGHT
    verdict = early.admission
    if verdict is None or verdict.runs_agent:
        return early
    # Finalize needs facts to keep a dropped message, or to learn from an echo where the bot spoke.
    given = early.as_facts(event)
    if verdict.notice or (verdict.record_history and not given):  # The gates need the sender.
        given = await ask(run.adapter, "resolve", event)
    if isinstance(given, Facts):
        return await _check_early_drop(run, _note_facts(run, event, early, given), verdict)
    return verdict


@stage(exits=["drop", "handled"])
async def resolve(run: Run, event: Event, early: Preflight) -> Facts | Admission:
    """Get the facts from the adapter, and fill in route and access where it left them out."""
    kernel = run.kernel
    result = run.result
    given: Facts | Admission = await ask(run.adapter, "resolve", event)
    if isinstance(given, Admission):
        return given
    facts = _note_facts(run, event, early, given)
    if len(facts.media) > limits.MAX_ATTACHMENTS:
        return limits.TOO_MANY_FILES
    if facts.admission and not facts.admission.runs_agent:  # G2
        return await _check_early_drop(run, facts, facts.admission)
    if chosen := await kernel.choices.read(facts, result):  # A button press, or a typed choice.
        if result.offer:  # G6: a later message must not pass the choice by joining a burst.
            kernel.bursts.close_before(run.arrival)
        return chosen if isinstance(chosen, Admission) else await _add_route_and_access(run, chosen)
    if kernel.bursts.may_concern(early, result.policy):  # Quick messages may share a turn.
        prior = await kernel.recall(facts, result)
        if burst := kernel.bursts.join(run.messages[0], prior, run.arrival, result, run.claims):
            if burst.leader is not result:
                return await burst.follow(result)  # An earlier message's run answers this too.
            run.held.append(burst)
            run.messages = await kernel.bursts.gather(burst)
            facts = result.resolved = merge(run.messages, result).facts
    return await _add_route_and_access(run, facts)


@stage(exits=["drop"])
async def authorize(run: Run, facts: Facts) -> Turn | Admission:
    """Pass the policy's gates, then queue for the session."""
    result = run.result
    verdict, result.gate = judge(facts, result.policy)  # G2
    if not verdict.runs_agent:
        await run.kernel.refusals.tell(run.dispatcher, facts, verdict, run.arrival)
        return verdict
    result.admission = verdict
    is_stop = facts.is_command and facts.message.first_word == "/stop"
    turn = _queue_for_session(run, facts, is_stop)
    if is_stop and isinstance(turn, Turn):
        await turn.stop_running_turn(run.kernel.dedupe, result.prior)
    return turn


@stage(exits=["drop"])
async def assemble(run: Run, facts: Facts, turn: Turn) -> Context | Admission:
    """When the session is free, build what the agent will see."""
    kernel = run.kernel
    result = run.result
    await kernel.scheduler.wait_for_session(turn)  # G6
    current = await kernel.corrections.bring_up_to_date(facts, run.messages, result)  # G12
    if current is None:
        return control.DELETED
    facts, early, _ = current

    if result.offer:
        chosen = await kernel.choices.take(result.offer.id, facts, result)
        if isinstance(chosen, Admission):
            return chosen
        facts = chosen
        early = NO_PREFLIGHT

    if run.loan:  # An earlier attempt borrowed the history, which may have changed since.
        run.loan.leave()
    if not (facts.is_command or result.offer):  # Commands and choices leave history pending.
        run.loan = await kernel.history.borrow(history_key(facts, early.history.key))  # G8
        run.held.append(run.loan)
    if early.thread and (facts.is_command or await kernel.threads.has_read(facts)):
        early = early.replace(thread=None)
    pending = run.loan.entries if run.loan else []
    facts = await supplements.load_supplements(facts, early, pending, result)
    result.context = build_context(facts, result.policy.context_visibility, result.offer)
    return result.context


@stage()
async def record(run: Run, context: Context) -> None:
    """Store the session and its last route before the agent starts."""
    result = run.result
    options = run.record_options
    try:
        result.session = await run.kernel.sessions.record(context, result.routing, options)
    except Exception as error:
        result.fail("record", error)  # First, so that nothing the listener raises can hide it.
        await notify("on_error", result.warn, options.on_error, error)
        raise


@stage(exits=["handled"])
async def dispatch(run: Run, context: Context, turn: Turn) -> None:
    """Run the agent and deliver what it says."""

    def agent(context: Context) -> Any:
        return turn.stop_reply or run.kernel.agent_for(context.route.agent_id)(context)

    if context.offer:
        await show_choice(run.adapter, context, run.kernel.clock, run.result.warn)
    if outbox := await run.dispatcher.open_outbox(context):
        outbox.note_claims(run.claims)
    await run.dispatcher.run(context, agent)


@stage()
async def finalize(run: Run) -> None:
    """Settle history and the dedupe claim, free the session, and tell the adapter."""
    failure = None
    for step in (_settle_history, _remember_thread, _settle_claims, _give_back):
        try:
            await step(run)
        except BaseException as error:  # G3: each step runs, whatever became of the one before.
            run.result.fail("finalize", error)
            failure = error
    if failure:
        raise failure


def _note_facts(run: Run, event: Event, early: Preflight, given: Facts) -> Facts:
    result = run.result
    facts = result.resolved = combine(result.channel, result.account, event, early, given)
    run.messages = [Received(facts, early, run.number)]
    return facts


async def _check_early_drop(run: Run, facts: Facts, verdict: Admission) -> Admission:
    """G8: an adapter that drops a message cannot slip it, or a notice, past the policy."""
    if not (verdict.record_history or verdict.notice):
        return verdict
    facts = await _add_route_and_access(run, facts.copy_with(admission=verdict))
    objection, _ = judge(facts, run.result.policy)  # The verdict itself, if no gate objects.
    if verdict.notice:
        await run.kernel.refusals.tell(run.dispatcher, facts, objection, run.arrival)
    return verdict.replace(record_history=verdict.record_history and objection.record_history)


async def _add_route_and_access(run: Run, facts: Facts) -> Facts:
    kernel = run.kernel
    result = run.result
    await kernel.scheduler.wait_for_gates(run.arrival)  # G6: earlier events can change the verdict.
    prior = await kernel.recall(facts, result)
    result.prior = kernel.loop_guard.count(facts, result.policy, prior)
    result.facts = facts.copy_with(
        route=facts.route or result.routing.route(facts),  # G7
        access=decide_access(facts, result.policy, result.prior),
    )
    return result.facts


def _queue_for_session(run: Run, facts: Facts, is_stop: bool = False) -> Turn | Admission:
    queues = run.kernel.queues
    waiting = queues.length("session", facts.session_key) - 1  # The first is running.
    refusal = run.kernel.scheduler.refusal(facts, waiting)  # G13: nobody may crowd others out.
    if refusal and not (is_stop and control.turn_to_stop(queues, facts)):
        return refusal
    turn = Turn(queues, facts, run.claims, run.result)
    run.held.append(turn)
    run.arrival.leave()
    return turn


async def _take_turn(run: Run, facts: Facts, turn: Turn) -> None:
    """The scheduler makes the attempts at `answer`, until a /stop or a deletion calls them off."""
    result = run.result
    attempt = partial(answer, run, facts, turn)
    give_up = partial(notices.give_up, run.dispatcher, facts)  # G11
    scheduler = run.kernel.scheduler
    await turn.unless_called_off(lambda: scheduler.take_turn(result, attempt, give_up))
    if result.admission is control.DELETED:
        await notify("withdrawing the reply", result.warn, give_up, None)


async def _settle_history(run: Run) -> None:
    """G8: a turn clears only what it read, and a failed one clears nothing."""
    kernel = run.kernel
    result = run.result
    if result.error:
        return
    if run.loan and result.context and result.admission.runs_agent:
        outbox = run.dispatcher.outbox  # A resumed reply was written without the newer entries.
        read = outbox.reply.history if outbox else run.loan.ids
        await kernel.history.clear(run.loan.key, read, wait=False)  # It shares the claim's commit.
        await kernel.threads.note_read(result.context)
    elif result.facts and result.admission.record_history:
        await keep(run.messages, result, kernel.history, kernel.corrections)


async def _remember_thread(run: Run) -> None:
    """Once the bot has spoken in a thread, follow-ups there need no mention."""
    join = run.kernel.threads.join
    if (context := run.result.context) and run.dispatcher.has_spoken:
        await join(context, context.reply.message_thread_id, wait=not run.claims)
    elif run.result.admission.reason == "self" and (own := run.result.resolved):
        await join(own, own.conversation.thread_id, wait=not run.claims)


async def _settle_claims(run: Run) -> None:
    """G5: a redelivery may run only if this run failed, and nothing would be doubled."""
    result = run.result
    if result.merged_into:  # The leader of its burst has settled the claim.
        return
    result.retryable = _can_repeat(run)
    if result.retryable:
        return
    run.arrival.leave()  # The next event can read these writes, and share their commit.
    try:
        await run.kernel.dedupe.mark_done(run.claims)
    except BaseException:
        # The same commit held its history entry or joined thread. Those need it to come again.
        result.retryable = result.kept_in_history or result.admission.reason == "self"
        result.kept_in_history = False
        raise
    if run.dispatcher.outbox:
        await run.dispatcher.outbox.close(wait=not run.claims)


async def _give_back(run: Run) -> None:
    if run.result.retryable:
        run.kernel.dedupe.release(run.claims)
    # Observers start before the session's next turn can, so that they keep its order too.
    run.observers = observers.start(run.result, run.kernel.dispatch_reply)
    for held in run.held:
        held.leave()
    hook = getattr(run.adapter, "finalize", None)
    if hook and isinstance(work := hook(run.result), Awaitable):
        await finish(awaited(work))


def _can_repeat(run: Run) -> bool:
    """Is the event unanswered, and could it run again without people seeing anything twice?"""
    result = run.result
    if not result.error:
        return result.admission.reason == "queue_full"
    if result.notice or result.kept_in_history:  # It has had its outcome, in spite of the error.
        return False
    return run.dispatcher.can_repeat


async def _receive_assembled(run: Run, context: Context) -> None:
    """In place of `receive`, for a context that has skipped the first six stages."""
    result = run.result
    result.facts = result.context = context
    result.admission = context.admission or Admission.dispatch("assembled")
    run.messages = [Received(context, NO_PREFLIGHT)]
    turn = _queue_for_session(run, context) if result.admission.runs_agent else result.admission
    if isinstance(turn, Admission):
        return result.end("record", turn)

    async def work() -> None:
        await turn.wait()
        await record(run, context)
        await dispatch(run, context, turn)

    return await turn.unless_called_off(work)


async def _complete(run: Run, stages: Awaitable[None]) -> Result:
    """G3: finalize runs once on every path, and only then is a failure raised."""
    result = run.result
    try:
        await stages
    except BaseException as error:
        result.fail(result.stage, error)
    try:
        await finalize(run)
    except BaseException as error:
        result.fail("finalize", error)
    if run.observers:
        result.observers = await observers.collect(result, run.observers)
    return result.or_raise()


class Inbound:
    """The kernel. `agent` is one function for every route, or a dict of them by agent id.

    `policy`, `routing`, `hooks`, `log` and `agent` may be replaced at any time.
    """

    def __init__(
        self,
        agent: Agent | Mapping[str, Agent],
        *,
        policy: Policy | None = None,
        routing: Routing | None = None,
        store: Store | None = None,
        hooks: Hooks | None = None,
        record: RecordOptions | None = None,
        log: Log | None = None,
        clock: Clock | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.agent = agent
        self.policy = checks.setting("policy", policy, Policy)
        self.routing = checks.setting("routing", routing, Routing)
        self.hooks = checks.setting("hooks", hooks, Hooks)
        self.record = checks.setting("record", record, RecordOptions)
        self.scheduler = scheduler or Scheduler()
        self.store = checks.check_store(store)
        self.clock = clock or Clock()
        self.log = log

        self.accounts = checks.Accounts()
        self.queues = Queues()
        self.dedupe = Dedupe(self.store, self.clock)
        self.history = HistoryWindow(self.store)
        self.sessions = Sessions(self.store, self.clock)
        self.threads = Threads(self.store, self.clock)
        self.pairing = Pairing(self.store, self.clock)
        self.refusals = notices.Refusals(self.pairing, self.queues)
        self.corrections = Corrections(self.store, self.dedupe, self.queues)
        self.choices = Choices(self.store, self.clock)
        self.unprompted = Unprompted(self.sessions, self.dedupe, self.queues)
        self.bursts = Bursts(self.clock)
        self.loop_guard = LoopGuard(self.clock)
        for agent_id in sorted(self.routing.agent_ids):
            self.agent_for(agent_id)  # A missing agent fails now, not at its first message.

    async def run(
        self, adapter: Adapter, raw: Any, *, record: RecordOptions | None = None
    ) -> Result:
        """Take one platform event through all nine stages."""
        run = self._start(adapter, *self.accounts.of(adapter), record)
        return await _complete(run, receive(run, raw))

    async def dispatch_reply(
        self, context: Context, delivery: Any, *, record: RecordOptions | None = None
    ) -> Result:
        """Record, dispatch and finalize a context that the caller has built and authorized."""
        checks.check_assembled(context, delivery)
        run = self._start(delivery, context.channel, context.account, record)
        return await _complete(run, _receive_assembled(run, context))

    async def run_prepared_reply(
        self,
        context: Context,
        dispatch: Callable[[], MaybeAsync[Any]],
        *,
        on_pre_dispatch_failure: Callable[[BaseException], MaybeAsync[None]] | None = None,
        record: RecordOptions | None = None,
    ) -> Result:
        """The same for a channel that runs the agent and sends by itself, in `dispatch()`."""
        prepared = Prepared(dispatch, on_pre_dispatch_failure)
        return await self.dispatch_reply(context, prepared, record=record)

    async def send(
        self, adapter: Adapter, session_key: str, said: str | Payload, *, key: str | None = None
    ) -> Result:
        """Write to a session's last route. A repeat with the same `key` doubles nothing."""
        run = self._start(adapter, *self.accounts.of(adapter), None)
        return await self.unprompted.send(run.dispatcher, session_key, said, key)

    async def recall(self, facts: Facts, result: Result) -> Prior:
        """All that the gates need from the past, so that they can be pure."""
        approved = joined = affects_only_sender = False
        if facts.conversation.kind == "direct" and result.policy.dm == "pairing":
            approved = await self.pairing.is_approved(facts)
        if thread := thread_key(facts, facts.conversation.thread_id):
            joined = ("thread", thread) in self.queues or await self.threads.has_joined(thread)
        if facts.message.first_word in result.policy.commands:
            affects_only_sender = control.concerns_only_sender(facts, result.routing, self.queues)
        return Prior(approved, joined, affects_only_sender)

    def agent_for(self, agent_id: str) -> Agent:
        agent = self.agent.get(agent_id) if isinstance(self.agent, Mapping) else self.agent
        if not callable(agent):
            raise ContractError(f"agent {agent_id!r} is missing; give a function of one Context")
        return agent

    def _start(self, adapter: Any, channel: str, account: str, record: RecordOptions | None) -> Run:
        policy = checks.setting("policy", self.policy, Policy)
        result = Result(channel, account, policy, self.routing)
        make = PreparedDispatcher if isinstance(adapter, Prepared) else Dispatcher
        dispatcher = make(
            result, adapter, self.hooks, self.clock, self.store, self.scheduler.durable
        )
        return Run(self, adapter, result, dispatcher, record or self.record)
