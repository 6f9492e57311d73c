"""What an operator sees of a bot, and does to it while it runs."""

import asyncio
import logging
import re
import stat
import time

import pytest

from channels_demo.platforms import PLATFORMS
from channels_demo.serve import Config, Notices, SimulatedTransport, find_incidents, operator
from channels_demo.serve.config import reload
from channels_demo.serve.status import read_status
from channels_demo.serve.tables import SET_ASIDE, STRANGERS
from channels_demo.toolkit.clock import settle
from channels_demo.toolkit.transport import FatalError
from kernel import Hooks, Payload, Policy, RefusedError
from tests.serve.support import Stuck, command, dm, next_result, parrot, said

CHANNEL = '\n[[channels]]\nplatform = "telegram"\n'


@pytest.fixture
def config(tmp_path):
    (tmp_path / "bot.toml").write_text(CHANNEL)
    return tmp_path / "bot.toml"


async def status_of(bot):
    if bot.running:
        await bot._chores.beat()
    async with operator.open_store(bot.path) as store:
        return await read_status(store)


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_the_log_has_one_line_for_a_turn_and_its_ids_paste_into_a_policy(
    start, caplog, platform
):
    chat = SimulatedTransport(platform)
    bot = await start(chat, policy=Policy())
    caplog.set_level(logging.INFO, "channel_kit")
    chat.say("eve", "@bot hi")
    await bot.idle()
    sender, room = re.search(r"sender=(\S+) room=(\S+)", caplog.text).groups()

    bot.inbound.policy = Policy(conversations={room: {"group_allow_from": [sender]}})
    caplog.clear()
    chat.say("eve", "@bot hi")
    await bot.idle()
    [line] = [line for line in caplog.messages if "reason=duplicate" not in line]
    assert "Reply sent" in line


async def test_a_long_room_id_is_not_taken_for_a_secret(start, caplog):
    room = "!31hneApxJx1oZ63DmFrpeqnkFfWppnzWso1JvH3ogLM"

    def agent(context):
        raise RefusedError(f"no power in {room}")

    chat = SimulatedTransport("matrix")
    chat.sim.room("general").id = room
    bot = await start(chat, agent=agent)
    chat.say("ada", "@bot hi")
    await bot.idle()
    assert f"room=matrix:{room} " in caplog.text and f"power in {room}" in caplog.text


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_status_is_answered_by_the_bot_with_ids_that_paste_into_a_policy(start, platform):
    chat = SimulatedTransport(platform)
    bot = await start(chat, agent=lambda context: "the agent")
    chat.say("ada", "@bot /status")
    await bot.idle()
    sender = re.search(r"Your id is `?([^\s`]+?)`?\.?$", said(chat)[0])[1]

    bot.inbound.policy = Policy(allow_from=[sender])
    chat.say("ada", "@bot /status")
    await bot.idle()
    answer = "\n".join(said(chat)[1:])
    assert answer.startswith("I am running") and sender in answer
    assert f"{platform}:{chat.sim.room('general').id}" in answer


async def test_status_is_answered_while_a_turn_is_stuck(start, chat):
    policy = Policy(allow_from=[chat.sim.person("ada").id])
    bot = await start(agent=(agent := Stuck()), policy=policy)
    dm(chat, 1, 2, "/status")
    await next_result(bot)
    assert "still working on: 2" in said(chat)[0]
    agent.go.set()
    await bot.idle()
    assert said(chat)[1:] == ["1", "2"]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_an_approved_person_is_told_once_and_listed_as_a_policy_spells_them(
    start, config, platform
):
    chat = SimulatedTransport(platform, account="eu:1")
    chat.clock.advance_to(time.time())  # The commands go by the real clock.
    bot = await start(chat, policy=Policy())
    dm(chat, "hi", who="eve")
    await bot.idle()
    await bot._chores.welcome()
    await bot.stop()
    _, code, sender, *_ = (await command("pairing", "list", config))[1].split()
    assert await command("pairing", "approve", config, code) == (0, f"Approved {sender}\n")

    bot = await start(chat, policy=Policy(dm="allowlist", allow_from=[sender]), agent=parrot)
    for _ in range(2):
        await bot._chores.welcome()
    dm(chat, "again", who="eve")
    await bot.idle()
    assert said(chat)[1:] == [Notices().approved, "again"]
    assert len({post.room.id for post in chat.sim.sent}) == 1
    assert await command("pairing", "revoke", config, sender) == (0, f"Revoked {sender}\n")


async def test_a_stranger_whose_code_expires_is_forgotten_and_told_nothing(start, chat):
    bot = await start(policy=Policy())
    dm(chat, "hi", who="eve")
    await bot.idle()
    assert await bot.inbound.store.items(STRANGERS)
    chat.clock.advance(3601)
    await bot._chores.welcome()
    assert len(said(chat)) == 1 and await bot.inbound.store.items(STRANGERS) == []


async def test_status_tells_a_healthy_bot_from_a_retrying_a_deaf_and_a_dead_one(
    start, chat, config
):
    def agent(context):
        raise ConnectionError("the model is away")

    chat.clock.jumps = False
    bot = await start(agent=agent)
    status, out = await command("status", config)
    assert status == 0 and "telegram:default hears" in out

    dm(chat, "psst")
    while not (await status_of(bot)).has_trouble:
        await bot._inbox.flush()
    status, out = await command("status", config)
    assert status == 3 and "Waiting or at work: 1" in out and "model is away" in out

    chat.disconnect()
    while (await status_of(bot)).hears:
        await bot._inbox.flush()
    status, out = await command("status", config)
    assert status == 1 and "does not hear (ConnectionError: the connection was lost)" in out

    await bot.crash()
    status, out = await command("status", config)
    assert status == 1 and "not running" in out and "Waiting or at work: 1" in out


async def test_status_notices_a_silent_connection_and_a_frozen_process(start, chat, monkeypatch):
    bot = await start()
    await bot.idle()
    chat.clock.advance(301)
    assert "gone silent" in (await status_of(bot)).lines[1]
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    async with operator.open_store(bot.path) as store:
        status = await read_status(store)
    assert not status.hears and "frozen" in status.lines[0]


async def test_status_says_when_an_event_came_without_waiting_for_a_heartbeat(
    start, chat, monkeypatch
):
    bot = await start()
    later = time.time() + 15
    monkeypatch.setattr(time, "time", lambda: later)
    dm(chat, "hi")
    await bot.idle()
    async with operator.open_store(bot.path) as store:
        assert (await read_status(store)).lines[1] == "telegram:default hears; last heard 0 s ago"


async def test_status_does_not_say_that_a_draining_bot_hears(start, chat):
    bot = await start(agent=(agent := Stuck()))
    dm(chat, "hi")
    await agent.reached.wait()
    stopping = asyncio.create_task(bot.stop())
    await settle()
    async with operator.open_store(bot.path) as store:
        assert "telegram:default does not hear" in (await read_status(store)).lines[1]
    agent.go.set()
    await stopping


async def test_a_backup_of_a_running_store_is_whole_private_and_overwrites_nothing(
    start, chat, config, tmp_path
):
    bot = await start()
    dm(chat, "hi")
    await bot.idle()
    copy = tmp_path / "copy.db"
    assert (await command("backup", config, copy))[0] == 0
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert (await command("backup", config, bot.path))[0] == 2
    assert len(await find_incidents(await start(SimulatedTransport(), store=copy))) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        "",
        "[policy" + CHANNEL,
        'policy.dm = "yes"' + CHANNEL,
        'policy = "missing.toml"' + CHANNEL,
        'policy.dm = "disabled"\nrouting.observers = ["x"]\nagents.x = "echo"' + CHANNEL,
    ],
)
async def test_a_wrong_file_reloads_nothing(start, config, caplog, wrong):
    bot = await start(agent={"main": parrot})
    before = bot.inbound.policy, bot.inbound.routing
    started_with = Config.read(config)
    config.write_text(wrong)
    reload(bot, config, started_with)
    assert (bot.inbound.policy, bot.inbound.routing) == before and "reload failed" in caplog.text


async def test_a_reload_reads_a_named_policy_and_says_what_needs_a_restart(
    start, chat, config, caplog
):
    bot = await start(agent={"main": parrot}, policy=Policy())
    started_with = Config.read(config)
    Policy(dm="open").to_toml(config.with_name("policy.toml"))
    config.write_text(
        'max_turns = 2\npolicy = "policy.toml"\nrouting.default_agent = "x"' + CHANNEL
    )
    reload(bot, config, started_with)
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == ["hi"] and bot.results[0].session_key.startswith("agent:x:")
    assert "leaves out max_turns, which" in caplog.text


async def test_a_token_that_is_refused_on_a_send_stops_the_bot_and_loses_nothing(start, chat):
    async def refuse(method, body):
        raise RefusedError("no") from FatalError("the token was revoked")

    bot = await start(agent=parrot)
    chat.call = refuse
    dm(chat, 1, 2)
    with pytest.raises(FatalError, match="telegram:default: the token was revoked"):
        await bot.wait()
    del chat.call
    await (bot := await start(agent=parrot)).idle()
    assert said(chat) == ["1", "2"] and await bot.inbound.store.items(SET_ASIDE) == []


async def test_idle_refuses_a_bot_that_has_stopped(start, chat):
    bot = await start()
    await bot.crash()
    dm(chat, "hi")
    with pytest.raises(RuntimeError, match="not running"):
        await bot.idle()
    assert bot.stopped.is_set()


async def test_send_finds_the_sessions_channel_after_a_restart_and_passes_the_hooks(start, chat):
    slack = SimulatedTransport("slack")
    bot = await start(chat, slack)
    slack.say("ada", "@bot remind me", thread="launch")
    session = (await next_result(bot, lambda result: result.replies)).session_key
    await bot.stop()
    with pytest.raises(RuntimeError, match="not running"):
        await bot.send(session, "too late")

    hooks = Hooks(message_sending=lambda text, info: text.upper())
    bot = await start(chat, slack, hooks=hooks)
    for _ in range(2):
        await bot.send(session, "stand-up", key="monday")
    assert [(post.text, post.thread.text) for post in slack.sim.sent[1:]] == [
        ("STAND-UP", "launch")
    ]
    with pytest.raises(LookupError, match="nobody has written"):
        await bot.send("agent:main:nowhere", "hello")


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_choice_made_after_a_crash_counts_once_and_survives_a_retry(start, platform):
    chosen = []

    def agent(context):
        if not context.choice:
            return Payload(text="Delete prod?", choices=["Approve", "Deny"])
        chosen.append(context.choice)
        return f"Done: {context.choice}" if len(chosen) > 1 else 1 / 0

    chat = SimulatedTransport(platform)
    bot = await start(chat, agent=agent)
    dm(chat, "go")
    await bot.idle()
    await bot.crash()
    offer = chat.sim.sent[-1]
    bot = await start(chat, agent=agent)
    chat.push(*(events := chat.sim.choose("ada", offer, "Approve")))
    await bot.idle()
    chat.push(*events)
    await bot.idle()
    assert chosen == ["Approve"] * 2 and said(chat).count("Done: Approve") == 1
    assert (await find_incidents(bot))[1].admission.reason == "choice"
