"""What the transports that speak HTTP have in common: one session, its proxy, and its failures."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import AfterValidator, Field
from yarl import URL

from channels_demo.toolkit.api import Json
from channels_demo.toolkit.downloads import DownloadError, Downloads, Folder, read_at_most
from channels_demo.toolkit.transport import ChannelOptions, FatalError, Transport, secret
from kernel import Media, NotDispatchedError, RefusedError

TRANSFER_SECONDS = 300  # For one upload or download.
MAX_ANSWER_BYTES = 32 * 2**20
# Most systems let a process open 1,024 files. A long poll or a socket takes one of these.
MAX_CONNECTIONS = 256
JSON = {"Content-Type": "application/json"}

# Failures that come before any byte of a request is written.
_NEVER_LEFT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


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


class Answer(NamedTuple):
    status: int
    body: Json | None  # None if it is no JSON object, as when a proxy answers.
    wait: Json  # What `Api` adds to a response: `retry_after`, if there was such a header.


class WebTransport(Transport):
    """Its options have a `base_url` and a `token_env`."""

    def __init__(
        self, options: Any, downloads: Path, adapter: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(options, downloads, adapter)
        self._secrets: list[str] = []
        self._token = self._secret(options.token_env)
        self._home = URL(options.base_url).origin()
        self._home_proxy = proxy_for(self._home)
        self._session: aiohttp.ClientSession | None = None
        folder = Folder(downloads, f"{options.platform}:{options.account}")
        limit = int(options.max_download_mib * 2**20)
        self.files = Downloads(folder, self._home, limit, options.media_hosts)

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=self._timeout(held=0),
                middlewares=[_never_repeat],
            )
        return self._session

    async def close(self) -> None:
        session = self._session
        self._session = None
        if session:
            await session.close()

    async def _request(
        self,
        what: str,
        verb: str,
        url: URL,
        data: Any = None,
        headers: Mapping[str, str] | None = None,
        held: float = 0,
    ) -> Answer:
        """One request. `what` names it in an error, and the server may hold it `held` seconds."""
        with self._failures(what):
            async with self._open(verb, url, headers, data, held) as response:
                content = await read_at_most(response, MAX_ANSWER_BYTES, f"the answer to {what}")
        return Answer(response.status, _json_object(content), _retry_after(response.headers))

    async def _fetch(self, media: Media, url: URL, under: str, headers: Mapping[str, str]) -> Media:
        """Download a file whose path is below `under`."""
        name = media.name or url.name
        with self._failures("a download"):
            path = await self.files.fetch(self._open, url, name, headers, under)
        return media.replace(path=str(path))

    def _open(
        self,
        verb: str,
        url: URL,
        headers: Mapping[str, str] | None,
        data: Any = None,
        held: float = 0,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self.session.request(
            verb,
            url,
            data=data,
            headers=headers,
            allow_redirects=False,
            proxy=self._home_proxy if url.origin() == self._home else proxy_for(url),
            timeout=self._timeout(held) if held else self.session.timeout,
        )

    def _timeout(self, held: float) -> aiohttp.ClientTimeout:
        """A connection can die without a word. Only `sock_read` ends a poll on such a one."""
        wait = self.options.timeout
        return aiohttp.ClientTimeout(TRANSFER_SECONDS + held, connect=wait, sock_read=wait + held)

    @contextmanager
    def _failures(self, what: str) -> Iterator[None]:
        """Sorts a failure into "never left" and "unknown". aiohttp's own error may hold a token."""
        try:
            yield
        except (NotDispatchedError, DownloadError):
            raise
        except Exception as error:
            text = self._scrub(f"{what} failed: {type(error).__name__} {error}".strip())
            if isinstance(error, _NEVER_LEFT):
                raise NotDispatchedError(text) from None
            raise ConnectionError(text) from None

    def _secret(self, variable: str) -> str:
        value = secret(variable)
        if not (value.isascii() and value.isprintable()) or " " in value:
            raise FatalError(f"{variable} holds spaces or odd characters; paste the token again")
        self._secrets.append(value)
        return value

    def _scrub(self, text: str) -> str:
        """Addresses go too: they may hold a socket's ticket, a signature or a proxy's password."""
        for value in self._secrets:
            text = text.replace(value, "***").replace(value.replace(":", "%3A"), "***")
        return re.sub(r"\w+://\S+", "<address>", text)


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def as_form(body: Json) -> dict[str, str]:
    """A form holds only text, so any other value goes as JSON."""
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in body.items()
        if value is not None
    }


async def read_upload(path: Path) -> BytesIO:
    """Read it whole first, so that a bad file is known not to have been sent."""
    try:
        return BytesIO(await asyncio.to_thread(path.read_bytes))
    except OSError as error:
        raise RefusedError(f"cannot read {path.name}: {error.strerror}") from None


def proxy_for(url: URL) -> str | None:
    """aiohttp's `trust_env` would look this up for every request, in two trips to a thread."""
    if proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = getproxies()
    scheme = "https" if url.scheme in ("https", "wss") else "http"
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy.startswith(("http://", "https://")):
        return proxy
    if "://" in proxy:
        raise FatalError(f"only HTTP proxies work; name one in {scheme.upper()}_PROXY")
    return f"http://{proxy}"


async def _never_repeat(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a dropped PUT. If that cannot connect, it looks as if none had left."""
    try:
        return await send(request)
    except _NEVER_LEFT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from None


def _json_object(content: bytes) -> Json | None:
    try:
        value = json.loads(content)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _retry_after(headers: Mapping[str, str]) -> Json:
    """The header's other form, a date, is left to a default."""
    value = headers.get("Retry-After", "").strip()
    return {"retry_after": float(value)} if value.replace(".", "", 1).isdecimal() else {}
