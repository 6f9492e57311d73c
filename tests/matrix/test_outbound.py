import asyncio
import re

import pytest

from channels_demo.matrix.features import relation
from channels_demo.matrix.markup import render
from channels_demo.rig import Rig
from channels_demo.toolkit.markdown import parse_markdown
from kernel import Media, Payload, ReplyPlan
from tests.matrix.events import ADA, TO_BOT, answer_with, event, member, message, rig_with, sends


def saying(reply):
    return Rig("matrix", agent=lambda context: reply, raises=False)


def outcomes(result):
    return [each.outcome for each in result.deliveries]


@pytest.mark.parametrize(
    ("markdown", "body", "html"),
    [
        ("1 < 2\n<b>x</b>", "1 < 2\n<b>x</b>", None),
        ("**a** <img>\nb", "a <img>\nb", "<strong>a</strong> &lt;img&gt;<br>b"),
        ("[a](https://x.y/?a&b)", "a (https://x.y/?a&b)", '<a href="https://x.y/?a&amp;b">a</a>'),
        ("<https://x.y>", "https://x.y", '<a href="https://x.y">https://x.y</a>'),
        ("~~no~~", "~~no~~", "<del>no</del>"),
        ("> a\n\nb", "│ a\n\nb", "<blockquote>a</blockquote>b"),
        ("- *a*\n  - b", "• a\n   • b", "• <em>a</em><br>&nbsp;&nbsp;&nbsp;• b"),
        (
            "```py\na\n <br>\n```",
            "```py\na\n <br>\n```",
            '<pre><code class="language-py">a\n &lt;br&gt;</code></pre>',
        ),
        ("\\> a", "> a", "&gt; a"),
    ],
)
def test_markdown_becomes_a_plain_body_and_html_only_when_needed(markdown, body, html):
    content = render(parse_markdown(markdown))
    assert (content["body"], content.get("formatted_body")) == (body, html)


async def test_an_agent_cannot_ping_the_room():
    rig = saying("@room wake up")
    [post] = rig.answers(await rig.say("ada", "@bot hi"))
    assert (post.text, post.pings_room) == ("@room wake up", False)


async def test_replies_can_be_notices():
    rig = rig_with(notices=True)
    await rig.say("ada", "@bot hi")
    assert [call.body["msgtype"] for call in sends(rig)] == ["m.notice"]


@pytest.mark.parametrize("mode", ["reply", "thread", "channel"])
async def test_the_reply_mode_places_a_top_level_answer_and_a_thread_keeps_its_own(mode):
    rig = rig_with(reply_mode=mode)
    asked = await rig.say("ada", "@bot hi")
    [post], question = rig.answers(asked), rig.post(asked)
    expected = {"reply": (question, None), "thread": (None, question), "channel": (None, None)}
    assert (post.reply_to, post.thread) == expected[mode]
    threaded = await rig.say("ada", "@bot hi", thread="launch")
    assert rig.answers(threaded)[0].thread is rig.post(threaded).thread


async def test_an_opened_thread_continues_the_session():
    rig = rig_with(reply_mode="thread")
    asked = await rig.say("ada", "@bot hi")
    assert (await rig.say("ada", "more", thread=asked)).session_key == asked.session_key


async def test_no_thread_is_opened_on_an_event_that_has_a_relation():
    rig = rig_with(reply_mode="thread")
    reference = {"m.relates_to": {"rel_type": "m.reference", "event_id": "$x"}}
    assert (await rig.feed(message("hi", TO_BOT | reference))).context.reply.mode == "reply"


async def test_only_the_compatibility_link_is_marked_as_falling_back():
    rig = Rig("matrix")
    first = await rig.say("ada", "@bot hi", thread="launch")
    await rig.say("ada", "@bot this", reply_to=first)
    assert [call.body["m.relates_to"]["is_falling_back"] for call in sends(rig)] == [True, False]
    plan = ReplyPlan(to="!r", message_thread_id="$root", source_reply_delivery_mode="channel")
    assert relation(plan) == {}


async def test_direct_mode_makes_one_room_and_another_only_when_its_partner_has_left():
    def created():
        return sum("createRoom" in call.method for call in rig.sim.calls)

    rig = rig_with(reply_mode="direct")
    await asyncio.gather(rig.say("ada", "@bot a"), rig.say("ada", "@bot b", room="random"))
    assert [post.room.name for post in rig.sim.sent] == ["dm-ada"] * 2
    assert (await rig.say("ada", "thanks", room="dm")).admission.reason == "direct_message"
    assert created() == 1
    await rig.feed(member(ADA, "leave", room_id=rig.sim.rooms["dm-ada"].id))
    await rig.say("ada", "@bot c")
    assert created() == 2


async def test_a_direct_answer_that_cannot_be_sent_does_not_go_to_the_room():
    rig = rig_with(reply_mode="direct")
    rig.raises = False
    answer_with(rig, "createRoom", TimeoutError())
    assert outcomes(await rig.say("ada", "@bot hi")) == ["not_sent"]
    assert not sends(rig)


async def test_a_split_code_block_keeps_its_fence_and_language():
    rig = saying("```python\n" + "print(1)\n" * 4000 + "```")
    await rig.say("ada", "@bot code")
    assert len(sends(rig)) > 1
    for call in sends(rig):
        assert re.fullmatch(r"```python\n(print\(1\)\n)+```", call.body["body"])
        assert call.body["formatted_body"].startswith('<pre><code class="language-python">')


async def test_a_timeout_is_repeated_under_the_same_transaction_id_and_appears_once():
    rig = saying("hello")
    rig.sim.fail("timeout", times=2)
    result = await rig.say("ada", "@bot hi")
    assert outcomes(result) == ["sent"]
    assert len(sends(rig)) == 3
    assert len({call.method for call in sends(rig)}) == len(rig.sim.sent) == 1


@pytest.mark.parametrize(
    ("response", "expected", "waited"),
    [
        ({"errcode": "M_FORBIDDEN"}, "not_sent", 0),
        ({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 2500}, "not_sent", 2.5),
        ({"errcode": "M_LIMIT_EXCEEDED", "retry_after": 7, "retry_after_ms": 1}, "not_sent", 7),
        ({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": "soon"}, "not_sent", 1),
        ({"errcode": "M_UNKNOWN", "error": "Internal server error"}, "unknown", 1),
        ({}, "unknown", 1),
    ],
)
async def test_errors_are_sorted_honestly_and_waits_are_kept(response, expected, waited):
    rig = saying("hello")
    answer_with(rig, "/send/", response)
    assert outcomes(await rig.say("ada", "@bot hi")) == [expected]
    assert sends(rig)[:2][-1].time - sends(rig)[0].time == waited


def streaming(*words, between=None):
    async def agent(context):
        for word in words:
            yield word
            await rig.clock.sleep(6)
            if between:
                await between(rig)

    rig = Rig("matrix", agent=agent)
    rig.adapter.preview_minimum = 0
    return rig


async def test_a_stream_grows_in_one_message_while_the_bot_types():
    rig = streaming("Rain ", "**on** ", "Friday @room")
    [post] = rig.answers(await rig.say("ada", "@bot weather?", thread="launch"))
    assert (post.text, post.pings_room) == ("Rain on Friday @room", False)
    assert post.thread and post.edits >= 2
    assert {call.body["m.relates_to"]["event_id"] for call in sends(rig)[1:]} == {post.id}
    typing = [call.body["typing"] for call in rig.sim.calls if "/typing/" in call.method]
    assert typing[0] and not typing[-1] and max(rig.sim.typing_until.values()) <= rig.clock.now()


@pytest.mark.parametrize("filler", ['"', "雨", "\x01", "<"])
async def test_the_largest_piece_still_fits_when_an_edit_doubles_it(filler):
    rig = streaming("**a** ", filler * 40_000)
    result = await rig.say("ada", "@bot go")
    assert "".join(post.text for post in rig.answers(result)).count(filler) == 40_000
    assert not result.warnings


async def test_an_answer_whose_draft_was_redacted_is_posted_anew():
    async def redact(rig):
        rig.adapter.ingest(event("m.room.redaction", {}, redacts=rig.sim.sent[0].id))

    rig = streaming("Rain", " at noon", between=redact)
    draft, answer = rig.answers(await rig.say("ada", "@bot go"))
    assert (draft.edits, answer.text) == (0, "Rain at noon")


async def test_a_file_is_uploaded_and_shown_once_in_the_same_thread(tmp_path):
    path = tmp_path / "radar & rain.png"
    path.write_bytes(b"12345")
    rig = saying(Payload(text="Here", media=[Media(path=str(path))]))
    rig.sim.fail("timeout", after=1)
    text, image = rig.answers(await rig.say("ada", "@bot map", thread="launch"))
    assert (image.text, image.files[0].name, image.thread) == ("", path.name, text.thread)
    body = sends(rig)[-1].body
    assert (body["msgtype"], body["info"]) == ("m.image", {"mimetype": "image/png", "size": 5})
