"""A whole bot, with its SQLite store, against a real Synapse."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from channels_demo.matrix.live import transport as live
from channels_demo.toolkit.transport import FatalError
from kernel import Media, Payload, Policy
from tests.live.support import PATIENCE, Stuck, notebook_class, outcome

pytestmark = pytest.mark.live


@pytest.fixture
async def scene(homeserver, monkeypatch, start):
    """Ada has invited the bot to a room. `run` starts the bot and waits until it has joined."""
    ada, bot = await homeserver.register("ada"), await homeserver.register("bot")
    monkeypatch.setenv("MATRIX_ACCESS_TOKEN", bot.token)
    table, room = {"platform": "matrix", "base_url": homeserver.url}, await ada.create_room(bot)

    async def run(keys=None, **options):
        running = await start(table | (keys or {}), **options)
        assert await ada.membership(room, bot) == "join"
        return running

    return SimpleNamespace(ada=ada, bot=bot, room=room, run=run, table=table)


async def test_a_mention_is_answered_and_other_talk_is_its_context(scene):
    ada, room, bot = scene.ada, scene.room, await scene.run()
    await ada.say(room, "the radar is down")
    asked = await ada.say(room, "rain?", mention=scene.bot)
    result = await outcome(bot, "rain?")
    assert [entry.body for entry in result.context.history] == ["the radar is down"]
    assert result.context.sender.name.startswith("ada")
    (answer,) = await ada.events(room, scene.bot, count=1)
    assert answer["content"]["body"] == "You said: rain?"
    assert answer["content"]["m.relates_to"] == {"m.in_reply_to": {"event_id": asked}}


async def test_a_thread_is_read_at_the_first_mention_and_needs_no_second(scene):
    ada, room = scene.ada, scene.room
    root = await ada.say(room, "launch")
    await ada.say(room, "the icon is wrong", thread=root)
    bot = await scene.run()
    await ada.say(room, "sum up", mention=scene.bot, thread=root)
    assert "the icon is wrong" in (await outcome(bot, "sum up")).context.prompt
    await ada.say(room, "and now?", thread=root)
    answers = await ada.events(room, scene.bot, count=2)
    assert answers[1]["content"]["body"] == "You said: and now?"
    assert {each["content"]["m.relates_to"]["event_id"] for each in answers} == {root}


@pytest.mark.parametrize("from_notebook", [False, True])
async def test_a_dm_is_written_to_m_direct_and_is_still_one_after_a_restart(scene, from_notebook):
    keys = {"adapter": notebook_class("06-matrix", "MyMatrixAdapter")} if from_notebook else {}
    ada, bot = scene.ada, await scene.run(keys)
    dm = await ada.create_room(scene.bot, is_direct=True)
    await ada.say(dm, "hello")
    assert (await outcome(bot, "hello")).context.conversation.kind == "direct"
    listed = await scene.bot.call("GET", f"/user/{scene.bot.id}/account_data/m.direct")
    assert listed == {ada.id: [dm]}
    await bot.stop()
    bot = await scene.run(keys)
    await ada.say(dm, "again")
    assert from_notebook or (await outcome(bot, "again")).context.sender.name.startswith("ada")
    assert await ada.texts(dm, scene.bot, 2) == ["You said: hello", "You said: again"]


async def test_the_notebooks_adapter_answers_a_mention_in_its_thread(scene):
    await scene.run({"adapter": notebook_class("06-matrix", "MyMatrixAdapter")})
    root = await scene.ada.say(scene.room, "launch")
    await scene.ada.say(scene.room, "ready?", mention=scene.bot, thread=root)
    (answer,) = await scene.ada.events(scene.room, scene.bot, count=1)
    assert answer["content"]["body"] == "You said: ready?"
    assert answer["content"]["m.relates_to"]["event_id"] == root


async def test_a_long_reply_arrives_whole_through_real_429s(scene, homeserver, monkeypatch):
    forecast, waits = "\n".join(f"{hour} 雨 <&>" + " rain" * 40 for hour in range(300)), []
    bot = await scene.run(agent=lambda context: forecast)
    call = bot.transports[0].call

    async def watched(method, body):
        response = await call(method, body)
        waits.extend([response["retry_after"]] if response.get("status") == 429 else [])
        return response

    monkeypatch.setattr(bot.transports[0], "call", watched)
    await homeserver.throttle(scene.bot)
    await scene.ada.say(scene.room, "forecast?", mention=scene.bot)
    (delivery,) = (await outcome(bot, "forecast?")).deliveries
    assert delivery.outcome == "sent" and waits
    texts = await scene.ada.texts(scene.room, scene.bot, 3)
    assert "\n".join(texts) == forecast


async def test_a_streamed_reply_grows_in_one_message(scene):
    seen = asyncio.Event()

    async def agent(context):
        yield "Light rain until noon, says the radar, "
        await seen.wait()
        yield "and then sun."

    await scene.run(agent=agent)
    await scene.ada.say(scene.room, "today?", mention=scene.bot)
    (draft,) = await scene.ada.events(scene.room, scene.bot, count=1)
    seen.set()
    edit = (await scene.ada.events(scene.room, scene.bot, count=2))[1]["content"]
    assert edit["m.relates_to"] == {"rel_type": "m.replace", "event_id": draft["event_id"]}
    assert edit["m.new_content"]["body"].endswith("radar, and then sun.")


async def test_an_attachment_is_downloaded_and_one_is_uploaded(scene, homeserver, tmp_path):
    ada, data = scene.ada, bytes(range(256)) * 40

    def agent(context):
        return Payload(media=[Media(path=context.media[0].path, name="copy 1&2.bin")])

    bot = await scene.run(agent=agent)
    upload = await homeserver.request("POST", "/_matrix/media/v3/upload", ada.token, data=data)
    file = {"msgtype": "m.file", "filename": "../../radar.bin", "url": upload["content_uri"]}
    await ada.say(scene.room, "look", mention=scene.bot, **file)
    path = Path((await outcome(bot, "look")).context.media[0].path)
    assert path.parent == tmp_path / "state.db-downloads" and path.name.endswith("-radar.bin")
    (answer,) = await ada.events(scene.room, scene.bot, count=1)
    address = answer["content"]["url"].replace("mxc:/", "/_matrix/client/v1/media/download")
    assert await homeserver.request("GET", address, ada.token) == data


async def test_a_restart_finishes_its_turn_and_fills_the_gap_in_order(scene, monkeypatch):
    monkeypatch.setattr(live, "TIMELINE_LIMIT", 3)
    ada, room, stuck = scene.ada, scene.room, Stuck()
    bot = await scene.run(agent=stuck)
    await ada.say(room, "0", mention=scene.bot)
    await asyncio.wait_for(stuck.asked.wait(), PATIENCE)
    await bot.crash()
    for number in range(1, 8):
        await ada.say(room, str(number), mention=scene.bot)
    await scene.run()
    assert await ada.texts(room, scene.bot, 8) == [f"You said: {n}" for n in range(8)]


async def test_a_first_sync_answers_nothing_but_learns_the_rooms(scene, start):
    ada, room = scene.ada, scene.room
    await scene.bot.call("POST", f"/rooms/{room}/join", {})
    await scene.bot.call("PUT", f"/user/{scene.bot.id}/account_data/m.direct", {ada.id: [room]})
    await ada.say(room, "old", mention=scene.bot)
    await start(scene.table)
    await ada.say(room, "new")
    assert await ada.texts(room, scene.bot, 1) == ["You said: new"]


async def test_what_was_said_before_the_bot_joined_starts_no_turn(scene):
    await scene.ada.say(scene.room, "old", mention=scene.bot)
    await scene.run()
    await scene.ada.say(scene.room, "new", mention=scene.bot)
    assert await scene.ada.texts(scene.room, scene.bot, 1) == ["You said: new"]


async def test_an_invite_from_outside_the_policy_is_declined(scene, homeserver):
    eve = await homeserver.register("eve")
    await scene.run(policy=Policy(dm="allowlist", allow_from=[scene.ada.id]))
    for direct in (False, True):
        room = await eve.create_room(scene.bot, is_direct=direct)
        assert await eve.membership(room, scene.bot) == "leave"


async def test_a_dm_that_the_bot_opens_is_written_to_m_direct(scene):
    bot = await scene.run({"reply_mode": "direct"})
    await scene.ada.say(scene.room, "psst", mention=scene.bot)
    await outcome(bot, "psst")
    listed = await scene.bot.call("GET", f"/user/{scene.bot.id}/account_data/m.direct")
    assert await scene.bot.texts(*listed[scene.ada.id], scene.bot, 1) == ["You said: psst"]


@pytest.mark.parametrize("preset", ["public_chat", "private_chat"])
async def test_an_upgrade_is_followed_with_its_policy_across_restarts(scene, start, preset):
    ada = scene.ada
    old = await ada.create_room(scene.bot, preset=preset)
    policy = Policy(conversations={old: {"groups": "open"}})
    bot = await start(scene.table, policy=policy)
    assert await ada.membership(old, scene.bot) == "join"
    await bot.stop()
    new = (await ada.call("POST", f"/rooms/{old}/upgrade", {"new_version": "11"}))[
        "replacement_room"
    ]
    await ada.say(new, "moved?", mention=scene.bot)
    bot = await start(scene.table, policy=policy)
    if preset == "private_chat":
        await ada.call("POST", f"/rooms/{new}/invite", {"user_id": scene.bot.id})
    first = await outcome(bot, "moved?")
    await bot.stop()
    bot = await start(scene.table, policy=policy)
    await ada.say(new, "still?", mention=scene.bot)
    assert (await outcome(bot, "still?")).session_key == first.session_key
    assert await ada.texts(new, scene.bot, 2) == ["You said: moved?", "You said: still?"]


async def test_an_upgrade_that_only_one_room_claims_is_not_followed(scene, homeserver):
    ada, eve = scene.ada, await homeserver.register("eve")
    await scene.run(policy=Policy(conversations={scene.room: {"groups": "open"}}))
    claim = {"predecessor": {"room_id": scene.room, "event_id": "$made-up"}}
    heir = await eve.create_room(scene.bot, creation_content=claim)
    assert await eve.membership(heir, scene.bot) == "leave"
    other = await ada.create_room(preset="public_chat")
    tombstone = {"body": "moved", "replacement_room": other}
    await ada.call("PUT", f"/rooms/{scene.room}/state/m.room.tombstone/", tombstone)
    changes = await ada.events(other, scene.bot, "m.room.member", 2)
    assert [each["content"]["membership"] for each in changes] == ["join", "leave"]


async def test_odd_content_from_a_member_does_not_stop_the_sync(scene):
    await scene.run()
    deep = []
    for _ in range(110):
        deep = [deep]
    await scene.ada.say(scene.room, "deep", extra=deep)
    await scene.ada.call("PUT", f"/rooms/{scene.room}/send/m.direct/1", {scene.ada.id: 5})
    await scene.ada.say(scene.room, "still there?", mention=scene.bot)
    assert await scene.ada.texts(scene.room, scene.bot, 1) == ["You said: still there?"]


async def test_a_bad_token_fails_at_once(scene, monkeypatch):
    monkeypatch.setenv("MATRIX_ACCESS_TOKEN", "not-the-token")
    with pytest.raises(FatalError, match="refused the token in MATRIX_ACCESS_TOKEN"):
        await scene.run()
