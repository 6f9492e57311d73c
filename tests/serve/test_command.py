"""The commands as real processes, against the Telegram simulator on loopback."""

import re
import signal
from textwrap import dedent

import pytest

from channels_demo.serve import Notices
from channels_demo.telegram import TelegramSimulator
from channels_demo.toolkit.hosting import TelegramServer
from tests.serve.support import FAILED, Served, command

AGENT = """
import asyncio, sys

async def agent(context):
    if context.text == "hang":
        print("hanging", file=sys.stderr)
        await asyncio.Event().wait()
    if context.text == "stuck":
        print("hanging", file=sys.stderr)
        await asyncio.to_thread(__import__("threading").Event().wait)
    if context.text == "break":
        raise SystemExit("\\x1b[2Jbroken")
    return "rain " * 1000 + "stops" if context.text == "long" else context.text
"""


@pytest.fixture
async def server():
    async with TelegramServer(TelegramSimulator()) as server:
        yield server


@pytest.fixture
def serve(server, tmp_path):
    def serve(top='[policy]\ndm = "open"', token=server.token):
        (tmp_path / "drizzle.py").write_text(AGENT)
        channel = f'[[channels]]\nplatform = "telegram"\nbase_url = "{server.url}"'
        (tmp_path / "bot.toml").write_text(f"{top}\n{channel}")
        return Served(tmp_path / "bot.toml", TELEGRAM_BOT_TOKEN=token)

    return serve


async def test_stranger_is_paired_while_it_runs_and_sigterm_ends_it(serve, server):
    async with serve("") as bot:
        server.say("eve", "private words", room="dm")
        await bot.logs("reason=pairing_required")
        code = re.search(r"code is (\w+)", server.sim.sent[0].text)[1]
        assert f"pending {code} telegram:{server.sim.person('eve').id} " in await bot.command(
            "pairing", "list"
        )
        assert "Approved" in await bot.command("pairing", "approve", code.lower())
        assert (await server.sent(2))[1].text == Notices().approved
        server.say("eve", "private words", room="dm")
        await bot.logs("reason=direct_message")
        bot.process.terminate()
        assert await bot.ended() == 0
    assert "Revoked" in await bot.command("pairing", "revoke", server.sim.person("eve").id)
    log = "\n".join(bot.lines)
    assert log.count(" outcome ") == 2 and "private" not in log and server.token not in log


async def test_second_signal_stops_at_once_and_the_next_start_goes_on(serve, server):
    async with serve('agent = "drizzle:agent"\ndrain_seconds = 600\npolicy.dm = "open"') as bot:
        server.say("ada", "hang", room="dm")
        await bot.logs("hanging")
        await server.until(lambda: not server.pending)
        bot.process.terminate()
        await bot.logs("draining")
        bot.process.terminate()
        assert await bot.ended() == 0 and "1 events wait" in bot.lines[-1]
    async with serve():
        assert (await server.sent())[0].text == "You said: hang"


async def test_operator_sees_retries_and_dismisses_problems(serve, server):
    async with serve('agent = "drizzle:agent"\npolicy.dm = "open"') as bot:
        server.say("ada", "break", room="dm")
        assert "\\x1b[2J" in await bot.logs("Set aside")
        server.sim.fail("timeout")
        server.say("ada", "in doubt", room="dm")
        await bot.logs("Set aside")
        listing = await bot.command("problems", "list", "--content")
        assert "set-aside 1 telegram:default" in listing and "\n    in doubt\n" in listing
        unknown = re.search(r"unknown-send (\S+)", listing)[1]
        assert "sent again" in await bot.command("problems", "resend", unknown)
        await bot.logs("arrived")
        assert [post.text for post in server.sim.sent] == [FAILED, "in doubt", "in doubt"]
        assert "Dismissed" in await bot.command("problems", "dismiss", 1)
        assert "runs again" in await bot.command("problems", "retry", 2)
        await bot.logs("Reply sent")
        assert "Error: no event 2" in await bot.command("problems", "retry", 2)


async def test_bad_token_ends_it_with_a_message(serve):
    async with serve(token="5000:not-the-right-one") as bot:
        assert await bot.ended() == 2
    assert bot.lines[-1].startswith("Error: telegram:default: Telegram refused the token")
    assert not re.search("Traceback|not-the-right-one", "\n".join(bot.lines))


async def test_second_process_on_the_store_is_refused_and_the_first_goes_on(serve, server):
    async with serve() as first:
        await first.logs("ready")
        async with serve() as second:
            assert await second.ended() == 2
        assert "in use by another process" in second.lines[-1]
        server.say("ada", "hi", room="dm")
        await first.logs("Reply sent")


async def test_defaults_survive_slow_turn_kill_duplicate_long_reply_and_429(serve, server):
    async with serve('agent = "drizzle:agent"\npolicy.dm = "open"') as bot:
        slow = server.say("ada", "hang", room="dm")
        await bot.logs("hanging")
        await server.until(lambda: not server.pending)
        server.sim.fail("rate_limit", after=1, retry_after=1)
        server.say("bob", "long", room="dm")
        await bot.logs("Reply sent")
    async with serve() as bot:
        await server.sent(3)
        server.push([slow.events[0] | {"update_id": slow.events[0]["update_id"] + 100}])
        await bot.logs(f"id={slow.room.id}:{slow.id} admission=drop reason=duplicate")
    first, second, late = (post.text for post in server.sim.sent)
    assert f"{first} {second}" == "rain " * 1000 + "stops" and late == "You said: hang"


async def test_an_agents_stuck_thread_does_not_keep_the_process_alive(serve, server):
    async with serve('agent = "drizzle:agent"\ndrain_seconds = 0\npolicy.dm = "open"') as bot:
        server.say("ada", "stuck", room="dm")
        await bot.logs("hanging")
        bot.process.terminate()
        assert await bot.ended() == 0


async def test_why_explains_a_drop_on_a_stopped_bot_and_sighup_applies_its_change(serve, server):
    async with serve("") as bot:
        server.say("eve", "@bot private words")
        await bot.logs("reason=sender_not_allowed")
        bot.process.terminate()
        assert await bot.ended() == 0
    status, out = await command("why", bot.config, "--sender", "eve", "--room", "general")
    assert status == 0 and "not on the allowlist" in out and "private" not in out
    change = dedent(re.search(r"  1\. .*\n((?:     .*\n|\n)+)", out)[1])

    async with serve("") as bot:
        await bot.logs("ready")
        assert (await command("status", bot.config))[0] == 0
        serve("[policy")
        bot.process.send_signal(signal.SIGHUP)
        await bot.logs("reload failed")
        serve(change)
        bot.process.send_signal(signal.SIGHUP)
        await bot.logs("reloaded")
        server.say("eve", "@bot hi")
        await bot.logs("Reply sent")
    assert (await command("status", bot.config))[0] == 1


async def test_a_sighup_while_the_agent_loads_is_a_reload(serve, tmp_path):
    source = "import os, signal\nos.kill(os.getpid(), signal.SIGHUP)\nagent = str"
    (tmp_path / "slow.py").write_text(source)
    async with serve('agent = "slow:agent"') as bot:
        await bot.logs("reloaded")
        await bot.logs("ready")
