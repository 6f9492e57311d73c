"""Captured native events. They reach the adapter as they are, in the order of the file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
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
    is_in_seconds,
    numbered,
    seconds,
)

SAMPLE_EVENTS = 100
IRC_LINE = re.compile(r"(@\S+ +)?(:\S+ +([A-Z]+|\d{3})( |$)|(PING|PRIVMSG|NOTICE) )")
_IRC_TIME = re.compile(r"@(?:\S*;)?time=([^; ]+)")

Values = Iterator[tuple[str, Any]]  # Each with its position. A line that is not JSON is bytes.


class Capture(Reader):
    """`values` starts at the top of the file each time that it is called."""

    def __init__(self, file: File, platform: str | None, values: Callable[[], Values]) -> None:
        self.file = file
        self.platform = platform
        self.values = values
        self.is_foreign = is_foreign(platform)
        if not self.is_foreign:
            seen = {platform_of(value) for _, value in islice(values(), SAMPLE_EVENTS)} - {None}
            # A stray event from elsewhere is one bad event. A whole file of them is a mistake.
            self.platform = platform if platform in seen or len(seen) != 1 else seen.pop()

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"a capture of {self.platform} events"

    def notes(self, bot: Participant) -> list[str]:
        notes = self.file.encoding_notes()
        sample = (event for _, event in islice(self._events(), SAMPLE_EVENTS))
        if any(is_in_seconds(1000 * (_time_of(event, self.platform) or 0)) for event in sample):
            notes.append(f"{self.file.name} has times in 1970; are seconds given for milliseconds?")
        return notes

    @cached_property
    def total(self) -> int:  # type: ignore[override]
        return sum(1 for _ in self._events())

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        for position, event in self._events():
            if self.is_foreign and isinstance(event, bytes):  # Ours report it as malformed.
                yield Skipped(position, UNREADABLE)
            else:
                yield Entry(event, position, _time_of(event, self.platform))

    def people(self) -> Iterator[Participant]:
        for _, value in self._events() if self.platform in ("telegram", "matrix") else ():
            with suppress(*ODD_SHAPE):
                if self.platform == "matrix":
                    yield Participant(value["sender"], None, value["sender"][1:].partition(":")[0])
                    continue
                message = _telegram_object(value)
                for part in (message, message.get("reply_to_message")):
                    user = part["from"]
                    name = user.get("first_name")
                    yield Participant.of(user["id"], name, user.get("username"), user.get("is_bot"))

    def _events(self) -> Values:
        for position, value in self.values():
            events = _sync_events(value) if self.platform == "matrix" else None
            if events is None:
                yield position, value
            else:
                yield from numbered(position, events, "event")


def read_documents(file: File, documents: list[Any], platform: str | None) -> Capture:
    """One event, several, an array of them, or a Matrix sync response."""
    if file.size > MAX_SYNC_BYTES and len(documents) == 1 and _is_sync(documents[0]):
        raise file.error("a sync response may have at most 32 MiB; sync with a smaller limit")
    if len(documents) == 1 and _unwrap(documents[0], platform) is None:
        return Capture(file, platform, partial(iter, [(file.name, documents[0])]))
    items = []
    for document in documents:
        inside = _unwrap(document, platform)
        items += [document] if inside is None else inside
    return Capture(file, platform, partial(numbered, file.name, items))


def read_json_lines(file: File, platform: str | None) -> Capture:
    """Read a line at a time, so a file of any length takes the same memory."""

    def values() -> Values:
        for position, line in file.lines():
            value = parse_line(line)
            inside = _unwrap(value, platform)
            if inside is not None and all(isinstance(item, dict) for item in inside):
                yield from numbered(position, inside)
            else:
                yield position, value if isinstance(value, dict | str) else line.encode()

    return Capture(file, platform, values)


def is_foreign(platform: str | None) -> bool:
    """Of such a platform's events nothing is known here. Only its adapter can read them."""
    return platform not in (None, "slack", "telegram", "matrix", "feishu", "irc")


def is_json_lines(file: File, lines: list[str]) -> bool:
    """Some line is a whole event, and the first does not open a document that holds the rest."""
    if lines[0].strip() in ("{", "["):
        return False
    if file.path.suffix.lower() in (".jsonl", ".ndjson"):
        return True
    if len(lines) == 1 or (lines[0].lstrip().startswith(("[{", '["')) and not parse_line(lines[0])):
        return False
    return any(line[0] == "{" and isinstance(parse_line(line), dict) for line in lines)


def parse_line(line: str) -> Any:
    try:
        return from_json(line) if len(line) <= MAX_SYNC_BYTES else None
    except ValueError:
        return None


def platform_of(value: Any) -> str | None:
    """The platform that an event's shape settles, if any."""
    if not isinstance(value, dict):
        return "irc" if isinstance(value, str) and IRC_LINE.match(value) else None
    if "update_id" in value:
        return "telegram"
    if "origin_server_ts" in value or "next_batch" in value or str(value.get("type"))[:2] == "m.":
        return "matrix"
    if "schema" in value and "header" in value:
        return "feishu"
    if {"team_id", "api_app_id", "envelope_id"} & {*value} or {"ts", "channel"} <= {*value}:
        return "slack"
    return "slack" if value.get("type") == "event_callback" and "uuid" not in value else None


def _unwrap(document: Any, platform: str | None) -> list[Any] | None:
    """The events in an array, or in an envelope such as the answer to getUpdates."""
    if isinstance(document, list):
        return document
    if is_foreign(platform) or not isinstance(document, dict) or platform_of(document):
        return None
    if document.get("ok") is True and document.get("result") == []:
        return []
    lists = (value for value in document.values() if isinstance(value, list) and value)
    return next((each for each in lists if platform_of(each[0])), None)


def _is_sync(value: Any) -> bool:
    return (
        isinstance(value, dict) and "type" not in value and bool({"next_batch", "rooms"} & {*value})
    )


def _sync_events(value: Any) -> list[Any] | None:
    if _is_sync(value):
        from channels_demo.matrix import sync_events

        with suppress(*ODD_SHAPE):  # The adapter then reports it, as one bad event.
            return list(sync_events(value))
    return None


def _telegram_object(update: Any) -> Any:
    return next((part for part in update.values() if isinstance(part, dict)), None)


def _time_of(value: Any, platform: str | None) -> float | None:
    """The clock must be set before an event runs. This saves ingesting each one twice."""
    with suppress(*ODD_SHAPE):
        match platform:
            case "slack":
                value = value.get("payload", value)  # Socket Mode wraps it once more.
                event = value.get("event", value)
                return seconds(event.get("event_ts") or event.get("ts") or value["event_time"])
            case "telegram":
                message = _telegram_object(value)
                return seconds(message.get("edit_date") or message["date"])
            case "matrix":
                return seconds(value["origin_server_ts"], 1000)
            case "feishu":
                return seconds(value["header"]["create_time"], 1000)
            case "irc" if found := _IRC_TIME.match(value):
                return seconds(datetime.fromisoformat(found[1]).timestamp())
    return None
