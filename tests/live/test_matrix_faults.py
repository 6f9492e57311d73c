"""What Synapse will not do on request."""

import asyncio

import pytest
from aiohttp import web

from channels_demo.matrix.live import joining
from channels_demo.toolkit.transport import FatalError
from kernel import NotDispatchedError
from tests.live.support import PATIENCE, Intake, http_server, listening

pytestmark = pytest.mark.live

SEND = "PUT /_matrix/client/v3/rooms/%21a%2Fb/send/m.room.message/1"


@pytest.fixture
def matrix(transport, monkeypatch):
    monkeypatch.setenv("MATRIX_ACCESS_TOKEN", "simulated")
    return lambda url, **keys: transport({"platform": "matrix", "base_url": url}, **keys)


def error(status, code):
    return web.json_response({"errcode": code, "error": "no"}, status=status)


def plain_rooms(handler):
    """A server that says that no room is encrypted, and leaves the rest to `handler`."""

    async def handle(request):
        if "/state/m.room.encryption" in request.path:
            return error(404, "M_NOT_FOUND")
        return await handler(request)

    return http_server(handle)


class Inviting:
    """A homeserver with one invite for the bot, which fails the first `failures` joins."""

    def __init__(self, failures):
        self.failures = failures
        self.tried = asyncio.Event()
        self.joined = asyncio.Event()

    async def __call__(self, request):
        match request.path.split("/")[4:]:
            case ["account", "whoami"]:
                return web.json_response({"user_id": "@bot:here"})
            case ["sync"] if request.query["timeout"] != "0":
                await asyncio.Event().wait()
            case ["sync"]:
                invite = {"type": "m.room.member", "state_key": "@bot:here", "sender": "@ada:far"}
                state = {"events": [invite | {"content": {"membership": "invite"}}]}
                rooms = {} if "since" in request.query else {"!a": {"invite_state": state}}
                return web.json_response({"next_batch": "s1", "rooms": {"invite": rooms}})
            case ["join", "!a"] if request.query["via"] == "far":
                self.tried.set()
                self.failures -= 1
                if self.failures >= 0:
                    return web.Response(status=502)
                self.joined.set()
        return web.json_response({})


async def test_a_join_that_fails_over_federation_is_repeated(matrix, monkeypatch):
    monkeypatch.setattr(joining, "PAUSES", (0, 0, 0))
    server = Inviting(failures=2)
    async with http_server(server) as url, listening(matrix(url), Intake()):
        await asyncio.wait_for(server.joined.wait(), PATIENCE)
    assert server.failures == -1


async def test_a_join_that_is_still_to_be_made_survives_a_restart(matrix):
    server, intake = Inviting(failures=1), Intake()
    async with http_server(server) as url:
        async with listening(matrix(url), intake):
            await asyncio.wait_for(server.tried.wait(), PATIENCE)
        assert not server.joined.is_set()
        async with listening(matrix(url), Intake(intake.cursor)):
            await asyncio.wait_for(server.joined.wait(), PATIENCE)


async def test_a_locked_account_is_waited_for(matrix):
    async def locked(request):
        return error(401, "M_USER_LOCKED")

    async with http_server(locked) as url:
        with pytest.raises(ConnectionError, match="once an admin unlocks it"):
            await matrix(url).connect()


@pytest.mark.parametrize("serve", [http_server, plain_rooms])
async def test_a_token_that_is_refused_in_a_send_is_fatal(matrix, serve):
    async def refuse(request):
        return error(401, "M_UNKNOWN_TOKEN")

    async with serve(refuse) as url:
        with pytest.raises(NotDispatchedError) as caught:
            await matrix(url).call(SEND, {})
    assert isinstance(caught.value.__cause__, FatalError)


@pytest.mark.parametrize("status", [403, 404, 502])
async def test_nothing_is_sent_to_a_room_that_may_be_encrypted(matrix, status):
    verbs = []

    async def proxy(request):
        verbs.append(request.method)
        return web.Response(status=status)

    async with http_server(proxy) as url:
        with pytest.raises(NotDispatchedError):
            await matrix(url).call(SEND, {"body": "a secret"})
    assert verbs == ["GET"]


async def test_a_sync_that_hangs_is_given_up(matrix):
    async with http_server(lambda request: asyncio.Event().wait()) as url:
        with pytest.raises(ConnectionError, match=r"sync failed: .*Timeout"):
            await matrix(url, timeout=1).listen(Intake())


async def test_a_dropped_send_is_unknown_and_is_not_repeated(matrix):
    paths = []

    async def drop(request):
        paths.append(request.raw_path)
        request.transport.abort()
        return web.Response()

    async with plain_rooms(drop) as url:
        with pytest.raises(ConnectionError):
            await matrix(f"{url}/behind/a/proxy").call(SEND, {"body": "hi"})
    assert paths == [SEND.replace("PUT ", "/behind/a/proxy")]


@pytest.mark.parametrize(("status", "code"), [(502, "M_UNKNOWN"), (429, "M_LIMIT_EXCEEDED")])
async def test_a_proxys_page_becomes_a_matrix_error(matrix, status, code):
    async def page(request):
        return web.Response(status=status, text="<html>", headers={"Retry-After": "7"})

    async with plain_rooms(page) as url:
        answer = await matrix(url).call(SEND, {})
    assert (answer["errcode"], answer["retry_after"]) == (code, 7)


async def test_a_path_keeps_its_escapes_and_gets_those_that_it_lacks(matrix):
    async def tell(request):
        return web.json_response({"asked": request.raw_path})

    async with http_server(tell) as url:
        answer = await matrix(url).call("GET /room/#é/%2F?name=a b&next=c%26d", {})
    assert answer == {"asked": "/room/%23%C3%A9/%2F?name=a%20b&next=c%26d"}


async def test_a_send_dropped_on_a_used_connection_is_not_repeated(matrix):
    verbs = []

    async def drop_sends(request):
        verbs.append(request.method)
        if request.method == "PUT":
            request.transport.abort()
        return web.json_response({})

    async with plain_rooms(drop_sends) as url:
        made = matrix(url)
        await made.call("GET /_matrix/client/versions", {})
        with pytest.raises(ConnectionError):
            await made.call(SEND, {"body": "hi"})
    assert verbs == ["GET", "PUT"]
