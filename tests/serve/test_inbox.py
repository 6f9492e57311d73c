import asyncio
import json
import random
from collections import Counter

import pytest

from channels_demo.platforms import PLATFORMS
from channels_demo.serve import SimulatedTransport, job, operator, retries, shares
from channels_demo.serve.payloads import to_payload
from channels_demo.serve.tables import INBOX, SET_ASIDE, Stored
from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.clock import settle
from kernel import Payload, SqliteStore
from kernel.delivery.outbox import UNKNOWN_SENDS
from tests.serve.support import FAILED, FullDisk, Stuck, dm, next_result, parrot, said


async def set_aside(bot):
    return [event for _, event in await bot.inbound.store.items(SET_ASIDE)]


def failing(times, *texts):
    tries = Counter()

    def agent(context):
        tries[context.text] += 1
        if context.text in texts and tries[context.text] <= times:
            raise RuntimeError("the model is away")
        return context.text

    return agent


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_every_event_gets_one_outcome_and_leaves_the_inbox(start, outcomes, platform):
    chat = SimulatedTransport(platform)
    bot = await start(chat, agent=parrot)
    chat.say("bob", "lunch?")
    chat.say("ada", "@bot hello")
    await bot.idle()
    assert len(said(chat)) == 1 and said(chat)[0].endswith("hello")
    assert len(outcomes()) == len(bot.results) == chat.acknowledged
    assert await bot.inbound.store.items(INBOX) == []


async def test_unfinished_events_run_after_a_crash_in_order_before_newer_ones(start, chat):
    bot = await start(agent=(agent := Stuck("2")))
    dm(chat, 1, 2, 3)
    await agent.reached.wait()
    await bot.crash()
    assert not chat.pending
    dm(chat, 4)
    await (await start(agent=parrot)).idle()
    assert said(chat) == ["1", "2", "3", "4"]


async def test_redelivery_after_a_restart_is_not_answered_again(start, chat):
    bot = await start()
    (post,) = dm(chat, "hi")
    await bot.idle()
    await bot.crash()
    chat.push(*post.events)
    await (bot := await start()).idle()
    assert [result.admission.reason for result in bot.results] == ["duplicate"]


async def test_retry_backs_off_and_is_not_overtaken(start, chat, outcomes):
    began = chat.clock.now()
    bot = await start(agent=failing(2, "1"))
    dm(chat, 1, 2, 3)
    await bot.idle()
    assert said(chat) == ["1", "2", "3"]
    assert chat.clock.now() - began == 1 + 2
    assert len(outcomes()) == 3


async def test_other_sessions_go_on_while_one_waits_for_a_retry(start, chat):
    chat.clock.jumps = False
    bot = await start(agent=failing(1, "1"))
    dm(chat, 1, 2)
    dm(chat, "other", who="bob")
    await next_result(bot)
    assert said(chat) == ["other"]


async def test_backlog_past_the_kernels_queue_is_neither_lost_nor_reordered(start, chat, outcomes):
    texts = [str(number) for number in range(260)]
    dm(chat, *texts)
    bot = await start(agent=failing(2, "7", "101", "200"))
    await bot.idle()
    assert said(chat) == texts
    assert len(outcomes()) == len(texts)


async def test_full_inbox_leaves_events_with_the_platform(start, chat, monkeypatch):
    monkeypatch.setattr(shares, "MAX_WAITING", 2)
    bot = await start(agent=(agent := Stuck()))
    dm(chat, 1, 2)
    await chat.caught_up.wait()
    dm(chat, 3)
    await agent.reached.wait()
    assert len(await bot.inbound.store.items(INBOX)) == 2 and len(chat.pending) == 1
    agent.go.set()
    await bot.idle()
    assert said(chat) == ["1", "2", "3"]


async def test_event_that_keeps_failing_is_set_aside_and_can_be_retried(start, chat, outcomes):
    bot = await start(agent=failing(retries.MAX_FAILURES, "1"))
    dm(chat, 1, 2)
    await bot.idle()
    (event,) = await set_aside(bot)
    assert said(chat) == [FAILED, "2"] and event.error == "RuntimeError: the model is away"
    assert ["Set aside" in line for line in outcomes()] == [True, False]

    async with SqliteStore(bot.path, guest=True) as store:
        await operator.retry(store, event.key)
    answered = next_result(bot)
    chat.clock.advance(2)
    await answered
    assert said(chat) == [FAILED, "2", "1"] and await set_aside(bot) == []


async def test_send_in_doubt_is_set_aside_at_once_and_not_repeated(start, chat):
    bot = await start(agent=parrot)
    chat.sim.fail("timeout")
    dm(chat, 1, 2)
    await bot.idle()
    assert said(chat) == ["1", "2"]
    assert [event.failures for event in await set_aside(bot)] == [0]


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError(), BaseException()])
async def test_agent_that_exits_stops_only_its_own_event(start, chat, error):
    def agent(context):
        if context.text == "1":
            raise error
        return context.text

    bot = await start(agent=agent)
    dm(chat, 1, 2)
    await bot.idle()
    assert said(chat) == [FAILED, "2"] and len(await set_aside(bot)) == 1


async def test_album_is_still_one_turn_when_it_is_retried(start, chat):
    sizes = []

    def agent(context):
        sizes.append(len(context.media))
        return 1 / (len(sizes) - 1) and "nice"

    bot = await start(agent=agent)
    chat.say("ada", "look", room="dm", attach=["a.png", "b.png", "c.png"])
    await bot.idle()
    assert sizes == [3, 3] and said(chat) == ["nice"]


@pytest.mark.parametrize("stage", ["agent", "adapter"])
async def test_event_that_kills_the_process_is_set_aside_alone(start, chat, stage):
    killed = asyncio.Queue()

    async def kill(text):
        if text == "poison":
            killed.put_nowait(None)
            await asyncio.Event().wait()

    class Adapter(TelegramAdapter):
        async def preflight(self, event):
            await kill(event.raw_text if stage == "adapter" else "")

    async def agent(context):
        await kill(context.text)
        return context.text

    chat.adapter_class = Adapter
    dm(chat, "poison", "behind")
    dm(chat, "beside", who="bob")
    for _ in range(10):
        bot = await start(agent=agent)
        waits = [asyncio.create_task(killed.get()), asyncio.create_task(bot.idle())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if waits[0].cancel():
            break
        waits[1].cancel()
        await settle()  # A send that is in flight at a crash would be left in doubt.
        await bot.crash()
    (event,) = await set_aside(bot)
    assert "poison" in event.payload and "the process died" in event.error
    assert sorted(said(chat)) == [FAILED] * (stage == "agent") + ["behind", "beside"]


async def test_slow_events_that_sit_through_fifty_kills_are_not_blamed(start, chat):
    async def slow(context):
        await chat.clock.sleep(10)
        return context.text

    chat.clock.jumps, chance = False, random.Random(0)
    dm(chat, 1, 2, 3)
    for _ in range(50):
        bot = await start(agent=slow)
        for _ in range(chance.randrange(12)):
            chat.clock.advance(0.5)
            await settle()
        await bot.crash()
    chat.clock.jumps = True
    await (bot := await start(agent=slow)).idle()
    assert said(chat) == ["1", "2", "3"] and await set_aside(bot) == []


async def test_clean_stops_are_not_held_against_an_event(start, chat):
    dm(chat, 1)
    for _ in range(job.MAX_DEATHS + 1):
        bot = await start(agent=(agent := Stuck()), drain_seconds=0)
        await agent.reached.wait()
        await bot.stop()
    await (await start(agent=parrot)).idle()
    assert said(chat) == ["1"]


async def test_store_that_cannot_write_acknowledges_nothing(start, chat):
    bot = await start(agent=parrot)
    dm(chat, 1)
    await bot.idle()
    disk = FullDisk(bot)
    dm(chat, 2)
    await disk.refuses(4)
    assert len(chat.pending) == 1 and "disk is full" in bot.health["telegram:default"].error
    disk.free()
    await bot.idle()
    assert said(chat) == ["1", "2"]


async def test_store_outage_sets_no_acknowledged_event_aside(start, chat):
    bot = await start(agent=(agent := Stuck("1")))
    dm(chat, 1, 2, 3)
    await agent.reached.wait()
    disk = FullDisk(bot)
    agent.go.set()
    await disk.refuses(100)
    disk.free()
    await bot.idle()
    assert said(chat) == ["1", "2", "3"] and await set_aside(bot) == []


async def test_adapter_state_survives_a_crash(start):
    chat = SimulatedTransport("matrix")
    bot = await start(chat)
    dm(chat, "hi")
    await bot.idle()
    learnt = (await chat.connect()).state
    await bot.crash()
    await start(chat)
    restored = (await chat.connect()).state
    assert learnt.rooms and restored == learnt and restored is not learnt


async def test_odd_events_get_an_outcome_and_block_nothing(start, chat):
    deep = {}
    for _ in range(5000):
        deep = {"a": deep}
    bot = await start(agent=parrot)
    chat.push("not json", {"update_id": 1, "message": {"text": "\ud800"}}, deep)
    dm(chat, "hi")
    await bot.idle()
    assert [result.admission.kind for result in bot.results].count("drop") == 3
    assert said(chat) == ["hi"]


def test_credentials_are_left_out_of_a_payload():
    event = {"token": "a", "payload": {"response_url": "b", "text": "my token"}}
    assert json.loads(to_payload(event, {"token", "response_url"})) == {
        "payload": {"text": "my token"}
    }


async def hang_in_a_stream(context):
    yield Payload(text=await Stuck("1")(context))


@pytest.mark.parametrize("agent", [Stuck("1"), hang_in_a_stream])
async def test_agent_that_hangs_is_set_aside_and_frees_its_session(start, chat, agent):
    bot = await start(agent=agent, turn_seconds=0.05)
    dm(chat, 1, 2)
    await bot.idle()
    (event,) = await set_aside(bot)
    assert (
        said(chat) == [FAILED, "2"] and "raise turn_seconds" in event.error and event.failures == 1
    )


async def test_wait_that_the_platform_orders_is_not_the_agents_time(start, chat):
    async def agent(context):
        for text in ("one", "two"):
            await asyncio.sleep(0)
            yield Payload(text=text)

    # The budget is counted in real seconds, so the wait has to take some.
    chat.clock.jumps = False
    sleep = chat.clock.sleep

    async def slow_sleep(seconds):
        asyncio.get_running_loop().call_later(seconds / 10, chat.clock.advance, seconds)
        await sleep(seconds)

    chat.clock.sleep = slow_sleep
    chat.sim.fail("rate_limit", retry_after=10)
    bot = await start(agent=agent, turn_seconds=0.5)
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == ["one", "two"]


@pytest.mark.parametrize("platform", ["slack", "telegram"])
async def test_unknown_send_is_resent_to_the_same_thread_with_the_same_words(start, platform):
    chat = SimulatedTransport(platform)
    bot = await start(chat, agent=lambda context: "`a *b* c`")
    chat.sim.fail("timeout")
    chat.say("ada", "@bot hi", thread="launch")
    await bot.idle()
    ((key, _),) = await bot.inbound.store.items(UNKNOWN_SENDS)
    await operator.resend(bot.inbound.store, key)
    await bot._chores.resend()
    await bot._chores.resend()
    first, again = chat.sim.sent
    assert again.thread is first.thread is not None and again.text == first.text
    assert await bot.inbound.store.items(UNKNOWN_SENDS) == []


async def test_suspect_whose_session_is_not_known_yet_is_not_overtaken(start, chat, tmp_path):
    (event,) = chat.sim.say("ada", "1", room="dm").events
    async with SqliteStore(tmp_path / "state.db") as store:
        await store.put(INBOX, "1", Stored(1, "telegram:default", to_payload(event), 0, deaths=3))
    chat.clock.jumps = False
    bot = await start(agent=parrot)
    dm(chat, 2)
    chat.say("bob", "no mention, so it waits for nobody")
    await next_result(bot)
    await settle()
    chat.clock.advance(2)
    await bot.idle()
    assert said(chat) == ["1", "2"]


async def test_the_kernels_log_is_the_users_and_finalize_runs_once_for_a_retried_event(start, chat):
    finalized, logged = [], []

    class Adapter(TelegramAdapter):
        def finalize(self, result):
            finalized.append(result.replies)

    chat.adapter_class = Adapter
    bot = await start(agent=failing(1, "1"))
    bot.inbound.log = logged.append
    dm(chat, 1, 2)
    await bot.idle()
    assert finalized == [["1"], ["2"]]
    assert [each.event for each in logged if each.stage == "dispatch"] == ["failed", "done", "done"]
