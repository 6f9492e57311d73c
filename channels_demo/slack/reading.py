"""From whatever Slack sends to its sort, who wrote it and what it says."""

import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec import Struct
from pydantic_core import to_json

from channels_demo.slack.markup import escape
from channels_demo.slack.wire import TYPED, Attachment, Envelope, Posted, SlashCommand, Stored
from channels_demo.toolkit.caches import Recent, shared_sender
from channels_demo.toolkit.event_classes import (
    COMMAND,
    EDIT,
    HANDSHAKE,
    INTERACTION,
    LIFECYCLE,
    MESSAGE,
    REACTION,
    UNKNOWN,
)
from channels_demo.toolkit.mentions import without_address
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.wire import parsed
from kernel import Event, EventClass, Excerpt, Sender, Supplemental

MAX_NAMES = 10_000

MENTION = re.compile(r"<@([^<>|]+)(?:\|[^<>]*)?>")
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")

# Slack announces joins, topics and pins as messages too. Only these subtypes are somebody talking.
_TALK = {"", "bot_message", "file_share", "me_message", "reply_broadcast", "thread_broadcast"}
_NEWS = re.compile(
    r"(?:app|assistant|bot|channel|ekm|file|group|huddle|im|member|message|pin|pinned|reminder"
    r"|subteam|team|tokens|unpinned|user)_|tombstone"
)
_MESSAGES = ("message", "app_mention")
_NOTICES = ("url_verification", "app_rate_limited", "hello", "disconnect")
_CLICKS = ("block_", "view_", "dialog_", "interactive_message", "message_action", "shortcut")


def source_of(message: Stored, raw: Any) -> str:
    """What the sender wrote, as mrkdwn."""
    text = message.text or ""
    if not (text and message.blocks in TYPED):
        text = _with_blocks(text, _inside(raw, "payload", "event").get("blocks"))
    if not message.attachments:
        return text
    # A link's preview and a shared message are other people's words.
    cards = (each for each in message.attachments if not (each.from_url or each.is_message))
    return "\n".join(filter(None, (text, *map(from_attachment, cards))))


def _inside(raw: Any, *wrappers: str) -> Any:
    """A second pass, for parts that few events need: what is in those wrappers that are there."""
    value = parsed(raw)
    for name in wrappers:
        if isinstance(value.get(name), dict):
            value = value[name]
    return value


def _with_blocks(text: str, blocks: Any) -> str:
    """Beside an app's own layout, `text` is only the notification, and may say something else."""
    if not text or not isinstance(blocks, list):
        return text or from_blocks(blocks)
    layout = (each for each in blocks if isinstance(each, dict) and each.get("type") != "rich_text")
    shown = "\n".join(filter(None, map(from_blocks, layout)))
    return text if shown in text else shown if text in shown else f"{text}\n{shown}"


class Reader:
    """Knows which user is the bot, and the names of the people seen most recently."""

    def __init__(self, bot_id: str, bot_name: str | None = None) -> None:
        self.bot_id, self.bot_name = bot_id, bot_name
        self.names: Recent[str, str] = Recent(MAX_NAMES)
        self._own_mention = re.compile(rf"(<@{re.escape(bot_id)}(?:\|[^<>]*)?>)")

    def is_self(self, message: Stored) -> bool:
        bot = message.bot_profile
        return self.bot_id in (message.user, message.bot_id, bot and bot.user_id)

    def sender(self, message: Stored) -> Sender:
        id = message.user or message.bot_id or ""  # A webhook's post has no user.
        username = None
        if profile := message.user_profile or message.bot_profile:
            username = profile.name
            if name := profile.shown:
                self.names.put(id, name)
        is_bot = bool(message.bot_id) or message.subtype == "bot_message" or id == "USLACKBOT"
        name = message.username or self.names.get(id)
        return shared_sender(
            id=id, name=name, username=username, is_bot=is_bot, is_self=self.is_self(message)
        )

    def text(self, source: str) -> str:
        """Readable, and without a mention that only calls the bot."""
        if "<@" in source and len(parts := self._own_mention.split(source)) > 1:
            name = self.bot_name or self.names.get(self.bot_id, "bot")
            parts[1::2] = [f"@{escape(name)}"] * (len(parts) // 2)
            source = without_address(parts)
        return readable(source, self.names).strip()

    def excerpt(self, channel: str, message: Stored, raw: Any) -> Excerpt:
        id = f"{channel}:{message.ts}"
        return Excerpt(
            id=id,
            sender=self.sender(message) if message.user or message.bot_id else None,
            body=self.text(source_of(message, raw)),
            media=message.media(id),
            timestamp=message.millis,
        )

    def shares(self, message: Posted) -> Supplemental | None:
        """A message shared in its own channel is a quote. From elsewhere, it is a forward."""
        found: dict[str, Any] = {}
        for share in message.attachments or ():
            if share.is_message:
                role = "quote" if share.channel_id == message.channel else "forwarded"
                found.setdefault(role, self._shared(share))
        return Supplemental(**found) if found else None

    def _shared(self, share: Attachment) -> Excerpt:
        id = f"{share.channel_id}:{share.ts}" if share.channel_id and share.ts else None
        author, sender = share.author_id, None
        if author:
            sender = Sender(id=author, name=share.author_name, is_self=author == self.bot_id)
        media = tuple(file.to_media(id) for file in share.files)
        return Excerpt(id=id, sender=sender, body=self.text(share.text or ""), media=media)


class Parsed(Struct, gc=False):
    """What `ingest` leaves for the later hooks."""

    sort: EventClass
    body: Any = None  # A Posted or a SlashCommand, for an event that can start a turn.
    team: str | None = None


def recognise(raw: bytes | str | Json, reader: Reader) -> Event | None:
    outer = Envelope.read(raw)
    envelope = outer.payload or outer
    event = Posted.read(raw) if outer.type in _MESSAGES else envelope.event
    if not (event and event.ts and event.channel and event.type in _MESSAGES):
        return _recognise_other(envelope, raw)
    # An edit that adds a mention is reported as a mention too, under the old message's ts.
    sort = EDIT if event.edited and event.type == "app_mention" else sort_message(event)
    source = source_of(event, raw)
    # Not event_id: a mention arrives twice, under two of those.
    id = f"{event.channel}:{event.ts}"
    if sort is not MESSAGE:
        id += ":edit" if sort is EDIT else ""
        if event.deleted:
            target = f"{event.channel}:{event.deleted}"
            id = f"{target}:deleted"
            sort = LIFECYCLE.replace(retracts=target)
        elif sort is EDIT and (change := _rewording(event, reader)):
            ts, source = change
            sort = EDIT.replace(edits=f"{event.channel}:{ts}")
    elif not (event.user or event.bot_id):
        raise ValueError("a message needs a user or a bot_id")
    return Event(
        id=id,
        conversation_id=event.channel,
        timestamp=event.millis,
        raw_text=source,
        text_for_agent=reader.text(source),
        raw=Parsed(sort, event, envelope.team_id),
    )


def _rewording(event: Posted, reader: Reader) -> tuple[str, str] | None:
    """The ts and the new source of a message, if its author has changed its words.

    Slack also sends `message_changed` for a link's preview, and for each step of our own draft.
    """
    try:
        message = Stored.read(event.message)
    except ValueError:
        return None
    if reader.is_self(message):
        return None
    source = source_of(message, event.message)
    with suppress(ValueError):  # Without the earlier version, any change may be one of words.
        if source == source_of(Stored.read(event.previous_message), event.previous_message):
            return None
    return message.ts, source


def sort_message(message: Stored) -> EventClass:
    subtype = message.subtype or ""
    if subtype in _TALK:
        return LIFECYCLE if message.user == "USLACK" else MESSAGE  # Slack's own notices.
    if subtype == "message_changed":
        return EDIT
    return LIFECYCLE if _NEWS.match(subtype) else UNKNOWN


def _recognise_other(envelope: Envelope, raw: bytes | str | Json) -> Event | None:
    """All but messages: other events, slash commands, clicks and notices about the connection."""
    body = _inside(raw, "payload")
    event = body if envelope.type in _MESSAGES else body.get("event")
    if event is not None:
        kind = event.get("type") if isinstance(event, dict) else None
        if not (kind and isinstance(kind, str)):
            raise ValueError("an event is an object with a type")
        if kind in _MESSAGES:
            Posted.read(event)  # Names a field of the wrong shape, if that is the fault.
            raise ValueError("a message needs a channel and a ts")
        sort = LIFECYCLE if _NEWS.match(kind) else UNKNOWN
        sort = REACTION if kind.startswith("reaction_") else sort
        return Event(id=envelope.event_id or _digest(kind, raw), raw=Parsed(sort))
    if envelope.command:
        slash = SlashCommand.read(body)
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


def unescape(text: str) -> str:
    # Only these three: to Slack, "&copy;" in an address is not a character.
    if "&" not in text:
        return text
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def readable(mrkdwn: str, names: Mapping[str, str]) -> str:
    """Mentions, links and entities as a person would type them. `names` are by user id."""

    def spell(token: re.Match[str]) -> str:
        target, label = token[1], token[2]
        sigil, id = target[0], target[1:]
        if sigil in "@#":
            return sigil + (label or escape(names.get(id, id)))
        if sigil == "!":  # A broadcast, a user group or a date.
            return label or "@" + id.removeprefix("subteam^")
        if not label or label == target:
            return target
        # Slack links whatever looks like an address, and keeps what was typed as the label.
        typed = target in (f"http://{label}", f"mailto:{label}", f"tel:{label}")
        return label if typed else f"{label} ({target})"

    return unescape(_TOKEN.sub(spell, mrkdwn) if "<" in mrkdwn else mrkdwn)


def from_attachment(card: Attachment) -> str:
    """A bot's card or a pasted table, as mrkdwn."""
    parts = (
        card.pretext,
        card.title,
        card.text,
        from_blocks(card.fields),
        from_blocks(card.blocks),
    )
    return "\n".join(filter(None, parts)) or card.fallback or ""


_INLINE = ("rich_text_section", "rich_text_preformatted", "rich_text_quote")
_ELEMENTS = {
    "user": ("user_id", "<@{}>"),
    "channel": ("channel_id", "<#{}>"),
    "usergroup": ("usergroup_id", "<!subteam^{}>"),
    "broadcast": ("range", "<!{}>"),
    "link": ("url", "<{}>"),
    "emoji": ("name", ":{}:"),
    "raw_number": ("value", "{}"),
    "image": ("alt_text", "{}"),
}


def from_blocks(node: Any, between: str = "\n") -> str:
    """The words of any Block Kit tree, as mrkdwn. Slack adds kinds of block, so none is refused."""
    if isinstance(node, list):
        return between.join(filter(None, map(from_blocks, node)))
    if not isinstance(node, dict):
        return ""
    kind, text, rows = str(node.get("type")), node.get("text"), node.get("rows")
    if kind in _ELEMENTS:
        key, form = _ELEMENTS[kind]
        return form.format(escape(str(node.get(key, ""))))
    if isinstance(rows, list):
        cells = (map(from_blocks, row) for row in rows if isinstance(row, list))
        return "\n".join(map(" | ".join, cells))
    if isinstance(text, str):
        return text if kind == "mrkdwn" else escape(text)
    if "type" not in node:  # A field of an old-style card.
        return ": ".join(str(node[key]) for key in ("title", "value") if node.get(key))
    elements = from_blocks(node.get("elements"), "" if kind in _INLINE else "\n")
    return "\n".join(filter(None, (from_blocks([text, node.get("fields")]), elements)))
