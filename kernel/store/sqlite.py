"""A store that survives a crash: one SQLite file, written by one thread, many calls per commit.

A write returns only once its commit is on disk, so whatever has been acknowledged has been stored.
A read needs no trip to the thread if the row was written lately, or has certainly never been.
"""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from kernel.errors import StoreError
from kernel.facts import Excerpt
from kernel.store.database import DAMAGED, Batch, Database, Row
from kernel.store.memory import Window, add_entry, windows_in, write_row
from kernel.store.protocol import T, Table

DAY = 24 * 60 * 60
HISTORY_DAYS = 30
WINDOWS = 1000  # Kept in memory; the least recently written go first.
SLOTS = 2**23  # With a million keys in the file, one in nine of the others shares a slot.
KEYS_PER_TRIP = 1000

Answer = asyncio.Future[list[Row]]
Loop = asyncio.AbstractEventLoop


class SqliteStore:
    """Opens or creates `path`, for this store alone until `close`.

    A `guest` takes no lock and creates nothing. It is for tools that look in on a running bot,
    which sees their writes to a `shared` table at once, and all others from its next `items`.
    """

    persistent = True

    def __init__(self, path: str | os.PathLike[str], *, guest: bool = False) -> None:
        self.path, self._guest = Path(path).resolve(), guest
        self._file, self._thread = Database(self.path, guest), ThreadPoolExecutor(1, "store")
        self._batch = Batch()
        self._loop: Loop | None = None  # Set while there is work.
        self._closing: Answer | None = None
        self._stamp = self._epoch = 0
        # What is known of the file. A place is a table's name, or "" for history, and a key.
        self._recent: dict[Row, Row] = {}  # Every place written since the journal was last folded.
        self._windows: OrderedDict[str, Window | Answer] = OrderedDict()  # Known, or being read.
        self._used = bytearray(SLOTS)  # By hash. A place whose slot is 0 is not in the file.
        self._unread: Row | None = ("", "")  # The file's places from here on are not in `_used`.
        self._sure_until = 0.0  # After this time, none of the above answers a read.

    async def get(self, table: Table[T], key: str) -> T | None:
        row = self._recent.get(place := (table.name, str(key)))
        if time.time() < self._sure_until and not table.shared:
            if row:
                return self._decode(table.type, row[2]) if len(row) > 2 else None
            if self._lacks(place):
                return None
        rows = await self._ask("get", place, fold=bool(row))
        return self._decode(table.type, rows[0][0]) if rows else None

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None:
        now, place = time.time_ns(), (table.name, str(key))
        self._stamp = now if now > self._stamp else self._stamp + 1
        expires = table.keep_days and now / 1e9 + table.keep_days * DAY
        row = *place, _encode(table.type, value), self._stamp, expires
        self._next_batch().rows[place] = self._recent[place] = row
        self._used[hash(place) % SLOTS] = 1
        if wait:
            await self._answer()

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None:
        place = table.name, str(key)
        self._next_batch().rows[place] = self._recent[place] = place
        if wait:
            await self._answer()

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        rows = await self._ask("items", (table.name,), fold=True)
        return [(key, self._decode(table.type, value)) for key, value in rows]

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        value, expires = _encode(Excerpt, entry), time.time() + HISTORY_DAYS * DAY
        keep = int(min(limit, 2**31))  # The journal must hold nothing that SQLite would refuse.
        window = self._change_window("append", (str(key), entry.id, value, keep, expires))
        add_entry(window, entry, keep)
        if wait:
            await self._answer()

    async def read_history(self, key: str) -> list[Excerpt]:
        place = "", (key := str(key))
        if time.time() < self._sure_until:
            if isinstance(window := self._windows.get(key), dict):
                return list(window.values())
            if self._lacks(place):
                return []
        answer = self._ask("window", (key,), fold=place in self._recent)
        write_row(self._windows, key, answer, WINDOWS)
        entries = [self._decode(Excerpt, value) for (value,) in await answer]
        if self._windows.get(key) is answer:  # A write meanwhile would have taken it out.
            self._windows[key] = {entry.id: entry for entry in entries}
        return entries

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        window = self._change_window("clear", (str(key), to_json(list(ids)).decode()))
        for id in ids:
            window.pop(id, None)
        if wait:
            await self._answer()

    async def retract_history(self, room: str, id: str) -> None:
        for key in windows_in(room, self._windows):
            del self._windows[key]
        await self._ask("retract", (room, id), fold=True)

    async def close(self) -> None:
        """Finish what was asked, and let go of the file."""
        if not self._closing:
            self._next_batch(fold=True)
            self._closing, self._sure_until = self._answer(), 0
        with suppress(StoreError):  # What could not be folded is safe in the journal.
            await asyncio.shield(self._closing)
        self._thread.shutdown()
        self._file.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _lacks(self, place: Row) -> bool:
        return not (self._unread or self._used[hash(place) % SLOTS])

    def _change_window(self, step: str, values: Row) -> Window:
        """Ask for a change, and give the window to make it in too: a dummy if it is not known."""
        self._next_batch().steps.append((step, values))
        place = "", (key := values[0])
        window = self._windows.pop(key, {} if self._lacks(place) else None)
        self._recent[place], self._used[hash(place) % SLOTS] = place, 1
        if not isinstance(window, dict):
            return {}
        write_row(self._windows, key, window, WINDOWS)
        return window

    def _next_batch(self, fold: bool = False) -> Batch:
        """Whatever is asked while one commit is under way goes into the next."""
        if self._closing:
            raise StoreError(f"{self.path} is closed")
        if not self._loop or self._loop.is_closed():
            if self._loop:  # It ended before it heard how its last commit went.
                self._doubt()
            self._loop = asyncio.get_running_loop()
            self._loop.call_soon(self._send, self._loop)
        self._batch.fold |= fold
        return self._batch

    def _ask(self, step: str, values: Row, fold: bool) -> Answer:
        return self._answer(self._next_batch(fold).query(step, values))

    def _answer(self, query: int = -1) -> Answer:
        self._batch.waiting.append((answer := Answer(loop=self._loop), query))
        return answer

    def _send(self, loop: Loop) -> None:
        batch, self._batch = self._batch, Batch()
        if not (batch.waiting or batch.rows or batch.steps):
            self._loop = None
            return
        if batch.fold or self._file.is_due or not self._sure_until:
            batch.fold, self._recent = True, {}
        if self._unread:
            batch.query("keys", (*self._unread, KEYS_PER_TRIP))
        self._thread.submit(self._commit, loop, batch)

    def _commit(self, loop: Loop, batch: Batch) -> None:
        """The only method that runs on the thread."""
        try:
            self._file.commit(batch)
        except Exception as error:
            loop.call_soon_threadsafe(self._receive, loop, batch, error)
        else:
            loop.call_soon_threadsafe(self._receive, loop, batch, None)

    def _receive(self, loop: Loop, batch: Batch, error: Exception | None) -> None:
        if error:
            self._doubt()
        else:
            self._learn(batch)
        for answer, query in batch.waiting:
            if answer.cancelled():
                continue
            if error:
                answer.set_exception(self._file.explain(error))
            else:
                answer.set_result(batch.results.get(query))
        loop.call_soon(self._send, loop)  # After those just answered have asked again.

    def _learn(self, batch: Batch) -> None:
        """Start afresh if the file has changed unasked. Otherwise take in a page of its keys."""
        places: Collection[Row] = ()
        if self._epoch != self._file.epoch:
            self._epoch, self._used, self._unread = self._file.epoch, bytearray(SLOTS), ("", "")
            self._windows.clear()
            places = self._recent
        elif self._unread:
            places = page = batch.results[len(batch.steps) - 1]
            self._unread = page[-1] if len(page) == KEYS_PER_TRIP else None
        for place in places:
            self._used[hash(place) % SLOTS] = 1
        self._sure_until = 0 if self._guest or self._closing else self._file.next_sweep

    def _doubt(self) -> None:
        """Memory may hold what was not stored, so ask the file until a fold has gone well."""
        self._sure_until = 0
        self._windows.clear()

    def _decode(self, cls: Any, value: bytes) -> Any:
        try:
            return _codec(cls).validator.validate_json(value)
        except ValidationError as error:
            raise StoreError(f"{self.path} {DAMAGED}") from error


@cache
def _codec(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def _encode(cls: Any, value: object) -> bytes:
    return _codec(cls).serializer.to_json(value, exclude_defaults=True)
