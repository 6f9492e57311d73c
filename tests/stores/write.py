"""Writes a store file with a served bot, and beside it, as JSON, what that same code reads back.

    python tests/stores/write.py format-3

The files stand for what users have on disk, so never write one again with newer code: add a file
for a new format or table. A name that ends in `-killed` gets a SIGKILL where the others get a stop.
Opening a file changes it, so look only at a copy.

`format-1` was written by c046da0 and both `format-2` files by ed0e3ed, from the same story without
`tell_what_format_3_added`.
"""

import asyncio
import json
import os
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import chdir, closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.models.function import FunctionModel

from channels_demo.llm import LlmAgent
from channels_demo.matrix import MatrixAdapter, MatrixSimulator
from channels_demo.serve import Bot, SimulatedTransport, operator, tables
from channels_demo.slack import SlackSimulator
from channels_demo.telegram import TelegramSimulator
from channels_demo.toolkit.clock import SimClock
from kernel import Excerpt, Media, Payload, Policy, SqliteStore, Table
from kernel.delivery.outbox import UNKNOWN_SENDS

HERE = Path(__file__).resolve().parent
QUESTION = Payload(text="Delete prod?", choices=["Yes", "No"], reference="prod")
POLICY = Policy(groups="open", allow_from=["@bob:example.org"])
LINKS = [Media(url=f"https://example.org/{name}.png") for name in ("two", "three")]
LONG = "\n\n".join(f"{word} " * (2100 // len(word)) for word in ("one", "two", "three"))


def all_tables():
    """Every table that a served bot with a language model may write, by name."""
    packages = ("kernel", "channels_demo.serve", "channels_demo.llm")
    ours = [module for name, module in sys.modules.items() if name.startswith(packages)]
    found = [each for module in ours for each in vars(module).values() if isinstance(each, Table)]
    # A table may also be declared with a narrower type for reading, which then has no lifetime.
    return {table.name: table for table in sorted(found, key=lambda each: each.keep_days or 0)}


def operations(restarted):
    """An agent that wants to use its one tool, which needs approval."""
    agent = PydanticAgent("test")

    @agent.tool_plain(requires_approval=True)
    def restart() -> str:
        restarted.append(True)
        return "Restarted."

    return LlmAgent(agent)


class OddIds(MatrixSimulator):
    def room_id(self, name, number, partner):
        return f"!{name}%:example.org"

    def post_id(self, room):
        return f"${next(self.serial)}%:example.org"


class Clock(SimClock):
    async def idle(self, seconds):
        self.chores_done.set()
        await super().idle(seconds)


class Chat(SimulatedTransport):
    """With `sends_left`, the last send arrives and is never answered."""

    def __init__(self, sim, **options):
        super().__init__(sim, **options)
        self.store = Path("cursor", "unused")  # The cursor holds this folder's name.
        self.sends_left, self.stuck = -1, asyncio.Event()

    async def call(self, method, body):
        response = await super().call(method, body)
        self.sends_left -= self.sim.is_send(method)
        if self.sends_left == 0 and not self.stuck.is_set():
            self.last_call = method
            self.stuck.set()
            await asyncio.Future()
        return response


class Agent(LlmAgent):
    def __call__(self, context):
        if context.channel == "matrix" and context.conversation.kind == "direct":
            return super().__call__(context)
        if context.text == "restart":
            agent = operations([])
            agent.use_store(self.store)
            return agent(context)
        replies = {"at length": LONG, "with links": Payload(text="one", media=LINKS)}
        return QUESTION if context.text == "ask" else replies.get(context.text, "Noted ✓")


async def model(messages, info):
    yield "Sehr schön."


async def download(media):
    path = Path("state.db-downloads", media.name)  # Relative, to keep the machine out of the file.
    await asyncio.to_thread(path.write_bytes, b"an image")
    return media.replace(path=str(path))


async def tell_what_format_3_added(bot, matrix, slack):
    """Offers, a paused tool call and a correction. Returns events that are yet to be delivered."""
    for room in ("open", "answered", "ops"):
        matrix.sim.add_room(room)
    slack.say("ada", "@bot ask")
    matrix.say("ada", "@bot ask", room="open")
    matrix.say("ada", "@bot ask", room="answered")
    matrix.say("ada", "@bot restart", room="ops")
    await bot.idle()
    matrix.say("ada", "No", room="answered")
    late = matrix.sim.say("bob", "@bot never mind", room="open")
    matrix.push(*matrix.sim.delete(late))  # The deletion overtakes its message.
    await bot.idle()
    [press] = slack.sim.choose("ada", slack.sim.sent[-1], "Yes")
    return {"press": press, "deleted": late.events[-1]}


async def serve(killed):
    clock = Clock(int(time.time()))
    adapter = partial(MatrixAdapter, download=download)
    matrix = Chat(OddIds(clock=clock), adapter=adapter, account="eu:100%")
    slack = Chat(SlackSimulator(clock=clock))
    telegram = Chat(TelegramSimulator(clock=clock))
    matrix.sim.add_room("links")
    delivered = []

    async def start(*chats):
        clock.chores_done = asyncio.Event()
        agent = Agent(FunctionModel(stream_function=model))
        bot = await Bot(*chats, agent=agent, policy=POLICY, store="state.db").start()
        await clock.chores_done.wait()
        return bot

    async def say(who, text, chat=matrix, **where):
        post = chat.say(who, text, **where)
        await bot.idle()
        if chat is matrix:
            delivered.append(post.events[-1])
        return post

    bot = await start(matrix, slack, telegram)
    await say("ada", "Let me in", room="dm")
    [request] = await bot.inbound.pairing.pending()
    await bot.inbound.pairing.approve(request.code)
    await say("eve", "Me too", room="dm")
    await say("ada", "I live in Zürich", room="dm")
    await say("bob", "Forget this", room="dm")
    await say("bob", "Grüße, 世界 🌧")
    await say("eve", "Look", attach="wölkchen.png")
    await say("bob", "In a thread", thread="quiet")
    await say("ada", "@bot join us", thread="joined")
    await say("bob", "Read before the end", room="random")
    await say("bob", "Read by the cut reply", room="links")
    undelivered = await tell_what_format_3_added(bot, matrix, slack)
    for _ in range(2):
        telegram.sim.fail("timeout")
        await say("bob", "@bot are you there?", telegram)
    await bot.stop()

    # The next bot has no Telegram channel, so these two stay in their tables.
    async with SqliteStore("state.db", guest=True) as store:
        await operator.retry(store, (await store.items(tables.SET_ASIDE))[0][0])
        await operator.resend(store, (await store.items(UNKNOWN_SENDS))[1][0])

    # A kill leaves all of this in the -wal file, some of it to undo what is in the main one.
    bot = await start(matrix, slack)
    await say("ada", "@bot sum up", room="random")
    await say("bob", "Still unread", room="random")
    await say("ada", "I like rain", room="dm")
    await say("bob", "/new", room="dm")
    await say("ada", "100%: agreed")
    for chat, text, room in [(slack, "at length", "general"), (matrix, "with links", "links")]:
        chat.sends_left = 2
        chat.say("ada", f"@bot {text}", room=room)
        await chat.stuck.wait()

    notes = {"written": time.time(), "delivered": delivered, "in_flight": matrix.last_call}
    notes["undelivered"] = undelivered
    notes["threads"] = {name: root.id for (_, name), root in matrix.sim._threads.items()}
    Path("notes.json").write_text(json.dumps(notes))  # noqa: ASYNC240 (nothing may run meanwhile)
    if killed:
        os.kill(os.getpid(), signal.SIGKILL)
    await bot.stop(now=True)


async def read_back():
    def plain(cls, value):
        return TypeAdapter(cls).dump_python(value, mode="json")

    async with SqliteStore("state.db") as store:
        rows = {
            name: {key: plain(table.type, value) for key, value in await store.items(table)}
            for name, table in sorted(all_tables().items())
        }
        with closing(sqlite3.connect("state.db")) as db:
            keys = [key for (key,) in db.execute("SELECT DISTINCT key FROM history")]
        history = {key: plain(list[Excerpt], await store.read_history(key)) for key in keys}
    assert all(rows.values()), f"no rows in {[name for name in rows if not rows[name]]}"
    return {"rows": rows, "history": history}


def main(name):
    target = (HERE / name).resolve()  # An absolute name writes elsewhere.
    if Path(f"{target}.db").exists():
        sys.exit(f"{name}.db exists already; choose another name")
    killed = name.endswith("-killed")
    with TemporaryDirectory() as folder, chdir(folder):
        process = get_context("fork").Process(target=lambda: asyncio.run(serve(killed)))
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if killed else 0)
        for suffix in (".db", ".db-wal"):
            if Path(f"state{suffix}").exists():
                shutil.copyfile(f"state{suffix}", f"{target}{suffix}")
        notes = json.loads(Path("notes.json").read_text()) | asyncio.run(read_back())
    text = json.dumps(notes, ensure_ascii=False, indent=1)
    Path(f"{target}.json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
