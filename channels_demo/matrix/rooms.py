"""What only earlier events can tell of a room: is it direct, since when is the bot in it, and
which room did it replace."""

from pydantic import BaseModel, ConfigDict, Field

from channels_demo.matrix.wire import Direct, Member, Place, RoomEvent, Unsigned

MAX_ROOMS = 10_000  # Past this, rooms that the bot is not in are forgotten.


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
    predecessor: str | None = None  # What its m.room.create claims.
    successor: str | None = None  # What its m.room.tombstone claims.

    @property
    def is_forgettable(self) -> bool:
        return self.membership != "join" and not self.successor


class MatrixState(BaseModel):
    """What must survive a restart: a later sync does not repeat it."""

    model_config = ConfigDict(defer_build=True)

    direct: dict[str, str] = Field(default_factory=dict)  # m.direct, as room to user.
    rooms: dict[str, RoomState] = Field(default_factory=dict)

    def learn(self, event: RoomEvent, bot_id: str) -> None:
        match event.type, event.state_key, event.content:
            case "m.direct", None, _ if not event.sender:  # With one, a member made it up.
                self._read_direct(event)
            case "m.room.member", str(user), _ if event.room_id and user == bot_id:
                self._read_own_membership(event, Member.read(event.content))
            case "m.room.member", str(user), _ if user == self.partner(event.room_id):
                self._read_partners_membership(event, Member.read(event.content))
            # An event without an id is from an invite's preview, which its sender makes up.
            case "m.room.create", "", {"predecessor": {"room_id": str(old)}} if event.event_id:
                self._room(event.room_id).predecessor = old
            case "m.room.tombstone", "", {"replacement_room": str(new)} if event.event_id:
                self._room(event.room_id).successor = new

    def lineage(self, room_id: str) -> list[str]:
        """A room, then those that it replaced. Either side can claim an upgrade, so both must."""
        line = [room_id]
        while (room := self.rooms.get(line[-1])) and (old := room.predecessor) and old not in line:
            if old not in self.rooms or self.rooms[old].successor != line[-1]:
                break
            line.append(old)
        return line

    def partner(self, room_id: str) -> str | None:
        """Whom a direct room is with. Having two members does not make a room direct."""
        for id in self.lineage(room_id):
            room = self.rooms.get(id)
            if partner := (room and room.partner) or self.direct.get(id):
                return partner
        return None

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
        if self._has_followed(event.room_id):
            return False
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

    def _has_followed(self, room_id: str) -> bool:
        """The bot came along in an upgrade and has not left, so all that is said here is news."""
        return len(self.lineage(room_id)) > 1 and not self.rooms[room_id].since_id

    def _read_direct(self, event: RoomEvent) -> None:
        listed = Direct.read({"content": event.content}).content
        self.direct = {room: user for user, rooms in listed.items() for room in rooms if room}

    def _read_own_membership(self, event: RoomEvent, member: Member) -> None:
        room = self._room(event.room_id)
        time = event.origin_server_ts
        if event.timeline_place is None and time is not None and time < room.changed:
            return
        if event.event_id and event.event_id == room.since_id:  # An old sync token repeats it.
            room.since_place = event.timeline_place or room.since_place
        unsigned = event.unsigned or Unsigned()
        before = unsigned.prev_content or Member(membership=room.membership)
        room.membership = member.membership
        room.changed = time or room.changed
        if member.membership == "invite":
            room.partner = event.sender if member.is_direct else None
            room.partner_left = False
        elif member.membership == "join":
            if before.membership == "join":  # A new display name or avatar.
                return
            if before.is_direct:
                room.partner = room.partner or unsigned.prev_sender or event.sender
            if before.membership == "invite" and self.partner(event.room_id):
                return  # People write their first direct message before the bot accepts.
        if member.membership in ("invite", "join") and self._has_followed(event.room_id):
            return
        room.since = time or room.since
        room.since_id = event.event_id
        room.since_place = event.timeline_place

    def _read_partners_membership(self, event: RoomEvent, member: Member) -> None:
        room = self._room(event.room_id)
        room.membership = room.membership or "join"
        room.partner_left = member.membership in ("leave", "ban")

    def _room(self, room_id: str) -> RoomState:
        if room_id not in self.rooms:
            if len(self.rooms) >= MAX_ROOMS:  # Anybody can send invites.
                outside = (id for id, room in self.rooms.items() if room.is_forgettable)
                self.rooms.pop(next(outside, ""), None)
            self.rooms[room_id] = RoomState()
        return self.rooms[room_id]
