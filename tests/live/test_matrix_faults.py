"""What Synapse will not do on request."""

import asyncio

import pytest
from aiohttp import web

from tests.live.support import Intake, http_server

pytestmark = pytest.mark.live

SEND = "PUT /_matrix/client/v3/rooms/%21a%2Fb/send/m.room.message/1"


@pytest.fixture
def matrix(transport, monkeypatch):
    monkeypatch.setenv("MATRIX_ACCESS_TOKEN", "simulated")
    return lambda url, **keys: transport({"platform": "matrix", "base_url": url}, **keys)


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

    async with http_server(drop) as url:
        with pytest.raises(ConnectionError):
            await matrix(f"{url}/behind/a/proxy").call(SEND, {"body": "hi"})
    assert paths == [SEND.replace("PUT ", "/behind/a/proxy")]


@pytest.mark.parametrize(("status", "code"), [(502, "M_UNKNOWN"), (429, "M_LIMIT_EXCEEDED")])
async def test_a_proxys_page_becomes_a_matrix_error(matrix, status, code):
    async def page(request):
        return web.Response(status=status, text="<html>", headers={"Retry-After": "7"})

    async with http_server(page) as url:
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

    async with http_server(drop_sends) as url:
        made = matrix(url)
        await made.call("GET /_matrix/client/versions", {})
        with pytest.raises(ConnectionError):
            await made.call(SEND, {"body": "hi"})
    assert verbs == ["GET", "PUT"]
