"""Small things that the live tests share."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 30  # Seconds. Only a failing test waits this long.


_given = set()


def free_port():
    """Never the same twice: the system may offer a port again before its server has bound it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if port in _given:
        return free_port()
    _given.add(port)
    return port


async def outcome(bot, text):
    """The result of the message that holds this text, once there is one."""
    news = asyncio.Event()
    unsubscribe = bot.subscribe(lambda result: news.set())
    async with asyncio.timeout(PATIENCE):
        while True:
            for result in bot.results:
                is_copy = result.admission.reason in ("self", "duplicate")
                if result.event and text in result.event.raw_text and not is_copy:
                    unsubscribe()
                    return result
            news.clear()
            await news.wait()


class Stuck:
    """An agent that never answers."""

    def __init__(self):
        self.asked = asyncio.Event()

    async def __call__(self, context):
        self.asked.set()
        await asyncio.Event().wait()


class Intake:
    """Takes events in place of a bot. It stores nothing until `open` is set."""

    def __init__(self, cursor=None):
        self.cursor, self.events, self.open = cursor, [], asyncio.Event()
        self.offers = asyncio.Queue()
        self.open.set()

    async def accept(self, events, cursor=None):
        self.offers.put_nowait(events)
        if events:
            await self.open.wait()
        self.events += events
        self.cursor = cursor or self.cursor

    async def welcomes(self, sender_id, room_id, *, direct):
        return True

    async def offered(self):
        async with asyncio.timeout(PATIENCE):
            while not (events := await self.offers.get()):
                pass
        return events


@asynccontextmanager
async def background(work):
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


@asynccontextmanager
async def listening(transport, intake):
    """The transport's `listen` task, from when it first hears."""
    await transport.connect()
    async with background(transport.listen(intake)) as task:
        intake.offers.put_nowait(await asyncio.wait_for(intake.offers.get(), PATIENCE))
        yield task


@asynccontextmanager
async def http_server(handler):
    """The address of a server that answers everything with `handler`."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def notebook_class(notebook, name):
    """A class from the notebook's cell that is tagged "adapter", which needs no other cell."""
    cells = json.loads((ROOT / "notebooks" / f"{notebook}.ipynb").read_text())["cells"]
    (cell,) = (cell for cell in cells if "adapter" in cell["metadata"].get("tags", ()))
    namespace = {"__name__": "notebook"}
    exec(compile("".join(cell["source"]), notebook, "exec"), namespace)
    return namespace[name]
