import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels_demo.rig import Rig
from channels_demo.slack.markup import EDGE, GLUE, to_mrkdwn
from channels_demo.slack.simulator import display
from channels_demo.toolkit.markdown import parse_markdown
from kernel import Media, Payload, ReplyPlan, Styled
from tests.slack.payloads import intercept, methods, with_options


def answering(reply):
    return Rig("slack", agent=lambda context: reply, raises=False)


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("**a** *b* ~~c~~ `d`", "*a* _b_ ~c~ `d`"),
        ("# Plan\n- one\n- two", "*Plan*\n\n• one\n• two"),
        ("**one\ntwo**", "*one*\n*two*"),
        ("un**real**ly", f"un{EDGE}*real*{EDGE}ly"),
        ("[a > b](https://x.io/?a=1&b=|)", "<https://x.io/?a=1&amp;b=%7C|a &gt; b>"),
        ("[all](!channel)", "all (!channel)"),
        ("```py\nif a < b: *c*\n```", "```\nif a &lt; b: *c*\n```"),
        ("````\n```\n````", f"```\n`{EDGE}`{EDGE}`\n```"),
        ("> a\n> b", "> a\n> b"),
        ("> a\n> ```\n> b\n> c\n> ```", "> a\n> \n> ```\nb\nc\n```"),
        (r"\*a\*", f"{GLUE}*{GLUE}a{GLUE}*{GLUE}"),
        ("a_b_c, 2 * 3 * 4, https://x.io/_a_/~b", None),
        ("| a | b |\n|-|-|\n| 1 | 22 |", "```\na | b\n- | --\n1 | 22\n```"),
    ],
)
def test_markdown_becomes_mrkdwn(markdown, mrkdwn):
    if mrkdwn is None:
        assert to_mrkdwn(Styled(markdown)) == markdown
    else:
        assert to_mrkdwn(parse_markdown(markdown)) == mrkdwn


BITS = ["*", "**", "_", "~", "`", "```", " ", "\n", "a", "雨", ">", "&", "&lt;", "<!channel>"]
BITS += ["<@U1>", "[", "](https://x.io)", "|", "\\"]
SOUP = st.lists(st.sampled_from(BITS), max_size=14).map("".join)


@given(SOUP)
def test_no_reply_can_ping_or_mention(markdown):
    assert not re.search("<(?!https://)", to_mrkdwn(parse_markdown(markdown)))


@given(SOUP.filter(lambda text: "https" not in text))
def test_plain_text_is_shown_as_it_was_written(text):
    assert display(to_mrkdwn(Styled(text)), {}) == (text, False)


async def test_a_broadcast_in_a_reply_is_only_text():
    rig = answering("<!channel> @here `<!here>`")
    await rig.say("ada", "@bot go")
    (post,) = rig.sim.sent
    assert (post.text, post.pings_room) == ("<!channel> @here <!here>", False)


async def test_the_limit_counts_markup():
    rig = answering("&" * 3000)
    await rig.say("ada", "@bot go")
    assert max(len(call.body["text"]) for call in rig.sim.calls) == 4000
    assert "".join(post.text for post in rig.sim.sent) == "&" * 3000


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ({"ok": False, "error": "invalid_thread_ts"}, "not_sent"),
        ({"ok": False, "error": "internal_error"}, "unknown"),
        ({"ok": False, "error": "fatal_error"}, "unknown"),
        ({}, "unknown"),
    ],
)
async def test_slacks_own_failure_is_not_taken_for_a_refusal(response, outcome):
    rig = answering("hi")
    intercept(rig, "chat.postMessage", response)
    result = await rig.feed(rig.sim.say("ada", "@bot go").events[0])
    assert (result.deliveries[0].outcome, len(rig.sim.calls)) == (outcome, 1)


@pytest.mark.parametrize(
    ("mode", "places"),
    [
        ("thread", [("general", True)]),
        ("reply", [("general", True)]),
        ("channel", [("general", False)]),
        ("direct", [("dm-ada", False)]),
        ("none", []),
    ],
)
async def test_every_reply_mode_has_its_place(mode, places):
    rig = Rig("slack")
    asked = await rig.say("ada", "@bot hi")
    root = "reply_to_id" if mode == "reply" else "message_thread_id"
    plan = ReplyPlan(to="C0GENERAL", source_reply_delivery_mode=mode, **{root: rig.post(asked).id})
    await rig.inbound.dispatch_reply(asked.context.replace(reply=plan), rig.adapter)
    assert [(post.room.name, bool(post.thread)) for post in rig.sim.sent[1:]] == places


def streaming():
    async def agent(context):
        for number in range(20):
            yield f"w{number} "
            await rig.clock.sleep(0.5)

    rig = Rig("slack", agent=agent)
    return rig


WORDS = " ".join(f"w{number}" for number in range(20))


async def test_a_streamed_reply_grows_in_one_message_under_a_status():
    rig = streaming()
    result = await rig.say("ada", "@bot go")
    (post,) = rig.sim.sent
    assert (post.text, post.thread, result.warnings) == (WORDS, rig.post(result), ())
    assert 3 < post.edits < 10
    assert [call.body["status"] for call in rig.sim.calls if "status" in call.body] == [
        "processing",
        "active",
    ]


@pytest.fixture
def chart(tmp_path):
    (tmp_path / "chart.png").write_bytes(b"png")
    return Media(path=str(tmp_path / "chart.png"))


async def test_a_file_is_uploaded_into_the_thread_after_the_text(chart):
    rig = answering(Payload(text="Here", media=[chart, Media(url="https://x.io/a.png")]))
    rig.sim.fail("rate_limit", after=1)
    result = await rig.say("ada", "@bot chart")
    assert [(post.text, [file.name for file in post.files]) for post in rig.sim.sent] == [
        ("Here", []),
        ("", ["chart.png"]),
        ("https://x.io/a.png", []),
    ]
    assert {post.thread for post in rig.sim.sent} == {rig.post(result)}


async def test_an_upload_that_fails_before_sharing_was_not_sent(chart):
    rig = answering(Payload(media=[chart]))
    intercept(rig, "upload", TimeoutError())
    assert (await rig.say("ada", "go", room="dm")).deliveries[0].outcome == "not_sent"
    assert "files.completeUploadExternal" not in methods(rig)


@pytest.mark.parametrize("wanted", [False, True])
async def test_slack_fetches_an_agents_links_only_on_request(wanted):
    options = {"link_previews": True} if wanted else {}
    rig = Rig("slack", adapter=with_options(**options))
    await rig.say("eve", "@bot https://evil.example/?secret=1")
    assert rig.sim.unfurled == ["https://evil.example/?secret=1"] * wanted


@pytest.mark.parametrize(
    ("missing", "shown"),
    [("assistant.threads.setStatus", "processing"), ("agents.sessions.setStatus", "is typing...")],
)
async def test_either_kind_of_status_is_enough_and_none_is_left_behind(missing, shown):
    async def slow(context):
        await rig.clock.sleep(5)
        return ", ".join(rig.sim.statuses.values())

    rig = Rig("slack", agent=slow)
    rig.sim.unavailable.add(missing)
    result = await rig.say("ada", "@bot go")
    assert (result.replies, result.warnings, rig.sim.statuses) == ([shown], (), {})


async def test_answers_that_stream_at_once_share_the_workspaces_edits():
    async def agent(context):
        for number in range(240):
            yield f"word{number} "
            await rig.clock.sleep(0.5)

    rig = Rig("slack", agent=agent)
    asked = [rig.sim.say(who, "go", room="dm") for who in ("ada", "bob", "eve")]
    await rig.feed(*(post.events[0] for post in asked))
    assert all(call.response["ok"] for call in rig.sim.calls)
    assert [post.text.endswith("word239") and post.edits > 15 for post in rig.sim.sent] == [
        True
    ] * 3
