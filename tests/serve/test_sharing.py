"""One person, or one slow agent, cannot hurt the others."""

import asyncio
import threading

import pytest

from channels_demo.rig import OPEN
from channels_demo.serve import SimulatedTransport, shares
from channels_demo.toolkit.clock import settle
from kernel import ConfigError
from tests.serve.support import BUSY, FAILED, Stuck, dm, next_result, parrot, said


def crowd(chat, count):
    return [chat.sim.add_person(f"person{number}").name for number in range(count)]


class Counting:
    """An agent that holds every turn until it is let go."""

    def __init__(self):
        self.running, self.go = [], asyncio.Event()

    async def __call__(self, context):
        self.running.append(context.sender.name)
        await self.go.wait()
        return context.text


def blocking(gate):
    def agent(context):
        if context.text == "block":
            gate.wait(30)
        return context.text

    return agent


def blocking_stream(gate):
    def agent(context):
        thread = threading.current_thread()
        yield blocking(gate)(context)
        assert threading.current_thread() is thread

    return agent


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


@pytest.mark.parametrize("make", [blocking, blocking_stream])
async def test_a_plain_agent_that_blocks_freezes_no_other_chat(start, chat, gate, make):
    bot = await start(agent=make(gate))
    dm(chat, "block")
    dm(chat, "quick", who="bob")
    await next_result(bot)
    assert said(chat) == ["quick"]
    gate.set()
    await bot.idle()
    assert said(chat) == ["quick", "block"]


@pytest.mark.parametrize("make", [blocking, blocking_stream])
async def test_turn_seconds_holds_for_a_plain_agent_that_blocks(start, chat, gate, make):
    bot = await start(agent=make(gate), turn_seconds=0.3)
    dm(chat, "block", "next")
    await bot.idle()
    assert said(chat) == [FAILED, "next"]


@pytest.mark.parametrize(("options", "most"), [({}, 64), ({"max_turns": 5}, 5)])
async def test_turns_at_once_are_bounded_and_a_stop_needs_no_slot(start, chat, options, most):
    bot = await start(agent=(agent := Counting()), **options)
    people = crowd(chat, 80)
    for who in people:
        dm(chat, "hi", who=who)
    await settle()
    assert len(agent.running) == most
    dm(chat, "/stop", who=people[-1])
    await next_result(bot, lambda result: result.replies)
    agent.go.set()
    await bot.idle()
    assert said(chat) == ["Stopped."] + ["hi"] * 79


async def test_a_bound_below_one_is_refused(start):
    with pytest.raises(ConfigError, match="max_turns"):
        await start(max_turns=0)


async def test_one_sender_with_many_sessions_leaves_slots_for_others(start):
    chat = SimulatedTransport("slack")
    await start(chat, agent=(agent := Counting()), max_turns=8)
    for _ in range(20):
        chat.say("eve", "@bot hi")  # Each opens a thread, and so a session.
    chat.say("ada", "@bot hi")
    await settle()
    await settle()
    assert len(agent.running) == 3 and agent.running[0] == agent.running[1] != agent.running[2]


@pytest.mark.parametrize("limit", [("MAX_WAITING", 200), ("MAX_WAITING_BYTES", 50_000)])
@pytest.mark.parametrize("flooders", [1, 3])
async def test_a_flood_cannot_fill_the_inbox_and_its_sender_is_told_once(
    start, chat, monkeypatch, outcomes, limit, flooders
):
    monkeypatch.setattr(shares, *limit)
    bot = await start(agent=(agent := Stuck("flood")))
    for who in crowd(chat, flooders):
        dm(chat, *["flood"] * 400, who=who)
    dm(chat, "hello")
    await next_result(bot, lambda result: result.replies)
    assert said(chat) == [BUSY] * flooders + ["hello"]
    agent.go.set()
    await bot.idle()
    refused = sum("reason=queue_full" in line for line in outcomes())
    assert said(chat).count("flood") + refused == 400 * flooders


async def test_two_outside_kills_leave_chats_side_by_side(start, chat):
    chat.clock.jumps = False
    for who in crowd(chat, 20):
        dm(chat, "hi", who=who)
    for _ in range(3):
        bot = await start(agent=(agent := Counting()))
        await settle()
        assert len(agent.running) == 20
        await bot.crash()
    chat.clock.jumps = True
    await (await start(agent=parrot)).idle()
    assert said(chat) == ["hi"] * 20


async def test_a_turn_that_only_waits_out_a_rate_limit_holds_no_slot(start, chat):
    chat.clock.jumps = False
    chat.sim.fail("rate_limit", retry_after=20)
    bot = await start(agent=parrot, max_turns=1)
    dm(chat, "throttled")
    while not any(call.method == "sendMessage" for call in chat.sim.calls):  # noqa: ASYNC110
        await asyncio.sleep(0)  # The 429 must go to this turn, however slowly its thread starts.
    dm(chat, "other", who="bob")
    await next_result(bot)
    assert said(chat) == ["other"]


@pytest.mark.parametrize("text", ["flood", "/stop"])
async def test_neither_bursts_nor_stops_get_a_sender_past_their_share(
    start, chat, monkeypatch, text
):
    monkeypatch.setattr(shares, "MAX_WAITING", 1000)
    chat.sim.fail("rate_limit", retry_after=600)
    chat.clock.jumps = False
    bot = await start(agent=Stuck("flood"), policy=OPEN.replace(debounce=1))
    dm(chat, *[text] * 1500, who="eve")
    dm(chat, "hello")
    await chat.caught_up.wait()
    answered = next_result(bot, lambda result: result.replies == ["hello"])
    await settle()
    chat.sim._script.clear()
    chat.clock.advance(1)
    assert (await answered).facts.sender.name == "Ada"
