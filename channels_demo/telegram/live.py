"""Telegram by long polling, on python-telegram-bot's request layer.

Its `Bot` is passed by: that turns updates and errors into objects, and an adapter reads them whole.
"""

import asyncio
import json
import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import httpx
from pydantic import Field
from telegram import InputFile
from telegram.request import HTTPXRequest, RequestData
from telegram.request._requestparameter import RequestParameter
from yarl import URL

from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.downloads import DownloadError
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.transport import FatalError, Intake
from channels_demo.toolkit.web import (
    TRANSFER_SECONDS,
    BaseUrl,
    WebOptions,
    WebTransport,
    read_upload,
    retry_after,
)
from kernel import Media
from kernel.facts import ReplyMode

log = logging.getLogger("channel_kit.telegram")

# Telegram keeps an update for a day, and after a quiet week numbers the next at random. An offset
# from before that could acknowledge updates that we never saw.
OFFSET_LIFE = 2 * 24 * 3600
SHORTEST_POLL = 0.2  # Some servers answer an empty poll at once.

_throttle: ContextVar[Json] = ContextVar("throttle")  # The SDK returns no headers.


class TelegramOptions(WebOptions):
    token_env: str = Field("TELEGRAM_BOT_TOKEN", description="The variable that holds the token.")
    base_url: BaseUrl = Field("https://api.telegram.org", description="The Bot API server's root.")
    poll_seconds: int = Field(25, ge=1, description="How long Telegram may hold a poll open.")
    reply_mode: ReplyMode | None = Field(None, description="How a message is answered.")
    link_previews: bool = Field(False, description="Let Telegram preview links in answers.")


class TelegramTransport(WebTransport):
    Options = TelegramOptions
    options: TelegramOptions
    never_left = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
    _client: HTTPXRequest | None = None
    _bot_id = ""

    async def connect(self) -> Any:
        me = await self._ask("getMe", {})
        if not self._bot_id and me.get("can_read_all_group_messages") is False:
            log.warning(
                "Telegram's privacy mode hides group talk, plain @mentions too, unless the bot is "
                "an admin. Turn it off with /setprivacy at @BotFather, and add the bot again."
            )
        self._bot_id = str(me["id"])
        return self.adapter_for(
            TelegramAdapter,
            bot_id=self._bot_id,
            bot_name=me.get("username"),
            download=self.download if self.files.limit else None,
            reply_mode=self.options.reply_mode,
            link_previews=self.options.link_previews,
        )

    async def listen(self, intake: Intake) -> None:
        """The next poll's offset is the acknowledgement, so it is read from the stored cursor."""
        cursor, wait = intake.cursor, 0  # The first poll says at once whether polling works.
        while True:
            started = time.monotonic()
            updates = await self._ask("getUpdates", {"timeout": wait, **self._offset(cursor)})
            ids = [each.get("update_id") for each in updates if isinstance(each, dict)]
            if ids := [id for id in ids if isinstance(id, int)]:
                cursor = f"{self._bot_id} {ids[-1] + 1} {time.time():.0f}"  # Even if it is lower.
            await intake.accept(updates, cursor if ids else None)
            if wait and not ids:
                await asyncio.sleep(started + SHORTEST_POLL - time.monotonic())
            wait = self.options.poll_seconds

    async def call(self, method: str, body: Json) -> Json:
        fields = [await _parameter(name, value) for name, value in body.items()]
        # A connection can die without a word. Only this timeout ends a poll on such a one.
        patience = self.options.timeout + (body.get("timeout") or 0)
        url = f"{self.options.base_url}/bot{self._token}/{method}"
        with self._request(method):
            status, data = await self._open().do_request(url, "POST", RequestData(fields), patience)
        with suppress(ValueError):
            if isinstance(response := json.loads(data), dict) and "ok" in response:
                return response | _throttle.get({})
        # A proxy's error page, which may well repeat the address.
        failure = {"ok": False, "error_code": status, "description": "not a Bot API answer"}
        return failure | _throttle.get({})

    async def download(self, media: Media) -> Media:
        response = await self.call("getFile", {"file_id": media.id})
        if not (path := response["ok"] and response["result"].get("file_path")):
            raise DownloadError(f"Telegram gave no file: {response.get('description')}")
        folder = URL(f"{self.options.base_url}/file/bot{self._token}/")
        url = folder / path.lstrip("/")
        return await self._fetch(media, url, media.name or url.name, folder.raw_path, bearer=False)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.shutdown()
        logging.getLogger("httpx").removeFilter(self._hide_token)
        await super().close()

    def _open(self) -> HTTPXRequest:
        if self._client is None:
            logging.getLogger("httpx").addFilter(self._hide_token)
            self._client = HTTPXRequest(
                connect_timeout=self.options.timeout,
                write_timeout=self.options.timeout,
                pool_timeout=self.options.timeout,
                media_write_timeout=TRANSFER_SECONDS,
                httpx_kwargs={"event_hooks": {"response": [_note_throttle]}},
            )
        return self._client

    def _hide_token(self, record: logging.LogRecord) -> bool:
        """httpx logs every address, and the token is part of ours."""
        record.msg, record.args = self._scrub(record.getMessage()), ()
        return True

    def _offset(self, cursor: str | None) -> Json:
        match (cursor or "").split():
            case [self._bot_id, offset, since] if time.time() - int(since) < OFFSET_LIFE:
                return {"offset": int(offset)}
        return {}

    async def _ask(self, method: str, body: Json) -> Any:
        """The result of a call that the bot cannot do without."""
        while (response := await self.call(method, body)).get("error_code") == 429:
            wait = (response.get("parameters") or response).get("retry_after")
            await asyncio.sleep(wait or 5)
        if response["ok"]:
            return response["result"]
        code, why = response.get("error_code"), self._scrub(str(response.get("description")))
        if code == 401 or (code == 404 and method == "getMe" and not self._bot_id):
            raise FatalError(
                f"Telegram refused the token in {self.options.token_env} ({code} {why}); "
                "get one from @BotFather, and check base_url if you set it"
            )
        if code == 409 and "webhook is active" in why:
            raise FatalError("this bot has a webhook, so it cannot poll; call deleteWebhook first")
        if code == 409:  # Our own poll from before a reconnect can be that other one, for a while.
            raise ConnectionError("409: another process is polling with this token; stop it")
        raise ConnectionError(f"{method} got {code} {why}")


async def _parameter(name: str, value: object) -> RequestParameter:
    if isinstance(value, Path):
        value = InputFile(await read_upload(value), filename=value.name)
    return RequestParameter.from_input(name, value)


async def _note_throttle(response: httpx.Response) -> None:
    _throttle.set(retry_after(response.headers))
