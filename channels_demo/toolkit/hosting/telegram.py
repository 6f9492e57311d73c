"""The Bot API over HTTP: long polling, calls and files. `url` is the bot's `base_url`."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiohttp import web

from channels_demo.toolkit.api import Json
from channels_demo.toolkit.hosting.server import Server

_TEXTS = ("text", "caption", "file_id")  # In a form, any other value may be JSON.
_ON_REQUEST = {"chat_member", "message_reaction", "message_reaction_count"}


class TelegramServer(Server):
    token = "5000:simulated-telegram-token"
    _poll: object = None  # Marks the latest getUpdates call, because a new call ends the old one.
    allowed_updates: Sequence[str] = ()  # It holds until a poll names another list.

    def push(self, events: Iterable[Json]) -> None:
        """An update of a kind that the bot has not asked for is never sent."""
        if self.allowed_updates:
            super().push(each for each in events if each.keys() & self.allowed_updates)
        else:
            super().push(each for each in events if not each.keys() & _ON_REQUEST)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/bot{token}/{method}", self._answer),
            web.get("/file/bot{token}/files/{name}", self._download),
        ]

    async def _answer(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        body = await self._read(request)
        if request.match_info["token"] != self.token:
            answer = _error(401, "Unauthorized")
        elif method == "getUpdates":
            answer = await self._updates(body)
        elif method == "getFile":
            answer = self._locate(str(body.get("file_id")))
        else:
            answer = await self.forward(request, method, body)
        return web.json_response(answer, status=answer.get("error_code", 200))

    async def _read(self, request: web.Request) -> Json:
        if request.content_type == "application/json":
            return dict(await request.json())
        body: Json = {}
        for name, value in [*request.query.items(), *(await request.post()).items()]:
            if isinstance(value, web.FileField):
                with value.file:
                    body[name] = self.keep(value.filename, value.file.read())
                continue
            body[name] = value
            with suppress(ValueError):
                body[name] = value if name in _TEXTS else json.loads(value)
        return body

    async def _updates(self, body: Json) -> Json:
        self.allowed_updates = body.get("allowed_updates", self.allowed_updates)
        offset = body.get("offset", 0)
        self.pending = [update for update in self.pending if update["update_id"] >= offset]
        poll = object()
        self._poll = poll
        self.notify()
        with suppress(TimeoutError):
            await self.until(lambda: self.pending or self._poll is not poll, body.get("timeout", 0))
        if self._poll is not poll:
            return _error(409, "Conflict: terminated by other getUpdates request")
        return {"ok": True, "result": self.pending[: body.get("limit", 100)]}

    def _locate(self, id: str) -> Json:
        for post in self.sim.posts.values():
            for file in post.files:
                if id.removesuffix("s") == self.sim.handle_of(file):  # A small size ends in "s".
                    return {
                        "ok": True,
                        "result": {"file_id": id, "file_path": f"files/{file.name}"},
                    }
        return _error(400, "Bad Request: invalid file_id")

    async def _download(self, request: web.Request) -> web.Response:
        if request.match_info["token"] != self.token:
            raise web.HTTPNotFound
        return self.file(request.match_info["name"])


def _error(code: int, description: str) -> Json:
    return {"ok": False, "error_code": code, "description": description}
