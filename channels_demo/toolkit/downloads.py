"""Attachments on disk: from the platform's own hosts, capped in size, under names that we chose."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from urllib.parse import unquote

from aiohttp import ClientResponse, ClientSession
from yarl import URL

MAX_REDIRECTS = 5
MAX_DECODINGS = 5


class DownloadError(Exception):
    """A file was not fetched. The message never holds its address, which may hold a token."""


class Downloads:
    """`home` is the platform's API. Its subdomains and `other_hosts` count too, over HTTPS."""

    def __init__(
        self, folder: Path, home: URL, limit: int, other_hosts: Sequence[str] = ()
    ) -> None:
        self.folder, self.home, self.limit = folder, home, limit
        self.other_hosts = {host.lower() for host in other_hosts}
        self._slots = asyncio.Semaphore(4)  # A message may have a hundred files.

    def is_home(self, url: URL) -> bool:
        if url.user is not None or not url.host:
            return False
        if (url.scheme, url.host, url.port) == (self.home.scheme, self.home.host, self.home.port):
            return True
        return url.scheme == "https" and url.host.endswith(f".{self.home.host}")

    async def fetch(
        self, session: ClientSession, url: URL, name: str, headers: Mapping[str, str], under: str
    ) -> Path:
        """Save one file. `headers` go only to the first host, and only to paths below `under`.

        The same host answers API calls, and whoever wrote the message may have chosen the address.
        """
        if not self.is_home(url):
            raise DownloadError(f"{url.host} is not one of the platform's hosts")
        if not is_below(url, under):
            raise DownloadError("the address is not that of a file")
        async with self._slots:
            data = await self._follow(session, url, headers, under)
            return await asyncio.to_thread(self._save, name, data)

    async def _follow(
        self, session: ClientSession, url: URL, headers: Mapping[str, str], under: str
    ) -> bytes:
        for hop in range(MAX_REDIRECTS + 1):
            async with session.get(url, headers=headers, allow_redirects=False) as response:
                if response.status == 200:
                    if hop and response.content_type == "text/html":
                        raise DownloadError("got a login page; may the bot read files?")
                    return await read_at_most(response, self.limit, "the file")
                if response.status // 100 != 3 or "Location" not in response.headers:
                    raise DownloadError(f"the platform answered HTTP {response.status}")
                onward = url.join(URL(response.headers["Location"], encoded=True))
            is_listed = onward.scheme == "https" and onward.host in self.other_hosts
            if not (is_listed or self.is_home(onward)):
                raise DownloadError(f"redirected to {onward.host}, which is not in media_hosts")
            if onward.origin() != url.origin() or not is_below(onward, under):
                headers = {}
            url = onward
        raise DownloadError(f"more than {MAX_REDIRECTS} redirects")

    def _save(self, name: str, data: bytes) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        safe = re.sub(r"[^\w.-]+", "_", name)[-50:].strip("._-") or "file"  # The suffix is kept.
        path = self.folder.absolute() / f"{token_hex(8)}-{safe}"
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(data)
        return path


def is_below(url: URL, folder: str) -> bool:
    return url.raw_path.startswith(folder) and not climbs(url.raw_path)


def climbs(path: str) -> bool:
    """Could a server read a `..` in this path? Each proxy on the way may decode it once more."""
    for _ in range(MAX_DECODINGS):
        decoded = unquote(path)
        if decoded == path:
            return "/.." in path.replace("\\", "/")  # Some servers take `\..` and `/..;` too.
        path = decoded
    return True


async def read_at_most(response: ClientResponse, limit: int, what: str) -> bytes:
    """A body, counted as it arrives: Content-Length may be missing, or be that of a zipped one."""
    data = bytearray()
    async for block in response.content.iter_chunked(65_536):
        data += block
        if max(len(data), response.content_length or 0) > limit:
            raise DownloadError(f"{what} is over the limit of {limit / 2**20:g} MiB")
    return bytes(data)
