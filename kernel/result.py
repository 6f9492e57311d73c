"""Everything that happened to one event."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from kernel.adapter import Preflight
from kernel.admission import Admission, AdmissionKind
from kernel.context import Context
from kernel.delivery.contract import Delivered, Settlement
from kernel.extras.offer import Offer
from kernel.extras.safe_text import describe, redact
from kernel.facts import Event, EventClass, Facts
from kernel.gates import Prior
from kernel.policy import Policy
from kernel.routing import Routing
from kernel.sessions import Session

Status = Literal["done", "stopped", "failed", "cancelled"]
UNDECIDED = Admission(kind="drop", reason="error")
_VERBS = {
    "dispatch": "Dispatched",
    "observe_only": "Observed",
    "handled": "Handled",
    "drop": "Dropped",
}


@dataclass(slots=True)
class StageEvent:
    """How a stage ended, and what was known by then. Of any text, it has only `preview`."""

    stage: str
    event: Status  # How it ended.
    duration: float  # Seconds.
    channel: str
    account_id: str
    message_id: str | None
    session_key: str | None
    admission: AdmissionKind | None
    reason: str | None
    preview: str | None
    error: str | None  # The exception's type.

    def __str__(self) -> str:
        outcome = self.error or (self.reason if self.event == "stopped" else None)
        return f"{self.stage:<10} {self.event}" + (f": {outcome}" if outcome else "")


class Trace(list[StageEvent]):
    """The stages that ran, in order."""

    @property
    def stages(self) -> list[str]:
        return [event.stage for event in self]

    def __repr__(self) -> str:
        # Without durations, so that a notebook prints the same thing on every run.
        return "\n".join(map(str, self))


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """Each stage adds what it made; whatever a run did not reach stays None."""

    channel: str
    account: str
    policy: Policy
    routing: Routing
    admission: Admission = UNDECIDED
    stage: str = "finalize"  # The stage that ended the run; "finalize" if none did so early.
    gate: str | None = None  # The gate that objected.
    trace: Trace = field(default_factory=Trace)

    raw: Any = None
    event: Event | None = None
    event_class: EventClass | None = None
    preflight: Preflight | None = None
    resolved: Facts | None = None  # From the adapter, with any burst merged in.
    offer: Offer | None = None  # The choices that it answers.
    prior: Prior | None = None
    facts: Facts | None = None  # The same with route and access.
    context: Context | None = None
    session: Session | None = None
    deliveries: list[Settlement] = field(default_factory=list)
    draft: Delivered | None = None  # What is on screen of a block that is still streaming.
    notice: Settlement | None = None  # What people were told in place of a reply that failed.
    dispatch_result: Any = None  # What a prepared dispatch returned.

    kept_in_history: bool = False
    retryable: bool = False  # It failed, and running it again would double nothing.
    merged_into: Result | None = None
    observers: Sequence[Result] = ()
    error: BaseException | None = None  # The first failure.
    warnings: tuple[str, ...] = ()  # Later failures, and those that could not stop the run.
    called_off: Admission | None = None  # Why its turn is being cancelled on purpose.
    cancellation: BaseException | None = None  # Raised again once finalize has run.

    @property
    def is_decided(self) -> bool:
        """False while no stage has given a verdict, and if the run failed before one did."""
        return self.admission is not UNDECIDED

    @property
    def session_key(self) -> str | None:
        return self.facts.session_key if self.facts else None

    @property
    def replies(self) -> list[str]:
        """The text of each payload that people saw."""
        return [each.content for each in self.deliveries if each.outcome in ("sent", "partial")]

    @property
    def summary(self) -> str:
        """The answer to "what happened, and why?" in a sentence or two."""
        sentences = []
        if self.is_decided:
            where = "" if self.admission.runs_agent else f" at {self.stage}"
            sentences.append(f"{_VERBS[self.admission.kind]}{where}: {self.admission.why}.")
        if self.kept_in_history:
            sentences.append("Kept as context.")
        if self.error:
            failed = next((event.stage for event in self.trace if event.error), self.stage)
            sentences.append(f"Failed at {failed}: {describe(self.error).rstrip('.')}.")
        if self.deliveries:
            counts = Counter(each.label for each in self.deliveries)
            outcomes = (label if n == 1 else f"{label} ×{n}" for label, n in counts.items())
            sentences.append(f"Reply {', '.join(outcomes)}.")
        if self.notice:
            sentences.append(f"Notice {self.notice.label}.")
        if self.retryable:
            sentences.append("A redelivery is safe.")
        return " ".join(sentences)

    def take_draft(self) -> Delivered | None:
        """The draft, for the payload that replaces it. The next block starts a new one."""
        draft, self.draft = self.draft, None
        return draft

    def end(self, stage: str, verdict: Admission) -> None:
        """Note the verdict that ends the run."""
        self.stage = stage
        self.admission = verdict

    def fail(self, stage: str, error: BaseException) -> None:
        """G3: the first error stays the cause, and a later one becomes a warning."""
        if not isinstance(error, Exception):
            self.cancellation = error
        if self.error is None:
            self.error = error
            if stage != "finalize":  # By then the outcome has been decided.
                self.stage = stage
        elif error is not self.error:
            self.warn(stage, error)

    def warn(self, what: str, error: BaseException | str) -> None:
        """Keep a failure in view that must not change the outcome."""
        warning = f"{what} failed: {redact(error) if isinstance(error, str) else describe(error)}"
        if warning not in self.warnings:
            self.warnings += (warning,)

    def or_raise(self) -> Result:
        """This result, unless the run was cancelled or has failed."""
        if self.cancellation:
            raise self.cancellation
        if self.error:
            raise InboundError(self) from self.error
        return self

    def add_stage(self, name: str, status: Status, seconds: float, error: str | None) -> StageEvent:
        """Add to the trace how a stage ended, with what is known now."""
        is_known = self.is_decided or error is not None or name == "finalize"
        preview = self.trace[-1].preview if self.trace else None
        if preview is None and self.context:  # Redacting is slow, so it is done once.
            preview = self.context.preview
        event = StageEvent(
            name,
            status,
            seconds,
            self.channel,
            self.account,
            self.event.id if self.event else self.context.message_id if self.context else None,
            self.facts.session_key if self.facts else None,
            self.admission.kind if is_known else None,
            self.admission.reason if is_known else None,
            preview,
            error,
        )
        self.trace.append(event)
        return event

    def __repr__(self) -> str:
        return f"<Result {self.summary}>"


class InboundError(Exception):
    """A run failed. `finalize` has run; `.result` shows how far it got, `__cause__` why."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.summary)
        self.result = result
