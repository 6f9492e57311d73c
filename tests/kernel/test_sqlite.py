import asyncio
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from kernel import Excerpt, SqliteStore, StoreError, Table
from kernel.extras import sqlite

NOTES = Table("notes", str)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b?#.db"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def test_what_was_acknowledged_is_there_after_the_process_dies(path):
    script = """if True:
        import asyncio, os, sys
        from kernel import SqliteStore
        from kernel.store import Table
        store = SqliteStore(sys.argv[1])
        for value in "replaced", "kept":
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
        await guest.put(NOTES, "k", "approved")
        assert await store.get(NOTES, "k") == "approved"
        await store.put(NOTES, "k", "renewed")
        await guest.delete(NOTES, "k")
        assert await store.get(NOTES, "k") is None


async def test_a_newer_format_is_refused_and_left_alone(path):
    await SqliteStore(path).close()
    run_sql(path, "PRAGMA user_version = 4")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer format 4"):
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
        store._db.execute("PRAGMA max_page_count = 10")
        puts = store.put(NOTES, "small", "x"), store.put(NOTES, "large", "x" * 100_000)
        errors = await asyncio.gather(*puts, return_exceptions=True)
        assert all("the disk is full" in str(error) for error in errors)
        assert await store.items(NOTES) == []
        await store.put(NOTES, "small", "x")
        assert await store.items(NOTES) == [("small", "x")]


async def test_writes_that_do_not_wait_fail_with_the_one_that_does(path):
    async with SqliteStore(path) as store:
        await store.put(NOTES, "k", "stored")
        await store.append_history("k", Excerpt(id="stored"), 5)
        store._db.execute("PRAGMA max_page_count = 10")
        await store.delete(NOTES, "k", wait=False)
        await store.append_history("k", Excerpt(id="lost"), 1, wait=False)
        with pytest.raises(StoreError, match="the disk is full"):
            await store.put(NOTES, "large", "x" * 100_000)
        for _ in range(2):
            assert [await store.get(NOTES, key) for key in ("k", "large")] == ["stored", None]
            assert await store.read_history("k") == [Excerpt(id="stored")]


async def test_a_damaged_journal_is_named_as_such(path):
    await SqliteStore(path).close()
    run_sql(path, "INSERT INTO journal VALUES ('[[')")
    run_sql(path, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="is damaged"):
        SqliteStore(path)


def test_a_store_outlives_an_event_loop_that_ends_in_mid_commit(path):
    store = SqliteStore(path)
    for key in "abc":
        asyncio.run(store.put(NOTES, key, "x", wait=False))
    assert [key for key, _ in asyncio.run(store.items(NOTES))] == ["a", "b", "c"]
    asyncio.run(store.close())


async def test_calls_that_wait_together_share_a_commit(path):
    async with SqliteStore(path) as store:
        store._db.set_trace_callback((statements := []).append)
        await asyncio.gather(*(store.put(NOTES, str(n), "x") for n in range(64)))
        assert statements.count("COMMIT") == 1


async def test_a_write_that_nobody_waits_for_is_committed_all_the_same(path):
    async with SqliteStore(path) as store, SqliteStore(path, guest=True) as guest:
        committed = asyncio.Event()
        store._db.set_trace_callback(lambda statement: statement == "COMMIT" and committed.set())
        await store.put(NOTES, "k", "x", wait=False)
        await committed.wait()
        assert await guest.get(NOTES, "k") == "x"


async def test_old_rows_and_history_are_swept_and_lasting_rows_are_not(path, monkeypatch):
    brief = Table("brief", str, keep_days=1)
    async with SqliteStore(path) as store:
        await store.put(brief, "k", "x")
        await store.put(NOTES, "k", "x")
        await store.append_history("k", Excerpt(id="1"), 5)
        later = sqlite.time.time() + 31 * sqlite.DAY
        monkeypatch.setattr(sqlite.time, "time", lambda: later)
        await store.delete(NOTES, "any write will do")
        assert await store.get(brief, "k") is None
        assert await store.items(brief) == await store.read_history("k") == []
        assert await store.items(NOTES) == [("k", "x")]


async def test_a_closed_store_says_so(path):
    store = SqliteStore(path)
    await store.put(NOTES, "k", "x")
    await asyncio.gather(store.close(), store.close())
    with pytest.raises(StoreError, match="is closed"):
        await store.get(NOTES, "k")


async def test_a_retraction_reaches_every_window_that_starts_with_the_room(path):
    async with SqliteStore(path) as store:
        await store.append_history("room:", Excerpt(id="1"), 5)
        await store.retract_history("room", "1")
        assert await store.read_history("room:") == []


async def test_a_store_file_that_was_emptied_is_refused(path):
    await SqliteStore(path).close()
    path.write_bytes(b"")
    with pytest.raises(StoreError, match="has been emptied"):
        SqliteStore(path)
    path.unlink()
    await SqliteStore(path).close()


async def test_a_guest_on_the_owners_thread_can_write_while_a_commit_is_pending(path):
    async with SqliteStore(path) as store:
        await store.put(NOTES, "owner", "x", wait=False)
        async with SqliteStore(path, guest=True) as guest:
            await guest.put(NOTES, "guest", "x")
        assert [key for key, _ in await store.items(NOTES)] == ["owner", "guest"]


async def test_a_guest_can_tell_whether_the_store_has_an_owner(path):
    owner = SqliteStore(path)
    async with SqliteStore(path, guest=True) as guest:
        assert guest.has_owner
        await owner.close()
        assert not guest.has_owner


@pytest.mark.parametrize("guest", [False, True])
async def test_a_backup_of_a_running_store_is_whole_and_private(path, guest):
    copy = path.with_name("copy.db")
    async with SqliteStore(path) as owner, SqliteStore(path, guest=True) as other:
        await owner.put(NOTES, "k", "stored")
        (other if guest else owner).back_up(copy)
        with pytest.raises(StoreError, match=r"copy\.db cannot be created: File exists"):
            owner.back_up(copy)
    assert copy.stat().st_mode & 0o777 == 0o600
    async with SqliteStore(copy) as store:
        assert await store.get(NOTES, "k") == "stored"


async def test_a_commit_soon_reaches_the_main_file(path, monkeypatch):
    monkeypatch.setattr("kernel.extras.sqlite.CHECKPOINT_SECONDS", 0)
    copy = path.with_name("copy.db")
    async with SqliteStore(path) as store:
        await store.put(NOTES, "k", "stored")
        await asyncio.sleep(0)
        copy.write_bytes(path.read_bytes())
    async with SqliteStore(copy) as store:
        assert await store.get(NOTES, "k") == "stored"


async def test_a_commit_is_flushed_from_the_drives_cache(path):
    async with SqliteStore(path) as store:
        assert store._read("PRAGMA fullfsync") + store._read("PRAGMA synchronous") == [(1,), (2,)]
