"""The bot removes its own messages."""

import pytest

from channels_demo.platforms import adapter_class, build_adapter
from kernel import DeliveryInfo, Media, NotDispatchedError, Payload, RefusedError
from tests.platforms.helpers import RICH, rig_on, sends


@pytest.fixture(params=RICH)
def platform(request):
    return request.param


async def unanswered(rig, **where):
    """The `DeliveryInfo` for a question that has no answer yet."""
    result = await rig.say("ada", "@bot go", **where)
    return DeliveryInfo(result.context, rig.clock, result.event.id)


def silent(platform, **options):
    return rig_on(platform, lambda context: None, **options)


def texts(rig):
    return [post.text for post in rig.sim.sent]


def test_irc_has_no_delete_hook():
    assert not hasattr(adapter_class("irc"), "delete")


@pytest.mark.parametrize("reply_mode", ["thread", "direct"])
async def test_every_part_of_a_reply_can_be_deleted_twice(platform, reply_mode, tmp_path):
    rig = silent(platform, reply_mode=reply_mode)
    await rig.say("ada", "hello", room="dm")
    info = await unanswered(rig, thread="launch")
    file = tmp_path / "a.pdf"
    file.write_text("a")
    media = [] if platform == "slack" else [Media(path=str(file))]  # Slack gives a file no id.
    payload = Payload(text="word " * (rig.sim.limit // 4), media=media)
    delivered = await rig.adapter.deliver(payload, info)
    assert len(rig.sim.sent) > 1
    for id in delivered.message_ids * 2:
        await rig.adapter.delete(id, info)
    assert not rig.sim.sent


@pytest.mark.parametrize("how", ["rate_limit", "timeout"])
async def test_a_deletion_outlasts_a_rate_limit_or_a_lost_answer(platform, how):
    rig = silent(platform)
    info = await unanswered(rig)
    draft = await rig.adapter.preview("Yes,", info)
    rig.sim.fail(how, retry_after=40)
    await rig.adapter.delete(draft, info)
    _, first, second = sends(rig)
    assert second.time - first.time == (40 if how == "rate_limit" else 1)
    assert not rig.sim.sent
    assert not info.may_have_sent


@pytest.mark.parametrize(
    ("how", "kind"), [("refused", RefusedError), ("unauthorized", NotDispatchedError)]
)
async def test_a_deletion_that_is_refused_raises(platform, how, kind):
    rig = silent(platform)
    info = await unanswered(rig)
    draft = await rig.adapter.preview("Yes,", info)
    rig.sim.fail(how)
    with pytest.raises(kind):
        await rig.adapter.delete(draft, info)
    assert texts(rig) == ["Yes,"]


async def test_somebody_elses_message_cannot_be_deleted(platform):
    rig = silent(platform)
    info = await unanswered(rig)
    with pytest.raises(RefusedError):
        await rig.adapter.delete(rig.sim.say("bob", "mine").id, info)


async def test_only_telegram_and_feishu_keep_an_old_message(platform):
    rig = silent(platform)
    info = await unanswered(rig)
    draft = await rig.adapter.preview("Yes,", info)
    rig.clock.advance(3 * 24 * 3600)
    if platform in ("telegram", "feishu"):
        with pytest.raises(RefusedError):
            await rig.adapter.delete(draft, info)
    else:
        await rig.adapter.delete(draft, info)
        assert not rig.sim.sent


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("final", ["Yes,", "Yes, but back it up."])
async def test_a_reply_whose_draft_was_deleted_is_still_posted(platform, final, restarts):
    rig = silent(platform)
    info = await unanswered(rig)
    info.preview_id = await rig.adapter.preview("Yes,", info)
    info.preview_text = "Yes,"
    await rig.adapter.delete(info.preview_id, info)
    if restarts:
        rig.adapter = build_adapter(rig.make_adapter, rig.sim)
    delivered = await rig.adapter.deliver(Payload(text=final), info)
    assert texts(rig) == [final]
    assert delivered.message_ids == (rig.sim.sent[0].id,)


async def test_an_outage_at_the_last_edit_leaves_the_draft_for_the_next_attempt(platform):
    rig = silent(platform)
    info = await unanswered(rig)
    info.preview_id = await rig.adapter.preview("Yes,", info)
    rig.sim.fail("unreachable")
    with pytest.raises(NotDispatchedError):
        await rig.adapter.deliver(Payload(text="Yes, but back it up."), info)
    rig.adapter = build_adapter(rig.make_adapter, rig.sim)
    delivered = await rig.adapter.deliver(Payload(text="Yes, but back it up."), info)
    assert texts(rig) == ["Yes, but back it up."]
    assert delivered.message_ids == (info.preview_id,)
