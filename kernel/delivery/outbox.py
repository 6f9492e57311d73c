"""What the outbox (extras/durable.py) leaves for the operator."""

from pydantic import Field

from kernel.facts import Conversation, ReplyPlan, Sender
from kernel.model import Model
from kernel.store import Table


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


UNKNOWN_SENDS = Table("unknown_sends", UnknownSend, keep_days=30)
