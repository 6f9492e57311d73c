"""The same recording under two policies or routings: what changed, and why."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from channels_demo.replay.files import RecordingError
from channels_demo.replay.rows import Row
from channels_demo.replay.runner import Replay, Stream

_ABOUT = ("position", "time", "room", "sender_name", "text")
_COMPARED = ("admission", "reason", "agent", "session_key")
_SIDES = ("before", "after")
CHANGE_COLUMNS = (
    *_ABOUT, "changed", "why", *(f"{name}_{side}" for name in _COMPARED for side in _SIDES),
)  # fmt: skip


@dataclass(repr=False)
class Change:
    """One event that fared differently. `changed` holds "outcome", or "agent" and "session"."""

    before: Row
    after: Row
    changed: tuple[str, ...]

    @property
    def why(self) -> str:
        explain = {"outcome": _outcome, "agent": _agent, "session": _session}
        return "; ".join(
            f"{what}: {explain[what](self.before)} → {explain[what](self.after)}"
            for what in self.changed
        )

    def as_dict(self) -> dict[str, Any]:
        """The flat values, for a table."""
        about = [getattr(self.before, name) or getattr(self.after, name) for name in _ABOUT]
        pairs = [getattr(row, name) for name in _COMPARED for row in (self.before, self.after)]
        values = (*about, ", ".join(self.changed), self.why, *pairs)
        return dict(zip(CHANGE_COLUMNS, values, strict=True))

    def __repr__(self) -> str:
        return f"<Change {self.after.heading}  {self.why}>"


class Diff(Stream[Change]):
    """Two replays, run in step."""

    def __init__(self, before: Replay, after: Replay, on_row: Callable[[Row], None] | None) -> None:
        self.before, self.after, self.on_row = before, after, on_row

    async def __aiter__(self) -> AsyncGenerator[Change, None]:
        async with (
            aclosing(self.before.__aiter__()) as old_rows,
            aclosing(self.after.__aiter__()) as new_rows,
        ):
            async for old in old_rows:
                new = await anext(new_rows)
                if self.on_row:
                    self.on_row(old if old.error else new)
                if changed := compare(old, new):
                    yield Change(old, new, changed)
            await anext(new_rows, None)  # Let it count what is skipped after the last row.


def diff(before: Replay, after: Replay, *, on_row: Callable[[Row], None] | None = None) -> Diff:
    """The events that two replays treat differently. Await the list, or use `async for`.

    `on_row` sees every event once, changed or not; of two rows it gets the one that failed.
    """
    if before.recording is not after.recording or before.bot.id != after.bot.id:
        raise RecordingError("to be compared, two replays need the same recording and bot")
    return Diff(before, after, on_row)


def compare(old: Row, new: Row) -> tuple[str, ...]:
    """Another reason for a turn is no change. For a drop it is: it decides what is remembered."""
    runs = new.result.admission.runs_agent
    if old.admission != new.admission or (not runs and old.reason != new.reason):
        return ("outcome",)
    if not runs:
        return ()
    differs = {"agent": _agents(old) != _agents(new), "session": old.session_key != new.session_key}
    return tuple(what for what, found in differs.items() if found)


def _outcome(row: Row) -> str:
    gate = f", by {row.gate}" if row.gate else ""
    return f"{row.admission} ({row.result.admission.why}{gate})"


def _session(row: Row) -> str:
    return str(row.session_key)


def _agents(row: Row) -> tuple[str | None, set[str]]:
    return row.agent, set(row.result.context.route.observers if row.result.context else ())


def _agent(row: Row) -> str:
    agent, observers = _agents(row)
    tier = row.result.context.route.matched_by if row.result.context else None
    how = "the default" if tier in (None, "default") else f"bound by {tier}"
    return f"{agent} ({how})" + (f" watched by {', '.join(sorted(observers))}" if observers else "")
