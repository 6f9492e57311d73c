"""Encrypted rooms on a real Synapse. The people use matrix-nio's whole client, unchanged."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import AsyncExitStack
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from secrets import token_hex
from types import SimpleNamespace

import nio
import pytest

from channels_demo.matrix.adapter import UNDECRYPTED
from channels_demo.matrix.live import encryption
from channels_demo.toolkit.transport import FatalError
from kernel import Media, Payload, Policy
from tests.live.support import PATIENCE, ROOT, Intake, listening, notebook_class, outcome

pytestmark = pytest.mark.live

ENCRYPTED = "m.room.encrypted"
MEGOLM = {"algorithm": "m.megolm.v1.aes-sha2"}
ENCRYPTION = [{"type": "m.room.encryption", "state_key": "", "content": MEGOLM}]
IMAGE = bytes(range(256)) * 40


class Client:
    """One device of a person."""

    def __init__(self, user, folder):
        self.user = user
        self.nio = nio.AsyncClient(user.server.url, store_path=str(folder))
        self.nio.restore_login(user.id, user.device, user.token)
        self.heard = []
        self.nio.add_event_callback(lambda room, event: self.heard.append(event), nio.Event)

    async def sync(self, wait=0):
        await self.nio.sync(wait, sync_filter={"room": {"timeline": {"limit": 100}}})
        if self.nio.should_upload_keys:
            await self.nio.keys_upload()
        if self.nio.should_query_keys:
            await self.nio.keys_query()

    async def send(self, room, content, type="m.room.message"):
        await self.sync()
        sent = await self.nio.room_send(room, type, content, ignore_unverified_devices=True)
        return sent.event_id

    async def say(self, room, text, mention=None, **content):
        mentions = {"m.mentions": {"user_ids": [mention.id] if mention else []}}
        return await self.send(room, {"msgtype": "m.text", "body": text} | mentions | content)

    async def say_without_key(self, room, text):
        """Sends a message, and returns the function that sends its key."""
        await self.sync()
        olm = self.nio.olm
        members = list(self.nio.rooms[room].users)
        if missing := olm.get_missing_sessions(members):
            await self.nio.keys_claim(missing)
        olm.create_outbound_group_session(room)
        [(_, keys)] = olm.share_group_session_parallel(room, members, True)
        olm.outbound_group_sessions[room].shared = True
        id = await self.say(room, text)
        del olm.outbound_group_sessions[room]
        path = f"/sendToDevice/{ENCRYPTED}/{token_hex(8)}"
        return id, lambda: self.user.call("PUT", path, keys)

    async def messages(self, sender, count):
        """The contents of that user's messages, each of which must have come encrypted."""
        async with asyncio.timeout(PATIENCE):
            while True:
                found = [e for e in self.heard if e.sender == sender.id]
                found = [e for e in found if "state_key" not in e.source]
                # The word that a pairing was approved comes whenever the bot next looks.
                found = [e for e in found if "You are approved" not in getattr(e, "body", "")]
                if len(found) >= count:
                    assert all(event.decrypted for event in found)
                    return [event.source["content"] for event in found]
                await self.sync(5000)

    async def texts(self, sender, count):
        return [content["body"] for content in await self.messages(sender, count)]


@pytest.fixture
async def scene(homeserver, monkeypatch, start, tmp_path_factory):
    ada, bot = await homeserver.register("ada"), await homeserver.register("bot")
    monkeypatch.setenv("MATRIX_ACCESS_TOKEN", bot.token)
    table = {"platform": "matrix", "base_url": homeserver.url}
    async with AsyncExitStack() as stack:

        async def device(user):
            client = Client(user, tmp_path_factory.mktemp("client"))
            stack.push_async_callback(client.nio.close)
            await client.sync()
            return client

        async def room(owner=ada, **options):
            made = await owner.create_room(bot, initial_state=ENCRYPTION, **options)
            assert await owner.membership(made, bot) == "join"
            return made

        async def run(keys=None, **options):
            return await start(table | (keys or {}), **options)

        client = await device(ada)
        yield SimpleNamespace(ada=client, bot=bot, device=device, room=room, run=run, table=table)


async def caught_up(bot, user, room):
    """Until the bot has taken all that was said so far."""
    marker = token_hex(4)
    await user.say(room, marker, msgtype="m.notice")
    await outcome(bot, marker)


async def test_a_dm_pairs_is_answered_trades_an_image_and_outlasts_a_crash(scene, tmp_path):
    def agent(context):
        if context.media:
            mirrored = tmp_path / "mirrored.png"
            mirrored.write_bytes(Path(context.media[0].path).read_bytes()[::-1])
            return Payload(media=[Media(path=str(mirrored))])
        return f"You said: {context.text}"

    ada, bot = scene.ada, await scene.run(agent=agent, policy=Policy())
    dm = await scene.room(is_direct=True)
    await ada.say(dm, "hello")
    (notice,) = await ada.texts(scene.bot, 1)
    (request,) = await bot.inbound.pairing.pending()
    assert request.code in notice
    await bot.inbound.pairing.approve(request.code)
    await ada.say(dm, "rain?")
    assert (await ada.texts(scene.bot, 2))[-1] == "You said: rain?"

    stored, keys = await ada.nio.upload(BytesIO(IMAGE), encrypt=True, filesize=len(IMAGE))
    file = keys | {"url": stored.content_uri}
    await ada.say(dm, "mirror this", msgtype="m.image", filename="radar.png", file=file)
    context = (await outcome(bot, "mirror this")).context
    assert keys["key"]["k"] not in repr(context) + context.model_dump_json()
    answer = (await ada.messages(scene.bot, 3))[-1]
    file = answer["file"]
    download = await ada.nio.download(file["url"])
    assert "url" not in answer and download.filename is None
    secrets = file["key"]["k"], file["hashes"]["sha256"], file["iv"]
    assert nio.crypto.decrypt_attachment(download.body, *secrets) == IMAGE[::-1]

    await bot.crash()
    await ada.say(dm, "under the old key")
    ada.nio.invalidate_outbound_session(dm)
    await ada.say(dm, "under a new one")
    await scene.run(agent=agent, policy=Policy())
    later = (await ada.texts(scene.bot, 5))[3:]
    assert later == ["You said: under the old key", "You said: under a new one"]
    folder = tmp_path / "state.db-keys"
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}


async def test_keys_that_a_killed_process_acknowledged_are_kept(scene, tmp_path):
    config = tmp_path / "bot.toml"
    config.write_text(f"""
        agent = "channels_demo.agents:echo"
        store = "state.db"
        policy = {{dm = "open"}}
        channels = [{{platform = "matrix", base_url = "{scene.table["base_url"]}"}}]
    """)
    command = [sys.executable, "-c", "from channels_demo.cli import main; main()", "serve", config]
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=os.environ)
    try:
        dm = await scene.room(is_direct=True)
        for count, text in enumerate(["one", "two"], 1):  # The second sync acknowledges the key.
            await scene.ada.say(dm, text)
            await scene.ada.texts(scene.bot, count)
    finally:
        process.kill()
        await process.wait()
    await scene.ada.say(dm, "three")
    await scene.run()
    assert await scene.ada.texts(scene.bot, 3) == [
        f"You said: {n}" for n in ("one", "two", "three")
    ]


async def test_edits_go_both_ways_and_the_longest_part_fits(scene):
    shown, forecast = asyncio.Event(), "雨, then sun. " * 2500

    async def agent(context):
        yield f"You asked about the weather on {context.history[0].body}, and the radar says: "
        await shown.wait()
        yield forecast

    ada, _ = scene.ada, await scene.run(agent=agent)
    room = await scene.room()
    first = await ada.say(room, "Friday")
    new = {"m.new_content": {"msgtype": "m.text", "body": "Saturday"}}
    new["m.relates_to"] = {"rel_type": "m.replace", "event_id": first}
    await ada.say(room, "* Saturday", **new)
    await ada.say(room, "rain?", mention=scene.bot)
    assert "Saturday" in (await ada.texts(scene.bot, 1))[0]
    shown.set()
    async with asyncio.timeout(PATIENCE):
        count = 2
        while "m.new_content" in (parts := await ada.messages(scene.bot, count))[-1]:
            count += 1
    edit, rest = parts[-2:]
    assert (edit["m.new_content"]["body"] + rest["body"]).count("雨") == 2500


async def test_a_quote_and_a_thread_from_before_a_restart_are_decrypted(scene):
    ada, bot = scene.ada, await scene.run()
    room = await scene.room()
    root = await ada.say(room, "launch")
    thread = {"m.relates_to": {"rel_type": "m.thread", "event_id": root}}
    await ada.say(room, "the icon is wrong", mention=scene.bot, **thread)
    await outcome(bot, "icon")
    (ours,) = await ada.user.events(room, scene.bot, ENCRYPTED, 1)
    await bot.stop()
    bot = await scene.run()
    await ada.say(
        room, "why?", **{"m.relates_to": {"m.in_reply_to": {"event_id": ours["event_id"]}}}
    )
    assert (
        await outcome(bot, "why?")
    ).context.supplemental.quote.body == "You said: the icon is wrong"
    page = await bot.transports[0].call(f"GET /_matrix/client/v1/rooms/{room}/relations/{root}", {})
    assert page["chunk"][-1]["content"]["body"] == "the icon is wrong"


async def test_a_message_waits_for_its_key_even_across_a_crash(scene):
    ada, bot = scene.ada, await scene.run()
    dm = await scene.room(is_direct=True)
    deleted, send_first_key = await ada.say_without_key(dm, "never mind")
    _, send_key = await ada.say_without_key(dm, "late")
    await caught_up(bot, ada.user, dm)
    await bot.crash()
    await caught_up(await scene.run(), ada.user, dm)
    await ada.user.call("PUT", f"/rooms/{dm}/redact/{deleted}/1", {})
    await send_first_key()
    await send_key()
    assert await ada.texts(scene.bot, 1) == ["You said: late"]


async def test_a_message_that_was_edited_while_it_waited_is_read_as_edited(scene):
    ada, bot = scene.ada, await scene.run()
    room = await scene.room()
    id, send_key = await ada.say_without_key(room, "Friday")
    new = {"m.new_content": {"msgtype": "m.text", "body": "Saturday"}}
    await ada.say(
        room, "* Saturday", **new, **{"m.relates_to": {"rel_type": "m.replace", "event_id": id}}
    )
    await caught_up(bot, ada.user, room)
    await send_key()
    await outcome(bot, "Friday")
    await ada.say(room, "when?", mention=scene.bot)
    assert [each.body for each in (await outcome(bot, "when?")).context.history] == ["Saturday"]


async def test_keys_from_an_old_backup_cost_one_message_and_then_heal(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(encryption, "KEY_WAIT_SECONDS", 0)
    monkeypatch.setattr(nio.crypto.Olm, "_unwedging_interval", timedelta(0))
    ada, keys = scene.ada, tmp_path / "state.db-keys"
    bot = await scene.run()
    dm = await scene.room(is_direct=True)
    for count, text in enumerate(["saved", "newer", "newest", "lost"], 1):
        ada.nio.invalidate_outbound_session(dm)
        await ada.say(dm, text)
        await ada.texts(scene.bot, count)
        await bot.stop()
        if text == "saved":
            shutil.copytree(keys, tmp_path / "backup")
        if text == "newest":
            shutil.copytree(tmp_path / "backup", keys, dirs_exist_ok=True)
        bot = await scene.run()
    ada.nio.invalidate_outbound_session(dm)
    await ada.say(dm, "again")
    assert (await ada.texts(scene.bot, 5))[3:] == [UNDECRYPTED, "You said: again"]


async def test_a_dm_that_the_bot_opens_is_encrypted(scene):
    ada, bot = scene.ada, await scene.run({"reply_mode": "direct"})
    await ada.say(await scene.room(), "psst", mention=scene.bot)
    await outcome(bot, "psst")
    await ada.sync()
    await ada.nio.join(*ada.nio.invited_rooms)
    assert await ada.texts(scene.bot, 1) == ["You said: psst"]


async def test_an_identity_that_another_client_holds_is_left_alone(scene, caplog):
    key = nio.crypto.OlmAccount().identity_keys["ed25519"]
    master = {"user_id": scene.bot.id, "usage": ["master"], "keys": {f"ed25519:{key}": key}}
    await scene.bot.call("POST", "/keys/device_signing/upload", {"master_key": master})
    await scene.run()
    assert "is not cross-signed" in caplog.text
    await scene.ada.say(await scene.room(is_direct=True), "hello")
    assert await scene.ada.texts(scene.bot, 1) == ["You said: hello"]


async def test_broken_keys_and_broken_ciphertext_stop_nothing(scene, monkeypatch):
    monkeypatch.setattr(encryption, "KEY_WAIT_SECONDS", 0)
    ada, bot = scene.ada, await scene.run()
    dm = await scene.room(is_direct=True)
    ours = (await bot.transports[0].encryption.device()).olm.account.identity_keys["curve25519"]
    olm = {"algorithm": "m.olm.v1.curve25519-aes-sha2", "sender_key": "x"}
    for junk in [
        {},
        olm,
        *(olm | {"ciphertext": {ours: {"type": n, "body": "!"}}} for n in (0, 1)),
    ]:
        body = {"messages": {scene.bot.id: {"*": junk}}}
        await ada.user.call("PUT", f"/sendToDevice/{ENCRYPTED}/{token_hex(8)}", body)
    await ada.user.call("PUT", f"/rooms/{dm}/send/{ENCRYPTED}/1", {"session_id": [5]})
    await ada.texts(scene.bot, 1)
    stored, keys = await ada.nio.upload(BytesIO(IMAGE), encrypt=True, filesize=len(IMAGE))
    file = keys | {"url": stored.content_uri, "hashes": {"sha256": "A" * 43}}
    await ada.say(dm, "look", msgtype="m.image", filename="a.png", file=file)
    (media,) = (await outcome(bot, "look")).context.media
    assert media.path is None and "does not match" in media.error


async def test_a_message_whose_key_never_comes_gets_a_notice(scene, homeserver, monkeypatch):
    monkeypatch.setattr(encryption, "KEY_WAIT_SECONDS", 0)
    ada, eve = scene.ada, await scene.device(await homeserver.register("eve"))
    await scene.run(policy=Policy(allow_from=[ada.user.id]))
    room = await scene.room(preset="public_chat")
    await eve.user.call("POST", f"/join/{room}", {})
    await eve.say_without_key(room, "spam")
    lost, _ = await ada.say_without_key(room, "lost")
    (notice,) = await ada.messages(scene.bot, 1)
    assert notice["body"] == UNDECRYPTED
    assert notice["m.relates_to"]["m.in_reply_to"]["event_id"] == lost


async def test_a_copy_of_anothers_message_and_a_hidden_redaction_do_nothing(
    scene, homeserver, monkeypatch
):
    monkeypatch.setattr(encryption, "KEY_WAIT_SECONDS", 0)
    ada, eve = scene.ada, await scene.device(await homeserver.register("eve"))
    bot = await scene.run()
    room = await scene.room(preset="public_chat")
    said = await ada.say(room, "the code is 1234")
    await eve.user.call("POST", f"/join/{room}", {})
    copy = (await eve.user.call("GET", f"/rooms/{room}/event/{said}"))["content"]
    await eve.user.call("PUT", f"/rooms/{room}/send/{ENCRYPTED}/copy", copy)
    await eve.send(room, {"redacts": said}, "m.room.redaction")
    await ada.texts(scene.bot, 2)
    await ada.say(room, "well?", mention=scene.bot)
    history = (await outcome(bot, "well?")).context.history
    assert [(each.sender.id, each.body) for each in history if each.body] == [
        (ada.user.id, "the code is 1234")
    ]


async def test_a_new_device_can_read_and_somebody_who_left_cannot(scene, homeserver):
    ada, eve = scene.ada, await scene.device(await homeserver.register("eve"))
    await scene.run()
    room = await scene.room(preset="public_chat")
    await eve.user.call("POST", f"/join/{room}", {})
    await ada.say(room, "one", mention=scene.bot)
    assert await eve.texts(scene.bot, 1) == ["You said: one"]
    await eve.user.call("POST", f"/rooms/{room}/leave", {})
    phone = await scene.device(await ada.user.log_in())
    phone.heard.clear()
    await phone.say(room, "two", mention=scene.bot)
    assert await phone.texts(scene.bot, 1) == ["You said: two"]
    await eve.sync()
    first, second = await ada.user.events(room, scene.bot, ENCRYPTED, 2)
    known = {key.id for key in eve.nio.olm.inbound_group_store}
    assert first["content"]["session_id"] in known
    assert second["content"]["session_id"] not in known


async def test_a_device_can_write_after_the_one_time_keys_ran_out(scene):
    ada, bot = scene.ada, await scene.run()
    dm = await scene.room(is_direct=True)
    await bot.stop()
    claim = {"one_time_keys": {scene.bot.id: {scene.bot.device: "signed_curve25519"}}}
    while "fallback" not in json.dumps(keys := await ada.user.call("POST", "/keys/claim", claim)):
        assert keys["one_time_keys"]
    await ada.say(dm, "hello")
    await scene.run()
    assert await ada.texts(scene.bot, 1) == ["You said: hello"]


async def test_a_room_that_turns_encrypted_during_a_turn_gets_no_plaintext(scene):
    ada, asked, go_on = scene.ada, asyncio.Event(), asyncio.Event()

    async def agent(context):
        if context.text == "slow":
            asked.set()
            await go_on.wait()
        return context.text

    bot = await scene.run(agent=agent)
    room = await ada.user.create_room(scene.bot)
    await ada.user.membership(room, scene.bot)
    for text in ("plain", "slow"):
        await ada.user.say(room, text, mention=scene.bot)
    await asyncio.wait_for(asked.wait(), PATIENCE)
    stopping = asyncio.create_task(bot.stop())  # It no longer syncs, but finishes its turns.
    await ada.user.call("PUT", f"/rooms/{room}/state/m.room.encryption/", MEGOLM)
    go_on.set()
    await stopping
    assert await ada.user.texts(room, scene.bot) == ["plain"]
    assert len(await ada.user.events(room, scene.bot, ENCRYPTED)) == 1


async def test_a_restart_among_plain_rooms_does_not_open_the_keys(scene, monkeypatch):
    ada, bot = scene.ada.user, await scene.run()
    room = await ada.create_room(scene.bot)
    await ada.membership(room, scene.bot)
    await bot.stop()
    monkeypatch.delattr(encryption.Encryption, "_open_device")
    await scene.run()
    await ada.say(room, "hi", mention=scene.bot)
    assert await ada.texts(room, scene.bot, 1) == ["You said: hi"]


async def test_keys_that_cannot_be_opened_stop_the_bot_before_any_is_lost(
    scene, transport, tmp_path
):
    bot = await scene.run()
    dm = await scene.room(is_direct=True)
    cursor = f"{scene.bot.id} {(await scene.bot.call('GET', '/sync'))['next_batch']}"
    await bot.stop()
    await scene.ada.say(dm, "hello")
    intact = {path: path.read_bytes() for path in (tmp_path / "state.db-keys").iterdir()}
    for path in intact:
        path.write_text("damaged" * 100)
    damaged = transport(scene.table)
    await damaged.connect()
    with pytest.raises(FatalError, match=r"state\.db-keys cannot be opened"):
        await damaged.listen(Intake(cursor))
    for path, data in intact.items():
        path.write_bytes(data)
    await scene.run()
    assert await scene.ada.texts(scene.bot, 1) == ["You said: hello"]


async def test_the_notebooks_adapter_works_in_an_encrypted_room(scene):
    await scene.run({"adapter": notebook_class("06-matrix", "MyMatrixAdapter")})
    await scene.ada.say(await scene.room(is_direct=True), "hello")
    assert await scene.ada.texts(scene.bot, 1) == ["You said: hello"]


async def test_each_login_is_signed_by_the_bots_one_identity(scene, transport, monkeypatch):
    logins = [scene.bot, await scene.bot.log_in()]
    for login in logins:
        monkeypatch.setenv("MATRIX_ACCESS_TOKEN", login.token)
        async with listening(transport(scene.table), Intake()):
            pass
    keys = await scene.ada.user.call("POST", "/keys/query", {"device_keys": {scene.bot.id: []}})
    (signer,) = keys["self_signing_keys"][scene.bot.id]["keys"]
    for login in logins:
        assert signer in keys["device_keys"][scene.bot.id][login.device]["signatures"][scene.bot.id]


@pytest.mark.parametrize("why", ["has no device", "belong to another client", "nio is missing"])
async def test_without_keys_plain_rooms_work_and_encrypted_ones_get_nothing(
    scene, homeserver, monkeypatch, caplog, why
):
    ada = scene.ada.user
    if why == "has no device":
        admin = await homeserver.register("admin", admin=True)
        path = f"/_synapse/admin/v1/users/{scene.bot.id}/login"
        login = await homeserver.request("POST", path, admin.token, json={})
        monkeypatch.setenv("MATRIX_ACCESS_TOKEN", login["access_token"])
    elif why == "belong to another client":
        await scene.device(scene.bot)
    else:
        monkeypatch.setitem(sys.modules, "channels_demo.matrix.live.device", None)
    query = {"device_keys": {scene.bot.id: []}}
    keys = await ada.call("POST", "/keys/query", query)
    bot = await scene.run()
    declined = await ada.create_room(scene.bot, initial_state=ENCRYPTION)
    assert await ada.membership(declined, scene.bot) == "leave"
    assert why in caplog.text and keys == await ada.call("POST", "/keys/query", query)
    room = await ada.create_room(scene.bot)
    await ada.membership(room, scene.bot)
    await ada.say(room, "one", mention=scene.bot)
    await outcome(bot, "one")
    await ada.call("PUT", f"/rooms/{room}/state/m.room.encryption/", MEGOLM)
    await ada.say(room, "two", mention=scene.bot)
    assert why in str((await outcome(bot, "two")).deliveries[0].error)
    assert await ada.texts(room, scene.bot) == ["You said: one"]
