"""The four outcomes of an event."""

from functools import lru_cache
from typing import Literal

from pydantic import Field

from kernel.extras.reasons import REASONS
from kernel.model import Id, Model

AdmissionKind = Literal["dispatch", "observe_only", "handled", "drop"]


class Admission(Model):
    """What becomes of an event, and why. They are frozen and few, so events share them."""

    kind: AdmissionKind = Field(description="Answer, run silently, consume, or skip.")
    reason: Id = Field(description="A key of REASONS, or an adapter's own word.")
    detail: str | None = Field(None, description="More for a person to read; never message text.")
    record_history: bool = Field(False, description="Keep the message as context for later.")
    notice: str | None = Field(None, description="Tells a sender whom the gates admit of a drop.")

    @staticmethod
    @lru_cache
    def dispatch(reason: str) -> "Admission":
        """Run the agent and show its reply. The gates still apply."""
        return Admission(kind="dispatch", reason=reason)

    @staticmethod
    @lru_cache
    def observe_only(reason: str = "observer") -> "Admission":
        """Run the agent and show nothing. The gates still apply."""
        return Admission(kind="observe_only", reason=reason)

    @staticmethod
    @lru_cache
    def handled(reason: str) -> "Admission":
        """The event was consumed without a turn."""
        return Admission(kind="handled", reason=reason)

    @staticmethod
    @lru_cache
    def drop(reason: str, **more: str | bool | None) -> "Admission":
        """Skip the event. `more` may give `detail`, `record_history` and `notice`."""
        return Admission.model_validate({"kind": "drop", "reason": reason, **more})

    @property
    def runs_agent(self) -> bool:
        return self.kind in ("dispatch", "observe_only")

    @property
    def why(self) -> str:
        """The reason in words."""
        words = REASONS.get(self.reason) or self.reason.replace("_", " ")
        return f"{words} ({self.detail})" if self.detail else words
