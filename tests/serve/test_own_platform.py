"""A platform from outside the checkout is served, recorded, explained and replayed."""

import importlib
import json
import os
import sys

import pytest

from channels_demo.replay import open_recording, replay
from channels_demo.rig import OPEN
from channels_demo.serve import SimulatedTransport, start_bot
from channels_demo.toolkit.transport import FatalError
from tests.serve.support import Served, command, next_result

PIGEON = """
import asyncio, json, sys
from pathlib import Path

from channels_demo.platforms import Platform
from channels_demo.toolkit.simulator import Simulator
from channels_demo.toolkit.transport import ChannelOptions, Transport
from kernel import Conversation, Event, Facts, Message, ReplyPlan, Sender


class Bird:
    def __init__(self, api):
        self.api = api

    async def ingest(self, raw):
        return Event(id=raw["id"], raw_text=raw["text"], timestamp=raw["at"], raw=raw)

    def resolve(self, event):
        return Facts(
            sender=Sender(id=event.raw["from"]),
            conversation=Conversation(kind="direct", id=event.raw["from"]),
            reply=ReplyPlan(to=event.raw["from"]),
            message=Message(raw_body=event.raw_text),
            channel_context={"token": event.raw["answer"]["token"]},
        )

    async def deliver(self, payload, info):
        await self.api.call("send", {"text": payload.text, **info.context.channel_context})


class Loft(Simulator):
    def message_events(self, post):
        return []

    def answer(self, method, body):
        self.publish(self.room("general"), body["text"])
        return {}


class Flight(Transport):
    class Options(ChannelOptions):
        letters: str

    async def connect(self):
        return self.adapter_for()

    async def listen(self, intake):
        await intake.accept(json.loads(Path(self.options.letters).read_text()))
        await asyncio.Event().wait()

    async def call(self, method, body):
        if "fail" in body["text"]:
            raise type("Refused", (Exception,), {"status": 403})(f"bad {body['token']}")
        print("sent with", body["token"] == "hunter2x", flush=True)

    async def close(self):
        pass


PIGEON = Platform("pigeon", adapter=Bird, simulator=Loft, transport=Flight, secret_keys=["ring"])
"""


def letter(number, text, who="ada"):
    event = {"id": number, "at": 1_767_258_000_000 + 60_000 * number, "from": who, "text": text}
    return event | {"team_id": "T", "ring": "goldring", "answer": {"token": "hunter2x"}}


@pytest.fixture
def letters(tmp_path, monkeypatch):
    (tmp_path / "pigeon.py").write_text(PIGEON)
    events = [letter(1, "hi"), letter(2, "hi", "eve"), letter(3, "fail")]
    (tmp_path / "letters").write_text(json.dumps(events))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield "letters"
    sys.modules.pop("pigeon", None)


async def test_the_commands_take_it_and_show_no_credential(letters, tmp_path):
    top = 'record = "seen.jsonl"\npolicy = {dm = "allowlist", allow_from = ["pigeon:ada"]}'
    channel = f'[[channels]]\nplatform = "pigeon:PIGEON"\nletters = "{letters}"'
    (tmp_path / "bot.toml").write_text(f"{top}\n{channel}")
    async with Served("bot.toml") as bot:
        await bot.logs("sent with True")
        await bot.logs("Set aside")
        assert "pigeon:default hears" in (await command("status", "bot.toml"))[1]
    _, why = await command("why", "bot.toml")
    _, problems = await command("problems", "list", "bot.toml", "--content")
    assert "from pigeon:eve" in why and "dm_gate" in why and '"token":"***"' in problems
    shown = [why, problems, *bot.lines, (tmp_path / "seen.jsonl").read_text()]
    assert "hunter2x" not in "".join(shown)
    assert b"goldring" not in b"".join(path.read_bytes() for path in tmp_path.glob("state.db*l"))

    options = ["seen.jsonl", "--bot", "bot", "--policy", "bot.toml"]
    status, out = await command("replay", *options, "--platform", "pigeon:PIGEON")
    assert status == 0 and "The agent ran 2 times" in out
    (tmp_path / "open.toml").write_text('dm = "open"')
    _, out = await command("diff", *options, "--platform=pigeon:PIGEON", "--new-policy=open.toml")
    assert "1 of 3 events changed" in out


@pytest.fixture
def installed(letters, tmp_path, monkeypatch):
    """A package as `pip install --target` leaves it, in a folder that is not the current one."""
    site = tmp_path / "site"
    (info := site / "pigeon-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pigeon\nVersion: 1\n")
    entries = "[channel_kit.platforms]\npigeon = pigeon:PIGEON\nbroken = broken:BROKEN"
    (info / "entry_points.txt").write_text(entries)
    (tmp_path / "pigeon.py").rename(site / "pigeon.py")
    (site / "broken.py").write_text("from json import nothing")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


async def test_an_entry_points_name_is_served_explained_and_replayed(installed, tmp_path):
    top = 'record = "seen.jsonl"\npolicy = {dm = "allowlist", allow_from = ["pigeon:ada"]}'
    channel = '[[channels]]\nplatform = "pigeon"\nletters = "letters"'
    (tmp_path / "bot.toml").write_text(f"{top}\n{channel}")
    async with Served("bot.toml") as bot:
        await bot.logs("Set aside")
        assert "pigeon:default hears; last heard" in (await command("status", "bot.toml"))[1]
    assert "dm_gate" in (await command("why", "bot.toml", "--sender", "pigeon:eve"))[1]
    status, out = await command("replay", "seen.jsonl", "--bot=bot", "--platform=pigeon")
    assert status == 0 and "The agent ran 3 times" in out


@pytest.mark.parametrize("words", ["check", "hunt", "replay letters --bot bot --platform"])
async def test_an_entry_point_that_cannot_be_imported_is_one_line_and_status_2(installed, words):
    status, out = await command(*words.split(), "broken")
    assert status == 2 and out.startswith("Error: cannot load broken") and out.count("\n") == 1


async def test_a_transports_attributes_are_its_own_whatever_their_names(letters, tmp_path):
    class Tidy(importlib.import_module("pigeon").Flight):
        store = clock = pending = "its own"

    platform = importlib.import_module("pigeon").PIGEON
    platform.transport = Tidy
    bot = await start_bot(platform=platform, letters=letters, policy=OPEN)
    await next_result(bot)
    await bot.idle()
    await bot.stop()
    assert bot.path == tmp_path / "state.db" and len(bot.results) == 3


async def test_replay_imports_nothing_that_a_file_names(letters, tmp_path):
    (tmp_path / "pigeon.py").write_text("raise SystemExit('imported')")
    (tmp_path / "bot.toml").write_text('[[channels]]\nplatform = "pigeon:PIGEON"')
    (tmp_path / "seen.jsonl").write_text('{"platform": "pigeon:PIGEON", "id": 1}\n')
    status, out = await command("replay", "seen.jsonl", "--bot", "b", "--policy", "bot.toml")
    assert status == 2 and "--platform" in out and "imported" not in out


async def test_python_takes_the_object_and_replays_on_the_events_own_clock(letters):
    platform = importlib.import_module("pigeon").PIGEON
    bot = await start_bot(platform=platform, letters=letters, policy=OPEN, record="seen.jsonl")
    assert (await next_result(bot)).channel == "pigeon"
    await bot.stop()
    recording = open_recording(["seen.jsonl", b'{"cut\n{"id": 9}\n'], platform)
    playing = replay(recording, "bot", policy=OPEN.replace(debounce=5))
    rows = await playing
    assert [row.reason for row in rows] == [*["direct_message"] * 3, "malformed"]
    assert [row.time.minute for row in rows[:3]] == [1, 2, 3]
    assert playing.summary.unreadable == ["upload:1"]


async def test_a_connect_that_returns_nothing_is_named(tmp_path):
    class Forgetful(SimulatedTransport):
        async def connect(self):
            await super().connect()

    with pytest.raises(FatalError, match="have it return the adapter"):
        await start_bot(Forgetful("slack"), store=tmp_path / "state.db")
