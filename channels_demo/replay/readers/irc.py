"""An IRC client's log, as the lines that a server would have sent."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache

from dateutil.parser import parse

from channels_demo.replay.files import File
from channels_demo.replay.readers import irc_lines
from channels_demo.replay.readers.base import UNREADABLE, Entry, Participant, Reader, Skipped
from channels_demo.replay.readers.irc_lines import DATE, HEADER, split

DAY = 24 * 60 * 60
UNDATED = date(2000, 1, 1)
NOT_TALK = "joins, parts and other notices"

_DATE_IN_PATH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-/._]?(\d\d)[-/._]?(\d\d)(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)([-/.])(\d\d?)[-/.]\d")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d)?")


class IrcLog(Reader):
    """Read a line at a time, so a log of any length takes the same memory."""

    kind = "an IRC log"
    platform = "irc"

    def __init__(self, file: File, sample: list[str]) -> None:
        self.file = file
        self.channel = _channel(file)
        self.writes_colons = irc_lines.writes_colons(sample)
        self.has_year_last = any(map(_YEAR_LAST.search, map(_date_text, sample)))

    def people(self) -> Iterator[Participant]:
        for _, line in self.file.lines():
            if talk := irc_lines.read_talk(split(line)[1], self.writes_colons):
                yield Participant(talk.nick)

    def count(self) -> int:
        return sum(not HEADER.match(line) for _, line in self.file.lines())

    def notes(self, bot: Participant) -> list[str]:
        name = self.file.name
        notes = self.file.encoding_notes()
        first = next((each for each in self.entries(bot) if isinstance(each, Entry)), None)
        if first and datetime.fromtimestamp(first.time or 0, UTC).date() == UNDATED:
            notes.append(f"{name} has no dates, so its first day is taken as {UNDATED}.")
        if self.has_year_last and self._is_day_first is None:
            notes.append(f"{name} has dates that could be day/month; they are read as month/day.")
        return notes

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        calendar = Calendar(_date_in_path(self.file), bool(self._is_day_first))
        for number, line in self.file.lines():
            position = f"{self.file.name}:{number}"
            if HEADER.match(line):
                calendar.turn_to(_date_text(line))
                continue
            stamp, rest = split(line)
            time = calendar.read(stamp) if stamp else calendar.now
            talk = irc_lines.read_talk(rest, self.writes_colons and stamp is not None)
            if talk and time is not None:
                channel = talk.channel or (stamp and stamp["channel"]) or self.channel
                channel = channel if channel.startswith(("#", "&")) else f"#{channel}"
                when = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
                # A log has no hosts or accounts, so the adapter marks each nick as unverified.
                raw = f"@time={when[:-6]}Z :{talk.nick} {talk.command} {channel} :{talk.text}"
                yield Entry(raw, position, time, channel, talk.nick)
            else:
                yield Skipped(position, NOT_TALK if irc_lines.is_remark(rest) else UNREADABLE)

    @cached_property
    def _is_day_first(self) -> bool | None:
        """For dates such as 05/01/2026. None unless some date in the log settles it."""
        for _, line in self.file.lines() if self.has_year_last else ():
            if found := _YEAR_LAST.search(_date_text(line)):
                first, separator, second = found.groups()
                if max(int(first), int(second)) > 12 or separator == ".":
                    return int(second) <= 12
        return None


class Calendar:
    """Gives a date to lines that have only a time of day, and a year to those without one."""

    def __init__(self, day: date, day_first: bool) -> None:
        self.day_first = day_first
        self.midnight = _midnight(day)
        self.now = self.midnight
        self._time_of_day = 0.0

    def turn_to(self, text: str) -> bool:
        """Go to the start of the day that a text names, if it does."""
        today = datetime.fromtimestamp(self.midnight, UTC).date()
        if day := _parse_date(text, today, self.day_first):
            self.now = self.midnight = _midnight(day)
            self._time_of_day = 0
        return day is not None

    def read(self, stamp: re.Match[str]) -> float | None:
        if stamp["epoch"]:
            self.now = float(stamp["epoch"])
            return self.now
        hour = int(stamp["hour"])
        if stamp["half"]:
            hour = hour % 12 + 12 * (stamp["half"] in "pP")
        second = float((stamp["second"] or "0").replace(",", "."))
        time = hour * 3600 + int(stamp["minute"]) * 60 + second
        if stamp["date"]:
            if not self.turn_to(f"{stamp['date']} {stamp['year'] or ''}"):
                return None
        elif time < self._time_of_day - 3600:
            self.midnight += DAY
        else:  # Back by an hour at most: the end of summer time, or a corrected clock.
            time = max(time, self._time_of_day)
        self._time_of_day = time
        self.now = self.midnight + time - _offset(stamp["zone"])
        return self.now


def _date_text(line: str) -> str:
    if HEADER.match(line):  # Some put the time between the day and the year.
        found = DATE.search(_TIME_OF_DAY.sub("", line))
        return found[0] if found else ""
    stamp, _ = split(line)
    return stamp["date"] or "" if stamp else ""


@lru_cache
def _parse_date(text: str, today: date, day_first: bool) -> date | None:
    is_new_year = today.month == 12 and "jan" in text.lower()
    default = datetime(today.year + is_new_year, 1, 1)
    with suppress(ValueError, OverflowError):
        day: date = parse(
            text, default=default, dayfirst=day_first and bool(_YEAR_LAST.search(text))
        )
        return date(day.year, day.month, day.day) if 1970 < day.year < 3000 else None
    return None


def _date_in_path(file: File) -> date:
    with suppress(ValueError):
        if dates := _DATE_IN_PATH.findall("/".join(file.path.parts[-4:])):
            return date(*map(int, dates[-1]))
    return UNDATED


def _midnight(day: date) -> float:
    return (day - date(1970, 1, 1)).days * DAY


def _offset(zone: str | None) -> int:
    if not zone:
        return 0
    seconds = int(zone[1:3]) * 3600 + int(zone[3:].lstrip(":") or 0) * 60
    return -seconds if zone[0] == "-" else seconds


def _channel(file: File) -> str:
    """Clients name the file or its folder after the channel, and may add a date."""
    stem = _DATE_IN_PATH.sub("", file.path.stem)
    for name in (stem, file.path.parent.name):
        if found := re.search(r"#[^\s,:]*[^\s,:_.-]", name):
            return found[0]
    found = re.match(r"[^\W\d_][\w-]*[^\W_]", stem)
    return f"#{found[0] if found else 'channel'}"
