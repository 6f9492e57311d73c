"""The same recording under two policies or routings: what changed, and why."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

from channels_demo.replay.files import RecordingError
from channels_demo.replay.rows import Row
from channels_demo.replay.runner import Replay, Stream

ABOUT = ("position", "time", "room", "sender_name", "text")
_COMPARED = ("admission", "reason", "agent", "session_key")
_SIDES = ("before", "after")
CHANGE_COLUMNS = (
    *ABOUT, "changed", "why", *(f"{name}_{side}" for name in _COMPARED for side in _SIDES),
)  # fmt: skip


class Fate(NamedTuple):
    """The little of a row that a comparison needs."""

    admission: str
    reason: str
    agent: str | None
    session_key: str | None
    runs: bool
    why: str
    gate: str | None
    observers: tuple[str, ...]
    tier: str | None

    @classmethod
    def of(cls, row: Row) -> Fate:
        verdict = row.result.admission
        context = row.result.context
        route = (context.route.observers, context.route.matched_by) if context else ((), None)
        compared = row.admission, row.reason, row.agent, row.session_key
        return cls(*compared, verdict.runs_agent, verdict.why, row.gate, *route)

    def differences(self, new: Fate) -> tuple[str, ...]:
        """Another reason for a turn is no change. For a drop it is: it decides what is kept."""
        if self.admission != new.admission or (not new.runs and self.reason != new.reason):
            return ("outcome",)
        if not new.runs:
            return ()
        differs = {
            "agent": self.agent != new.agent or set(self.observers) != set(new.observers),
            "session": self.session_key != new.session_key,
        }
        return tuple(what for what, found in differs.items() if found)

    def contrast(self, new: Fate) -> tuple[Any, ...]:
        """The values of CHANGE_COLUMNS that follow ABOUT."""
        changed = self.differences(new)
        why = "; ".join(f"{what}: {self._words(what)} → {new._words(what)}" for what in changed)
        pairs = (getattr(side, name) for name in _COMPARED for side in (self, new))
        return ", ".join(changed), why, *pairs

    def _words(self, what: str) -> str:
        if what == "outcome":
            gate = f", by {self.gate}" if self.gate else ""
            return f"{self.admission} ({self.why}{gate})"
        if what == "session":
            return str(self.session_key)
        how = "the default" if self.tier in (None, "default") else f"bound by {self.tier}"
        watched = f" watched by {', '.join(sorted(self.observers))}" if self.observers else ""
        return f"{self.agent} ({how}){watched}"


@dataclass(repr=False)
class Change:
    """One event that fared differently. `changed` holds "outcome", or "agent" and "session"."""

    before: Row
    after: Row
    changed: tuple[str, ...]

    @property
    def why(self) -> str:
        return str(self.as_dict()["why"])

    def as_dict(self) -> dict[str, Any]:
        """The flat values, for a table."""
        about = [getattr(self.before, name) or getattr(self.after, name) for name in ABOUT]
        values = (*about, *Fate.of(self.before).contrast(Fate.of(self.after)))
        return dict(zip(CHANGE_COLUMNS, values, strict=True))

    def __repr__(self) -> str:
        return f"<Change {self.after.heading}  {self.why}>"


class Diff(Stream[Change]):
    """Two replays, run in step."""

    def __init__(self, before: Replay, after: Replay, on_row: Callable[[Row], None] | None) -> None:
        self.before = before
        self.after = after
        self.on_row = on_row

    async def __aiter__(self) -> AsyncGenerator[Change, None]:
        async with (
            aclosing(self.before.__aiter__()) as old_rows,
            aclosing(self.after.__aiter__()) as new_rows,
        ):
            async for old in old_rows:
                new = await anext(new_rows)
                if self.on_row:
                    self.on_row(old if old.error else new)
                verdict = old.result.admission
                if verdict is new.result.admission and not verdict.runs_agent:
                    continue  # Stopped for the same reason, as most events are.
                if changed := Fate.of(old).differences(Fate.of(new)):
                    yield Change(old, new, changed)
            await anext(new_rows, None)  # Let it count what is skipped after the last row.


def diff(before: Replay, after: Replay, *, on_row: Callable[[Row], None] | None = None) -> Diff:
    """The events that two replays treat differently. Await the list, or use `async for`.

    `on_row` sees every event once, changed or not; of two rows it gets the one that failed.
    """
    if before.recording is not after.recording or before.bot.id != after.bot.id:
        raise RecordingError("to be compared, two replays need the same recording and bot")
    return Diff(before, after, on_row)
