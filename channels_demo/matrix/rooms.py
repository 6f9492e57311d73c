"""What the adapter learns from events, because no single Matrix message says it."""

from collections import OrderedDict
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field

from channels_demo.matrix.messages import Posted
from channels_demo.matrix.wire import Direct, Member, RoomEvent, Unsigned

MAX_ROOMS = 10_000  # Past this, rooms that the bot is not in are forgotten.
MAX_NAMES = 20_000
MAX_MESSAGES = 1_000

K = TypeVar("K")
V = TypeVar("V")


class RoomState(BaseModel):
    """The bot's standing in one room. Times are in milliseconds."""

    model_config = ConfigDict(defer_build=True)

    membership: str | None = None
    changed: int = 0  # When that last changed.
    since: int = 0  # Older messages are backlog.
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
        room, time = self.rooms.get(event.room_id), event.origin_server_ts
        return room is not None and time is not None and time < room.since

    def read_direct(self, event: RoomEvent) -> None:
        listed = Direct(content=event.content).content
        self.direct = {room: user for user, rooms in listed.items() for room in rooms or () if room}

    def read_own_membership(self, event: RoomEvent, member: Member) -> None:
        room, time = self._room(event.room_id), event.origin_server_ts
        if time is not None and time < room.changed:
            return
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


class Recent(OrderedDict[K, V]):
    """Keeps what was put in last."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self.limit:
            self.popitem(last=False)


class Memory:
    """Names and messages that save a call. Keys hold the room, so nothing crosses between rooms."""

    def __init__(self) -> None:
        self.room_names: Recent[str, str | None] = Recent(MAX_ROOMS)
        self.display_names: Recent[tuple[str, str], str | None] = Recent(MAX_NAMES)
        self.messages: Recent[tuple[str, str], Posted] = Recent(MAX_MESSAGES)
        self.redacted: Recent[tuple[str, str], bool] = Recent(MAX_MESSAGES)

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

    def redact(self, event: RoomEvent) -> None:
        key = event.room_id, str(event.redacts or event.content.get("redacts"))  # Moved in v11.
        self.messages.pop(key, None)
        self.redacted.put(key, True)


def edited(original: Posted, edit: RoomEvent) -> Posted:
    """A message after an edit. Servers pass on edits by anybody; only the author's count."""
    if edit.sender == original.event.sender:
        with suppress(ValueError):
            content = edit.content.get("m.new_content")
            return Posted.of(original.event.model_copy(update={"content": content}))
    return original
