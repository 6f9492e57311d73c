"""An edit or a deletion names its target in a form that the kernel can trust."""

import pytest

from channels_demo.platforms import PLATFORMS, build_adapter
from channels_demo.rig import Rig
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import NotDispatchedError
from tests.matrix import events as matrix
from tests.platforms.helpers import RICH

TOLD_OF_DELETIONS = [name for name in PLATFORMS if name != "telegram"]


def restart(rig):
    rig.adapter = build_adapter(rig.make_adapter, rig.sim)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("where", [{}, {"room": "dm"}, {"thread": "launch"}, {"attach": "a.png"}])
@pytest.mark.parametrize("platform", RICH)
async def test_an_edit_names_the_original_and_reads_as_a_new_message_would(
    platform, where, restarts
):
    rig = Rig(platform, agent=lambda context: None)
    text = "@bot ask @bob if 1 < 2 & see https://example.org"
    original = await rig.say("ada", "@bot hunter2", **where)
    if restarts:
        restart(rig)
    await rig.say("bob", "hello")  # The Slack adapter learns names from events.
    fresh = await rig.say("ada", text, **where)
    edit = await rig.edit(original, text)
    assert edit.admission.reason == "edit"
    assert edit.event_class.edits == original.event.id
    assert edit.event.conversation_id == original.event.conversation_id
    assert edit.event.text_for_agent == fresh.context.text


@pytest.mark.parametrize("platform", RICH)
async def test_each_edit_has_its_own_id_and_a_redelivery_keeps_it(platform):
    rig = Rig(platform)
    original = await rig.say("ada", "one")
    second = await rig.edit(original, "two")
    back = await rig.edit(original, "one")
    again = await rig.feed(*rig.step(back).events)
    assert len({result.event.id for result in (original, second, back)}) == 3
    assert again.event.id == back.event.id


@pytest.mark.parametrize("platform", RICH)
async def test_a_caption_that_is_edited_away_leaves_an_empty_text(platform):
    rig = Rig(platform)
    original = await rig.say("ada", "hunter2", attach="a.png")
    edit = await rig.edit(original, "")
    assert edit.event_class.edits == original.event.id
    assert (edit.event.text_for_agent, edit.event.raw_text) == ("", "")


@pytest.mark.parametrize("platform", RICH)
async def test_the_bots_own_edits_name_no_target(platform):
    rig = Rig(platform)
    [answer] = rig.answers(await rig.say("ada", "@bot hi"))
    restart(rig)
    calls = len(rig.sim.calls)
    assert (await rig.edit(answer, "Hello")).event_class.edits is None
    assert len(rig.sim.calls) == calls


@pytest.mark.parametrize("room", ["general", "dm"])
@pytest.mark.parametrize("platform", TOLD_OF_DELETIONS)
async def test_a_deletion_names_the_original_and_has_its_own_id(platform, room):
    rig = Rig(platform)
    original = await rig.say("ada", "hunter2", room=room)
    restart(rig)
    deletion = await rig.delete(original)
    assert deletion.event_class.retracts == original.event.id
    assert deletion.event.conversation_id == original.event.conversation_id
    assert deletion.event.id != original.event.id
    assert rig.step(deletion).story() == "Ada deletes 'hunter2'."


async def test_telegram_tells_no_bot_of_a_deletion():
    rig = Rig("telegram")
    original = await rig.say("ada", "hunter2")
    with pytest.raises(UnsupportedError, match="does not tell a bot"):
        await rig.delete(original)
    assert not rig.post(original).deleted


async def test_a_deleted_message_can_be_neither_edited_nor_deleted_again():
    rig = Rig("slack")
    original = await rig.say("ada", "oops")
    await rig.delete(original)
    with pytest.raises(ValueError, match="deleted"):
        await rig.edit(original, "again")
    with pytest.raises(ValueError, match="deleted"):
        await rig.delete(original)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("change", ["edit", "delete"])
@pytest.mark.parametrize("link", ["reply_to", "thread"])
@pytest.mark.parametrize("platform", ["slack", "matrix", "feishu"])
async def test_no_quote_or_thread_brings_back_what_was_taken_out(platform, link, change, restarts):
    rig = Rig(platform, agent=lambda context: None)
    root = await rig.say("bob", "@bot root hunter2")
    reply = await rig.say("bob", "reply hunter2", thread=root)
    await rig.say("eve", "still here", thread=root)
    for message in (root, reply):
        await (rig.edit(message, "fixed") if change == "edit" else rig.delete(message))
    if restarts:
        restart(rig)
    asking = Rig(platform)  # Its kernel has no history, so all context comes from the adapter.
    asking.sim = rig.sim
    asking.adapter = rig.adapter
    prompt = (await asking.say("ada", "@bot so?", **{link: rig.post(root)})).context.prompt
    assert "hunter2" not in prompt
    assert ("fixed" in prompt) == (change == "edit")
    assert ("still here" in prompt) == (link == "thread")


async def test_slack_changes_a_deleted_root_into_a_tombstone():
    rig = Rig("slack")
    root = await rig.say("ada", "hunter2")
    await rig.say("bob", "oh", thread=root)
    deletion = await rig.delete(root)
    assert deletion.raw["event"]["message"]["subtype"] == "tombstone"
    assert (deletion.event_class.retracts, deletion.event_class.edits) == (root.event.id, None)


async def test_a_link_preview_on_slack_is_no_edit():
    rig = Rig("slack")
    post = rig.post(await rig.say("ada", "https://example.org"))
    [changed] = rig.sim.edit(post, post.text)
    changed["event"]["message"]["attachments"] = [{"from_url": post.text, "text": "Example"}]
    assert (await rig.feed(changed)).event_class.edits is None


@pytest.mark.parametrize(
    ("name", "names_target"), [("edited_channel_post", True), ("edited_business_message", False)]
)
async def test_a_telegram_edit_names_a_target_only_in_the_bots_own_chats(name, names_target):
    rig = Rig("telegram")
    [update] = rig.sim.edit(rig.sim.say("ada", "one", room="dm"), "two")
    update[name] = update.pop("edited_message")
    assert bool((await rig.feed(update)).event_class.edits) == names_target


async def test_an_edit_in_a_migrated_telegram_group_is_in_the_same_conversation():
    rig = Rig("telegram")
    await rig.feed(*rig.sim.migrate())
    original = await rig.say("ada", "one", room="random")
    edit = await rig.edit(original, "two")
    assert edit.event_class.edits == original.event.id
    assert edit.event.conversation_id == original.event.conversation_id


async def test_every_line_of_a_long_irc_message_is_redacted():
    rig = Rig("irc")
    await rig.delete(await rig.say("ada", "one\ntwo\nthree"))
    assert not (await rig.say("bob", "@bot news?")).context.history


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "forged",
    [
        {"sender": matrix.EVE},
        {"type": "m.sticker"},
        {"room_id": matrix.OTHER_ROOM},
    ],
)
async def test_a_matrix_edit_counts_only_from_the_author_in_the_same_room(forged, restarts):
    rig = Rig("matrix")
    post = rig.post(await rig.say("ada", "one"))
    if restarts:
        restart(rig)
    [edit] = rig.sim.edit(post, "two")
    assert (await rig.feed(edit | forged)).event_class.edits is None


async def test_a_matrix_edit_without_new_content_names_no_target():
    rig = Rig("matrix")
    [edit] = rig.sim.edit(rig.post(await rig.say("ada", "one")), "two")
    del edit["content"]["m.new_content"]
    assert (await rig.feed(edit)).event_class.edits is None


async def test_a_matrix_edit_that_no_client_would_show_changes_nothing_for_the_agent():
    rig = Rig("matrix")
    [edit] = rig.sim.edit(rig.post(await rig.say("ada", "one")), "two")
    edit["content"]["m.new_content"] = '{"msgtype": "m.text", "body": "hidden"}'
    await rig.feed(edit)
    assert "hidden" not in (await rig.say("bob", "@bot news?")).context.prompt


async def test_a_matrix_edit_that_an_outage_keeps_from_being_checked_can_run_again():
    rig = Rig("matrix", raises=False)
    original = await rig.say("ada", "hunter2")
    restart(rig)
    rig.sim.answer = lambda method, body: {"errcode": "M_UNKNOWN"}
    failed = await rig.edit(original, "fixed")
    assert type(failed.error) is NotDispatchedError
    assert failed.retryable
    del rig.sim.answer
    assert (await rig.feed(failed.raw)).event_class.edits == original.event.id


async def test_an_older_matrix_edit_does_not_undo_a_newer_one_in_a_quote():
    rig = Rig("matrix")
    original = await rig.say("ada", "one")
    older = await rig.edit(original, "two")
    rig.clock.advance(1)
    await rig.edit(original, "three")
    await rig.feed(older.raw)
    asked = await rig.say("bob", "@bot so?", reply_to=original)
    assert asked.context.supplemental.quote.body == "three"


async def test_redacting_a_matrix_edit_withdraws_the_message_that_has_its_words():
    rig = Rig("matrix")
    original = await rig.say("ada", "one")
    edit = await rig.edit(original, "hunter2")
    redaction = await rig.feed(matrix.event("m.room.redaction", {"redacts": edit.event.id}))
    assert redaction.event_class.retracts == original.event.id
