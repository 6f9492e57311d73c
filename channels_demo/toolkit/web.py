"""What the transports that speak HTTP have in common."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar

import aiohttp
from pydantic import AfterValidator, Field
from yarl import URL

from channels_demo.toolkit.downloads import DownloadError, Downloads, Folder
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.transport import ChannelOptions, FatalError, Transport, secret
from kernel import Media, NotDispatchedError

TRANSFER_SECONDS = 300  # For one upload or download.

# For an SDK, whose own log holds message bodies and addresses with credentials in them.
SILENT = logging.Logger("silent", logging.CRITICAL + 1)


def _address(text: str) -> str:
    url = URL(text.strip())
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query:
        raise ValueError("write an http:// or https:// address, with no password or query")
    return str(url).rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_address)]


class WebOptions(ChannelOptions):
    timeout: float = Field(30, gt=0, description="Seconds to wait for an answer to a call.")
    max_download_mib: float = Field(20, ge=0, description="The largest file to fetch; 0 for none.")
    media_hosts: tuple[str, ...] = Field((), description="Hosts that a download may redirect to.")


class WebTransport(Transport):
    """Its options have a `base_url` and a `token_env`."""

    # Failures that come before any byte of a request is written.
    never_left: ClassVar[tuple[type[Exception], ...]] = (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
    )

    def __init__(
        self, options: Any, downloads: Path, adapter: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(options, downloads, adapter)
        self._secrets: list[str] = []
        self._token = self._secret(options.token_env)
        limit = int(options.max_download_mib * 2**20)
        folder = Folder(downloads, f"{options.platform}:{options.account}")
        self.files = Downloads(folder, URL(options.base_url), limit, options.media_hosts)
        self._session: aiohttp.ClientSession | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            wait = self.options.timeout
            limits = aiohttp.ClientTimeout(TRANSFER_SECONDS, connect=wait / 2, sock_read=wait)
            self._session = aiohttp.ClientSession(timeout=limits, trust_env=True)
            # aiohttp repeats a dropped PUT. If that cannot connect, it looks as if none had left.
            self._session._retry_connection = False
        return self._session

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _secret(self, variable: str) -> str:
        value = secret(variable)
        if not (value.isascii() and value.isprintable()) or " " in value:
            raise FatalError(f"{variable} holds spaces or odd characters; paste the token again")
        self._secrets.append(value)
        return value

    def _scrub(self, text: str) -> str:
        for value in self._secrets:
            text = text.replace(value, "***").replace(value.replace(":", "%3A"), "***")
        return text

    @contextmanager
    def _request(self, what: str) -> Iterator[None]:
        """Sorts a failure into "never left" and "unknown", and leaves the SDK's error behind."""
        try:
            yield
        except (NotDispatchedError, DownloadError):
            raise
        except Exception as error:
            cause = error.__cause__ or error  # SDKs wrap what their HTTP client raised.
            never_left = isinstance(error, self.never_left) or isinstance(cause, self.never_left)
            shown = error if str(error) else cause
            text = self._scrub(f"{what} failed: {type(shown).__name__} {shown}".strip())
            raise (NotDispatchedError if never_left else ConnectionError)(text) from None

    async def _fetch(self, media: Media, url: URL, name: str, under: str, *, bearer: bool) -> Media:
        headers = {"Authorization": f"Bearer {self._token}"} if bearer else {}
        with self._request("a download"):
            path = await self.files.fetch(self.session, url, name, headers, under)
        return media.replace(path=str(path))


async def read_upload(path: Path) -> bytes:
    try:
        return await asyncio.to_thread(path.read_bytes)
    except OSError as error:
        raise NotDispatchedError(f"cannot read {path.name}: {error.strerror}") from None


def retry_after(headers: Mapping[str, str]) -> Json:
    """What `Api` adds to a response. The header's other form, a date, is left to a default."""
    value = headers.get("Retry-After", "").strip()
    return {"retry_after": float(value)} if value.replace(".", "", 1).isdecimal() else {}
