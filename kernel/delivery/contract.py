"""What passes between the dispatcher and a platform."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from kernel.clock import Clock
from kernel.context import Context
from kernel.extras.limits import mend
from kernel.extras.offer import Labels, Lifetime
from kernel.extras.safe_text import describe
from kernel.facts import ReplyPlan
from kernel.keys import claim_key
from kernel.media import Media
from kernel.model import Model

NO_REPLY = "NO_REPLY"
Outcome = Literal["sent", "skipped", "suppressed", "not_sent", "partial", "unknown"]


class Payload(Model):
    """One logical reply. A platform may need several messages for it."""

    text: Annotated[str, AfterValidator(mend)] = Field("", description="Markdown.")
    media: tuple[Media, ...] = Field((), description="Files to send with it.")
    kind: Literal["tool", "block", "final"] = Field(
        "final", description="A note on the agent's work, a part of the answer, or its end."
    )
    choices: Labels = Field((), description="Answers to pick from; one starts a turn.")
    reference: str | None = Field(None, description="Comes back as `context.offer.reference`.")
    valid_for: Lifetime = Field(24 * 60 * 60, description="Seconds until the choices expire.")

    def with_text(self, text: str) -> "Payload":
        """Itself if that is its text already, which is how the outbox knows a payload again."""
        return self if text == self.text else self.replace(text=text)


class Delivered(Model):
    """What `deliver` did with one payload."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    content: str | None = Field(None, description="The text that the platform accepted.")
    message_ids: tuple[str, ...] = Field((), description="The messages that it became.")
    receipt: Any = Field(None, description="The platform's own proof, to find them again.")
    thread_id: str | None = Field(None, description="The thread that they are in.")
    reply_to_id: str | None = Field(None, description="The message that they answer.")
    visible_reply_sent: bool = Field(True, description="Somebody can see something.")
    finalization: Awaitable[Any] | None = Field(
        None, repr=False, description="Work that finishes later, and may return a newer Delivered."
    )


class PartialDeliveryError(Exception):
    """Raise from `deliver` when a part is already visible; `delivered` says which."""

    def __init__(self, cause: BaseException, delivered: Delivered) -> None:
        super().__init__(f"only part of the reply was sent ({describe(cause)})")
        self.__cause__ = cause
        self.delivered = delivered


@dataclass(slots=True, repr=False)
class DeliveryInfo:
    """What comes with a payload, to hooks and to the adapter."""

    context: Context
    clock: Clock
    turn_id: str  # The event's id, or a new one for a turn that the caller assembled.
    kind: str = "final"
    index: int = 0  # The payload's place in the turn.
    preview_id: str | None = None  # A draft that this payload must replace, not follow.
    preview_text: str | None = None  # What that draft says.
    buttons: dict[str, str] = field(default_factory=dict)  # Label to value, if it `has_buttons`.
    send_part: Callable[..., Awaitable[str | None]] | None = None  # The outbox's, for the pacer.
    may_have_sent: bool | None = None  # Kept by the pacer, for a run cancelled while it waits.
    has_parts_left: bool = False  # Kept by the pacer: some part is certainly not shown yet.

    @property
    def reply(self) -> ReplyPlan:
        """G10: where to send. It comes from the event alone, and nothing can change it."""
        return self.context.reply

    @property
    def key(self) -> str:
        """The same for every attempt at this payload, for platforms that can ignore a repeat."""
        context = self.context
        turn = claim_key(context.channel, context.account, self.turn_id)
        return sha256(f"{turn} {context.route.agent_id} {self.index}".encode()).hexdigest()[:32]

    def __repr__(self) -> str:
        return f"DeliveryInfo(kind={self.kind!r}, index={self.index}, reply={self.reply!r})"


@dataclass(slots=True, repr=False)
class Settlement:
    """How one payload ended."""

    payload: Payload
    outcome: Outcome
    reason: str | None = None  # Why it was skipped or suppressed.
    delivered: Delivered | None = None
    error: BaseException | None = None

    @property
    def may_be_visible(self) -> bool:
        return self.outcome in ("sent", "partial", "unknown")

    @property
    def success(self) -> bool:
        return self.outcome == "sent"

    @property
    def content(self) -> str:
        """What people saw, as far as is known."""
        if self.delivered and self.delivered.content is not None:
            return self.delivered.content
        return self.payload.text if self.success else ""

    @property
    def message_ids(self) -> tuple[str, ...]:
        return self.delivered.message_ids if self.delivered else ()

    @property
    def label(self) -> str:
        words = {"partial": "partly sent", "unknown": "may or may not have arrived"}
        label = words.get(self.outcome, self.outcome) + (f" ({self.reason})" if self.reason else "")
        return label.replace("_", " ")

    def end(self, outcome: Outcome, reason: str) -> None:
        self.outcome = outcome
        self.reason = reason

    def raise_if_failed(self) -> None:
        if self.error and self.outcome != "suppressed":
            raise self.error

    def __repr__(self) -> str:
        return f"<Settlement {self.payload.kind} {self.label}>"
