"""What a durable delivery stores. `extras/durable.py` writes it, and operators' tools read it."""

from dataclasses import dataclass, field

from pydantic import Field

from kernel.delivery.contract import Payload
from kernel.facts import Conversation, ReplyPlan, Sender
from kernel.model import Model
from kernel.store import Table


@dataclass(slots=True)
class Entry:
    """One payload, as the hooks left it, and how far it got."""

    digest: str  # Of what the agent said, to know it again.
    payload: Payload
    index: int
    preview_id: str | None
    parts: int = 1
    ids: list[str | None] = field(default_factory=list)  # One for each part that is done with.
    in_flight: bool = False
    in_doubt: bool = False


@dataclass(slots=True)
class Turn:
    """All that one event's turn has tried to show."""

    history: list[str | None]  # The pending entries that the agent was given.
    entries: list[Entry] = field(default_factory=list)
    draft_id: str | None = None
    draft_in_flight: str | None = None  # The text of one that is being posted, and has no id yet.
    complete: bool = False  # The agent has said everything, so it need not run again.
    stream: list[str | Payload] | None = None  # All that it said, if the entries do not hold that.
    withdrawals: int = 0  # Each changes the idempotency keys, so that a repeat is shown again.
    id: str | None = None  # The turn's id, for one that has no event to take it from.


class UnknownSend(Model):
    """A message that may or may not have arrived. Only a person can look."""

    channel: str = Field(description="The platform's name.")
    account: str = Field(description="The bot account.")
    sender: Sender = Field(description="Whom it answers.")
    conversation: Conversation = Field(description="Where they asked.")
    reply: ReplyPlan = Field(description="Where it was sent.")
    event_id: str | None = Field(None, description="The event that it answers.")
    content: str = Field(repr=False, description="Its text.")
    at: float = Field(description="When the doubt was noted, in seconds since the epoch.")


OUTBOX = Table("outbox", Turn, keep_days=31)  # It outlasts an event in a served bot's inbox.
UNKNOWN_SENDS = Table("unknown_sends", UnknownSend, keep_days=30)
