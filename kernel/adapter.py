"""The contract between a platform and the kernel. An adapter inherits nothing."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pydantic import Field

from kernel.access import Access
from kernel.admission import Admission
from kernel.calls import MaybeAsync
from kernel.delivery.contract import Delivered, DeliveryInfo, Payload
from kernel.facts import (
    Conversation,
    Event,
    Excerpt,
    Facts,
    Message,
    ReplyPlan,
    Sender,
    Supplemental,
)
from kernel.media import Media
from kernel.model import Model

LazyMedia = Callable[[], MaybeAsync[Sequence[Media]]]


class Adapter(Protocol):
    """Three required hooks. HOOKS lists the optional ones too; each may be plain or async.

    The attributes `channel` (default: from the class name) and `account` (default: "default")
    say whose events these are. An adapter is also its own `Delivery`, with the same options.
    """

    def ingest(self, raw: Any, /) -> MaybeAsync[Event | None]:
        """Recognise a raw event. None: not an event. ValueError or LookupError: malformed."""

    def resolve(self, event: Event, /) -> MaybeAsync[Facts | Admission]:
        """Say who wrote what, where, and where an answer goes."""

    def deliver(self, payload: Payload, info: DeliveryInfo, /) -> MaybeAsync[Delivered | None]:
        """Send one payload to where `info.reply` says."""


HOOKS = {
    "ingest": ("raw",),
    "classify": ("event",),
    "preflight": ("event",),
    "resolve": ("event",),
    "deliver": ("payload", "info"),
    "preview": ("text", "info"),
    "delete": ("message_id", "info"),
    "typing": ("on", "info"),
    "show_choice": ("offer", "info"),
    "on_delivered": ("settlement", "info"),
    "on_error": ("error", "info"),
    "finalize": ("result",),
}


class HistoryOptions(Model):
    """Overrides for how one event uses pending history."""

    key: str | None = Field(None, description="Which window; by default its room or thread.")
    limit: int | None = Field(None, ge=0, description="Entries to keep.")
    media_limit: int | None = Field(None, ge=0, description="Local images to keep per entry.")
    should_record: Callable[[], MaybeAsync[bool]] | None = Field(
        None, description="Asked before and after media is loaded."
    )


class Preflight(Model):
    """What an adapter finds out early. The kernel adds these facts where `resolve` gives none."""

    admission: Admission | None = Field(None, description="A verdict, if it is clear already.")
    sender: Sender | None = Field(None, description="Needed to keep a message dropped here.")
    conversation: Conversation | None = Field(None, description="Needed for the same.")
    access: Access | None = Field(None, description="Access that the adapter decided itself.")
    supplemental: Supplemental | None = Field(None, description="Context that had to be fetched.")
    media: tuple[Media, ...] | LazyMedia = Field(
        (), description="Attachments, or a function that loads them if they turn out to be needed."
    )
    images: Callable[[int], MaybeAsync[Sequence[Media]]] | None = Field(
        None, description="Loads at most so many of its images, in place of `media`, for history."
    )
    quote_media: LazyMedia | None = Field(
        None, description="Loads the quoted message's files, if the agent may see the quote."
    )
    forwarded_media: LazyMedia | None = Field(None, description="The same for a forward.")
    thread: Callable[[], MaybeAsync[Sequence[Excerpt]]] | None = Field(
        None, description="Loads the thread's past, for the bot's first turn in it."
    )
    history: HistoryOptions = Field(HistoryOptions(), description="History overrides.")
    debounce_key: str | None = Field(None, description="Events that share it belong together.")
    debounce: float | None = Field(None, ge=0, description="Seconds to wait for the next of them.")

    def as_facts(self, event: Event) -> Facts | None:
        """Enough facts for an event that is dropped here, if the adapter gave who and where."""
        if self.sender is None or self.conversation is None:
            return None
        return Facts(
            sender=self.sender,
            conversation=self.conversation,
            reply=ReplyPlan(to=self.conversation.id),
            message=Message(raw_body=event.raw_text),
        )


NO_PREFLIGHT = Preflight()


def combine(channel: str, account: str, event: Event, early: Preflight, given: Facts) -> Facts:
    """The answers of `ingest`, `preflight` and `resolve` as one. A later answer wins."""
    message = given.message
    if message.body_for_agent is None and event.text_for_agent is not None:
        message = message.copy_with(body_for_agent=event.text_for_agent)
    if message.command_body is None and event.text_for_commands is not None:
        message = message.copy_with(command_body=event.text_for_commands)

    admission = given.admission or early.admission
    was_silenced = early.admission and early.admission.kind == "observe_only"
    if was_silenced and admission and admission.runs_agent:
        admission = early.admission  # G9: no later answer can make a silent turn visible.
    return given.copy_with(
        channel=channel,
        account=account,
        message_id=event.id,
        timestamp=event.timestamp or given.timestamp,
        message=message,
        admission=admission,
        access=early.access if early.access and given.access == Access() else given.access,
        supplemental=given.supplemental or early.supplemental,
        media=given.media or (() if callable(early.media) else early.media),
    )
