"""Slack over HTTP: the Web API, files, Socket Mode and the Events API. `base_url` is `api_url`."""

import asyncio
import hmac
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from aiohttp import ClientError, ClientSession, web

from channels_demo.toolkit.api import Json
from channels_demo.toolkit.hosting.server import Server

_FILES = "https://files.slack.com"
MAX_SOCKETS = 10
# In a form, these values are JSON.
_NESTED = (
    "files", "blocks", "attachments", "metadata", "mrkdwn", "link_names", "inclusive",
    "unfurl_links", "unfurl_media",
)  # fmt: skip


class SlackServer(Server):
    """Events go out on the newest socket, or as requests for as long as `post_to` runs."""

    token = "xoxb-simulated-slack-token"
    app_token = "xapp-simulated-slack-token"
    signing_secret = "simulated-signing-secret"
    socket: web.WebSocketResponse | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sockets = 0  # How many are open. A test may add those of other programs.
        self.gaps = 0  # How often none was left, so that an event would have waited for a retry.
        self._envelopes = count(1)
        self._slots: dict[str, str] = {}  # The name of each file that is to be uploaded.

    @property
    def api_url(self) -> str:
        return f"{self.url}/api"

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/api/{method}", self._answer),
            web.get("/link", self._link),
            web.post("/upload/v1/{id}", self._upload),
            web.get("/files-pri/{id}/{name}", self._view),
            web.get("/files-pri/{id}/download/{name}", self._download),
        ]

    def push(self, events: Iterable[Json]) -> None:
        super().push(map(self._local, events))

    def signature(self, body: bytes, age: float = 0) -> dict[str, str]:
        """The headers that Slack signs a request with."""
        now = str(int(time.time() - age))
        digest = hmac.digest(self.signing_secret.encode(), f"v0:{now}:".encode() + body, "sha256")
        return {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": f"v0={digest.hex()}"}

    async def post_to(self, request_url: str) -> None:
        """Be the Events API until cancelled: send each event, again and again until it gets 200."""
        async with ClientSession(headers={"Content-Type": "application/json"}) as session:
            while await self.until(lambda: self.pending, None):
                body = json.dumps(self.pending[0]).encode()
                with suppress(ClientError):
                    headers = self.signature(body)
                    await session.post(
                        request_url, data=body, headers=headers, raise_for_status=True
                    )
                    del self.pending[0]
                    self.notify()
                    continue
                await asyncio.sleep(0.05)

    async def _answer(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        if request.content_type == "application/json":
            body = await request.json()
        else:
            form = [*request.query.items(), *(await request.post()).items()]
            body = {name: json.loads(str(v)) if name in _NESTED else v for name, v in form}
        opens_socket = method == "apps.connections.open"
        if _bearer(request) != (self.app_token if opens_socket else self.token):
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if opens_socket:
            return web.json_response({"ok": True, "url": f"ws{self.url[4:]}/link"})
        answer = self._local(await self.forward(request, method, body))
        if "upload_url" in answer:
            self._slots[answer["file_id"]] = body["filename"]
        if wait := answer.pop("retry_after", None):  # Slack gives the wait only in a header.
            return web.json_response(answer, status=429, headers={"Retry-After": str(wait)})
        return web.json_response(answer)

    async def _link(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        if self.sockets >= MAX_SOCKETS:
            await socket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            return socket
        self.socket = socket
        self.sockets += 1
        await socket.send_json({"type": "hello", "num_connections": self.sockets})
        offered: dict[str, Json] = {}  # By envelope id. A new socket is offered them all again.
        sender = asyncio.create_task(self._offer(socket, offered))
        self.notify()
        try:
            async for message in socket:
                event = offered.pop(message.json().get("envelope_id"), None)
                self.pending = [each for each in self.pending if each is not event]
                self.notify()
        finally:
            sender.cancel()
            self.sockets -= 1
            self.gaps += self.sockets == 0
            self.notify()
        return socket

    async def _offer(self, socket: web.WebSocketResponse, offered: dict[str, Json]) -> None:
        def fresh() -> list[Json]:
            sent = set(map(id, offered.values()))
            return [each for each in self.pending if id(each) not in sent and self.socket is socket]

        with suppress(ConnectionError):
            while True:
                for event in await self.until(fresh, None):
                    envelope = f"envelope-{next(self._envelopes)}"
                    offered[envelope] = event
                    frame = {"type": _frame_type(event), "envelope_id": envelope, "payload": event}
                    await socket.send_json(frame)

    async def _upload(self, request: web.Request) -> web.Response:
        if not (name := self._slots.pop(request.match_info["id"], None)):
            raise web.HTTPNotFound
        file = self.keep(name, await request.read())
        await self.forward(request, "upload", {"url": _FILES + request.path, "file": file})
        return web.Response(text="OK")

    async def _view(self, request: web.Request) -> web.Response:
        """Slack shows a PDF from another host. This server's other name stands in for that."""
        if request.path.endswith(".pdf"):
            raise web.HTTPFound(request.url.with_host("localhost").with_path("/files-pri-safe"))
        return await self._download(request)

    async def _download(self, request: web.Request) -> web.Response:
        if _bearer(request) != self.token:
            raise web.HTTPForbidden
        return self.file(request.match_info["name"])

    def _local(self, data: Json) -> Json:
        """A copy whose files are on this server."""
        return dict(json.loads(json.dumps(data).replace(_FILES, self.url)))


def _frame_type(event: Json) -> str:
    if "command" in event:
        return "slash_commands"
    return "interactive" if event.get("type") == "block_actions" else "events_api"


def _bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")
