"""A tool that requires approval, in a whole bot on a real transport."""

import asyncio

import pytest

from channels_demo.llm import LlmAgent
from kernel import Policy
from tests.live.support import PATIENCE
from tests.test_llm_tools import Ops

pytestmark = pytest.mark.live


@pytest.fixture(params=["slack", "telegram"])
def server(request, slack, telegram):
    return slack if request.param == "slack" else telegram


async def ask(server):
    server.say("ada", "@bot drop")
    return (await server.sent(2))[1]


async def press(server, bot, who, offer):
    """The reason that the press got."""
    outcomes = asyncio.Queue()
    unsubscribe = bot.subscribe(outcomes.put_nowait)
    server.push(server.sim.choose(who, offer, "Approve"))
    async with asyncio.timeout(PATIENCE):
        result = await outcomes.get()
        while not (result.resolved and result.resolved.message.pressed):
            result = await outcomes.get()
    unsubscribe()
    return result.admission.reason


async def test_a_tool_is_approved_across_a_restart_and_runs_once(server, start):
    ops = Ops()
    bot = await start(server.table, agent=LlmAgent(ops.agent))
    offer = await ask(server)
    await bot.idle()
    await bot.crash()
    approve = offer.buttons["Approve"]
    assert ops.dropped == []

    bot = await start(server.table, agent=LlmAgent(ops.agent))
    assert await press(server, bot, "ada", offer) == "choice"
    assert server.sim.sent[-1].text == "Result: dropped prod"
    assert not offer.buttons and "✓ Approve" in offer.text
    await bot.crash()

    bot = await start(server.table, agent=LlmAgent(ops.agent))
    offer.buttons = {"Approve": approve}  # As a client shows it that has missed the edit.
    assert await press(server, bot, "ada", offer) == "already_chosen"
    assert ops.dropped == ["prod"] and len(server.sim.sent) == 3


async def test_a_crash_inside_the_tool_does_not_run_it_again(server, start):
    ops = Ops()
    is_running = asyncio.Event()

    async def hang():
        is_running.set()
        await asyncio.Future()

    ops.on_drop = hang
    bot = await start(server.table, agent=LlmAgent(ops.agent))
    server.push(server.sim.choose("ada", await ask(server), "Approve"))
    await asyncio.wait_for(is_running.wait(), PATIENCE)
    await bot.crash()

    await start(server.table, agent=LlmAgent(ops.agent))
    assert "may or may not have taken effect" in (await server.sent(3))[-1].text
    assert ops.dropped == ["prod"]


async def test_a_strangers_and_a_bystanders_press_do_nothing(server, start):
    ops = Ops()
    members = [server.sim.person(name).id for name in ("ada", "bob")]
    policy = Policy(allow_from=members)
    bot = await start(server.table, agent=LlmAgent(ops.agent), policy=policy)
    offer = await ask(server)
    assert await press(server, bot, "eve", offer) == "sender_not_allowed"
    assert await press(server, bot, "bob", offer) == "not_asked"
    assert ops.dropped == [] and offer.buttons and len(server.sim.sent) == 2
    assert await press(server, bot, "ada", offer) == "choice"
    assert ops.dropped == ["prod"]
