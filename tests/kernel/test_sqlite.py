import asyncio
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from kernel import Excerpt, SqliteStore, StoreError
from kernel.store import Table, database, sqlite

NOTES = Table("notes", str)
SHARED = Table("shared", str, shared=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b?#.db"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def settle(store):
    """A new store reads the file's keys along with its first commits."""
    for _ in range(3):
        await store.items(NOTES)


def statements(store):
    store._file.db.set_trace_callback((seen := []).append)
    return seen


async def test_what_was_acknowledged_is_there_after_the_process_dies(path):
    script = """if True:
        import asyncio, os, sys
        from kernel import SqliteStore
        from kernel.store import Table
        store = SqliteStore(sys.argv[1])
        for value in "folded", "kept":
            asyncio.run(store.put(Table("notes", str), "k", value))
        os._exit(9)
    """
    done = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", script, path])
    assert done.returncode == 9
    async with SqliteStore(path) as store:
        assert await store.get(NOTES, "k") == "kept"


async def test_every_file_is_readable_by_its_owner_only(path):
    path.touch(0o644)
    async with SqliteStore(path) as store:
        await store.put(NOTES, "k", "private")
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert f"{path.name}-wal" in modes
    assert set(modes.values()) == {0o600}


async def test_a_second_process_is_refused_until_the_first_lets_go(path):
    command = [sys.executable, "-c", "import kernel, sys; kernel.SqliteStore(sys.argv[1])", path]
    async with SqliteStore(path):
        with pytest.raises(StoreError, match="in use"):
            SqliteStore(path)
        second = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        assert "is in use by another process" in second.stderr
    await SqliteStore(path).close()


async def test_a_guest_shares_the_file_and_creates_none(path):
    with pytest.raises(StoreError, match="cannot be used"):
        SqliteStore(path, guest=True)
    async with SqliteStore(path) as store, SqliteStore(path, guest=True) as guest:
        await settle(store)
        await guest.put(SHARED, "k", "approved")
        assert await store.get(SHARED, "k") == "approved"
        await store.put(SHARED, "k", "renewed")
        await guest.delete(SHARED, "k")
        assert await store.get(SHARED, "k") is None


async def test_a_guest_sees_every_write_and_its_own_are_seen_from_the_next_listing(path):
    async with SqliteStore(path) as store, SqliteStore(path, guest=True) as guest:
        await settle(store)
        await settle(guest)
        await store.put(NOTES, "k", "seen")
        assert await guest.get(NOTES, "k") == "seen"
        await guest.delete(NOTES, "k")
        await guest.put(NOTES, "new", "x")
        await store.items(SHARED)
        assert [await store.get(NOTES, key) for key in ("k", "new")] == [None, "x"]


async def test_a_file_of_version_1_is_brought_up_to_date_whole(path):
    async with SqliteStore(path) as store:
        await store.put(NOTES, "k", "old")
        await store.append_history("k", Excerpt(id="1"), 5)
    back_to_version_1 = """
        ALTER TABLE rows RENAME TO newer;
        CREATE TABLE rows (
            name TEXT, key TEXT, value BLOB, written INTEGER, expires REAL, PRIMARY KEY (name, key)
        ) WITHOUT ROWID;
        INSERT INTO rows SELECT * FROM newer;
        DROP TABLE newer; DROP TABLE journal; PRAGMA user_version = 1;
    """
    run_sql(path, back_to_version_1)
    async with SqliteStore(path) as store:
        assert await store.read_history("k") == [Excerpt(id="1")]
        await store.put(NOTES, "j", "new")
        assert await store.items(NOTES) == [("k", "old"), ("j", "new")]
        assert store._file.db.execute("PRAGMA user_version").fetchone() == (2,)


async def test_a_newer_format_is_refused_and_left_alone(path):
    await SqliteStore(path).close()
    run_sql(path, "PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer format 3"):
        SqliteStore(path)
    assert path.read_bytes() == before


def test_another_programs_database_is_left_alone(path):
    run_sql(path, "CREATE TABLE theirs (x)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="another program"):
        SqliteStore(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("start", [0, 4096])
async def test_a_damaged_file_is_named_as_such(path, start):
    async with SqliteStore(path) as store:
        await store.put(NOTES, "k", "x" * 20_000)
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + b"\xff" * 2000 + whole[start + 2000 :])
    with pytest.raises(StoreError, match="is damaged"):
        SqliteStore(path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(StoreError, match="No such file or directory"):
        SqliteStore(tmp_path / "nowhere" / "state.db")


async def test_a_full_disk_fails_the_whole_commit_and_the_store_recovers(path):
    async with SqliteStore(path) as store:
        store._file.db.execute("PRAGMA max_page_count = 10")
        puts = store.put(NOTES, "small", "x"), store.put(NOTES, "large", "x" * 100_000)
        errors = await asyncio.gather(*puts, return_exceptions=True)
        assert all("the disk is full" in str(error) for error in errors)
        assert await store.items(NOTES) == []
        await store.put(NOTES, "small", "x")
        assert await store.items(NOTES) == [("small", "x")]


async def test_after_a_failed_commit_memory_claims_nothing_that_was_not_stored(path):
    async with SqliteStore(path) as store:
        await settle(store)
        await store.put(NOTES, "k", "stored")
        await store.append_history("k", Excerpt(id="stored"), 5)
        store._file.db.execute("PRAGMA max_page_count = 10")
        await store.delete(NOTES, "k", wait=False)
        await store.append_history("k", Excerpt(id="lost"), 1, wait=False)
        with pytest.raises(StoreError, match="the disk is full"):
            await store.put(NOTES, "large", "x" * 100_000)
        for _ in range(2):
            assert [await store.get(NOTES, key) for key in ("k", "large")] == ["stored", None]
            assert await store.read_history("k") == [Excerpt(id="stored")]


async def test_a_key_or_limit_of_the_wrong_kind_cannot_block_the_journal(path):
    async with SqliteStore(path) as store:
        await settle(store)
        await store.put(NOTES, None, "x")
        await store.append_history(("a", "b"), Excerpt(id="1"), 10**30)
        await store.append_history("k", Excerpt(id="1"), 2.5)
        assert await store.items(NOTES) == [("None", "x")]


async def test_a_damaged_journal_is_named_as_such(path):
    await SqliteStore(path).close()
    run_sql(path, "INSERT INTO journal VALUES ('[[')")
    async with SqliteStore(path) as store:
        with pytest.raises(StoreError, match="is damaged"):
            await store.get(NOTES, "k")


async def test_what_was_just_written_or_never_was_is_read_without_the_file(path):
    async with SqliteStore(path) as store:
        await settle(store)
        await store.put(NOTES, "k", "x")
        await store.append_history("k", Excerpt(id="1"), 5)
        seen = statements(store)
        assert [await store.get(NOTES, key) for key in "kj"] == ["x", None]
        assert [await store.read_history(key) for key in "kj"] == [[Excerpt(id="1")], []]
        assert seen == []


async def test_the_journal_and_what_is_remembered_stay_small(path, monkeypatch):
    monkeypatch.setattr(database, "JOURNAL_BYTES", 1000)
    monkeypatch.setattr(sqlite, "WINDOWS", 5)
    async with SqliteStore(path) as store:
        for n in range(100):
            await store.append_history(str(n), Excerpt(id="1"), 5, wait=False)
            await store.put(NOTES, str(n), "x" * 100)
        assert len(store._recent) < 20 and len(store._windows) == 5
        assert store._file.db.execute("SELECT count(*) FROM journal").fetchone() < (10,)


def test_a_store_outlives_an_event_loop_that_ends_in_mid_commit(path):
    store = SqliteStore(path)
    for key in "abc":
        asyncio.run(store.put(NOTES, key, "x", wait=False))
    assert [key for key, _ in asyncio.run(store.items(NOTES))] == ["a", "b", "c"]
    asyncio.run(store.close())


async def test_calls_that_wait_together_share_a_commit_off_the_event_loop(path):
    async with SqliteStore(path) as store:
        await settle(store)
        commits = []  # Each is one statement.
        store._file.db.set_trace_callback(lambda sql: commits.append(threading.current_thread()))
        await asyncio.gather(*(store.put(NOTES, str(n), "x") for n in range(64)))
        assert len(commits) == 1
        assert commits[0] is not threading.current_thread()


async def test_old_rows_and_history_are_swept_and_lasting_rows_are_not(path, monkeypatch):
    brief = Table("brief", str, keep_days=1)
    async with SqliteStore(path) as store:
        await settle(store)
        await store.put(brief, "k", "x")
        await store.put(NOTES, "k", "x")
        await store.append_history("k", Excerpt(id="1"), 5)
        later = sqlite.time.time() + 31 * sqlite.DAY
        monkeypatch.setattr(sqlite.time, "time", lambda: later)
        assert await store.get(brief, "k") is None
        assert await store.items(brief) == await store.read_history("k") == []
        assert await store.items(NOTES) == [("k", "x")]


async def test_a_closed_store_says_so(path):
    store = SqliteStore(path)
    await settle(store)
    await store.put(NOTES, "k", "x")
    await asyncio.gather(store.close(), store.close())
    with pytest.raises(StoreError, match="is closed"):
        await store.get(NOTES, "k")


async def test_a_window_named_by_a_number_is_read_back(path):
    async with SqliteStore(path) as store:
        await settle(store)
        await store.append_history(42, Excerpt(id="1"), 5)
        assert await store.read_history(42) == [Excerpt(id="1")]


async def test_a_retraction_reaches_every_window_that_starts_with_the_room(path):
    async with SqliteStore(path) as store:
        await store.append_history("room:", Excerpt(id="1"), 5)
        await store.retract_history("room", "1")
        assert await store.read_history("room:") == []
