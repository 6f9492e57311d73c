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
from kernel.adapter import Adapter, Preflight
from kernel.admission import Admission
from kernel.calls import MaybeAsync, call, is_awaitable, wrong_return
from kernel.clock import Clock
from kernel.context import Context, build_context
from kernel.delivery.contract import Hooks, NoDelivery
from kernel.delivery.dispatcher import Agent, Dispatcher
from kernel.delivery.outbox import Outbox
from kernel.errors import FIELDS, ContractError, InboundError, describe
from kernel.facts import Event, EventClass
from kernel.guards import Dedupe, LoopGuard
from kernel.history import HistoryWindow
from kernel.keys import claim_key
from kernel.pairing import Pairing
from kernel.policy import Policy
from kernel.queues import Queues
from kernel.result import Result
from kernel.routing import Routing
from kernel.run import Run
from kernel.sessions import RecordOptions, record_session
from kernel.store import MemoryStore, Store
from kernel.trace import StageEvent, Status, failure_status


async def ingest(run: Run) -> Admission | None:
    """Turn the raw event into an Event with a stable id."""
    refusal = limits.check_size(run.result.raw)
    if refusal is limits.NOT_TEXT:
        run.result.raw = limits.mend_json(run.result.raw)
        refusal = limits.check_size(run.result.raw)
    if refusal:
        return refusal
    try:
        event = run.adapter.ingest(run.result.raw)
        if is_awaitable(type(event)):
            event = await run.in_arrival_order(event)
    except (ValueError, LookupError) as error:
        if _is_typo(error):
            raise
        return Admission.drop("malformed", detail=describe(error))
    if event is None:
        return Admission.drop("not_an_event")
    if not isinstance(event, Event):
        raise wrong_return("ingest", event, "Event(id=..., raw_text=...) or None")
    run.arrive(event)
    return None


async def classify(run: Run) -> Admission | None:
    """Ask whether the event can start a turn."""
    if hook := getattr(run.adapter, "classify", None):
        sort = await call(hook, run.event)
        if not isinstance(sort, EventClass):
            raise wrong_return("classify", sort, "EventClass(kind=..., can_start_agent_turn=...)")
        run.result.event_class = sort
        if not sort.can_start_agent_turn:
            return Admission.handled(sort.reason or sort.kind)
    return None


async def preflight(run: Run) -> Admission | None:
    """Claim the event, so that it runs once; then let the adapter look at it early."""
    key = claim_key(run.result.channel, run.result.account, run.event.id)
    if not await run.inbound.dedupe.claim(key, run.now):
        return Admission.drop("duplicate")
    run.claims.append(key)

    hook = getattr(run.adapter, "preflight", None)
    early = await call(hook, run.event) if hook else None
    if early is None:
        return None
    if isinstance(early, Admission):
        early = Preflight(admission=early)
    if not isinstance(early, Preflight):
        raise wrong_return("preflight", early, "Preflight(...), an Admission or None")
    run.result.preflight = run.early = early
    return run.heed(early.admission)


async def resolve(run: Run) -> Admission | None:
    """Get the facts from the adapter, and fill in route and access where it left them out."""
    facts = await run.ask_for_facts()
    if isinstance(facts, Admission):
        return facts
    if len(facts.media) > limits.MAX_ATTACHMENTS:
        return limits.TOO_MANY_FILES
    if verdict := run.heed(facts.admission) or await bursts.debounce(run):
        return verdict
    await run.wait_for_earlier_events()
    await run.complete_facts()
    return None


async def authorize(run: Run) -> Admission | None:
    """Pass the policy's gates, then queue for the session."""
    for gate in gates.GATES:
        if verdict := gate(run.facts, run.result.policy):
            run.result.gate = gate.__name__
            if verdict.reason == "pairing_required" and not run.is_silent:
                await _offer_pairing(run)
            return verdict
    run.result.admission = run.intent or gates.admit(run.facts)
    return run.queue_for_session()


async def assemble(run: Run) -> None:
    """When the session is free, build what the agent will see."""
    await run.wait_for_session()
    facts = await supplements.gather(run)
    run.result.context = build_context(facts, run.result.policy.context_visibility)


async def record(run: Run) -> None:
    """Store the session and its last route before the agent starts."""
    await run.wait_for_session()
    inbound, result = run.inbound, run.result
    try:
        result.session = await record_session(
            inbound.store, run.context, result.routing, run.record, run.now
        )
    except Exception as error:
        if run.record.on_error:
            await run.notify("on_error", run.record.on_error, error)
        raise


async def dispatch(run: Run) -> None:
    """Run the agent and deliver what it says."""
    inbound, result, context = run.inbound, run.result, run.context
    if run.prepared is None:
        if run.claims and inbound.store.persistent and getattr(run.adapter, "durable", False):
            read = [entry.id for entry in run.borrowed]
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

    step: Callable[[Run], Awaitable[Admission | None]]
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
        for kind in (Policy, Routing, Hooks, RecordOptions):
            name = kind.__name__.lower().removesuffix("options")
            if not isinstance(getattr(self, name), kind):
                raise ContractError(f"{name} has the wrong type; write {name}={kind.__name__}(...)")
        if not hasattr(self.store, "append_history"):
            raise ContractError('store has the wrong type; write store=SqliteStore("state.db")')
        self.dedupe, self.loop_guard = Dedupe(self.store), LoopGuard()
        self.history, self.pairing = HistoryWindow(self.store), Pairing(self.store, self.clock)
        self.queues = Queues()
        self.bot_ids: dict[tuple[str, str], object] = {}
        self.bursts: dict[object, bursts.Burst] = {}
        for agent_id in sorted(self.routing.agent_ids):
            self.agent_for(agent_id)

    async def run(self, adapter: Adapter, raw: Any) -> Result:
        """Take one platform event through all nine stages."""
        return await self._walk(Run.of_event(self, adapter, raw), STAGES[:-1])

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
        agent = self.agent.get(agent_id) if isinstance(self.agent, Mapping) else self.agent
        if not callable(agent):
            raise ContractError(f"agent {agent_id!r} is missing; give a function of one Context")
        return agent

    async def _walk_assembled(self, run: Run) -> Result:
        admission = run.result.admission
        if verdict := run.queue_for_session() if admission.runs_agent else admission:
            run.result.admission, run.result.stage = verdict, "record"
        return await self._walk(run, () if verdict else STAGES[-3:-1])

    async def _walk(self, run: Run, stages: Sequence[Stage]) -> Result:
        result = run.result
        status: Status
        for step, _ in stages:
            started, status = perf_counter(), "done"
            try:
                if verdict := await step(run):
                    result.admission, result.stage, status = verdict, step.__name__, "stopped"
            except BaseException as error:
                run.fail(step.__name__, error)
                status = failure_status(error)
            result.marks.append((step.__name__, perf_counter() - started, status))
            if self.log:
                await run.notify("log", self.log, result.stage_event(result.marks[-1]))
            if status != "done" or result.error:
                break

        started, earlier = perf_counter(), result.error
        await finalize(run)
        status = failure_status(result.error) if result.error and not earlier else "done"
        result.marks.append(("finalize", perf_counter() - started, status))
        if self.log:
            await run.notify("log", self.log, result.stage_event(result.marks[-1]))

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
        if request := await inbound.pairing.request(run.facts):
            context = build_context(run.facts)
            try:
                dispatcher = Dispatcher(result, context, run.adapter, inbound.hooks, inbound.clock)
                await dispatcher.run(lambda _: request.notice)
            finally:
                if any(each.outcome == "not_sent" for each in result.deliveries):
                    await inbound.pairing.withdraw(request)  # So their next message gets one.
    except Exception as error:
        result.warn("the pairing notice", error)


def _is_typo(error: Exception) -> bool:
    """A wrong field name, or seconds for milliseconds, is the adapter's fault, not the event's."""
    if not isinstance(error, ValidationError) or error.title not in FIELDS:
        return False
    kinds = {problem["type"] for problem in error.errors()}
    # A model of the wire format may be called Message too, and then a missing field is the event's.
    own = {"missing", "int_from_float"} if error.title == "Event" else set()
    return bool(kinds & {"extra_forbidden", *own})
