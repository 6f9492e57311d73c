"""Which rooms are encrypted, and which messages still wait for a key. `device` has the keys."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from channels_demo.matrix.wire import ENCRYPTED, missing_keys, room_path, segment, state_events
from channels_demo.toolkit.api import Call, GoneError, Json, unseen
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.transport import FatalError
from kernel import RefusedError
from kernel.extras.safe_text import describe

if TYPE_CHECKING:
    from channels_demo.matrix.live.device import Device

log = logging.getLogger("channel_kit.matrix")

KEY_WAIT_SECONDS = 30.0
MAX_WAITING = 500  # Any more are given up at once.
MAX_ROOMS = 10_000


class Waiting(BaseModel):
    """A message whose key has not come yet. Only where to find it again is stored."""

    room_id: str
    event_id: str
    timeline_place: Any = None
    event: Json | None = Field(None, exclude=True)
    since: float = Field(default_factory=monotonic, exclude=True)


class Encryption:
    """If the bot can have no device, it stays out of encrypted rooms, and `problem` says why."""

    def __init__(self, ask: Call, folder: Path) -> None:
        self.ask = ask
        self.folder = folder
        self.problem: str | None = "the bot has not connected yet"
        self.waiting: list[Waiting] = []
        self.rooms: Recent[str, bool] = Recent(MAX_ROOMS)  # Is each encrypted?
        # Until this time a sync would report at once that a room has become encrypted.
        self.in_step_until = 0.0
        self._login: tuple[str, str | None] = ("", None)
        self._device: Device | None = None
        self._opening = asyncio.Lock()

    async def set_up(self, user_id: str, device_id: str | None) -> None:
        self._login = user_id, device_id
        self.problem = None
        if not self.folder.exists():  # Nobody can write to the bot until its keys are published.
            await self.device()

    async def device(self) -> Device | None:
        """Opened at first need: nio takes seconds to load, and many bots never need it again."""
        if not self._device:
            async with self._opening:
                if not (self._device or self.problem):
                    self.problem = await self._open_device(*self._login)
                    if self.problem:
                        log.warning("the bot cannot use encrypted rooms: %s", self.problem)
        return self._device

    def close(self) -> None:
        if self._device:
            self._device.close()
            self._device = None

    async def device_for(self, room_id: str) -> Device | None:
        """The device that must encrypt for this room. None only if the room is surely plain."""
        is_encrypted = self.rooms.get(room_id)
        if is_encrypted is None or (not is_encrypted and monotonic() > self.in_step_until):
            with unseen("asking whether the room is encrypted"), suppress(GoneError):
                await self.ask(f"GET {room_path(room_id)}/state/m.room.encryption/", {})
                self.rooms.put(room_id, True)
            is_encrypted = self.rooms.get(room_id, False)  # A sync may have overtaken the answer.
            self.rooms.put(room_id, is_encrypted)
        if not is_encrypted:
            return None
        with unseen("opening the keys"):
            if device := await self.device():
                return device
        raise RefusedError(f"the room is encrypted, and {self.problem}")

    async def read_sync(self, sync: Json, events: list[Json]) -> list[Json]:
        """A sync's events, decrypted. One that lacks its key comes with a later sync instead."""
        for each in state_events(events, "m.room.encryption"):
            self.rooms.put(each["room_id"], True)
        if _concerns_keys(sync):
            await self.device()
        if self._device:
            await self._device.receive(sync)
        ready = await self._release(has_news="to_device" in sync or "device_lists" in sync)
        for each in events:
            event = await self.decrypt(each) if _is_encrypted(each) else each
            if _is_encrypted(event) and self._device and len(self.waiting) < MAX_WAITING:
                where = {name: event[name] for name in ("room_id", "event_id", "timeline_place")}
                self.waiting.append(Waiting(**where, event=event))
            else:
                ready.append(event)
        return ready

    async def decrypt(self, value: Json) -> Json:
        """An event with its latest edit, or a page of events, as far as we have the keys."""
        if isinstance(value.get("chunk"), list):
            return value | {"chunk": [await self.decrypt(each) for each in value["chunk"]]}
        if not (_is_encrypted(value) and (device := await self.device())):
            return value
        if edit := _latest_edit(value):
            edit |= await device.decrypt(edit)
        return await device.decrypt(value)

    async def _release(self, has_news: bool) -> list[Json]:
        """The waiting messages that can now be read, and those that have waited long enough."""
        ready: list[Json] = []
        for waiting in list(self.waiting):
            try:
                if waiting.event is None:  # It is from before a restart.
                    waiting.event = await self._fetch(waiting)
                elif has_news:
                    waiting.event = await self.decrypt(waiting.event)
                if _is_encrypted(waiting.event) and monotonic() - waiting.since < KEY_WAIT_SECONDS:
                    continue
                event = await self._fetch(waiting)  # It may have been edited or deleted meanwhile.
                ready += filter(None, [event, _latest_edit(event)])
            except RefusedError as error:
                log.warning("lost %r, which waited for its key: %r", waiting.event_id, str(error))
            self.waiting.remove(waiting)
        return ready

    async def _fetch(self, waiting: Waiting) -> Json:
        path = f"{room_path(waiting.room_id)}/event/{segment(waiting.event_id)}"
        return await self.decrypt(await self.ask(f"GET {path}", {}) | waiting.model_dump())

    async def _open_device(self, user_id: str, device_id: str | None) -> str | None:
        """Open the keys, or say why there can be none."""
        if not device_id:
            return "its token has no device; log the bot in to get one that has"
        try:
            module = await asyncio.to_thread(import_module, f"{__package__}.device")
            device = module.Device(self.ask, self.folder, user_id, device_id)
        except Exception as error:
            if isinstance(error, ImportError) and not self.folder.exists():
                return 'matrix-nio is missing; run pip install ".[matrix]"'
            # Another sync would acknowledge room keys that we have nowhere to keep.
            raise FatalError(
                f"the keys in {self.folder} cannot be opened ({describe(error)}); "
                "mend that, or delete the folder and log the bot in again"
            ) from None
        try:
            if await device.publish():
                self._device = device
                return None
        except RefusedError as error:
            return f"the homeserver does not take its keys ({error})"
        finally:
            if not self._device:
                device.close()
        return (
            f"the keys of its device {device_id} are lost, or belong to another client; "
            "log the bot in again to get a device of its own"
        )


def _concerns_keys(sync: Json) -> bool:
    return bool(sync.get("to_device", {}).get("events")) or any(missing_keys(sync))


def _latest_edit(event: Json) -> Json | None:
    match event:
        case {"unsigned": {"m.relations": {"m.replace": dict(edit)}}} if "content" in edit:
            return edit
    return None


def _is_encrypted(event: Json) -> bool:
    """A redacted event has no content, and state is never encrypted."""
    return (
        event.get("type") == ENCRYPTED and bool(event.get("content")) and "state_key" not in event
    )
