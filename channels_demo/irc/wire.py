"""IRC lines, what sort of event each is, and the rules of the server that they come from."""

import re
from codecs import BOM_UTF8
from datetime import datetime
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase

from irctokens.hostmask import hostmask
from irctokens.line import Line, build, tokenise

from channels_demo.toolkit.api import Json
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.events import LIFECYCLE, MESSAGE, NOTICE, REACTION, UNKNOWN
from kernel import EventClass, NotDispatchedError, RateLimitedError, RefusedError

MAX_LINE = 512  # Bytes, with the sender's prefix and the CRLF.
MAX_TAGS = 8191
# Our own tag, on a message that was heard live: the nick that we held. A stored line may be run
# again after a restart, under another nick and after a later JOIN.
HEARD_AS = "channel-kit/heard-as"
MAX_CHANNELS = 1000
LONG_NICK = 30
LONGEST_USER_AND_HOST = len("!~@") + 20 + 64

_FOLDS = {
    name: str.maketrans(ascii_uppercase + upper, ascii_lowercase + lower)
    for name, upper, lower in (
        ("ascii", "", ""),
        ("rfc1459", "[]\\~", "{}|^"),
        ("rfc1459-strict", "[]\\", "{}|"),
        ("strict-rfc1459", "[]\\", "{}|"),
    )
}
_DEFAULTS = {"BOT": "", "CASEMAPPING": "rfc1459", "CHANTYPES": "#&", "STATUSMSG": "@+"}
_IN_NICK = r"[\w\[\]\\`^{|}-]"
NICK = re.compile(rf"(?:{_IN_NICK}|[~/]|[^\x00-\x7f])+")  # Bridges add "/" and emoji.
ADDRESS = re.compile(rf"@?{_IN_NICK}+[:,](?:\s|$)")
ACTION = re.compile(r"\x01ACTION(?: |\x01|$)", re.IGNORECASE)
ONE_TARGET = re.compile(r"[^\x00\r\n ,:][^\x00\r\n ,]*")

CTCP = EventClass(kind="interaction", can_start_agent_turn=False)
_LIFECYCLE = re.compile(
    r"\d{3}|JOIN|PART|QUIT|KICK|NICK|MODE|TOPIC|INVITE|AWAY|ACCOUNT|CHGHOST|SETNAME|REDACT"
    r"|PING|PONG|CAP|AUTHENTICATE|BATCH|ERROR|TAGMSG"
)
_TRY_AGAIN = ("263", "439", "707")
_DEFAULT_WAIT = 30  # Those numerics give no time in a form that programs can read.
# These numerics and FAIL codes are about the login or the server, and not about the message.
_MAY_PASS = {"400", "437", "451", "464", "465", "INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE"}


def read_line(raw: bytes | bytearray | str) -> Line | None:
    """One line, or None if it is blank. irctokens reads text that is not UTF-8 as Latin-1."""
    data = raw.encode(errors="surrogateescape") if isinstance(raw, str) else bytes(raw)
    data, _, rest = data.removeprefix(BOM_UTF8).lstrip().partition(b"\n")
    if len(data) > MAX_TAGS + MAX_LINE:
        raise ValueError(f"an IRC line has at most {MAX_TAGS + MAX_LINE} bytes")
    if rest.strip():
        raise ValueError("several IRC lines; pass one at a time")
    return tokenise(data) if data else None


def write_line(command: str, body: Json) -> str:
    """An API call as it goes on the wire, without the CRLF."""
    return build(command, list(body.get("params", ())), tags=body.get("tags")).format()


def sent_at(tags: dict[str, str]) -> int | None:
    """The server-time tag in milliseconds. A bad one is no reason to lose the message."""
    try:
        time = datetime.fromisoformat(tags["time"])
    except (KeyError, ValueError):
        return None
    return round(time.timestamp() * 1000) if time.tzinfo else None


def sender_id(line: Line) -> str:
    """Anybody can take a free nick, so only an account or a whole mask says who somebody is."""
    account = (line.tags or {}).get("account")
    mask = line.hostmask
    if account and account != "*" and not _is_relayed(line):  # That would be the bridge's account.
        return f"account:{account}"
    # A nick has no colon, so no mask can pass for one of the other two forms.
    return str(mask) if mask.username and mask.hostname else f"unverified:{mask}"


def is_from_bot(line: Line) -> bool:
    """A bridge is a bot, but a line that it relays under another's nick is that person's."""
    tags = line.tags or {}
    return ("bot" in tags or "draft/bot" in tags) and not _is_relayed(line)


def _is_relayed(line: Line) -> bool:
    return "draft/relaymsg" in (line.tags or {})


def sort(line: Line, network: "Network") -> EventClass:
    match line.command, line.params:
        case "PRIVMSG", [target, text] if line.source:
            if text.startswith("\x01") and not ACTION.match(text):
                return CTCP
            to_us = network.channel_of(target) or NICK.fullmatch(target)
            # Otherwise it is from a server, or from an operator to everybody on one ("$*.net").
            return MESSAGE if to_us and NICK.fullmatch(line.hostmask.nickname) else NOTICE
        case "PRIVMSG", _:
            raise ValueError("a PRIVMSG needs a source, a target and a text")
        case "NOTICE" | "WALLOPS", _:
            return NOTICE
        case "REDACT", [_, msgid, *_] if line.source:
            return LIFECYCLE.replace(retracts=msgid)
        case "TAGMSG", _ if {"+react", "+draft/react"} & set(line.tags or ()):
            return REACTION
    return LIFECYCLE if _LIFECYCLE.fullmatch(line.command) else UNKNOWN


def tags_of(command: str, response: Json) -> dict[str, str]:
    """The tags of the server's answer to a line, or the error that the answer stands for."""
    answer = str(response.get("command", ""))
    if answer in _TRY_AGAIN:
        raise RateLimitedError(float(response.get("retry_after", _DEFAULT_WAIT)))
    if answer == "FAIL" or answer.startswith(("4", "5", "716", "9")):
        params = response.get("params") or [""]
        code = params[1] if answer == "FAIL" and len(params) > 1 else answer
        error = NotDispatchedError if code in _MAY_PASS else RefusedError
        raise error(f"{command} was refused: {answer} {params[-1]}")
    if answer == "ERROR":
        raise ConnectionError("the server closed the connection")
    return response.get("tags") or {}


class Network:
    """The rules of one connection. They are the usual ones until the server says otherwise."""

    def __init__(self, me: str) -> None:
        self.nick = hostmask(me).nickname
        self.support = dict(_DEFAULTS)
        self.capabilities: set[str] | None = None  # None: we did not see the registration.
        self.joined_at: Recent[str, int] = Recent(MAX_CHANNELS)  # On the server's clock.

    def learn(self, line: Line) -> None:
        if line.tags and HEARD_AS in line.tags:
            self.nick = line.tags[HEARD_AS]
        match line.command, line.params:
            case "001", [nick, *_] if nick:
                self.nick = nick
                self.support = dict(_DEFAULTS)
                self.capabilities = self.capabilities or set()
            case "005", [_, *tokens]:
                for name, _, value in (token.partition("=") for token in tokens):
                    if name in _DEFAULTS:
                        self.support[name] = value
                    elif name[:1] == "-" and name[1:] in _DEFAULTS:
                        self.support[name[1:]] = _DEFAULTS[name[1:]]
            case "CAP", [_, "LS" | "ACK" | "DEL" as verb, *_, names]:
                self._negotiate(verb, set(names.split()))
            case "NICK", [nick, *_] if nick and self.is_from_me(line):
                self.nick = nick
            case "JOIN", [channel, *_] if self.is_from_me(line):
                self.joined_at.put(self.fold(channel), sent_at(line.tags or {}) or 0)

    def _negotiate(self, verb: str, names: set[str]) -> None:
        held = self.capabilities or set()
        if verb == "ACK":
            held = {name for name in held | names if f"-{name}" not in names}
        elif verb == "DEL":
            held -= names
        else:  # A new connection starts by asking what is on offer.
            held = set()
        self.capabilities = held & {"message-tags"}  # The only one that changes what we send.

    def fold(self, name: str) -> str:
        """The one spelling of a nick or channel. Under rfc1459, `[Bot]` is `{bot}`."""
        return _fold(name, self.support["CASEMAPPING"])

    def is_me(self, nick: str) -> bool:
        return self.fold(nick) == self.fold(self.nick)

    def is_from_me(self, line: Line) -> bool:
        return line.source is not None and self.is_me(line.hostmask.nickname)

    def is_playback(self, target: str, time: int | None) -> bool:
        """Some servers replay a channel's last lines to whoever joins, old commands included."""
        return time is not None and time < self.joined_at.get(self.fold(target), 0)

    def channel_of(self, target: str) -> tuple[str, str] | None:
        """The status prefix and the channel in a target such as `@#ops`; None for a nick."""
        types = tuple(self.support["CHANTYPES"])
        if target[:1] in self.support["STATUSMSG"] and target[1:].startswith(types):
            return target[0], target[1:]
        return ("", target) if target.startswith(types) else None

    def mention(self) -> re.Pattern[str]:
        """Matches our nick as a word of its own."""
        return _mention(self.nick, self.support["CASEMAPPING"])

    def room_for_text(self, target: str) -> int:
        """Bytes left in a PRIVMSG once the server has put our prefix in front of it.

        It allows for a long prefix, and not for the real one: a reply that is resumed after a
        restart, perhaps under another nick or host, must be split at the same places.
        """
        prefix = max(len(self.nick.encode()), LONG_NICK) + LONGEST_USER_AND_HOST
        return MAX_LINE - prefix - len(f": PRIVMSG {target} :\r\n".encode())


@lru_cache(maxsize=1024)
def _fold(name: str, mapping: str) -> str:
    table = _FOLDS.get(mapping.lower())
    return name.translate(table) if table else name.lower()  # The others cover all of Unicode.


@lru_cache(maxsize=64)
def _mention(nick: str, mapping: str) -> re.Pattern[str]:
    def spellings(char: str) -> str:
        same = (c for c in f"[]\\~{{}}|^{char}" if _fold(c, mapping) == _fold(char, mapping))
        return f"[{re.escape(''.join(dict.fromkeys(same)))}]"

    # Not inside a longer nick, an address, a path, a channel's name or a file's.
    before = rf"(?<!{_IN_NICK})(?<![@/#=~])(?<!\w\.)"
    after = rf"(?!{_IN_NICK}|[.@/]\w|://)"
    return re.compile(rf"{before}(@?{''.join(map(spellings, nick))}){after}", re.IGNORECASE)
