"""Downloads: where from, how much, and under which name."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import ClientSession, web
from yarl import URL

from channels_demo.toolkit.downloads import DownloadError, Downloads, Folder
from kernel import Media, NotDispatchedError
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

    def request(verb, url, headers):
        return session.request(verb, url, headers=headers, allow_redirects=False)

    async def fetch(path, name="radar.png"):
        url = URL(elsewhere if path == "elsewhere" else home + path)
        files = Downloads(Folder(tmp_path / "files", "chat"), URL(home), 1000)
        return await files.fetch(request, url, name, {"Authorization": "ours"}, "/")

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
    is_home = Downloads(Folder(tmp_path, "chat"), URL("https://chat.example/api"), 0).is_home
    assert is_home(URL("https://files.chat.example/a"))
    others = ["http://files.chat.example", "https://notchat.example", "https://chat.example.test"]
    assert not any(is_home(URL(url)) for url in [*others, "https://a@chat.example", "file:///a"])


@pytest.fixture
async def host(monkeypatch):
    """A server that notes each GET and whether it had a token, and redirects those in `moves`."""
    for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "TELEGRAM_BOT_TOKEN", "MATRIX_ACCESS_TOKEN"):
        monkeypatch.setenv(name, "1:simulated")

    async def host(request):
        if request.path.endswith("/getFile"):
            return web.json_response({"ok": True, "result": {"file_path": host.file_path}})
        host.got.append((request.raw_path, "Authorization" in request.headers))
        if request.raw_path in host.moves:
            return web.Response(status=302, headers={"Location": host.moves[request.raw_path]})
        return web.Response(text="rain")

    host.got = []
    host.moves = {}
    async with http_server(host) as host.url:
        yield host


OWN = "/files-pri/T1-F1"
CLIMBS = [
    "../..",
    "%2e%2E/.%2e",
    "..%2f..",
    "%252e%252e%252f..",
    "..\\..",
    "..;/..;",
    "a%5c..%5c..",
]


@pytest.mark.parametrize("api", ["", "/api", "/gateway/slack"])
async def test_slacks_token_goes_to_no_address_but_the_files_own(host, transport, api):
    slack = transport({"platform": "slack", "base_url": host.url + api})
    method = f"{api}/auth.revoke"
    paths = [method, f"/{method}", f"{method}?{OWN}/a", f"{method}#{OWN}/a", f"{method}{OWN}/a"]
    paths += [f"{OWN}/{climb}{method}" for climb in CLIMBS]
    paths += ["/files-pri/T1-F2/payroll.pdf", "/files-pri/T1-F2-F1/a", f"{OWN}/../T1-F2/a"]
    for path in paths:
        with suppress(DownloadError):
            assert (await slack.download(Media(id="F1", url=host.url + path))).path is None
    assert host.got == []


@pytest.mark.parametrize("url", ["https://a.localhost/api/auth.revoke", "https://a.localhost/a"])
async def test_a_subdomain_of_slack_is_held_to_the_same_paths(host, transport, url):
    slack = transport({"platform": "slack", "base_url": "https://localhost/api"})
    assert "not that of a file" in (await slack.download(Media(id="F1", url=url))).error


async def test_slack_may_send_a_download_on_to_its_file_host_without_the_token(host, transport):
    slack = transport({"platform": "slack", "base_url": f"{host.url}/api"})
    host.moves = {f"{OWN}/a.pdf": "https://slack-files.com/files-pri-safe/a.pdf"}

    def on_loopback(verb, url, headers):
        return slack.session.get(host.url + url.path, headers=headers, allow_redirects=False)

    url = URL(f"{host.url}{OWN}/a.pdf")
    await slack.files.fetch(on_loopback, url, "a.pdf", {"Authorization": "ours"}, OWN)
    assert host.got == [(f"{OWN}/a.pdf", True), ("/files-pri-safe/a.pdf", False)]


@pytest.mark.parametrize("path", [f"{OWN}/a..b%20c.png", "/files-tmb/T1-F1-9c2f/clip.mp4"])
async def test_a_file_that_slack_holds_is_fetched_with_the_token(host, transport, path):
    slack = transport({"platform": "slack", "base_url": f"{host.url}/api"})
    assert (await slack.download(Media(id="F1", url=host.url + path))).path
    assert host.got == [(path, True)]


@pytest.mark.parametrize("to", ["/api/auth.revoke", *(f"{c}/api/auth.revoke" for c in CLIMBS)])
async def test_a_redirect_takes_the_token_no_further_than_the_files_folder(host, transport, to):
    host.moves = {f"{OWN}/a": "download/a", f"{OWN}/download/a": to}
    slack = transport({"platform": "slack", "base_url": f"{host.url}/api"})
    await slack.download(Media(id="F1", url=f"{host.url}{OWN}/a"))
    assert [with_token for _, with_token in host.got] == [True, True, False]


@pytest.mark.parametrize("climb", CLIMBS)
async def test_telegrams_file_path_cannot_name_a_method(host, transport, climb):
    host.file_path = f"{climb}/bot1:simulated/logOut"
    with pytest.raises(DownloadError, match="not that of a file"):
        await transport({"platform": "telegram", "base_url": host.url}).download(Media(id="a"))
    assert host.got == []


@pytest.mark.parametrize("id", ["../config", "./a", "a/..", "a/../../config", "%2e%2e/a", "a/b?c"])
async def test_an_mxc_address_cannot_name_another_endpoint(host, transport, id):
    matrix = transport({"platform": "matrix", "base_url": host.url})
    with pytest.raises(DownloadError, match="no mxc"):
        await matrix.download(Media(id=f"mxc://{id}"))
    assert host.got == []


async def test_a_matrix_file_comes_through_our_own_homeserver(host, transport):
    matrix = transport({"platform": "matrix", "base_url": f"{host.url}/hs"})
    media = await matrix.download(Media(id="mxc://other.example:8448/a-1"))
    assert Path(media.path).name.endswith("a-1")
    assert host.got == [("/hs/_matrix/client/v1/media/download/other.example:8448/a-1", True)]


async def test_a_matrix_event_id_cannot_name_another_endpoint(host, transport):
    matrix = transport({"platform": "matrix", "base_url": host.url})
    with pytest.raises(NotDispatchedError):
        await matrix.call("GET /_matrix/client/v3/rooms/a/event/..%2F..%2F..%2Fdevices", {})
    assert host.got == []


FILE = bytes(10_000)


def names(folder):
    return sorted(path.name.rpartition("-")[2] for path in folder.iterdir())


def test_the_oldest_files_make_room_also_after_a_restart(tmp_path):
    before = Folder(tmp_path, "chat", 30_000)
    for second, name in enumerate("abcd"):
        os.utime(before.save(name, FILE), (second, second))
    assert names(tmp_path) == ["b", "c", "d"]
    Folder(tmp_path, "chat", 30_000).save("e", FILE * 2)
    assert names(tmp_path) == ["d", "e"]


def test_the_folder_is_listed_only_for_the_first_file(tmp_path, monkeypatch):
    folder = Folder(tmp_path, "chat", 20_000)
    folder.save("a", FILE).unlink()  # As when it has grown old.
    with monkeypatch.context() as patch:
        patch.setattr(Path, "glob", None)
        for name in "bcd":
            folder.save(name, FILE)
    assert names(tmp_path) == ["c", "d"]


def test_empty_files_from_many_threads_stay_within_the_capacity(tmp_path):
    folder = Folder(tmp_path, "chat", 10 * 4096)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(folder.save, ["a"] * 100, [b""] * 100))
    assert len(names(tmp_path)) == 10


def test_a_failed_write_leaves_no_file(tmp_path, monkeypatch):
    def full(path, data):
        raise OSError("the disk is full")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="full"):
        Folder(tmp_path, "chat").save("a", FILE)
    assert names(tmp_path) == []


async def test_each_channel_has_a_gibibyte_of_its_own(host, transport):
    table = {"platform": "matrix", "base_url": host.url, "max_download_mib": 5000}
    media = Media(id="mxc://a/b")
    work = Path((await transport(table, account="work").download(media)).path)
    home = Path((await transport(table).download(media)).path)
    for path in (work, home):
        os.truncate(path, 2**30)  # Sparse, so it takes no real room.
    restarted = transport(table)
    await restarted.download(media)
    assert [path.exists() for path in (work, home)] == [True, False]
    assert restarted.files.limit == 2**30
