"""One connection to an IRC server: registration, and lines with answers."""

import asyncio
import re
import ssl
from base64 import b64encode
from contextlib import suppress
from secrets import randbelow, token_hex

from irctokens.line import Line

from channels_demo.irc.wire import HEARD_AS, Network, read_line, sent_at

CAPABILITIES = {
    "account-tag",
    "draft/message-redaction",
    "draft/relaymsg",
    "echo-message",
    "message-tags",
    "server-time",
}
STAMP = "kit-"  # Starts a msgid that we made up.
MAX_UNREAD = 10_000

_REFUSAL = re.compile(r"FAIL|263|[45]\d\d|707|716")
# What an adapter has no use for: our own housekeeping, and numerics such as the MOTD.
_NOISE = re.compile(r"PING|PONG|AUTHENTICATE|(?!001|005)\d{3}")


class RejectedError(ConnectionError):
    """The server turned down our settings. While its services are away, it turns down good ones."""


class Connection:
    """Lines for the adapter gather in `unread`. `news` is set when that or `lost` changes."""

    def __init__(self, nick: str, unread: list[str], timeout: float) -> None:
        self.wanted_nick = nick
        self.unread = unread
        self.timeout = timeout
        self.network = Network(nick)
        self.capabilities: set[str] = set()
        self.news = asyncio.Event()
        self.lost: Exception | None = None
        self._offered: set[str] = set()
        self._login: str | None = None
        self._logged_in = False
        self._registered = False
        self._awaited = "001"  # A welcome, or a PONG's token.
        self._done = asyncio.Event()
        self._answers: list[Line] = []
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None

    async def open(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        password: str | None,
        login: tuple[str, str] | None,
    ) -> None:
        """Returns once the server has welcomed us. `login` is an account and its password."""
        self._login = login and b64encode("\0".join(["", *login]).encode()).decode()
        user = re.sub(r"[^a-zA-Z0-9]", "", self.wanted_nick)[:9] or "bot"
        async with asyncio.timeout(self.timeout):
            reader, self._writer = await asyncio.open_connection(host, port, ssl=tls)
        self._reading = asyncio.create_task(self._read(reader))
        self._send("CAP LS 302")  # First, so that the server holds its welcome until CAP END.
        if password:
            self._send(f"PASS :{password}")
        self._send(f"NICK {self.wanted_nick}")
        self._send(f"USER {user} 0 * :{self.wanted_nick}")
        await self._wait()

    async def exchange(self, line: str | None = None) -> list[Line]:
        """Write a line, and return what came back. One at a time.

        A server says nothing on success, but it answers in order: so a PING follows the line.
        """
        self._awaited = token_hex(4)
        self._answers = []
        self._done.clear()
        self._send("\r\n".join(filter(None, [line, f"PING :{self._awaited}"])))
        await self._wait()
        return self._answers

    def close(self, reason: Exception | None = None) -> None:
        self.lost = self.lost or reason or ConnectionError("the IRC connection closed")
        self._done.set()
        self.news.set()
        if self._writer:
            self._send("QUIT")
            self._writer.transport.abort()  # A dead peer would never take the rest.

    def _send(self, line: str) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(line.encode(errors="replace") + b"\r\n")

    async def _read(self, reader: asyncio.StreamReader) -> None:
        """Runs until either side closes the connection."""
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                while True:
                    data = await reader.readuntil(b"\n")
                    with suppress(ValueError, LookupError):  # One malformed line is skipped.
                        self._hear(data)
        finally:
            self.close()

    async def _wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.timeout):
                if not self.lost:
                    await self._done.wait()
        if self._awaited:
            self.close(ConnectionError(f"the IRC server gave no answer in {self.timeout:g} s"))
            raise self.lost or ConnectionError

    def _hear(self, data: bytes) -> None:
        if self.lost or not (line := read_line(data)):
            return
        self.network.learn(line)
        if not self._registered:
            self._register(line)
        if self._awaited and (self.network.is_from_me(line) or is_refusal(line)):
            self._answers.append(line)
        match line.command, line.params:
            case ("001" as token, _) | ("PONG", [*_, token]) if token == self._awaited:
                self._awaited = ""
                self._done.set()
            case "PONG", _:  # It ends an exchange that was cancelled. Those answers are not ours.
                self._answers.clear()
            case "PING", [*_, token]:
                self._send(f"PONG :{token}")
            case "CAP", [_, "DEL", *_, names]:
                self.capabilities -= set(names.split())
            case "ERROR", [*_, reason]:
                self.close(ConnectionError(f"the IRC server closed the connection: {reason!r}"))
        if not _NOISE.fullmatch(line.command):
            self.unread.append(self._stamped(line))
            self.news.set()
            if len(self.unread) > MAX_UNREAD:
                self.close(ConnectionError(f"over {MAX_UNREAD} IRC lines wait to be stored"))

    def _stamped(self, line: Line) -> str:
        """With what it takes to read the line the same way after a restart."""
        tags = dict(line.tags or {})
        tags["msgid"] = tags.get("msgid") or STAMP + token_hex(10)
        if line.command == "PRIVMSG" and line.params:
            place = self.network.channel_of(line.params[0])
            if not (place and self.network.is_playback(place[1], sent_at(tags))):
                tags[HEARD_AS] = self.network.nick
        return Line(tags, line.source, line.command, line.params).format()

    def _register(self, line: Line) -> None:
        send = self._send
        match line.command, line.params:
            case "CAP", [_, "LS", *more, names]:
                self._offered |= {name.partition("=")[0] for name in names.split()}
                asked = self._offered & (CAPABILITIES | ({"sasl"} if self._login else set()))
                if not more:  # A "*" says that the list goes on.
                    send(f"CAP REQ :{' '.join(sorted(asked))}" if asked else "CAP END")
            case "CAP", [_, "ACK" | "NAK" as verb, *_, names]:
                self.capabilities = set(names.split()) if verb == "ACK" else set()
                send("AUTHENTICATE PLAIN" if "sasl" in self.capabilities else "CAP END")
            case "AUTHENTICATE", ["+"] if self._login:
                for start in range(0, len(self._login) + 1, 400):
                    send(f"AUTHENTICATE {self._login[start : start + 400] or '+'}")
            case "903", _:
                self._logged_in = True
                send("CAP END")
            case "902" | "904" | "905", _:
                self.close(RejectedError("the SASL login failed; check sasl_user and its password"))
            case "906", _:
                self.close(ConnectionError("the SASL login was broken off: services may be away"))
            case ("464", _) | ("ERROR", _) if _is_about_password(line):
                self.close(RejectedError("the IRC server refused the password; check password_env"))
            case "432" | "465", [*_, reason]:
                self.close(RejectedError(f"the IRC server refused {self.wanted_nick}: {reason!r}"))
            case "433" | "436" | "437", _:
                # Never the same fallback: after a lost connection, our own ghost holds the last.
                stem = self.wanted_nick[: max(len(self.wanted_nick), 9) - 3]
                send(f"NICK {stem}{randbelow(1000):03}")
            case "001", _ if self._login and not self._logged_in:
                self.close(
                    RejectedError(
                        "the IRC server offers no SASL; if it never does, use password_env"
                    )
                )
                self._awaited = "nothing"
            case "001", _:
                self._registered = True


def is_refusal(line: Line) -> bool:
    return _REFUSAL.fullmatch(line.command) is not None


def _is_about_password(line: Line) -> bool:
    """ngircd sends no 464. It only says why it hangs up."""
    return line.command == "464" or "password" in " ".join(line.params).lower()
