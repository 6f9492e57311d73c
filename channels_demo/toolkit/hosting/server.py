"""What the servers have in common: a port, events that wait for their acknowledgement, files."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Self, TypeVar

from aiohttp import web

from channels_demo.toolkit.api import Json
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import Simulator
from kernel import Clock, NotDispatchedError

T = TypeVar("T")


class Server(ABC):
    """Use it with `async with`. It puts the simulator on the real clock, which the bot is on."""

    token: str
    url: str

    def __init__(self, sim: Simulator, port: int = 0) -> None:
        self.sim = sim
        self._port = port
        sim.clock = Clock()
        self.pending: list[Json] = []  # Events that the bot has not acknowledged.
        self.contents: dict[str, bytes] = {}  # By file name. Any other file holds its own name.
        self._changed = asyncio.Event()

    @abstractmethod
    def routes(self) -> list[web.RouteDef]: ...

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=64 * 2**20)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self._port = self._runner.addresses[0][1]  # Entering again is a restart of the server.
        self.url = f"http://127.0.0.1:{self._port}"
        self._uploads = TemporaryDirectory()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._runner.cleanup()
        self._uploads.cleanup()

    def say(self, who: str, text: str = "", **details: Any) -> Post:
        """`Simulator.say`, and its events go to the bot."""
        post = self.sim.say(who, text, **details)
        self.push(post.events)
        return post

    def push(self, events: Iterable[Json]) -> None:
        """Offer native events to the bot, until it acknowledges them."""
        self.pending += events
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], T], seconds: float | None = 20) -> T:
        """Wait for something to be true. It is looked at after every call and acknowledgement."""
        async with asyncio.timeout(seconds):
            while not (value := condition()):
                await self._changed.wait()
        return value

    async def sent(self, count: int = 1) -> list[Post]:
        """The bot's messages, once there are that many."""
        await self.until(lambda: len(self.sim.sent) >= count)
        return self.sim.sent

    async def forward(self, request: web.Request, method: str, body: Json) -> Json:
        """Pass a call to the simulator. Where that gives no answer, the connection drops."""
        try:
            return await self.sim.call(method, body)
        except (TimeoutError, NotDispatchedError):
            if request.transport:
                request.transport.abort()
            raise web.HTTPServiceUnavailable from None
        finally:
            self.push(self.sim.take_echoes())

    def keep(self, name: str, data: bytes) -> Path:
        """An upload, as the path that a simulator expects."""
        path = Path(mkdtemp(dir=self._uploads.name), Path(name).name)
        path.write_bytes(data)
        self.contents[path.name] = data
        return path

    def file(self, name: str) -> web.Response:
        return web.Response(body=self.contents.get(name, name.encode()))
