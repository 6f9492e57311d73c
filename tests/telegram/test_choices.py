"""Choices as inline keyboards."""

import pytest

from kernel import Payload
from tests.telegram.helpers import ADA, GENERAL, rig_with


def asking(text="Delete **prod**?", **options):
    def agent(context):
        return context.choice or Payload(text=text, choices=["Approve", "<b>Deny</b>"])

    return rig_with(agent, **options)


async def press(rig, offer, label="Approve", who="ada"):
    return await rig.feed(*rig.sim.choose(who, offer, label))


@pytest.mark.parametrize("where", [{}, {"thread": "launch"}, {"room": "dm"}])
@pytest.mark.parametrize("mode", [None, "channel", "direct"])
async def test_a_press_is_a_turn_in_the_offers_place_and_the_offer_shows_it(where, mode):
    rig = asking(reply_mode=mode)
    asked = await rig.say("ada", "@bot go", **where)
    (offer,) = rig.sim.sent
    assert (offer.text, list(offer.buttons)) == ("Delete prod?", ["Approve", "<b>Deny</b>"])
    result = await press(rig, offer)
    assert (result.context.choice, result.session_key) == ("Approve", asked.session_key)
    assert (offer.text, offer.buttons) == ("Delete prod?\n\n✓ Approve (Ada)", {})
    assert (rig.sim.sent[1].room, rig.sim.sent[1].thread) == (offer.room, offer.thread)


async def test_a_redelivered_press_is_a_duplicate_and_a_second_one_is_too_late():
    rig = asking()
    (offer,) = rig.answers(await rig.say("ada", "@bot go"))
    first, second = (rig.sim.choose("ada", offer, label) for label in offer.buttons)
    reasons = [(await rig.feed(*events)).admission.reason for events in (first, first, second)]
    assert reasons == ["choice", "duplicate", "already_chosen"]


async def test_only_the_last_part_of_a_long_offer_has_buttons():
    rig = asking("word " * 1000)
    first, last = rig.answers(await rig.say("ada", "@bot go"))
    assert (bool(first.buttons), bool(last.buttons)) == (False, True)
    await press(rig, last)
    assert last.text.endswith("✓ Approve (Ada)") and not first.edits


async def test_a_press_counts_though_telegram_no_longer_shows_the_bot_its_message():
    rig = asking()
    (offer,) = rig.answers(await rig.say("ada", "@bot go", thread="launch"))
    (raw,) = rig.sim.choose("ada", offer, "Approve")
    raw["callback_query"]["message"] = {"chat": GENERAL, "message_id": int(offer.id), "date": 0}
    assert rig.answers(await rig.feed(raw))[0].thread is offer.thread


async def test_an_offer_in_a_group_that_has_just_migrated_can_be_answered():
    rig = asking()
    question = rig.sim.say("ada", "@bot go", room="random")
    rig.sim.migrate("random")
    (offer,) = rig.answers(await rig.feed(*question.events))
    assert (await press(rig, offer)).replies == ["Approve"]
    assert offer.text.endswith("✓ Approve (Ada)")


async def test_a_button_that_the_kernel_did_not_make_starts_no_turn(rig):
    message = {"message_id": 3, "date": 1, "chat": GENERAL}
    query = {"id": "1", "from": ADA, "data": "page:2", "message": message}
    admission = (await rig.feed({"update_id": 1, "callback_query": query})).admission
    assert (admission.kind, admission.reason) == ("handled", "interaction")
