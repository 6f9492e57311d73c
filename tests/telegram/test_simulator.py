import pytest

from channels_demo.telegram import TelegramSimulator
from channels_demo.toolkit.simulator import UnsupportedError
from tests.telegram.helpers import GENERAL, entity


async def send(sim, method="sendMessage", **body):
    return await sim.call(method, {"chat_id": GENERAL["id"], "text": "🌧 hi", **body})


@pytest.fixture
def sim():
    return TelegramSimulator()


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ({"message_thread_id": 1}, "message thread not found"),
        ({"message_thread_id": 2}, "message thread not found"),
        ({"chat_id": 9}, "chat not found"),
        ({"chat_id": 5002}, "can't initiate"),
        ({"text": " \n"}, "empty"),
        ({"text": "🌧" * 2049}, "message is too long"),
        ({"text": "<b></b>" * 5000 + "a", "parse_mode": "HTML"}, "text is too long"),
        ({"text": "<b>a", "parse_mode": "HTML"}, "can't parse"),
        ({"text": "a < b", "parse_mode": "HTML"}, "can't parse"),
        ({"entities": [entity("bold", 3, 3)]}, "ends after"),
        ({"entities": [entity("bold", 1, 2)]}, "middle"),
        ({"entities": [entity("strike", 0, 2)]}, "Unsupported type"),
        ({"entities": [entity("bold", 0, 5), entity("code", 3, 1)]}, "overlap"),
        ({"entities": [entity("bold", 0, 4), entity("italic", 3, 2)]}, "overlap"),
        ({"entities": [entity("text_link", 0, 2, url="http://localhost")]}, "Wrong HTTP URL"),
        ({"reply_parameters": {"message_id": 99}}, "replied not found"),
        ({"method": "editMessageText", "message_id": 2}, "can't be edited"),
        ({"method": "editMessageText", "message_id": 99}, "edit not found"),
        ({"method": "sendPhoto", "photo": "id", "caption": "a" * 1025}, "caption is too long"),
        ({"method": "sendPigeon"}, "not found"),
    ],
)
async def test_it_refuses_what_telegram_refuses(sim, body, why):
    sim.say("ada", "a message, and no topic")
    response = await send(sim, **body)
    assert not response["ok"] and why in response["description"]
    assert not sim.sent


async def test_a_post_is_what_a_reader_sees(sim):
    response = await send(sim, text="🌧 <b>a &amp; b</b>", parse_mode="HTML")
    assert sim.sent[0].text == "🌧 a & b"
    assert response["result"]["entities"] == [entity("bold", 3, 5)]
    assert sim.styles_of(sim.sent[0]) == {("bold", "a & b")}
    assert not sim.take_echoes()


async def test_entities_past_the_hundredth_vanish(sim):
    marks = [entity("bold", 2 * number, 1) for number in range(120)]
    assert (await send(sim, text="a " * 120, entities=marks))["result"]["entities"] == marks[:100]


async def test_a_migrated_chat_names_its_successor(sim):
    old = sim.room("random").id
    farewell, _ = sim.migrate("random")
    new = (await send(sim, chat_id=old))["parameters"]["migrate_to_chat_id"]
    assert new == farewell["message"]["migrate_to_chat_id"]
    assert (await send(sim, chat_id=new))["result"]["chat"]["type"] == "supergroup"
    with pytest.raises(ValueError, match="ordinary group"):
        sim.migrate("random")


def test_an_album_has_one_caption_and_ten_files_at_most(sim):
    messages = [e["message"] for e in sim.say("ada", "hi", attach=["a.png"] * 12).events]
    assert ["caption" in message for message in messages] == [True] + [False] * 11
    assert len({message["message_id"] for message in messages}) == 12
    assert len({message["media_group_id"] for message in messages}) == 2


def test_mentions_use_the_bots_real_name_and_utf16_offsets():
    message = TelegramSimulator(bot_name="rain_bot").say("ada", "🌧 /new@bot").events[0]["message"]
    assert (message["text"], message["entities"]) == (
        "🌧 /new@rain_bot",
        [entity("bot_command", 3, 13)],
    )


def test_only_a_forum_has_topics(sim):
    with pytest.raises(UnsupportedError, match="no forum"):
        sim.say("ada", "hi", room="random", thread="launch")


async def test_sends_and_edits_share_a_chats_rate():
    sim = TelegramSimulator(per_minute=2)
    id = (await send(sim))["result"]["message_id"]
    sim.clock.advance(10)
    await send(sim, "editMessageText", message_id=id, text="edited")
    assert (await send(sim))["parameters"] == {"retry_after": 50}
    assert (await send(sim, chat_id=sim.room("random").id))["ok"]
    sim.clock.advance(50)
    assert (await send(sim))["ok"]
