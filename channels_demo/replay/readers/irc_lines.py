"""One line of an IRC log, as any of the common clients and bouncers writes it."""

import re
from typing import NamedTuple

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = rf"""(?i:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ +)?(?:
      \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}} | (?:19|20)\d{{6}}
    | \d\d?\.?[-/\ ]?{_MONTH}(?:[-/,\ ]+\d{{4}}|-\d\d)?
    | {_MONTH}\ +\d\d?(?:st|nd|rd|th)?(?:,?\ +\d{{4}})?
))"""
DATE = re.compile(rf"(?x)\b{_DATE}(?!\d)")
STAMP = re.compile(
    rf"""(?x)\s*
    (?:(?P<channel>[\#&]*[^\W\d][\w.+-]*)\s+(?=\[?\d{{4}}-))?? [\[(]?
    (?:(?P<epoch>1\d{{9}}(?:\.\d+)?) |
        (?:(?P<date>{_DATE})[\])]?(?:T|[,\s|-]*(?:at\ )?)[\[(]?)?
        (?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?
        (?:\s?(?P<half>(?i:[ap]))\.?(?i:m)\.?)?
        (?:\ ?(?:Z|UTC|GMT|[A-Z]{{2,4}}T(?=[\])])))?(?:\ ?(?P<zone>[+-]\d\d(?::?\d\d)?))?
        (?:\ (?P<year>(?:19|20)\d\d))?
    )(?:[\])]\ ?|(?=[\s<]))"""
)
HEADER = re.compile(
    r"\s*(?:(?:\[00:00\] )?--- (?:Log (?:opened|closed)|Day changed|\w{3} \w{3} +\d)"
    r"|\*{3,4} (?:BEGIN|ENDING) LOGGING|Session (?:Start|Close|Time|Ident)|Conversation with \S+ at"
    r"|(?:[-\d]+ [:\d]+)?\s*\*{4} +(?:Beginning|End) of log|# (?:Start|Stop) logging"
    r"|\*{3} Logfile (?:started|closed)|\*{3} on \w+,? \w+ )"
)

_NICK = r"[~&@%+]?(?P<nick>[\w\[\]\\`^{|}][^\s<>!@:#]*)"
_SAID = re.compile(  # A bridge's nick can have spaces in it, and some logs add the host.
    r"\s*(?:[|-] )?(?:(?P<channel>[#&][^\s<:]+):? )?<[~&@%+! ]*(?P<nick>[^\s<>!@:-][^<>!@:]{0,63})"
    r"(?:[!@:][^\s<>]*)?>(?::(?=\s))?\s?(?P<text>.*)"
)
_SAID_IN_COLUMNS = re.compile(rf"\t{_NICK}(?:\t(?P<text>.*))?$")  # WeeChat.
_SAID_AFTER_COLON = re.compile(  # Pidgin and Twitch clients, but not a program's log.
    rf"\s*(?!(?i:trace|debug|info|warn|warning|error|fatal|critical):){_NICK}: (?P<text>.*)"
)
_ACTION = re.compile(
    rf"\s*(?:(?:\*|—|===|Action:|(?P<dot>•))\s|\*\*\*(?=\w)){_NICK}(?(dot):?)(?: (?P<text>.*))?$"
)
_NOTICE = re.compile(
    rf"\s*(?:(?P<dash>-)|--\tNotice\(){_NICK}(?(dash)(?:[:(]\S*)?-|\)[^:]*:)\s(?P<text>.*)"
)
_SERVER_NEWS = re.compile(r"\s*(?:===|\*\*\*|-!-|-->|<--)\s")
# What a client puts in front of its own remarks.
_MARK = re.compile(r"\s*(?:[*=!<>«»→←⇐⇒↔ℹ-]{2,4}|[*«»→←⇐⇒↔ℹⓘ—•])(?:\s|$)")
# Many write those just like a /me, so they are also known by their words.
_REMARK = re.compile(
    r"\S+ +(?:[(\[]\S*@\S+[)\]] +(?:has|Quit|joined|left|entered|got)\b|has (?:joined|left) [#&]"
    r"|has (?:quit(?: IRC)?|joined|left)(?: [(\[]|\.?$)|(?:entered|left) the room\b"
    r"|(?:(?:is|are) now known as|changed nick to|→) \S+$|sets (?:mode:? [+-]|modes \[|ban on )"
    r"|set [+-][a-zA-Z]+(?: |$)|(?:changes|(?:has )?changed the|has set the) topic\b"
    r"|was kicked (?:by|from|off) |has kicked \S+ from [#&]|removes ban on "
    r"|(?:gives|removes) (?:voice|channel \S+ status) (?:to|from) \S+$)"
    r"|Now talking [io]n [#&]|(?:The t|T)opic (?:for [#&]|\([#&]|is ')|Set by \S+ on |Netsplit "
    r"|Disconnected(?: \(|$)|Nick change: |[#&]\S+ mode change |mode(?:/[#&]| \()|Channel [#&]"
    r"|You have (?:left channel|been kicked from) |(?:Attempting to rejoin|Rejoined) channel "
)
# Terminal colours, the zeros that a crash leaves, and the colour that mIRC starts a line with.
_NOISE = re.compile(r"\x1b\[[\d;]*m|\x00+|^\x03\d\d?(?=\[)")


class Talk(NamedTuple):
    nick: str
    command: str
    text: str
    channel: str | None = None


def split(line: str) -> tuple[re.Match[str] | None, str]:
    """A line's timestamp, if it has one, and the rest."""
    if not line.isprintable():
        line = _NOISE.sub("", line)
    stamp = STAMP.match(line)
    return stamp, line[stamp.end() :] if stamp else line


def read_talk(rest: str, after_colon: bool) -> Talk | None:
    """What somebody said or did. With `after_colon`, the log writes `nick: text`."""
    if found := _SAID.match(rest):
        return Talk("_".join(found["nick"].split()), "PRIVMSG", found["text"], found["channel"])
    if found := _SAID_IN_COLUMNS.match(rest):
        return Talk(found["nick"], "PRIVMSG", found["text"] or "")
    if after_colon and (found := _SAID_AFTER_COLON.match(rest)):
        return Talk(found["nick"], "PRIVMSG", found["text"])
    if found := _NOTICE.match(rest):
        return Talk(found["nick"], "NOTICE", found["text"])
    if found := _ACTION.match(rest):
        text = found["text"] or ""
        if not _REMARK.match(f"{found['nick']} {text}".rstrip()):
            return Talk(found["nick"], "PRIVMSG", f"\x01ACTION {text}\x01")
    return None


def is_remark(rest: str) -> bool:
    """Is it a join, a part or anything else that the client itself wrote?"""
    return bool(_MARK.match(rest) or _REMARK.match(rest.strip()))


def is_log(lines: list[str]) -> bool:
    """Other logs have timestamps too, so it takes a nick or a client's own words."""
    plain = 0  # Lines in a form that other files have too, now and then.
    for line in lines:
        stamp, rest = split(line)
        if HEADER.match(line) or (stamp and (_has_marked_nick(rest) or _SERVER_NEWS.match(rest))):
            return True
        plain += bool((_SAID_AFTER_COLON if stamp else _SAID).match(rest))
    return plain > len(lines) / 2


def writes_colons(lines: list[str]) -> bool:
    """In a log that marks its nicks, `word: text` is something else, such as `Topic: rain`."""
    return not any(_has_marked_nick(split(line)[1]) for line in lines)


def _has_marked_nick(rest: str) -> bool:
    return bool(_SAID.match(rest) or (_SAID_IN_COLUMNS.match(rest) and rest.count("\t") > 1))
