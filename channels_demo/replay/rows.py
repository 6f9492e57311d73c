"""One event's outcome as flat values, and those as JSON, CSV and a line of text."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

from channels_demo.replay.readers.base import Entry
from channels_demo.toolkit.scene import Call
from kernel import Conversation, Facts, Result, Sender, describe_media
from kernel.extras.safe_text import describe, make_preview

COLUMNS = (
    "position", "time", "room", "sender_name", "text", "admission", "reason", "stage", "gate",
    "agent", "session_key", "history", "media", "prompt_size", "replies", "error", "id", "sender",
    "kind", "conversation", "thread",
)  # fmt: skip
JSON_KEYS = (
    "id", "admission", "reason", "stage", "sender", "kind", "conversation", "thread",
    "session_key", "text", "media", "history",
)  # fmt: skip

# Spreadsheets run a cell that starts like a formula, some of them even after white space.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@dataclass(slots=True, repr=False, eq=False)
class Row:
    """What became of one event, read from its result. Whatever its run did not find out is None."""

    position: str  # Where it is in the file.
    time: datetime | None
    replies: int  # Messages that the bot posted.
    sent: list[Call]  # The calls that posted them.
    result: Result
    _room: str | None  # As the file names them, if it does.
    _sender_name: str | None

    @classmethod
    def of(cls, entry: Entry, result: Result, calls: list[Call]) -> Row:
        time = None if entry.time is None else datetime.fromtimestamp(entry.time, UTC)
        sent = [call for call in calls if call.posts]
        replies = sum(len(call.posts) for call in sent)
        return cls(entry.position, time, replies, sent, result, entry.room, entry.sender)

    # The outcome

    @property
    def admission(self) -> str:
        return self.result.admission.kind

    @property
    def reason(self) -> str:
        return self.result.admission.reason

    @property
    def stage(self) -> str:
        """Where the outcome was decided."""
        return self.result.stage

    @property
    def gate(self) -> str | None:
        return self.result.gate

    @property
    def error(self) -> str | None:
        return describe(self.result.error) if self.result.error else None

    @property
    def agent(self) -> str | None:
        facts = self.result.context or self.result.facts
        return facts.route.agent_id if facts and facts.route else None

    @property
    def session_key(self) -> str | None:
        return self.result.session_key

    @property
    def history(self) -> int | None:
        """Pending messages that the agent was given."""
        context = self.result.context
        return len(context.history) if context else 0 if self._facts else None

    @property
    def prompt_size(self) -> int | None:
        """Characters; None unless the agent ran."""
        return len(self.result.context.prompt) if self.result.context else None

    # The message

    @property
    def id(self) -> str | None:
        return self.result.event.id if self.result.event else None

    @property
    def text(self) -> str | None:
        """The current message as the agent sees it."""
        return facts.message.text if (facts := self._facts) else None

    @property
    def media(self) -> int | None:
        return len(facts.media) if (facts := self._facts) else None

    @property
    def sender(self) -> str | None:
        return who.id if (who := self._who) else None

    @property
    def sender_name(self) -> str | None:
        return self._sender_name or (who.name or who.id if (who := self._who) else None)

    @property
    def kind(self) -> str | None:
        return where.kind if (where := self._where) else None

    @property
    def conversation(self) -> str | None:
        return where.id if (where := self._where) else None

    @property
    def thread(self) -> str | None:
        return where.thread_id if (where := self._where) else None

    @property
    def room(self) -> str | None:
        if where := self._where:
            return self._room or where.label or where.id
        return self._room or (self.result.event.conversation_id if self.result.event else None)

    @property
    def _facts(self) -> Facts | None:
        return self.result.context or self.result.resolved

    @property
    def _who(self) -> Sender | None:
        return known.sender if (known := self._facts or self.result.preflight) else None

    @property
    def _where(self) -> Conversation | None:
        return known.conversation if (known := self._facts or self.result.preflight) else None

    # As a whole

    def as_dict(self) -> dict[str, Any]:
        """The flat values, for a table."""
        return {name: getattr(self, name) for name in COLUMNS}

    def as_json(self) -> dict[str, Any]:
        """The line that `channel-kit replay --json` prints."""
        sent = [{"method": call.method, "body": call.body} for call in self.sent]
        return {name: getattr(self, name) for name in JSON_KEYS} | {"sent": sent}

    @property
    def problem(self) -> str | None:
        """What is wrong, if the event is bad or its run failed."""
        bad = self.error or self.reason in ("malformed", "too_large", "not_an_event")
        return self.result.summary if bad else None

    @property
    def heading(self) -> str:
        """When, where, who and what."""
        when = f"{self.time:%Y-%m-%d %H:%M}" if self.time else self.position
        facts = self._facts
        said = make_preview(f"{self.text} {describe_media(facts.media)}".strip()) if facts else ""
        who = f"{self.sender_name}:" if self.sender_name and said else self.sender_name
        return " ".join(filter(None, (when, self.room and f"[{self.room}]", who, said)))

    def __str__(self) -> str:
        return f"{self.heading}  →  {self.result.summary}"

    def __repr__(self) -> str:
        return f"<Row {self}>"


@contextmanager
def csv_writer(
    path: str | PathLike[str], columns: Sequence[str] = COLUMNS
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Gives a function that writes one `as_dict()` to a CSV file that is safe to open."""
    # Without the byte-order mark, Excel does not read the file as UTF-8.
    with Path(path).open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        yield lambda values: writer.writerow([_cell(values[name]) for name in columns])


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if not isinstance(value, str):
        return value
    value = _CONTROLS.sub("\ufffd", value)
    return f"'{value}" if _FORMULA.match(value) else value
