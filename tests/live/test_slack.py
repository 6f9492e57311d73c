"""What is particular to Slack's two ways of sending events."""

import asyncio
import json
import time
from io import BytesIO
from pathlib import Path
from urllib.parse import urlencode

import pytest
from aiohttp import ClientSession, web
from slack_sdk.signature import SignatureVerifier

from channels_demo.toolkit.transport import FatalError
from kernel import Media, NotDispatchedError, Payload
from tests.live.support import (
    PATIENCE,
    Intake,
    background,
    free_port,
    http_server,
    listening,
    outcome,
)

pytestmark = pytest.mark.live

FORM = "application/x-www-form-urlencoded"
EVENT = b'{"type": "event_callback", "token": "old secret", "event": {"type": "pin_added"}}'


@pytest.fixture
async def post(slack, transport):
    """Sends a signed request to a transport that listens for them."""
    port, intake = free_port(), Intake()

    async def post(body, kind="application/json", headers=None):
        headers = {"Content-Type": kind} | (slack.signature(body) if headers is None else headers)
        url = f"http://127.0.0.1:{port}/slack/events"
        async with (
            ClientSession() as session,
            session.post(url, data=BytesIO(body), headers=headers) as got,
        ):
            return got.status, await got.text()

    post.intake, post.port = intake, port
    async with listening(transport(slack.table, mode="Events", port=port), intake):
        yield post


async def test_only_a_fresh_request_with_the_right_signature_is_taken(slack, post):
    odd = {"X-Slack-Request-Timestamp": "soon", "X-Slack-Signature": "v0=é"}
    for headers in ({}, odd, slack.signature(b"other"), slack.signature(EVENT, age=400)):
        assert (await post(EVENT, headers=headers))[0] == 401
    assert (await post(EVENT))[0] == 200
    assert post.intake.events == [{"type": "event_callback", "event": {"type": "pin_added"}}]


async def test_a_signature_by_slacks_own_sdk_is_taken(slack, post):
    now = str(int(time.time()))
    signature = SignatureVerifier(slack.signing_secret).generate_signature(
        timestamp=now, body=EVENT
    )
    headers = {"x-slack-request-timestamp": now, "x-slack-signature": signature}
    assert (await post(EVENT, headers=headers))[0] == 200
    for time_sent in ("9" * 5000, str(int(now) + 1)):
        changed = headers | {"x-slack-request-timestamp": time_sent}
        assert (await post(EVENT, headers=changed))[0] == 401
    assert (await post(EVENT, headers=slack.signature(EVENT, age=-400)))[0] == 401


async def test_the_url_challenge_is_answered(post):
    assert await post(b'{"type": "url_verification", "challenge": "abc"}') == (200, "abc")


async def test_commands_and_clicks_come_as_forms(post):
    command, click = {"command": "/rain", "text": ""}, {"type": "block_actions"}
    for form in (command, {"payload": json.dumps(click)}, {"ssl_check": "1"}):
        assert await post(urlencode(form).encode(), FORM) == (200, "")
    assert post.intake.events == [command, click]


async def test_a_body_that_is_too_large_or_no_object_is_refused(post):
    statuses = [(await post(body))[0] for body in (b"{", b"[]", b" " * (2**20 - 1) + b"{}")]
    assert statuses == [400, 400, 413] and not post.intake.events


async def test_a_port_that_is_taken_is_named(slack, post, transport):
    with pytest.raises(FatalError, match=f"cannot listen on 127.0.0.1:{post.port}"):
        await transport(slack.table, mode="events", port=post.port).listen(Intake())


async def test_a_socket_is_renewed_when_slack_asks(slack, transport):
    async with listening(transport(slack.table), intake := Intake()) as task:
        await (old := slack.socket).send_json({"type": "disconnect", "reason": "refresh_requested"})
        await slack.until(lambda: slack.socket is not old)
        slack.say("ada", "hi", room="dm")
        assert (await intake.offered())[0]["event"]["text"] == "hi"
        await slack.socket.send_json({"type": "disconnect", "reason": "link_disabled"})
        with pytest.raises(FatalError, match="Socket Mode is off"):
            await asyncio.wait_for(task, PATIENCE)


async def test_frames_that_arrive_together_are_one_batch_acknowledged_after_it(slack, transport):
    intake = Intake()
    intake.open.clear()
    async with listening(transport(slack.table), intake):
        slack.push({"number": number} for number in range(5))
        assert len(await intake.offered()) == len(slack.pending) == 5
        intake.open.set()
        await slack.until(lambda: not slack.pending)


async def test_the_reason_for_a_close_is_read_before_the_close(slack, transport):
    async with listening(transport(slack.table), Intake()) as task:
        await slack.socket.send_json({"type": "disconnect", "reason": "link_disabled"})
        await slack.socket.close()
        with pytest.raises(FatalError, match="Socket Mode is off"):
            await asyncio.wait_for(task, PATIENCE)


async def test_a_refused_socket_does_not_tell_its_ticket(slack, transport):
    async def refuse(request):
        url = f"ws://{request.host}/link?ticket=hush"
        return web.json_response({"ok": True, "url": url})

    async with http_server(refuse) as url:
        with pytest.raises(
            ConnectionError, match="socket failed: WSServerHandshakeError 200"
        ) as caught:
            await transport(slack.table, base_url=url).listen(Intake())
    assert "hush" not in str(caught.value)


async def test_a_bot_comes_back_after_its_socket_closes(slack, start):
    await start(slack.table)
    await slack.until(lambda: slack.socket is not None)
    await slack.socket.close()
    slack.say("ada", "hi", room="dm")
    assert (await slack.sent())[0].text == "You said: hi"


async def test_a_socket_that_answers_no_ping_is_given_up(slack, transport):
    async def deaf(request):
        if request.method == "POST":
            return web.json_response({"ok": True, "url": f"ws://{request.host}/link"})
        await web.WebSocketResponse().prepare(request)
        return await asyncio.Event().wait()

    async with http_server(deaf) as url:
        work = transport(slack.table, base_url=url, timeout=2).listen(Intake())
        async with background(work) as task:
            with pytest.raises(ConnectionError, match="stopped answering pings"):
                await asyncio.wait_for(task, PATIENCE)


async def test_a_bad_app_token_is_fatal(slack, transport, monkeypatch):
    monkeypatch.setenv("SLACK_APP_TOKEN", "xapp-wrong")
    with pytest.raises(FatalError, match="refused the token in SLACK_APP_TOKEN"):
        await transport(slack.table).connect()


async def test_names_and_the_threads_past_are_looked_up(slack, start):
    bot = await start(slack.table)
    slack.sim.say("bob", "the icon is wrong", thread="launch")  # The bot gets no event for this.
    slack.say("ada", "@bot ask @eve", thread="launch")
    context = (await outcome(bot, "ask")).context
    assert context.text == "ask @Eve" and "the icon is wrong" in context.prompt


async def test_no_file_goes_to_or_comes_from_another_host(slack, transport, tmp_path):
    requests, made = [], transport(slack.table)

    async def other(request):
        requests.append(request)
        return web.Response()

    async with http_server(other) as url:
        assert (await made.download(Media(url=f"{url}/radar.png"))).path is None
        with pytest.raises(NotDispatchedError, match="not Slack"):
            await made.call("upload", {"url": url, "file": tmp_path})
    assert not requests


async def test_a_socket_is_renewed_without_a_gap_but_not_again_and_again(slack, transport, caplog):
    async with listening(transport(slack.table), Intake()) as task:
        old = slack.socket
        await old.send_json({"type": "disconnect", "reason": "warning"})
        await slack.until(lambda: slack.socket is not old and slack.sockets == 1)
        assert slack.gaps == 0
        await slack.socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
        with pytest.raises(ConnectionError, match="one new socket after another"):
            await asyncio.wait_for(task, PATIENCE)
    assert "other sockets" not in caplog.text


async def test_too_many_sockets_is_a_failure_to_back_off_from(slack, transport):
    slack.sockets = 10
    with pytest.raises(ConnectionError, match="too_many_websockets"):
        await asyncio.wait_for(transport(slack.table).listen(Intake()), PATIENCE)


async def test_another_program_that_takes_a_share_of_the_events_is_logged(slack, transport, caplog):
    slack.sockets = 1
    async with listening(transport(slack.table), Intake()):
        assert "other sockets open" in caplog.text


async def test_a_bot_token_that_is_revoked_later_is_fatal(slack, transport):
    made = transport(slack.table)
    await made.connect()
    slack.token = "xoxb-another"
    with pytest.raises(NotDispatchedError) as caught:
        await made.call("chat.postMessage", {"channel": "C0GENERAL", "text": "hi"})
    assert isinstance(caught.value.__cause__, FatalError)
    assert "SLACK_BOT_TOKEN" in str(caught.value.__cause__)


@pytest.mark.parametrize("is_shared", [False, True])
async def test_pdfs_and_files_whose_names_look_like_secrets_are_fetched(slack, start, is_shared):
    bot = await start(slack.table)
    slack.sim.connected = {"general"} if is_shared else set()
    names = ["plan.pdf", "9e107d9d372bb6826bd81d3542a419d6.jpg", "sk-hynix-results-2026.png"]
    slack.say("ada", "@bot read https://drizzle.example", attach=names)
    result = await outcome(bot, "read")
    paths = [Path(each.path) for each in result.context.media]
    assert list(map(Path.read_text, paths)) == names
    assert not result.warnings and not slack.sim.unfurled


async def test_a_press_is_acknowledged_before_its_turn_ends_and_edits_the_offer(slack, start):
    may_answer = asyncio.Event()

    async def agent(context):
        if context.choice is None:
            return Payload(text="Delete prod?", choices=["Approve", "Deny"])
        await may_answer.wait()
        return f"You chose {context.choice}"

    bot = await start(slack.table, agent=agent)
    slack.say("ada", "@bot clean up")
    (offer,) = await slack.sent()
    await outcome(bot, "clean up")
    for who, label in (("eve", "Deny"), ("ada", "Approve"), ("ada", "Deny")):
        slack.push(slack.sim.choose(who, offer, label))
    await slack.until(lambda: not slack.pending and not offer.buttons)
    assert offer.text == "Delete prod?\n\n✓ Approve (Ada)"
    may_answer.set()
    answer = (await slack.sent(2))[1]
    assert (answer.text, answer.thread) == ("You chose Approve", offer.thread)
