"""The Pacer: rate limits and retries."""

import asyncio
from functools import partial

import pytest

from channels_demo.toolkit.clock import START, SimClock, settle
from kernel import (
    DeliveryInfo,
    NotDispatchedError,
    Pacer,
    Part,
    PartialDeliveryError,
    RateLimitedError,
    build_context,
)
from tests.kernel.support import Chat, event, facts, make


class Platform:
    """Answers its calls as scripted, None for success, and notes when each was made."""

    def __init__(self, *script):
        self.script, self.calls, self.clock, self.pacer = iter(script), [], SimClock(), Pacer()

    async def call(self, text):
        self.calls.append((text, self.clock.now() - START))
        if error := next(self.script, None):
            raise error
        return f"id-{text}"

    def info(self, room="general"):
        return DeliveryInfo(build_context(facts(room=room)), self.clock, "turn")

    def send(self, texts, room="general", idempotent=False):
        parts = [Part(text, partial(self.call, text), idempotent) for text in texts]
        return self.pacer.send(parts, self.info(room))


async def test_it_waits_as_told_and_resumes_at_the_part_that_failed():
    platform = Platform(None, RateLimitedError(37))
    delivered = await platform.send("abc")
    assert platform.calls == [("a", 0), ("b", 0), ("b", 37), ("c", 37)]
    assert delivered.message_ids == ("id-a", "id-b", "id-c") and delivered.content == "a\nb\nc"


async def test_one_cool_down_holds_sends_and_edits_in_one_conversation_only():
    platform = Platform(RateLimitedError(25))
    edit = platform.pacer.attempt(partial(platform.call, "edit"), platform.info())
    await asyncio.gather(platform.send("a"), edit, platform.send("b", room="random"))
    assert platform.calls == [("a", 0), ("b", 0), ("a", 25), ("edit", 25)]


@pytest.mark.parametrize(
    ("error", "idempotent", "times"),
    [
        (RateLimitedError(100), False, list(range(0, 1000, 100))),
        (RateLimitedError(3600), False, [0]),
        (NotDispatchedError(), True, [0]),
        (TimeoutError(), False, [0]),
        (TimeoutError(), True, [0, 1, 3, 7, 15]),
    ],
)
async def test_retries_are_bounded_and_never_blind(error, idempotent, times):
    platform = Platform(*[error] * 10)
    with pytest.raises(type(error)):
        await platform.send("a", idempotent=idempotent)
    assert [time for _, time in platform.calls] == times


async def test_a_refusal_after_a_timeout_does_not_make_the_send_safe_to_repeat():
    with pytest.raises(TimeoutError):
        await Platform(TimeoutError(), NotDispatchedError()).send("a", idempotent=True)


async def test_a_later_failure_says_which_parts_are_visible():
    platform = Platform(None, NotDispatchedError())
    with pytest.raises(PartialDeliveryError) as caught:
        await platform.send("abc")
    assert caught.value.delivered.message_ids == ("id-a",) and len(platform.calls) == 2


@pytest.mark.parametrize(("limited", "retryable"), [("a", True), ("b", False)])
async def test_cancelled_while_it_waits_a_run_is_safe_to_repeat_if_nothing_went_out(
    limited, retryable
):
    async def post(text):
        if text == limited:
            raise RateLimitedError(30)

    def deliver(payload, info):
        return Pacer().send([Part(text, partial(post, text)) for text in "ab"], info)

    chat = Chat(deliver=deliver)
    run = asyncio.create_task(make(clock=SimClock(jumps=False)).run(chat, event("1")))
    await settle()
    run.cancel()
    await asyncio.wait([run])
    assert chat.finalized[0][0].retryable is retryable
