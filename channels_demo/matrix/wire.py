"""The parts of Matrix's events, sync responses and errors that the adapter reads.

A homeserver checks an event's envelope but not its content, which any member can fill with
anything. So an optional field of the wrong shape counts as absent, and costs no message.
"""

from functools import lru_cache
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from msgspec import Meta, field

from channels_demo.toolkit.packaged import GoneError, Json
from channels_demo.toolkit.wire import Maybe, Spare, Wire, parsed
from kernel import NotDispatchedError, RateLimitedError, RefusedError

MAX_SYNC_BYTES = 32 * 1024 * 1024
MAX_EVENT_BYTES = 65_536
CLIENT = "/_matrix/client/v3"
HTML = "org.matrix.custom.html"
AUTOMATED = "org.matrix.msc1767.automated"  # MSC3955: a bot wrote this, whatever its msgtype.

# These are about the token, the account or the server, so the same message may be accepted later.
_MAY_PASS = (
    "M_UNKNOWN_TOKEN", "M_MISSING_TOKEN", "M_UNAUTHORIZED", "M_USER_DEACTIVATED", "M_USER_LOCKED",
    "M_USER_SUSPENDED", "M_CONSENT_NOT_GIVEN", "M_RESOURCE_LIMIT_EXCEEDED",
)  # fmt: skip

EventId = Annotated[str, Meta(pattern=r"^\$", max_length=255)]
Mxc = Annotated[str, Meta(pattern=r"^mxc://[\w.:\[\]-]+/[\w-]+\Z")]  # Never a stranger's web host.


class InReplyTo(Wire):
    event_id: EventId


class Relation(Wire):
    rel_type: Maybe[str] = None
    event_id: Maybe[EventId] = None
    in_reply_to: Maybe[InReplyTo] = field(default=None, name="m.in_reply_to")
    is_falling_back: Maybe[bool] = None


class Mentions(Wire):
    user_ids: Maybe[list[Any]] = None


class FileInfo(Wire):
    mimetype: Maybe[str] = None


class Content(Wire):
    """The content of a message or a sticker."""

    body: str
    msgtype: Maybe[str] = None
    formatted_body: Maybe[str] = None
    relation: Maybe[Relation] = field(default=None, name="m.relates_to")
    mentions: Maybe[Mentions] = field(default=None, name="m.mentions")
    filename: Maybe[str] = None
    url: Maybe[Mxc] = None
    info: Maybe[FileInfo] = None
    geo_uri: Maybe[str] = None


class Member(Wire):
    """The content of m.room.member."""

    membership: Maybe[str] = None
    displayname: Maybe[str] = None
    is_direct: Maybe[bool] = None


class Unsigned(Wire):
    """What our own homeserver adds to an event."""

    membership: Maybe[str] = None  # The bot's, when the event was sent.
    prev_content: Maybe[Member] = None
    prev_sender: Maybe[str] = None
    relations: Maybe[Json] = field(default=None, name="m.relations")


class Place(NamedTuple):
    """Where an event stood in a sync response, which is the order that our homeserver gives."""

    timeline: str  # The id of that timeline's last event.
    number: int


class RoomEvent(Wire):
    """Any event. Account data has only a type and a content; an invite's state has no ids."""

    type: str
    content: Json
    event_id: str = ""
    room_id: str = ""
    sender: str = ""
    origin_server_ts: Maybe[Annotated[int, Meta(ge=0, lt=2**53)]] = None
    state_key: str | None = None
    redacts: Maybe[str] = None
    unsigned: Maybe[Unsigned] = None
    timeline_place: Maybe[Place] = None  # Not Matrix's: `sync_events` adds it.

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


class Direct(Wire):
    """The m.direct account data: each user's direct rooms."""

    content: dict[str, Spare[list[Spare[str]]]]


class _Section(Wire):
    events: tuple[Spare[Json], ...] = ()


class _SyncRoom(Wire):
    timeline: Spare[_Section] = _Section()
    state: Spare[_Section] = _Section()
    invite_state: Spare[_Section] = _Section()


class _SyncRooms(Wire):
    invite: dict[str, _SyncRoom] = field(default_factory=dict)
    join: dict[str, _SyncRoom] = field(default_factory=dict)
    leave: dict[str, _SyncRoom] = field(default_factory=dict)


class _Sync(Wire):
    account_data: Spare[_Section] = _Section()
    rooms: _SyncRooms = _SyncRooms()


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
    events = list(sync.account_data.events)
    for rooms in (sync.rooms.invite, sync.rooms.join, sync.rooms.leave):
        for room_id, room in rooms.items():
            if room.invite_state.events:
                events += _stripped(room.invite_state.events, room_id)
            state, timeline = room.state.events, room.timeline.events
            if not (ordered := state + timeline):
                continue
            last = str(ordered[-1].get("event_id"))
            for number, event in enumerate(ordered):  # These are copies, not the caller's.
                event["timeline_place"] = [last, number]
                event["room_id"] = room_id
            events += state
            events += sorted(timeline, key=_is_no_membership) if len(timeline) > 1 else timeline
    return events


def _is_no_membership(event: Json) -> bool:
    return event.get("type") != "m.room.member"


def _stripped(events: tuple[Json, ...], room_id: str) -> list[Json]:
    """An invite's preview is the inviter's own word, unsigned. It may not pose as a timeline."""
    return [
        {name: event[name] for name in ("type", "state_key", "sender", "content") if name in event}
        | {"room_id": room_id}
        for event in events
        if isinstance(event.get("state_key"), str)
    ]


@lru_cache(maxsize=4096)
def segment(id: str) -> str:
    """An id as one segment of a path. Old event ids hold slashes."""
    return quote(id, safe="")


class MatrixError(Exception):
    """The homeserver's answer does not say whether it did what was asked."""


class _Failure(Wire):
    errcode: Maybe[str] = None
    error: Maybe[str] = None
    status: Maybe[int] = None  # Not Matrix's: the transport adds the HTTP status.
    retry_after: Maybe[Annotated[float, Meta(ge=0)]] = None
    retry_after_ms: Maybe[Annotated[float, Meta(ge=0)]] = None  # Deprecated, and still common.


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
        raise MatrixError(problem)
    if failure.errcode in _MAY_PASS:
        raise NotDispatchedError(problem)
    if failure.errcode == "M_NOT_FOUND":
        raise GoneError(problem)
    raise RefusedError(problem)
