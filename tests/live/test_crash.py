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
from typing import NamedTuple

import pytest

from channels_demo.serve.tables import INBOX, SET_ASIDE
from kernel import SqliteStore
from kernel.delivery.outbox import UNKNOWN_SENDS
from kernel.extras.durable import CUT_OFF, OUTBOX
from kernel.order import SEEN
from tests.serve.support import Served

pytestmark = pytest.mark.live

KILLS = 50
SESSIONS = 3  # On each platform.
PARAGRAPHS = {"short": 1, "long": 3}
AGENT = f"""
import asyncio, logging, secrets

def agent(context):
    how, length, question = context.text.split()[-3:]
    run = secrets.token_hex(4)
    logging.getLogger("channel_kit").info("question=%s run=%s", question, run)
    # Each paragraph gets a message of its own: it fills a block, or over half of a message.
    rain = 20 if length == "short" else 500
    if (how, length, context.channel) == ("returned", "long", "matrix"):
        rain = 3200
    names = [f"{{question}}.{{each}}.{{run}}" for each in range({PARAGRAPHS}[length])]
    text = "\\n\\n".join(f"{{name}} {{'rain ' * rain}}end" for name in names)
    return stream(text.split(" ")) if how == "streamed" else text

async def stream(words):
    step = len(words) // 8
    for start in range(0, len(words), step):
        yield " ".join(words[start : start + step]) + " "
        await asyncio.sleep(0.03)
"""


class Paragraph(NamedTuple):
    question: int
    number: int
    run: str

    @classmethod
    def begun_in(cls, text):
        """The one paragraph that a message holds, whole or in part."""
        ((question, number, run),) = re.findall(r"(\d+)\.(\d)\.(\w+)", text)
        return cls(int(question), int(number), run)


class Simulated:
    """Slack or Telegram. Neither can tell a repeat from a new message."""

    def __init__(self, server, **where):
        self.server = server
        self.table = server.table
        self.where = where
        self.rooms = [server.sim.add_room(f"room{number}").name for number in range(SESSIONS)]

    async def ask(self, room, text):
        """Returns the event's id."""
        post = self.server.say("ada", f"@bot {text}", room=room, **self.where)
        return f"{post.room.id}:{post.id}"

    async def limit_rate(self, on):
        self.server.sim.fail("rate_limit", times=int(on), retry_after=1)

    async def screen(self, room):
        return [post.text for post in self.server.sim.sent if post.room.name == room]


class Matrix:
    async def open(self, server):
        self.server = server
        self.table = {"platform": "matrix", "base_url": server.url}
        self.ada = await server.register("ada")
        self.bot = await server.register("bot")
        self.admin = await server.register("admin", admin=True)
        self.rooms = [await self.ada.create_room(self.bot) for _ in range(SESSIONS)]
        return self

    async def ask(self, room, text):
        return await self.ada.say(room, text, mention=self.bot)

    async def limit_rate(self, on):
        path = f"/_synapse/admin/v1/users/{self.bot.id}/override_ratelimit"
        limit = {"messages_per_second": 4, "burst_count": 1}
        await self.server.request("POST" if on else "DELETE", path, self.admin.token, json=limit)

    async def screen(self, room):
        """As a client shows it: an edit replaces its original, and what is redacted is gone."""
        only = json.dumps({"senders": [self.bot.id], "types": ["m.room.message"]})
        page = await self.ada.call(
            "GET", f"/rooms/{room}/messages", dir="b", limit=1000, filter=only
        )
        texts = {}
        for event in page["chunk"][::-1]:
            content = event["content"]
            if "m.new_content" in content:
                if (original := content["m.relates_to"]["event_id"]) in texts:
                    texts[original] = content["m.new_content"]["body"]
            elif content:
                texts[event["event_id"]] = content["body"]
        return list(texts.values())


class Crowd:
    """Asks questions, and reads in the bot's log which of them have run and have an outcome."""

    def __init__(self, platforms, chance):
        self.chance = chance
        self.numbers = count()
        self.asked = {(platform, room): {} for platform in platforms for room in platform.rooms}
        self.runs = {}  # The question of each run, oldest first.
        self.waiting = set()

    async def ask(self):
        platform, room = self.chance.choice(list(self.asked))
        how = self.chance.choice(["returned", "streamed"])
        length = self.chance.choice(list(PARAGRAPHS))
        question = next(self.numbers)
        self.asked[platform, room][question] = PARAGRAPHS[length]
        self.waiting.add(await platform.ask(room, f"{how} {length} {question}"))

    def read(self, *lines):
        log = "\n".join(lines)
        # Slack sends a mention twice, and the second is dropped while the first still runs.
        self.waiting -= set(re.findall(r" outcome .*? id=(\S+) (?!.*reason=duplicate)", log))
        self.runs |= {run: int(n) for n, run in re.findall(r" question=(\d+) run=(\w+)", log)}

    def owed(self, place):
        """The paragraphs of each question's last run, in order."""
        last_run = {question: run for run, question in self.runs.items()}
        return [
            Paragraph(question, number, last_run[question])
            for question, paragraphs in self.asked[place].items()
            for number in range(paragraphs)
        ]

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
        return [dict(await store.items(table)) for table in tables]


def check_screen(screen, owed, listed):
    """One whole answer to each question, and nothing else that could pass for one."""
    answers, strays = [], []
    for place, text in enumerate(screen):
        if not is_mark(text):
            paragraph = Paragraph.begun_in(text)
            if paragraph in owed and text.rstrip().endswith(" end"):
                answers.append(paragraph)
            else:
                strays.append((paragraph, is_marked(paragraph, screen[place:])))
    missing = [each for each in owed if each not in answers]
    assert answers == [each for each in owed if each in answers], "doubled, or out of order"
    assert set(missing) <= listed, "missing, and not listed"
    assert {each for each, marked in strays if not marked} <= listed, "a fragment stands"
    return Counter(missing=len(missing), fragments=len(strays), marks=sum(map(is_mark, screen)))


def is_mark(text):
    return text.endswith(CUT_OFF.partition("{}")[2])


def is_marked(paragraph, from_there):
    """Is the mark the first thing after what this run said?"""
    return is_mark(next((t for t in from_there if is_mark(t) or paragraph.run not in t), ""))


async def test_fifty_kills_leave_one_whole_answer_each(homeserver, telegram, slack, tmp_path):
    chance = random.Random(os.environ.get("CHANNEL_KIT_SEED", "0"))
    matrix = await Matrix().open(homeserver)
    # On Slack a session is a thread.
    platforms = [matrix, Simulated(telegram), Simulated(slack, thread="weather")]
    crowd = Crowd(platforms, chance)
    config = tmp_path / "bot" / "bot.toml"
    config.parent.mkdir()
    config.with_name("drizzle.py").write_text(AGENT)
    table = '[[channels]]\nplatform = "{platform}"\nbase_url = "{base_url}"'
    tables = [table.format(**platform.table) for platform in platforms]
    config.write_text("\n".join(['agent = "drizzle:agent"', 'policy.groups = "open"', *tables]))

    def serve():
        return Served(config, MATRIX_ACCESS_TOKEN=matrix.bot.token)

    async with serve() as bot:  # What is said before a first sync is not for a bot to answer.
        for room in matrix.rooms:
            assert await matrix.ada.membership(room, matrix.bot) == "join"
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
        events, outbox, done = await look_inside(tmp_path, INBOX, OUTBOX, SEEN)
        crowd.waiting -= {key.split(":", 2)[2] for key in done}  # A kill may cost the log a line.
        turns = outbox.values()
        hits["turn"] += any(event.deaths for event in events.values())
        hits["reply"] += any(turn.entries or turn.draft_id for turn in turns)
        hits["stream"] += any((t.entries or t.draft_id) and not t.complete for t in turns)
        hits["send"] += any(entry.in_flight for turn in turns for entry in turn.entries)

    async with serve() as bot:
        while crowd.waiting:  # It fails here if an event was acknowledged and then lost.
            await crowd.next_outcome(bot)
        bot.process.terminate()
        assert await bot.ended() == 0
    crowd.read(*bot.lines)
    left, set_aside, unknown = await look_inside(tmp_path, INBOX, SET_ASIDE, UNKNOWN_SENDS)
    questions = next(crowd.numbers)
    print(f"{questions} questions, {len(crowd.runs)} runs, kills in mid {dict(hits)}")

    for platform in platforms:
        name = platform.table["platform"]
        doubts = [send.content for send in unknown.values() if send.channel == name]
        listed = {Paragraph.begun_in(text) for text in doubts}
        found = Counter(listed=len(doubts))
        for room in platform.rooms:
            screen = await platform.screen(room)
            found.update(check_screen(screen, crowd.owed((platform, room)), listed))
        print(name, dict(found))
        assert not (platform is matrix and found["missing"])
    assert left == set_aside == {}
    assert hits["turn"] >= KILLS * 0.7 and hits["reply"] >= KILLS / 2
    assert hits["send"] >= KILLS / 5 and hits["stream"] >= KILLS / 5
    assert any(call.response.get("error_code") == 429 for call in telegram.sim.calls)
    assert any(call.response.get("error") == "ratelimited" for call in slack.sim.calls)
