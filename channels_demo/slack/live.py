"""Slack on slack_sdk. Events come by Socket Mode, or over HTTP from the Events API."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl
from urllib.request import proxy_bypass

from aiohttp import web
from pydantic import Field
from slack_sdk.errors import SlackApiError
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from channels_demo.slack import SlackAdapter
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.transport import FatalError, Intake
from channels_demo.toolkit.web import (
    SILENT,
    BaseUrl,
    WebOptions,
    WebTransport,
    read_upload,
    retry_after,
)
from kernel import Media, NotDispatchedError
from kernel.calls import finish
from kernel.facts import ReplyMode
from kernel.limits import MAX_EVENT_BYTES
from kernel.model import AnyCase

# A team's id and a file's. Voice and video clips are under files-tmb, with a suffix.
_FILE_FOLDER = re.compile(r"/files-(pri|tmb)/\w+-(?P<id>\w+)(-\w+)?/")
_BAD_TOKEN = {
    *("invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired"),
    *("not_allowed_token_type", "missing_scope"),
}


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


class SlackTransport(WebTransport):
    Options = SlackOptions
    options: SlackOptions

    def __init__(
        self, options: SlackOptions, downloads: Path, adapter: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(options, downloads, adapter)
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
        )

    async def listen(self, intake: Intake) -> None:
        receive = self._read_socket if self.options.mode == "socket" else self._serve_requests
        while True:  # Slack asks for a new socket every few hours, which is no failure.
            await receive(intake)

    async def call(self, method: str, body: Json) -> Json:
        if method == "upload":
            return await self._upload(URL(str(body.get("url"))), body["file"])
        return await self._call(method, body, self._token)

    async def download(self, media: Media) -> Media:
        """Fetch a file that Slack holds. An external one, such as a Google document, stays a link.

        Its sharer chose an external file's address, which may name a Web API method or somebody
        else's file. The address of a file that Slack holds has that file's own id in it.
        """
        url = URL(media.url or "")
        folder = _FILE_FOLDER.match(url.raw_path)
        if not (self.files.is_home(url) and folder and media.id == folder["id"]):
            return media
        return await self._fetch(media, url, media.name or url.name, folder[0], bearer=True)

    # The Web API

    def _client(self, token: str) -> AsyncWebClient:
        # By default the SDK repeats a call whose connection dropped, and so may post twice.
        client = AsyncWebClient(
            token, self.options.base_url, session=self.session, retry_handlers=[], logger=SILENT
        )
        client.proxy = None  # The session finds it, and unlike the SDK heeds NO_PROXY.
        return client

    async def _call(self, method: str, body: Json, token: str) -> Json:
        # Every method takes a form, and those that only read take nothing else.
        form = {
            k: v if isinstance(v, str) else json.dumps(v) for k, v in body.items() if v is not None
        }
        with self._request(method):
            try:
                response = await self._client(token).api_call(method, data=form)
            except SlackApiError as error:
                if not isinstance(response := error.response, AsyncSlackResponse):
                    raise
        if isinstance(response.data, dict) and "ok" in response.data:
            return response.data | retry_after(response.headers)
        return _failure(response.status_code) | retry_after(response.headers)

    async def _upload(self, url: URL, file: Path) -> Json:
        if not self.files.is_home(url):
            raise NotDispatchedError(f"will not upload to {url.host}, which is not Slack")
        data = await read_upload(file)
        with self._request("an upload"):
            async with self.session.post(
                url, data=BytesIO(data), allow_redirects=False
            ) as response:
                outcome = {"ok": True} if response.status == 200 else _failure(response.status)
                return outcome | retry_after(response.headers)

    async def _ask(self, method: str, token: str, variable: str) -> Json:
        """A call that the bot cannot do without."""
        while (answer := await self._call(method, {}, token)).get("error") == "ratelimited":
            wait = answer.get("retry_after") or 30
            await asyncio.sleep(wait)
        if answer["ok"]:
            return answer
        if (error := answer.get("error")) in _BAD_TOKEN:
            raise FatalError(f"Slack refused the token in {variable} ({error}); copy it again")
        raise ConnectionError(f"{method} failed: {error or answer.get('status')}")

    # Socket Mode

    async def _new_socket_url(self) -> str:
        opened = await self._ask("apps.connections.open", self._key, self.options.app_token_env)
        return str(opened["url"])

    async def _read_socket(self, intake: Intake) -> None:
        url, self._socket_url = self._socket_url or await self._new_socket_url(), None
        socket = _Socket(self._client(self._key), url, self.options.timeout / 4)
        try:
            with self._request("opening Slack's socket"):
                await asyncio.wait_for(socket.connect(), self.options.timeout)  # type: ignore[no-untyped-call]
            while True:
                frames = await socket.read()
                envelopes = [frame for frame in frames if "envelope_id" in frame]
                await intake.accept([_event(each.get("payload") or {}) for each in envelopes])
                for each in envelopes:
                    await socket.send_socket_mode_response({"envelope_id": each["envelope_id"]})
                reasons = [
                    each.get("reason") for each in frames if each.get("type") == "disconnect"
                ]
                if "link_disabled" in reasons:
                    raise FatalError("Socket Mode is off; turn it on in the Slack app's settings")
                if reasons:
                    return
        finally:
            await finish(socket.close())  # type: ignore[no-untyped-call]

    # The Events API

    async def _serve_requests(self, intake: Intake) -> None:
        host, port = self.options.host, self.options.port
        app = web.Application(client_max_size=MAX_EVENT_BYTES)
        app.router.add_post(self.options.path, partial(self._answer, intake))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=3)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise FatalError(f"cannot listen on {host}:{port}: {error.strerror}") from None
            while True:
                await intake.accept([])
                await asyncio.sleep(self.options.timeout)
        finally:
            await runner.cleanup()

    async def _answer(self, intake: Intake, request: web.Request) -> web.Response:
        """If the event cannot be stored the answer is a 500, and Slack sends it again."""
        body = await request.read()
        if not SignatureVerifier(self._key).is_valid_request(body, request.headers):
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


class _Socket(SocketModeClient):
    """The SDK's connection and pings. Frames are read in order, and the bot does the retrying."""

    def __init__(self, client: AsyncWebClient, url: str, ping_seconds: float) -> None:
        self._frames: asyncio.Queue[str] = asyncio.Queue(1000)
        super().__init__(
            str(client.token),
            SILENT,
            client,
            auto_reconnect_enabled=False,
            ping_interval=ping_seconds,
            on_close_listeners=[lambda _: self.enqueue_message("{}")],  # Wakes the reader.
        )
        self.wss_uri = url
        if proxy_bypass(URL(url).host or ""):  # The SDK does not heed NO_PROXY.
            self.proxy = None

    async def enqueue_message(self, message: str) -> None:
        await self._frames.put(message)

    async def disconnect(self) -> None:
        with suppress(TimeoutError):  # A dead peer never says goodbye.
            await asyncio.wait_for(super().disconnect(), 1)  # type: ignore[no-untyped-call]

    async def read(self) -> list[Json]:
        """All the frames that wait; none, after a quiet while on a socket that answers pings."""
        if self._frames.empty() and not await self.is_connected():
            raise ConnectionError("Slack's socket closed, or stopped answering pings")
        try:
            async with asyncio.timeout(self.ping_interval):
                frames = [await self._frames.get()]
        except TimeoutError:
            return [] if await self.is_connected() else await self.read()
        frames += [self._frames.get_nowait() for _ in range(self._frames.qsize())]
        return [json.loads(frame) for frame in frames]


def _event(payload: Json) -> Json:
    """What is stored. The old verification token is a secret, and nothing reads it."""
    return {name: value for name, value in payload.items() if name != "token"}


def _failure(status: int) -> Json:
    """For an answer that is not JSON. With no `error`, an adapter takes the outcome as unknown."""
    return {"ok": False, "status": status} | ({"error": "ratelimited"} if status == 429 else {})
