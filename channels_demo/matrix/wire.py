"""The parts of Matrix's events, sync responses and errors that the adapter reads.

A homeserver checks an event's envelope but not its content, which any member can fill with
anything. So an optional field of the wrong shape counts as absent, and costs no message.
"""

from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeAlias
from urllib.parse import quote

from pydantic import BeforeValidator, Field

from channels_demo.toolkit.api import GoneError, InDoubtError, Json
from channels_demo.toolkit.events import LIFECYCLE, NOTICE, REACTION, UNKNOWN
from channels_demo.toolkit.parsing import Maybe, Spare, Wire, at, parsed
from kernel import EventClass, Media, NotDispatchedError, RateLimitedError, RefusedError

MAX_SYNC_BYTES = 32 * 1024 * 1024
MAX_EVENT_BYTES = 65_536
CLIENT = "/_matrix/client/v3"
ENCRYPTED = "m.room.encrypted"
KEY_TYPE = "signed_curve25519"
ONE_TIME_KEYS = 50
MEGOLM = "m.megolm.v1.aes-sha2"
HTML = "org.matrix.custom.html"
EXTENSIBLE = "org.matrix.msc1767"  # The proposal for newer events, whose names clients still send.
AUTOMATED = f"{EXTENSIBLE}.automated"  # MSC3955: a bot wrote this, whatever its msgtype.
POLL = "org.matrix.msc3381.poll"  # Clients still send polls under the proposal's name.

MESSAGE_TYPES = {
    "m.room.message", "m.message", "m.sticker", "m.poll.start", f"{POLL}.start", "m.reaction",
    ENCRYPTED,
}  # fmt: skip
BY_TYPE = {
    **dict.fromkeys(("m.poll.response", f"{POLL}.response"), REACTION),
    **dict.fromkeys(("m.direct", "m.room.redaction", "m.typing", "m.receipt"), LIFECYCLE),
    **dict.fromkeys(MESSAGE_TYPES, LIFECYCLE),  # What is left of a redacted message.
}
BY_MSGTYPE: dict[str | None, EventClass] = {
    "m.notice": NOTICE,
    "m.server_notice": NOTICE,
    "m.key.verification.request": UNKNOWN,
}
_FIRST = ("m.room.create", "m.room.member")
# These are about the token, the account or the server, so the same message may be accepted later.
_MAY_PASS = (
    "M_UNKNOWN_TOKEN", "M_MISSING_TOKEN", "M_UNAUTHORIZED", "M_USER_DEACTIVATED", "M_USER_LOCKED",
    "M_USER_SUSPENDED", "M_CONSENT_NOT_GIVEN", "M_RESOURCE_LIMIT_EXCEEDED",
)  # fmt: skip


def _plain_text(value: Any) -> Any:
    """Newer events give a text in several forms, as a list. The plain one is taken."""
    if isinstance(value, list):
        forms = [each for each in value if isinstance(each, dict)]
        plain = [form for form in forms if form.get("mimetype") != "text/html"]
        return next((form.get("body") for form in plain or forms), None)
    return value


EventId = Annotated[str, Field(pattern=r"^\$", max_length=255)]
Mxc = Annotated[str, Field(pattern=r"^mxc://[\w.:\[\]-]+/[\w-]+$")]  # Never a stranger's web host.
Text = Annotated[str, BeforeValidator(_plain_text)]


class Relation(Wire):
    rel_type: Maybe[str] = None
    event_id: Maybe[EventId] = None
    in_reply_to: Maybe[EventId] = at("m.in_reply_to/event_id")
    is_falling_back: Maybe[bool] = None
    key: Maybe[str] = None  # A reaction's emoji.

    @property
    def thread_id(self) -> str | None:
        return self.event_id if self.rel_type == "m.thread" else None

    @property
    def reply_to(self) -> str | None:
        """Every thread message poses as a reply, for clients that know no threads."""
        return None if self.thread_id and self.is_falling_back else self.in_reply_to


class Mentions(Wire):
    user_ids: Maybe[list[Spare[str]]] = None


class EncryptedFile(Wire):
    url: Mxc
    key: Annotated[str, Field(repr=False)] = at("key/k", default=...)
    iv: str
    sha256: str = at("hashes/sha256", default=...)


class EncryptedMedia(Media):
    """An attachment with the keys to it, which are never printed or passed on."""

    file: EncryptedFile = Field(repr=False, exclude=True)


class Words(Wire):
    body: Maybe[Text] = at("body", "m.text", f"{EXTENSIBLE}.text", f"{EXTENSIBLE}.message")


class Poll(Wire):
    question: Words
    answers: list[Spare[Words]]


class Attachment(Words):
    """A file in a gallery, or the file of a message."""

    itemtype: Maybe[str] = None
    filename: Maybe[str] = None
    url: Maybe[Mxc] = None
    file: Maybe[EncryptedFile] = None
    mimetype: Maybe[str] = at("info/mimetype")


class Content(Attachment):
    """The content of any kind of message."""

    msgtype: Maybe[str] = None
    format: Maybe[str] = None
    formatted_body: Maybe[str] = None
    relation: Maybe[Relation] = at("m.relates_to")
    mentions: Maybe[Mentions] = at("m.mentions")
    geo_uri: Maybe[str] = at("geo_uri", "org.matrix.msc3488.location/uri")
    poll: Maybe[Poll] = at("m.poll", f"{POLL}.start")
    gallery: Maybe[list[Spare[Attachment]]] = at("itemtypes")
    session_id: Maybe[str] = None  # The key that an encrypted message needs.


class Member(Wire):
    """The content of m.room.member."""

    membership: Maybe[str] = None
    displayname: Maybe[str] = None
    is_direct: Maybe[bool] = None


class Direct(Wire):
    """The m.direct account data: each user's direct rooms."""

    content: dict[str, Spare[list[Spare[str]]]]


class Unsigned(Wire):
    """What our own homeserver adds to an event."""

    membership: Maybe[str] = None  # The bot's, when the event was sent.
    prev_content: Maybe[Member] = None
    prev_sender: Maybe[str] = None
    relations: Maybe[Json] = at("m.relations")


class Place(NamedTuple):
    """Where an event stood in a sync response, which is the order that our homeserver gives."""

    timeline: str  # The id of that timeline's last event.
    number: int


class Origin(NamedTuple):
    """What an edit must share with its message."""

    sender: str
    type: str


class RoomEvent(Wire):
    """Any event. Account data has only a type and a content; an invite's state has no ids."""

    type: str
    content: Json = Field(repr=False)
    event_id: str = ""
    room_id: str = ""
    sender: str = ""
    origin_server_ts: Maybe[Annotated[int, Field(ge=0, lt=2**53)]] = None
    state_key: str | None = None
    redacts: Maybe[str] = None
    unsigned: Maybe[Unsigned] = None
    timeline_place: Maybe[Place] = None  # Not Matrix's: `sync_events` adds it.

    @property
    def origin(self) -> Origin:
        return Origin(self.sender, self.type)

    @property
    def is_message(self) -> bool:
        """A redacted message has no content, and state is no message whatever its type."""
        return self.type in MESSAGE_TYPES and self.state_key is None and bool(self.content)

    @property
    def deletes(self) -> str | None:
        """The event that a redaction removes. A homeserver withholds one that it does not honour.

        Version 11 moved the id into the content. Before it, any member could write one there.
        """
        if self.type != "m.room.redaction" or self.state_key is not None:
            return None
        id = self.redacts or self.content.get("redacts")
        return id if isinstance(id, str) else None


def read_event(raw: bytes | str | Json) -> RoomEvent:
    try:
        return RoomEvent.read(raw)
    except ValueError:
        if isinstance(fields := parsed(raw), dict) and fields.keys() & {"rooms", "next_batch"}:
            raise ValueError("a whole sync response; run each of sync_events(response)") from None
        raise


_Events: TypeAlias = Maybe[list[Spare[Json]]]


class _SyncRoom(Wire):
    timeline: _Events = at("timeline/events")
    state: _Events = at("state/events")
    invite_state: _Events = at("invite_state/events")


class _SyncRooms(Wire):
    invite: dict[str, _SyncRoom] = Field(default_factory=dict)
    join: dict[str, _SyncRoom] = Field(default_factory=dict)
    leave: dict[str, _SyncRoom] = Field(default_factory=dict)


class _Sync(Wire):
    account_data: _Events = at("account_data/events")
    rooms: _SyncRooms = Field(default_factory=_SyncRooms)


def sync_events(response: bytes | Json) -> list[Json]:
    """A /sync response as single events, each room's with its `room_id` and `timeline_place`.

    Account data comes first, then invites, then each room's state and timeline. A timeline's
    membership changes are moved to its front: a message can be known to be older than the bot's
    join only if that join has been seen. Typing, receipts and presence are left out.
    """
    if isinstance(response, bytes) and len(response) > MAX_SYNC_BYTES:
        raise ValueError("a Matrix sync response may have at most 32 MiB; sync with a filter")
    try:
        sync = _Sync.read(response)
    except ValueError as error:
        raise ValueError(f"not a Matrix sync response: {error}") from None
    events = sync.account_data or []
    for rooms in (sync.rooms.invite, sync.rooms.join, sync.rooms.leave):
        for room_id, room in rooms.items():
            events += _stripped(room.invite_state or [], room_id)
            state = room.state or []
            timeline = room.timeline or []
            if not (ordered := state + timeline):
                continue
            last = str(ordered[-1].get("event_id"))
            for number, event in enumerate(ordered):  # These are copies, not the caller's.
                event["timeline_place"] = [last, number]
                event["room_id"] = room_id
            events += state
            events += sorted(timeline, key=lambda event: event.get("type") not in _FIRST)
    return events


def _stripped(events: list[Json], room_id: str) -> list[Json]:
    """An invite's preview is the inviter's own word, unsigned. It may not pose as a timeline."""
    return [
        {name: event[name] for name in ("type", "state_key", "sender", "content") if name in event}
        | {"room_id": room_id}
        for event in events
        if isinstance(event.get("state_key"), str)
    ]


def state_events(events: list[Json], type: str) -> list[Json]:
    """Rooms' real state of one type. An invite's preview has no event ids."""
    return [
        each
        for each in events
        if each.get("type") == type and each.get("state_key") == "" and "event_id" in each
    ]


def missing_keys(sync: Json) -> tuple[int, bool]:
    """How many one-time keys the server should get from us, and whether a fallback key too."""
    left = sync.get("device_one_time_keys_count", {KEY_TYPE: ONE_TIME_KEYS}).get(KEY_TYPE, 0)
    has_fallback = KEY_TYPE in sync.get("device_unused_fallback_key_types", [KEY_TYPE])
    return ONE_TIME_KEYS - left if left < ONE_TIME_KEYS // 2 else 0, not has_fallback


@lru_cache(maxsize=4096)
def segment(id: str) -> str:
    """An id as one segment of a path. Old event ids hold slashes."""
    return quote(id, safe="")


def room_path(room_id: str) -> str:
    return f"{CLIENT}/rooms/{segment(room_id)}"


def localpart(user_id: str) -> str:
    return user_id.removeprefix("@").partition(":")[0]


class _Failure(Wire):
    errcode: Maybe[str] = None
    error: Maybe[str] = None
    status: Maybe[int] = None  # Not Matrix's: the transport adds the HTTP status.
    retry_after: Maybe[Annotated[float, Field(ge=0)]] = None
    retry_after_ms: Maybe[Annotated[float, Field(ge=0)]] = None  # Deprecated, and still common.


def check(response: Json) -> Json:
    """A good response, or the error that says whether a repeat is safe."""
    if "errcode" not in response and "retry_after" not in response:
        return response
    failure = _Failure.read(response)
    if failure.errcode == "M_LIMIT_EXCEEDED":
        raise RateLimitedError(failure.retry_after or (failure.retry_after_ms or 1000) / 1000)
    problem = f"{failure.errcode}: {failure.error}"
    # Synapse gives M_UNKNOWN for a crash half-way through, and with 400 for a bad request.
    if failure.errcode in (None, "M_UNKNOWN") and failure.status != 400:
        raise InDoubtError(problem)
    if failure.errcode in _MAY_PASS:
        raise NotDispatchedError(problem)
    if failure.errcode == "M_NOT_FOUND":
        raise GoneError(problem)
    raise RefusedError(problem)
