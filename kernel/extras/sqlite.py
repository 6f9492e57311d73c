"""A store that survives a crash: one SQLite file.

Statements run at once, inside a transaction that is committed on the event loop's next turn. So all
the runs that write together share one commit, and a write returns only when that is on disk.
"""

import asyncio
import json
import os
import sqlite3
import threading
import time
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from pydantic import TypeAdapter, ValidationError

from kernel.errors import StoreError
from kernel.facts import Excerpt
from kernel.store import T, Table

VERSION = 3
APPLICATION_ID = 0x43484B54  # "CHKT"
DAY = 24 * 60 * 60
HISTORY_DAYS = 30
SWEEP_SECONDS = 60 * 60
CHECKPOINT_SECONDS = 1  # How long a commit may be in the -wal file alone.
UNHURRIED_SECONDS = 0.005  # How long a write that nobody waits for may wait for company.

SCHEMA = f"""
CREATE TABLE rows (
    name TEXT, key TEXT, value BLOB, written INTEGER, expires REAL, PRIMARY KEY (name, key)
);
CREATE TABLE IF NOT EXISTS history (
    key TEXT, place INTEGER, id TEXT, value BLOB, keep INTEGER, expires REAL,
    PRIMARY KEY (key, place), UNIQUE (key, id)
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS keep_newest AFTER INSERT ON history BEGIN
    DELETE FROM history WHERE key = new.key AND place <= (
        SELECT place FROM history WHERE key = new.key ORDER BY place DESC LIMIT 1 OFFSET new.keep
    );
END;
CREATE TABLE IF NOT EXISTS journal (changes BLOB);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 2;
"""
FROM_1 = f"ALTER TABLE rows RENAME TO v1; {SCHEMA} INSERT INTO rows SELECT * FROM v1; DROP TABLE v1"
# Format 3 says since when a part is in flight. Before, that was the last write to its row.
FROM_2 = """
UPDATE rows SET value = json_set(CAST(value AS TEXT), '$.in_flight_since', written / 1e9)
    WHERE name = 'outbox';
PRAGMA user_version = 3
"""
# Without fullfsync, macOS leaves a commit in the drive's cache, where a power cut loses it.
SETTINGS = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
PRAGMA wal_autocheckpoint = 0"""
_IN_ROOM = "key >= ? AND key < ? || ';' AND substr(key, ?, 1) IN ('', ':') AND id = ?"
WRITES = {  # A journal names its changes by these keys.
    "put": """INSERT INTO rows VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
        SET value = excluded.value, written = excluded.written, expires = excluded.expires""",
    "delete": "DELETE FROM rows WHERE name = ? AND key = ?",
    "append": """REPLACE INTO history SELECT key, coalesce(
            (SELECT place FROM history WHERE key = new.key AND id = new.id),
            (SELECT max(place) + 1 FROM history WHERE key = new.key), 1), id, value, keep, expires
        FROM (SELECT ? AS key, ? AS id, ? AS value, ? AS keep, ? AS expires) AS new""",
    "clear": "DELETE FROM history WHERE key = ? AND id IN (SELECT value FROM json_each(?))",
    "retract": f"DELETE FROM history WHERE {_IN_ROOM}",
    "edit": f"""UPDATE history SET value = json_set(CAST(value AS TEXT), '$.body', ?)
        WHERE {_IN_ROOM}""",
}
RESTORE = "restore a backup, or move it away to start afresh"
DAMAGED = f"is damaged; {RESTORE}"
_CAUSES = {
    "SQLITE_BUSY": "is in use by another process or store; stop that one (in a notebook, "
    "`await bot.stop()` or `await store.close()`), or use another file",
    "SQLITE_FULL": "cannot be written, because the disk is full",
    "SQLITE_CORRUPT": DAMAGED,
    "SQLITE_NOTADB": "is damaged or is no SQLite file; move it away to start afresh",
}


class SqliteStore:
    """Opens or creates `path`, for this store alone until `close`.

    A `guest` takes no lock and creates nothing. It is for tools that look in on a running bot.
    """

    persistent = True
    _last_writer: ClassVar[WeakValueDictionary[object, "SqliteStore"]] = WeakValueDictionary()

    def __init__(self, path: str | os.PathLike[str], *, guest: bool = False) -> None:
        self.path = Path(path).resolve()
        self._waiting: list[asyncio.Future[None]] = []  # For the open transaction's commit.
        self._failure: Exception | None = None  # Why that transaction cannot be committed.
        self._timer: asyncio.TimerHandle | None = None
        self._checkpoint_timer: asyncio.TimerHandle | None = None
        self._is_guest = guest
        self._next_sweep = float("inf") if guest else 0
        self._stamp = 0  # Orders the rows by their last write, even if the clock is set back.
        self._is_closed = False
        lock_path = self._lock_path = Path(f"{self.path}-lock")
        try:
            with ExitStack() as files:
                if lock_path.exists() and self.path.exists() and not self.path.stat().st_size:
                    raise StoreError(f"{self.path} has been emptied; {RESTORE}")
                if not guest:  # The system frees this lock when its process dies.
                    lock = files.enter_context(_connect(lock_path, guest, 0.2))  # See has_owner.
                    lock.execute("BEGIN EXCLUSIVE")
                self._db = files.enter_context(_connect(self.path, guest, 10))
                self._check_and_upgrade(guest)
                self._files = files.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from error

    async def get(self, table: Table[T], key: str) -> T | None:
        rows = self._read("SELECT value FROM rows WHERE name = ? AND key = ?", table.name, key)
        return self._decode(table.type, rows[0][0]) if rows else None

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None:
        self._stamp = max(self._stamp + 1, time.time_ns())
        expires = table.keep_days and time.time() + table.keep_days * DAY
        row = table.name, key, _encode(table.type, value), self._stamp, expires
        await self._write("put", row, wait)

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None:
        await self._write("delete", (table.name, key), wait)

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        rows = self._read("SELECT key, value FROM rows WHERE name = ? ORDER BY written", table.name)
        return [(key, self._decode(table.type, value)) for key, value in rows]

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        expires = time.time() + HISTORY_DAYS * DAY
        row = key, entry.id, _encode(Excerpt, entry), min(limit, 2**31), expires
        await self._write("append", row, wait)

    async def read_history(self, key: str) -> list[Excerpt]:
        rows = self._read("SELECT value FROM history WHERE key = ? ORDER BY place", key)
        return [self._decode(Excerpt, value) for (value,) in rows]

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        await self._write("clear", (key, json.dumps(list(ids))), wait)

    async def retract_history(self, prefix: str, id: str) -> None:
        await self._write("retract", (prefix, prefix, len(prefix) + 1, id), wait=True)

    async def edit_history(self, prefix: str, id: str, body: str) -> None:
        await self._write("edit", (body, prefix, prefix, len(prefix) + 1, id), wait=True)

    @property
    def has_owner(self) -> bool:
        """Is it open in a store that is no guest? Asking takes the lock for an instant."""
        try:
            with _connect(self._lock_path, guest=True, timeout=0) as lock:
                lock.execute("SELECT 1 FROM sqlite_master")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def back_up(self, path: str | os.PathLike[str]) -> None:
        """Write all that is stored to a new file. Unlike a plain copy, this is safe during use."""
        self._commit()
        target = Path(path).resolve()
        try:
            target.touch(0o600, exist_ok=False)
        except OSError as error:
            raise StoreError(f"{target} cannot be created: {error.strerror}") from error
        try:
            with _connect(target, guest=True, timeout=0) as copy:
                self._db.backup(copy)
        except sqlite3.Error as error:
            target.unlink()
            raise StoreError(f"{self.path} cannot be copied to {target}: {error}") from error

    async def close(self) -> None:
        """Commit what was written, and let go of the file."""
        if not self._is_closed:
            self._commit()
            self._is_closed = True
            self._files.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _read(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    async def _write(self, name: str, values: tuple[object, ...], wait: bool) -> None:
        loop = asyncio.get_running_loop()
        try:
            if not (self._db.in_transaction or self._failure):
                self._begin()
            if not self._failure:
                self._db.execute(WRITES[name], values)
        except sqlite3.Error as error:
            self._failure = error
        if wait:
            if not self._waiting:
                loop.call_soon(self._commit)  # By then, every run that is ready now has written.
            self._waiting.append(loop.create_future())
            await self._waiting[-1]
        elif not self._timer:
            self._timer = loop.call_later(UNHURRIED_SECONDS, self._commit)

    def _begin(self) -> None:
        # A guest on the owner's own thread would wait in vain for the other's commit.
        place = self.path, threading.get_ident()
        if (other := self._last_writer.get(place)) and other is not self and not other._is_closed:
            other._commit()
        self._last_writer[place] = self
        self._db.execute("BEGIN IMMEDIATE")
        self._checkpoint_soon()
        if (now := time.time()) >= self._next_sweep:
            self._db.execute("DELETE FROM rows WHERE expires < ?", (now,))
            self._db.execute("DELETE FROM history WHERE expires < ?", (now,))
            self._next_sweep = now + SWEEP_SECONDS

    def _commit(self) -> None:
        """Store all of the transaction or none of it, and tell those who wait."""
        waiting, self._waiting = self._waiting, []
        failure, self._failure = self._failure, None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            with self._db:  # This commits, or else rolls back.
                if failure:
                    raise failure
        except sqlite3.Error as error:
            failure = error
        for future in waiting:
            if future.cancelled():
                continue
            if failure:
                future.set_exception(self._explain(failure))
            else:
                future.set_result(None)

    def _checkpoint_soon(self) -> None:
        loop = asyncio.get_running_loop()
        timer = self._checkpoint_timer
        if not self._is_guest and (timer is None or timer.when() < loop.time()):
            self._checkpoint_timer = loop.call_later(CHECKPOINT_SECONDS, self._checkpoint)

    def _checkpoint(self) -> None:
        """Move commits into the main file, so that a copy of that alone is not far behind.

        Before SQLite 3.51.3, a guest's commit during a checkpoint can damage the file. So SQLite
        makes no checkpoint by itself, and a second connection keeps writers out of this one.
        """
        if self._is_closed:
            return
        self._commit()
        with suppress(sqlite3.Error), _connect(self.path, guest=True, timeout=0) as guard:
            guard.execute("BEGIN IMMEDIATE")
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _check_and_upgrade(self, guest: bool) -> None:
        db = self._db
        (owner,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        has_tables = db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if has_tables and owner != APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database")
        if version > VERSION:
            raise StoreError(f"{self.path} has the newer format {version}; upgrade channel-kit")
        if not guest:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{self.path} {DAMAGED}")
            self.path.chmod(0o600)
        db.executescript(SETTINGS)
        if version < 2:
            db.executescript(f"BEGIN; {FROM_1 if has_tables else SCHEMA}; COMMIT")
        if version < 3:
            try:
                _apply_journal(db)
            except ValueError:
                raise StoreError(f"{self.path} {DAMAGED}") from None
            db.executescript(f"BEGIN; {FROM_2}; COMMIT")

    def _decode(self, cls: Any, value: bytes) -> Any:
        try:
            return _codec(cls).validate_json(value)
        except ValidationError as error:
            raise StoreError(f"{self.path} {DAMAGED}") from error

    def _explain(self, error: Exception) -> StoreError:
        if self._is_closed:
            return StoreError(f"{self.path} is closed")
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        other = f"cannot be used: {getattr(error, 'strerror', None) or error}"
        return StoreError(f"{self.path} {_CAUSES.get(code, other)}")


def _connect(path: Path, guest: bool, timeout: float) -> closing[sqlite3.Connection]:
    if not (guest or path.exists()):
        path.touch(0o600)  # SQLite gives its side files the same mode.
    uri = f"{path.as_uri()}?mode=rw"
    options: dict[str, Any] = {"isolation_level": None, "check_same_thread": False, "uri": True}
    return closing(sqlite3.connect(uri, timeout, **options))


def _apply_journal(db: sqlite3.Connection) -> None:
    """Format 2 may hold acknowledged writes in a journal, left by a process that was killed."""
    if not db.execute("SELECT 1 FROM journal").fetchone():
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for (changes,) in db.execute("SELECT changes FROM journal ORDER BY rowid").fetchall():
            rows, steps = json.loads(changes)
            for row in rows:  # A row with only a name and a key is a deletion.
                db.execute(WRITES["put" if len(row) > 2 else "delete"], row)
            for name, values in steps:
                db.execute(WRITES[name], values)
        db.execute("DELETE FROM journal")


@cache
def _codec(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def _encode(cls: Any, value: object) -> bytes:
    return _codec(cls).dump_json(value, exclude_defaults=True)
