"""Nothing that a person sent is lost in silence."""

import json

import pytest

from channels_demo.rig import OPEN, Rig
from kernel import Policy
from tests.feishu.test_inbound import event

URL = "https://x.test/a"
STAND_IN = {"elements": [[{"tag": "text", "text": "请升级至最新版本客户端，以查看内容"}]]}


@pytest.fixture
def rig():
    return Rig("feishu")


def plain(words):
    return {"tag": "plain_text", "content": words}


def lines(*texts):
    return [[{"tag": "text", "text": text}] for text in texts]


OLDER_CARD = {
    "header": {"title": plain("Alert")},
    "elements": [
        {"tag": "div", "text": plain("Disk full"), "fields": [{"text": plain("db1")}]},
        {"tag": "action", "actions": [{"tag": "button", "text": plain("Logs"), "url": URL}]},
    ],
}
NEWER_CARD = {
    "schema": "2.0",
    "header": {"title": plain("Alert")},
    "body": {
        "elements": [
            {"tag": "markdown", "content": "Disk full"},
            {"tag": "column_set", "columns": [{"tag": "column", "elements": [plain("db1")]}]},
            {"tag": "button", "text": plain("Logs"), "behaviors": [{"default_url": URL}]},
        ]
    },
}
CARD_TEXT = f"[interactive] Alert\nDisk full\ndb1\nLogs ({URL})"
TABLE = {
    "tag": "table",
    "columns": [{"name": "c1", "display_name": "Day"}, {"name": "c2", "display_name": "mm"}],
    "rows": [{"c1": "Mon", "c2": 4}],
}


@pytest.mark.parametrize(
    ("kind", "content", "text"),
    [
        ("interactive", OLDER_CARD, CARD_TEXT),
        ("interactive", NEWER_CARD, CARD_TEXT),
        ("interactive", STAND_IN | {"user_dsl": json.dumps(NEWER_CARD)}, CARD_TEXT),
        ("interactive", {"body": {"elements": [TABLE]}}, "[interactive] Day | mm\nMon | 4"),
        ("interactive", {"i18n_elements": {"en_us": [plain("Hi")], "zh_cn": [plain("你好")]}},
         "[interactive] Hi"),
        ("post", {"en_us": {"title": "Plan", "content": lines("a", "", "b")}}, "Plan\na\n\nb"),
        ("post", {"content": [*lines("a"), [], *lines("    b")]}, "a\n\n    b"),
        ("post", {"content": lines("a"), "content_v2": [[{"tag": "md", "text": "*a*"}]]}, "a"),
        ("post", {"content": [], "content_v2": [[{"tag": "md", "text": "*a*"}]]}, "*a*"),
        ("interactive", {"i18n_header": {"en_us": {"title": {"i18n": {"en_us": "Hi"}}}}},
         "[interactive] Hi"),
        ("interactive", {"elements": [{"text": "Go", "behaviors": [{}, {"pc_url": URL}]}]},
         f"[interactive] Go ({URL})"),
        ("interactive", {"elements": [plain("[Go]($a)") | {"href": {"a": {"url": URL}}}]},
         f"[interactive] [Go]($a) ({URL})"),
        ("interactive", {"elements": [{"tag": "checker", "checked": True, "text": plain("QA")}]},
         "[interactive] [x] QA"),
        ("audio", {"file_key": "k", "speech_to_text": "hello"}, "hello"),
        ("vote", {"topic": "Lunch?", "options": ["Yes", "No"]}, "[vote] Lunch?\nYes\nNo"),
        ("todo", {"summary": {"title": "Ship", "content": lines("QA")}, "due_time": "86400000"},
         "[todo] Ship\nQA\n1970-01-02 00:00 UTC"),
        ("calendar", {"summary": "Demo", "start_time": "60000"},
         "[calendar] Demo\n1970-01-01 00:01 UTC"),
        ("share_chat", {"chat_id": "oc_1"}, "[share_chat] oc_1"),
        ("share_user", {"user_id": "ou_bob"}, "[share_user] ou_bob"),
    ],
)  # fmt: skip
async def test_words_and_links_reach_the_agent_once(rig, kind, content, text):
    result = await rig.feed(event(rig, kind, content))
    assert (result.context.text, result.warnings) == (text, ())


@pytest.mark.parametrize(
    ("kind", "content", "media"),
    [
        ("post", {"content": lines("a"), "files": [{"file_key": "k", "file_name": "a.pdf"}]},
         ("document", "a.pdf")),
        ("interactive", {"elements": [{"tag": "img", "img_key": "k"}]}, ("image", None)),
    ],
)  # fmt: skip
async def test_a_file_is_found_wherever_it_is(rig, kind, content, media):
    (found,) = (await rig.feed(event(rig, kind, content))).context.media
    assert (found.id, found.kind, found.name) == ("k", *media)


@pytest.mark.parametrize(
    ("kind", "content", "what"),
    [
        ("interactive", {"title": "Alert"} | STAND_IN, "the card's content"),
        ("interactive", {"type": "template", "data": {"id": "1"}}, "a message of the type inter"),
        ("hologram", 3, "a message of the type hologram"),
        ("post", json.loads('{"content": [' * 400 + "]}" * 400), "a message of the type post"),
        (
            "post",
            {"content": [[*lines("a")[0], {"tag": "hologram"}]]},
            "an element of the type hol",
        ),
    ],
)
async def test_what_cannot_be_read_leaves_a_warning_and_a_mark(rig, kind, content, what):
    rig.sim.fail("unreachable", sends=False)
    result = await rig.feed(event(rig, kind, content))
    assert f"<could not be read: {what}" in result.context.prompt
    assert what in result.warnings[0]


async def test_a_card_that_comes_as_a_stand_in_is_fetched_whole(rig):
    answer = rig.sim.answer

    def with_card(method, body):
        response = answer(method, body)
        if method.endswith("card_msg_content_type=user_card_content"):
            card = {"msg_type": "interactive", "body": {"content": json.dumps(NEWER_CARD)}}
            response["data"]["items"][0] |= card
        return response

    rig.sim.answer = with_card
    result = await rig.feed(event(rig, "interactive", STAND_IN))
    assert (result.context.text, result.warnings) == (CARD_TEXT, ())


@pytest.fixture
def talk(rig):
    return [rig.sim.say("bob", "hail at noon"), rig.sim.say("eve", "see", attach="radar.png")]


async def test_a_merged_forward_brings_its_messages_authors_and_files(rig, talk):
    rig.policy = Policy(allow_from=["ou_ada"])
    forward = rig.sim.forward("ada", talk, room="dm")
    context = (await rig.feed(*forward.events)).context
    assert context.supplemental.forwarded.body == "ou_bob: hail at noon\nou_eve: see"
    assert [(media.kind, media.message_id) for media in context.media] == [("image", forward.id)]


@pytest.mark.parametrize(("mode", "is_shown"), [("allowlist_quote", True), ("allowlist", False)])
async def test_a_quoted_forward_is_judged_by_who_wrote_it(rig, talk, mode, is_shown):
    rig.policy = Policy(allow_from=["ou_ada"], context_visibility=mode)
    result = await rig.say("ada", "@bot true?", reply_to=rig.sim.forward("ada", talk[:1]))
    assert ("hail at noon" in result.context.prompt) is is_shown


async def test_a_forward_neither_calls_nor_commands_the_bot(rig):
    rig.policy = OPEN.replace(allow_from=["ou_ada"])
    posts = [rig.sim.say("eve", "@bot /reset")]
    assert not (await rig.feed(*rig.sim.forward("ada", posts).events)).admission.runs_agent
    assert (await rig.feed(*rig.sim.forward("ada", posts, "dm").events)).context.command is None


async def test_a_forward_that_cannot_be_fetched_leaves_a_warning_and_a_mark(rig, talk):
    rig.sim.fail("unreachable", sends=False)
    result = await rig.feed(*rig.sim.forward("ada", talk, room="dm").events)
    assert "<could not be read: an earlier message>" in result.context.prompt
    assert any("could not connect" in warning for warning in result.warnings)


async def test_a_topic_that_is_too_long_to_fetch_shows_where_the_gap_is(rig):
    for number in range(60):
        rig.sim.say("bob", f"note {number}", thread="launch")
    thread = (await rig.say("ada", "@bot sum up", thread="launch")).context.supplemental.thread
    assert [bool(each.unread) for each in thread[:3]] == [False, True, False]


@pytest.mark.parametrize("attach", [(), "radar.png"])
async def test_a_name_inside_code_is_no_mention(rig, attach):
    shown = await rig.say("ada", "try `@bot help`", attach=attach)
    asked = await rig.say("ada", "@bot why `@bot help`?", attach=attach)
    assert (shown.admission.reason, asked.context.text) == ("missing_mention", "why `@bot help`?")


async def test_a_placeholder_in_a_code_block_is_no_mention_but_a_name_in_a_card_is(rig):
    code = {"content": [[{"tag": "code_block", "text": "@_user_1"}]]}
    card = {"elements": [{"tag": "markdown", "content": "<at id=ou_bot></at> disk full"}]}
    raws = [event(rig, "post", code, "@bot"), event(rig, "interactive", card, "@bot")]
    assert [(await rig.feed(raw)).facts.message.mentioned for raw in raws] == [False, True]


@pytest.mark.parametrize(
    ("where", "text", "is_answered"),
    [
        ("thread", "what do you think, @bob?", False),
        ("thread", "@bob and @bot, agreed?", True),
        ("reply_to", "@bob look at this", False),
        ("reply_to", "and what about @bob?", True),
    ],
)
async def test_what_is_for_somebody_else_is_not_for_the_bot(rig, where, text, is_answered):
    [ours] = rig.answers(await rig.say("ada", "@bot hi"))
    assert (await rig.say("ada", text, **{where: ours})).admission.runs_agent is is_answered


@pytest.mark.parametrize(
    ("kind", "element", "is_mention"),
    [
        ("post", {"tag": "md", "text": '<at user_id="ou_bot">bot</at> hi'}, True),
        ("post", {"tag": "at", "user_id": "@_user_1", "style": ["codeInline"]}, False),
        ("interactive", {"tag": "text", "text": "@_user_1 hi"}, True),
        ("interactive", {"tag": "markdown", "content": "`<at id=ou_bot></at>`"}, False),
    ],
)
async def test_a_name_in_markdown_or_a_card_is_a_mention_outside_code(
    rig, kind, element, is_mention
):
    raw = event(rig, kind, {"content": [[element]]}, "@bot", chat_type="group")
    result = await rig.feed(raw)
    assert result.admission.runs_agent is is_mention
    assert "@_user" not in result.facts.message.text
