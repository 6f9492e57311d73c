from itertools import pairwise

import pytest

from channels_demo.platforms import PLATFORMS
from channels_demo.toolkit.markdown import parse_markdown
from kernel import Media, Payload
from tests.platforms.helpers import RICH, rig_on, sends

SECTION = (
    '## Part {0}\n\n**雨のち晴れ** 👩‍👩‍👧 <b> & "so" [map {0}](https://x.io/{0}) '
    + "雨🌧️" * 100
    + "\n\n"
    "| city | mm |\n|---|---|\n| 東京 | {0} |\n\n```py\n"
    + "rain('\\{0}') < 2 * x\n" * 20
    + "```\n\n"
)
WORDS = " ".join(f"w{number}" for number in range(30))


def squeezed(text):
    return "".join(text.split())


def streaming(platform, **options):
    async def agent(context):
        for word in WORDS.split():
            yield word + " "
            await rig.clock.sleep(1)

    rig = rig_on(platform, agent, **options)
    return rig


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_huge_reply_arrives_whole_in_order_and_once_through_a_rate_limit(platform):
    reply = "".join(SECTION.format(number) for number in range(130))
    assert len(reply) > 100_000
    if platform == "irc":  # It has no links, and would spell their addresses out.
        reply = reply.replace("](", "] (")
    rig = rig_on(platform, lambda context: reply)
    rig.sim.fail("rate_limit", after=3, retry_after=37)
    result = await rig.say("ada", "@bot go", thread="launch" if platform in RICH else None)

    [settled], posts, calls = result.deliveries, rig.sim.sent, sends(rig)
    shown = "\n".join(post.text for post in posts)
    assert settled.outcome == "sent"
    assert squeezed(shown) == squeezed(parse_markdown(reply).text)
    assert settled.message_ids == tuple(post.id for post in posts)
    assert {post.thread for post in posts} == {rig.post(result).thread}
    assert (len(calls) - len(posts), calls[4].time - calls[3].time) == (1, 37)
    if platform == "irc":
        assert settled.content == shown
    if platform == "slack":  # Its simulator takes a longer post, as Slack does.
        texts = [call.body["text"] for call in calls]
        assert all(len(text.encode()) <= 4000 and text.count("```") % 2 == 0 for text in texts)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("how", ["refused", "unreachable", "timeout"])
@pytest.mark.parametrize("after", [0, 1])
async def test_a_failed_send_is_told_truly_and_nothing_shows_twice(platform, how, after):
    reply = "".join(f"w{number} " for number in range(12_000))
    rig, arrived = rig_on(platform, lambda context: reply, raises=False), how == "timeout"
    rig.sim.fail(how, after=after)
    result = await rig.say("ada", "go", room="dm")
    outcome = result.deliveries[0].outcome
    if arrived and platform in ("matrix", "feishu"):  # They ignore a repeat, so one is made.
        assert outcome == "sent"
    else:
        assert outcome == ("partial" if after else "unknown" if arrived else "not_sent")
        assert (len(sends(rig)), len(rig.sim.sent)) == (after + 1, after + arrived)
    assert result.retryable == (outcome == "not_sent")
    await rig.redeliver(result)
    shown = squeezed("".join(post.text for post in rig.sim.sent))
    assert squeezed(reply).startswith(shown)
    assert (shown == squeezed(reply)) == (outcome in ("sent", "not_sent"))


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    ("text", "url", "shown"),
    [
        ("half \ud83d", None, "half \ufffd"),
        ("**half** \ud83d", None, "half \ufffd"),
        ("", "https://x.y/\ud83d", "https://x.y/\ufffd"),
    ],
    ids=["plain", "markdown", "address"],
)
async def test_half_a_surrogate_pair_does_not_cost_the_reply(platform, text, url, shown):
    reply = Payload(text=text, media=[Media(url=url)] if url else [])
    rig = rig_on(platform, lambda context: reply)
    await rig.say("ada", "go", room="dm")
    assert [post.text for post in rig.sim.sent] == [shown]


@pytest.mark.parametrize("platform", RICH)
async def test_a_streamed_reply_grows_in_one_message_in_its_thread(platform):
    rig = streaming(platform)
    result = await rig.say("ada", "@bot go", thread="launch")
    [post] = rig.sim.sent
    assert (post.text, post.thread.text, result.warnings) == (WORDS, "launch", ())
    assert 2 < post.edits <= 1 + 30 / rig.adapter.preview_interval


@pytest.mark.parametrize(
    ("platform", "gap"), [("slack", 2), ("telegram", 4), ("matrix", 5), ("feishu", 2)]
)
async def test_edits_stop_for_a_rate_limit_and_the_last_one_still_lands(platform, gap):
    rig = streaming(platform)
    rig.sim.fail("rate_limit", after=1, retry_after=40)
    await rig.say("ada", "@bot go")
    assert [b.time - a.time for a, b in pairwise(sends(rig))] == [gap, 40]
    assert [post.text for post in rig.sim.sent] == [WORDS]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_reply_mode_none_makes_no_call(platform):
    rig = streaming(platform, reply_mode="none")
    result = await rig.say("ada", "@bot go")
    assert result.admission.kind == "dispatch"
    assert [settled.outcome for settled in result.deliveries] == ["suppressed"]
    assert not rig.sim.calls


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_reply_mode_direct_answers_in_private(platform):
    rig = rig_on(platform, reply_mode="direct")
    await rig.say("ada", "hello", room="dm")
    await rig.say("ada", "@bot go", thread="launch" if platform in RICH else None)
    assert [(post.room.name, post.thread) for post in rig.sim.sent] == [("dm-ada", None)] * 2


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_reply_mode_channel_opens_no_thread_and_quotes_nothing(platform):
    rig = rig_on(platform, reply_mode="channel")
    [post] = rig.answers(await rig.say("ada", "@bot go"))
    assert (post.room.name, post.thread, post.reply_to) == ("general", None, None)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_wrong_reply_mode_names_the_right_ones(platform):
    with pytest.raises(ValueError, match=r"thread, reply, channel.*'loud'"):
        rig_on(platform, reply_mode="loud")
