"""Files that released code wrote must keep working. `write.py` shows what was said in them."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from pydantic_ai.models.function import FunctionModel

from channels_demo.llm import MEMORY, LlmAgent
from channels_demo.serve import Bot, SimulatedTransport, find_incidents, tables
from kernel import Excerpt, Policy, SqliteStore
from kernel.delivery.outbox import UNKNOWN_SENDS
from kernel.extras.durable import OUTBOX, _digest
from kernel.extras.sqlite import VERSION
from kernel.sessions import SESSIONS
from tests.stores.write import all_tables, operations

HERE = Path(__file__).parent
KILLED = "format-2-killed"
FILES = ["format-1", "format-2", KILLED, "format-3"]
TABLES = all_tables()
GENERAL = "matrix:eu%3A100%25:group:!general%25%3Aexample.org"
ADA = "agent:main:matrix:eu%3A100%25:direct:!dm-ada%25%3Aexample.org:with:@ada%3Aexample.org"

as_owner_and_guest = pytest.mark.parametrize("guest", [False, True], ids=["owner", "guest"])
since_format_3 = pytest.mark.parametrize("old", FILES[3:], indirect=True)


class Chat(SimulatedTransport):
    async def listen(self, intake):
        self.resumed_from = intake.cursor
        await super().listen(intake)


class Upgrade:
    """A copy of a released file, and today's bot to run on it."""

    def __init__(self, name, folder):
        for file in HERE.glob(f"{name}.db*"):
            shutil.copyfile(file, folder / file.name)
        self.name = name
        self.path = folder / f"{name}.db"
        self.then = json.loads((HERE / f"{name}.json").read_text("utf-8"))
        self.now = self.then["written"] + 60
        self.matrix = Chat("matrix", account="eu:100%")
        self.slack = Chat("slack")
        for chat in (self.matrix, self.slack):
            chat.sim.accept_any = True  # The rooms and messages are an earlier simulator's.
            chat.clock.advance_to(self.now)
        self.turns = []
        self.bot = None

    def agent(self, context):
        self.turns.append(context)
        return "A new answer"

    async def start(self, agent=None):
        options = {"agent": agent or self.agent, "policy": Policy(groups="open")}
        self.bot = await Bot(self.matrix, self.slack, store=self.path, **options).start()
        await self.bot.idle()

    async def deliver(self, event, chat=None):
        before = len(self.bot.results)
        (chat or self.matrix).push(event)
        await self.bot.idle()
        return self.bot.results[before]  # Any others are echoes of the reply.

    async def say(self, who, room, text="Hello", *, mention=False, thread=None):
        content = {"msgtype": "m.text", "body": text}
        content["m.mentions"] = {"user_ids": ["@bot:example.org"] if mention else []}
        if thread:
            root = self.then["threads"][thread]
            content["m.relates_to"] = {"rel_type": "m.thread", "event_id": root}
        event = {
            "type": "m.room.message",
            "event_id": f"$new{len(self.bot.results)}",
            "room_id": f"!{room}%:example.org",
            "sender": f"@{who}:example.org",
            "origin_server_ts": int(self.now * 1000),
            "content": content,
        }
        return await self.deliver(event)


@pytest.fixture(params=FILES)
async def old(request, tmp_path, monkeypatch):
    upgrade = Upgrade(request.param, tmp_path)
    # Rows carry the time at which they expire, so on the real clock these files would rot.
    real_ns = time.time_ns
    shift = int(upgrade.now * 1e9) - real_ns()
    monkeypatch.setattr(time, "time", lambda: upgrade.now)
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + shift)
    yield upgrade
    if upgrade.bot:
        await upgrade.bot.stop(now=True)


def assert_reads_as(cls, value, then):
    assert without_new_fields(TypeAdapter(cls).dump_python(value, mode="json"), then) == then


def without_new_fields(now, then):
    """A type may gain a field, but must keep each that it had."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_fields, now, then))
    return now


async def assert_holds(store, then):
    for key, entries in then["history"].items():
        assert_reads_as(list[Excerpt], await store.read_history(key), entries)
    for name, stored in then["rows"].items():
        rows = await store.items(TABLES[name])
        assert [key for key, _ in rows] == list(stored)
        for key, value in rows:
            assert_reads_as(TABLES[name].type, value, stored[key])


def bodies(entries):
    return [entry.body for entry in entries]


# The files


def test_todays_format_and_every_table_are_in_a_committed_file():
    assert FILES[-1].startswith(f"format-{VERSION}")
    newest = json.loads((HERE / f"{FILES[-1]}.json").read_text("utf-8"))
    assert newest["rows"].keys() == TABLES.keys()


def test_the_script_can_write_a_file_with_todays_code(tmp_path):
    subprocess.run([sys.executable, HERE / "write.py", tmp_path / "new"], check=True)
    written = json.loads((tmp_path / "new.json").read_text("utf-8"))
    assert written["rows"].keys() == TABLES.keys()


def test_a_file_is_still_as_its_release_left_it(old):
    """Opening one in place would upgrade it, and the other tests would then prove nothing."""
    with closing(sqlite3.connect(old.path)) as db:
        [(version,)] = db.execute("PRAGMA user_version")
        journal = db.execute("SELECT changes FROM journal").fetchall() if version == 2 else []
    assert version == int(old.name.split("-")[1])
    commits = [json.loads(changes) for (changes,) in journal]
    kinds = {"put" if len(row) > 2 else "delete" for rows, _ in commits for row in rows}
    kinds |= {name for _, steps in commits for name, _ in steps}
    assert kinds == ({"put", "delete", "append", "clear"} if old.name == KILLED else set())


@as_owner_and_guest
async def test_every_row_is_listed_as_it_was_and_in_its_order(old, guest):
    async with SqliteStore(old.path, guest=guest) as store:
        await assert_holds(store, old.then)


@as_owner_and_guest
async def test_every_row_is_found_by_its_key_before_anything_is_listed(old, guest):
    async with SqliteStore(old.path, guest=guest) as store:
        for name, stored in old.then["rows"].items():
            for key, value in stored.items():
                assert_reads_as(TABLES[name].type, await store.get(TABLES[name], key), value)


@as_owner_and_guest
async def test_opening_twice_applies_nothing_twice(old, guest):
    # The killed bot's journal wrote each of these, so a second pass would undo the changes.
    bob = ADA.replace("ada", "bob")
    async with SqliteStore(old.path, guest=guest) as store:
        newest = (await store.read_history(GENERAL))[-1]
        await store.clear_history(GENERAL, [newest.id])
        await store.put(MEMORY, bob, await store.get(MEMORY, ADA))
        await store.delete(SESSIONS, ADA)
    rows = old.then["rows"]
    old.then["history"][GENERAL].pop()
    rows["llm_memory"][bob] = rows["llm_memory"][ADA]
    del rows["sessions"][ADA]
    async with SqliteStore(old.path) as store:
        await assert_holds(store, old.then)


# Today's bot spells each key as the release did


async def test_a_redelivered_event_is_a_duplicate(old):
    await old.start()
    reasons = [(await old.deliver(event)).admission.reason for event in old.then["delivered"]]
    assert set(reasons) == {"duplicate"}


async def test_a_rooms_pending_history_reaches_its_next_turn(old):
    await old.start()
    history = (await old.say("ada", "general", mention=True)).context.history
    assert bodies(history) == ["Grüße, 世界 🌧", "Look", "100%: agreed"]
    assert [image.path for image in history[1].media] == ["state.db-downloads/wölkchen.png"]


async def test_a_threads_pending_history_reaches_its_next_turn(old):
    await old.start()
    result = await old.say("ada", "general", mention=True, thread="quiet")
    assert bodies(result.context.history) == ["In a thread"]


async def test_history_that_a_turn_has_read_stays_read(old):
    await old.start()
    result = await old.say("ada", "random", mention=True)
    assert bodies(result.context.history) == ["Still unread"]
    result = await old.say("ada", "links", mention=True)  # The cut reply had read this room's.
    assert bodies(result.context.history) == []


async def test_a_paired_person_is_let_in(old):
    await old.start()
    assert (await old.say("ada", "dm-ada")).replies == ["A new answer"]
    assert (await old.say("eve", "dm-eve")).admission.reason == "pairing_required"


async def test_a_pairing_code_can_still_be_approved(old):
    [request] = old.then["rows"]["pairing_requests"].values()
    await old.start()
    await old.bot.inbound.pairing.approve(request["code"])
    assert await old.bot.inbound.pairing.pending() == []
    assert (await old.say("eve", "dm-eve")).replies == ["A new answer"]


async def test_a_joined_thread_needs_no_mention(old):
    await old.start()
    assert (await old.say("bob", "general", thread="joined")).replies == ["A new answer"]
    assert (await old.say("bob", "general", thread="quiet")).admission.reason == "missing_mention"


async def test_a_sessions_turn_count_goes_on(old):
    await old.start()
    assert (await old.say("ada", "dm-ada")).session.turns == 3
    assert (await old.say("ada", "random", mention=True)).session.turns == 2
    assert (await old.say("ada", "general", mention=True, thread="joined")).session.turns == 2


async def test_a_channel_resumes_with_its_cursor_and_what_its_adapter_had_learnt(old):
    await old.start()
    assert old.matrix.resumed_from == old.then["rows"]["cursors"]["matrix:eu:100%"]
    # Only the invitation, long past, said that this room is direct.
    assert (await old.say("ada", "dm-ada")).context.conversation.kind == "direct"


async def test_the_llm_remembers(old):
    heard = []

    async def model(messages, info):
        heard.extend(part.content.split(": ")[-1] for each in messages for part in each.parts)
        yield "Yes."

    await old.start(LlmAgent(FunctionModel(stream_function=model)))
    await old.say("ada", "dm-ada")
    assert heard == ["I live in Zürich", "Sehr schön.", "I like rain", "Sehr schön.", "Hello"]


# Each bot ended in two replies of three parts: the first sent, and the second in flight


async def test_a_cut_reply_is_finished_without_the_agent(old):
    await old.start()
    assert old.turns == []
    assert await old.bot.inbound.store.items(tables.INBOX) == []
    assert await old.bot.inbound.store.items(OUTBOX) == []


async def test_a_part_in_flight_is_left_to_the_operator_where_a_repeat_would_double_it(old):
    await old.start()
    assert [set(post.text.split()) for post in old.slack.sim.sent] == [{"three"}]
    doubts = await old.bot.inbound.store.items(UNKNOWN_SENDS)
    assert [set(send.content.split()) for _, send in doubts if send.channel == "slack"] == [{"two"}]


async def test_a_part_in_flight_is_repeated_under_its_old_key_where_repeats_are_ignored(old):
    await old.start()
    sends = [call for call in old.matrix.sim.calls if call.posts]
    links = ["https://example.org/two.png", "https://example.org/three.png"]
    assert [call.body["body"] for call in sends] == links
    assert sends[0].method == old.then["in_flight"]


async def test_a_part_in_flight_is_not_repeated_once_the_platform_has_forgotten_its_key(old):
    old.matrix.clock.advance_to(old.now + 2 * 24 * 60 * 60)
    await old.start()
    sends = [call for call in old.matrix.sim.calls if call.posts]
    assert [call.body["body"] for call in sends] == ["https://example.org/three.png"]


async def test_a_stored_payload_is_known_again_by_its_digest(old):
    async with SqliteStore(old.path) as store:
        entries = [entry for _, reply in await store.items(OUTBOX) for entry in reply.entries]
    assert any(entry.payload.media for entry in entries)
    assert all(_digest(entry.payload) == entry.digest for entry in entries)


async def test_a_session_can_be_sent_to(old):
    await old.start()
    await old.bot.send(ADA, "Stand-up")
    assert old.matrix.sim.sent[-1].text == "Stand-up"
    assert "dm-ada" in old.matrix.sim.calls[-1].method


# Choices, approvals, corrections and outcomes


@since_format_3
async def test_an_open_offer_can_be_answered_by_typing_and_an_answered_one_cannot(old):
    await old.start()
    context = (await old.say("ada", "open", "1")).context
    assert (context.choice, context.offer.reference) == ("Yes", "prod")
    assert (await old.say("ada", "answered", "1")).admission.reason == "missing_mention"


@since_format_3
async def test_a_button_that_is_still_on_screen_works(old):
    await old.start()
    assert (await old.deliver(old.then["undelivered"]["press"], old.slack)).context.choice == "Yes"


@since_format_3
async def test_a_tool_that_waits_for_approval_runs_once_it_has_it(old):
    restarted = []
    await old.start(operations(restarted))
    result = await old.say("ada", "ops", "Approve")
    assert restarted == [True] and "Restarted." in result.replies[0]


@since_format_3
async def test_a_message_whose_deletion_came_first_is_not_answered(old):
    await old.start()
    assert (await old.deliver(old.then["undelivered"]["deleted"])).admission.reason == "deleted"


@since_format_3
async def test_an_outcome_is_explained_under_the_policy_that_held_then(old):
    await old.start()
    incidents = await find_incidents(old.bot, sender="@eve:example.org")
    assert [each.admission.reason for each in incidents] == ["pairing_required", "missing_mention"]
    assert incidents[0].facts.access.dm.decision == "pairing"
    assert incidents[0].policy.allow_from == {"@bob:example.org"}
