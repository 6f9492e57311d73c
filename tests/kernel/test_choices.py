import asyncio

import pytest
from pydantic import ValidationError

from kernel import (
    CANCEL,
    Delivered,
    Excerpt,
    Hooks,
    Message,
    NotDispatchedError,
    PartialDeliveryError,
    Payload,
    Policy,
    RateLimitedError,
    ReplyPlan,
    Sender,
    SqliteStore,
    Supplemental,
)
from tests.kernel.support import OPEN, Chat, Held, event, failure, make, pause, raising, run_all
from tests.kernel.test_outbox import Disk, Words

QUESTION = Payload(text="Delete prod?", choices=["Approve", "Deny"], reference="r1", valid_for=600)
BOT = Sender(id="me", is_self=True)


def ask(context):
    if context.choice:
        return f"Chose {context.choice}"
    return QUESTION if "ask" in context.text else "Pardon?"


class Buttons(Chat):
    has_buttons = True

    def __init__(self, **hooks):
        super().__init__(**hooks)
        self.buttons, self.shown = {}, []

    def deliver(self, payload, info):
        self.buttons |= info.buttons
        return super().deliver(payload, info)

    def show_choice(self, offer, info):
        self.shown.append((offer.message_ids, offer.text, offer.note))

    def press(self, id, label, **more):
        value = self.buttons.get(label, label)
        return event(id, "", message=Message(raw_body="", pressed=value), **more)


async def offered(chat, agent=ask, asking=None, **options):
    inbound = make(agent, **options)
    await inbound.run(chat, event("ask", "@bot ask", **asking or {}))
    return inbound


def choice(result):
    return result.context and result.context.choice


@pytest.mark.parametrize("text", ["2", "2.", " deny! ", "DENY", "@bot 2", "２", "2️⃣"])
async def test_any_adapter_gets_a_list_and_a_typed_answer_without_a_mention(text, store):
    chat = Chat()
    inbound = await offered(chat, store=store)
    assert chat.sent == [
        "Delete prod?\n\n1. Approve\n2. Deny\n\nAnswer with a number or its words."
    ]
    result = await inbound.run(chat, event("2", text))
    assert (result.admission.reason, result.replies) == ("choice", ["Chose Deny"])
    assert (result.context.text, result.context.offer.reference) == ("Deny", "r1")
    assert "Delete prod?" in result.context.prompt


@pytest.mark.parametrize(
    "more",
    [
        {"text": "3"},
        {"text": "Approve it later"},
        {"text": "1", "who": "bob"},
        {"text": "1", "room": "random"},
        {"text": "1", "thread": "other"},
        {"text": "1", "supplemental": Supplemental(forwarded=Excerpt())},
        {"text": "1", "supplemental": Supplemental(quote=Excerpt(id="x", sender=BOT))},
        {"text": "", "message": Message(raw_body="1", mentions_others=True)},
    ],
)
async def test_other_talk_stays_ordinary_and_leaves_the_offer_open(more):
    chat = Chat()
    inbound = await offered(chat)
    assert (await inbound.run(chat, event("2", **more))).admission.reason == "missing_mention"
    assert choice(await inbound.run(chat, event("3", "1"))) == "Approve"


async def test_a_press_starts_a_turn_in_the_offers_session_and_thread_and_is_shown():
    chat = Buttons()
    inbound = make(ask)
    plan = ReplyPlan(to="general", message_thread_id="t")
    first = await inbound.run(chat, event("1", "@bot ask", reply=plan))
    result = await inbound.run(chat, chat.press("2", "Approve"))
    assert chat.sent == ["Delete prod?", "Chose Approve"]
    assert (result.session_key, result.context.reply) == (first.session_key, plan)
    assert chat.shown == [(("m1",), "Delete prod?", "✓ Approve (ada)")]


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (OPEN, "not_asked"),
        (Policy(allow_from=["ada"]), "sender_not_allowed"),
        (Policy(allow_from=["ada", "bob"], command_allow_from=[]), "not_asked"),
        (Policy(allow_from=["ada"], command_allow_from=["bob"]), "sender_not_allowed"),
        (Policy(allow_from=["ada", "bob"]), "not_asked"),
        (OPEN.replace(command_allow_from=["bob"]), "choice"),
        (OPEN.replace(approvers=["bob"]), "choice"),
        (OPEN.replace(command_allow_from=["bob"], approvers=[]), "not_asked"),
    ],
)
async def test_only_the_person_asked_or_an_admitted_operator_can_choose(policy, reason):
    chat = Buttons()
    inbound = await offered(chat, policy=policy)
    other = await inbound.run(chat, chat.press("2", "Approve", who="bob"))
    own = await inbound.run(chat, chat.press("3", "Deny"))
    assert other.admission.reason == reason
    assert chat.sent[1:] == ["Chose Approve" if reason == "choice" else "Chose Deny"]
    assert own.admission.reason == ("already_chosen" if reason == "choice" else "choice")


async def test_a_later_message_does_not_pass_a_press_by_joining_a_burst():
    chat = Buttons()
    inbound = await offered(chat, policy=OPEN.replace(debounce=2))
    await run_all(
        inbound, chat, event("2", "@bot a"), chat.press("3", "Deny"), event("4", "@bot b")
    )
    assert chat.sent[1:] == ["Pardon?", "Chose Deny", "Pardon?"]


async def test_of_simultaneous_answers_one_counts(store):
    chat = Buttons()
    inbound = await offered(chat, store=store)
    answers = [chat.press("2", "Deny"), chat.press("2", "Deny"), chat.press("3", "Approve")]
    await run_all(inbound, chat, *answers, event("4", "Approve"))
    assert chat.sent[1:] == ["Chose Deny"]


async def test_an_offer_expires_and_a_late_press_is_told_so():
    chat = Buttons()
    inbound = await offered(chat)
    await inbound.clock.sleep(601)
    assert not choice(await inbound.run(chat, event("2", "Approve")))
    assert (
        await inbound.run(chat, chat.press("3", "Approve"))
    ).admission.reason == "choice_expired"
    assert chat.sent[1:] == ["That question has expired. Please ask again."]


async def test_nothing_but_a_stored_offer_in_the_same_room_makes_a_choice():
    chat = Buttons()
    inbound = await offered(chat)
    real = chat.buttons["Approve"]
    forged = ["Approve ", "", real[:-1] + "3", real[:-1] + "0", f"choice:{'0' * 20}:1"]
    presses = [chat.press(f"f{n}", value) for n, value in enumerate(forged)]
    presses += [chat.press("r", real, room="random"), chat.press("d", real, room="ada")]
    for press in presses:
        assert (await inbound.run(chat, press)).admission.reason == "no_such_choice"
    other_bot = Buttons(account="other")
    assert not choice(await inbound.run(other_bot, chat.press("o", real)))
    assert not choice(await inbound.run(chat, event("t", f"@bot {real}")))


async def test_an_offer_survives_a_restart(tmp_path):
    chat = Buttons()
    async with SqliteStore(tmp_path / "state.db") as store:
        await offered(chat, store=store)
    for id, reason in ("2", "choice"), ("3", "already_chosen"):
        async with SqliteStore(tmp_path / "state.db") as store:
            result = await make(ask, store=store).run(chat, chat.press(id, "Deny"))
            assert result.admission.reason == reason
    assert len(chat.shown) == 1


async def test_a_redelivery_after_a_failed_turn_still_has_its_choice():
    chat = Buttons()
    inbound = await offered(chat)
    inbound.agent = raising(OSError())
    assert (await failure(inbound.run(chat, chat.press("2", "Deny")))).retryable
    inbound.agent = ask
    await inbound.clock.sleep(601)
    assert choice(await inbound.run(chat, chat.press("2", "Deny"))) == "Deny"


@pytest.mark.parametrize("durable", [True, False])
async def test_after_any_crash_a_typed_answer_counts_for_its_own_offer_and_no_later_one(durable):
    def ask_twice(context):
        answered.append(context.offer and context.offer.reference)
        return QUESTION.replace(reference="r2") if context.choice else QUESTION

    answered = []
    disk = Disk()
    inbound = await offered(Chat(durable=durable), ask_twice, store=disk)
    disk.moments.clear()
    await inbound.run(Chat(durable=durable), event("2", "1"))
    for moment in disk.moments:
        result = await make(ask_twice, store=moment).run(Chat(durable=durable), event("2", "1"))
        assert result.admission.reason in ("choice", "duplicate")
    assert set(answered[1:]) == {"r1"}


async def test_the_message_that_led_to_an_offer_does_not_answer_it_when_it_runs_again():
    disk = Disk()
    await make(lambda _: QUESTION, store=disk).run(Chat(), event("1", "Approve", room="ada"))
    for moment in disk.moments:
        again = make(lambda _: QUESTION, store=moment)
        assert not choice(await again.run(Chat(), event("1", "Approve", room="ada")))


async def test_a_typed_answer_goes_to_the_newest_offer_and_to_an_older_one_only_by_pointing():
    chat = Chat()
    inbound = await offered(
        chat, lambda c: None if c.choice else QUESTION.replace(reference=c.text)
    )
    await inbound.run(chat, event("2", "@bot second"))
    assert (await inbound.run(chat, event("3", "1"))).context.offer.reference == "@bot second"
    assert not choice(await inbound.run(chat, event("4", "1")))
    quote = Supplemental(quote=Excerpt(id="general:m1", sender=BOT))
    result = await inbound.run(chat, event("5", "1", supplemental=quote))
    assert result.context.offer.reference == "@bot ask"


@pytest.mark.parametrize(
    ("emoji", "on", "who", "reason"),
    [
        ("1️⃣", "m1", "ada", "choice"),
        ("👍", "m1", "ada", "reaction"),
        ("1️⃣", "m9", "ada", "reaction"),
        ("1️⃣", "m1", "bob", "reaction"),
    ],
)
async def test_a_reaction_on_the_offer_can_answer_it(emoji, on, who, reason):
    chat = Chat()
    inbound = await offered(chat)
    reaction = event("2", who=who, message=Message(raw_body=emoji, reacted_to=on))
    assert (await inbound.run(chat, reaction)).admission.reason == reason


async def test_an_offer_that_was_sent_as_a_dm_is_answered_there():
    chat = Chat()
    plan = ReplyPlan(to="ada", source_reply_delivery_mode="direct")
    inbound = await offered(chat, asking={"reply": plan})
    assert not choice(await inbound.run(chat, event("2", "1")))
    result = await inbound.run(chat, event("3", "1", room="ada"))
    assert choice(result) and result.session_key.endswith("group:general")


@pytest.mark.parametrize(
    ("hooks", "options"),
    [
        ({"deliver": raising(NotDispatchedError())}, {}),
        ({"deliver": raising(PartialDeliveryError(OSError(), Delivered(message_ids=["a"])))}, {}),
        ({"deliver": lambda *_: Delivered(visible_reply_sent=False)}, {}),
        ({}, {"hooks": Hooks(message_sending=lambda *_: CANCEL)}),
    ],
)
async def test_an_offer_that_nobody_saw_whole_cannot_be_answered(hooks, options):
    inbound = make(ask, **options)
    await asyncio.gather(inbound.run(Chat(**hooks), event("1", "@bot ask")), return_exceptions=True)
    assert not choice(await inbound.run(Chat(), event("2", "1")))


async def test_an_offer_that_was_withdrawn_cannot_be_answered():
    async def cut_off(context):
        yield QUESTION
        await pause(20)
        raise OSError

    chat = Chat(durable=True)
    inbound = make(cut_off, store=Disk())
    await failure(inbound.run(chat, event("1")))
    inbound.agent = ask
    await inbound.run(chat, event("1"))
    assert chat.sent[0].startswith("Delete") and not choice(
        await inbound.run(chat, event("2", "1"))
    )


async def test_an_answer_is_not_merged_into_a_burst_and_uses_up_no_history():
    chat = Chat()
    inbound = await offered(chat, policy=OPEN.replace(debounce=2))
    await inbound.run(chat, event("2", "hm", who="bob"))
    answer, after = await run_all(inbound, chat, event("3", "1"), event("4", "@bot thanks"))
    assert choice(answer) == "Approve"
    assert [entry.body for entry in after.context.history] == ["hm"]


async def test_an_answer_that_comes_while_the_offer_is_being_sent_counts():
    chat = Buttons()
    held = Held(lambda *_: Delivered(message_ids=["m1"]))
    slow = Buttons(deliver=held)
    inbound = make(ask)
    asking = asyncio.create_task(inbound.run(slow, event("1", "@bot ask")))
    await held.entered.wait()
    answer = asyncio.create_task(inbound.run(chat, event("2", "Deny")))
    await pause(10)
    held.go.set()
    await asking
    assert choice(await answer) == "Deny" and chat.shown


async def test_labels_that_are_numbers_are_not_numbered():
    chat = Chat()
    inbound = await offered(chat, lambda c: None if c.choice else Payload(choices=["2", "1", "8"]))
    assert chat.sent == ["Please choose.\n\n- 2\n- 1\n- 8\n\nAnswer with one of these."]
    assert not choice(await inbound.run(chat, event("2", "3")))
    assert choice(await inbound.run(chat, event("3", "1"))) == "1"


async def test_a_label_that_looks_like_a_command_is_none():
    chat = Buttons()
    inbound = await offered(chat, lambda c: None if c.choice else Payload(choices=["/reset"]))
    context = (await inbound.run(chat, chat.press("2", "/reset"))).context
    assert (context.choice, context.command) == ("/reset", None)


@pytest.mark.parametrize(
    ("choices", "problem"),
    [
        (["Yes", "yes!"], "typed alike"),
        ([" "], "one line"),
        (["a\nb"], "one line"),
        (["x" * 65], "1 to 64"),
        (list("abcdefghijk"), "at most 10"),
        ("Yes", "tuple"),
    ],
)
def test_choices_that_cannot_be_shown_or_told_apart_are_refused(choices, problem):
    with pytest.raises(ValidationError, match=problem):
        Payload(choices=choices)


async def test_an_operators_second_answer_to_their_own_offer_does_not_go_to_anothers():
    chat = Chat()
    inbound = await offered(chat, policy=OPEN.replace(command_allow_from=["ada"]))
    await inbound.clock.sleep(300)
    await inbound.run(chat, event("2", "@bot ask", who="bob"))
    assert (await inbound.run(chat, event("3", "1"))).context.offer.asked == "ada"
    assert not choice(await inbound.run(chat, event("4", "1")))
    await inbound.clock.sleep(301)
    assert (await inbound.run(chat, event("5", "1"))).context.offer.asked == "bob"


async def test_an_offer_of_several_messages_is_shown_again_from_the_text_that_was_sent():
    texts = []
    chat = Chat(
        deliver=lambda payload, _: texts.append(payload.text) or Delivered(message_ids=["a", "b"]),
        show_choice=lambda offer, _: texts.append(offer.text),
    )
    inbound = await offered(chat)
    result = await inbound.run(chat, event("2", "1"))
    assert texts[1] == texts[0] and result.context.offer.text == "Delete prod?"


async def test_an_offer_can_be_answered_once_a_retry_has_sent_the_rest_of_it():
    disk = Disk()
    inbound = make(ask, store=disk)
    chat = Words(disk, script=[None, NotDispatchedError()])
    await failure(inbound.run(chat, event("1", "@bot ask")))
    assert not choice(await inbound.run(chat, event("2", "1")))
    await inbound.run(chat, event("1", "@bot ask"))
    assert choice(await inbound.run(chat, event("3", "1"))) == "Approve"


async def test_an_offer_whose_first_piece_timed_out_cannot_be_answered_until_the_rest_is_sent():
    disk = Disk()
    inbound = make(ask, store=disk)
    chat = Words(disk, script=[TimeoutError()])
    result = await failure(inbound.run(chat, event("1", "@bot ask")))
    assert result.deliveries[0].outcome == "unknown"
    assert not choice(await inbound.run(chat, event("2", "Approve")))
    await inbound.run(chat, event("1", "@bot ask"))
    assert choice(await inbound.run(chat, event("3", "Approve"))) == "Approve"


async def test_an_offer_that_timed_out_in_one_piece_may_be_on_screen_and_can_be_answered():
    disk = Disk()
    inbound = make(lambda c: None if c.choice else QUESTION.replace(text="Delete?"), store=disk)
    chat = Words(disk, script=[TimeoutError()], has_buttons=True)
    await failure(inbound.run(chat, event("1")))
    assert choice(await inbound.run(chat, event("2", "Approve"))) == "Approve"


@pytest.mark.parametrize("sent", [0, 1])
async def test_an_offer_that_is_stopped_during_a_rate_limit_cannot_be_answered(sent):
    disk = Disk()
    inbound = make(lambda _: QUESTION, store=disk)
    held = inbound.clock.sleep = Held()
    script = [*[None] * sent, RateLimitedError(60)]
    chat = Words(disk, script=script, channel="chat", has_buttons=True)
    asking = asyncio.create_task(inbound.run(chat, event("1")))
    await held.entered.wait()
    await inbound.run(Chat(), event("2", "/stop"))
    assert (await asking).admission.reason == "stopped"
    assert not choice(await inbound.run(Chat(), event("3", "Approve")))
