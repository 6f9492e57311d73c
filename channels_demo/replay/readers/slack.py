"""A Slack workspace export: lists of users and rooms, and a folder per room with a file per day."""

import heapq
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from unicodedata import normalize

from channels_demo.replay.files import File
from channels_demo.replay.readers.base import (
    NOT_A_MEMBER,
    ODD_SHAPE,
    UNREADABLE,
    Entry,
    Participant,
    Reader,
    Skipped,
    numbered,
    seconds,
    thread_notes,
)
from channels_demo.toolkit.scene import Json

ROOM_LISTS = {"channels": "channel", "groups": "group", "dms": "im", "mpims": "mpim"}
USER_LISTS = ("users", "org_users")
LABEL = "GENERATED.txt"  # Marks a workspace that `generate_workspace` made up.
RECENT_MESSAGES = 20_000  # Threads, or messages that may yet start one, kept to answer look-ups.
THREAD_REPLIES = 50
MADE_UP = "C-"  # The adapter tells a room's kind by the first letter of its id.
_DAY = re.compile(r"\d{4}-\d\d-\d\d\.json", re.IGNORECASE)


class Room(NamedTuple):
    id: str
    type: str
    label: str
    members: tuple[str, ...] = ()  # Of a direct conversation. The bot is let into any channel.


class Day(NamedTuple):
    """A file of an export, or a page of a saved response."""

    start: float
    room: Room
    load: Callable[[], list[tuple[str, Any]]]  # Its messages, with their positions.


def is_export(files: list[File]) -> bool:
    has_days = any(_DAY.fullmatch(file.path.name) for file in files)
    lists = {file.path.stem.lower() for file in files} & {*ROOM_LISTS, *USER_LISTS}
    return len(lists) > 1 or (has_days and bool(lists))


def is_part_of_export(file: File, document: Any) -> bool:
    """A day's messages do not name their channel, so alone they cannot be replayed."""
    first = document[0] if isinstance(document, list) and document else None
    if not isinstance(first, dict):
        return False
    if file.path.stem.lower() in (*ROOM_LISTS, *USER_LISTS):
        return "id" in first
    return all(
        isinstance(each, dict) and "ts" in each and "channel" not in each for each in document
    )


class SlackMessages(Reader):
    """Messages that do not name their room, added a day or a page at a time."""

    platform = "slack"

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.team: str | None = None
        self.users: dict[str, Participant] = {}
        self.listed: dict[str, Participant] = {}  # Of these it is known whether they are bots.
        self.days: list[Day] = []
        self.total = 0
        self._promised: dict[tuple[str, str], int] = {}  # The replies that each root says it has.
        self._replies: Counter[tuple[str, str]] = Counter()

    def add(self, room: Room, load: Callable[[], list[tuple[str, Any]]]) -> None:
        """Reads the messages once, so that a damaged file is found before anything runs."""
        messages = [message for _, message in load()]
        self.total += len(messages)
        for message in messages:
            with suppress(*ODD_SHAPE):
                self._note_thread(room, message)
                self._note_author(message)
        start = min(filter(None, map(_time, messages)), default=0)
        self.days.append(Day(start, room, load))

    def notes(self, bot: Participant) -> list[str]:
        rootless = self._replies.keys() - self._promised.keys()
        for day in self.days if rootless else ():  # A root does not always say that it is one.
            messages = (each for _, each in day.load() if isinstance(each, dict))
            rootless.difference_update((day.room.id, str(each.get("ts"))) for each in messages)
        incomplete = sum(self._replies[root] < count for root, count in self._promised.items())
        notes = thread_notes("This Slack history", len(rootless), incomplete)
        for room in sorted({day.room for day in self.days if day.room.id.startswith(MADE_UP)}):
            notes.append(
                f"Nothing gives the id of {room.label}, so a policy must call it {room.id}."
            )
        return notes

    def people(self) -> Iterator[Participant]:
        return iter(self.users.values())

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        threads: OrderedDict[tuple[str, str], list[Json]] = OrderedDict()
        for time, _, room, position, message in self._in_time_order():
            if room.members and bot.id not in room.members:
                yield Skipped(position, NOT_A_MEMBER)
                continue
            try:
                event, sender = self._event(message, room)
                key = room.id, str(event.get("thread_ts") or event["ts"])
            except ODD_SHAPE:
                yield Skipped(position, UNREADABLE)
                continue
            earlier = threads.pop(key, [])
            if earlier and earlier[-1].get("ts") == event.get("ts"):  # Saved pages overlap.
                earlier = earlier[:-1]
            kept = threads[key] = [*earlier, event]
            if len(kept) > THREAD_REPLIES + 2:
                del kept[1]  # The root stays.
            if len(threads) > RECENT_MESSAGES:
                threads.popitem(last=False)
            raw = {"type": "event_callback", "team_id": self.team, "event": event}
            yield Entry(
                raw, position, time or None, room.label, sender, partial(self._answer, earlier)
            )

    def _in_time_order(self) -> Iterator[tuple[float, int, Room, str, Any]]:
        """Merges the rooms, holding only the days that overlap."""
        waiting: list[tuple[float, int, Room, str, Any]] = []
        order = count()
        for start, room, load in sorted(self.days, key=lambda day: day.start):
            while waiting and waiting[0][0] < start:
                yield heapq.heappop(waiting)
            for position, message in load():
                heapq.heappush(waiting, (_time(message), next(order), room, position, message))
        yield from sorted(waiting)

    def _event(self, message: Json, room: Room) -> tuple[Json, str | None]:
        event = {"type": "message", **message, "channel": room.id, "channel_type": room.type}
        who = self.users.get(message.get("user") or message.get("bot_id") or "")
        if who is None:
            return event, None
        # Live events carry these. In an export they are often only in the list of users.
        event.setdefault("user_profile", {"name": who.username, "real_name": who.name})
        if who.is_bot and not event.get("bot_id"):
            event["bot_id"] = who.id
        return event, who.name or who.username

    def _answer(self, earlier: list[Json], method: str, body: Json) -> Json | None:
        if method == "users.info" and (user := self.listed.get(body["user"])):
            profile = {"display_name": user.name}
            found = {"id": user.id, "name": user.username, "is_bot": user.is_bot}
            return {"ok": True, "user": found | {"profile": profile}}
        return {"ok": True, "messages": earlier} if method == "conversations.replies" else None

    def _note_thread(self, room: Room, message: Json) -> None:
        root = message.get("thread_ts")
        if root and root != message["ts"]:
            self._replies[room.id, root] += 1
        elif root or message.get("reply_count"):
            self._promised[room.id, message["ts"]] = int(message.get("reply_count") or 0)

    def _note_author(self, message: Json) -> None:
        """A guest or a webhook is not in the list of users."""
        id = message.get("user") or message["bot_id"]
        if isinstance(id, str) and id not in self.users:
            profile = message.get("user_profile") or message.get("bot_profile") or {}
            name = message.get("username") or profile.get("real_name")
            self.users[id] = Participant.of(id, name, profile.get("name"), "user" not in message)


class SlackExport(SlackMessages):
    def __init__(self, files: list[File]) -> None:
        generated = any(file.path.name == LABEL for file in files)
        super().__init__("a generated Slack workspace" if generated else "a Slack export")
        for file in files:
            if file.path.stem.lower() in USER_LISTS:
                self._read_users(file)
        self.listed = dict(self.users)
        rooms: dict[PurePosixPath, Room] = {}
        for file in files:
            if type := ROOM_LISTS.get(file.path.stem.lower()):
                rooms |= self._read_rooms(file, type)
        self.passed_over: list[File] = []
        for file in files:
            folder = file.path.parent
            if _DAY.fullmatch(file.path.name):
                self.add(rooms.get(folder) or unlisted_room(folder.name), partial(_messages, file))
            elif folder in rooms:
                self.passed_over.append(file)

    def _read_users(self, file: File) -> None:
        for user in _items(file):
            with suppress(*ODD_SHAPE):
                profile = user.get("profile") or {}
                real_name = user.get("real_name") or profile.get("real_name")
                shown = profile.get("display_name")
                self.users[user["id"]] = Participant.of(
                    user["id"], shown or real_name, user.get("name"), user.get("is_bot"), real_name
                )
                self.team = self.team or user.get("team_id")

    def _read_rooms(self, file: File, type: str) -> dict[PurePosixPath, Room]:
        """By folder, which has the room's name or, for a DM, its id."""
        rooms = {}
        for listed in _items(file):
            with suppress(*ODD_SHAPE):
                id = listed["id"]
                name = listed.get("name") or id
                room = Room(id, type, name)
                if type in ("im", "mpim") and (members := tuple(listed.get("members") or ())):
                    people = (self.users.get(each) or Participant(each) for each in members)
                    label = "DM " + " + ".join(who.name or who.id for who in people)
                    room = Room(id, type, label, members)
                for folder in (id, normalize("NFC", name)):
                    rooms[file.path.parent / folder] = room
        return rooms


def unlisted_room(name: str) -> Room:
    """A room that is known only by the name of its file or folder, which may be its id."""
    if re.fullmatch(r"[CDG](?=.*\d)[A-Z0-9]+", name):
        return Room(name, "im" if name.startswith("D") else "channel", name)
    return Room(MADE_UP + name, "channel", name)


def _messages(file: File) -> list[tuple[str, Any]]:
    return list(numbered(file.name, _items(file)))


def _items(file: File) -> list[Any]:
    documents = file.documents()
    if not documents:
        raise file.error("the file is empty; download the export again")
    if len(documents) != 1 or not isinstance(documents[0], list):
        raise file.error("in a Slack export this file is a JSON array; download the export again")
    return documents[0]


def _time(message: Any) -> float:
    try:
        return seconds(message["ts"])
    except ODD_SHAPE:
        return 0
