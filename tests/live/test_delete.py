"""Deletions and refusals through the real transports."""

from functools import partial

import pytest

from channels_demo.matrix import MatrixAdapter
from channels_demo.slack import SlackAdapter
from channels_demo.telegram import TelegramAdapter
from kernel import DeliveryInfo, NotDispatchedError, Payload, RefusedError
from tests.live.support import outcome

pytestmark = pytest.mark.live


async def info_for(bot, text):
    result = await outcome(bot, text)
    return DeliveryInfo(result.context, bot.inbound.clock, result.event.id)


@pytest.mark.parametrize("platform", ["slack", "telegram"])
async def test_a_deleted_draft_leaves_the_hosted_chat(platform, slack, telegram, start):
    server = slack if platform == "slack" else telegram
    bot = await start(server.table, agent=lambda context: None)
    server.say("ada", "@bot drop it?")
    info = await info_for(bot, "drop it?")
    make = SlackAdapter if platform == "slack" else TelegramAdapter
    adapter = make(bot.transports[0], bot_id=server.sim.bot.id)
    info.preview_id = await adapter.preview("Yes,", info)
    await adapter.delete(info.preview_id, info)
    await adapter.delete(info.preview_id, info)
    assert not server.sim.sent
    for how in ("unauthorized", "refused"):
        server.sim.fail(how)
        with pytest.raises(NotDispatchedError) as raised:
            await adapter.deliver(Payload(text="No."), DeliveryInfo(info.context, info.clock, how))
        assert isinstance(raised.value, RefusedError) == (how == "refused")
    await adapter.deliver(Payload(text="No."), info)
    assert [post.text for post in server.sim.sent] == ["No."]


async def test_synapse_takes_a_redaction_and_tells_a_new_adapter_who_wrote_what(
    homeserver, monkeypatch, start
):
    ada = await homeserver.register("ada")
    user = await homeserver.register("bot")
    monkeypatch.setenv("MATRIX_ACCESS_TOKEN", user.token)
    room = await ada.create_room(user)
    bot = await start(
        {"platform": "matrix", "base_url": homeserver.url}, agent=lambda context: None
    )
    assert await ada.membership(room, user) == "join"
    asked = await ada.say(room, "drop it?", mention=user)
    info = await info_for(bot, "drop it?")
    make = partial(MatrixAdapter, bot.transports[0], bot_id=user.id)
    adapter = make()
    info.preview_id = await adapter.preview("Yes,", info)
    await adapter.delete(info.preview_id, info)
    await adapter.delete(info.preview_id, info)

    fresh = make()
    await fresh.deliver(Payload(text="No."), info)
    shown = [event["content"] for event in await ada.events(room, user, count=2)]
    assert [content.get("body") for content in shown] == [None, "No."]

    relation = {"rel_type": "m.replace", "event_id": asked}
    new = {"msgtype": "m.text", "body": "keep it?"}
    content = new | {"m.new_content": new, "m.relates_to": relation}
    for sender, target in [("@eve:example.org", None), (ada.id, asked)]:
        fresh = make()
        edit = {"type": "m.room.message", "event_id": "$edit", "room_id": room, "sender": sender}
        sort = await fresh.classify(fresh.ingest(edit | {"content": content}))
        assert sort.edits == target
