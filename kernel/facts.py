"""What an adapter tells the kernel about an event, in words that fit any platform.

Four things stay apart: where a message came from (`Conversation`), who handles it (`Route`),
where the answer goes (`ReplyPlan`) and what the agent reads (`Message`).
"""

from typing import Any, Literal

from pydantic import Field

from kernel.access import Access, ImplicitMention
from kernel.admission import Admission
from kernel.media import Media
from kernel.model import Id, Model

ConversationKind = Literal["direct", "group", "channel"]
ReplyMode = Literal["thread", "reply", "channel", "direct", "none"]


class Event(Model):
    """A raw event, recognised."""

    id: Id = Field(description="Unique within channel and account; equal for a redelivery.")
    timestamp: int | None = Field(None, description="Milliseconds since the epoch.")
    raw_text: str = Field("", description="The text as the platform sent it.")
    text_for_agent: str | None = Field(None, description="The text without the bot's mention.")
    text_for_commands: str | None = Field(None, description="The text to find a /command in.")
    conversation_id: str | None = Field(None, description="Lets other rooms pass a slow hook.")
    raw: Any = Field(None, repr=False, exclude=True, description="Whatever later hooks need.")

    @property
    def text(self) -> str:
        return self.raw_text if self.text_for_agent is None else self.text_for_agent


class EventClass(Model):
    """What sort of event it is."""

    kind: Literal["message", "command", "interaction", "reaction", "lifecycle", "unknown"] = Field(
        description="The sort of event."
    )
    can_start_agent_turn: bool = Field(description="If false, the event ends as `handled`.")
    requires_immediate_ack: bool = Field(False, description="The transport should ack first.")
    reason: str | None = Field(None, description="Why it starts no turn, if `kind` does not say.")
    retracts: str | None = Field(None, description="The id of a message that it deletes.")
    edits: str | None = Field(None, description="The id of a message whose new text it carries.")


class Sender(Model):
    """Who wrote it."""

    id: Id = Field(description="The platform's stable id; allowlists match this exactly.")
    name: str | None = Field(None, description="The display name.")
    username: str | None = Field(None, description="The handle, if it differs from the name.")
    tag: str | None = Field(None, description="A discriminator or platform tag.")
    roles: tuple[str, ...] = Field((), description="Role ids, for allowlists and bindings.")
    is_bot: bool = Field(False, description="A known bot.")
    is_self: bool = Field(False, description="The agent's own account.")
    display_label: str | None = Field(None, description="A ready-made label for the envelope.")


class Peer(Model):
    """A conversation as routing should see it."""

    kind: ConversationKind = Field(description="The kind that bindings match.")
    id: Id = Field(description="The id that bindings match and session keys hold.")


class Conversation(Model):
    """Where it came from."""

    kind: ConversationKind = Field(description="One person, a group, or a channel.")
    id: Id = Field(description="The id used for routing, policy and history.")
    label: str | None = Field(None, description="A name for people to read.")
    space_id: str | None = Field(None, description="The workspace or server around it.")
    parent_id: str | None = Field(None, description="The outer conversation, if this is a thread.")
    thread_id: str | None = Field(None, description="The thread that the message is in.")
    is_topic: bool = Field(
        False, description="The thread is a standing room: mentions still count."
    )
    native_channel_id: str | None = Field(None, description="The platform's id, if not `id`.")
    former_ids: tuple[Id, ...] = Field((), description="Others that it has had, newest first.")
    route_peer: Peer | None = Field(None, description="Routes as this peer instead of as itself.")

    @property
    def ids(self) -> tuple[str | None, ...]:
        """All that a policy or a binding may call it, newest first."""
        return self.native_channel_id, *self.former_ids, self.id


class Route(Model):
    """Which agent handles it, in which session."""

    agent_id: Id = Field("main", description="The agent that takes the turn.")
    account_id: str | None = Field(None, description="Overrides the account that is recorded.")
    route_session_key: Id = Field(description="The session that routing chose.")
    dispatch_session_key: str | None = Field(None, description="The session to run in, if another.")
    persisted_session_key: str | None = Field(None, description="The one to record, if another.")
    parent_session_key: str | None = Field(None, description="The session a thread branched from.")
    model_parent_session_key: str | None = Field(None, description="The same, on the model's side.")
    main_session_key: str | None = Field(None, description="A shared DM session, with an owner.")
    create_if_missing: bool = Field(True, description="The record stage may create the session.")
    matched_by: str | None = Field(None, description="The tier of the binding that won.")
    observers: tuple[str, ...] = Field((), description="Further agents that watch in silence.")

    @property
    def session_key(self) -> str:
        """The session that the turn runs in."""
        return self.dispatch_session_key or self.route_session_key


class ReplyPlan(Model):
    """Where a visible answer goes."""

    to: Id = Field(description="The logical target.")
    originating_to: str | None = Field(None, description="The target that the event came to.")
    native_channel_id: str | None = Field(None, description="The platform's id for `to`.")
    reply_target: str | None = Field(None, description="The visible destination, if not `to`.")
    delivery_target: str | None = Field(None, description="A low-level override of all of those.")
    reply_to_id: str | None = Field(None, description="The message to quote or anchor to.")
    reply_to_id_full: str | None = Field(None, description="Its long id, where there are two.")
    message_thread_id: str | None = Field(None, description="The thread to post in.")
    thread_parent_id: str | None = Field(None, description="The message that the thread is under.")
    source_reply_delivery_mode: ReplyMode | None = Field(None, description="How to answer.")

    @property
    def target(self) -> str:
        """The address to send to: the most specific one given."""
        return self.delivery_target or self.reply_target or self.native_channel_id or self.to

    @property
    def mode(self) -> ReplyMode:
        """The stated mode, else the one that the ids imply."""
        if self.source_reply_delivery_mode:
            return self.source_reply_delivery_mode
        return "thread" if self.message_thread_id else "reply" if self.reply_to_id else "channel"


class Excerpt(Model):
    """Another message, shown as context: pending history, a quote, a forward or a thread's past."""

    id: str | None = Field(None, description="Its event id.")
    sender: Sender | None = Field(None, description="Who wrote it, if known.")
    body: str = Field("", description="Its text.")
    media: tuple[Media, ...] = Field((), description="Its attachments.")
    timestamp: int | None = Field(None, description="Milliseconds since the epoch.")
    sender_allowed: bool | None = Field(None, description="Left out, the policy decides.")
    is_quoted: bool = Field(False, description="The sender pointed at it, as one does at a quote.")
    unread: tuple[str, ...] = Field((), description="What could not be read of it: `a poll`.")


class Message(Model):
    """What the agent reads, and whom the message addresses."""

    raw_body: str = Field(description="The text as it arrived; empty if there is only media.")
    body_for_agent: str | None = Field(None, description="The cleaned text.")
    command_body: str | None = Field(None, description="The text to find a /command in.")
    body: str | None = Field(None, description="The whole envelope, context included.")
    envelope_from: str | None = Field(None, description="A ready-made origin for the envelope.")
    sender_label: str | None = Field(None, description="Overrides how the sender is shown.")
    preview: str | None = Field(
        None, description="What a log may show the start of, if not the text."
    )
    inbound_history: tuple[Excerpt, ...] = Field((), description="Talk since the last turn.")
    mentioned: bool = Field(False, description="It names the bot.")
    mentions_others: bool = Field(False, description="It names somebody else.")
    implicit_mentions: tuple[ImplicitMention, ...] = Field((), description="Other ways it does.")
    can_detect_mention: bool = Field(True, description="The platform lets mentions be seen.")
    unread: tuple[str, ...] = Field((), description="What could not be read of it: `a poll`.")
    pressed: str | None = Field(None, description="For a press, the value from `info.buttons`.")
    reacted_to: str | None = Field(None, description="For a reaction, the message that it is on.")

    @property
    def text(self) -> str:
        """The current message as the agent sees it."""
        return self.raw_body if (cleaned := self.body_for_agent) is None else cleaned

    @property
    def is_for_others(self) -> bool:
        """It names somebody, and not the bot."""
        return self.mentions_others and not self.mentioned

    @property
    def first_word(self) -> str:
        """The word that may be a control command, in lower case."""
        words = (self.text if (own := self.command_body) is None else own).split(None, 1)
        return words[0].lower() if words else ""


class Supplemental(Model):
    """Context written by other people. The policy decides how much of it the agent sees."""

    quote: Excerpt | None = Field(None, description="The message that this one replies to.")
    forwarded: Excerpt | None = Field(None, description="The origin of a forward.")
    thread: tuple[Excerpt, ...] = Field((), description="The thread's starter, then its replies.")


class Facts(Model):
    """Everything known about one message. The first four are required; the kernel adds the rest."""

    sender: Sender = Field(description="Who wrote it.")
    conversation: Conversation = Field(description="Where it came from.")
    reply: ReplyPlan = Field(description="Where the answer goes.")
    message: Message = Field(description="What it says.")
    media: tuple[Media, ...] = Field((), description="Its attachments, in order.")
    supplemental: Supplemental | None = Field(None, description="Quote, forward and thread.")
    route: Route | None = Field(None, description="Left out, routing decides.")
    access: Access = Field(Access(), description="The policy decides each part left out.")
    admission: Admission | None = Field(None, description="The adapter's own verdict, if any.")
    channel_context: dict[str, Any] | None = Field(None, description="Extras for agents and hooks.")
    channel: Id = Field("channel", description="The platform's name, from the adapter.")
    account: Id = Field("default", description="The bot account, from the adapter.")
    message_id: str | None = Field(None, description="The event's id.")
    timestamp: int | None = Field(None, description="The event's time, in milliseconds.")

    @property
    def session_key(self) -> str:
        """The session that its turn runs in; empty until it has been routed."""
        return self.route.session_key if self.route else ""

    @property
    def is_command(self) -> bool:
        """Is it a control command? This is known once access has been decided."""
        return self.access.commands is not None and self.access.commands.is_command

    @property
    def is_silent(self) -> bool:
        """G9: nothing may be shown for it, not even typing."""
        is_observed = self.admission is not None and self.admission.kind == "observe_only"
        return is_observed or self.reply.mode == "none"
