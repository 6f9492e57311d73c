import asyncio
import logging
import os
import stat

import pytest

from channels_demo.replay import open_recording, replay
from channels_demo.rig import OPEN
from channels_demo.serve import Bot, SimulatedTransport, operator, start_bot
from channels_demo.serve.chores import prune_downloads
from channels_demo.serve.log import keep_secret
from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.transport import FatalError
from kernel import ConfigError, Override, Policy, SqliteStore, StoreError
from kernel.extras.pairing import Pairing
from tests.serve.support import Stuck, dm, next_result, parrot, said


class Flaky(SimulatedTransport):
    """Refuses as many connections as `errors` has."""

    def __init__(self, platform, *errors):
        super().__init__(platform)
        self.errors, self.attempts = list(errors), []

    async def connect(self):
        self.attempts.append(self.clock.now())
        if self.errors:
            raise self.errors.pop(0)
        return await super().connect()


async def test_reconnects_back_off_with_jitter_and_start_afresh_after_a_steady_spell(start):
    chat = Flaky("telegram", *[OSError("no route")] * 8)
    bot = await start(chat)
    dm(chat, "hi")
    await bot.idle()
    waits = [b - a for a, b in zip(chat.attempts, chat.attempts[1:], strict=False)]
    ceilings = [1, 2, 4, 8, 16, 32, 60, 60]
    assert all(top / 2 <= wait < top for wait, top in zip(waits, ceilings, strict=True))

    chat.clock.advance(100)
    dm(chat, "still there?")
    await bot.idle()
    assert bot.health["telegram:default"] == (True, cut := chat.clock.now(), None)
    chat.disconnect()
    dm(chat, "and now?")
    await bot.idle()
    assert chat.attempts[-1] - cut <= 1 and len(said(chat)) == 3


async def test_channel_that_is_down_holds_up_no_other(start, chat):
    down = Flaky("slack", OSError("no route"))
    chat.clock.jumps = False
    bot = await start(chat, down)
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == ["You said: hi"]
    assert repr(bot) == "<Bot telegram:default listening, slack:default down (OSError: no route)>"


async def test_bad_token_fails_the_start_and_frees_the_store(start, chat):
    with pytest.raises(FatalError, match="slack:default: the token was refused"):
        await start(chat, Flaky("slack", FatalError("the token was refused")))
    assert (await start()).running


async def test_token_revoked_later_stops_the_bot(start, chat):
    bot = await start()
    chat.disconnect(FatalError("the token was revoked"))
    with pytest.raises(FatalError):
        await bot.wait()
    assert repr(bot) == "<Bot stopped: telegram:default: the token was revoked>"


async def test_second_bot_on_one_store_is_refused(start):
    await start()
    with pytest.raises(StoreError, match="in use"):
        await start(SimulatedTransport("slack"))


def test_one_account_twice_is_refused(chat):
    with pytest.raises(ConfigError, match="telegram:default is there twice"):
        Bot(chat, SimulatedTransport("telegram"))


async def test_two_accounts_share_neither_dedupe_nor_sessions(start, chat):
    other = SimulatedTransport("telegram", account="work")
    bot = await start(chat, other)
    dm(chat, "hi"), dm(other, "hi")
    await bot.idle()
    assert len({result.session_key for result in bot.results if result.replies}) == 2


async def test_stop_lets_turns_finish_and_takes_nothing_new(start, chat):
    bot = await start(agent=(agent := Stuck()))
    dm(chat, 1, 2)
    await agent.reached.wait()
    stopping = asyncio.create_task(bot.stop())
    while bot.health["telegram:default"].listening:  # noqa: ASYNC110
        await asyncio.sleep(0)
    dm(chat, 3)
    agent.go.set()
    await stopping
    assert said(chat) == ["1", "2"] and len(chat.pending) == 1


async def test_stop_does_not_wait_for_a_retry(start, chat, caplog):
    chat.clock.jumps = False
    bot = await start(agent=lambda context: context.text[5], drain_seconds=3600)
    dm(chat, 1, 2)
    await chat.caught_up.wait()
    await bot.stop()
    assert "stopped; 2 events wait for the next start" in caplog.messages
    await (await start(agent=parrot)).idle()
    assert said(chat) == ["1", "2"]


@pytest.mark.parametrize(
    ("policy", "direct", "welcome"),
    [
        (Policy(), True, True),
        (Policy(dm="allowlist"), True, False),
        (Policy(dm="disabled", allow_from=["7"]), True, False),
        (Policy(), False, False),
        (Policy(allow_from=["telegram:7"]), False, True),
        (Policy(groups="open", conversations={"R": Override(groups="disabled")}), False, False),
    ],
)
async def test_invites_follow_the_policy(start, policy, direct, welcome):
    answer = asyncio.get_running_loop().create_future()

    class Inviting(SimulatedTransport):
        async def listen(self, intake):
            answer.set_result(await intake.welcomes("7", "R", direct=direct))
            await super().listen(intake)

    await start(Inviting("telegram"), policy=policy)
    assert await answer is welcome


async def test_pairing_is_approved_and_revoked_while_the_bot_runs(start, chat):
    bot = await start(policy=Policy(), agent=parrot)

    async def reason():
        dm(chat, "hi", who="eve")
        await bot.idle()
        return bot.results[-1].admission.reason

    assert await reason() == "pairing_required"
    async with SqliteStore(bot.path, guest=True) as store:
        (request,) = await Pairing(store, chat.clock).pending()
        assert request.code in said(chat)[0]
        await Pairing(store, chat.clock).approve(request.code)
        assert await reason() == "direct_message"
        await operator.revoke(store, request.sender_id)
        assert await reason() == "pairing_required"


async def test_results_are_bounded_and_a_broken_subscriber_harms_nothing(start, chat):
    bot, seen = await start(keep=2), []
    bot.subscribe(lambda result: 1 / 0)
    leave = bot.subscribe(seen.append)
    dm(chat, 1, 2, 3)
    await bot.idle()
    leave()
    dm(chat, 4)
    await next_result(bot)
    assert len(seen) == 3 and [result.context.text for result in bot.results] == ["3", "4"]


async def test_running_the_cell_again_replaces_the_bot(chat, tmp_path):
    class Shouting(TelegramAdapter):
        async def deliver(self, payload, info):
            return await super().deliver(payload.replace(text=payload.text.upper()), info)

    options = {"store": tmp_path / "state.db", "policy": OPEN}
    first = await start_bot(chat, **options)
    with pytest.raises(ConfigError, match="did you mean 'agent'"):
        await start_bot(chat, agnet=parrot, **options)
    assert first.running
    second = await start_bot(chat, adapter=Shouting, agent=parrot, **options)
    dm(chat, "hi")
    await second.idle()
    await second.stop()
    assert said(chat) == ["HI"] and not first.running and not first.results


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix", "irc"])
async def test_recording_is_private_and_replays_to_the_same_outcomes(start, tmp_path, platform):
    chat, path = SimulatedTransport(platform), tmp_path / "traffic.jsonl"
    bot = await start(chat, record=path)
    chat.say("bob", "lunch?")
    chat.say("ada", "@bot hello")
    await bot.idle()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and '"token"' not in path.read_text()
    recording = open_recording([path], platform)
    cast = recording.cast(chat.sim.bot.id, "bot")
    reasons = [row.as_json()["reason"] async for row in replay(recording, cast, policy=OPEN)]
    assert sorted(reasons) == sorted(result.admission.reason for result in bot.results)


async def test_log_holds_no_message_even_if_an_error_quotes_it(start, chat, caplog):
    bot = await start(agent=lambda context: int(context.text))
    dm(chat, "my private words")
    await bot.idle()
    assert "ValueError" in caplog.text and "private" not in caplog.text


def test_no_logger_can_print_a_token(caplog):
    keep_secret("123:hunter-two")
    sdk = logging.getLogger("some.sdk")
    sdk.warning("GET %s", "/bot123%3Ahunter-two/getMe")
    sdk.error("failed", exc_info=OSError("cannot reach /bot123:hunter-two"))
    assert caplog.text.count("/bot***") == 2 and "hunter" not in caplog.text


async def test_downloads_are_private_and_old_ones_go(start, tmp_path):
    await start()
    folder = tmp_path / "state.db-downloads"
    for name in ("old", "new"):
        (folder / name).touch()
    os.utime(folder / "old", (0, 0))
    prune_downloads(folder)
    assert [path.name for path in folder.iterdir()] == ["new"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


async def test_each_simulator_brings_a_store_that_outlives_its_bots():
    for chat in (SimulatedTransport("telegram"), SimulatedTransport("telegram")):
        bot = await start_bot(chat, policy=OPEN, agent=(agent := Stuck()))
        dm(chat, "hi")
        await agent.reached.wait()
        await bot.crash()
        await (bot := await start_bot(chat, policy=OPEN, agent=parrot)).idle()
        await bot.stop()
        assert said(chat) == ["hi"]
