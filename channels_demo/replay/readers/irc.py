"""An IRC client's log, as the lines that a server would have sent."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from dateutil.parser import parse

from channels_demo.replay.files import File
from channels_demo.replay.readers import irc_lines
from channels_demo.replay.readers.base import (
    NOT_A_MEMBER,
    UNREADABLE,
    Entry,
    Participant,
    Reader,
    Skipped,
)
from channels_demo.replay.readers.irc_lines import Line, Talk, is_remark, read_talk, split

UNDATED = datetime(2000, 1, 1, tzinfo=UTC)
NOT_TALK = "joins, parts and other notices"

_DATE_IN_PATH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-/._]?(\d\d)[-/._]?(\d\d)(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)([-/.])(\d\d?)[-/.]\d")


class IrcLog(Reader):
    """Read a line at a time, so a log of any length takes the same memory."""

    kind = "an IRC log"
    platform = "irc"

    def __init__(self, file: File, sample: list[str]) -> None:
        self.file = file
        self.writes_colons = irc_lines.writes_colons(sample)
        self.total = 0
        self.nicks: dict[str, None] = {}  # In order of appearance.
        self.orders: set[bool | None] = set()  # What each date says: is its day first?
        self.odd_date: str | None = None
        room = None
        for _, text in file.lines():
            line = split(text)
            room = room or line.room
            self.total += not line.is_header
            if talk := read_talk(line, self.writes_colons):
                self.nicks[talk.nick] = None
            if line.date and (talk or line.is_header):
                self._note_date(line.date)
        self.channel = room or _room_in_path(file)
        self.partner: str | None = None
        if not self.channel.startswith(("#", "&")):
            # A client names a private log after the other person, and may add the network.
            parts = self.channel.casefold().split(".")
            self.channel = "#" + self.channel.partition(".")[0]
            if len(self.nicks) <= 2:
                self.partner = next((nick for nick in self.nicks if nick.casefold() in parts), None)

    def _note_date(self, date: str) -> None:
        if not _read_day(date, UNDATED, False):
            self.odd_date = self.odd_date or date
        elif found := _YEAR_LAST.search(date):
            first, separator, second = found.groups()
            is_settled = max(int(first), int(second)) > 12 or separator == "."
            self.orders.add(int(second) <= 12 if is_settled else None)

    def people(self) -> Iterator[Participant]:
        return map(Participant, self.nicks)

    def notes(self, bot: Participant) -> list[str]:
        name = self.file.name
        notes = self.file.encoding_notes()
        first = next((each for each in self.entries(bot) if isinstance(each, Entry)), None)
        if first and datetime.fromtimestamp(first.time or 0, UTC).date() == UNDATED.date():
            notes.append(f"{name} has no dates, so its first day is taken as {UNDATED:%Y-%m-%d}.")
        if self.odd_date:
            guess = "days are counted from the times alone"
            notes.append(f"{name} has dates that cannot be read, as {self.odd_date!r}; {guess}.")
        if self.orders == {None}:
            notes.append(f"{name} has dates that could be day/month; they are read as month/day.")
        if self.partner:
            notes.append(f"A log that is named after {self.partner} is read as a private chat.")
        return notes

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        calendar = Calendar(_date_in_path(self.file), day_first=True in self.orders)
        # Whoever kept a private log may never speak in it.
        is_outsider = self.partner and len(self.nicks) == 2 and bot.id not in self.nicks
        for position, text in self.file.lines():
            line = split(text)
            if line.is_header:
                calendar.read(line)
                continue
            talk = read_talk(line, self.writes_colons)
            # What looks like a time in some other text must not start a new day.
            time = calendar.read(line) if talk or is_remark(line) else None
            if time is None:
                yield Skipped(position, UNREADABLE)
            elif talk is None:
                yield Skipped(position, NOT_TALK)
            elif is_outsider:
                yield Skipped(position, NOT_A_MEMBER)
            else:
                yield self._entry(talk, position, time, bot)

    def _entry(self, talk: Talk, position: str, time: datetime, bot: Participant) -> Entry:
        if self.partner:
            target = self.partner if talk.nick == bot.id else bot.id
            room = f"DM {self.partner}"
        else:
            room = talk.channel or self.channel
            target = room = room if room.startswith(("#", "&")) else f"#{room}"
        when = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        # A log has no hosts or accounts, so the adapter marks each nick as unverified.
        raw = f"@time={when} :{talk.nick} {talk.command} {target} :{talk.text}"
        return Entry(raw, position, time.timestamp(), room, talk.nick)


class Calendar:
    """Gives a date to lines that have only a time of day, and a year to those without one."""

    def __init__(self, day: datetime, day_first: bool) -> None:
        self.day_first = day_first
        self.midnight = day
        self.now: datetime | None = None  # None until a line of this day has had a time.

    def read(self, line: Line) -> datetime | None:
        """The line's time, or that of the line before if it gives none. None if it is no time."""
        if line.date and (day := _read_day(line.date, self.midnight, self.day_first)):
            self.midnight = day
            self.now = None
        stamp = line.stamp
        if not stamp:
            return self.now or self.midnight
        if stamp["epoch"]:
            self.now = datetime.fromtimestamp(float(stamp["epoch"]), UTC)
            return self.now
        minutes = _read_time(f"{stamp['time']} {stamp['half'] or ''} {stamp['offset'] or ''}")
        if minutes is None:
            return None
        seconds = timedelta(seconds=float((stamp["second"] or "0").replace(",", ".")))
        time = self.midnight + minutes + seconds
        # A step back of an hour or less is the end of summer time, or a corrected clock.
        if self.now and time < self.now - timedelta(hours=1):
            self.midnight += timedelta(days=1)
            time += timedelta(days=1)
        self.now = max(time, self.now or time)
        return self.now


@lru_cache
def _read_day(text: str, today: datetime, day_first: bool) -> datetime | None:
    """None for a date in another language, say. The time of day then tells when a day ends."""
    is_new_year = today.month == 12 and "jan" in text.lower()
    default = datetime(today.year + is_new_year, today.month, 1)
    day_first = day_first and bool(_YEAR_LAST.search(text))  # Or 2026-01-05 would be in May.
    with suppress(ValueError, OverflowError):
        day = parse(text, default=default, dayfirst=day_first, ignoretz=True)
        if 1970 < day.year < 3000:
            return datetime(day.year, day.month, day.day, tzinfo=UTC)
    return None


@lru_cache(maxsize=24 * 60)
def _read_time(text: str) -> timedelta | None:
    """How long after midnight in UTC a time of day is."""
    with suppress(ValueError):
        time: datetime = parse(text, default=UNDATED)
        return time - UNDATED
    return None


def _date_in_path(file: File) -> datetime:
    with suppress(ValueError):
        if dates := _DATE_IN_PATH.findall("/".join(file.path.parts[-4:])):
            year, month, day = map(int, dates[-1])
            return datetime(year, month, day, tzinfo=UTC)
    return UNDATED


def _room_in_path(file: File) -> str:
    """Clients name the file or its folder after the channel or nick, and may add a date."""
    names = (_DATE_IN_PATH.sub("", file.path.stem), file.path.parent.name)
    for pattern in (r"#[^\s,:]*[^\s,:_.-]", r"^[^\W\d_][\w.-]*[^\W_]"):
        for name in names:
            if found := re.search(pattern, name):
                return found[0]
    return "channel"
