"""Recognises whatever Slack sends, and gives it an id and a class."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic_core import to_json

from channels_demo.slack.markup import readable
from channels_demo.slack.reading import Reader, source_of
from channels_demo.slack.wire import Envelope, Nested, Other, Posted, SlashCommand, Stored
from channels_demo.toolkit.packaged import Json
from kernel import Event, EventClass

MESSAGE = EventClass(kind="message", can_start_agent_turn=True)
COMMAND = EventClass(kind="command", can_start_agent_turn=True, requires_immediate_ack=True)
EDIT = EventClass(kind="message", can_start_agent_turn=False, reason="edit")
REACTION = EventClass(kind="reaction", can_start_agent_turn=False)
INTERACTION = EventClass(
    kind="interaction", can_start_agent_turn=False, requires_immediate_ack=True
)
LIFECYCLE = EventClass(kind="lifecycle", can_start_agent_turn=False)
HANDSHAKE = EventClass(kind="lifecycle", can_start_agent_turn=False, requires_immediate_ack=True)
UNKNOWN = EventClass(kind="unknown", can_start_agent_turn=False)

# Slack announces joins, topics and pins as messages too. Only these subtypes are somebody talking.
_TALK = {"", "bot_message", "file_share", "me_message", "reply_broadcast", "thread_broadcast"}
_NEWS = re.compile(
    r"(?:app|assistant|bot|channel|ekm|file|group|huddle|im|member|message|pin|pinned|reminder"
    r"|subteam|team|tokens|unpinned|user)_|tombstone"
)
_NOTICES = ("url_verification", "app_rate_limited", "hello", "disconnect")
_CLICKS = ("block_", "view_", "dialog_", "interactive_message", "message_action", "shortcut")


class Parsed(NamedTuple):
    """What `ingest` leaves for the later hooks."""

    sort: EventClass
    body: Any = None  # A Posted or a SlashCommand, for an event that can start a turn.
    team: str | None = None


def recognise(raw: bytes | str | Json, reader: Reader) -> Event | None:
    outer = Envelope.read(raw)
    envelope = outer.payload or outer
    event = Posted.read(raw) if outer.type in ("message", "app_mention") else envelope.event
    if event is None:
        return _recognise_request(envelope, raw)
    sort = sort_event(event)
    if not isinstance(event, Posted):
        if event.type in ("message", "app_mention"):
            raise ValueError("a message needs a channel, a ts, and text fields that are text")
        return Event(id=envelope.event_id or _digest(event.type, raw), raw=Parsed(sort))
    # Not event_id: a mention arrives twice, under two of those.
    id = f"{event.channel}:{event.ts}"
    if sort is not MESSAGE:
        id += ":edit" if sort is EDIT else ""
    elif not (event.user or event.bot_id):
        raise ValueError("a message needs a user or a bot_id")
    source = source_of(event, raw)
    return Event(
        id=id,
        conversation_id=event.channel,
        timestamp=event.millis,
        raw_text=source,
        text_for_agent=reader.text(source),
        raw=Parsed(sort, event, envelope.team_id),
    )


def sort_message(message: Stored) -> EventClass:
    subtype = message.subtype or ""
    if subtype in _TALK:
        return LIFECYCLE if message.user == "USLACK" else MESSAGE  # Slack's own notices.
    if subtype == "message_changed":
        return EDIT
    return LIFECYCLE if _NEWS.match(subtype) else UNKNOWN


def sort_event(event: Posted | Other) -> EventClass:
    if isinstance(event, Posted):
        # An edit that adds a mention is reported as a mention too, under the old message's ts.
        return EDIT if event.edited and event.type == "app_mention" else sort_message(event)
    if event.type.startswith("reaction_"):
        return REACTION
    return LIFECYCLE if _NEWS.match(event.type) else UNKNOWN


def _recognise_request(envelope: Envelope, raw: bytes | str | Json) -> Event | None:
    """What Slack sends besides events: slash commands, clicks and notices about the connection."""
    if envelope.command:
        slash = SlashCommand.read(Nested.read(raw).payload or raw)
        text = f"{slash.command} {slash.text}".strip()
        return Event(
            id=f"{slash.channel_id}:{slash.trigger_id}",
            conversation_id=slash.channel_id,
            raw_text=text,
            text_for_agent=readable(text, {}),
            raw=Parsed(COMMAND, slash),
        )
    kind = envelope.type or ""
    if kind in _NOTICES:
        sort = HANDSHAKE if kind == "url_verification" else LIFECYCLE
    elif kind.startswith(_CLICKS):
        sort = INTERACTION
    elif kind == "event_callback":
        raise ValueError("an event_callback needs an event")
    else:
        return None
    return Event(id=envelope.trigger_id or _digest(kind, raw), raw=Parsed(sort))


def _digest(kind: str, raw: bytes | str | Json) -> str:
    """An id for something that comes with none."""
    return f"{kind}:{sha256(to_json(raw)).hexdigest()[:16]}"
