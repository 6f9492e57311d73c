"""What can go wrong with a long poll."""

import asyncio
import ssl
import time

import pytest
import trustme
from aiohttp import web

from channels_demo.toolkit.transport import FatalError
from channels_demo.toolkit.web import MAX_CONNECTIONS
from kernel import Media, NotDispatchedError, Payload, Policy
from tests.live.support import PATIENCE, Intake, free_port, http_server, listening, outcome

pytestmark = pytest.mark.live

DAY = 24 * 3600


def only(**answers):
    """A Bot API server that knows these methods and no other."""

    async def handler(request):
        answer = answers.get(request.path.rpartition("/")[2])
        if answer is None:
            raise web.HTTPNotFound
        return await answer(request) if callable(answer) else web.json_response(answer)

    return http_server(handler)


def me(**fields):
    return {"ok": True, "result": {"id": 1, "username": "bot", **fields}}


@pytest.mark.parametrize(
    ("bot_id", "age", "first"), [("5000", 0, 11), ("5000", 8 * DAY, 10), ("another", 0, 10)]
)
async def test_an_offset_counts_only_if_it_is_recent_and_this_bots(
    telegram, transport, bot_id, age, first
):
    telegram.push([{"update_id": 10}, {"update_id": 11}])
    intake = Intake(f"{bot_id} 11 {time.time() - age:.0f}")
    async with listening(transport(telegram.table), intake):
        assert (await intake.offered())[0] == {"update_id": first}


async def test_the_offset_follows_ids_that_restart_lower(telegram, transport):
    offsets = asyncio.Queue()

    async def updates(request):
        offsets.put_nowait((await request.json())["offset"])
        return web.json_response({"ok": True, "result": [{"update_id": 7}]})

    async with only(getMe=me(), getUpdates=updates) as url:
        intake = Intake(f"1 900 {time.time():.0f}")
        async with listening(transport(telegram.table, base_url=url), intake):
            assert [await offsets.get(), await offsets.get()] == [900, 8]


async def test_a_filter_that_another_program_left_on_the_token_is_lifted(telegram, transport):
    made = transport(telegram.table)
    await made.call("getUpdates", {"allowed_updates": ["poll"]})
    await made.call("getUpdates", {})
    telegram.say("ada", "unheard", room="dm")
    async with listening(made, intake := Intake()):
        telegram.say("ada", "heard", room="dm")
        assert [each["message"]["text"] for each in await intake.offered()] == ["heard"]


async def test_a_token_that_is_revoked_while_the_bot_listens_is_fatal(telegram, transport):
    async with listening(transport(telegram.table), Intake()) as poll:
        telegram.token = "5000:another"
        telegram.say("ada", "hi", room="dm")
        with pytest.raises(FatalError, match="refused the token"):
            await asyncio.wait_for(poll, PATIENCE)


async def test_people_see_a_files_name_and_not_its_paths(telegram, start, tmp_path):
    (path := tmp_path / "tmp8f3a.bin").write_bytes(b"%PDF")
    report = Payload(media=[Media(path=str(path), name="report.pdf")])
    await start(telegram.table, agent=lambda context: report)
    telegram.say("ada", "the report?", room="dm")
    (post,) = await telegram.sent()
    assert (post.files[0].name, telegram.contents["report.pdf"]) == ("report.pdf", b"%PDF")


async def test_a_served_bot_answers_a_paste_that_telegram_cuts_once(telegram, start):
    bot = await start(telegram.table, agent=lambda context: f"{len(context.text.split())} words")
    telegram.say("ada", "@bot why? " + "log line\n" * 1000)
    assert (await outcome(bot, "why?")).replies == ["2001 words"]
    await bot.stop()
    assert len(telegram.sim.sent) == 1


def careful(context):
    if context.choice:
        return f"{context.sender.name} chose {context.choice}"
    return Payload(text="Delete prod?", choices=["Approve", "Deny"])


async def test_a_press_is_acknowledged_and_counts_once_and_only_from_who_was_asked(telegram, start):
    sim = telegram.sim
    policy = Policy(group_allow_from=["5001", "5002"], command_allow_from=["5001"])
    bot = await start(telegram.table, agent=careful, policy=policy)
    telegram.say("ada", "@bot clean up", thread="launch")
    (offer,) = await telegram.sent()
    await outcome(bot, "clean up")
    await bot.stop()

    presses = [("eve", "Deny"), ("bob", "Deny"), ("ada", "Approve"), ("ada", "Deny")]
    telegram.push([event for who, label in presses for event in sim.choose(who, offer, label)])
    bot = await start(telegram.table, agent=careful, policy=policy)
    results = asyncio.Queue()
    bot.subscribe(results.put_nowait)
    async with asyncio.timeout(PATIENCE):
        while len(bot.results) < len(presses):
            await results.get()
    await telegram.until(lambda: not sim.spinning)

    assert sorted(result.admission.reason for result in bot.results) == [
        "already_chosen",
        "choice",
        "not_asked",
        "sender_not_allowed",
    ]
    assert [(post.text, post.thread.text, post.buttons) for post in sim.sent] == [
        ("Delete prod?\n\n✓ Approve (Ada)", "launch", {}),
        ("Ada chose Approve", "launch", {}),
    ]


async def test_a_press_that_is_too_old_to_acknowledge_does_not_end_the_poll(telegram, transport):
    async with listening(transport(telegram.table), intake := Intake()):
        telegram.push([{"update_id": 1, "callback_query": {"id": "stale"}}])
        await intake.offered()
        telegram.say("ada", "hi", room="dm")
        assert (await intake.offered())[0]["message"]["text"] == "hi"
    assert "too old" in telegram.sim.calls[-1].response["description"]


async def test_a_second_poller_ends_the_first_with_a_reason(telegram, transport):
    polls = [listening(transport(telegram.table), Intake()) for _ in range(2)]
    async with polls[0] as first, polls[1] as second:
        done, _ = await asyncio.wait(
            [first, second], timeout=PATIENCE, return_when="FIRST_COMPLETED"
        )
        assert "another process is polling" in str(done.pop().exception())


async def test_a_webhook_in_the_way_is_fatal(telegram, transport):
    why = "Conflict: can't use getUpdates method while webhook is active"
    async with only(getUpdates={"ok": False, "error_code": 409, "description": why}) as url:
        with pytest.raises(FatalError, match="deleteWebhook"):
            await transport(telegram.table, base_url=url).listen(Intake())


async def test_a_poll_that_hangs_is_given_up(telegram, transport):
    async with only(getUpdates=lambda request: asyncio.Event().wait()) as url:
        with pytest.raises(ConnectionError, match=r"getUpdates failed: .*Timeout"):
            await transport(telegram.table, base_url=url, timeout=0.5).listen(Intake())


async def test_a_bot_comes_back_after_the_server_restarts(telegram, start):
    bot = await start(telegram.table)
    await telegram.__aexit__()
    telegram.say("ada", "hi", room="dm")
    await telegram.__aenter__()
    assert (await outcome(bot, "hi")).replies == ["You said: hi"]


async def test_privacy_mode_is_warned_of_once(telegram, transport, caplog):
    async with only(getMe=me(can_read_all_group_messages=False)) as url:
        made = transport(telegram.table, base_url=f"{url}/")
        assert await made.connect() is await made.connect()
    assert caplog.text.count("privacy mode") == 1


async def test_a_proxys_page_becomes_an_answer_with_its_wait(telegram, transport):
    async def page(request):
        return web.Response(status=429, text=request.path, headers={"Retry-After": "7"})

    async with only(sendMessage=page) as url:
        answer = await transport(telegram.table, base_url=url).call("sendMessage", {})
    assert (answer["error_code"], answer["retry_after"]) == (429, 7)
    assert telegram.token not in str(answer)


async def test_a_file_that_cannot_be_read_is_not_dispatched(telegram, transport, tmp_path):
    with pytest.raises(NotDispatchedError, match="cannot read gone"):
        await transport(telegram.table).call("sendDocument", {"document": tmp_path / "gone"})


async def test_an_upload_keeps_its_name_and_the_fields_beside_it(telegram, transport, tmp_path):
    async def take(request):
        form = dict(await request.post())
        with form["photo"].file as file:
            form["photo"] = [form["photo"].filename, form["photo"].content_type, len(file.read())]
        return web.json_response({"ok": True, "result": form})

    path = tmp_path / 'pluie "é"\n.png'
    path.write_bytes(bytes(500_000))
    body = {"chat_id": -1, "photo": path, "reply_parameters": {"message_id": 7}, "caption": None}
    async with only(sendPhoto=take) as url:
        answer = await transport(telegram.table, base_url=url).call("sendPhoto", body)
    assert answer["result"] == {
        "chat_id": "-1",
        "photo": ['pluie "é"_.png', "image/png", 500_000],
        "reply_parameters": '{"message_id": 7}',
    }


async def test_more_sends_than_connections_pass_an_open_poll(telegram, transport):
    made = transport(telegram.table)
    async with listening(made, Intake()) as poll, asyncio.timeout(PATIENCE):
        answers = await asyncio.gather(
            *(made.call("getMe", {}) for _ in range(MAX_CONNECTIONS + 9))
        )
        assert all(answer["ok"] for answer in answers) and not poll.done()


async def test_a_certificate_that_is_not_trusted_gets_no_request(telegram, transport):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    port = free_port()
    async with await asyncio.start_server(print, "127.0.0.1", port, ssl=context):
        with pytest.raises(NotDispatchedError, match="certificate verify failed"):
            await transport(telegram.table, base_url=f"https://127.0.0.1:{port}").call("getMe", {})


@pytest.fixture
async def proxy(monkeypatch):
    """Answers plain requests itself and refuses tunnels. It notes the credentials of each."""

    async def proxy(request):
        proxy.logins.append(request.headers.get("Proxy-Authorization"))
        return web.json_response(me(), status=403 if request.method == "CONNECT" else 200)

    proxy.logins = []
    for name in ("no_proxy", "http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    async with http_server(proxy) as url:
        proxy.address = url.replace("http://", "ada:hush@")
        yield proxy


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", "http://"), ("ALL_PROXY", "")])
async def test_a_proxy_is_used_unless_the_host_is_exempt(
    telegram, transport, proxy, monkeypatch, variable, scheme
):
    monkeypatch.setenv(variable, scheme + proxy.address)
    await transport(telegram.table).connect()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await transport(telegram.table).connect()
    assert proxy.logins == ["Basic YWRhOmh1c2g="]


async def test_a_refused_tunnel_is_not_dispatched_and_tells_no_password(
    telegram, transport, proxy, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
    made = transport(telegram.table, base_url=telegram.url.replace("http", "https"))
    with pytest.raises(NotDispatchedError, match="403") as caught:
        await made.call("sendMessage", {})
    assert "hush" not in str(caught.value)


async def test_a_socks_proxy_is_refused_and_not_passed_by(telegram, transport, proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
    with pytest.raises(FatalError, match="only HTTP proxies"):
        transport(telegram.table)
