"""The commands as real processes, against the Telegram simulator on loopback."""

import re

import pytest

from channels_demo.telegram import TelegramSimulator
from channels_demo.toolkit.hosting import TelegramServer
from tests.serve.support import Served

AGENT = """
import asyncio, sys

async def agent(context):
    if context.text == "hang":
        print("hanging", file=sys.stderr)
        await asyncio.Event().wait()
    if context.text == "break":
        raise SystemExit("\\x1b[2Jbroken")
    return context.text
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
        assert f"pending {code} telegram:default:" in await bot.command("pairing", "list")
        assert "Approved" in await bot.command("pairing", "approve", code.lower())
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
        assert "Dismissed" in await bot.command("problems", "dismiss", unknown)
        assert "runs again" in await bot.command("problems", "retry", 2)
        await bot.logs("Reply sent")
        assert "Error: no event 2" in await bot.command("problems", "retry", 2)


async def test_bad_token_ends_it_with_a_message(serve):
    async with serve(token="5000:not-the-right-one") as bot:
        assert await bot.ended() == 2
    assert bot.lines[-1].startswith("Error: telegram:default: Telegram refused the token")
    assert not re.search("Traceback|not-the-right-one", "\n".join(bot.lines))
