"""What a message says and whom it addresses, and what only the events before it can tell."""

import re
from contextlib import suppress
from functools import lru_cache
from html import unescape
from typing import NamedTuple, Self
from urllib.parse import unquote

from msgspec import Struct, structs
from pydantic import BaseModel, ConfigDict, Field

from channels_demo.matrix.wire import Content, Direct, Member, Place, Relation, RoomEvent, Unsigned
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.mentions import without_address
from kernel import Media
from kernel.extras.media import MediaKind

MESSAGE_TYPES = ("m.room.message", "m.sticker")
MAX_ROOMS = 10_000  # Past this, rooms that the bot is not in are forgotten.
MAX_NAMES = 20_000
MAX_MESSAGES = 1_000
MAX_SENT = 10_000
MAX_PILLS = 10  # The bot's own, in one message.

_MEDIA: dict[str | None, MediaKind] = {
    "m.image": "image",
    "m.video": "video",
    "m.audio": "audio",
    "m.file": "document",
    "m.sticker": "sticker",
}
# A fallback opens with its author's id, which tells it from a blockquote that somebody typed.
_FALLBACK = re.compile(r"> (?:\* )?<@[^\s>]+> ?(.*(?:\n>.*)*+)\n{0,2}")
_PILL = re.compile(
    r"""<a\s[^<>]{0,200}?href=["']https://matrix\.to/#/((?:@|%40)[^"'?<>]{1,765})[^<>]{0,300}>"""
    r"([^<]*)</a>"
)
_TAG = re.compile(r"<[^<>]*>")


class Posted(Struct, gc=False):
    """A message or a sticker."""

    event: RoomEvent
    content: Content
    text: str  # The sender's own words: no fallback, no file name.
    media: tuple[Media, ...] = ()
    rel_type: str | None = None
    thread_id: str | None = None
    reply_to: str | None = None
    fallback: str = ""  # What the sender claims that the quoted message said.
    edit: RoomEvent | None = None  # The edit that gave it its present text.

    @classmethod
    def of(cls, event: RoomEvent) -> Self:
        content = Content.read(event.content)
        posted = cls(event, content, content.body)
        if content.relation:
            posted._relate(content.relation)
        if kind := _MEDIA.get("m.sticker" if event.type == "m.sticker" else content.msgtype):
            posted._attach(kind)
        return posted

    def _relate(self, relation: Relation) -> None:
        self.rel_type = relation.rel_type
        self.thread_id = relation.event_id if relation.rel_type == "m.thread" else None
        if relation.in_reply_to is None:
            return
        # Every thread message poses as a reply, for clients that know no threads.
        if not (self.thread_id and relation.is_falling_back):
            self.reply_to = relation.in_reply_to.event_id
        if found := _FALLBACK.match(self.text):
            self.text = self.text[found.end() :]
            self.fallback = re.sub(r"\n> ?", "\n", found[1])

    def _attach(self, kind: MediaKind) -> None:
        """The body is the file's name, unless `filename` holds another: then it is a caption."""
        content = self.content
        name = content.filename or self.text
        self.text = "" if name == self.text else self.text
        mime = content.info.mimetype if content.info else None
        url, id = content.url, self.event.event_id
        self.media = (
            Media(kind=kind, content_type=mime, name=name, id=url, url=url, message_id=id),
        )

    @property
    def replaces(self) -> str | None:
        """The id of the message that this one claims to edit."""
        relation = self.content.relation
        return relation.event_id if relation and self.rel_type == "m.replace" else None

    @property
    def html(self) -> str:
        """The formatted body without its fallback, whose pills address nobody."""
        return (self.content.formatted_body or "").rpartition("</mx-reply>")[2]


class Address(Struct, gc=False):
    """Whom a message is for."""

    text: str  # Without a name that only calls the bot.
    mentioned: bool = False
    in_text: bool = False  # The sender wrote the bot's name, as opposed to a client listing it.
    others: tuple[str, ...] = ()


def address(posted: Posted, bot_id: str, *names: str | None) -> Address:
    """m.mentions decides when present. Older clients send none; then a pill or the name does."""
    text, mentions = posted.text, posted.content.mentions
    if mentions and not mentions.user_ids:
        return Address(text)
    html, patterns = posted.html, _patterns(bot_id, names)
    listed, others = False, []
    for user in mentions.user_ids or () if mentions else map(unquote, _pill_ids(html)):
        if user == bot_id:
            listed = True
        elif user and isinstance(user, str):
            others.append(user)
    if not listed and (mentions or not patterns.anywhere.search(text)):
        return Address(text, others=tuple(others))

    # Looking for a name is slow, and each explicit form has one of these marks.
    parts = patterns.explicit.split(text) if "@" in text or "](" in text else [text]
    if len(parts) > 1:
        parts[1::2] = map(_label, parts[1::2])
    else:
        parts = _split_at_pills(text, html, bot_id)
    if bare := len(parts) == 1:
        parts = patterns.anywhere.split(text)
    return Address(without_address(parts, bare=bare), True, len(parts) > 1, tuple(others))


def _pill_ids(html: str) -> list[str]:
    return [user for user, _ in _PILL.findall(html)] if html else []


def _label(mention: str) -> str:
    """A Markdown link reads as its label."""
    return mention.removeprefix("[").partition("](")[0]


def _split_at_pills(text: str, html: str, bot_id: str) -> list[str]:
    """In the plain body a pill is only its label. The same word elsewhere in it must stay."""
    parts, position, left = [], 0, MAX_PILLS
    for pill in _PILL.finditer(html):
        if left and unquote(pill[1]) == bot_id and (label := unescape(pill[2])):
            left -= 1
            between = html[position : pill.start()]
            skip = unescape(_TAG.sub("", between)).count(label) if between else 0
            *before, after = text.split(label, skip + 1)
            if len(before) > skip:
                parts += [label.join(before), label]
                text, position = after, pill.end()
    return [*parts, text]


class _Patterns(NamedTuple):
    anywhere: re.Pattern[str]  # The legacy push rules: the id or a name, as a whole word.
    explicit: re.Pattern[str]  # Forms that can only be a mention.


@lru_cache(maxsize=256)
def _patterns(bot_id: str, names: tuple[str | None, ...]) -> _Patterns:
    known = {localpart(bot_id), *names}
    name = "|".join(map(re.escape, sorted(filter(None, known), key=len, reverse=True)))
    id = re.escape(bot_id)
    # Not inside a longer word, an address, or the id of a namesake on another server.
    start, end = r"(?<![\w@/.:=-])", r"(?![\w@]|[.:-]\w)"
    in_url = "".join(f"(?:{re.escape(char)}|%{ord(char):02x})" for char in bot_id)
    link = rf"\[[^][\n]{{1,100}}\]\(https://matrix\.to/#/{in_url}(?:\?[^\s()]{{0,300}})?\)"
    return _Patterns(
        re.compile(rf"({link}|{start}(?:{id}|@?(?:{name})){end})", re.IGNORECASE),
        re.compile(rf"({link}|{start}(?:{id}|@(?:{name})){end})", re.IGNORECASE),
    )


def localpart(user_id: str) -> str:
    return user_id.removeprefix("@").partition(":")[0]


class RoomState(BaseModel):
    """The bot's standing in one room. Times are in milliseconds."""

    model_config = ConfigDict(defer_build=True)

    membership: str | None = None
    changed: int = 0  # When that last changed.
    # Messages from before this membership event are backlog.
    since: int = 0
    since_id: str = ""
    since_place: Place | None = None
    partner: str | None = None  # From an invite with is_direct, ours or theirs.
    partner_left: bool = False


class MatrixState(BaseModel):
    """What must survive a restart: a later sync does not repeat it."""

    model_config = ConfigDict(defer_build=True)

    direct: dict[str, str] = Field(default_factory=dict)  # m.direct, as room to user.
    rooms: dict[str, RoomState] = Field(default_factory=dict)

    def partner(self, room_id: str) -> str | None:
        """Whom a direct room is with. Having two members does not make a room direct."""
        room = self.rooms.get(room_id)
        return (room and room.partner) or self.direct.get(room_id)

    def room_with(self, user_id: str) -> str | None:
        """The newest direct room in which that user would see a message."""
        for room_id in reversed([*self.direct, *self.rooms]):
            if self.partner(room_id) == user_id:
                room = self.rooms.get(room_id)
                if not room or (room.membership == "join" and not room.partner_left):
                    return room_id
        return None

    def is_backlog(self, event: RoomEvent) -> bool:
        """Joining a room brings its recent past, with commands that were not meant for now."""
        then = event.unsigned.membership if event.unsigned else None
        if then not in (None, "join") and not (then == "invite" and self.partner(event.room_id)):
            return True
        if (room := self.rooms.get(event.room_id)) is None:
            return False
        # Each sender's server sets its own timestamps, so they decide only if nothing else can.
        if (place := event.timeline_place) is None:
            return event.origin_server_ts is not None and event.origin_server_ts < room.since
        start = room.since_place
        return (
            start is not None and start.timeline == place.timeline and place.number < start.number
        )

    def read_direct(self, event: RoomEvent) -> None:
        listed = Direct.read({"content": event.content}).content
        self.direct = {room: user for user, rooms in listed.items() for room in rooms if room}

    def read_own_membership(self, event: RoomEvent, member: Member) -> None:
        room, time = self._room(event.room_id), event.origin_server_ts
        if event.timeline_place is None and time is not None and time < room.changed:
            return
        if event.event_id and event.event_id == room.since_id:  # An old sync token repeats it.
            room.since_place = event.timeline_place or room.since_place
        unsigned = event.unsigned or Unsigned()
        before = unsigned.prev_content or Member(membership=room.membership)
        room.membership, room.changed = member.membership, time or room.changed
        if member.membership == "invite":
            room.partner, room.partner_left = event.sender if member.is_direct else None, False
        elif member.membership == "join":
            if before.membership == "join":  # A new display name or avatar.
                return
            if before.is_direct:
                room.partner = room.partner or unsigned.prev_sender or event.sender
            if before.membership == "invite" and self.partner(event.room_id):
                return  # People write their first direct message before the bot accepts.
        room.since = time or room.since
        room.since_id, room.since_place = event.event_id, event.timeline_place

    def read_other_membership(self, event: RoomEvent, member: Member) -> None:
        if event.state_key == self.partner(event.room_id):
            room = self._room(event.room_id)
            room.membership = room.membership or "join"
            room.partner_left = member.membership in ("leave", "ban")

    def _room(self, room_id: str) -> RoomState:
        if room_id not in self.rooms:
            if len(self.rooms) >= MAX_ROOMS:  # Anybody can send invites.
                outside = (id for id, room in self.rooms.items() if room.membership != "join")
                self.rooms.pop(next(outside, ""), None)
            self.rooms[room_id] = RoomState()
        return self.rooms[room_id]


class Memory:
    """Names and messages that save a call. Keys hold the room, so nothing crosses between rooms."""

    def __init__(self) -> None:
        self.room_names: Recent[str, str | None] = Recent(MAX_ROOMS)
        self.display_names: Recent[tuple[str, str], str | None] = Recent(MAX_NAMES)
        self.messages: Recent[tuple[str, str], Posted] = Recent(MAX_MESSAGES)
        self.redacted: Recent[tuple[str, str], bool] = Recent(MAX_MESSAGES)
        self.sent: Recent[tuple[str, str], bool] = Recent(MAX_SENT)  # Known before their echo.

    def keep(self, posted: Posted) -> None:
        event, relation = posted.event, posted.content.relation
        key = event.room_id, event.event_id
        if relation and relation.rel_type == "m.replace":
            key = event.room_id, relation.event_id or ""
            if key in self.messages:
                self.messages[key] = edited(self.messages[key], event)
        # A redelivery must not undo an edit or a redaction.
        elif key not in self.messages and key not in self.redacted:
            self.messages.put(key, posted)

    def redact(self, room: str, id: str) -> None:
        self.messages.pop((room, id), None)
        self.sent.pop((room, id), None)
        self.redacted.put((room, id), True)

    def forget_edit(self, room: str, id: str) -> str | None:
        """Drop the message whose text came from the edit `id`, and return that message's id."""
        for key, posted in self.messages.items():
            if posted.edit and posted.edit.event_id == id and key[0] == room:
                del self.messages[key]
                return posted.event.event_id
        return None


def edited(original: Posted, edit: RoomEvent) -> Posted:
    """A message after an edit. An edit that is late, broken or not its author's changes nothing."""
    latest = original.edit.origin_server_ts if original.edit else None
    is_late = (edit.origin_server_ts or 0) < (latest or 0)
    if may_edit(edit, original.event) and not is_late:
        with suppress(ValueError):
            posted = with_new_content(original.event, edit)
            posted.edit = edit
            return posted
    return original


def may_edit(edit: RoomEvent, original: RoomEvent) -> bool:
    """Servers pass on edits by anybody, and leave this check to each client."""
    return edit.sender == original.sender and edit.type == original.type


def with_new_content(event: RoomEvent, edit: RoomEvent) -> Posted:
    """`event` as an edit rewrites it. An edit's own `body` is only a fallback for old clients."""
    return Posted.of(structs.replace(event, content=edit.content.get("m.new_content")))
