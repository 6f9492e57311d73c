"""A Slack workspace export: lists of users and rooms, and a folder per room with a file per day."""

import heapq
import re
from collections import OrderedDict
from collections.abc import Iterator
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
    seconds,
)
from channels_demo.toolkit.packaged import Json

ROOM_LISTS = {"channels": "channel", "groups": "group", "dms": "im", "mpims": "mpim"}
USER_LISTS = ("users", "org_users")
LABEL = "GENERATED.txt"  # Marks a workspace that `generate_workspace` made up.
RECENT_MESSAGES = 20_000  # Threads, or messages that may yet start one, kept to answer look-ups.
THREAD_REPLIES = 50
_DAY = re.compile(r"\d{4}-\d\d-\d\d\.json", re.IGNORECASE)


class Room(NamedTuple):
    id: str
    type: str
    label: str
    members: tuple[str, ...] = ()  # Of a direct conversation. The bot is let into any channel.


class Day(NamedTuple):
    start: float
    room: Room
    file: File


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


class SlackExport(Reader):
    platform = "slack"

    def __init__(self, files: list[File]) -> None:
        """Reads every file once, so that a damaged one is found before anything runs."""
        generated = any(file.path.name == LABEL for file in files)
        self.kind = "a generated Slack workspace" if generated else "a Slack export"
        self.team: str | None = None
        self.users: dict[str, Participant] = {}
        for file in files:
            if file.path.stem.lower() in USER_LISTS:
                self._read_users(file)
        rooms: dict[PurePosixPath, Room] = {}
        for file in files:
            if type := ROOM_LISTS.get(file.path.stem.lower()):
                rooms |= self._read_rooms(file, type)

        self.days: list[Day] = []
        self.total = 0
        for file in files:
            if _DAY.fullmatch(file.path.name):
                folder = file.path.parent
                room = rooms.get(folder) or _unlisted(folder.name)
                self.days.append(Day(self._survey(file), room, file))
        self.days.sort(key=lambda day: day.start)

    def people(self) -> Iterator[Participant]:
        return iter(self.users.values())

    def count(self) -> int:
        return self.total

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
            kept = threads[key] = [*earlier, event]
            if len(kept) > THREAD_REPLIES + 2:
                del kept[1]  # The root stays.
            if len(threads) > RECENT_MESSAGES:
                threads.popitem(last=False)
            raw = {"type": "event_callback", "team_id": self.team, "event": event}
            yield Entry(raw, position, time or None, room.label, sender, partial(_answer, earlier))

    def _in_time_order(self) -> Iterator[tuple[float, int, Room, str, Any]]:
        """Merges the rooms, holding only the days that overlap."""
        waiting: list[tuple[float, int, Room, str, Any]] = []
        order = count()
        for start, room, file in self.days:
            while waiting and waiting[0][0] < start:
                yield heapq.heappop(waiting)
            for number, message in enumerate(_items(file), 1):
                position = f"{file.name}, item {number}"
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

    def _survey(self, file: File) -> float:
        """Count a day's messages, note authors who are not listed, and find its first time."""
        messages = _items(file)
        self.total += len(messages)
        for message in messages:
            with suppress(*ODD_SHAPE):
                id = message.get("user") or message["bot_id"]
                if isinstance(id, str) and id not in self.users:  # A guest, or a webhook.
                    profile = message.get("user_profile") or message.get("bot_profile") or {}
                    name = message.get("username") or profile.get("real_name")
                    is_bot = "user" not in message
                    self.users[id] = Participant.of(id, name, profile.get("name"), is_bot)
        return min(filter(None, map(_time, messages)), default=0)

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
                id, name = listed["id"], listed.get("name") or listed["id"]
                room = Room(id, type, name)
                if type in ("im", "mpim") and (members := tuple(listed.get("members") or ())):
                    people = (self.users.get(each) or Participant(each) for each in members)
                    label = "DM " + " + ".join(who.name or who.id for who in people)
                    room = Room(id, type, label, members)
                for folder in (id, normalize("NFC", name)):
                    rooms[file.path.parent / folder] = room
        return rooms


def _unlisted(folder: str) -> Room:
    """The adapter tells a room's kind by the first letter of its id."""
    if re.fullmatch(r"D[A-Z0-9]{8,}", folder):
        return Room(folder, "im", folder)
    return Room(f"C-{folder}", "channel", folder)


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


def _answer(earlier: list[Json], method: str) -> Json | None:
    return {"ok": True, "messages": earlier} if method == "conversations.replies" else None
