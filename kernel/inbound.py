"""The nine stages, and the runner that walks them.

A stage returns None to let the event go on, or an `Admission` to end the run. However a run ends,
by a verdict, an error or a cancellation, `finalize` runs once.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from pydantic import ValidationError

from kernel import bursts, ending, gates, limits, supplements
from kernel.adapter import Accounts, Adapter, Preflight
from kernel.admission import Admission
from kernel.calls import MaybeAsync, call, expect
from kernel.clock import Clock
from kernel.context import Context, build_context, finish_context
from kernel.delivery.contract import Hooks, NoDelivery
from kernel.delivery.dispatcher import Agent, Dispatcher
from kernel.delivery.outbox import Outbox
from kernel.errors import FIELDS, ContractError, InboundError, describe
from kernel.facts import Event, EventClass, Facts
from kernel.guards import Dedupe, LoopGuard
from kernel.history import HistoryWindow, ids_of
from kernel.keys import claim_key
from kernel.pairing import Pairing
from kernel.policy import Policy
from kernel.queues import Queues
from kernel.result import Result
from kernel.routing import Routing
from kernel.rules import Rulebook
from kernel.run import Run
from kernel.sessions import RecordOptions, record_session
from kernel.store import MemoryStore, Store
from kernel.trace import StageEvent, failure_status

Step = Callable[[Run], Awaitable[Admission | None]]


async def ingest(run: Run) -> Admission | None:
    """Turn the raw event into an Event with a stable id."""
    result = run.result
    if (refusal := limits.check_size(result.raw)) is limits.NOT_TEXT:
        result.raw = limits.mend_json(result.raw)
        refusal = limits.check_size(result.raw)
    if refusal:
        return refusal
    try:
        event = run.adapter.ingest(result.raw)
        if not isinstance(event, Event):
            instead = "Event(id=..., raw_text=...) or None"
            event = await run.in_arrival_order(expect(event, Event | None, "ingest", instead))
    except (ValueError, LookupError) as error:
        if _is_typo(error):
            raise
        return Admission.drop("malformed", detail=describe(error))
    if event is None:
        return Admission.drop("not_an_event")
    run.event = result.event = event
    run.lane = ("arrival", result.channel, result.account, event.conversation_id)
    run.arrival = run.inbound.queues.join(run.lane)
    return None


async def classify(run: Run) -> Admission | None:
    """Ask whether the event can start a turn."""
    if hook := getattr(run.adapter, "classify", None):
        sort = hook(run.event)
        if not isinstance(sort, EventClass):
            instead = "EventClass(kind=..., can_start_agent_turn=...)"
            sort = await expect(sort, EventClass, "classify", instead)
        run.result.event_class = sort
        if not sort.can_start_agent_turn:
            return Admission.handled(sort.reason or sort.kind)
    return None


async def preflight(run: Run) -> Admission | None:
    """Claim the event, so that it runs once; then let the adapter look at it early."""
    key = claim_key(run.result.channel, run.result.account, run.event.id)
    if not await run.inbound.dedupe.claim(key, run.now):
        return Admission.drop("duplicate")
    run.claims = (key,)

    hook = getattr(run.adapter, "preflight", None)
    if not hook or (early := hook(run.event)) is None:
        return None
    instead = "Preflight(...), an Admission or None"
    if early := await expect(early, Preflight | Admission | None, "preflight", instead):
        early = Preflight(admission=early) if isinstance(early, Admission) else early
        run.result.preflight = run.early = early
    return run.heed(run.early.admission)


async def resolve(run: Run) -> Admission | None:
    """Get the facts from the adapter, and fill in route and access where it left them out."""
    facts = run.adapter.resolve(run.event)
    if not isinstance(facts, Facts):
        facts = await run.expect_facts(facts)
        if isinstance(facts, Admission):
            return facts
    facts = run.adopt(facts)
    if len(facts.media) > limits.MAX_ATTACHMENTS:
        return limits.TOO_MANY_FILES
    if facts.admission and (verdict := run.heed(facts.admission)):
        return verdict
    may_merge = run.inbound.bursts or run.early.debounce or run.result.policy.debounce
    if may_merge and (verdict := await bursts.debounce(run)):
        return verdict
    await run.find_standing()
    return None


async def authorize(run: Run) -> Admission | None:
    """Pass the policy's gates, then queue for the session."""
    result = run.result
    verdict, result.gate = gates.judge(run.standing)
    if result.gate:
        if verdict.reason == "pairing_required" and not run.is_silent:
            await _offer_pairing(run)
        return verdict
    result.admission = run.intent or verdict
    return run.queue_for_session(run.facts.route or result.routing.route(run.facts, result))


async def assemble(run: Run) -> None:
    """When the session is free, build what the agent will see."""
    if run.turn and run.turn.ahead:
        await run.wait_for_session(run.turn)
    result = run.result
    fields = result.fields()
    fields["route"], fields["access"] = result.route, result.access
    fields["admission"] = result.admission
    history = await supplements.gather(run, fields)
    run.context = result.context = finish_context(fields, history, result.policy.context_visibility)


async def record(run: Run) -> None:
    """Store the session and its last route before the agent starts."""
    if run.turn and run.turn.ahead:
        await run.wait_for_session(run.turn)
    store, result, options = run.inbound.store, run.result, run.record or run.inbound.record
    try:
        result.session = await record_session(store, run.context, result.routing, options, run.now)
    except Exception as error:
        if options.on_error:
            await run.notify("on_error", options.on_error, error)
        raise


async def dispatch(run: Run) -> None:
    """Run the agent and deliver what it says."""
    inbound, result, context = run.inbound, run.result, run.context
    if run.prepared is None:
        if inbound.store.persistent and run.claims and getattr(run.adapter, "durable", False):
            read = list(ids_of(run.borrowed))
            run.outbox = await Outbox.open(inbound.store, run.claims[0], read)
        dispatcher = Dispatcher(result, context, run.adapter, inbound.hooks, inbound.clock)
        await dispatcher.run(inbound.agent_for(context.route.agent_id), run.outbox)
    elif not run.is_silent and context.reply.mode != "none":
        result.dispatch_result = await call(run.prepared)


async def finalize(run: Run) -> None:
    """Settle history and the dedupe claim, free the session, and tell the adapter."""
    # Each step runs whatever became of the one before.
    for step in ending.STEPS:
        try:
            await step(run)
        except BaseException as error:
            run.fail("finalize", error)


class Stage(NamedTuple):
    """A row of the table that the runner walks and the diagrams are drawn from."""

    step: Step
    exits: tuple[str, ...] = ()  # The admission kinds that can end a run here.

    @property
    def name(self) -> str:
        return self.step.__name__

    @property
    def purpose(self) -> str:
        return self.step.__doc__ or ""


STAGES = (
    Stage(ingest, ("drop",)),
    Stage(classify, ("handled",)),
    Stage(preflight, ("drop", "handled")),
    Stage(resolve, ("drop", "handled")),
    Stage(authorize, ("drop",)),
    Stage(assemble),
    Stage(record),
    Stage(dispatch),
    Stage(finalize),
)
_FROM_INGEST = tuple((stage.name, stage.step) for stage in STAGES[:-1])
_FROM_RECORD = _FROM_INGEST[-2:]


class Inbound:
    """The kernel. `agent` is one function for every route, or a dict of them by agent id.

    `policy`, `routing`, `hooks` and `agent` may be replaced at any time.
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
        log: Callable[[StageEvent], MaybeAsync[None]] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.agent, self.log = agent, log
        self.policy, self.routing = policy or Policy(), routing or Routing()
        self.store, self.clock = store or MemoryStore(), clock or Clock()
        self.hooks, self.record = hooks or Hooks(), record or RecordOptions()
        for kind in (Routing, Hooks, RecordOptions):
            name = kind.__name__.lower().removesuffix("options")
            _check_type(name, getattr(self, name), kind)
        if not hasattr(self.store, "append_history"):
            raise ContractError('store has the wrong type; write store=SqliteStore("state.db")')
        self.dedupe, self.loop_guard = Dedupe(self.store), LoopGuard()
        self.history, self.pairing = HistoryWindow(self.store), Pairing(self.store, self.clock)
        self.queues = Queues()
        self.accounts = Accounts()
        self.bursts: dict[object, bursts.Burst] = {}
        for agent_id in sorted(self.routing.agent_ids):
            self.agent_for(agent_id)

    @property
    def policy(self) -> Policy:
        return self.rulebook.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        _check_type("policy", policy, Policy)
        self.rulebook = Rulebook(policy)

    async def run(self, adapter: Adapter, raw: Any) -> Result:
        """Take one platform event through all nine stages."""
        channel, account = self.accounts.of(adapter)
        result = Result(channel, account, raw, self.rulebook.policy, self.routing)
        run = Run(self, adapter, result, self.rulebook, self.clock.now())
        return await self._walk(run, _FROM_INGEST)

    async def dispatch_reply(
        self, context: Context, delivery: Any, *, record: RecordOptions | None = None
    ) -> Result:
        """Record, dispatch and finalize a context that the caller has built and authorized."""
        if not callable(getattr(delivery, "deliver", None)):
            raise ContractError("a delivery needs deliver(payload, info): Delivery(deliver=...)")
        return await self._walk_assembled(Run.of_context(self, context, delivery, record))

    async def run_prepared_reply(
        self,
        context: Context,
        dispatch: Callable[[], MaybeAsync[Any]],
        *,
        on_pre_dispatch_failure: Callable[[BaseException], MaybeAsync[None]] | None = None,
        record: RecordOptions | None = None,
    ) -> Result:
        """The same for a channel that runs the agent and sends by itself, in `dispatch()`."""
        run = Run.of_context(self, context, NoDelivery(), record)
        run.prepared, run.on_pre_dispatch_failure = dispatch, on_pre_dispatch_failure
        return await self._walk_assembled(run)

    def agent_for(self, agent_id: str) -> Agent:
        if callable(self.agent):
            return self.agent
        agent = self.agent.get(agent_id) if isinstance(self.agent, Mapping) else None
        if not callable(agent):
            raise ContractError(f"agent {agent_id!r} is missing; give a function of one Context")
        return agent

    async def _walk_assembled(self, run: Run) -> Result:
        admission = run.result.admission
        verdict = run.queue_for_session(run.context.route) if admission.runs_agent else admission
        if verdict:
            run.result.admission, run.result.stage = verdict, "record"
        return await self._walk(run, () if verdict else _FROM_RECORD)

    async def _walk(self, run: Run, steps: Sequence[tuple[str, Step]]) -> Result:
        result, log = run.result, self.log
        seconds, started = result.seconds, perf_counter()
        for name, step in steps:
            try:
                if verdict := await step(run):
                    result.admission, result.stage, result.exits[name] = verdict, name, "stopped"
            except BaseException as error:
                result.stage, result.exits[name] = name, failure_status(error)
                run.fail(name, error)
            ended = perf_counter()
            seconds[name], started = ended - started, ended
            if log:
                await run.notify("log", log, result.stage_event(name))
                started = perf_counter()
            if result.exits:
                break

        await finalize(run)
        seconds["finalize"] = perf_counter() - started
        if log:
            await run.notify("log", log, result.stage_event("finalize"))

        if run.observers:
            if run.interrupt:
                run.observers.cancel()
            result.observers = [each for each in await run.observers if isinstance(each, Result)]
        if run.interrupt:
            raise run.interrupt
        if result.error:
            raise InboundError(result) from result.error
        return result


async def _offer_pairing(run: Run) -> None:
    """Send a stranger their code. A gate never raises, so a failure here is only a warning."""
    inbound, result = run.inbound, run.result
    try:
        if result.facts and (request := await inbound.pairing.request(result.facts)):
            context = build_context(result.facts)
            try:
                dispatcher = Dispatcher(result, context, run.adapter, inbound.hooks, inbound.clock)
                await dispatcher.run(lambda _: request.notice)
            finally:
                if any(each.outcome == "not_sent" for each in result.deliveries):
                    await inbound.pairing.withdraw(request)  # So their next message gets one.
    except Exception as error:
        result.warn("the pairing notice", error)


def _check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ContractError(f"{name} has the wrong type; write {name}={kind.__name__}(...)")


def _is_typo(error: Exception) -> bool:
    """A wrong field name, or seconds for milliseconds, is the adapter's fault, not the event's."""
    if not isinstance(error, ValidationError) or error.title not in FIELDS:
        return False
    kinds = {problem["type"] for problem in error.errors()}
    # A model of the wire format may be called Message too, and then a missing field is the event's.
    own = {"missing", "int_from_float"} if error.title == "Event" else set()
    return bool(kinds & {"extra_forbidden", *own})
