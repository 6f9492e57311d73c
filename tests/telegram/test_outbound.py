import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels_demo.telegram import markup
from channels_demo.telegram.simulator import accept_text
from channels_demo.toolkit.markdown import parse_markdown
from kernel import Media, Payload
from tests.telegram.helpers import CALL, GENERAL, bodies, rig_with, update

LONG = "Rain all day. " * 700


def covered(body):
    """Each entity's type and the text under it."""
    units = body["text"].encode("utf-16-le")
    return [
        (e["type"], units[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le"))
        for e in body.get("entities", ())
    ]


async def sent_for(reply):
    rig = rig_with(lambda context: reply)
    assert (await rig.say("ada", "@bot go")).error is None
    return bodies(rig)


def streaming(rig, words=30, pause=1):
    async def agent(context):
        for number in range(words):
            yield f"word{number} "
            await rig.clock.sleep(pause)

    rig.inbound.agent = agent
    return " ".join(f"word{number}" for number in range(words))


@pytest.fixture
def picture(tmp_path):
    (tmp_path / "radar.png").write_bytes(b"png")
    return Media(path=str(tmp_path / "radar.png"))


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("🌧 **wet** 🌧 ~~dry~~", [("bold", "wet"), ("strikethrough", "dry")]),
        ("**a `b` c**", [("bold", "a "), ("code", "b"), ("bold", " c")]),
        ("[`run()`](https://example.org)", [("text_link", "run()")]),
        ("> `a` b", [("blockquote", "a b"), ("code", "a")]),
        ("[a](http://localhost:80) *b*", [("italic", "b")]),
        ('<a href="tg://user?id=1">x</a> [y](tg://user?id=1) 1.5!', []),
    ],
)
async def test_styles_become_entities_that_telegram_allows(markdown, expected):
    (body,) = await sent_for(markdown)
    assert covered(body) == expected
    assert "parse_mode" not in body


async def test_an_address_that_telegram_would_refuse_is_shown_as_text():
    (body,) = await sent_for("[dev](http://localhost:80), [Ada](mailto:a@b.org), <c@d.org>")
    assert body["text"] == "dev (http://localhost:80), Ada (a@b.org), c@d.org"


@pytest.mark.parametrize("padding", [0, 900])
async def test_no_link_is_lost_to_the_caps_on_entities_and_bytes(padding):
    urls = [f"https://example.org/{'x' * padding}{number}" for number in range(250)]
    sent = await sent_for(" ".join(f"[a]({url})" for url in urls))
    assert [e["url"] for body in sent for e in accept_text(body, "text")[1]] == urls


async def test_a_code_block_that_is_cut_keeps_its_language_in_both_halves():
    sent = await sent_for("```python\n" + "print('🌧')\n" * 500 + "```")
    assert len(sent) == 2
    for body in sent:
        assert covered(body) == [("pre", body["text"])]
        assert body["entities"][0]["language"] == "python"


async def test_the_limit_is_4096_utf16_units():
    assert [len(body["text"]) for body in await sent_for("🌧" * 2048)] == [2048]
    assert len(await sent_for("🌧" * 2049)) == 2


BITS = ["**", "*", "`", "~~", "[", "](https://a.org)", "](http://x)", "\n> ", "\n```\n", "\n# "]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*BITS, "a", " ", "🌧", "**`c` d**", "[*e* `f`](http://x)"])))
def test_telegram_accepts_whatever_markdown_becomes(bits):
    styled = markup.adapt(parse_markdown("x " + "".join(bits)))
    text, entities = accept_text(markup.render(styled), "text")
    assert (text, len(entities)) == (styled.text, len(styled.spans))


@pytest.mark.parametrize(
    ("mode", "room", "in_topic", "quotes"),
    [
        (None, "general", True, True),
        ("reply", "general", True, True),
        ("thread", "general", True, False),
        ("channel", "general", False, False),
        ("direct", "dm-ada", False, False),
    ],
)
async def test_drafts_chunks_and_files_all_follow_the_plan(picture, mode, room, in_topic, quotes):
    rig = rig_with(lambda context: [LONG, Payload(media=[picture])], reply_mode=mode)
    await rig.say("ada", "@bot go", thread="launch")
    assert len(rig.sim.sent) == 4
    places = {(post.room.name, bool(post.thread), bool(post.reply_to)) for post in rig.sim.sent}
    assert places == {(room, in_topic, quotes)}


async def test_a_private_answer_never_falls_back_to_the_group():
    rig = rig_with(reply_mode="direct")
    never_wrote = await rig.say("bob", "@bot my password?")
    anonymous = await rig.feed(update(sender_chat=GENERAL, **CALL))
    assert [r.deliveries[0].outcome for r in (never_wrote, anonymous)] == ["not_sent"] * 2
    assert not rig.sim.sent


async def test_generals_id_is_left_out_of_a_send(rig):
    result = await rig.feed(update(**CALL, message_thread_id=1, is_topic_message=True))
    assert result.replies and "message_thread_id" not in bodies(rig)[0]


async def test_a_deleted_topic_does_not_move_the_answer_elsewhere(rig):
    result = await rig.feed(update(**CALL, message_thread_id=55, is_topic_message=True))
    assert (result.deliveries[0].outcome, len(rig.sim.calls)) == ("not_sent", 1)


async def test_a_deleted_question_is_still_answered_in_its_topic(rig):
    post = rig.sim.say("ada", "@bot hi", thread="launch")
    del rig.sim.posts[post.room.id, post.id]
    await rig.feed(*post.events)
    assert (rig.sim.sent[0].thread, rig.sim.sent[0].reply_to) == (post.thread, None)


@pytest.mark.parametrize("response", [{"ok": False, "error_code": 502}, {"ok": False}, {}])
async def test_a_server_error_may_have_arrived(rig, response):
    rig.sim.answer = lambda method, body: response
    result = await rig.say("ada", "@bot go")
    assert (result.deliveries[0].outcome, len(rig.sim.calls)) == ("unknown", 1)


async def test_a_migration_in_an_error_is_followed_by_the_draft_and_its_edits(rig):
    text = streaming(rig)
    question = rig.sim.say("ada", "@bot go", room="random")
    rig.sim.migrate("random")
    result = await rig.feed(*question.events)
    assert [(post.text, post.reply_to) for post in rig.sim.sent] == [(text, None)]
    assert (await rig.say("ada", "@bot go", room="random")).session_key == result.session_key


async def test_a_streamed_reply_is_one_message_edited_at_a_groups_rate(rig):
    text = streaming(rig, words=61)
    await rig.say("ada", "@bot go", thread="launch")
    (post,) = rig.sim.sent
    assert (post.text, post.thread.text) == (text, "launch")
    assert 10 < post.edits < 20


async def test_a_draft_that_is_already_final_is_not_posted_again():
    rig = rig_with(lambda context: iter(["It is all done."]))
    result = await rig.say("ada", "@bot go")
    assert "not modified" in rig.sim.calls[-1].response["description"]
    assert (result.replies, len(rig.sim.sent)) == (["It is all done."], 1)


async def test_a_deleted_draft_is_replaced(rig):
    def agent(context):
        yield "Rain at noon. "
        rig.sim.sent[0].deleted = True
        yield "Sun later."

    rig.inbound.agent = agent
    await rig.say("ada", "@bot go")
    assert [post.text for post in rig.sim.sent] == ["Rain at noon. Sun later."]


@pytest.mark.parametrize(
    ("where", "thread"), [({}, 1), ({"thread": "launch"}, 2), ({"room": "random"}, None)]
)
async def test_typing_shows_where_the_answer_will_and_ends_with_the_turn(rig, where, thread):
    streaming(rig, words=10)
    result = await rig.say("ada", "@bot go", **where)
    rig.clock.advance(60)
    await asyncio.sleep(0)
    assert [body.get("message_thread_id") for body in bodies(rig, "sendChatAction")] == [thread] * 3
    assert not result.warnings


@pytest.mark.parametrize(
    ("name", "size", "methods"),
    [
        ("a.png", 1, ["sendPhoto"]),
        ("a.mp4", 1, ["sendVideo"]),
        ("a.svg", 1, ["sendDocument"]),
        ("huge.png", 11 * 2**20, ["sendPhoto", "sendDocument"]),
    ],
)
async def test_a_file_is_uploaded_in_the_best_form_that_fits(tmp_path, name, size, methods):
    (tmp_path / name).write_bytes(bytes(size))
    rig = rig_with(lambda context: Payload(media=[Media(path=str(tmp_path / name))]))
    await rig.say("ada", "@bot go")
    assert [call.method for call in rig.sim.calls] == methods
    assert [post.files[0].name for post in rig.sim.sent] == [name]


@pytest.mark.parametrize("on", [False, True])
async def test_telegram_fetches_an_agents_links_only_if_allowed(on):
    rig = rig_with(link_previews=on)
    await rig.say("ada", "@bot https://example.org")
    assert bodies(rig)[0].get("link_preview_options") == (None if on else {"is_disabled": True})


async def test_answers_that_stream_at_once_share_their_chats_rate(rig):
    rig.sim.per_minute = 20
    text = streaming(rig, words=120)
    await asyncio.gather(*(rig.say("ada", "@bot go", thread=topic) for topic in "abc"))
    assert [post.text for post in rig.sim.sent] == [text] * 3
    assert all(post.edits > 3 for post in rig.sim.sent)
    assert all(call.response["ok"] for call in rig.sim.calls)


async def test_a_file_is_shown_by_its_name_and_not_by_its_path(tmp_path):
    (path := tmp_path / "tmp8f3a.bin").write_bytes(b"png")
    rig = rig_with(lambda context: Payload(media=[Media(path=str(path), name="radar.png")]))
    await rig.say("ada", "@bot go")
    assert (rig.sim.calls[0].method, rig.sim.sent[0].files[0].name) == ("sendPhoto", "radar.png")
