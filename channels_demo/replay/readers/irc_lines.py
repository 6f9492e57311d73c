"""One line of an IRC log, as any of the common clients and bouncers writes it."""

import re
from typing import NamedTuple

# A date is whatever words and figures come before the time of day. dateutil reads them.
_STAMP = re.compile(
    r"""(?x)\s*
    (?:(?!(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\s)
        (?P<channel>[\#&]*[^\W\d][\w.+-]*)\s+(?=\[?\d{4}-))? [\[(]?
    (?:(?P<epoch>1\d{9}(?:\.\d+)?) |
        (?:(?P<date>(?:[^\W\d]{2,12}[.,]*\s+){0,2}\d[\w\s,./-]{0,30}?)
            (?:T|[\]),\s|-]{1,5}(?:at\s)?[\[(]?))??
        (?P<time>\d\d?:\d\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?
        (?:\s?(?P<half>(?i:[ap]\.?m\.?)))?
        (?:\ ?(?:Z|UTC|GMT|[A-Z]{2,4}T(?=[\])])))?(?:\ ?(?P<offset>[+-]\d\d(?::?\d\d)?))?
        (?:\ (?P<year>(?:19|20)\d\d))?
    )(?:[\])]\ ?|(?=[\s<]))"""
)
_HEADER = re.compile(
    r"""(?x)\s*(?:
        Session\sIdent:\s(?P<room>\S*).* |
        Conversation\swith\s(?P<partner>\S+)\sat\s(?P<since>.*?)(?:\son\s.*)? |
        (?:[-\d]+\s[:\d]+\s*)?\*{4}\s+(?:Beginning|End)\sof\slog.* |
        \*{3}\sLogfile\s(?:started|closed).* |
        (?: ---\s(?:Log\s(?:opened|closed)|Day\schanged(?:\sto)?)
          | (?:\[00:00\]\s)?---(?=\s\w{3}\s\w{3}\s+\d)
          | \*{3,4}\s(?:BEGIN|ENDING)\sLOGGING(?:\sAT)?
          | Session\s(?:Start|Close|Time)(?:\s\(.*\))?:?
          | \#\s(?:Start|Stop)\slogging(?:\sat)?
          | \*{3}\son(?=\s\w+,?\s\w+\s)
        )(?P<date>.*\d)?.*
    )$"""
)

_NICK = r"[~&@%+]?(?P<nick>[\w\[\]\\`^{|}][^\s<>!@:#]*)"
_SAID = re.compile(  # A bridge's nick can have spaces in it, and some logs add the host.
    r"\s*(?:[|-] )?(?:(?P<channel>[#&][^\s<:]+):? )?<[~&@%+! ]*(?P<nick>[^\s<>!@:*-][^<>!@:]{0,63})"
    r"(?:[!@:][^\s<>]*)?>(?::(?=\s))?\s?(?P<text>.*)"
)
_SAID_IN_COLUMNS = re.compile(rf"\t{_NICK}(?:\t(?P<text>.*))?$")  # WeeChat.
_SAID_AFTER_COLON = re.compile(  # Pidgin and Twitch clients, but not a program's log.
    rf"\s*(?!(?i:trace|debug|info|warn|warning|error|fatal|critical):){_NICK}: (?P<text>.*)"
)
_ACTION = re.compile(
    rf"\s*(?:(?:\*|—|===|Action:|(?P<dot>•))\s|\*\*\*(?=\w)){_NICK}(?(dot):?)(?: (?P<text>.*))?$"
)
_WEECHAT_ACTION = "\t *\t"  # WeeChat puts no remark of its own behind this mark.
_NOTICE = re.compile(
    rf"\s*(?:(?P<dash>-)|--\tNotice\(){_NICK}(?(dash)(?:[:(/]\S*)?-:?|\)[^:]*:)\s(?P<text>.*)"
)
_SERVER_NEWS = re.compile(r"\s*(?:===|\*\*\*|-!-|-->|<--)\s")
# What a client puts in front of its own remarks. ZNC speaks as <***> and <*status>.
_MARK = re.compile(
    r"\s*(?:[*=!<>«»→←⇐⇒↔ℹ-]{2,}|[*«»→←⇐⇒↔ℹⓘ—•]|<\*\w+>|![\w-]+\.\S+)(?:\s|$)|\s*-?$|\t\t"
)
# Many clients write their remarks just like a /me, or with no mark, so their words must tell.
_ABOUT_A_NICK = (
    r"[(\[]\S*@\S+[)\]] +(?:has|Quit|quit|joined|left|entered|got)\b",
    r"has (?:joined|left) [#&]|has (?:quit(?: IRC)?|joined|left)(?: [(\[]|\.?$)",
    r"(?:entered|joined|left) (?:the (?:room|channel)|IRC)(?: \(|\.?$)",
    r"(?:is now known as|changed nick to|→) \S+$",
    r"sets (?:mode:? [+-]|modes \[|channel (?:limit|keyword) to )|set [+-][a-zA-Z]+(?: |$)",
    r"(?:sets|removes) (?:ban|quiet|exempt|invite(?: exempt)?) on \S+$",
    r"removes (?:user limit|channel keyword)$",
    r"(?:gives|removes) (?:voice|channel \S+ status) (?:to|from) \S+$",
    r"(?:changes|(?:has )?changed the|has set the) topic(?: to\b|:| (?:of|for|on) [#&])",
    r"was kicked (?:by|from|off) |(?:has )?kicked \S+ from (?:[#&]|the channel)",
)
_ABOUT_THE_SESSION = (
    r"You(?:'re| are| have| were) |Now talking [io]n [#&]|Nick change: |Netsplit ",
    r"(?:The t|T)opic (?:for [#&]|\([#&]|is )|Set by \S+ on |Mode is \+|Website: http",
    r"[#&]\S+ (?:mode change|created on) |mode(?:/[#&]| \()|(?:Channel|Retrieving) [#&]",
    r"(?:Attempting to rejoin|Rejoined) channel |Disconnected(?: \(| from | for |$)",
    r"Looking up \S+$|Connecting to \S|Connected(?:\.| to )|Received a CTCP |Loaded log from ",
    r"\[Users [#&]|\[[~&@%+ ]\S+ *\](?: \[|$)",  # The list of names.
    r"\[\S+\] (?:\(\S+@|[@+]?[#&]|\S+ :|is (?:logged in as|using a) |idle \d|End of WHOIS)",
)
_REMARK = re.compile(rf"\S+ +(?:{'|'.join(_ABOUT_A_NICK)})|{'|'.join(_ABOUT_THE_SESSION)}")
# A terminal's colours, the zeros that a crash leaves, and mIRC's styles, which it also puts around
# a nick and in front of a line. An editor may have left only the number of such a colour.
_NOISE = re.compile(
    r"\x1b\[[\d;]*m|\x03(?:\d\d?(?:,\d\d?)?)?|[\x00\x02\x1f]|\x0f(?=[>\]])|^\d\d(?=\[\d)"
)


class Talk(NamedTuple):
    nick: str
    text: str
    channel: str | None  # If the line names it.
    command: str = "PRIVMSG"


class Line(NamedTuple):
    """A line in its parts. A header, such as `--- Log opened`, is no message."""

    stamp: re.Match[str] | None
    rest: str
    date: str
    is_header: bool = False
    room: str | None = None  # If a header names it.


def split(text: str) -> Line:
    text = _NOISE.sub("", text)
    if header := _HEADER.match(text):
        date = header["date"] or header["since"] or ""
        return Line(None, text, date.strip()[:80], True, header["room"] or header["partner"])
    if stamp := _STAMP.match(text):
        date = f"{stamp['date']} {stamp['year'] or ''}".strip() if stamp["date"] else ""
        return Line(stamp, text[stamp.end() :], date)
    return Line(None, text, "")


def read_talk(line: Line, after_colon: bool) -> Talk | None:
    """What somebody said or did. With `after_colon`, the log writes `nick: text`."""
    rest = line.rest
    channel = line.stamp["channel"] if line.stamp else None
    found = _SAID.match(rest) or _SAID_IN_COLUMNS.match(rest)
    if not found and after_colon and line.stamp:
        found = _SAID_AFTER_COLON.match(rest)
    if found:
        return Talk(_nick(found), found["text"] or "", found.groupdict().get("channel") or channel)
    if found := _NOTICE.match(rest):
        return Talk(_nick(found), found["text"], channel, "NOTICE")
    if found := _ACTION.match(rest):
        text = found["text"] or ""
        sentence = f"{found['nick']} {text}".rstrip()
        if rest.startswith(_WEECHAT_ACTION) or not _REMARK.match(sentence):
            return Talk(_nick(found), f"\x01ACTION {text}\x01", channel)
    return None


def _nick(found: re.Match[str]) -> str:
    """A bridge's name may have dots or spaces, for which the adapter would take it for a server."""
    return re.sub(r"[\s\"#$%&'()*+,.;=?]+", "_", found["nick"].strip())


def is_remark(line: Line) -> bool:
    """Is it a join, a part or anything else that the client itself wrote?"""
    return bool(_MARK.match(line.rest) or _REMARK.match(line.rest.strip()))


def is_log(sample: list[str]) -> bool:
    """Other logs have timestamps too, so it takes a nick or a client's own words."""
    plain = 0  # Lines in a form that other files have too, now and then.
    for line in map(split, sample):
        if line.is_header:
            return True
        if not line.stamp:
            plain += bool(_SAID.match(line.rest))
        elif _has_marked_nick(line) or _SERVER_NEWS.match(line.rest):
            return True
        else:
            plain += bool(read_talk(line, True) or is_remark(line))
    return plain > len(sample) / 2


def writes_colons(sample: list[str]) -> bool:
    """In a log that marks its nicks, `word: text` is something else, such as `Topic: rain`."""
    return not any(map(_has_marked_nick, map(split, sample)))


def _has_marked_nick(line: Line) -> bool:
    rest = line.rest
    return bool(_SAID.match(rest) or (_SAID_IN_COLUMNS.match(rest) and rest.count("\t") > 1))
