"""Attachments on disk: from the platform's own hosts, capped in size, under names that we chose."""

import asyncio
import re
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from urllib.parse import unquote

from aiohttp import ClientResponse
from yarl import URL

MAX_CHANNEL_BYTES = 2**30
BLOCK_BYTES = 4096  # The least that a file takes on disk, so that empty ones count too.
MAX_REDIRECTS = 5
MAX_DECODINGS = 5

# Makes one request from a verb, an address and headers, and follows no redirect.
Request = Callable[[str, URL, Mapping[str, str]], AbstractAsyncContextManager[ClientResponse]]


class DownloadError(Exception):
    """A file was not fetched. The message never holds its address, which may hold a token."""


class Folder:
    """One channel's files, within `capacity` bytes. The oldest make room for a new one."""

    def __init__(self, path: Path, channel: str, capacity: int = MAX_CHANNEL_BYTES) -> None:
        self.path = path.absolute()
        self.capacity = capacity
        self._prefix = sha256(channel.encode()).hexdigest()[:8]  # Channels share the directory.
        self._files: deque[tuple[Path, int]] | None = None  # With their sizes, oldest first.
        self._used = 0
        self._lock = threading.Lock()

    def save(self, name: str, data: bytes) -> Path:
        """Write a new file. This blocks, so it is called in a thread."""
        safe = re.sub(r"[^\w.-]+", "_", name)[-50:].strip("._-") or "file"  # The suffix is kept.
        path = self.path / f"{self._prefix}-{token_hex(8)}-{safe}"
        size = max(len(data), BLOCK_BYTES)
        with self._lock:
            if self._files is None:
                self._files = self._left_by_earlier_runs()
                self._used = sum(each for _, each in self._files)
            while self._files and self._used + size > self.capacity:
                oldest, freed = self._files[0]
                oldest.unlink(missing_ok=True)  # The bot also deletes files by their age.
                self._files.popleft()
                self._used -= freed
            _write_private(path, data)
            self._files.append((path, size))
            self._used += size
        return path

    def _left_by_earlier_runs(self) -> deque[tuple[Path, int]]:
        found = []
        for path in self.path.glob(f"{self._prefix}-*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_mtime_ns, path, max(status.st_size, BLOCK_BYTES)))
        return deque((path, size) for _, path, size in sorted(found))


class Downloads:
    """`home` is the platform's API. Its subdomains and `other_hosts` count too, over HTTPS."""

    def __init__(
        self, folder: Folder, home: URL, limit: int, other_hosts: Sequence[str] = ()
    ) -> None:
        self.folder = folder
        self.home = home
        self.limit = min(limit, folder.capacity)
        self.other_hosts = {host.lower() for host in other_hosts}
        self._slots = asyncio.Semaphore(4)  # A message may have a hundred files.

    def is_home(self, url: URL) -> bool:
        if url.user is not None or not url.host:
            return False
        if (url.scheme, url.host, url.port) == (self.home.scheme, self.home.host, self.home.port):
            return True
        return url.scheme == "https" and url.host.endswith(f".{self.home.host}")

    async def fetch(
        self, request: Request, url: URL, name: str, headers: Mapping[str, str], under: str
    ) -> Path:
        """Save one file. `headers` go only to the first host, and only to paths below `under`.

        The same host answers API calls, and whoever wrote the message may have chosen the address.
        """
        if not self.is_home(url):
            raise DownloadError(f"{url.host} is not one of the platform's hosts")
        if not is_below(url, under):
            raise DownloadError("the address is not that of a file")
        async with self._slots:
            data = await self._follow(request, url, headers, under)
            return await asyncio.to_thread(self.folder.save, name, data)

    async def _follow(
        self, request: Request, url: URL, headers: Mapping[str, str], under: str
    ) -> bytes:
        for hop in range(MAX_REDIRECTS + 1):
            async with request("GET", url, headers) as response:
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


def _write_private(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    try:
        path.write_bytes(data)
    except OSError:
        path.unlink()  # Half a file would take room that is not counted.
        raise
