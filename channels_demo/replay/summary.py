"""The totals of a replay, kept as it goes, so that no row has to be."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from channels_demo.replay.readers.base import UNREADABLE, Skipped
from channels_demo.replay.readers.base import counted as counted
from channels_demo.replay.rows import Row
from kernel import REASONS

MAX_KEPT = 50_000  # Sessions and rooms that are told apart.
SHOWN = 5


@dataclass(repr=False)
class Summary:
    """`events` and the counts in `skipped` add up to the recording's total."""

    title: str = ""
    events: int = 0
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)  # By admission and reason.
    skipped: Counter[str] = field(default_factory=Counter)  # By reason.
    unreadable: list[str] = field(default_factory=list)  # The first few positions.
    failed: int = 0
    turns: int = 0
    replies: int = 0
    turns_by_room: Counter[str] = field(default_factory=Counter)
    prompt_total: int = 0
    prompt_largest: int = 0
    first: datetime | None = None
    last: datetime | None = None
    _sessions: set[int] = field(default_factory=set)

    @property
    def sessions(self) -> int:
        return len(self._sessions)

    @property
    def period(self) -> str:
        dates = dict.fromkeys(f"{time:%Y-%m-%d}" for time in (self.first, self.last) if time)
        return " to ".join(dates)

    @property
    def turns_a_day(self) -> float | None:
        """Per calendar day. None for less than a day of talk, or less than a turn a day."""
        if not (self.first and self.last and (self.last - self.first).days):
            return None
        days = (self.last.date() - self.first.date()).days + 1
        return self.turns / days if days <= self.turns else None

    def add(self, row: Row) -> None:
        self.events += 1
        self.outcomes[row.admission, row.reason] += 1
        self.failed += row.result.error is not None
        self.replies += row.replies
        if time := row.time:
            if self.last is None or time > self.last:
                self.last = time
            if self.first is None or time < self.first:
                self.first = time
        if (size := row.prompt_size) is not None:
            self.turns += 1
            self.prompt_total += size
            self.prompt_largest = max(self.prompt_largest, size)
            if len(self.turns_by_room) < MAX_KEPT or row.room in self.turns_by_room:
                self.turns_by_room[str(row.room)] += 1
            if len(self._sessions) < MAX_KEPT:
                self._sessions.add(hash(row.session_key))

    def skip(self, message: Skipped) -> None:
        self.skipped[message.reason] += 1
        if message.reason == UNREADABLE and len(self.unreadable) < SHOWN:
            self.unreadable.append(message.position)

    def skipped_line(self) -> str:
        reasons = "; ".join(f"{n:,} {reason}" for reason, n in self.skipped.most_common())
        where = f" First unreadable: {'; '.join(self.unreadable)}." if self.unreadable else ""
        return f"Skipped: {reasons}.{where}"

    def lines(self) -> list[str]:
        skipped = self.skipped.total()
        when = f", {self.period}" if self.period else ""
        total = counted(self.events + skipped, "message")
        lines = [self.title, f"{total}{when}: {self.events:,} replayed, {skipped:,} skipped.", ""]
        width = len(f"{self.events:,}")
        for (admission, reason), n in self.outcomes.most_common():
            why = REASONS.get(reason) or reason.replace("_", " ")
            lines.append(f"  {n:>{width},} {n / self.events:6.1%}  {admission:<12} {why}")
        lines += ["", self._turns_line()]
        if self.turns:
            mean = round(self.prompt_total / self.turns)
            busiest = ", ".join(f"{r} {n:,}" for r, n in self.turns_by_room.most_common(SHOWN))
            lines.append(
                f"Prompts: {mean:,} characters on average, {self.prompt_largest:,} at most."
            )
            lines.append(f"Most turns: {busiest}.")
        if self.failed:
            lines.append(f"{counted(self.failed, 'run')} failed.")
        return [*lines, self.skipped_line()] if skipped else lines

    def _turns_line(self) -> str:
        posted = f"The bot posted {counted(self.replies, 'message')}."
        if not self.turns:
            return f"The agent never ran. {posted}"
        sessions = "at least " * (self.sessions == MAX_KEPT) + counted(self.sessions, "session")
        rate = f", {self.turns_a_day:,.0f} a day" if self.turns_a_day else ""
        return f"The agent ran {counted(self.turns, 'time')} in {sessions}{rate}. {posted}"

    def __repr__(self) -> str:
        return "\n".join(self.lines())
