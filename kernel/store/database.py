"""The file behind `SqliteStore`. Everything here blocks, so the store calls it from a thread.

Changes to many keys would touch many pages, and each page must be written and synced. So a commit
only appends its changes to a journal, as one row. Now and then the journal is *folded*: its changes
are made in the tables, where most of them now share a page or cancel out.
"""

import sqlite3
import time
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from kernel.errors import StoreError

VERSION = 2
APPLICATION_ID = 0x43484B54  # "CHKT"
JOURNAL_BYTES = 1024 * 1024
SWEEP_SECONDS = 60 * 60

SCHEMA = f"""
CREATE TABLE rows (  -- With a rowid, the index holds no values, and so has few pages.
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
PRAGMA user_version = {VERSION};
"""
FROM_1 = f"ALTER TABLE rows RENAME TO v1; {SCHEMA} INSERT INTO rows SELECT * FROM v1; DROP TABLE v1"
SQL = {
    "get": "SELECT value FROM rows WHERE name = ? AND key = ?",
    "put": """INSERT INTO rows VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT (name, key) DO UPDATE SET value = ?3, written = ?4, expires = ?5""",
    "delete": "DELETE FROM rows WHERE name = ? AND key = ?",
    "items": "SELECT key, value FROM rows WHERE name = ? ORDER BY written",
    "keys": """SELECT name, key FROM rows WHERE (name, key) >= (?1, ?2) UNION ALL SELECT '', key
        FROM (SELECT DISTINCT key FROM history WHERE ?1 = '' AND key >= ?2 ORDER BY key LIMIT ?3)
        ORDER BY 1, 2 LIMIT ?3""",
    "window": "SELECT value FROM history WHERE key = ? ORDER BY place",
    "append": """REPLACE INTO history VALUES (?1, coalesce(
        (SELECT place FROM history WHERE key = ?1 AND id = ?2),
        (SELECT max(place) + 1 FROM history WHERE key = ?1), 1), ?2, ?3, ?4, ?5)""",
    "clear": "DELETE FROM history WHERE key = ? AND id IN (SELECT value FROM json_each(?))",
    "retract": """DELETE FROM history
        WHERE (key = ?1 OR (key >= ?1 || ':' AND key < ?1 || ';')) AND id = ?2""",
}
DAMAGED = "is damaged; restore a copy, or move it away to start afresh"
_CAUSES = {
    "SQLITE_BUSY": "is in use by another process or store; stop that one (in a notebook, "
    "`await bot.stop()` or `await store.close()`), or use another file",
    "SQLITE_FULL": "cannot be written, because the disk is full",
    "SQLITE_CORRUPT": DAMAGED,
    "SQLITE_NOTADB": "is damaged or is no SQLite file; move it away to start afresh",
}

Row = tuple[Any, ...]


class Batch:
    """What one commit does."""

    def __init__(self) -> None:
        self.rows: dict[Row, Row] = {}  # The latest of each. One with only name and key is deleted.
        self.steps: list[tuple[str, Row]] = []  # A name in SQL, and its values.
        self.results: dict[int, list[Row]] = {}  # For the steps that are queries, by position.
        self.waiting: list[tuple[Any, int]] = []  # Each caller's future, and its query if any.
        self.fold = False  # Without it, queries do not see what is in the journal.

    def query(self, name: str, values: Row) -> int:
        self.results[at := len(self.steps)] = []
        self.steps.append((name, values))
        return at


class Database:
    """An open file, checked and up to date."""

    def __init__(self, path: Path, guest: bool) -> None:
        self.path, self.next_sweep = path, 0.0
        self.epoch = 0  # Goes up when rows may have changed unasked: by a sweep or by a guest.
        self._journal_bytes, self._data_version = 0, None
        try:
            with ExitStack() as opened:
                self.db = self._open(opened, guest)
                self.close = opened.pop_all().close
        except (OSError, sqlite3.Error) as error:
            raise self.explain(error) from error

    @property
    def is_due(self) -> bool:
        return self._journal_bytes > JOURNAL_BYTES or time.time() >= self.next_sweep

    def commit(self, batch: Batch) -> None:
        """Store all of a batch or none of it, and fill in its results."""
        db, rows, results = self.db, list(batch.rows.values()), batch.results
        if batch.fold:
            with db:
                db.execute("BEGIN IMMEDIATE")
                self._fold(rows)
                for at, (name, values) in enumerate(batch.steps):
                    results[at] = db.execute(SQL[name], values).fetchall()
            return
        for at in results:
            name, values = batch.steps[at]
            results[at] = db.execute(SQL[name], values).fetchall()
        steps = [step for at, step in enumerate(batch.steps) if at not in results]
        if rows or steps:
            db.execute("INSERT INTO journal VALUES (?)", [changes := to_json([rows, steps])])
            self._journal_bytes += len(changes)

    def explain(self, error: Exception) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        other = f"cannot be used: {getattr(error, 'strerror', None) or error}"
        return StoreError(f"{self.path} {_CAUSES.get(code, other)}")

    def _fold(self, newer: list[Row]) -> None:
        db, journal = self.db, self.db.execute("SELECT changes FROM journal ORDER BY rowid")
        try:
            commits = [from_json(changes) for (changes,) in journal] + [(newer, [])]
        except ValueError:
            raise sqlite3.DataError(f"its journal {DAMAGED}") from None
        latest = {(row[0], row[1]): row for rows, _ in commits for row in rows}.values()
        db.executemany(SQL["put"], [row for row in latest if len(row) > 2])
        db.executemany(SQL["delete"], [row for row in latest if len(row) == 2])
        for name, alike in groupby([step for _, steps in commits for step in steps], itemgetter(0)):
            db.executemany(SQL[name], [values for _, values in alike])
        db.execute("DELETE FROM journal WHERE true")  # Without WHERE, it writes even if empty.
        self._journal_bytes = 0

        if (now := time.time()) >= self.next_sweep:
            db.execute("DELETE FROM rows WHERE expires < ?", (now,))
            db.execute("DELETE FROM history WHERE expires < ?", (now,))
            self.next_sweep, self._data_version = now + SWEEP_SECONDS, None
        if (version := db.execute("PRAGMA data_version").fetchone()) != self._data_version:
            self._data_version, self.epoch = version, self.epoch + 1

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
        facts = "SELECT *, (SELECT count(*) FROM sqlite_master)"
        facts += " FROM pragma_application_id, pragma_user_version"
        owner, version, tables = db.execute(facts).fetchone()
        if tables and owner != APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database")
        if version > VERSION:
            raise StoreError(f"{self.path} has the newer format {version}; upgrade channel-kit")
        if not guest:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{self.path} {DAMAGED}")
            self.path.chmod(0o600)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        if version < VERSION:
            db.executescript(f"BEGIN; {FROM_1 if tables else SCHEMA}; COMMIT")
        return db
