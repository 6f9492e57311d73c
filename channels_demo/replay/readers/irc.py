"""An IRC client's log of one channel, as the lines that a server would have sent."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime

from channels_demo.replay.files import File
from channels_demo.replay.readers.base import UNREADABLE, Entry, Participant, Reader, Skipped

DAY = 24 * 60 * 60
UNDATED = date(2000, 1, 1)
NOT_TALK = "joins, parts and other notices"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_STAMP = re.compile(
    r"""(?x)\s*\[?
    (?:(?P<date>\d{4}[-/.]\d\d[-/.]\d\d|(?P<month>[A-Za-z]{3})\ +(?P<day>\d\d?))[T\ ]\ *)?
    (?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?
    (?:\ ?(?P<half>(?i:[ap]))(?i:m))?(?P<zone>Z|\ ?UTC|\ ?[+-]\d\d:?\d\d)?
    (?:\]\ ?|(?=\s))"""
)
_NICK = r"[~&@%+]?(?P<nick>[\w\[\]\\`^{|}][^\s<>!@:]*)"
_FORMS = {
    # WeeChat puts tabs around the nick, and arrows in its place for joins and parts.
    "PRIVMSG": re.compile(rf"(?:\s*< ?|(?P<tab>\t)){_NICK}(?(tab)\t|>\s?)(?P<text>.*)"),
    "ACTION": re.compile(rf"\s*(?:\*|—|(?P<dot>•))\s{_NICK}(?(dot):?)(?: (?P<text>.*))?$"),
    "NOTICE": re.compile(rf"\s*-{_NICK}(?:[:(]\S*)?- (?P<text>.*)"),
}
# HexChat, mIRC and IRCCloud write these like a /me: what somebody did, then their own remarks.
_COMINGS = re.compile(
    r"\S+ (?:[(\[]\S+@\S+[)\]] (?:has|Quit)\b|has (?:joined|left) [#&]|has quit(?: IRC)?(?: \(|$)"
    r"|(?:(?:is|are) now known as|→) \S+$|sets (?:mode|ban on )|set [+-][a-zA-Z]+(?: |$)"
    r"|(?:changes|has changed the) topic to\b|was kicked (?:by|from) |has kicked \S+ from [#&]"
    r"|(?:gives|removes) (?:voice|channel \S+ status) (?:to|from) \S+$)"
    r"|Now talking [io]n [#&]|Topic (?:for [#&]|is ')|Set by \S+ on |Disconnected(?: \(|$)"
    r"|You have (?:left channel|been kicked from) |(?:Attempting to rejoin|Rejoined) channel "
)
_HEADER = re.compile(
    r"\s*(?:--- (?:Log (?:opened|closed)|Day changed)|\*{4} (?:BEGIN|ENDING) LOGGING"
    r"|Session (?:Start|Close|Time|Ident)|(?:[-\d]+ [:\d]+)?\s*\*{4} +(?:Beginning|End) of log)"
)
# Terminal colours, the zeros that a crash leaves, and the colour that mIRC starts a line with.
_NOISE = re.compile(r"\x1b\[[\d;]*m|\x00+|^\x03\d\d?(?=\[)")
_SERVER_NOTE = re.compile(r"\s*(?:===|\*\*\*|-!-) ")
_WORDY_DATE = re.compile(r"\b([A-Za-z]{3})\s+(\d\d?)\s(?:[\d:]{8}\s)?(\d{4})\b")
_NUMERIC_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-/._]?(\d\d)[-/._]?(\d\d)(?!\d)")


def is_log(lines: list[str]) -> bool:
    """Other logs have timestamps too, so it takes a `<nick>` or a client's own words."""
    for line in map(_clean, lines):
        rest = line[stamp.end() :] if (stamp := _STAMP.match(line)) else ""
        if _HEADER.match(line) or _SERVER_NOTE.match(rest) or _FORMS["PRIVMSG"].match(rest):
            return True
        if rest.startswith(("\t-->\t", "\t<--\t")):
            return True
    return False


class IrcLog(Reader):
    """Read a line at a time, so a log of any length takes the same memory."""

    kind, platform = "an IRC log", "irc"

    def __init__(self, file: File) -> None:
        self.file, self.channel = file, _channel(file)
        self.date = _find_date("/".join(file.path.parts[-4:]))

    def _lines(self) -> Iterator[tuple[int, str]]:
        return ((number, _clean(line)) for number, line in self.file.lines())

    def people(self) -> Iterator[Participant]:
        for _, line in self._lines():
            if (stamp := _STAMP.match(line)) and (said := _read(line[stamp.end() :])):
                yield Participant(said[0])

    def count(self) -> int:
        return sum(not _HEADER.match(line) for _, line in self._lines())

    def notes(self, bot: Participant) -> list[str]:
        first = next((e for e in self.entries(bot) if isinstance(e, Entry)), None)
        if first and datetime.fromtimestamp(first.time or 0, UTC).date() == UNDATED:
            return [f"{self.file.name} has no dates, so its first day is taken as {UNDATED}."]
        return []

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        calendar = Calendar(self.date or UNDATED)
        for number, line in self._lines():
            position = f"{self.file.name}:{number}"
            if _HEADER.match(line):
                if day := _find_date(line):
                    calendar.turn_to(day)
                continue
            stamp = _STAMP.match(line)
            if not stamp or (time := calendar.read(stamp)) is None:
                yield Skipped(position, NOT_TALK if _SERVER_NOTE.match(line) else UNREADABLE)
            elif said := _read(line[stamp.end() :]):
                nick, command, text = said
                when = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
                # A log has no hosts or accounts, so the adapter marks each nick as unverified.
                raw = f"@time={when[:-6]}Z :{nick} {command} {self.channel} :{text}"
                yield Entry(raw, position, time, self.channel, nick)
            else:
                yield Skipped(position, NOT_TALK)


class Calendar:
    """Gives a date to lines that have only a time of day."""

    def __init__(self, day: date) -> None:
        self.turn_to(day)

    def turn_to(self, day: date) -> None:
        self.midnight, self.latest = _midnight(day), 0.0

    def read(self, stamp: re.Match[str]) -> float | None:
        hour = int(stamp["hour"])
        if stamp["half"]:
            hour = hour % 12 + 12 * (stamp["half"] in "pP")
        time = hour * 3600 + int(stamp["minute"]) * 60 + float(stamp["second"] or 0)
        if stamp["date"]:
            day = self._day_in_year(stamp) if stamp["month"] else _find_date(stamp["date"])
            if day is None:
                return None
            self.turn_to(day)
        elif time < self.latest - 3600:
            self.midnight += DAY
        else:  # Back by an hour at most: the end of summer time, or a corrected clock.
            time = max(time, self.latest)
        self.latest = time
        return self.midnight + time - _offset(stamp["zone"])

    def _day_in_year(self, stamp: re.Match[str]) -> date | None:
        today = datetime.fromtimestamp(self.midnight, UTC)
        is_new_year = today.month == 12 and stamp["month"].lower() == "jan"
        return _find_date(f"{stamp['month']} {stamp['day']} {today.year + is_new_year}")


def _clean(line: str) -> str:
    return line if line.isprintable() else _NOISE.sub("", line)


def _read(rest: str) -> tuple[str, str, str] | None:
    """The nick, command and text of what follows a timestamp, if somebody said it."""
    for form, pattern in _FORMS.items():
        if found := pattern.match(rest):
            nick, text = found["nick"], found["text"] or ""
            if form != "ACTION":
                return nick, form, text
            if not _COMINGS.match(f"{nick} {text}".rstrip()):
                return nick, "PRIVMSG", f"\x01ACTION {text}\x01"
    return None


def _find_date(text: str) -> date | None:
    with suppress(ValueError):
        if (found := _WORDY_DATE.search(text)) and int(found[3]) > 1970:
            return date(int(found[3]), MONTHS.index(found[1].lower()) + 1, int(found[2]))
        if dates := _NUMERIC_DATE.findall(text):
            return date(*map(int, dates[-1]))
    return None


def _midnight(day: date) -> float:
    return (day - date(1970, 1, 1)).days * DAY


def _offset(zone: str | None) -> int:
    found = re.search(r"([+-])(\d\d):?(\d\d)", zone) if zone else None
    return int(f"{found[1]}1") * (int(found[2]) * 3600 + int(found[3]) * 60) if found else 0


def _channel(file: File) -> str:
    """Clients name the file or its folder after the channel, and may add a date."""
    stem = _NUMERIC_DATE.sub("", file.path.stem)
    for name in (stem, file.path.parent.name):
        if found := re.search(r"#[^\s,:]*[^\s,:_.-]", name):
            return found[0]
    found = re.match(r"[^\W\d_][\w-]*[^\W_]", stem)
    return f"#{found[0] if found else 'channel'}"
