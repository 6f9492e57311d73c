"""The settlement table, and the hooks around a send."""

import asyncio
from contextlib import suppress

import pytest

from channels_demo.toolkit.clock import settle
from kernel import (
    CANCEL,
    Delivered,
    Hooks,
    InboundError,
    Media,
    NotDispatchedError,
    PartialDeliveryError,
    Payload,
)
from tests.kernel.support import Chat, Held, event, failure, make, raising, slowly

HALF = Delivered(content="half", message_ids=["m1"])


async def play(deliver, agent=lambda context: "hello", observe=True, **hooks):
    """The result, and what each listener was told, in order."""
    told = []

    def listener(name):
        return lambda news, info: told.append((name, news))

    chat = Chat(deliver=deliver, observe_message_sent=observe)
    chat.on_delivered, chat.on_error = listener("on_delivered"), listener("on_error")
    inbound = make(agent, hooks=Hooks(**{"message_sent": listener("message_sent")} | hooks))
    with suppress(InboundError):
        await inbound.run(chat, event("1"))
    return chat.finalized[0][0], told


@pytest.mark.parametrize("deferred", [False, True], ids=["deliver", "finalization"])
@pytest.mark.parametrize(
    ("send", "outcome", "message_sent", "last"),
    [
        (lambda: HALF, "sent", [(True, "half", ("m1",))], "on_delivered"),
        (lambda: None, "sent", [(True, "hello", ())], "on_delivered"),
        (lambda: Delivered(visible_reply_sent=False), "suppressed", [], "on_delivered"),
        (raising(NotDispatchedError()), "not_sent", [], "on_error"),
        (raising(PartialDeliveryError(OSError(), HALF)), "partial", [(False, "half", ("m1",))],
         "on_error"),
        (raising(TimeoutError()), "unknown", [(False, "", ())], "on_error"),
    ],
)  # fmt: skip
async def test_every_row_of_the_table(deferred, send, outcome, message_sent, last):
    calls = []

    def deliver(payload, info):
        calls.append(payload)
        return Delivered(finalization=slowly(send)()) if deferred else send()

    result, told = await play(deliver)
    assert [each.outcome for each in result.deliveries] == [outcome] and len(calls) == 1
    assert [(s.success, s.content, s.message_ids) for _, s in told[:-1]] == message_sent
    assert [name for name, _ in told] == ["message_sent"] * len(message_sent) + [last]
    assert bool(result.error) == (last == "on_error")
    assert result.retryable == (outcome == "not_sent")


async def test_message_sent_is_opt_in():
    _, told = await play(lambda *_: HALF, observe=False)
    assert [name for name, _ in told] == ["on_delivered"]


async def test_a_finalization_states_only_what_changed():
    final = slowly(lambda: Delivered(content="whole"))
    result, _ = await play(lambda *_: HALF.replace(finalization=final()))
    assert (result.replies, result.deliveries[0].message_ids) == (["whole"], ("m1",))


async def test_a_finalization_can_be_what_makes_a_reply_visible():
    final = slowly(lambda: HALF)
    result, _ = await play(lambda *_: Delivered(visible_reply_sent=False, finalization=final()))
    assert result.replies == ["half"]


async def test_a_posted_message_is_not_reported_unsent_because_its_finalization_was():
    final = slowly(raising(NotDispatchedError()))
    result, _ = await play(lambda *_: HALF.replace(finalization=final()))
    assert result.deliveries[0].outcome == "partial" and not result.retryable


async def test_a_finalization_holds_up_no_send_reruns_no_hook_and_is_awaited_after_a_failure():
    held, hooked = Held(lambda: None), []

    def agent(context):
        yield Payload(text="one")
        yield Payload(text="two")
        raise OSError

    def deliver(payload, info):
        return Delivered(finalization=held())

    task = asyncio.create_task(play(deliver, agent, message_sending=lambda t, _: hooked.append(t)))
    await settle()
    assert hooked == ["one", "two"] and not task.done()
    held.go.set()
    result, told = await task
    assert hooked == result.replies == ["one", "two"] and len(told) == 4 and result.error


async def test_hooks_chain_with_the_payload_hooks_first():
    result, _ = await play(
        lambda *_: None,
        message_sending=[
            lambda text, _: text + " c",
            lambda *_: None,
            slowly(lambda t, _: t + " d"),
        ],
        reply_payload_sending=[lambda p, _, s=s: p.replace(text=p.text + s) for s in (" a", " b")],
    )
    assert result.replies == ["hello a b c d"]


@pytest.mark.parametrize("chain", ["reply_payload_sending", "message_sending"])
@pytest.mark.parametrize(
    ("hook", "reason", "listener"),
    [
        (lambda *_: CANCEL, "hook_cancelled", "on_delivered"),
        (raising(OSError()), "hook_failed", "on_error"),
        (lambda *_: False, "hook_failed", "on_error"),
    ],
)
async def test_a_hook_that_cancels_or_fails_stops_the_send(chain, hook, reason, listener):
    sent = []
    result, told = await play(lambda *a: sent.append(a), **{chain: hook})
    assert [(each.outcome, each.reason) for each in result.deliveries] == [("suppressed", reason)]
    assert not sent and [name for name, _ in told] == [listener]


async def test_a_failing_listener_changes_no_outcome():
    result, told = await play(lambda *_: None, message_sent=raising(OSError()))
    assert result.replies and result.warnings and told[0][0] == "on_delivered"


@pytest.mark.parametrize(
    ("answer", "hooks", "reason"),
    [
        (" \n", {}, "empty"),
        (" NO_REPLY\n", {}, "no_reply"),
        ("x", {"message_sending": lambda *_: ""}, "empty"),
    ],
)
async def test_empty_and_silent_payloads_are_skipped_with_a_reason(answer, hooks, reason):
    result, told = await play(raising(AssertionError()), lambda context: answer, **hooks)
    assert [(each.outcome, each.reason) for each in result.deliveries] == [("skipped", reason)]
    assert not told


async def test_a_file_is_sent_without_the_silent_word():
    payload = Payload(text="NO_REPLY", media=[Media(path="a.png")])
    result, _ = await play(lambda *_: None, lambda context: payload)
    assert result.deliveries[0].success and result.deliveries[0].payload == payload.replace(text="")


async def test_reply_mode_none_sends_nothing():
    chat, reply = Chat(), {"to": "general", "source_reply_delivery_mode": "none"}
    result = await make().run(chat, event("1", reply=reply))
    assert result.deliveries[0].reason == "reply_mode_none" and not chat.sent


async def test_a_failed_send_ends_the_turn_and_closes_the_agent():
    closed = []

    async def agent(context):
        try:
            yield Payload(text="one")
            yield Payload(text="two")
        finally:
            closed.append(True)

    result = await failure(make(agent).run(Chat(deliver=raising(OSError())), event("1")))
    assert len(result.deliveries) == 1 and closed


async def test_a_send_that_is_cancelled_may_have_arrived_and_is_not_repeated():
    held, inbound = Held(), make()
    task = asyncio.create_task(inbound.run(Chat(deliver=held), event("1")))
    await held.entered.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (await inbound.run(Chat(), event("1"))).admission.reason == "duplicate"


@pytest.mark.parametrize("said", [{"visible_reply_sent": True}, {"content": "hi"}, {"receipt": 1}])
async def test_a_reply_that_deliver_showed_is_not_sent_again_when_its_finalization_fails(said):
    final = slowly(raising(NotDispatchedError()))
    result, _ = await play(lambda *_: Delivered(**said, finalization=final()))
    assert result.deliveries[0].outcome == "partial" and not result.retryable
