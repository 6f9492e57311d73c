"""Drafts that get no answer, and events with half an emoji in them."""

import json

import pytest

from channels_demo.checks import hunt
from channels_demo.checks.story import (
    Answer,
    Delete,
    DeleteDraft,
    Edit,
    Fail,
    Redeliver,
    Restart,
    Say,
)
from tests.platforms.helpers import RICH, rig_on


@pytest.mark.parametrize("platform", RICH)
async def test_a_draft_that_timed_out_is_not_followed_by_the_same_text(platform):
    rig = rig_on(platform, lambda context: iter(["Hello world"]), raises=False)
    rig.sim.fail("timeout")
    result = await rig.say("ada", "hi", room="dm")
    assert [post.text for post in rig.sim.sent] == ["Hello world"]
    idempotent = getattr(rig.adapter, "idempotent", False)
    assert result.deliveries[0].outcome == ("sent" if idempotent else "unknown")


@pytest.mark.parametrize("platform", RICH)
async def test_a_draft_that_cannot_be_edited_gives_way_only_to_a_different_text(platform):
    for pieces, shown in [(["Hi"], ["Hi"]), (["Hi", " there"], ["Hi there"])]:
        rig = rig_on(platform, lambda context, pieces=pieces: iter(pieces))
        rig.sim.fail("refused", after=1)
        await rig.say("ada", "hi", room="dm")
        assert [post.text for post in rig.sim.sent] == shown


@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix"])
async def test_half_an_emoji_costs_no_message(platform, as_bytes):
    rig = rig_on(platform)
    text = json.dumps(rig.sim.say("ada", "@bot rain X").events[0]).replace("X", "\\ud83c")
    result = await rig.feed(text.encode() if as_bytes else json.loads(text))
    assert result.context.text == "rain \ufffd"


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix", "feishu"])
async def test_an_answer_that_replaces_a_deleted_draft_is_not_posted_twice(platform):
    for skip in range(2, 6):
        ask = Say("ada", "M1", room="dm", answer=Answer("streamed"))
        story = [Restart(), Fail("timeout", skip), ask, DeleteDraft(1, after=11.5)]
        found = await hunt(platform, story=story)
        assert found, found


async def test_a_draft_that_cannot_be_found_again_is_not_reported_as_unsent():
    ask = Say("ada", "@bot M1", answer=Answer("streamed"))
    found = await hunt("matrix", story=[Restart(), Fail("timeout", times=9), Fail("refused"), ask])
    assert found, found
    assert found.trial.messages[0].turns[0].lane.result.deliveries[0].outcome == "partial"


async def test_a_long_draft_that_is_found_again_after_a_crash_becomes_the_answer():
    ask = Say("ada", "@bot M1", answer=Answer("streamed", filler="rain "))
    found = await hunt("matrix", story=[ask, Restart(after=2.65)])
    assert found, found


@pytest.mark.parametrize("platform", ["matrix", "feishu"])
async def test_a_refused_repeat_does_not_end_the_doubt_about_a_draft(platform):
    ask = Say("ada", "@bot M1", answer=Answer("streamed"))
    found = await hunt(platform, story=[Fail("server_error"), Fail("unauthorized", times=2), ask])
    assert found, found


@pytest.mark.parametrize("platform", ["slack", "matrix", "feishu"])
@pytest.mark.parametrize("change", [Edit(1, "E2"), Delete(1)], ids=repr)
async def test_a_redelivery_after_a_restart_brings_no_old_text_into_a_quote(platform, change):
    story = [Say("bob", "M1"), change, Restart(), Redeliver(1), Say("ada", "@bot M2", reply_to=1)]
    found = await hunt(platform, story=story)
    assert found, found


@pytest.mark.parametrize("platform", ["slack", "matrix", "feishu"])
@pytest.mark.parametrize("pointing", ["thread", "reply_to"])
async def test_a_message_that_runs_again_after_a_crash_brings_back_no_old_text(platform, pointing):
    story = [
        Say("bob", "@bot M3", answer=Answer(how="hastily")),
        Edit(1, "@bot E6 @everyone look", after=2.55),
        Restart(after=2.55),
        Say("bob", "@bot M4", **{pointing: 1}),
    ]
    found = await hunt(platform, story=story)
    assert found, found


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix", "feishu"])
async def test_a_draft_that_cannot_be_edited_goes_though_its_replacement_fails_at_first(platform):
    ask = Say("ada", "M1", room="dm", answer=Answer("hastily"))
    calm = (await hunt(platform, story=[Restart(), ask])).trial
    drafts = sum(calm.sim.is_send(call.method) for call in calm.sim.calls) - 1
    failures = Fail("refused", skip=drafts), Fail("unreachable")
    found = await hunt(platform, story=[Restart(), *failures, ask])
    assert found, found
    assert len(found.trial.messages[0].lanes) > len(calm.messages[0].lanes)
    [answer] = found.trial.sim.sent
    assert answer.text.endswith("A1.8,")
