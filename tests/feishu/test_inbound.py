import json
from copy import deepcopy
from functools import partial

import pytest

from channels_demo.agents import echo
from channels_demo.feishu import FeishuAdapter, FeishuSimulator
from channels_demo.feishu.simulator import TOKEN
from channels_demo.rig import OPEN, Rig
from kernel import Inbound
from tests.platforms.helpers import slots


@pytest.fixture
def rig():
    return Rig("feishu")


def event(rig, kind, content, text="", **fields):
    """Ada's DM, with other content."""
    raw = rig.sim.say("ada", text, room="dm").events[0]
    raw["event"]["message"] |= {"message_type": kind, "content": json.dumps(content)} | fields
    return raw


def outcome(result):
    return result.admission.kind, result.admission.reason


async def test_a_redelivery_hours_later_under_a_new_event_id_is_a_duplicate(rig):
    again = deepcopy(rig.post(await rig.say("ada", "@bot hi")).events[0])
    again["header"]["event_id"] = "another"
    rig.clock.advance(7.2 * 3600)
    restarted = Inbound(echo, policy=OPEN, store=rig.inbound.store, clock=rig.clock)
    result = await restarted.run(
        FeishuAdapter(rig.sim, bot_id="ou_bot"), json.dumps(again).encode()
    )
    assert outcome(result) == ("drop", "duplicate")


async def test_placeholders_become_names_and_only_the_bots_is_removed(rig):
    result = await rig.say("ada", "@bot ask " + "@bob " * 8 + "@eve and @everyone")
    assert "@_user_10 " in result.raw["event"]["message"]["content"]
    assert result.context.text == "ask " + "@Bob " * 8 + "@Eve and @all"


async def test_a_name_that_looks_like_a_placeholder_is_not_resolved_again(rig):
    rig.sim.person("bob").display_name = "_user_2"
    assert (await rig.say("ada", "@bob @bot hi")).context.text == "@_user_2 @bot hi"


@pytest.mark.parametrize("text", ["@everyone hi", "@_user_1 hi", "@bob hi", "bot hi"])
async def test_only_the_bots_open_id_is_a_mention(rig, text):
    rig.sim.person("bob").display_name = "bot"
    assert outcome(await rig.say("ada", text)) == ("drop", "missing_mention")


async def test_a_command_is_found_behind_the_mention_in_rich_text_too():
    rig = Rig("feishu", policy=OPEN.replace(allow_from=["ou_ada"]))
    for attach in ((), "radar.png"):
        assert (await rig.say("ada", "@bot /reset", attach=attach)).context.command == "/reset"


async def test_a_topic_has_one_session_from_its_first_message_on(rig):
    first = rig.sim.say("ada", "@bot one")
    first.events[0]["event"]["message"]["thread_id"] = first.id.replace("om_", "omt_")
    opening = await rig.feed(*first.events)  # As in a topic group: a thread_id, but no root_id.
    follow_up = await rig.say("bob", "two", thread=first)
    assert follow_up.admission.reason == "bot_thread_participant"
    assert opening.session_key == follow_up.session_key
    assert [post.thread for post in rig.sim.sent] == [first, first]


async def test_a_topic_that_the_bot_opens_continues_the_questions_session():
    rig = Rig("feishu", adapter=partial(FeishuAdapter, reply_mode="thread"))
    first = await rig.say("ada", "@bot one")
    assert (await rig.say("ada", "two", thread=first)).context.session_key == first.session_key


async def test_a_plain_reply_brings_its_quote_and_opens_no_topic(rig):
    picture = await rig.say("bob", "@eve look", attach="radar.png")
    result = await rig.say("ada", "@bot a storm?", reply_to=picture)
    quote = result.context.supplemental.quote
    assert (quote.sender.id, quote.body, len(quote.media)) == ("ou_bob", "@Eve look", 1)
    assert result.context.conversation.thread_id is None and rig.sim.sent[0].thread is None


async def test_a_reply_counts_for_our_app_but_not_for_another(rig):
    [ours] = rig.answers(await rig.say("ada", "@bot hi"))
    assert (await rig.say("ada", "thanks", reply_to=ours)).admission.reason == "reply_to_bot"
    theirs = await rig.say("hal", "the build passed")
    assert (await rig.say("ada", "thanks", reply_to=theirs)).admission.reason == "missing_mention"


async def test_a_topic_under_the_bots_message_is_for_the_bot_and_is_looked_up_once(rig):
    [ours] = rig.answers(await rig.say("ada", "@bot hi"))
    assert (await rig.say("ada", "why?", thread=ours)).admission.runs_agent
    again = await rig.say("ada", "really?", thread=ours)
    assert [call.method[:4] for call in rig.step(again).calls] == ["POST"]


@pytest.mark.parametrize("unheard", [1, 60])
async def test_a_first_mention_in_a_topic_brings_its_start_and_its_past(rig, unheard):
    for number in range(unheard):
        rig.sim.say("bob", f"note {number}", thread="launch")
    extra = (await rig.say("ada", "@bot sum up", thread="launch")).context.supplemental
    assert (extra.thread[0].body, extra.thread[-1].body) == ("launch", f"note {unheard - 1}")
    assert extra.quote is None


@pytest.mark.parametrize(
    "response",
    [
        {},
        None,
        {"code": 230027, "msg": "no scope"},
        {"code": 99991400},
        {"code": 0, "data": {"items": [None, {"message_id": 1}]}},
        {"code": 0, "data": "nothing"},
        TimeoutError(),
    ],
    ids=repr,
)
async def test_a_quote_that_cannot_be_fetched_loses_no_message(response):
    class Forgetful(FeishuSimulator):
        def answer(self, method, body):
            if not method.startswith("GET"):
                return super().answer(method, body)
            if isinstance(response, Exception):
                raise response
            return response

    rig = Rig(Forgetful)
    result = await rig.say("ada", "@bot hi", thread="launch", reply_to=rig.sim.say("bob", "x"))
    assert result.replies == ["You said: hi"]


async def test_rich_text_is_read_in_order(rig):
    paragraphs = [
        [
            {"tag": "at", "user_id": "@_user_1", "user_name": ""},
            {"tag": "text", "text": " not @_user_1 but "},
            {"tag": "a", "text": "this", "href": "https://x.test"},
            {"tag": "emotion", "emoji_type": "SMILE"},
        ],
        [{"tag": "code_block", "language": "GO", "text": "go()\n"}],
        [{"tag": "img", "image_key": "a"}, {"tag": "media", "file_key": "b", "image_key": "c"}],
    ]
    raw = event(rig, "post", {"title": "Plan", "content": paragraphs}, "@bot")
    context = (await rig.feed(raw)).context
    assert (
        context.text
        == "Plan\n@bot not @_user_1 but [this](https://x.test)[SMILE]\n```go\ngo()\n```"
    )
    assert [(media.kind, media.id) for media in context.media] == [("image", "a"), ("video", "b")]


@pytest.mark.parametrize(
    ("kind", "content", "text", "media"),
    [
        ("image", {"image_key": "k"}, "", ["image"]),
        ("file", {"file_key": "k", "file_name": "plan.pdf"}, "", ["document"]),
        ("audio", {"file_key": "k", "duration": 2000}, "", ["audio"]),
        ("media", {"file_key": "k", "image_key": "cover"}, "", ["video"]),
        ("sticker", {"file_key": "k"}, "", ["sticker"]),
        ("location", {"name": "Pier", "latitude": "1"}, "[location] Pier; 1", []),
        ("interactive", {"elements": [[{"tag": "text", "text": "ok"}]]}, "[interactive] ok", []),
        ("merge_forward", {"content": "Merged"}, "[merge_forward]", []),
    ],
)
async def test_every_type_of_message_reaches_the_agent(rig, kind, content, text, media):
    context = (await rig.feed(event(rig, kind, content))).context
    assert (context.text, [each.category for each in context.media]) == (text, media)


def typed(event_type):
    return {"schema": "2.0", "header": {"event_id": "e", "event_type": event_type, "token": TOKEN}}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({"type": "url_verification", "challenge": "c", "token": TOKEN}, ("handled", "lifecycle")),
        ({"encrypt": "AAAA"}, ("handled", "encrypted")),
        ({"type": "event_callback", "token": TOKEN}, ("handled", "unknown")),
        (typed("im.message.recalled_v1"), ("handled", "lifecycle")),
        (typed("im.message.reaction.deleted_v1"), ("handled", "reaction")),
        (typed("im.chat.member.bot.added_v1"), ("handled", "lifecycle")),
        (typed("card.action.trigger"), ("handled", "interaction")),
        (typed("drive.file.edit_v1"), ("handled", "unknown")),
        (typed("im.message.receive_v1"), ("drop", "malformed")),
        ({"header": {"token": TOKEN}}, ("drop", "malformed")),
        (f'{{"token": "{TOKEN}'.encode(), ("drop", "malformed")),
        ({"token": TOKEN}, ("drop", "not_an_event")),
    ],
)
async def test_other_bodies_end_in_a_result_that_hides_the_token(rig, raw, expected):
    result = await rig.feed(raw)
    assert outcome(result) == expected
    assert TOKEN not in repr([result, result.admission, result.event, list(result.trace)])


async def test_no_part_of_a_turn_holds_the_token(rig):
    result = await rig.say("ada", "@bot hi")
    assert TOKEN in repr(result.raw)
    assert TOKEN not in repr([result, result.event.raw, result.context, list(result.trace)])


async def test_a_system_message_and_our_own_start_no_turn(rig):
    system = await rig.feed(event(rig, "system", {"template": "{from_user} joined"}))
    assert outcome(system) == ("handled", "lifecycle")
    own = await rig.say("bot", "hi", room="general")
    assert (outcome(own), own.stage) == (("drop", "self"), "preflight")


async def test_the_recorded_events_have_the_right_outcomes(shared):
    folder = shared / "corpus/feishu/nonebot"
    raws = [
        raw
        for name in ("events", "payloads")
        for raw in json.loads((folder / f"{name}.json").read_text())
    ]
    sim, inbound = FeishuSimulator(accept_any=True), Inbound(echo, policy=OPEN)
    results = [await inbound.run(FeishuAdapter(sim, bot_id="open_id"), raw) for raw in raws]
    assert [r.admission.reason for r in results] == ["missing_mention", "mentioned", "lifecycle"]
    assert [post.text for post in sim.sent] == ["You said: /say 34567"]

    [simulated] = sim.say("ada", "@bot hi").events
    assert {key for _, key in slots(simulated)} <= {key for _, key in slots(raws[1])}
