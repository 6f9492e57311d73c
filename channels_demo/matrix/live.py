"""Matrix's client API: a sync loop that leaves no gaps, and invites under the policy."""

import asyncio
import json
import logging
import re
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import Field
from yarl import URL

from channels_demo.matrix import MatrixAdapter, sync_events
from channels_demo.matrix.wire import CLIENT, segment
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.downloads import DownloadError, climbs
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.transport import FatalError, Intake
from channels_demo.toolkit.web import JSON, BaseUrl, WebOptions, WebTransport, bearer, read_upload
from kernel import Media, RefusedError
from kernel.facts import ReplyMode

log = logging.getLogger("channel_kit.matrix")

TIMELINE_LIMIT = 50
MAX_GAP = 10_000  # Events fetched for one room after an absence.
MAX_REMEMBERED = 10_000

_MXC = re.compile(r"mxc://(?P<server>[\w\[][\w.:\]-]*)/(?P<id>[\w-]+)")
_CODES = {429: "M_LIMIT_EXCEEDED", 413: "M_TOO_LARGE"}
_BAD_TOKEN = ("M_UNKNOWN_TOKEN", "M_MISSING_TOKEN", "M_USER_DEACTIVATED", "M_USER_LOCKED")


class MatrixOptions(WebOptions):
    base_url: BaseUrl = Field(description="The homeserver, such as https://matrix.example.org.")
    token_env: str = Field("MATRIX_ACCESS_TOKEN", description="The variable that holds the token.")
    poll_seconds: int = Field(25, ge=1, description="How long the server may hold a sync open.")
    reply_mode: ReplyMode = Field("reply", description="How a message is answered.")
    notices: bool = Field(False, description="Answer in m.notice, which other bots leave alone.")
    bots: tuple[str, ...] = Field((), description="The user ids of other bots.")


class MatrixTransport(WebTransport):
    Options = MatrixOptions
    options: MatrixOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._me = ""
        self._connected_at = ""  # The sync token of that moment.
        self._encrypted: Recent[str, bool] = Recent(MAX_REMEMBERED)
        self._told: Recent[str, bool] = Recent(MAX_REMEMBERED)  # The ids of state events.
        self._writing_direct = asyncio.Lock()

    async def connect(self) -> Any:
        me = await self._ask(f"GET {CLIENT}/account/whoami")
        if me.get("status") == 404 and not self._me:
            raise FatalError(f"{self.options.base_url} is no Matrix homeserver; check base_url")
        self._me = _needed(me, "whoami")["user_id"]
        if not self._connected_at:  # On a first run, this is where the backlog ends.
            self._connected_at = (await self._sync(None, 0, rooms=[]))["next_batch"]
        return self.adapter_for(
            MatrixAdapter,
            bot_id=self._me,
            bot_name=self._me[1:].partition(":")[0],
            download=self.download if self.files.limit else None,
            reply_mode=self.options.reply_mode,
            notices=self.options.notices,
            bots=self.options.bots,
        )

    async def listen(self, intake: Intake) -> None:
        owner, _, token = (intake.cursor or "").partition(" ")
        since = token if owner == self._me else None  # Another user's token means nothing.
        # A later sync does not repeat m.direct, and not every adapter keeps it across a restart.
        direct = await self._direct_rooms() if since else {}
        known: list[Json] = [{"type": "m.direct", "content": direct}] if direct else []
        wait = 0  # The first sync says at once whether syncing works.
        while True:
            response = await self._sync(since, wait)
            events = await self._news(response, since)
            invites = response.get("rooms", {}).get("invite", {})
            for room_id, room in invites.items():  # They too are told only once.
                await self._answer_invite(intake, room_id, room.get("invite_state", {}))
            since = response["next_batch"] if since else self._connected_at
            await intake.accept(known + events, f"{self._me} {since}")
            for each in events:
                if "state_key" in each and "event_id" in each:
                    self._told.put(each["event_id"], True)
            known = []
            wait = self.options.poll_seconds

    async def call(self, method: str, body: Json) -> Json:
        response = await self._call(method, body)
        if method.endswith("/createRoom") and body.get("is_direct") and "room_id" in response:
            with suppress(Exception):  # The room exists, and the caller must hear of it.
                await self._note_direct(body["invite"][0], response["room_id"])
        return response

    async def download(self, media: Media) -> Media:
        """Always through our own homeserver, which fetches what lives on another."""
        mxc = _MXC.fullmatch(media.id or "")
        if not mxc:
            raise DownloadError("the file has no mxc:// address")
        folder = URL(f"{self.options.base_url}/_matrix/client/v1/media/download/")
        url = folder / mxc["server"] / mxc["id"]
        return await self._fetch(media, url, folder.raw_path, bearer(self._token))

    async def _call(self, method: str, body: Json, held: float = 0) -> Json:
        """`method` is a verb and a path, with any query."""
        verb, _, target = method.partition(" ")
        path = target.partition("?")[0]
        if climbs(path):  # A sender chooses some ids, such as that of the event replied to.
            raise RefusedError(f"an id in the path of a {verb} leads out of it")
        target = quote(target.lstrip("/"), safe="/?&=+%:@!$")  # Escapes are left as they are.
        url = URL(f"{self.options.base_url}/{target}", encoded=True)
        headers = bearer(self._token)
        data: BytesIO | str | None = None
        if isinstance(body.get("file"), Path):
            data = await read_upload(body["file"])
            headers["Content-Type"] = body.get("content_type") or "application/octet-stream"
        elif verb != "GET":
            data = json.dumps(body)
            headers |= JSON
        answer = await self._request(f"{verb} {path}", verb, url, data, headers, held)
        if answer.body is not None and answer.status < 300:
            return answer.body
        failure = answer.body or {}
        if "errcode" not in failure:  # A proxy answered.
            code = _CODES.get(answer.status, "M_UNKNOWN")
            failure = {"errcode": code, "error": f"HTTP {answer.status}"}
        return failure | {"status": answer.status} | answer.wait

    async def _ask(self, method: str, body: Json | None = None, held: float = 0) -> Json:
        """A call of the transport's own. It waits out rate limits."""
        while True:
            answer = await self._call(method, body or {}, held)
            code = answer.get("errcode")
            if code in _BAD_TOKEN:
                raise FatalError(
                    f"the homeserver refused the token in {self.options.token_env} "
                    f"({code}); log the bot in again"
                )
            if code != "M_LIMIT_EXCEEDED":
                return answer
            wait = answer.get("retry_after") or answer.get("retry_after_ms", 5000) / 1000
            await asyncio.sleep(wait)

    async def _sync(self, since: str | None, wait: int, **only: list[str]) -> Json:
        if since:
            query = f"filter={_USUAL_FILTER}&since={segment(since)}"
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
        self._report_encryption(events)
        if since:
            return events
        # What was said before the bot first ran is not for it to answer.
        return [each for each in events if "state_key" in each or "room_id" not in each]

    async def _gap(self, room_id: str, start: str | None, since: str) -> list[Json]:
        """What a limited timeline leaves out, oldest first."""
        events: list[Json] = []
        while start:
            query = urlencode({"dir": "b", "from": start, "to": since, "limit": 500})
            page = await self._ask(f"GET {CLIENT}/rooms/{segment(room_id)}/messages?{query}")
            if page.get("errcode") == "M_FORBIDDEN" or len(events) >= MAX_GAP:
                log.warning("%s: some of what was said while the bot was away is skipped", room_id)
                break
            events += _needed(page, "reading missed messages").get("chunk", [])
            start = page.get("end") if page.get("end") != start else None
        return events[::-1]

    async def _answer_invite(self, intake: Intake, room_id: str, state: Json) -> None:
        """One that is not welcome is declined, so that it can be sent again once it is."""
        ours = ("m.room.member", self._me)
        found = [e for e in state.get("events", []) if (e.get("type"), e.get("state_key")) == ours]
        if not found:
            return
        invite = found[-1]  # Our server adds the real one after the inviter's preview.
        sender = invite["sender"]
        direct = invite["content"].get("is_direct") is True
        if not await intake.welcomes(sender, room_id, direct=direct):
            log.warning("declined the invite of %r to %r: not in the policy", sender, room_id)
            verb = "leave"
        else:
            verb = "join"
            if direct:  # First, because after a crash the invite would be gone.
                await self._note_direct(sender, room_id)
        answer = await self._ask(f"POST {CLIENT}/rooms/{segment(room_id)}/{verb}")
        if "errcode" in answer:  # One dead room must not stop the sync.
            log.warning("could not %s %r: %r", verb, room_id, answer.get("error"))

    async def _direct_rooms(self) -> Json:
        answer = await self._ask(f"GET {CLIENT}/user/{segment(self._me)}/account_data/m.direct")
        return {} if answer.get("errcode") == "M_NOT_FOUND" else _needed(answer, "m.direct")

    async def _note_direct(self, user: str, room_id: str) -> None:
        """No server does this: a room is direct because its members' clients say so."""
        async with self._writing_direct:
            direct = await self._direct_rooms()
            rooms = direct.get(user) or []
            if room_id not in rooms:
                method = f"PUT {CLIENT}/user/{segment(self._me)}/account_data/m.direct"
                answer = await self._ask(method, direct | {user: [*rooms, room_id]})
                if "errcode" in answer:
                    log.warning("could not add %r to m.direct: %r", room_id, answer.get("error"))

    def _report_encryption(self, events: list[Json]) -> None:
        kinds = ("m.room.encryption", "m.room.encrypted")
        rooms = {each.get("room_id", "") for each in events if each.get("type") in kinds}
        for room_id in sorted(rooms - self._encrypted.keys()):
            self._encrypted.put(room_id, True)
            log.warning("%r is encrypted, which is unsupported: the bot cannot read it", room_id)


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


_USUAL_FILTER = _filter(TIMELINE_LIMIT, ["*"])
