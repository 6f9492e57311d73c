"""A store that survives a crash: one SQLite file, written by one thread, many calls per commit.

A call returns only once its commit is on disk, so whatever has been acknowledged has been stored.
"""

from __future__ import annotations

import asyncio
import os
import sqlite3
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from kernel.errors import StoreError
from kernel.facts import Excerpt
from kernel.store.protocol import T, Table

VERSION = 1
APPLICATION_ID = 0x43484B54  # "CHKT"
HISTORY_DAYS = 30
SWEEP_SECONDS = 60 * 60
DAY = 24 * 60 * 60

SCHEMA = f"""
BEGIN;
CREATE TABLE rows (
    name TEXT, key TEXT, value BLOB, written INTEGER, expires REAL, PRIMARY KEY (name, key)
) WITHOUT ROWID;
CREATE TABLE history (
    key TEXT, place INTEGER, id TEXT, value BLOB, keep INTEGER, expires REAL,
    PRIMARY KEY (key, place), UNIQUE (key, id)
) WITHOUT ROWID;
CREATE TRIGGER keep_newest AFTER INSERT ON history BEGIN
    DELETE FROM history WHERE key = new.key AND place <= (
        SELECT place FROM history WHERE key = new.key ORDER BY place DESC LIMIT 1 OFFSET new.keep
    );
END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""

_APPEND = """
INSERT INTO history
VALUES (?1, (SELECT ifnull(max(place), 0) + 1 FROM history WHERE key = ?1), ?2, ?3, ?4, ?5)
ON CONFLICT (key, id) DO UPDATE SET value = excluded.value
"""
_CAUSES = {
    "SQLITE_BUSY": "is in use by another process or store; stop that one (in a notebook, "
    "`await bot.stop()` or `await store.close()`), or use another file",
    "SQLITE_FULL": "cannot be written, because the disk is full",
    "SQLITE_CORRUPT": "is damaged; restore a copy, or move it away to start afresh",
    "SQLITE_NOTADB": "is damaged or is no SQLite file; move it away to start afresh",
}

Rows = list[tuple[Any, ...]]
Statement = tuple[str, tuple[Any, ...]]


class SqliteStore:
    """Opens or creates `path`, for this store alone until `close`.

    A `guest` takes no lock and creates nothing. It is for tools that look in on a running bot.
    """

    persistent = True

    def __init__(self, path: str | os.PathLike[str], *, guest: bool = False) -> None:
        self.path = Path(path).resolve()
        self._thread = ThreadPoolExecutor(1, "store")
        self._waiting: list[tuple[Statement, asyncio.Future[Rows]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._stamp = self._swept = 0
        try:
            with ExitStack() as opened:
                self._db = self._open(opened, guest)
                self._opened = opened.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from error

    async def get(self, table: Table[T], key: str) -> T | None:
        rows = await self._ask("SELECT value FROM rows WHERE name = ? AND key = ?", table.name, key)
        return self._decode(table.type, rows[0][0]) if rows else None

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None:
        now = time.time_ns()
        self._stamp = max(self._stamp + 1, now)
        expires = table.keep_days and now / 1e9 + table.keep_days * DAY
        row = table.name, key, _encode(table.type, value), self._stamp, expires
        await self._change(wait, "REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", *row)

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None:
        await self._change(wait, "DELETE FROM rows WHERE name = ? AND key = ?", table.name, key)

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        query = "SELECT key, value FROM rows WHERE name = ? ORDER BY written"
        rows = await self._ask(query, table.name)
        return [(key, self._decode(table.type, value)) for key, value in rows]

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        expires = time.time() + HISTORY_DAYS * DAY
        await self._change(wait, _APPEND, key, entry.id, _encode(Excerpt, entry), limit, expires)

    async def read_history(self, key: str) -> list[Excerpt]:
        rows = await self._ask("SELECT value FROM history WHERE key = ? ORDER BY place", key)
        return [self._decode(Excerpt, value) for (value,) in rows]

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        query = "DELETE FROM history WHERE key = ? AND id IN (SELECT value FROM json_each(?))"
        await self._change(wait, query, key, to_json(list(ids)).decode())

    async def retract_history(self, room: str, id: str) -> None:
        under = "key = ?1 OR (key > ?1 || ':' AND key < ?1 || ';')"
        await self._ask(f"DELETE FROM history WHERE ({under}) AND id = ?2", room, id)

    async def close(self) -> None:
        """Finish what was asked, and let go of the file."""
        if self._writer:
            await asyncio.shield(self._writer)
        self._opened.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _open(self, opened: ExitStack, guest: bool) -> sqlite3.Connection:
        def connect(path: Path, patience: float) -> sqlite3.Connection:
            if not (guest or path.exists()):
                path.touch(0o600)  # SQLite gives its side files the same mode.
            uri = f"{path.as_uri()}?mode=rw"
            db = sqlite3.connect(
                uri, timeout=patience, isolation_level=None, check_same_thread=False, uri=True
            )
            opened.callback(db.close)
            return db

        if not guest:  # The system frees a lock on a file when its process dies.
            connect(Path(f"{self.path}-lock"), 0).execute("BEGIN EXCLUSIVE")
        db = connect(self.path, 10)
        opened.callback(self._thread.shutdown)
        facts = "SELECT *, (SELECT count(*) FROM sqlite_master)"
        facts += " FROM pragma_application_id, pragma_user_version"
        owner, version, tables = db.execute(facts).fetchone()
        if tables and owner != APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database")
        if version > VERSION:
            raise StoreError(f"{self.path} has the newer format {version}; upgrade channel-kit")
        if not guest:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{self.path} {_CAUSES['SQLITE_CORRUPT']}")
            self.path.chmod(0o600)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        if not tables:
            db.executescript(SCHEMA)
        return db

    async def _change(self, wait: bool, sql: str, *values: Any) -> None:
        answer = self._ask(sql, *values)
        if wait:
            await answer
        else:
            answer.cancel()

    def _ask(self, sql: str, *values: Any) -> asyncio.Future[Rows]:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(((sql, values), answer))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())
        return answer

    async def _write(self) -> None:
        """Whatever is asked while one commit is under way goes into the next."""
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                statements = [statement for statement, _ in batch]
                try:
                    results = await asyncio.wrap_future(
                        self._thread.submit(self._commit, statements)
                    )
                except Exception as error:
                    for _, answer in batch:
                        if not answer.cancelled():
                            answer.set_exception(self._explain(error))
                else:
                    for (_, answer), rows in zip(batch, results, strict=True):
                        if not answer.cancelled():
                            answer.set_result(rows)
                await asyncio.sleep(0)  # Those just answered ask again, and join the next commit.
        finally:
            self._writer = None

    def _commit(self, statements: list[Statement]) -> list[Rows]:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            if (now := int(time.time())) > self._swept + SWEEP_SECONDS:
                self._swept = now
                db.execute("DELETE FROM rows WHERE expires < ?", (now,))
                db.execute("DELETE FROM history WHERE expires < ?", (now,))
            return [db.execute(*statement).fetchall() for statement in statements]

    def _decode(self, cls: Any, value: bytes) -> Any:
        try:
            return _codec(cls).validate_json(value)
        except ValidationError as error:
            raise StoreError(f"{self.path} {_CAUSES['SQLITE_CORRUPT']}") from error

    def _explain(self, error: Exception) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        other = f"cannot be used: {getattr(error, 'strerror', None) or error}"
        if isinstance(error, RuntimeError):
            other = "is closed"
        return StoreError(f"{self.path} {_CAUSES.get(code, other)}")


@cache
def _codec(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def _encode(cls: Any, value: object) -> bytes:
    return _codec(cls).dump_json(value, exclude_unset=True)
