"""A mistake in an adapter or agent fails at once, and says what to write."""

import pydoc
from types import SimpleNamespace

import pytest
from pydantic import ValidationError, create_model

from kernel import (
    Admission,
    ContractError,
    Conversation,
    Event,
    Inbound,
    ReplyPlan,
    Routing,
    Sender,
    build_context,
)
from tests.kernel.support import Chat, echo, event, facts, failure, make


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"deliver": None}, "has no deliver hook; add def deliver(self, payload, info)"),
        ({"prefligth": lambda self, event: None}, "prefligth would never be called; write def pre"),
        ({"classify": lambda event: None}, "write def classify(self, event)"),
    ],
)
async def test_a_missing_or_misspelt_hook_shows_the_line_to_write(hooks, words):
    with pytest.raises(ContractError) as caught:
        await make().run(type("Mine", (Chat,), hooks)(), event("1"))
    assert words in str(caught.value)


async def test_adapters_made_of_loose_functions_are_each_checked():
    chat = Chat()
    hooks = {"ingest": chat.ingest, "resolve": chat.resolve}
    assert (await make().run(SimpleNamespace(**hooks, deliver=chat.deliver), event("1"))).replies
    with pytest.raises(ContractError, match="no deliver hook"):
        await make().run(SimpleNamespace(**hooks), event("1"))


@pytest.mark.parametrize(
    ("hook", "value", "words"),
    [
        ("ingest", {}, "ingest() returned a value of type dict; return Event("),
        ("classify", None, "classify() returned None; return EventClass("),
        ("preflight", True, "return Preflight("),
        ("resolve", {}, "return Facts(sender="),
        ("resolve", Admission.observe_only(), "admission=..."),
        ("deliver", "m1", "return Delivered("),
    ],
)
async def test_a_wrong_return_says_what_to_return(hook, value, words):
    result = await failure(make().run(Chat(**{hook: lambda *_: value}), event("1")))
    assert isinstance(result.error, ContractError) and words in result.summary


@pytest.mark.parametrize("answer", [{"text": "hi"}, [42]])
async def test_an_agent_is_told_what_it_may_answer(answer):
    result = await failure(make(lambda context: answer).run(Chat(), event("1")))
    assert "Payload" in result.summary


async def test_a_misspelt_event_field_is_not_blamed_on_the_payload():
    chat = Chat(ingest=lambda raw: Event(id="1", text="private"))
    result = await failure(make().run(chat, event("1")))
    assert (
        "Event: text: no such field (did you mean 'raw_text'?)" in result.summary
        and "private" not in result.summary
    )


def test_a_wrong_field_is_named_and_its_value_is_not():
    with pytest.raises(ValidationError, match="nmae") as caught:
        Sender(id="1", nmae="private")
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"routing": Routing(observers=["scribe"])}, "agent 'scribe' is missing"),
        ({"policy": {"dm": "open"}}, r"write policy=Policy\(...\)"),
        ({"hooks": [print]}, r"write hooks=Hooks\(...\)"),
    ],
)
def test_a_wrong_setting_fails_before_the_first_message(options, words):
    with pytest.raises(ContractError, match=words):
        Inbound({"main": echo}, **options)


async def test_the_entry_points_say_what_they_take():
    with pytest.raises(ContractError, match="not its class"):
        await make().run(Chat, event("1"))
    with pytest.raises(ContractError, match="build_context"):
        await make().dispatch_reply(facts(), Chat())
    with pytest.raises(ContractError, match=r"Delivery\(deliver="):
        await make().dispatch_reply(build_context(facts()), print)


async def test_an_agent_that_would_wait_for_its_own_session_is_told_so():
    chat = Chat()
    inbound = make(lambda context: inbound.dispatch_reply(context, chat))
    result = await failure(inbound.run(chat, event("1")))
    assert "would wait for itself" in result.summary


async def test_two_bots_on_one_account_are_refused_before_they_swallow_each_others_events():
    inbound = make()
    await inbound.run(Chat(bot_id="1"), event("1"))
    await inbound.run(Chat(bot_id="2", account="second"), event("1"))
    with pytest.raises(ContractError, match="its own `account`"):
        await inbound.run(Chat(bot_id="2"), event("1"))


@pytest.mark.parametrize(
    "ingest", [lambda raw: Sender(id="a", nam="x"), lambda raw: Event(id="1", timestamp=1.5)]
)
async def test_a_slip_in_ingest_is_not_blamed_on_the_event(ingest):
    assert (await failure(make().run(Chat(ingest=ingest), event("1")))).stage == "ingest"


def test_a_file_name_is_no_store():
    with pytest.raises(ContractError, match="SqliteStore"):
        Inbound(echo, store="state.db")


@pytest.mark.parametrize("name", ["Event", "Message", "Sender"])
async def test_a_wire_model_may_have_the_name_of_one_of_the_kernels(name):
    wire = create_model(name, __config__={"extra": "forbid"}, id=(str, ...), text=(str, ...))
    result = await make().run(Chat(ingest=wire.model_validate), {"id": "1", "other": 2})
    assert result.admission.reason == "malformed" and "did you mean" not in result.summary


async def test_a_helper_may_have_a_name_that_is_close_to_a_hooks():
    class Tidy(Chat):
        def review(self, text, info): ...

        def previews(self): ...

        def classifier(self, event):
            return event

        def resolve(self, event):
            return super().resolve(self.classifier(event))

    assert (await make().run(Tidy(), event("1"))).replies == ["@bot hi"]


def test_a_value_without_a_name_shows_the_call_to_write():
    with pytest.raises(ContractError, match=r"by name; write Sender\(id=\.\.\.\)"):
        Sender("ada")
    with pytest.raises(ContractError, match=r"Conversation\(kind=\.\.\., id=\.\.\.\)"):
        Conversation("group")


async def test_the_hint_for_a_field_whose_start_was_left_out_names_that_field():
    chat = Chat(resolve=lambda _: ReplyPlan(to="general", thread_id="t"))
    assert (
        "did you mean 'message_thread_id'" in (await failure(make().run(chat, event("1")))).summary
    )


def test_a_wrong_field_name_gets_its_hint_outside_a_hook_too():
    with pytest.raises(ValueError, match="did you mean 'message_thread_id'") as raised:
        ReplyPlan(to="general", thread_id="SECRET")
    assert "SECRET" not in str(raised.value)


def test_help_fits_a_screen_and_describes_each_field():
    text = pydoc.render_doc(Sender, renderer=pydoc.plaintext)
    assert len(text.splitlines()) < 45 and "is_self: The agent's own account." in text
