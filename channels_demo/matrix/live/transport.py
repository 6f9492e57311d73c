"""Matrix's client API: its requests, and a sync loop that leaves no gaps."""

import asyncio
import json
import logging
import math
import re
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from secrets import token_hex
from time import monotonic
from typing import Any
from urllib.parse import quote, unquote, urlencode

from pydantic import BaseModel, Field
from yarl import URL

from channels_demo.matrix.adapter import MatrixAdapter
from channels_demo.matrix.live.encryption import Encryption, Waiting
from channels_demo.matrix.live.joining import Join, Joining
from channels_demo.matrix.wire import (
    CLIENT,
    ENCRYPTED,
    MEGOLM,
    EncryptedMedia,
    check,
    localpart,
    room_path,
    segment,
    sync_events,
)
from channels_demo.toolkit.api import Json, unseen
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.downloads import DownloadError, climbs
from channels_demo.toolkit.transport import FatalError, Intake
from channels_demo.toolkit.web import JSON, BaseUrl, WebOptions, WebTransport, bearer, read_upload
from kernel import Media, NotDispatchedError, RefusedError
from kernel.facts import ReplyMode

log = logging.getLogger("channel_kit.matrix")

TIMELINE_LIMIT = 50
MAX_GAP = 10_000  # Events fetched for one room after an absence.
MAX_REMEMBERED = 10_000

_MXC = re.compile(r"mxc://(?P<server>[\w\[][\w.:\]-]*)/(?P<id>[\w-]+)")
_SEND = re.compile(r"(?P<start>PUT .*?/rooms/(?P<room>[^/]+)/send/)(?P<type>[^/]+)(?P<end>/.+)")
_CODES = {429: "M_LIMIT_EXCEEDED", 413: "M_TOO_LARGE"}
_BAD_TOKEN = ("M_UNKNOWN_TOKEN", "M_MISSING_TOKEN", "M_USER_DEACTIVATED")


class MatrixOptions(WebOptions):
    base_url: BaseUrl = Field(description="The homeserver, such as https://matrix.example.org.")
    token_env: str = Field("MATRIX_ACCESS_TOKEN", description="The variable that holds the token.")
    poll_seconds: int = Field(25, ge=1, description="How long the server may hold a sync open.")
    reply_mode: ReplyMode = Field("reply", description="How a message is answered.")
    notices: bool = Field(False, description="Answer in m.notice, which other bots leave alone.")
    bots: tuple[str, ...] = Field((), description="The user ids of other bots.")


class Unfinished(BaseModel):
    """What the sync token has moved past. It is stored with the token, so a crash loses none."""

    waiting: list[Waiting] = []
    joins: dict[str, Join] = {}


class MatrixTransport(WebTransport):
    Options = MatrixOptions
    options: MatrixOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._me = ""
        self._connected_at = ""  # The sync token of that moment.
        self._told: Recent[str, bool] = Recent(MAX_REMEMBERED)  # State events already handed over.
        keys = self.downloads.with_name(self.downloads.name.removesuffix("-downloads") + "-keys")
        self.encryption = Encryption(self._checked, keys)
        self.joining = Joining(self._checked, self.encryption)

    async def connect(self) -> Any:
        me = await self._ask(f"GET {CLIENT}/account/whoami")
        if me.get("status") == 404 and not self._me:
            raise FatalError(f"{self.options.base_url} is no Matrix homeserver; check base_url")
        self._me = _needed(me, "whoami")["user_id"]
        if not self._connected_at:  # On a first run, this is where the backlog ends.
            self._connected_at = (await self._sync(None, 0, rooms=[]))["next_batch"]
        self.joining.user_id = self._me
        await self.encryption.set_up(self._me, me.get("device_id"))
        return self.adapter_for(
            MatrixAdapter,
            bot_id=self._me,
            bot_name=localpart(self._me),
            download=self.download if self.files.limit else None,
            reply_mode=self.options.reply_mode,
            notices=self.options.notices,
            bots=self.options.bots,
        )

    async def listen(self, intake: Intake) -> None:
        since = self._read_cursor(intake.cursor or "")
        # A later sync does not repeat m.direct, and not every adapter keeps it across a restart.
        if since and (direct := await self.joining.direct_rooms()):
            await intake.accept([{"type": "m.direct", "content": direct}])
        wait = 0  # The first sync says at once whether syncing works.
        try:
            while True:
                since = await self._take_sync(intake, since, wait)
                wait = 1 if self.encryption.waiting else self.options.poll_seconds
        finally:
            self.encryption.in_step_until = 0
            self.joining.stop()

    async def call(self, method: str, body: Json) -> Json:
        if isinstance(body.get("file"), Path):
            return await self._upload(method, body)
        if method.endswith("/createRoom") and body.get("is_direct"):
            return await self._create_direct_room(method, body)
        send = _SEND.fullmatch(method)
        if send and (device := await self.encryption.device_for(unquote(send["room"]))):
            with unseen("encrypting"):
                body = await device.encrypt(unquote(send["room"]), unquote(send["type"]), body)
            method = send["start"] + ENCRYPTED + send["end"]
        try:
            response = await self._call(method, body)
        except FatalError as error:  # The caller must also learn that nothing was sent.
            raise NotDispatchedError(str(error)) from error
        return await self.encryption.decrypt(response)

    async def download(self, media: Media) -> Media:
        """Always through our own homeserver, which fetches what lives on another."""
        mxc = _MXC.fullmatch(media.id or "")
        if not mxc:
            raise DownloadError("the file has no mxc:// address")
        folder = URL(f"{self.options.base_url}/_matrix/client/v1/media/download/")
        url = folder / mxc["server"] / mxc["id"]
        plain = Media(**media.model_dump())
        saved = await self._fetch(plain, url, folder.raw_path, bearer(self._token))
        if isinstance(media, EncryptedMedia):
            if not (device := await self.encryption.device()):
                raise DownloadError(f"the file is encrypted, and {self.encryption.problem}")
            await asyncio.to_thread(device.decrypt_file, Path(saved.path or ""), media.file)
        return saved

    async def close(self) -> None:
        self.encryption.close()
        await super().close()

    # Requests

    async def _call(
        self, method: str, body: Json | BytesIO, held: float = 0, headers: Json = JSON
    ) -> Json:
        """`method` is a verb and a path, with any query."""
        verb, _, target = method.partition(" ")
        path = target.partition("?")[0]
        if climbs(path):  # A sender chooses some ids, such as that of the event replied to.
            raise RefusedError(f"an id in the path of a {verb} leads out of it")
        target = quote(target.lstrip("/"), safe="/?&=+%:@!$")  # Escapes are left as they are.
        url = URL(f"{self.options.base_url}/{target}", encoded=True)
        data = None if verb == "GET" else body if isinstance(body, BytesIO) else json.dumps(body)
        headers = headers | bearer(self._token)
        answer = await self._request(f"{verb} {path}", verb, url, data, headers, held)
        if answer.body is not None and answer.status < 300:
            return answer.body
        failure = answer.body or {}
        if (code := failure.get("errcode")) in _BAD_TOKEN:
            raise FatalError(
                f"the homeserver refused the token in {self.options.token_env} "
                f"({code}); log the bot in again"
            )
        if "errcode" not in failure:  # A proxy answered.
            code = _CODES.get(answer.status, "M_UNKNOWN")
            failure = {"errcode": code, "error": f"HTTP {answer.status}"}
        return failure | {"status": answer.status} | answer.wait

    async def _upload(self, method: str, body: Json) -> Json:
        """With the `room_id` of an encrypted room, the answer also has the file's `keys`."""
        data = await read_upload(body["file"])
        binary = {"Content-Type": "application/octet-stream"}
        if (room := body.get("room_id")) and (device := await self.encryption.device_for(room)):
            ciphertext, keys = await asyncio.to_thread(device.encrypt_file, data.getvalue())
            nameless = method.partition("?")[0]
            return await self._call(nameless, BytesIO(ciphertext), headers=binary) | {"keys": keys}
        headers = {"Content-Type": mime} if (mime := body.get("content_type")) else binary
        return await self._call(method, data, headers=headers)

    async def _create_direct_room(self, method: str, body: Json) -> Json:
        """Encrypted if the guest can read that, as people's own clients do it."""
        guest = body["invite"][0]
        if (device := await self.encryption.device()) and await device.can_reach(guest):
            state = {"type": "m.room.encryption", "content": {"algorithm": MEGOLM}}
            body = {"initial_state": [state]} | body
        response = await self._call(method, body)
        with suppress(Exception):  # If the room exists, the caller must hear of it.
            await self.joining.note_direct(guest, response["room_id"])
        return response

    async def _checked(self, method: str, body: Json) -> Json:
        return check(await self._call(method, body))

    async def _ask(self, method: str, body: Json | None = None, held: float = 0) -> Json:
        """A call of the transport's own. It waits out rate limits."""
        while True:
            answer = await self._call(method, body or {}, held)
            code = answer.get("errcode")
            if code == "M_USER_LOCKED":
                raise ConnectionError(
                    "the bot's account is locked; its token works again once an admin unlocks it"
                )
            if code != "M_LIMIT_EXCEEDED":
                return answer
            wait = answer.get("retry_after") or answer.get("retry_after_ms", 5000) / 1000
            await asyncio.sleep(wait)

    # Syncing

    async def _take_sync(self, intake: Intake, since: str | None, wait: int) -> str:
        """Hand over one sync, and return the token for the next."""
        encryption = self.encryption
        encryption.in_step_until = math.inf if wait else 0
        response = await self._sync(since, wait)
        # The next sync normally follows at once, but a full inbox can delay it.
        encryption.in_step_until = monotonic() + 1 if wait else 0
        events = await encryption.read_sync(response, await self._news(response, since))
        self.joining.follow_upgrades(events)
        for room_id, room in response.get("rooms", {}).get("invite", {}).items():
            preview = room.get("invite_state", {}).get("events", [])
            await self.joining.answer_invite(intake, room_id, preview)
        since = str(response["next_batch"]) if since else self._connected_at
        await intake.accept(events, self._cursor(since))
        self.joining.start()
        for each in events:
            if "state_key" in each and "event_id" in each:
                self._told.put(each["event_id"], True)
        return since

    def _cursor(self, since: str) -> str:
        if self.encryption.waiting or self.joining.wanted:
            unfinished = Unfinished(waiting=self.encryption.waiting, joins=self.joining.wanted)
            return f"{self._me} {since} {unfinished.model_dump_json()}"
        return f"{self._me} {since}"

    def _read_cursor(self, cursor: str) -> str | None:
        """Take up what was unfinished, and return the sync token."""
        owner, _, rest = cursor.partition(" ")
        # Another user's token means nothing.
        since, _, stored = (rest if owner == self._me else "").partition(" ")
        unfinished = Unfinished.model_validate_json(stored or "{}")
        self.encryption.waiting = unfinished.waiting
        self.joining.wanted = unfinished.joins
        return since or None

    async def _sync(self, since: str | None, wait: int, **only: list[str]) -> Json:
        if since:
            query = f"filter={_filter(TIMELINE_LIMIT, ['*'])}&since={segment(since)}"
        else:
            # Synapse would answer a first sync with the same filter from a cache, for two minutes.
            query = f"filter={_filter(1, ['*', token_hex(4)], **only)}"
        answer = await self._ask(f"GET {CLIENT}/sync?{query}&timeout={wait * 1000}", held=wait)
        return _needed(answer, "sync")

    async def _news(self, response: Json, since: str | None) -> list[Json]:
        """A sync's events with no gaps, and without the state that the adapter has had."""
        for room_id, room in response.get("rooms", {}).get("join", {}).items():
            timeline = room.get("timeline", {})
            if since and timeline.get("limited"):
                gap = await self._gap(room_id, timeline.get("prev_batch"), since)
                timeline["events"] = gap + timeline.get("events", [])
        events = [each for each in sync_events(response) if each.get("event_id") not in self._told]
        if since:
            return events
        # What was said before the bot first ran is not for it to answer.
        return [each for each in events if "state_key" in each or "room_id" not in each]

    async def _gap(self, room_id: str, start: str | None, since: str) -> list[Json]:
        """What a limited timeline leaves out, oldest first."""
        events: list[Json] = []
        while start:
            query = urlencode({"dir": "b", "from": start, "to": since, "limit": 500})
            page = await self._ask(f"GET {room_path(room_id)}/messages?{query}")
            if page.get("errcode") == "M_FORBIDDEN" or len(events) >= MAX_GAP:
                log.warning("%s: some of what was said while the bot was away is skipped", room_id)
                break
            events += _needed(page, "reading missed messages").get("chunk", [])
            start = page.get("end") if page.get("end") != start else None
        return events[::-1]


def _needed(answer: Json, what: str) -> Json:
    if "errcode" in answer:
        raise ConnectionError(f"{what} failed: {answer['errcode']} {answer.get('error', '')}")
    return answer


def _filter(limit: int, unwanted: list[str], **only: list[str]) -> str:
    """What a sync is to hold, encoded for its query."""
    nothing = {"not_types": unwanted}
    room = {
        "timeline": {"limit": limit},
        # The server does not know that a restart has cost us the names that it once sent.
        "state": {"lazy_load_members": True, "include_redundant_members": True},
        "ephemeral": nothing,
        "account_data": nothing,
        **only,
    }
    wanted = {"room": room, "presence": nothing, "account_data": {"types": ["m.direct"]}}
    return segment(json.dumps(wanted, separators=(",", ":")))
