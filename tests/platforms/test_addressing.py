"""The bot's own id, name and messages, alike on every platform."""

import pytest

from channels_demo.platforms import PLATFORMS, adapter_class
from channels_demo.rig import Rig
from channels_demo.toolkit.mentions import without_address
from tests.matrix.events import event
from tests.slack.payloads import message


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    ("said", "read"),
    [
        ("@bot how do I write a bot in Python?", "how do I write a bot in Python?"),
        ("@bot /reset", "/reset"),
        ("/reset @bot", "/reset"),
        ("any news, @bot?", "any news?"),
        ("thanks @bot", "thanks"),
        ("is @bot better than the last?", "is bot better than the last?"),
        ("tell them that @bot's fine", "tell them that bot's fine"),
        ("who is @bot?", "who is bot?"),
    ],
)
async def test_the_name_goes_only_where_it_calls_the_bot(platform, said, read):
    rig = Rig(platform)
    rig.policy = rig.policy.replace(allow_from=rig.ids("ada"))
    context = (await rig.say("ada", said)).context
    assert context.text.replace("@", "") == read
    assert context.command == (read if read == "/reset" else None)


@pytest.mark.parametrize(
    ("marked", "bare", "read"),
    [
        ("|@bot| |@bot|, hi", False, "hi"),
        ("🌧 |@bot| today?", False, "🌧 today?"),
        ("|@bot|，你好", False, "你好"),
        ("|@bot| and @bob, look", False, "@bot and @bob, look"),
        ("|@bot|'s slow", False, "@bot's slow"),
        ("|bot| is down", True, "bot is down"),
        ("|bot| !help", True, "!help"),
        ("|bot|: write a |bot|", True, "write a bot"),
    ],
)
def test_a_name_that_is_part_of_the_sentence_stays(marked, bare, read):
    assert without_address(marked.split("|"), bare=bare) == read


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("bot_id", [None, "", " ", "None", "@bot", "two words", "12:secret"])
def test_a_wrong_bot_id_is_refused_and_not_repeated(platform, bot_id):
    with pytest.raises(ValueError, match=r"bot_id .*; give") as raised:
        adapter_class(platform)(None, bot_id=bot_id)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("platform", "bot_id"), [("slack", "UBOT"), ("slack", "B1"), ("telegram", 99), ("irc", "[b]")]
)
def test_a_short_bot_id_is_fine(platform, bot_id):
    assert adapter_class(platform)(None, bot_id=bot_id).bot_id == str(bot_id)


@pytest.mark.parametrize("platform", ["feishu", "matrix"])
async def test_a_reply_to_the_bot_counts_even_if_its_parent_cannot_be_fetched(platform):
    rig = Rig(platform)
    answer = rig.sim.answer

    def no_fetch(method, body):
        if method.startswith("GET"):
            raise TimeoutError
        return answer(method, body)

    rig.sim.answer, rig.sim.take_echoes = no_fetch, list
    await rig.say("ada", "@bot today?")
    ours = await rig.say("ada", "and tomorrow?", reply_to=rig.sim.sent[0])
    theirs = await rig.say("ada", "yes", reply_to=rig.sim.say("bob", "lunch?"))
    assert ours.facts.message.implicit_mentions == ("reply_to_bot",)
    assert ours.admission.runs_agent
    assert not theirs.admission.runs_agent
    assert theirs.warnings == ("fetching an earlier message failed: TimeoutError",)


def tombstone(id):
    return message(None, subtype="message_changed", message={"subtype": "tombstone", "ts": id})


@pytest.mark.parametrize(
    ("platform", "deletion", "left"),
    [
        ("slack", lambda _, p: message(None, subtype="message_deleted", deleted_ts=p.id), []),
        ("slack", lambda _, post: tombstone(post.id), []),
        ("matrix", lambda _, post: event("m.room.redaction", {"redacts": post.id}), []),
        ("matrix", lambda _, post: event("m.room.redaction", {}, redacts=post.id), []),
        ("feishu", lambda sim, post: sim.recall(post)[0], []),
        ("irc", lambda _, post: f":ada!a@h REDACT #General {post.id} :typo", []),
        # None of these redacts it on the homeserver.
        *[
            (
                "matrix",
                lambda _, p, f=f: event("m.room.redaction", {"redacts": p.id}, **f),
                ["oops"],
            )
            for f in ({"state_key": ""}, {"room_id": "!other:x.org"}, {"redacts": "$another"})
        ],
    ],
)
async def test_a_deleted_message_leaves_pending_history(platform, deletion, left):
    rig = Rig(platform)
    post = rig.post(await rig.say("ada", "oops"))
    await rig.say("bob", "lunch?")
    assert (await rig.feed(deletion(rig.sim, post))).admission.reason == "lifecycle"
    history = (await rig.say("ada", "@bot news?")).context.history
    assert [entry.body for entry in history] == [*left, "lunch?"]


@pytest.mark.parametrize(
    ("platform", "response", "advice"),
    [
        ("matrix", {"next_batch": "s1", "rooms": {}}, "run each of sync_events(response)"),
        ("matrix", b'{"next_batch": "s1"}', "run each of sync_events(response)"),
        ("telegram", {"ok": True, "result": [{"update_id": 1}]}, "run each update"),
        ("telegram", [{"update_id": 1}], "run each update"),
    ],
)
async def test_a_whole_response_given_as_an_event_says_what_to_do(platform, response, advice):
    admission = (await Rig(platform).feed(response)).admission
    assert admission.reason == "malformed"
    assert advice in admission.detail
