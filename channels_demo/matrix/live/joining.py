"""How the bot gets into rooms: by an invite that the policy welcomes, or by a room's upgrade."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode

from channels_demo.matrix.live.encryption import Encryption
from channels_demo.matrix.wire import CLIENT, room_path, segment, state_events
from channels_demo.toolkit.api import Call, GoneError, Json
from channels_demo.toolkit.transport import Intake
from kernel import RateLimitedError, RefusedError

log = logging.getLogger("channel_kit.matrix")

PAUSES = tuple(2.0**n for n in range(12))  # Seconds after each failed try: over an hour in all.


class Join(NamedTuple):
    via: str  # A server that is in the room.
    is_upgrade: bool = False


class Joining:
    """Joins run beside the sync, because over federation they can be slow, or fail for a while."""

    def __init__(self, ask: Call, encryption: Encryption) -> None:
        self.ask = ask
        self.encryption = encryption
        self.user_id = ""
        self.wanted: dict[str, Join] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._writing_direct = asyncio.Lock()

    def start(self) -> None:
        for room_id in self.wanted.keys() - self._tasks.keys():
            self._tasks[room_id] = asyncio.create_task(self._keep_trying(room_id))

    def stop(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].cancel()

    async def answer_invite(self, intake: Intake, room_id: str, events: list[Json]) -> None:
        """One that is not welcome is declined, so that it can be sent again once it is."""
        # Our server adds the real invite after the inviter's preview, so the last one counts.
        preview = {(each.get("type"), each.get("state_key")): each for each in events}
        if not (invite := preview.get(("m.room.member", self.user_id))):
            return
        sender = invite["sender"]
        direct = invite["content"].get("is_direct") is True
        create = preview.get(("m.room.create", ""), {}).get("content")
        is_welcome = await intake.welcomes(sender, room_id, direct=direct)
        if not (is_welcome or await self._is_successor(room_id, create)):
            log.warning("declined the invite of %r to %r: not in the policy", sender, room_id)
            await self._leave(room_id)
        elif ("m.room.encryption", "") in preview and not await self.encryption.device():
            log.warning("declined the invite of %r to %r: it is encrypted", sender, room_id)
            await self._leave(room_id, reason="This bot is not set up for encrypted rooms.")
        else:
            if direct:
                await self.note_direct(sender, room_id)
            if earlier := self._tasks.pop(room_id, None):  # It may yet fail for lack of an invite.
                earlier.cancel()
            self.wanted[room_id] = Join(sender.partition(":")[2])

    def follow_upgrades(self, events: list[Json]) -> None:
        for tombstone in state_events(events, "m.room.tombstone"):
            new = tombstone["content"].get("replacement_room")
            if isinstance(new, str) and new.startswith("!"):
                log.warning("%r was upgraded to %r", tombstone["room_id"], new)
                self.wanted.setdefault(new, Join(tombstone["sender"].partition(":")[2], True))

    async def direct_rooms(self) -> Json:
        with suppress(GoneError):
            return await self.ask(f"GET {self._m_direct}", {})
        return {}

    async def note_direct(self, user: str, room_id: str) -> None:
        """No server does this: a room is direct because its members' clients say so."""
        async with self._writing_direct:
            direct = await self.direct_rooms()
            rooms = direct.get(user) or []
            try:
                if room_id not in rooms:
                    await self.ask(f"PUT {self._m_direct}", direct | {user: [*rooms, room_id]})
            except RefusedError as error:
                log.warning("could not add %r to m.direct: %r", room_id, str(error))

    @property
    def _m_direct(self) -> str:
        return f"{CLIENT}/user/{segment(self.user_id)}/account_data/m.direct"

    async def _keep_trying(self, room_id: str) -> None:
        for pause in PAUSES:
            try:
                await self._join(room_id, self.wanted[room_id])
                break
            except RefusedError as error:
                log.warning("could not join %r, so invite the bot: %r", room_id, str(error))
                break
            except Exception as error:
                log.warning("could not join %r: %r", room_id, str(error))
                asked = error.retry_after if isinstance(error, RateLimitedError) else 0
                await asyncio.sleep(max(pause, asked))
        del self.wanted[room_id]
        del self._tasks[room_id]

    async def _join(self, room_id: str, join: Join) -> None:
        # A false tombstone must not get the bot out of a room that it is in.
        if join.is_upgrade and await self._is_member(room_id):
            return
        query = urlencode({"via": join.via, "server_name": join.via})  # The second is the old name.
        await self.ask(f"POST {CLIENT}/join/{segment(room_id)}?{query}", {})
        if join.is_upgrade:  # Only a member can see what a room says of its predecessor.
            create = await self.ask(f"GET {room_path(room_id)}/state/m.room.create/", {})
            if not await self._is_successor(room_id, create):
                log.warning("left %r, which does not name the old room as its predecessor", room_id)
                await self._leave(room_id)

    async def _is_member(self, room_id: str) -> bool:
        return room_id in (await self.ask(f"GET {CLIENT}/joined_rooms", {}))["joined_rooms"]

    async def _is_successor(self, room_id: str, create: Any) -> bool:
        """Any room can claim a predecessor. It counts if that room's tombstone says the same."""
        match create:
            case {"predecessor": {"room_id": str(old)}}:
                with suppress(RefusedError):
                    tombstone = await self.ask(f"GET {room_path(old)}/state/m.room.tombstone/", {})
                    return tombstone.get("replacement_room") == room_id
        return False

    async def _leave(self, room_id: str, **body: str) -> None:
        try:
            await self.ask(f"POST {room_path(room_id)}/leave", body)
        except Exception as error:  # One dead room must not stop the sync.
            log.warning("could not leave %r: %r", room_id, str(error))
