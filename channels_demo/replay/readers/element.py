"""One Matrix room's past, as Element exports it or a homeserver returns it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from channels_demo.replay.files import File
from channels_demo.replay.readers.base import (
    ODD_SHAPE,
    UNREADABLE,
    Entry,
    Participant,
    Reader,
    Skipped,
    is_in_seconds,
    numbered,
    seconds,
    thread_notes,
)
from channels_demo.toolkit.scene import Json

_MARKS = {"room_name", "exported_by"}
NOT_DECRYPTED = "that Element could not decrypt"


def is_export(document: Any) -> bool:
    return isinstance(document, dict) and "messages" in document and bool(_MARKS & {*document})


def read_export(file: File, document: Json) -> Reader:
    if not isinstance(document["messages"], list):
        raise file.error("its messages are not as Element writes them; export again")
    name = str(document.get("room_name") or file.path.stem)
    return MatrixRoom("an Element export", name, numbered(file.name, document["messages"]))


class MatrixRoom(Reader):
    """`messages` are events with their positions, and `state` is what came before them."""

    platform = "matrix"

    def __init__(
        self, kind: str, name: str, messages: Iterable[tuple[str, Any]], state: Sequence[Any] = ()
    ) -> None:
        self.kind = kind
        self.room_name = name
        self.messages = sorted(messages, key=lambda message: time_of(message[1]))
        self.total = len(self.messages)
        self.events = [event for _, event in self.messages if isinstance(event, dict)]
        self.state = [event for event in state if isinstance(event, dict)]
        # Events that Element got from a sync have no room id.
        ids = (event["room_id"] for event in self.events if event.get("room_id"))
        self.made_up_id = f"!{name}:export"
        self.room_id = str(next(ids, self.made_up_id))
        self.names: dict[str, str | None] = {}
        self.direct: list[str] = []  # The two people, if the room began as a direct one.
        for event in self.state + self.events:
            with suppress(*ODD_SHAPE):
                self.names.setdefault(event["sender"].strip(), None)
                if event["type"] == "m.room.member":
                    self._read_member(event)

    def _read_member(self, event: Json) -> None:
        who = event["state_key"].strip()
        content = event["content"]
        name = content.get("displayname")
        self.names[who] = name if isinstance(name, str) else self.names.get(who)
        if content.get("is_direct") is True and content.get("membership") == "invite":
            self.direct = [event["sender"], who]

    def people(self) -> Iterator[Participant]:
        return (Participant(id, name, id[1:].partition(":")[0]) for id, name in self.names.items())

    def notes(self, bot: Participant) -> list[str]:
        replies = Counter(filter(None, map(_thread_of, self.events)))
        promised = {str(event.get("event_id")): _reply_count(event) for event in self.events}
        rootless = len(replies.keys() - promised.keys())
        incomplete = sum(replies[id] < count for id, count in promised.items())
        notes = thread_notes(f"The room {self.room_name}", rootless, incomplete)
        if self.events and self.room_id == self.made_up_id:
            notes.append(f"No event has the room's id, so a policy must call it {self.room_id}.")
        if any(is_in_seconds(event.get("origin_server_ts")) for event in self.events):
            unit = "times too small for Matrix's milliseconds; they are read as seconds"
            notes.append(f"The room {self.room_name} has {unit}.")
        return notes

    def setup(self, bot: Participant) -> list[Any]:
        name: Json = {"type": "m.room.name", "state_key": "", "content": {"name": self.room_name}}
        # The bot's own membership would make it take older messages for backlog.
        others = (event for event in self.state if event.get("state_key") != bot.id)
        events = [event | {"room_id": self.room_id} for event in (name, *others)]
        if bot.id in self.direct:  # An invite that the bot sent does not tell the adapter.
            rooms = {who: [self.room_id] for who in self.direct if who != bot.id}
            events.append({"type": "m.direct", "content": rooms})
        return events

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        for position, exported in self.messages:
            try:
                event = self._event(exported)
                if event["content"].get("msgtype") == "m.bad.encrypted":
                    yield Skipped(position, NOT_DECRYPTED)
                    continue
                sender = self.names.get(event["sender"]) or event["sender"].strip()
            except ODD_SHAPE:
                yield Skipped(position, UNREADABLE)
                continue
            yield Entry(event, position, time_of(exported) or None, self.room_name, sender)

    def _event(self, exported: Json) -> Json:
        event = {"content": {}, **exported.get("decrypted", exported), "room_id": self.room_id}
        if not isinstance(event["event_id"], str):
            raise TypeError("not an event id")
        if is_in_seconds(event.get("origin_server_ts")):
            event["origin_server_ts"] = round(time_of(event) * 1000)
        # `membership` is that of whoever exported, and would make the bot take this for backlog.
        unsigned = {k: v for k, v in (event.get("unsigned") or {}).items() if k != "membership"}
        return event | {"unsigned": unsigned}


def _thread_of(event: Json) -> str | None:
    with suppress(*ODD_SHAPE):
        relation = event.get("decrypted", event)["content"]["m.relates_to"]
        return str(relation["event_id"]) if relation["rel_type"] == "m.thread" else None
    return None


def _reply_count(event: Json) -> int:
    """How many replies the server had for a thread's first message."""
    with suppress(*ODD_SHAPE):
        return int(event["unsigned"]["m.relations"]["m.thread"]["count"])
    return 0


def time_of(event: Any) -> float:
    """In seconds, or 0 if it has none."""
    try:
        time = event.get("decrypted", event)["origin_server_ts"]
        return seconds(time, 1 if is_in_seconds(time) else 1000)
    except ODD_SHAPE:
        return 0
