import json
from functools import partial

import pytest

from channels_demo.feishu import FeishuAdapter, FeishuSimulator
from channels_demo.feishu.markup import write_post
from channels_demo.rig import Rig
from channels_demo.toolkit.markdown import parse_markdown
from kernel import Media, Payload

CREATE = "POST /open-apis/im/v1/messages?receive_id_type="


def replying(reply, platform="feishu", **options):
    return Rig(platform, agent=lambda _: reply, raises=False, **options)


def paragraphs(markdown):
    return json.loads(write_post(parse_markdown(markdown)))["zh_cn"]["content"]


def test_styles_and_links_become_elements():
    assert paragraphs("**a [b](https://x.test)** `c`\n~~d~~") == [
        [
            {"tag": "text", "text": "a ", "style": ["bold"]},
            {"tag": "a", "text": "b", "href": "https://x.test", "style": ["bold"]},
            {"tag": "text", "text": " "},
            {"tag": "text", "text": "`c`"},
        ],
        [{"tag": "text", "text": "d", "style": ["lineThrough"]}],
    ]


def test_code_and_tables_become_blocks_of_their_own():
    assert paragraphs("- ```go\n  a\n   b\n  ```")[1:] == [
        [{"tag": "code_block", "text": "a\n b", "language": "go"}]
    ]
    assert paragraphs("|a|bb|\n|-|-|\n|ccc|d|") == [
        [{"tag": "code_block", "text": "a   | bb\n--- | --\nccc | d"}]
    ]


async def test_no_text_becomes_a_tag():
    text = '<at user_id="all">all</at> <b>x</b> "}],[{"tag":"at","user_id":"all"}]'
    rig = replying(text)
    await rig.say("ada", "@bot go")
    body = {"receive_id": "oc_general", "msg_type": "text", "content": json.dumps({"text": text})}
    await rig.sim.call(CREATE + "chat_id", body)
    ours, as_text_message = rig.sim.sent
    assert (ours.text, ours.pings_room, as_text_message.pings_room) == (text, False, True)


@pytest.mark.parametrize(
    ("mode", "places"),
    [
        (None, [("general", True, False)]),
        ("reply", [("general", True, False)]),
        ("thread", [("general", False, True)]),
        ("channel", [("general", False, False)]),
        ("direct", [("dm-ada", False, False)]),
        ("none", []),
    ],
)
async def test_the_reply_mode_decides_where_an_answer_goes(mode, places):
    rig = Rig("feishu", adapter=partial(FeishuAdapter, reply_mode=mode))
    asked = rig.post(await rig.say("ada", "@bot go"))
    assert [(p.room.name, p.reply_to is asked, p.thread is asked) for p in rig.sim.sent] == places


async def test_outside_a_topic_a_recalled_question_is_answered_in_the_same_chat():
    rig = replying("hi")
    asked = rig.sim.say("ada", "@bot go")
    await rig.feed(*asked.events, *rig.sim.recall(asked))
    assert [(post.room, post.reply_to) for post in rig.sim.sent] == [(asked.room, None)]


@pytest.mark.parametrize(("root_too", "outcome"), [(False, "sent"), (True, "not_sent")])
async def test_a_recall_never_moves_an_answer_out_of_its_topic(root_too, outcome):
    rig = replying("hi")
    asked = rig.sim.say("ada", "@bot go", thread="launch")
    for post in [asked, asked.thread] if root_too else [asked]:
        rig.sim.recall(post)
    assert (await rig.feed(*asked.events)).deliveries[0].outcome == outcome
    assert [post.thread for post in rig.sim.sent] == ([] if root_too else [asked.thread])


@pytest.mark.parametrize(
    ("response", "outcome", "calls"),
    [
        ({"code": 230020, "msg": "this chat's limit"}, "not_sent", 901),
        ({"code": 99991400, "msg": "the app's limit"}, "not_sent", 901),
        ({"code": 230002, "msg": "not in the group"}, "not_sent", 1),
        ({"code": 99991663, "msg": "bad token"}, "not_sent", 1),
        ({"code": 230049, "msg": "being sent"}, "unknown", 5),
        ({"code": 230001, "msg": "Internal Error"}, "unknown", 5),
        ({"code": 1500, "msg": "?"}, "unknown", 5),
        ({}, "unknown", 5),
    ],
)
async def test_errors_are_sorted_by_what_they_prove(response, outcome, calls):
    class Failing(FeishuSimulator):
        def answer(self, method, body):
            return response

    rig = replying("hi", Failing)
    result = await rig.say("ada", "@bot go")
    assert (result.deliveries[0].outcome, len(rig.sim.calls)) == (outcome, calls)
    assert len({call.time for call in rig.sim.calls}) == calls  # Each retry waited.


async def test_each_part_has_its_own_uuid_and_a_timeout_repeats_it():
    rig = replying('雨 "\\" ' * 10_000)
    rig.sim.fail("rate_limit", after=1)
    rig.sim.fail("timeout", after=1)
    assert (await rig.say("ada", "@bot go")).deliveries[0].outcome == "sent"
    bodies = [call.body for call in rig.sim.calls]
    assert len({body["uuid"] for body in bodies}) == len(rig.sim.sent) == len(bodies) - 2
    assert max(len(json.dumps(body)) for body in bodies) <= 30_000


async def test_a_long_stream_saves_an_edit_for_its_end_and_leaves_no_reaction():
    async def agent(context):
        for number in range(60):
            yield f"{number} "
            await rig.clock.sleep(3)

    rig = Rig("feishu", agent=agent)
    await rig.say("ada", "@bot count")
    [post] = rig.sim.sent
    assert post.text.split() == [str(number) for number in range(60)] and 10 < post.edits <= 20
    assert not any("reaction" in call.method for call in rig.sim.calls)


async def test_files_are_uploaded_and_then_sent_in_order(tmp_path):
    paths = [tmp_path / "radar.PNG", tmp_path / "plan.pdf"]
    for path in paths:
        path.write_bytes(b"data")
    rig = replying(Payload(text="see", media=[Media(path=str(path)) for path in paths]))
    rig.sim.fail("timeout", after=1)
    await rig.say("ada", "@bot go", thread="launch")
    assert [[file.name for file in p.files] for p in rig.sim.sent] == [
        [],
        ["radar.PNG"],
        ["plan.pdf"],
    ]
    assert [call.body["msg_type"] for call in rig.sim.calls if call.posts] == [
        "post",
        "image",
        "file",
    ]
    assert all(post.thread for post in rig.sim.sent)


@pytest.mark.parametrize(
    ("id_type", "changes", "code"),
    [
        ("thread_id", {}, 99992402),
        ("chat_id", {"uuid": "u" * 51}, 99992402),
        ("chat_id", {"receive_id": "oc_nowhere"}, 230001),
        ("open_id", {}, 230001),
        ("chat_id", {"content": {"text": "not a string"}}, 230001),
        ("chat_id", {"content": write_post(parse_markdown("雨" * 10_000))}, 230025),
    ],
)
async def test_the_simulator_refuses_what_feishu_refuses(id_type, changes, code):
    sim = FeishuSimulator()
    body = {
        "receive_id": "oc_general",
        "msg_type": "post",
        "content": write_post(parse_markdown("a")),
    }
    assert (await sim.call(CREATE + id_type, body | changes))["code"] == code and not sim.sent


async def test_the_simulator_takes_twenty_edits_and_forgets_a_uuid_after_an_hour():
    sim = FeishuSimulator()
    body = {"receive_id": "oc_general", "msg_type": "text", "content": '{"text": "a"}', "uuid": "u"}
    for wait in (0, 3599, 1):
        sim.clock.advance(wait)
        await sim.call(CREATE + "chat_id", body)
    first, _ = sim.sent
    edits = [await sim.call(f"PUT /open-apis/im/v1/messages/{first.id}", body) for _ in range(21)]
    assert [edit["code"] for edit in edits] == [0] * 20 + [230072]


async def test_choices_are_typed_and_the_offer_then_shows_which():
    offering = Payload(text="Ship?", choices=["Yes", "No"])
    rig = Rig("feishu", agent=lambda context: context.choice or offering)
    [offer] = rig.answers(await rig.say("ada", "@bot go"))
    assert (await rig.say("ada", "2", reply_to=offer)).replies == ["No"]
    assert offer.text == "Ship?\n\n✓ No (ou_ada)"
