"""One transport under supervision: it connects, listens, and comes back when it is cut off."""

from __future__ import annotations

import asyncio
import os
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ValidationError

from channels_demo.platforms import PACKAGED
from channels_demo.serve.log import PRIVATE_KEYS, keep_secret, log, safe_error
from channels_demo.serve.payloads import append_lines, for_reading, to_payload
from channels_demo.serve.tables import CURSORS, HEARD, STATES
from channels_demo.toolkit.scene import Json
from channels_demo.toolkit.transport import FatalError, Transport
from kernel import ConfigError, ContractError, Conversation, Sender
from kernel.extras.checks import identify

if TYPE_CHECKING:
    from channels_demo.serve.inbox import Inbox

MAX_BACKOFF = 60
STEADY_SECONDS = 30  # A connection that has lasted this long starts the backoff afresh.
DEAF_SECONDS = 5 * 60


class Health(NamedTuple):
    """A connection can be open and deaf, so `heard` is the figure to watch."""

    listening: bool
    heard: float | None  # When the transport last handed something over, even an empty poll.
    error: str | None  # Why it was last cut off, if nothing has been heard since.


def name_of(transport: Transport) -> str:
    return f"{transport.options.platform}:{transport.options.account}"


class Channel:
    """The `Intake` of one transport."""

    def __init__(self, transport: Transport, inbox: Inbox, record: Path | None) -> None:
        self.transport = transport
        self.inbox = inbox
        self.record = record
        self.name = name_of(transport)
        self.inbound = inbox.inbound
        self.adapter: Any = None
        self.cursor: str | None = None
        self.health = Health(False, None, None)
        self.tried = asyncio.Event()  # The first attempt to connect is over.
        self._stored_heard = 0.0
        self._state: str | None = None
        self._next_save: asyncio.Task[None] | None = None
        self._saving = asyncio.Lock()
        self._hands_over_when_idle = False  # A webhook does not, so its silence means nothing.
        self.secret_keys = transport.secret_keys
        if platform := PACKAGED.get(transport.options.platform):  # It may have been built by hand.
            self.secret_keys |= platform.secret_keys
        PRIVATE_KEYS.update(transport.private_keys)
        for key, variable in transport.options:
            if key.endswith("_env") and variable:
                keep_secret(os.environ.get(variable, ""))

    @property
    def why_deaf(self) -> str | None:
        if self.health.error or not self.health.listening:
            return self.health.error or "it is not connected"
        now = self.inbound.clock.now()
        if self._hands_over_when_idle and now - (self.health.heard or now) > DEAF_SECONDS:
            return "the connection has gone silent"
        return None

    async def supervise(self) -> None:
        """Run until cancelled. Raises `FatalError` if trying again cannot help."""
        clock = self.inbound.clock
        failures = 0
        while True:
            began = clock.now()
            try:
                await self._connect()
                await self.transport.listen(self)
                raise ConnectionError("the connection was closed")
            except (FatalError, ConfigError, ContractError) as error:
                problem = safe_error(error).removeprefix(f"{type(error).__name__}: ")
                self.health = self.health._replace(error=problem)
                break
            except Exception as error:
                self.health = self.health._replace(error=safe_error(error))
            finally:
                self.health = self.health._replace(listening=False)
                self.tried.set()
            if (self.health.heard or began) - began >= STEADY_SECONDS:
                failures = 0
            wait = min(2**failures, MAX_BACKOFF) * random.uniform(0.5, 1)
            failures += 1
            log.warning("down %s: %s; trying again in %.1f s", self.name, self.health.error, wait)
            await clock.sleep(wait)
        raise FatalError(f"{self.name}: {problem}")

    async def accept(self, events: Sequence[Json | str], cursor: str | None = None) -> None:
        if events:
            await self.inbox.wait_for_room()
        else:
            self._hands_over_when_idle = True
        await self._store_heard()
        if events or cursor not in (None, self.cursor):
            payloads = [to_payload(event, self.secret_keys) for event in events]
            await self.inbox.add(self, payloads, cursor)
            self.cursor = self.cursor if cursor is None else cursor
            self._record(payloads)
        self.health = Health(self.health.listening, self.inbound.clock.now(), None)

    async def welcomes(self, sender_id: str, room_id: str, *, direct: bool) -> bool:
        room = Conversation(kind="direct" if direct else "group", id=room_id)
        channel = identify(self.adapter)[0]
        policy = self.inbound.policy.in_conversation(channel, room)
        mode = policy.dm if direct else policy.groups
        if mode == "pairing":  # A stranger can be sent a code only in a room that we joined.
            return True
        return mode != "disabled" and policy.allows(channel, room, Sender(id=sender_id))

    async def save_state(self) -> None:
        """Store what the adapter has learnt. Events that finish together share one save."""
        if not isinstance(getattr(self.adapter, "state", None), BaseModel):
            return
        self._next_save = self._next_save or asyncio.create_task(self._save_state())
        await asyncio.shield(self._next_save)

    def _record(self, payloads: list[str]) -> None:
        """A recording is a convenience, so trouble with it must not stop the bot."""
        try:
            if self.record and payloads:
                private = self.transport.private_keys
                append_lines(self.record, [for_reading(each, private) for each in payloads])
        except OSError as error:
            log.warning("cannot record to %s: %s", self.record, error.strerror)

    async def _store_heard(self) -> None:
        """For `status`. The write shares the events' commit, so it is never behind them."""
        now = time.time()  # Another process reads it, so it is not the bot's own clock.
        if abs(now - self._stored_heard) >= 1:
            self._stored_heard = now
            await self.inbound.store.put(HEARD, self.name, now, wait=False)

    async def _save_state(self) -> None:
        async with self._saving:
            self._next_save = None  # Whatever is learnt from here on needs another save.
            try:
                state = self.adapter.state.model_dump_json()
            except ValueError as error:
                log.error("the state of %s cannot be stored: %s", self.name, safe_error(error))
                return
            if state != self._state:
                await self.inbound.store.put(STATES, self.name, state)
                self._state = state

    async def _connect(self) -> None:
        adapter = await self.transport.connect()
        if adapter is None:
            raise ContractError("connect() returned None; have it return the adapter")
        if self.adapter is None:
            self.cursor = await self.inbound.store.get(CURSORS, self.name)
            await self._restore_state(adapter)
            await self.inbox.resume(self, adapter)
        self.health = self.health._replace(listening=True)
        log.info("connected %s", self.name)
        self.tried.set()

    async def _restore_state(self, adapter: Any) -> None:
        self._state = await self.inbound.store.get(STATES, self.name)
        if self._state and isinstance(getattr(adapter, "state", None), BaseModel):
            try:
                adapter.state = adapter.state.model_validate_json(self._state)
            except ValidationError as error:
                raise FatalError(
                    f"the stored state does not fit the adapter ({safe_error(error)}); "
                    "give its new fields defaults, or use another store"
                ) from None
