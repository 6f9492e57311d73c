"""Everything that happened to one event."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernel.access import Access
from kernel.adapter import Preflight
from kernel.admission import Admission
from kernel.context import Context
from kernel.delivery.contract import Settlement
from kernel.errors import describe
from kernel.facts import Event, EventClass, Facts, Route
from kernel.model import unchecked
from kernel.policy import Policy
from kernel.routing import Routing
from kernel.rules import Prior
from kernel.sessions import Session
from kernel.trace import StageEvent, Status, Trace

UNDECIDED = Admission(kind="drop", reason="error")

_VERBS = {
    "dispatch": "Dispatched",
    "observe_only": "Observed",
    "handled": "Handled",
    "drop": "Dropped",
}


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """Each stage adds what it made; whatever a run did not reach stays None."""

    channel: str
    account: str
    raw: Any
    policy: Policy
    routing: Routing
    admission: Admission = UNDECIDED
    stage: str = "finalize"  # Where the outcome was decided.
    gate: str | None = None  # The gate that objected.
    seconds: dict[str, float] = field(default_factory=dict)  # For each stage that has ended.
    exits: dict[str, Status] = field(default_factory=dict)  # For those that are not "done".

    event: Event | None = None
    event_class: EventClass | None = None
    preflight: Preflight | None = None
    given: Facts | None = None  # What the adapter said. `resolved` and `facts` come from it.
    prior: Prior | None = None
    access: Access | None = None
    route: Route | None = None  # Of a message that was admitted.
    context: Context | None = None
    session: Session | None = None
    deliveries: list[Settlement] = field(default_factory=list)
    dispatch_result: Any = None  # What a prepared dispatch returned.

    kept_in_history: bool = False
    retryable: bool = False  # The claim was released, so a redelivery would run.
    merged_into: Result | None = None
    observers: Sequence[Result] = ()
    error: BaseException | None = None  # The first failure.
    warnings: tuple[str, ...] = ()  # Later failures, and those that could not stop the run.
    _facts: Facts | None = None

    @property
    def resolved(self) -> Facts | None:
        """The adapter's facts, with the event's origin. No policy or routing is in them yet."""
        return self.given and unchecked(type(self.given), self.fields())

    @property
    def facts(self) -> Facts | None:
        """The same with access and route."""
        if self._facts is None and self.given and self.access:
            route = self.route or self.given.route or self.routing.route(self.given, self)
            fields = self.fields() | {"access": self.access, "route": route}
            self._facts = unchecked(type(self.given), fields)
        return self._facts

    def fields(self) -> dict[str, Any]:
        """The fields of `resolved`."""
        given, event = self.given, self.event
        assert given and event
        return given.__dict__ | {
            "channel": self.channel,
            "account": self.account,
            "message_id": event.id,
            "timestamp": event.timestamp or given.timestamp,
        }

    @property
    def is_decided(self) -> bool:
        """False while no stage has given a verdict, and if the run failed before one did."""
        return self.admission is not UNDECIDED

    @property
    def session_key(self) -> str | None:
        facts = self.context or self.facts
        return facts.route.session_key if facts and facts.route else None

    @property
    def trace(self) -> Trace:
        """One event for each stage that has ended."""
        return Trace(map(self.stage_event, self.seconds))

    def stage_event(self, stage: str) -> StageEvent:
        """How a stage ended, with what was known by then."""
        assembled_id = self.context.message_id if self.context else None
        status = self.exits.get(stage, "done")
        unrouted = stage in ("ingest", "classify", "preflight")
        unassembled = unrouted or stage in ("resolve", "authorize")
        undecided = not self.is_decided or unrouted or stage == "resolve"
        shown = None if undecided and stage not in (self.stage, "finalize") else self.admission
        return StageEvent(
            stage=stage,
            event=status,
            duration=self.seconds[stage],
            channel=self.channel,
            account_id=self.account,
            message_id=self.event.id if self.event else assembled_id,
            session_key=None if unrouted else self.session_key,
            admission=shown.kind if shown else None,
            reason=shown.reason if shown else None,
            preview=self.context.preview if self.context and not unassembled else None,
            error=None if status in ("done", "stopped") else type(self.error).__name__,
        )

    @property
    def replies(self) -> list[str]:
        """The text of each payload that people saw."""
        return [each.content for each in self.deliveries if each.outcome in ("sent", "partial")]

    @property
    def summary(self) -> str:
        """The answer to "what happened, and why?" in a sentence or two."""
        admission, sentences = self.admission, []
        if self.is_decided:
            where = "" if admission.runs_agent else f" at {self.stage}"
            sentences.append(f"{_VERBS[admission.kind]}{where}: {admission.why}.")
        if self.kept_in_history:
            sentences.append("Kept as context.")
        if self.error:
            failed = next((e.stage for e in self.trace if e.error), "finalize")
            sentences.append(f"Failed at {failed}: {describe(self.error).rstrip('.')}.")
        if self.deliveries:
            counts = Counter(each.label for each in self.deliveries)
            outcomes = (label if n == 1 else f"{label} ×{n}" for label, n in counts.items())
            sentences.append(f"Reply {', '.join(outcomes)}.")
        if self.retryable:
            sentences.append("A redelivery is safe.")
        return " ".join(sentences)

    def warn(self, what: str, error: BaseException) -> None:
        """Keep a failure in view that must not change the outcome."""
        warning = f"{what} failed: {describe(error)}"
        if warning not in self.warnings:
            self.warnings += (warning,)

    def __repr__(self) -> str:
        return f"<Result {self.summary}>"
