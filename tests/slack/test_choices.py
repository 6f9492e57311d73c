import pytest

from channels_demo.rig import Rig
from kernel import Payload, Policy
from tests.slack.payloads import SLASH


def asking(text="Delete **prod**?", **options):
    def agent(context):
        return f"You chose {context.choice}" if context.choice else offer

    offer = Payload(text=text, choices=["Approve", "<Deny>"])
    return Rig("slack", agent=agent, **options)


async def press(rig, who, post, value):
    return await rig.feed(*rig.sim.press_events(post, rig.sim.person(who), value))


@pytest.mark.parametrize("where", [{}, {"room": "dm"}, {"thread": "launch"}])
async def test_a_press_continues_the_session_and_replaces_the_buttons(where):
    rig = asking()
    asked = await rig.say("ada", "@bot go", **where)
    (offer,) = rig.sim.sent
    assert (offer.text, list(offer.buttons)) == ("Delete prod?", ["Approve", "<Deny>"])
    result = await rig.feed(*rig.sim.choose("ada", offer, "<Deny>"))
    assert result.session_key == asked.session_key and result.event_class.requires_immediate_ack
    assert (offer.text, offer.buttons) == ("Delete prod?\n\n✓ <Deny> (Ada)", {})
    assert (rig.sim.sent[1].text, rig.sim.sent[1].thread) == ("You chose <Deny>", offer.thread)


async def test_only_the_first_press_of_the_person_who_was_asked_counts():
    rig = asking(policy=Policy(groups="open"))
    await rig.say("ada", "@bot go")
    (offer,) = rig.sim.sent
    value = offer.buttons["Approve"]
    (raw,) = rig.sim.choose("ada", offer, "Approve")
    results = [await press(rig, "bob", offer, value), await rig.feed(raw), await rig.feed(raw)]
    results += [await press(rig, "ada", offer, value), await press(rig, "ada", offer, "other")]
    reasons = [result.admission.reason for result in results]
    assert reasons == ["not_asked", "choice", "duplicate", "already_chosen", "interaction"]


async def test_an_offer_that_answers_a_slash_command_is_pressed_in_the_dm():
    rig = asking()
    asked = await rig.feed(SLASH)
    result = await rig.feed(*rig.sim.choose("ada", rig.sim.sent[0], "Approve"))
    assert result.session_key == asked.session_key
    assert [post.room.name for post in rig.sim.sent] == ["dm-ada"] * 2


@pytest.mark.parametrize("length", [3500, 3994, 9000])
async def test_a_long_question_is_whole_and_has_its_buttons_at_the_end(length):
    rig = asking("@here " + "a" * length)
    await rig.say("ada", "@bot go")
    *earlier, last = rig.sim.sent
    assert last.buttons and not any(post.buttons for post in earlier)
    assert not any(post.pings_room for post in rig.sim.sent)
    await rig.feed(*rig.sim.choose("ada", last, "Approve"))
    shown = "".join(post.text for post in rig.sim.sent[:-1])
    assert shown.endswith("✓ Approve (Ada)") and not last.buttons
    assert shown.removesuffix("(Ada)").count("a") == length


async def test_a_question_that_lost_a_piece_cannot_be_answered():
    rig = asking("a" * 5000, raises=False)
    rig.sim.fail("refused", after=1)
    await rig.say("ada", "go", room="dm")
    assert (await rig.say("ada", "Approve", room="dm")).context.choice is None


async def test_a_question_with_a_piece_of_unknown_id_gets_its_note_as_a_message():
    rig = asking("a" * 5000)
    answer = rig.sim.answer
    rig.sim.answer = lambda method, body: (
        answer(method, body) | ({"ts": None} if body.get("blocks") else {})
    )
    await rig.say("ada", "go", room="dm")
    assert not (await rig.say("ada", "Approve", room="dm")).warnings
    shown = [post.text for post in rig.sim.sent]
    assert shown == ["a" * 4000, "a" * 1000, "✓ Approve (Ada)", "You chose Approve"]
