"""`channel-kit serve` is killed again and again while people keep asking it things.

Set CHANNEL_KIT_SEED for other questions and other moments.
"""

import asyncio
import json
import os
import random
import re
import shutil
from collections import Counter
from itertools import count

import pytest

from channels_demo.serve.tables import INBOX, SET_ASIDE
from kernel import SqliteStore
from kernel.delivery.outbox import UNKNOWN_SENDS
from kernel.extras.durable import OUTBOX
from tests.serve.support import Served

pytestmark = pytest.mark.live

KILLS = 50
SESSIONS = 4  # On each platform.
PARAGRAPHS = {"short": 1, "long": 3, "streamed": 2}
AGENT = f"""
import asyncio

def agent(context):
    kind, number = context.text.split()[-2:]
    # No two paragraphs of a long reply fit in one message.
    words = {{"short": 1, "long": 3200 if context.channel == "matrix" else 500, "streamed": 320}}
    names = [f"{{number}}.{{each}}" for each in range({PARAGRAPHS}[kind])]
    text = "\\n\\n".join(f"begin {{name}} {{'rain ' * words[kind]}}end {{name}}" for name in names)
    return stream(text) if kind == "streamed" else text

async def stream(text):
    for start in range(0, len(text), 700):
        yield text[start : start + 700]
        await asyncio.sleep(0.005)
"""


class Telegram:
    name = "telegram"

    def __init__(self, server):
        self.server, self.url = server, server.url
        self.rooms = [server.sim.add_room(f"room{number}").name for number in range(SESSIONS)]

    async def ask(self, room, text):
        """Returns the event's id."""
        post = self.server.say("ada", f"@bot {text}", room=room)
        return f"{post.room.id}:{post.id}"

    async def limit_rate(self, on):
        self.server.sim.fail("rate_limit", times=int(on), retry_after=1)

    async def answers(self, room):
        return [post.text for post in self.server.sim.sent if post.room.name == room]


class Matrix:
    name = "matrix"

    async def open(self, server):
        self.server, self.url = server, server.url
        self.ada, self.bot = await server.register("ada"), await server.register("bot")
        self.admin = await server.register("admin", admin=True)
        self.rooms = [await self.ada.create_room(self.bot) for _ in range(SESSIONS)]
        return self

    async def ask(self, room, text):
        return await self.ada.say(room, text, mention=self.bot)

    async def limit_rate(self, on):
        path = f"/_synapse/admin/v1/users/{self.bot.id}/override_ratelimit"
        limit = {"messages_per_second": 4, "burst_count": 1}
        await self.server.request("POST" if on else "DELETE", path, self.admin.token, json=limit)

    async def answers(self, room):
        """As a client shows them: an edit replaces its original."""
        texts, only = {}, json.dumps({"senders": [self.bot.id], "types": ["m.room.message"]})
        page = await self.ada.call(
            "GET", f"/rooms/{room}/messages", dir="b", limit=1000, filter=only
        )
        for event in page["chunk"][::-1]:
            content = event["content"]
            id = content["m.relates_to"].get("event_id", event["event_id"])
            texts[id] = content.get("m.new_content", content)["body"]
        return list(texts.values())


class Crowd:
    """Asks questions, and reads in the bot's log which of them have an outcome."""

    def __init__(self, platforms, chance):
        self.places = [(platform, room) for platform in platforms for room in platform.rooms]
        self.chance, self.numbers = chance, count()
        self.owed = {place: [] for place in self.places}  # The paragraphs, in order.
        self.waiting = set()

    async def ask(self):
        platform, room = place = self.chance.choice(self.places)
        kind, number = self.chance.choice(list(PARAGRAPHS)), next(self.numbers)
        self.owed[place] += [f"{number}.{each}" for each in range(PARAGRAPHS[kind])]
        self.waiting.add(await platform.ask(room, f"{kind} {number}"))

    def read(self, *lines):
        self.waiting -= set(re.findall(r" outcome .*? id=(\S+)", "\n".join(lines)))

    async def next_outcome(self, bot):
        before = len(self.waiting)
        while len(self.waiting) == before:
            self.read(await bot.logs(" outcome "))


async def look_inside(folder, *tables):
    """Reads a copy, so that recovering the file is left to the bot."""
    copy = folder / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder / "bot", copy)
    async with SqliteStore(copy / "state.db") as store:
        return [[row for _, row in await store.items(table)] for table in tables]


def paragraphs(texts, mark="end"):
    return re.findall(rf"{mark} (\d+\.\d)", " ".join(texts))


async def test_fifty_kills_lose_double_and_reorder_nothing(homeserver, telegram, tmp_path):
    chance = random.Random(os.environ.get("CHANNEL_KIT_SEED", "0"))
    platforms = matrix, _ = await Matrix().open(homeserver), Telegram(telegram)
    crowd, config = Crowd(platforms, chance), tmp_path / "bot" / "bot.toml"
    config.parent.mkdir()
    config.with_name("drizzle.py").write_text(AGENT)
    tables = [f'[[channels]]\nplatform = "{p.name}"\nbase_url = "{p.url}"' for p in platforms]
    config.write_text("\n".join(['agent = "drizzle:agent"', 'policy.groups = "open"', *tables]))

    def serve():
        return Served(config, MATRIX_ACCESS_TOKEN=matrix.bot.token)

    async with serve() as bot:  # What is said before a first sync is not for a bot to answer.
        await bot.logs("channel=matrix")
        bot.process.terminate()
        await bot.ended()

    hits = Counter()
    for kill in range(KILLS):
        for platform in platforms:
            await platform.limit_rate(kill % 8 == 4)
        async with serve() as bot:
            await crowd.ask()  # While it is down.
            await bot.logs(" ready")
            crowd.read(*bot.lines)
            for _ in range(chance.randint(2, 5)):
                await crowd.ask()
                await crowd.next_outcome(bot)
            await crowd.ask()
            await crowd.ask()
            await asyncio.sleep(chance.uniform(0, 0.08))  # This picks the moment of the kill.
        crowd.read(*bot.lines)
        events, turns = await look_inside(tmp_path, INBOX, OUTBOX)
        hits["turn"] += any(event.deaths for event in events)
        hits["reply"] += any(turn.entries or turn.draft_id for turn in turns)
        hits["send"] += any(entry.in_flight for turn in turns for entry in turn.entries)

    async with serve() as bot:
        while crowd.waiting:  # It fails here if an event was acknowledged and then lost.
            await crowd.next_outcome(bot)
        bot.process.terminate()
        assert await bot.ended() == 0
    left, set_aside, unknown = await look_inside(tmp_path, INBOX, SET_ASIDE, UNKNOWN_SENDS)
    print(f"{next(crowd.numbers)} questions, kills in mid {dict(hits)}, {len(unknown)} unknown")

    for (platform, room), owed in crowd.owed.items():
        answers = await platform.answers(room)
        seen, listed = paragraphs(answers), [s.content for s in unknown if s.channel != "matrix"]
        assert seen == [name for name in owed if name in seen], "doubled, or out of order"
        assert set(owed) - set(seen) <= set(paragraphs(listed)), "missing, and not listed"
        drafts = [text for text in answers if not paragraphs([text])]
        assert set(paragraphs(drafts, "begin")) <= set(paragraphs(listed, "begin")), "a stray draft"
        if platform is matrix:
            assert seen == owed and not drafts
    assert left == set_aside == [] and {send.channel for send in unknown} <= {"telegram"}
    assert hits["turn"] >= KILLS * 0.7 and hits["reply"] >= KILLS / 2 and hits["send"] >= KILLS / 5
    assert any(call.response.get("error_code") == 429 for call in telegram.sim.calls)
