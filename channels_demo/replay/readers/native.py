"""Captured native events. They reach the adapter as they are, in the order of the file."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from pydantic_core import from_json

from channels_demo.replay.files import MAX_SYNC_BYTES, File
from channels_demo.replay.readers.base import (
    ODD_SHAPE,
    UNREADABLE,
    Entry,
    Participant,
    Reader,
    Skipped,
    seconds,
)

SAMPLE_EVENTS = 100
_IRC_LINE = re.compile(r"(@\S+ +)?(:\S+ +([A-Z]+|\d{3})( |$)|(PING|PRIVMSG|NOTICE) )")
_IRC_TIME = re.compile(r"@(?:\S*;)?time=([^; ]+)")


class NativeReader(Reader):
    def __init__(self, file: File, platform: str | None) -> None:
        self.file = file
        self.platform = platform
        self.is_foreign = is_foreign(platform)
        if not self.is_foreign:
            sample = (value for _, value in islice(self.values(), SAMPLE_EVENTS))
            seen = set(map(platform_of, sample)) - {None}
            # A stray event from elsewhere is one bad event. A whole file of them is a mistake.
            self.platform = platform if platform in seen or len(seen) != 1 else seen.pop()

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"a capture of {self.platform} events"

    @abstractmethod
    def values(self) -> Iterator[tuple[str, Any]]:
        """Each item with its position. A line that is not JSON comes as bytes."""

    def notes(self, bot: Participant) -> list[str]:
        return self.file.encoding_notes()

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        read_time = TIMES.get(self.platform or "", _no_time)
        for position, event in self._events():
            if self.is_foreign and isinstance(event, bytes):  # Ours report it as malformed.
                yield Skipped(position, UNREADABLE)
                continue
            try:
                time = read_time(event)
            except ODD_SHAPE:
                time = None
            yield Entry(event, position, time)

    def people(self) -> Iterator[Participant]:
        for _, value in self._events():
            with suppress(*ODD_SHAPE):
                if self.platform == "telegram":
                    message = _telegram_object(value)
                    for part in (message, message.get("reply_to_message")):
                        user = part["from"]
                        name, username = user.get("first_name"), user.get("username")
                        yield Participant.of(user["id"], name, username, user.get("is_bot"))
                elif self.platform == "matrix":
                    yield Participant(value["sender"], None, value["sender"][1:].partition(":")[0])

    def _events(self) -> Iterator[tuple[str, Any]]:
        for position, value in self.values():
            events = None
            if self.platform == "matrix" and is_sync(value):
                from channels_demo.matrix import sync_events

                with suppress(*ODD_SHAPE):  # The adapter then reports it, as one bad event.
                    events = list(sync_events(value))
            if events is None:
                yield position, value
            for number, event in enumerate(events or (), 1):
                yield f"{position}, event {number}", event

    def _unwrap(self, document: Any) -> list[Any] | None:
        """The events in an array, or in an envelope such as the answer to getUpdates."""
        if isinstance(document, list):
            return document
        if self.is_foreign or not isinstance(document, dict) or platform_of(document):
            return None
        if document.get("ok") is True and document.get("result") == []:
            return []
        lists = (value for value in document.values() if isinstance(value, list) and value)
        return next((each for each in lists if platform_of(each[0])), None)


class JsonDocuments(NativeReader):
    """One event, several, an array of them, or a Matrix sync response."""

    def __init__(self, file: File, documents: list[Any], platform: str | None) -> None:
        if file.size > MAX_SYNC_BYTES and len(documents) == 1 and is_sync(documents[0]):
            raise file.error("a sync response may have at most 32 MiB; sync with a smaller limit")
        self.documents = documents
        super().__init__(file, platform)

    def values(self) -> Iterator[tuple[str, Any]]:
        items = []
        for document in self.documents:
            inside = self._unwrap(document)
            if inside is None and len(self.documents) == 1:
                yield self.file.name, document
            else:
                items += [document] if inside is None else inside
        yield from _numbered(self.file.name, items)


class JsonLines(NativeReader):
    """Read a line at a time, so a file of any length takes the same memory."""

    def values(self) -> Iterator[tuple[str, Any]]:
        for number, line in self.file.lines():
            position = f"{self.file.name}:{number}"
            value = parse_line(line)
            inside = self._unwrap(value)
            if inside is not None and all(isinstance(item, dict) for item in inside):
                yield from _numbered(position, inside)
            else:
                yield position, value if isinstance(value, dict | str) else line.encode()


class IrcCapture(NativeReader):
    """Lines as the server sent them."""

    def values(self) -> Iterator[tuple[str, Any]]:
        return ((f"{self.file.name}:{number}", line) for number, line in self.file.lines())


def is_foreign(platform: str | None) -> bool:
    """Of such a platform's events nothing is known here. Only its adapter can read them."""
    return platform is not None and platform not in TIMES


def is_json_lines(file: File, lines: list[str]) -> bool:
    """Some line is a whole event, and the first does not open a document that holds the rest."""
    if lines[0].strip() in ("{", "["):
        return False
    if file.path.suffix.lower() in (".jsonl", ".ndjson"):
        return True
    if len(lines) == 1 or (lines[0].lstrip().startswith(("[{", '["')) and not parse_line(lines[0])):
        return False
    return any(line[0] == "{" and isinstance(parse_line(line), dict) for line in lines)


def is_irc_capture(lines: list[str]) -> bool:
    return any(map(_IRC_LINE.match, lines))


def is_sync(value: Any) -> bool:
    return (
        isinstance(value, dict) and "type" not in value and bool({"next_batch", "rooms"} & {*value})
    )


def platform_of(value: Any) -> str | None:
    """The platform that an event's shape settles, if any."""
    if not isinstance(value, dict):
        return "irc" if isinstance(value, str) and _IRC_LINE.match(value) else None
    if "update_id" in value:
        return "telegram"
    if "origin_server_ts" in value or "next_batch" in value or str(value.get("type"))[:2] == "m.":
        return "matrix"
    if "schema" in value and "header" in value:
        return "feishu"
    if {"team_id", "api_app_id", "envelope_id"} & {*value} or {"ts", "channel"} <= {*value}:
        return "slack"
    return "slack" if value.get("type") == "event_callback" and "uuid" not in value else None


def _numbered(position: str, items: list[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"{position}, item {number}", item) for number, item in enumerate(items, 1))


def parse_line(line: str) -> Any:
    try:
        return from_json(line) if len(line) <= MAX_SYNC_BYTES else None
    except ValueError:
        return None


def _telegram_object(update: Any) -> Any:
    return next((part for part in update.values() if isinstance(part, dict)), None)


def _slack_time(value: Any) -> float:
    value = value.get("payload", value)  # Socket Mode wraps it once more.
    event = value.get("event", value)
    return seconds(event.get("event_ts") or event.get("ts") or value["event_time"])


def _telegram_time(value: Any) -> float:
    message = _telegram_object(value)
    return seconds(message.get("edit_date") or message["date"])


def _irc_time(line: Any) -> float | None:
    found = _IRC_TIME.match(line)
    return seconds(datetime.fromisoformat(found[1]).timestamp()) if found else None


def _no_time(value: Any) -> None:
    return None


# The clock must be set before an event runs. These save ingesting each one twice.
TIMES: dict[str, Callable[[Any], float | None]] = {
    "slack": _slack_time,
    "telegram": _telegram_time,
    "matrix": lambda value: seconds(value["origin_server_ts"], 1000),
    "feishu": lambda value: seconds(value["header"]["create_time"], 1000),
    "irc": _irc_time,
}
