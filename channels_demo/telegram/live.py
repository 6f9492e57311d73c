"""Telegram's Bot API: long polling, calls and files."""

import asyncio
import json
import logging
import mimetypes
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import FormData
from pydantic import Field
from yarl import URL

from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.api import Json
from channels_demo.toolkit.downloads import DownloadError
from channels_demo.toolkit.transport import FatalError, Intake
from channels_demo.toolkit.web import JSON, BaseUrl, WebOptions, WebTransport, as_form, read_upload
from kernel import Media, NotDispatchedError
from kernel.facts import ReplyMode

log = logging.getLogger("channel_kit.telegram")

# Telegram keeps an update for a day, and after a quiet week numbers the next at random. An offset
# from before that could acknowledge updates that we never saw.
OFFSET_LIFE = 2 * 24 * 3600
SHORTEST_POLL = 0.2  # Some servers answer an empty poll at once.


class TelegramOptions(WebOptions):
    token_env: str = Field("TELEGRAM_BOT_TOKEN", description="The variable that holds the token.")
    base_url: BaseUrl = Field("https://api.telegram.org", description="The Bot API server's root.")
    poll_seconds: int = Field(25, ge=1, description="How long Telegram may hold a poll open.")
    reply_mode: ReplyMode | None = Field(None, description="How a message is answered.")
    link_previews: bool = Field(False, description="Let Telegram preview links in answers.")


class TelegramTransport(WebTransport):
    Options = TelegramOptions
    options: TelegramOptions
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
        """The next poll's offset acknowledges what came before it, so that is stored first."""
        cursor = intake.cursor
        wait = 0  # The first poll says at once whether polling works.
        while True:
            started = time.monotonic()
            # Without `allowed_updates`, Telegram keeps the filter of whoever last had the token.
            poll: Json = {"timeout": wait, "offset": self._offset(cursor), "allowed_updates": []}
            updates = await self._ask("getUpdates", poll)
            last = _last_id(updates)
            if last is None:
                await intake.accept(updates)
                if wait:
                    await asyncio.sleep(started + SHORTEST_POLL - time.monotonic())
            else:  # It counts even if it is lower than the one before.
                cursor = f"{self._bot_id} {last + 1} {time.time():.0f}"
                await intake.accept(updates, cursor)
                await asyncio.gather(*map(self._stop_spinner, _press_ids(updates)))
            wait = self.options.poll_seconds

    async def call(self, method: str, body: Json) -> Json:
        url = URL(f"{self.options.base_url}/bot{self._token}/{method}")
        if any(isinstance(value, Path) for value in body.values()):
            answer = await self._request(method, "POST", url, await _with_files(body))
        else:
            data = json.dumps({name: value for name, value in body.items() if value is not None})
            held = body.get("timeout") or 0
            answer = await self._request(method, "POST", url, data, JSON, held)
        if answer.body and "ok" in answer.body:
            return answer.body | answer.wait
        # This is a proxy's error page. It is left out, as it may repeat the token in the address.
        failure = {"ok": False, "error_code": answer.status, "description": "not a Bot API answer"}
        return failure | answer.wait

    async def download(self, media: Media) -> Media:
        response = await self.call("getFile", {"file_id": media.id})
        path = response["ok"] and response["result"].get("file_path")
        if not path:
            raise DownloadError(f"Telegram gave no file: {response.get('description')}")
        folder = URL(f"{self.options.base_url}/file/bot{self._token}/")
        return await self._fetch(media, folder / path.lstrip("/"), folder.raw_path, {})

    async def _stop_spinner(self, press_id: str) -> None:
        """A pressed button spins until this call. It fails for a press that has waited too long."""
        with suppress(ConnectionError, NotDispatchedError):
            await self.call("answerCallbackQuery", {"callback_query_id": press_id})

    def _offset(self, cursor: str | None) -> int | None:
        match (cursor or "").split():
            case [self._bot_id, offset, since] if time.time() - int(since) < OFFSET_LIFE:
                return int(offset)
        return None

    async def _ask(self, method: str, body: Json) -> Any:
        """The result of a call that the bot cannot do without."""
        while (response := await self.call(method, body)).get("error_code") == 429:
            wait = (response.get("parameters") or response).get("retry_after")
            await asyncio.sleep(wait or 5)
        if response["ok"]:
            return response["result"]
        code = response.get("error_code")
        why = self._scrub(str(response.get("description")))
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


def _last_id(updates: list[Any]) -> int | None:
    for update in reversed(updates):
        if isinstance(update, dict) and isinstance(update.get("update_id"), int):
            return int(update["update_id"])
    return None


def _press_ids(updates: list[Any]) -> Iterator[str]:
    for update in updates:
        match update:
            case {"callback_query": {"id": str(id)}}:
                yield id


async def _with_files(body: Json) -> FormData:
    """A form. `filename` is no field of it, but the name that people see of the file."""
    files = {name: value for name, value in body.items() if isinstance(value, Path)}
    others = {name: value for name, value in body.items() if name not in (*files, "filename")}
    form = FormData(as_form(others), quote_fields=False)  # File names go as they are written.
    for name, path in files.items():
        # The name is part of a header, so it can hold no control character.
        filename = re.sub(r"[\x00-\x1f\x7f]", "_", body.get("filename") or path.name)
        kind = mimetypes.guess_type(filename)[0] or "application/octet-stream"
        form.add_field(name, await read_upload(path), filename=filename, content_type=kind)
    return form
