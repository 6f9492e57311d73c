"""Slack's Web API and files. Events come by Socket Mode, or over HTTP from the Events API."""

import asyncio
import hmac
import json
import logging
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from aiohttp import ClientWebSocketResponse, ClientWSTimeout, WSMsgType, web
from pydantic import Field
from yarl import URL

from channels_demo.slack import SlackAdapter
from channels_demo.slack.wire import DEAD_TOKEN
from channels_demo.toolkit.api import Json
from channels_demo.toolkit.transport import FatalError, Intake
from channels_demo.toolkit.web import (
    Answer,
    BaseUrl,
    WebOptions,
    WebTransport,
    as_form,
    bearer,
    proxy_for,
    read_upload,
)
from kernel import Media, NotDispatchedError, RefusedError
from kernel.extras.limits import MAX_EVENT_BYTES
from kernel.extras.settings import AnyCase
from kernel.facts import ReplyMode

log = logging.getLogger("channel_kit.slack")

FILE_HOST = "slack-files.com"  # A download may be sent on to it, and goes without the token.
MIN_SOCKET_SECONDS = 10  # Slack asks for a new socket every few hours. Any faster is a fault.
SIGNATURE_SECONDS = 5 * 60  # An older request may be a replay.

# A team's id and a file's. Voice and video clips are under files-tmb, with a suffix.
_FILE_FOLDER = re.compile(r"/files-(pri|tmb)/\w+-(?P<id>\w+)(-\w+)?/")
_WRONG_TOKEN = (*DEAD_TOKEN, "not_allowed_token_type", "missing_scope")
_REFRESH = ("warning", "refresh_requested")


class SlackOptions(WebOptions):
    token_env: str = Field("SLACK_BOT_TOKEN", description="The variable with the xoxb- token.")
    base_url: BaseUrl = Field("https://slack.com/api", description="The Web API's root.")
    mode: Annotated[Literal["socket", "events"], AnyCase] = Field(
        "socket", description="Socket Mode, or the Events API over HTTP."
    )
    app_token_env: str = Field("SLACK_APP_TOKEN", description="For socket: the xapp- token's.")
    signing_secret_env: str = Field("SLACK_SIGNING_SECRET", description="For events: the secret's.")
    host: str = Field("127.0.0.1", min_length=1, description="For events: where to listen.")
    port: int = Field(3000, ge=1, le=65535, description="For events: the port.")
    path: str = Field("/slack/events", pattern="^/", description="For events: the path.")
    reply_mode: ReplyMode | None = Field(None, description="How a message is answered.")
    link_previews: bool = Field(False, description="Let Slack fetch what an agent links to.")


class SlackTransport(WebTransport):
    Options = SlackOptions
    options: SlackOptions

    def __init__(
        self, options: SlackOptions, downloads: Path, adapter: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(options, downloads, adapter)
        self.files.other_hosts.add(FILE_HOST)
        is_socket = options.mode == "socket"
        self._key = self._secret(options.app_token_env if is_socket else options.signing_secret_env)
        self._socket_url: str | None = None  # Each is good for one connection.

    async def connect(self) -> Any:
        me = await self._ask("auth.test", self._token, self.options.token_env)
        if self.options.mode == "socket":  # Now, so that a bad app token fails at the start too.
            self._socket_url = await self._new_socket_url()
        return self.adapter_for(
            SlackAdapter,
            bot_id=me["user_id"],
            bot_name=me.get("user"),
            look_up_names=True,
            download=self.download if self.files.limit else None,
            reply_mode=self.options.reply_mode,
            link_previews=self.options.link_previews,
        )

    async def listen(self, intake: Intake) -> None:
        receive = self._read_sockets if self.options.mode == "socket" else self._serve_requests
        await receive(intake)

    async def call(self, method: str, body: Json) -> Json:
        if method == "upload":
            return await self._upload(URL(str(body.get("url"))), body["file"])
        answer = await self._call(method, body, self._token)
        if (error := answer.get("error")) in DEAD_TOKEN:  # The socket outlives the bot's token.
            fatal = _refused_token(self.options.token_env, error)
            raise NotDispatchedError(f"Slack refused {method}: {error}") from fatal
        return answer

    async def download(self, media: Media) -> Media:
        """Fetch a file that Slack holds. An external one, such as a Google document, stays a link.

        Its sharer chose an external file's address, which may name a Web API method or somebody
        else's file. The address of a file that Slack holds has that file's own id in it.
        """
        url = URL(media.url or "")
        folder = _FILE_FOLDER.match(url.raw_path)
        if not (self.files.is_home(url) and folder and media.id == folder["id"]):
            return media.replace(error="the address is not that of a file that Slack holds")
        return await self._fetch(media, url, folder[0], bearer(self._token))

    # The Web API

    async def _call(self, method: str, body: Json, token: str) -> Json:
        # Every method takes a form, and those that only read take nothing else.
        url = URL(f"{self.options.base_url}/{method}")
        answer = await self._request(method, "POST", url, as_form(body), bearer(token))
        if answer.body and "ok" in answer.body:
            return answer.body | answer.wait
        return _failure(answer)

    async def _upload(self, url: URL, file: Path) -> Json:
        if not self.files.is_home(url):
            raise RefusedError(f"will not upload to {url.host}, which is not Slack")
        answer = await self._request("an upload", "POST", url, await read_upload(file))
        return {"ok": True} if answer.status == 200 else _failure(answer)

    async def _ask(self, method: str, token: str, variable: str) -> Json:
        """A call that the bot cannot do without."""
        while (answer := await self._call(method, {}, token)).get("error") == "ratelimited":
            wait = answer.get("retry_after") or 30
            log.warning("Slack limits the rate of %s; asking again in %g s", method, wait)
            await asyncio.sleep(wait)
        if answer["ok"]:
            return answer
        error = answer.get("error")
        if error in _WRONG_TOKEN:
            raise _refused_token(variable, error)
        raise ConnectionError(f"{method} failed: {error or answer.get('status')}")

    # Socket Mode

    async def _new_socket_url(self) -> str:
        opened = await self._ask("apps.connections.open", self._key, self.options.app_token_env)
        return str(opened["url"])

    async def _open_socket(self) -> ClientWebSocketResponse:
        url = URL(self._socket_url or await self._new_socket_url())
        self._socket_url = None
        with self._failures("opening Slack's socket"):
            return await self.session.ws_connect(
                url,
                proxy=proxy_for(url),
                heartbeat=self.options.timeout / 2,
                timeout=ClientWSTimeout(ws_close=1),  # A dead peer never says goodbye.
            )

    async def _read_sockets(self, intake: Intake) -> None:
        """The next socket opens before the last one closes: an event in a gap would come late."""
        sockets = [await self._open_socket()]
        ours = 1  # How many were open when the newest said hello.
        renewed = -math.inf
        try:
            while True:
                while not await self._take(sockets[0], intake, self.options.timeout / 4, ours):
                    pass
                if time.monotonic() - renewed < MIN_SOCKET_SECONDS:
                    raise ConnectionError("Slack asks for one new socket after another")
                renewed = time.monotonic()
                sockets.append(await self._open_socket())
                ours = 2
                with suppress(ConnectionError):  # Slack offers again what is not acknowledged.
                    await self._take(sockets[0], intake, 0.1, ours)
                await sockets.pop(0).close()
        finally:
            for socket in sockets:
                await socket.close()

    async def _take(
        self, socket: ClientWebSocketResponse, intake: Intake, patience: float, ours: int
    ) -> bool:
        """Store what has arrived in one commit, and then acknowledge it. Is a new socket due?"""
        frames = await _arrived(socket, patience)
        envelopes = [each for each in frames if "envelope_id" in each]
        await intake.accept([_event(each.get("payload") or {}) for each in envelopes])
        for each in envelopes:
            await socket.send_json({"envelope_id": each["envelope_id"]})
        if any(each.get("num_connections", 0) > ours for each in frames):
            log.warning(
                "this Slack app has other sockets open, and each gets a share of its messages; "
                "stop any other bot or notebook that uses the token in %s",
                self.options.app_token_env,
            )
        reasons = [each.get("reason") for each in frames if each.get("type") == "disconnect"]
        for reason in reasons:
            if reason == "link_disabled":
                raise FatalError("Socket Mode is off; turn it on in the Slack app's settings")
            if reason not in _REFRESH:
                raise ConnectionError(f"Slack closed the socket: {reason}")
        return bool(reasons)

    # The Events API

    async def _serve_requests(self, intake: Intake) -> None:
        app = web.Application(client_max_size=MAX_EVENT_BYTES)
        app.router.add_post(self.options.path, partial(self._answer, intake))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=3)
        await runner.setup()
        try:
            await _bind(runner, self.options.host, self.options.port)
            while True:
                await intake.accept([])
                await asyncio.sleep(self.options.timeout)
        finally:
            await runner.cleanup()

    async def _answer(self, intake: Intake, request: web.Request) -> web.Response:
        """If the event cannot be stored the answer is a 500, and Slack sends it again."""
        body = await request.read()
        if not _is_signed(body, request.headers, self._key):
            return web.Response(status=401, text="wrong signature, or over five minutes old")
        try:
            if request.content_type == "application/x-www-form-urlencoded":
                form = dict(parse_qsl(body.decode(), keep_blank_values=True))  # A command or click.
                payload = _event(json.loads(form["payload"]) if "payload" in form else form)
            else:
                payload = _event(json.loads(body))
        except (ValueError, AttributeError, RecursionError):
            return web.Response(status=400, text="the body is no JSON object and no form")
        if payload.get("type") == "url_verification":
            return web.Response(text=str(payload.get("challenge", "")))
        if "ssl_check" not in payload:
            await intake.accept([payload])
        return web.Response()


async def _arrived(socket: ClientWebSocketResponse, patience: float) -> list[Json]:
    """All the frames that have arrived; none, after a quiet while on a socket that is alive."""
    frames: list[Json] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(patience) as deadline:
            async for message in socket:
                if not frames:
                    deadline.reschedule(0)  # From now on, stop at the first read that must wait.
                if message.type is WSMsgType.TEXT:
                    frames.append(json.loads(message.data))
    if socket.closed and not frames:
        raise ConnectionError("Slack's socket closed, or stopped answering pings")
    return frames


async def _bind(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise FatalError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def _refused_token(variable: str, error: object) -> FatalError:
    return FatalError(f"Slack refused the token in {variable} ({error}); copy it again")


def _is_signed(body: bytes, headers: Mapping[str, str], secret: str) -> bool:
    sent_at = headers.get("X-Slack-Request-Timestamp", "")
    signature = headers.get("X-Slack-Signature", "")
    if not (re.fullmatch(r"[0-9]{1,12}", sent_at) and signature.isascii()):
        return False
    if abs(time.time() - int(sent_at)) > SIGNATURE_SECONDS:
        return False
    digest = hmac.digest(secret.encode(), f"v0:{sent_at}:".encode() + body, "sha256")
    return hmac.compare_digest(signature, f"v0={digest.hex()}")


def _event(payload: Json) -> Json:
    """What is stored. The old verification token is a secret, and nothing reads it."""
    return {name: value for name, value in payload.items() if name != "token"}


def _failure(answer: Answer) -> Json:
    """For an answer that is not JSON. With no `error`, an adapter takes the outcome as unknown."""
    failure = {"ok": False, "status": answer.status, **answer.wait}
    if answer.status == 429:
        failure["error"] = "ratelimited"
    return failure
