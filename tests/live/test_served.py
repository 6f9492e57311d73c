"""Whole bots on the real Slack and Telegram transports, against the simulators behind HTTP."""

import asyncio
import logging
import traceback
from pathlib import Path

import pytest

from channels_demo.toolkit.transport import FatalError
from kernel import Media, NotDispatchedError, Payload
from tests.live.support import (
    PATIENCE,
    Intake,
    Stuck,
    background,
    free_port,
    listening,
    notebook_class,
    outcome,
)

pytestmark = pytest.mark.live


@pytest.fixture(params=["telegram", "slack socket", "slack events"])
async def server(request, slack, telegram):
    if request.param == "slack events":
        slack.table |= {"mode": "events", "port": (port := free_port())}
        async with background(slack.post_to(f"http://127.0.0.1:{port}/slack/events")):
            yield slack
    else:
        yield telegram if request.param == "telegram" else slack


def texts(posts):
    return [post.text for post in posts]


async def test_a_mention_a_follow_up_and_a_dm_are_each_answered_once(server, start):
    bot = await start(server.table)
    server.say("ada", "@bot rain?", thread="launch")
    (answer,) = await server.sent(1)
    server.say("bob", "123", thread="launch", reply_to=answer)
    await server.sent(2)
    server.say("ada", "hi", room="dm")
    await outcome(bot, "hi")
    await server.until(lambda: not server.pending)
    await bot.idle()
    assert texts(server.sim.sent) == ["You said: rain?", "You said: 123", "You said: hi"]
    assert [post.thread and post.thread.text for post in server.sim.sent] == [*["launch"] * 2, None]


async def test_the_notebooks_adapter_runs_unchanged(server, start):
    built = {"slack": ("04-slack", "MySlack"), "telegram": ("05-telegram", "MyTelegramAdapter")}
    adapter = notebook_class(*built[server.sim.platform])
    bot = await start(server.table | {"adapter": adapter, "account": "work"})
    server.say("ada", "@bot rain?", thread="launch")
    assert ":work:" in (await outcome(bot, "rain?")).session_key
    assert [(post.text, post.thread.text) for post in server.sim.sent] == [
        ("You said: rain?", "launch")
    ]


async def test_a_long_reply_waits_out_a_429_and_resumes(server, start):
    forecast = "\n".join(f"Hour {hour}: 🌧 rain & wind, easing later." for hour in range(300))
    bot = await start(server.table, agent=lambda context: forecast)
    server.sim.fail("rate_limit", after=1, retry_after=1)
    server.say("ada", "forecast?", room="dm")
    await outcome(bot, "forecast?")
    assert "\n".join(texts(server.sim.sent)) == forecast
    assert sum(not call.response["ok"] for call in server.sim.calls) == 1


async def test_a_streamed_reply_grows_in_one_message(server, start):
    async def agent(context):
        yield "Light rain until noon, says the radar, "
        await server.sent(1)
        yield "and then sun."

    bot = await start(server.table, agent=agent)
    server.say("ada", "today?", room="dm")
    await outcome(bot, "today?")
    (post,) = server.sim.sent
    assert post.edits and post.text.endswith("radar, and then sun.")


async def test_an_attachment_is_downloaded_and_one_is_uploaded(server, start):
    server.contents["radar.pdf"] = data = bytes(range(256)) * 40
    bot = await start(
        server.table, agent=lambda context: Payload(media=[Media(path=context.media[0].path)])
    )
    server.say("ada", "look", room="dm", attach="radar.pdf")
    name = Path((await outcome(bot, "look")).context.media[0].path).name
    assert server.sim.sent[0].files[0].name == name != "radar.pdf"
    assert server.contents[name] == data


async def test_a_file_over_the_cap_costs_no_message(server, start):
    server.contents["radar.png"] = bytes(2000)
    bot = await start(server.table | {"max_download_mib": 0.001})
    server.say("ada", "look", room="dm", attach="radar.png")
    result = await outcome(bot, "look")
    assert result.context.media[0].path is None and "over the limit" in result.warnings[0]
    assert texts(server.sim.sent) == ["You said: look <media:image>"]


async def test_a_restart_loses_nothing_and_repeats_nothing(server, start):
    bot, stuck = await start(server.table), Stuck()
    done = server.say("ada", "one", room="dm")
    await outcome(bot, "one")
    bot.inbound.agent = stuck
    server.say("ada", "two", room="dm")
    await asyncio.wait_for(stuck.asked.wait(), PATIENCE)
    await server.until(lambda: not server.pending)  # A slow turn holds up no acknowledgement.
    await bot.crash()
    server.push(done.events)
    server.say("ada", "three", room="dm")
    await outcome(await start(server.table), "three")
    assert texts(server.sim.sent) == ["You said: one", "You said: two", "You said: three"]


async def test_what_could_not_be_stored_is_not_acknowledged(server, transport):
    class Failing(Intake):
        async def accept(self, events, cursor=None):
            await super().accept(events)
            if events:
                raise OSError("the disk is full")

    async with listening(transport(server.table), failing := Failing()):
        server.say("ada", "hi", room="dm")
        first = await failing.offered()
    async with listening(transport(server.table), working := Intake()):
        assert await working.offered() == first
        await server.until(lambda: not server.pending)


async def test_a_send_that_may_have_arrived_is_not_repeated(server, start):
    bot = await start(server.table)
    server.sim.fail("timeout")
    server.say("ada", "hi", room="dm")
    assert (await outcome(bot, "hi")).deliveries[0].outcome == "unknown"
    assert len(server.sim.sent) == 1


async def test_only_a_request_that_never_left_is_not_dispatched(server, transport):
    with pytest.raises(NotDispatchedError):
        await transport(server.table, base_url=f"http://127.0.0.1:{free_port()}").call("any", {})


async def test_a_bad_token_fails_at_once(server, start, monkeypatch):
    monkeypatch.setenv(f"{server.sim.platform.upper()}_BOT_TOKEN", "1:wrong")
    with pytest.raises(FatalError, match=r"refused the token in \w+_BOT_TOKEN"):
        await start(server.table)


async def test_no_token_is_in_a_log_an_error_or_a_repr(server, transport, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    server.token = "7:short"  # Not one that a bot of another test has taught the log to mask.
    monkeypatch.setenv(f"{server.sim.platform.upper()}_BOT_TOKEN", server.token)
    async with listening(made := transport(server.table), Intake()):
        server.sim.fail("unreachable")
        with pytest.raises(ConnectionError) as caught:
            await made.call("chat.update" if server.sim.platform == "slack" else "sendMessage", {})
    shown = [caplog.text, repr(made), repr(made.options), *traceback.format_exception(caught.value)]
    assert server.token not in "".join(shown)
