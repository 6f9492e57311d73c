"""One event's outcome as flat values, and those as JSON, CSV and a line of text."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

from channels_demo.replay.readers.base import Entry
from channels_demo.toolkit.scene import Call
from kernel import Result, describe_media
from kernel.context import make_preview
from kernel.errors import describe

JSON_KEYS = (
    "id", "admission", "reason", "stage", "sender", "kind", "conversation", "thread",
    "session_key", "text", "media", "history",
)  # fmt: skip

# Spreadsheets run a cell that starts like a formula, some of them even after white space.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@dataclass(slots=True, repr=False, eq=False)
class Row:
    """What became of one event. Whatever its run did not find out is None."""

    position: str  # Where it is in the file.
    time: datetime | None
    room: str | None
    sender_name: str | None
    text: str | None  # The current message as the agent sees it.
    admission: str
    reason: str
    stage: str  # Where the outcome was decided.
    gate: str | None
    agent: str | None
    session_key: str | None
    history: int | None  # Pending messages that the agent was given.
    media: int | None
    prompt_size: int | None  # Characters; None unless the agent ran.
    replies: int  # Messages that the bot posted.
    error: str | None
    id: str | None
    sender: str | None
    kind: str | None
    conversation: str | None
    thread: str | None
    sent: list[Call] = field(metadata={"flat": False})  # The calls that posted them.
    result: Result = field(metadata={"flat": False})

    @classmethod
    def of(cls, entry: Entry, result: Result, calls: list[Call]) -> Row:
        context, sent = result.context, [call for call in calls if call.posts]
        facts = context or result.facts or result.resolved
        known = facts or result.preflight
        sender, where = (known.sender, known.conversation) if known else (None, None)
        room = where.id if where else result.event.conversation_id if result.event else None
        return cls(
            position=entry.position,
            time=None if entry.time is None else datetime.fromtimestamp(entry.time, UTC),
            room=entry.room or (where.label if where else None) or room,
            sender_name=entry.sender or (sender.name or sender.id if sender else None),
            text=facts.message.text if facts else None,
            admission=result.admission.kind,
            reason=result.admission.reason,
            stage=result.stage,
            gate=result.gate,
            agent=facts.route.agent_id if facts and facts.route else None,
            session_key=result.session_key,
            history=len(context.history) if context else 0 if facts else None,
            media=len(facts.media) if facts else None,
            prompt_size=len(context.prompt) if context else None,
            replies=sum(len(call.posts) for call in sent),
            error=describe(result.error) if result.error else None,
            id=result.event.id if result.event else None,
            sender=sender.id if sender else None,
            kind=where.kind if where else None,
            conversation=where.id if where else None,
            thread=where.thread_id if where else None,
            sent=sent,
            result=result,
        )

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


COLUMNS = tuple(each.name for each in fields(Row) if each.metadata.get("flat", True))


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
