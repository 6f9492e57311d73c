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
from kernel import Result, describe_media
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
    result: Result
    sent: list[Call]  # The calls that posted.
    replies: int  # Messages that the bot posted.
    admission: str
    reason: str
    stage: str  # Where the outcome was decided.
    gate: str | None
    error: str | None
    session_key: str | None
    agent: str | None
    prompt_size: int | None  # Characters; None unless the agent ran.
    id: str | None
    room: str | None
    sender_name: str | None
    sender: str | None = None
    kind: str | None = None
    conversation: str | None = None
    thread: str | None = None
    text: str | None = None  # The current message as the agent sees it.
    media: int | None = None
    history: int | None = None  # Pending messages that the agent was given.

    @classmethod
    def of(cls, entry: Entry, result: Result, calls: list[Call]) -> Row:
        context = result.context
        routed = context or result.facts
        row = cls(
            position=entry.position,
            time=None if entry.time is None else datetime.fromtimestamp(entry.time, UTC),
            result=result,
            sent=[call for call in calls if call.posts],
            replies=sum(len(call.posts) for call in calls),
            admission=result.admission.kind,
            reason=result.admission.reason,
            stage=result.stage,
            gate=result.gate,
            error=describe(result.error) if result.error else None,
            session_key=result.session_key,
            agent=routed.route.agent_id if routed and routed.route else None,
            prompt_size=len(context.prompt) if context else None,
            id=result.event.id if result.event else None,
            room=entry.room or (result.event.conversation_id if result.event else None),
            sender_name=entry.sender,
        )
        facts = context or result.resolved
        if facts:
            row.text = facts.message.text
            row.media = len(facts.media)
            row.history = len(context.history) if context else 0
        known = facts or result.preflight
        if known and (who := known.sender):
            row.sender = who.id
            row.sender_name = entry.sender or who.name or who.id
        if known and (where := known.conversation):
            row.kind = where.kind
            row.conversation = where.id
            row.thread = where.thread_id
            row.room = entry.room or where.label or where.id
        return row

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
        facts = self.result.context or self.result.resolved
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
