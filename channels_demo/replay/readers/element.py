"""Element's JSON export of one room. Its messages are Matrix events already."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from channels_demo.replay.files import File
from channels_demo.replay.readers.base import (
    ODD_SHAPE,
    UNREADABLE,
    Entry,
    Participant,
    Reader,
    Skipped,
    seconds,
)
from channels_demo.toolkit.packaged import Json

THREAD_REPLIES = 50
_MARKS = {"room_name", "exported_by"}
NOT_DECRYPTED = "that Element could not decrypt"


def is_export(document: Any) -> bool:
    return isinstance(document, dict) and "messages" in document and bool(_MARKS & {*document})


class ElementExport(Reader):
    kind, platform = "an Element export", "matrix"

    def __init__(self, file: File, document: Json) -> None:
        if not isinstance(document["messages"], list):
            raise file.error("its messages are not as Element writes them; export again")
        self.name, self.room_name = file.name, str(document.get("room_name") or file.path.stem)
        numbered = enumerate(document["messages"], 1)
        self.messages = sorted((_time(event), n, event) for n, event in numbered)
        self.events = [event for _, _, event in self.messages if isinstance(event, dict)]
        # Events that Element got from a sync have no room id.
        ids = (event["room_id"] for event in self.events if event.get("room_id"))
        self.made_up_id = f"!{self.room_name}:export"
        self.room_id = str(next(ids, self.made_up_id))
        self.names: dict[str, str | None] = {}
        self.direct: list[str] = []  # The two people, if the room began as a direct one.
        for event in self.events:
            with suppress(*ODD_SHAPE):
                self.names.setdefault(event["sender"].strip(), None)
                if event["type"] == "m.room.member":
                    self._read_member(event)

    def _read_member(self, event: Json) -> None:
        who, content = event["state_key"].strip(), event["content"]
        name = content.get("displayname")
        self.names[who] = name if isinstance(name, str) else self.names.get(who)
        if content.get("is_direct") is True and content.get("membership") == "invite":
            self.direct = [event["sender"], who]

    def people(self) -> Iterator[Participant]:
        return (Participant(id, name, id[1:].partition(":")[0]) for id, name in self.names.items())

    def count(self) -> int:
        return len(self.messages)

    def notes(self, bot: Participant) -> list[str]:
        note = f"{self.name} has no room id, so a policy must call the room {self.room_id}."
        return [note] if self.room_id == self.made_up_id else []

    def setup(self, bot: Participant) -> list[Any]:
        name = {"type": "m.room.name", "state_key": "", "content": {"name": self.room_name}}
        events: list[Json] = [name | {"room_id": self.room_id}]
        if bot.id in self.direct:  # An invite that the bot sent does not tell the adapter.
            rooms = {who: [self.room_id] for who in self.direct if who != bot.id}
            events.append({"type": "m.direct", "content": rooms})
        return events

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        earlier: dict[str, Json] = {}  # As exported: a copy of each would double the memory.
        threads: defaultdict[str, list[Json]] = defaultdict(list)
        answer = partial(self._answer, earlier, threads)
        for time, number, exported in self.messages:
            position = f"{self.name}, item {number}"
            try:
                event = self._event(exported)
                if event["content"].get("msgtype") == "m.bad.encrypted":
                    yield Skipped(position, NOT_DECRYPTED)
                    continue
                sender = self.names.get(event["sender"]) or event["sender"].strip()
                earlier[event["event_id"]] = exported
            except ODD_SHAPE:
                yield Skipped(position, UNREADABLE)
                continue
            if relation := event["content"].get("m.relates_to"):
                with suppress(*ODD_SHAPE):
                    if relation["rel_type"] == "m.thread":
                        threads[relation["event_id"]].append(exported)
            yield Entry(event, position, time or None, self.room_name, sender, answer)

    def _event(self, exported: Json) -> Json:
        event = {"content": {}, **exported.get("decrypted", exported), "room_id": self.room_id}
        # `membership` is that of whoever exported, and would make the bot take this for backlog.
        unsigned = {k: v for k, v in (event.get("unsigned") or {}).items() if k != "membership"}
        return event | {"unsigned": unsigned}

    def _answer(
        self, earlier: dict[str, Json], threads: dict[str, list[Json]], method: str
    ) -> Json | None:
        """What a homeserver would say when asked for a quoted message or a thread's past."""
        if not method.startswith("GET "):
            return None
        match [unquote(segment) for segment in method.partition("?")[0].split("/")]:
            case [*_, "event", id] if id in earlier:
                return self._event(earlier[id])
            case [*_, "relations", root, "m.thread"]:
                latest = threads.get(root, [])[: -THREAD_REPLIES - 1 : -1]
                return {"chunk": [self._event(each) for each in latest]}
        return None


def _time(event: Any) -> float:
    try:
        return seconds(event.get("decrypted", event)["origin_server_ts"], 1000)
    except ODD_SHAPE:
        return 0
