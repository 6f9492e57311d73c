"""The nine stages that take a platform's event to an agent's reply. Start at `receive`.

A stage returns what it made, or an `Admission` that ends the run. However the run ends, `finalize`
follows once and gives back all that it held. G1, G2 and so on name the guarantees, which are listed
in this package's `__init__.py`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kernel import limits
from kernel.adapter import NO_PREFLIGHT, Adapter, Preflight, ask, combine
from kernel.admission import Admission
from kernel.calls import MaybeAsync, call, finish, notify
from kernel.clock import Clock
from kernel.context import Context, build_context
from kernel.delivery.contract import Hooks, NoDelivery
from kernel.delivery.dispatcher import Agent, Dispatcher
from kernel.errors import ContractError, describe
from kernel.extras import control, corrections, hints
from kernel.extras.bursts import Burst, Bursts, Member, merge
from kernel.extras.durable import Outbox
from kernel.extras.loop_guard import LoopGuard
from kernel.extras.pairing import Pairing
from kernel.extras.prepared import Prepared
from kernel.facts import Event, Facts
from kernel.gates import Prior, decide_access, is_refused, judge
from kernel.history import HistoryWindow, Loan
from kernel.keys import claim_key, history_key, join_key, thread_key
from kernel.order import Dedupe, Place, Queues
from kernel.policy import Policy
from kernel.result import InboundError, Result
from kernel.routing import Routing
from kernel.scheduler import Scheduler
from kernel.sessions import RecordOptions, Sessions
from kernel.store import MemoryStore, Store
from kernel.supplements import keep_in_history, load_supplements, mark_again
from kernel.trace import Log, stage


async def receive(run: Run, raw: object) -> None:
    """Stages one to five, which decide whether the event gets a turn."""
    event = await ingest(run, raw)
    if isinstance(event, Admission):
        return
    if await classify(run, event):
        return
    early = await preflight(run, event)
    if isinstance(early, Admission):
        return
    facts = await resolve(run, event, early)
    if isinstance(facts, Admission):
        return
    if await authorize(run, facts):
        return
    attempt, give_up = partial(answer, run, facts), partial(_give_up, run, facts)
    await _unless_called_off(
        run, partial(run.kernel.scheduler.take_turn, run.result, attempt, give_up)
    )


async def answer(run: Run, facts: Facts) -> None:
    """Stages six to eight: one attempt at the turn. `Inbound._complete` calls the ninth."""
    try:
        context = await assemble(run, facts)
        if isinstance(context, Admission):
            return
        await record(run, context)
        await dispatch(run, context)
    finally:
        run.result.retryable = _can_repeat(run)


@dataclass(eq=False)
class Run:
    """One event on its way. What it made is in `result`; the rest is what it must give back."""

    kernel: Inbound
    adapter: Any
    result: Result
    record_options: RecordOptions
    log: Log | None
    arrival: Place | None = None  # Its place among its conversation's events, up to the gates.
    claims: list[str] = field(default_factory=list)  # The events that only this run may answer.
    members: list[Member] = field(default_factory=list)  # Its message, or all those of its burst.
    burst: Burst | None = None
    turn: Place | None = None  # Its place in its session's queue.
    thread: Place | None = None  # Shows other runs that an answer in this thread is on its way.
    own_answer: str | None = None  # For a /stop, what the kernel says in the agent's place.
    loan: Loan | None = None  # The pending history that its turn reads.
    outbox: Outbox | None = None  # What it has sent, if the delivery is durable.
    observers: asyncio.Future[list[Result | BaseException]] | None = None


@stage(exits=["drop"])
async def ingest(run: Run, raw: object) -> Event | Admission:
    """Turn the raw event into an Event with a stable id."""
    queues, result = run.kernel.queues, run.result
    result.raw, refusal = limits.check_event(raw)
    if refusal:
        return refusal
    # G6: the conversation is not known yet, so a slow `ingest` keeps its place in the account.
    with queues.join("ingest", result.channel, result.account) as place:
        try:
            event: Event | None = await ask(run.adapter, "ingest", result.raw)
        except (ValueError, LookupError) as error:
            if hints.is_adapters_slip(error):
                raise
            return Admission.drop("malformed", detail=describe(error))  # G1
        if event is None:
            return Admission.drop("not_an_event")
        await place.wait()
    run.arrival = queues.join("arrival", result.channel, result.account, event.conversation_id)
    result.event = event
    return event


@stage(exits=["handled"])
async def classify(run: Run, event: Event) -> Admission | None:
    """Ask whether the event can start a turn."""
    result = run.result
    event_class = result.event_class = await ask(run.adapter, "classify", event)
    if event_class is None:
        return None
    if event_class.retracts:
        await _correct(run, event, event_class.retracts, None)
    if event_class.edits:
        await _correct(run, event, event_class.edits, event.text)
    if not event_class.can_start_agent_turn:
        return Admission.handled(event_class.reason or event_class.kind)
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
    given = early.as_facts(event)  # From an echo's facts, finalize learns where the bot spoke.
    if given is None and verdict.record_history:  # To keep it, the policy must know who wrote it.
        given = await ask(run.adapter, "resolve", event)
    if not isinstance(given, Facts):
        return verdict
    return await _check_early_drop(run, _note_facts(run, event, early, given), verdict)


@stage(exits=["drop", "handled"])
async def resolve(run: Run, event: Event, early: Preflight) -> Facts | Admission:
    """Get the facts from the adapter, and fill in route and access where it left them out."""
    kernel, result = run.kernel, run.result
    given: Facts | Admission = await ask(run.adapter, "resolve", event)
    if isinstance(given, Admission):
        return given
    facts = _note_facts(run, event, early, given)
    if len(facts.media) > limits.MAX_ATTACHMENTS:
        return limits.TOO_MANY_FILES
    if facts.admission and not facts.admission.runs_agent:
        return await _check_early_drop(run, facts, facts.admission)

    may_merge = early.debounce or result.policy.debounce or kernel.bursts.open
    # G13: a burst holds up its room, so a sender whom the policy refuses cannot open one.
    if may_merge and await _is_welcome(run, facts):
        run.burst = kernel.bursts.join(run.members[0], result, run.claims)
    if run.burst and run.burst.leader is not result:
        return await run.burst.follow(result)
    if run.burst:
        await kernel.bursts.wait_until_closed(run.burst)
        run.members = run.burst.members
        facts = result.resolved = merge(run.members, result.warn)[0]
    return await _add_route_and_access(run, facts)


@stage(exits=["drop"])
async def authorize(run: Run, facts: Facts) -> Admission | None:
    """Pass the policy's gates, then queue for the session."""
    result = run.result
    verdict, result.gate = judge(facts, result.policy)  # G2
    if result.gate:
        await _tell_refused_sender(run, facts, verdict)
        return verdict
    result.admission = verdict
    if facts.is_command and facts.message.first_word == "/stop":
        running = run.kernel.queues.first("session", facts.session_key)
        run.own_answer = control.stop(facts, running, bool(result.prior and result.prior.is_own))
    return _queue_for_session(run, facts)


@stage(exits=["drop"])
async def assemble(run: Run, facts: Facts) -> Context | Admission:
    """When the session is free, build what the agent will see."""
    kernel, result = run.kernel, run.result
    assert run.turn
    await kernel.scheduler.wait_for_session(run.turn)  # G6
    members = await corrections.apply(kernel.store, run.members)  # G12
    if not members:
        return control.DELETED
    current, early = merge(members, result.warn)
    facts = facts.with_(
        message=current.message,
        media=current.media,
        supplemental=current.supplemental,
        admission=result.admission,
    )

    if run.loan:  # This is a further attempt, and the history may have changed since the last.
        kernel.history.give_back(run.loan)
        run.loan = None
    if not facts.is_command:  # A /status must not use up the room's context.
        run.loan = await kernel.history.borrow(history_key(facts, early.history.key))
    is_follow_up = early.thread and result.prior and result.prior.thread_joined
    if is_follow_up and await kernel.sessions.exists(facts.session_key):
        early = early.replace(thread=None)  # The session has read the thread's past already.

    pending = run.loan.entries if run.loan else []
    if result.resolved and result.resolved.access.group is None:  # The adapter has no own rules.
        pending = mark_again(facts, result.policy, pending)
    facts = await load_supplements(facts, early, pending, result.policy, result.warn)
    result.context = build_context(facts, result.policy.context_visibility)  # G8
    return result.context


@stage()
async def record(run: Run, context: Context) -> None:
    """Store the session and its last route before the agent starts."""
    result, options = run.result, run.record_options
    try:
        result.session = await run.kernel.sessions.record(context, result.routing, options)
    except Exception as error:
        result.fail("record", error)  # First, so that nothing the listener raises can hide it.
        await notify("on_error", result.warn, options.on_error, error)
        raise


@stage()
async def dispatch(run: Run, context: Context) -> None:
    """Run the agent and deliver what it says."""
    kernel, result = run.kernel, run.result
    if isinstance(run.adapter, Prepared):
        if not context.is_silent:  # G9
            result.dispatch_result = await run.adapter.deliver()
        return
    outbox = await _open_outbox(run, context)
    if outbox and run.loan and not outbox.turn.complete:
        outbox.turn.history = run.loan.ids
    dispatcher = Dispatcher(result, context, run.adapter, kernel.hooks, kernel.clock, outbox)
    if run.own_answer:
        await dispatcher.run(lambda _: run.own_answer)
    else:
        await dispatcher.run(kernel.agent_for(context.route.agent_id))


@stage()
async def finalize(run: Run) -> None:
    """Settle history and the dedupe claim, free the session, and tell the adapter."""
    failure = None
    for step in (_settle_history, _settle_claims, _give_back):
        try:
            await step(run)
        except BaseException as error:  # G3: each step runs, whatever became of the one before.
            run.result.fail("finalize", error)
            failure = error
    if failure:
        raise failure


# Before the turn


def _note_facts(run: Run, event: Event, early: Preflight, given: Facts) -> Facts:
    result = run.result
    result.resolved = combine(result.channel, result.account, event, early, given)
    assert run.arrival
    run.members = [Member(run.arrival, result.resolved, early)]
    return result.resolved


async def _wait_for_earlier_events(run: Run) -> None:
    """G6: a conversation's events pass the gates in arrival order, however slow their hooks."""
    assert run.arrival
    await run.kernel.scheduler.wait_for_gates(run.arrival)


async def _correct(run: Run, event: Event, id: str, text: str | None) -> None:
    """G12: give a message its new text, or with None delete it, wherever it is waiting."""
    kernel, result = run.kernel, run.result
    own_key = claim_key(result.channel, result.account, f"{event.id} corrects {id}")
    if not await kernel.dedupe.claim(own_key):  # A redelivery would undo any later edit.
        return
    run.claims.append(own_key)
    key = claim_key(result.channel, result.account, id)
    await corrections.note(kernel.store, key, text)
    await _wait_for_earlier_events(run)  # The message may still be on its way in.
    account = join_key(result.channel, result.account)
    if text is not None:
        await kernel.store.edit_history(account, id, text)
        return
    if key in kernel.controls:
        kernel.controls[key].delete(key)
    await kernel.store.retract_history(account, id)


async def _add_route_and_access(run: Run, facts: Facts) -> Facts:
    kernel, result = run.kernel, run.result
    await _wait_for_earlier_events(run)  # They may change what the kernel remembers.
    route = facts.route or result.routing.route(facts)  # G7
    result.prior = await kernel.recall(facts, result.policy)
    if facts.message.first_word in result.policy.commands:
        running = kernel.queues.first("session", route.session_key)
        is_own = control.concerns_only_sender(facts, result.routing, running)
        result.prior = result.prior._replace(is_own=is_own)
    if kernel.loop_guard.is_resting(facts, result.policy, result.prior):
        result.prior = result.prior._replace(bot_resting=True)
    access = decide_access(facts, result.policy, result.prior)
    result.facts = facts.with_(route=route, access=access)
    return result.facts


async def _check_early_drop(run: Run, facts: Facts, verdict: Admission) -> Admission:
    """G8: an adapter that drops a message cannot slip it past the policy into history."""
    if not verdict.record_history:
        return verdict
    facts = await _add_route_and_access(run, facts)
    objection, gate = judge(facts, run.result.policy)
    return verdict.replace(record_history=gate is None or objection.record_history)


async def _is_welcome(run: Run, facts: Facts) -> bool:
    policy = run.result.policy
    access = decide_access(facts, policy, await run.kernel.recall(facts, policy))
    return not is_refused(facts.replace(access=access), policy)


async def _tell_refused_sender(run: Run, facts: Facts, verdict: Admission) -> None:
    """Send a stranger a pairing code, or tell an admitted sender that a command is not for them."""
    kernel, result = run.kernel, run.result
    is_for_others = facts.message.mentions_others and not facts.message.mentioned
    is_refused_command = verdict.reason == "command_not_allowed" and not is_for_others
    if not (is_refused_command or verdict.reason == "pairing_required"):
        return
    sender = "notice", facts.channel, facts.account, facts.sender.id
    if facts.is_silent or facts.sender.is_bot or kernel.queues.length(*sender):
        return
    _leave(run.arrival)  # G13: a slow notice holds up nobody, and a sender has one at a time.
    say = partial(_say, run, facts, kernel.hooks)
    with kernel.queues.join(*sender):  # G1: a notice that fails is only a warning.
        if is_refused_command:
            text = f"You may not use {facts.message.first_word} here."
            await notify("the notice", result.warn, partial(say, text))
        else:
            await kernel.pairing.offer(facts, result, say)


def _queue_for_session(run: Run, facts: Facts) -> Admission | None:
    kernel = run.kernel
    waiting = kernel.queues.length("session", facts.session_key) - 1  # The first is running.
    if not run.own_answer and (refusal := kernel.scheduler.refusal(facts, waiting)):
        return refusal
    run.turn = kernel.queues.join("session", facts.session_key)
    run.turn.task = asyncio.current_task()
    if run.own_answer:
        run.turn.move_to_second()
    else:
        run.turn.holder = control.Control(facts, run.claims)
    if not facts.is_silent and (thread := thread_key(facts, facts.reply.message_thread_id)):
        run.thread = kernel.queues.join("thread", thread)
    _leave(run.arrival)
    return None


# The turn


async def _unless_called_off(run: Run, turn: Callable[[], Awaitable[None]]) -> None:
    """Take the turn, and end it early on a /stop or a deletion."""
    kernel, result = run.kernel, run.result
    handle = run.turn.holder if run.turn else None
    if not handle:
        return await turn()
    kernel.controls.update(dict.fromkeys(run.claims, handle))
    try:
        if verdict := await handle.guard(turn):
            result.error = result.cancellation = None
            result.end(result.trace[-1].stage if result.trace else "record", verdict)
    finally:
        for key in run.claims:
            del kernel.controls[key]
    if result.admission is control.DELETED and result.facts:
        await notify("withdrawing", result.warn, partial(_give_up, run, result.facts, None))
    return None


async def _give_up(run: Run, facts: Facts, notice: str | None) -> None:
    """G11: withdraw what was shown of an unfinished answer, and show a notice in its place."""
    result = run.result
    if outbox := await _open_outbox(run, facts):
        outbox.give_up(keep_sent=outbox.turn.complete and notice is not None)
    is_broken = any(each.reason == "hook_failed" for each in result.deliveries)
    earlier = len(result.deliveries)
    try:
        await _say(run, facts, Hooks() if is_broken else run.kernel.hooks, notice)
    finally:
        if len(result.deliveries) > earlier:
            result.notice = result.deliveries.pop()


async def _open_outbox(run: Run, facts: Facts) -> Outbox | None:
    kernel = run.kernel
    is_durable = getattr(run.adapter, "durable", kernel.scheduler.durable)
    if run.outbox is None and is_durable and kernel.store.persistent:
        run.outbox = await Outbox.open(kernel.store, run.adapter, facts, run.result.event)
    return run.outbox


async def _say(run: Run, facts: Facts, hooks: Hooks, text: str | None) -> None:
    """Answer in the kernel's own words."""
    context = build_context(facts)
    dispatcher = Dispatcher(run.result, context, run.adapter, hooks, run.kernel.clock, run.outbox)
    await dispatcher.run(lambda _: text)


def _leave(*places: Place | None) -> None:
    for place in filter(None, places):
        place.leave()


# The steps of finalize


async def _settle_history(run: Run) -> None:
    """G8: a turn clears only what it read, and a failed one clears nothing.

    These writes do not wait. They share one commit with the claim, which is stored next.
    """
    kernel, result, facts = run.kernel, run.result, run.result.facts
    wait = not run.claims
    if run.loan and result.admission.runs_agent and not result.error:
        # A reply that was resumed after a restart was written without the newer entries.
        read = run.outbox.turn.history if run.outbox else run.loan.ids
        await kernel.history.clear(run.loan.key, read, wait)
    if facts and result.admission.record_history and not (result.error or run.turn):
        # Each message of a burst is an entry of its own, so that it can be deleted alone.
        for _, given, early in await corrections.apply(kernel.store, run.members):
            message = given.with_(access=facts.access)
            result.kept_in_history |= await keep_in_history(
                kernel.history, message, early, result.policy, result.warn, wait
            )

    if facts and run.thread and _has_spoken(run):
        await kernel.sessions.join_thread(facts, facts.reply.message_thread_id, wait)
    elif result.admission.reason == "self" and (echo := result.resolved):
        await kernel.sessions.join_thread(echo, echo.conversation.thread_id, wait)


async def _settle_claims(run: Run) -> None:
    """G5: a redelivery may run only if this run failed, and nothing would be doubled."""
    result = run.result
    if result.merged_into:  # The leader of its burst has settled the claim.
        return
    result.retryable = _can_repeat(run)
    if result.retryable:
        return
    _leave(run.arrival)  # The next event can read these writes, and share their commit.
    try:
        await run.kernel.dedupe.keep(run.claims)
    except BaseException:
        # The history entry or joined thread was in the same commit, so the event must come again.
        result.retryable = result.kept_in_history or result.admission.reason == "self"
        result.kept_in_history = False
        raise
    if run.outbox:
        await run.outbox.close(wait=not run.claims)


async def _give_back(run: Run) -> None:
    """Let go of everything, and then call the adapter's `finalize`."""
    result, context = run.result, run.result.context
    if result.retryable:
        run.kernel.dedupe.release(run.claims)
    elif context and context.route.observers and _has_had_turn(run):
        # They start before the session's next turn can, so that they keep its order too.
        observers = (_observe(run, context, agent) for agent in context.route.observers)
        run.observers = asyncio.gather(*observers, return_exceptions=True)
    _leave(run.turn, run.thread, run.arrival)
    if run.loan:
        run.kernel.history.give_back(run.loan)
    if run.burst and run.burst.leader is result:
        run.burst.finished.set()
    if hook := getattr(run.adapter, "finalize", None):
        work = hook(result)
        await finish(call(lambda: work) if isinstance(work, Awaitable) else None)


def _can_repeat(run: Run) -> bool:
    result = run.result
    if not result.error:
        return result.admission.reason == "queue_full"
    if result.notice or result.kept_in_history:
        return False
    can_resume = run.outbox is not None and bool(result.cancellation or run.outbox.can_resume)
    return can_resume or not _has_spoken(run)


def _has_had_turn(run: Run) -> bool:
    result = run.result
    return result.admission.runs_agent and not (run.own_answer or result.cancellation)


def _has_spoken(run: Run) -> bool:
    if isinstance(run.adapter, Prepared):
        return run.adapter.has_started
    shown = [*run.result.deliveries, *filter(None, [run.result.notice])]
    return any(each.may_be_visible for each in shown)


async def _observe(run: Run, context: Context, agent: str) -> Result:
    route = run.result.routing.route_to(agent, context, "observer")
    silent = context.replace(route=route, admission=Admission.observe_only())
    try:
        return await run.kernel.dispatch_reply(silent, NoDelivery())
    except InboundError as error:
        run.result.warn(f"observer {agent}", error.__cause__ or error)
        return error.result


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
        self.policy = hints.setting("policy", policy, Policy)
        self.routing = hints.setting("routing", routing, Routing)
        self.hooks = hints.setting("hooks", hooks, Hooks)
        self.record = hints.setting("record", record, RecordOptions)
        self.scheduler = hints.setting("scheduler", scheduler, Scheduler)
        self.store = hints.check_store(store or MemoryStore())
        self.clock = clock or Clock()
        self.log = log

        self.accounts = hints.Accounts()
        self.queues = Queues()
        self.controls: dict[str, control.Control] = {}  # Of each admitted event, by its claim.
        self.dedupe = Dedupe(self.store, self.clock)
        self.history = HistoryWindow(self.store)
        self.sessions = Sessions(self.store, self.clock)
        self.pairing = Pairing(self.store, self.clock)
        self.bursts = Bursts(self.clock)
        self.loop_guard = LoopGuard(self.clock)
        for agent_id in sorted(self.routing.agent_ids):
            self.agent_for(agent_id)  # A missing agent fails now, not at its first message.

    async def run(
        self, adapter: Adapter, raw: Any, *, record: RecordOptions | None = None
    ) -> Result:
        """Take one platform event through all nine stages."""
        run = self._start(adapter, *self.accounts.of(adapter), record)
        return await self._complete(run, receive(run, raw))

    async def dispatch_reply(
        self, context: Context, delivery: Any, *, record: RecordOptions | None = None
    ) -> Result:
        """Record, dispatch and finalize a context that the caller has built and authorized."""
        hints.check_assembled(context, delivery)
        run = self._start(delivery, context.channel, context.account, record)
        return await self._complete(run, _receive_assembled(run, context))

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

    async def recall(self, facts: Facts, policy: Policy) -> Prior:
        """All that the gates need from the past, so that they can be pure."""
        approved = joined = False
        if facts.conversation.kind == "direct" and policy.dm == "pairing":
            approved = await self.pairing.is_approved(facts)
        if thread := thread_key(facts, facts.conversation.thread_id):
            is_answering = self.queues.length("thread", thread) > 0
            joined = is_answering or await self.sessions.has_joined(thread)
        return Prior(approved=approved, thread_joined=joined)

    def agent_for(self, agent_id: str) -> Agent:
        agent = self.agent.get(agent_id) if isinstance(self.agent, Mapping) else self.agent
        if not callable(agent):
            raise ContractError(f"agent {agent_id!r} is missing; give a function of one Context")
        return agent

    def _start(self, adapter: Any, channel: str, account: str, record: RecordOptions | None) -> Run:
        policy = hints.setting("policy", self.policy, Policy)
        result = Result(channel, account, policy, self.routing)
        return Run(self, adapter, result, record or self.record, self.log)

    async def _complete(self, run: Run, stages: Awaitable[None]) -> Result:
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
            if result.cancellation:
                run.observers.cancel()
            result.observers = [each for each in await run.observers if isinstance(each, Result)]
        if result.cancellation:
            raise result.cancellation
        if result.error:
            raise InboundError(result) from result.error
        return result


async def _receive_assembled(run: Run, context: Context) -> None:
    """In place of `receive`, for a context that has skipped the first six stages."""
    result = run.result
    result.facts = result.context = context
    run.members = [Member(Place(Queues(), None), context, NO_PREFLIGHT)]
    result.admission = context.admission or Admission.dispatch("assembled")
    verdict = _queue_for_session(run, context) if result.admission.runs_agent else result.admission
    if verdict:
        result.end("record", verdict)
    else:
        await _unless_called_off(run, partial(_answer_assembled, run, context))


async def _answer_assembled(run: Run, context: Context) -> None:
    assert run.turn
    await run.turn.wait()
    await record(run, context)
    await dispatch(run, context)
