"""IRC over TLS: joins, a ping watchdog, and sends paced against flood limits."""

import asyncio
import logging
import re
import ssl
from contextlib import suppress
from time import monotonic
from typing import Annotated, Any

from irctokens.line import Line
from pydantic import Field

from channels_demo.irc import IrcAdapter
from channels_demo.irc.connection import STAMP, Connection, RejectedError, is_refusal
from channels_demo.irc.wire import MAX_LINE, write_line
from channels_demo.toolkit.api import Json
from channels_demo.toolkit.transport import ChannelOptions, FatalError, Intake, Transport, secret
from kernel import NotDispatchedError, RefusedError
from kernel.facts import ReplyMode

log = logging.getLogger("channel_kit.irc")

BURST = 4  # Lines that may go at once after a pause.

_BREAKS = re.compile(r"[\x00\r\n]")
ChannelName = Annotated[str, Field(pattern=r"^[#&+!][^\s,\x00]*$")]


class IrcOptions(ChannelOptions):
    host: str = Field(min_length=1, description="The server's name.")
    port: int | None = Field(None, ge=1, le=65535, description="6697, or 6667 without TLS.")
    tls: bool = Field(True, description="Encrypt, and check the server's certificate.")
    ca_file: str | None = Field(None, description="A certificate to trust, for a private server.")
    nick: str = Field(pattern=r"^[^\s\x00:#&,!@]+$", description="The nick to ask for.")
    join: tuple[ChannelName, ...] = Field((), description="The channels to join.")
    password_env: str | None = Field(None, description="The variable with the server's password.")
    sasl_user: str | None = Field(None, description="The account, if it is not the nick.")
    sasl_password_env: str | None = Field(None, description="The variable with its password.")
    line_seconds: float = Field(1, ge=0, description="The pause between lines, after a burst.")
    timeout: float = Field(30, gt=0, description="Seconds between pings, and to wait for one.")
    reply_mode: ReplyMode = Field("channel", description="How a message is answered.")


class IrcTransport(Transport):
    Options = IrcOptions
    options: IrcOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._link: Connection | None = None
        self._unread: list[str] = []  # It outlives a connection: a server repeats nothing.
        self._turn = asyncio.Lock()
        self._was_welcomed = False
        self._busy_until = 0.0  # On the flood clock, which each line moves ahead.

    async def connect(self) -> Any:
        options = self.options
        async with self._turn:  # A reply that is under way waits, and goes on after the joins.
            await self.close()
            link = self._link = Connection(options.nick, self._unread, options.timeout)
            try:
                await self._open(link)
                await link.exchange()  # The rest of the welcome answers no later line.
                if mode := link.network.support["BOT"]:  # Other bots then know not to answer.
                    await self._write(link, f"MODE {link.network.nick} +{mode}")
                for channel in options.join:
                    answers = await self._write(link, f"JOIN {channel}")
                    for refusal in filter(is_refusal, answers):
                        log.warning("cannot join %s: %r", channel, refusal.params[-1])
            except BaseException:
                link.close()
                raise
        nick = link.network.nick
        return self.adapter_for(
            IrcAdapter, bot_id=nick, bot_name=nick, reply_mode=options.reply_mode
        )

    async def listen(self, intake: Intake) -> None:
        if not (link := self._link):
            raise ConnectionError("not connected to IRC")
        watchdog = asyncio.create_task(self._watch(link))
        try:
            while self._unread or not link.lost:
                link.news.clear()
                lines = self._unread[:]
                await intake.accept(lines)
                del self._unread[: len(lines)]
                if not link.lost:
                    await link.news.wait()
            raise link.lost
        finally:
            watchdog.cancel()

    async def call(self, method: str, body: Json) -> Json:
        if method == "TAGMSG" and (self._turn.locked() or self._wait_left()):
            return {}  # Typing is not worth holding up a reply.
        async with self._turn:
            if not (link := self._link) or link.lost:
                raise NotDispatchedError("not connected to IRC")
            has_tags = "message-tags" in link.capabilities
            if method == "TAGMSG" and not has_tags:
                return {}
            answers = await self._write(link, _checked(method, body, has_tags))
        echoes = (line for line in answers if line.command == method)
        if answer := next(filter(is_refusal, answers), None) or next(echoes, None):
            return {"command": answer.command, "params": answer.params, "tags": answer.tags or {}}
        return {}

    async def close(self) -> None:
        if self._link:
            self._link.close()

    async def _open(self, link: Connection) -> None:
        options = self.options
        port = options.port or (6697 if options.tls else 6667)
        password = _password(options.password_env)
        sasl = _password(options.sasl_password_env)
        login = (options.sasl_user or options.nick, sasl) if sasl else None
        try:
            tls = ssl.create_default_context(cafile=options.ca_file) if options.tls else None
        except OSError as error:
            raise FatalError(f"cannot use ca_file {options.ca_file}: {error.strerror}") from None
        # Settings that have worked once are right, so a rejection is then the network's trouble.
        rejection = ConnectionError if self._was_welcomed else FatalError
        try:
            await link.open(options.host, port, tls, password, login)
        except ssl.SSLCertVerificationError as error:
            problem = f"{options.host} has a bad certificate ({error.verify_message})"
            raise rejection(f"{problem}; for a private server, set ca_file") from None
        except RejectedError as error:
            raise rejection(str(error)) from None
        except ssl.SSLError as error:
            hint = "if that port is a plain one, set tls = false"
            raise ConnectionError(f"no TLS with {options.host}:{port} ({error}); {hint}") from None
        self._was_welcomed = True

    async def _watch(self, link: Connection) -> None:
        """An exchange that gets no answer closes the connection, which ends `listen`."""
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(self.options.timeout)
                async with self._turn:
                    has_nick = link.network.is_me(self.options.nick)  # If not, it may be free now.
                    await link.exchange(None if has_nick else f"NICK {self.options.nick}")
                link.news.set()

    async def _write(self, link: Connection, line: str) -> list[Line]:
        await asyncio.sleep(self._wait_left())
        if link.lost:
            raise NotDispatchedError("not connected to IRC")
        self._busy_until = max(self._busy_until, monotonic()) + self.options.line_seconds
        return await link.exchange(line)

    def _wait_left(self) -> float:
        allowance = (BURST - 1) * self.options.line_seconds
        return max(self._busy_until - allowance - monotonic(), 0)


def _checked(method: str, body: Json, has_tags: bool) -> str:
    """The line for a call. A break would start a command, and a long line costs the connection."""
    try:
        bare = write_line(method, {"params": body.get("params", ())})
    except ValueError as error:
        raise RefusedError(f"not a valid IRC line: {error}") from None
    if _BREAKS.search(bare):
        raise RefusedError("an IRC line cannot hold CR, LF or NUL; send each line by itself")
    if len(bare.encode(errors="replace")) + len("\r\n") > MAX_LINE:
        raise RefusedError(f"an IRC line has at most {MAX_LINE} bytes; split the text")
    given = (body.get("tags") or {}) if has_tags else {}
    tags = {name: value for name, value in given.items() if not str(value).startswith(STAMP)}
    return write_line(method, body | {"tags": tags})


def _password(variable: str | None) -> str | None:
    if (value := variable and secret(variable)) and _BREAKS.search(value):
        raise FatalError(f"{variable} holds a line break; set it again")
    return value
