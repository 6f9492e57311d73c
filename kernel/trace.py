"""One structured event per stage. None holds a message body, an error's text or a secret."""

from dataclasses import dataclass
from typing import Literal

from kernel.admission import AdmissionKind

Status = Literal["done", "stopped", "failed", "cancelled"]


def failure_status(error: BaseException) -> Status:
    return "failed" if isinstance(error, Exception) else "cancelled"


@dataclass(slots=True)
class StageEvent:
    """How a stage ended, and what was known by then. The `log` callback gets each one."""

    stage: str
    event: Status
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
