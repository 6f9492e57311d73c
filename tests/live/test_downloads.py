"""Downloads: where from, how much, and under which name."""

import gzip

import pytest
from aiohttp import ClientSession, web
from yarl import URL

from channels_demo.toolkit.downloads import DownloadError, Downloads
from tests.live.support import http_server

pytestmark = pytest.mark.live


@pytest.fixture
async def fetch(tmp_path):
    """Fetches a path from a platform with a limit of 1,000 bytes. Another server stands by."""

    async def other(request):
        fetch.strayed = True
        return web.Response()

    async def platform(request):
        moves = {"/moved": "/file", "/away": elsewhere, "/loop": "/loop", "/private": "/login"}
        if request.path in moves:
            raise web.HTTPFound(moves[request.path])
        return {
            "/file": web.Response(text=request.headers.get("Authorization")),
            "/login": web.Response(text="<html>", content_type="text/html"),
            "/large": web.Response(body=bytes(1001)),
            "/zip": web.Response(
                body=gzip.compress(bytes(9999)), headers={"Content-Encoding": "gzip"}
            ),
        }.get(request.path, web.Response(status=404))

    async def fetch(path, name="radar.png"):
        url = URL(elsewhere if path == "elsewhere" else home + path)
        files = Downloads(tmp_path / "files", URL(home), 1000)
        return await files.fetch(session, url, name, {"Authorization": "ours"})

    fetch.strayed = False
    async with (
        http_server(platform) as home,
        http_server(other) as elsewhere,
        ClientSession() as session,
    ):
        yield fetch


async def test_a_redirect_within_the_platform_is_followed(fetch):
    path = await fetch("/moved")
    assert path.read_text() == "ours" and path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("elsewhere", "not one of the platform's hosts"),
        ("/away", "not in media_hosts"),
        ("/loop", "redirects"),
        ("/private", "login page"),
        ("/large", "over the limit"),
        ("/zip", "over the limit"),
        ("/gone", "HTTP 404"),
    ],
)
async def test_a_refused_download_leaves_no_file(fetch, tmp_path, path, why):
    with pytest.raises(DownloadError, match=why):
        await fetch(path)
    assert not fetch.strayed and not (tmp_path / "files").exists()


async def test_any_name_gives_a_new_file_in_the_folder(fetch, tmp_path):
    names = [
        "../../a.png",
        "/etc/a.png",
        "..\\a.png",
        "..",
        "",
        "a\0\n.png",
        "𠀀" * 300 + ".png",
        "..",
    ]
    paths = [await fetch("/file", name) for name in names]
    assert sorted(paths) == sorted((tmp_path / "files").iterdir())
    assert [path.suffix for path in paths] == [".png" * name.endswith("png") for name in names]


def test_only_true_subdomains_over_https_are_the_platform(tmp_path):
    is_home = Downloads(tmp_path, URL("https://chat.example/api"), 0).is_home
    assert is_home(URL("https://files.chat.example/a"))
    others = ["http://files.chat.example", "https://notchat.example", "https://chat.example.test"]
    assert not any(is_home(URL(url)) for url in [*others, "https://a@chat.example", "file:///a"])
