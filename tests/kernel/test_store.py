"""What every store must do."""

import asyncio
import random
import shutil

import pytest

from kernel import Conversation, Excerpt, Media, MemoryStore, Sender, Session, SqliteStore
from kernel.sessions import SESSIONS
from kernel.store import Table
from tests.kernel.support import Chat, event, history, make, pause

TIMES = Table("times", float)
OTHER = Table("other", float)


async def ids(store, key="k"):
    return [entry.id for entry in await store.read_history(key)]


def as_after_a_crash(store, path):
    for ending in ("", "-wal"):
        shutil.copy(f"{store.path}{ending}", f"{path}{ending}")
    return SqliteStore(path)


async def test_a_value_comes_back_as_it_was_put_until_it_is_deleted(store):
    where = Conversation(kind="group", id="'; --\U0001f326")
    session = Session(key="k", agent_id="main", conversation=where, turns=1, updated_at=0.1)
    await store.put(SESSIONS, where.id, session)
    assert await store.get(SESSIONS, where.id) == session
    assert await store.get(TIMES, where.id) is None
    for _ in range(2):
        await store.delete(SESSIONS, where.id)
    assert await store.get(SESSIONS, where.id) is None


async def test_keys_keep_their_case_and_rows_are_listed_by_last_write(store):
    for key, value in [("a", 1.0), ("A", 2.0), ("a", 3.0)]:
        await store.put(TIMES, key, value)
    assert await store.items(TIMES) == [("A", 2.0), ("a", 3.0)]


async def test_a_write_takes_effect_even_if_its_caller_is_cancelled(store):
    task = asyncio.create_task(store.put(TIMES, "k", 1.0))
    await pause()
    task.cancel()
    await asyncio.wait([task])
    assert await store.get(TIMES, "k") == 1.0


async def test_a_write_that_does_not_wait_returns_at_once_and_is_read_back(store):
    await store.put(TIMES, "gone", 0.0)
    asyncio.get_running_loop().call_soon((paused := asyncio.Event()).set)
    await store.put(TIMES, "k", 1.0, wait=False)
    await store.delete(TIMES, "gone", wait=False)
    for id in "ab":
        await store.append_history("k", Excerpt(id=id), 3, wait=False)
    await store.clear_history("k", ["a"], wait=False)
    assert not paused.is_set()
    reads = store.get(TIMES, "k"), store.get(TIMES, "gone"), ids(store), store.items(TIMES)
    assert await asyncio.gather(*reads) == [1.0, None, ["b"], [("k", 1.0)]]


async def test_a_write_that_does_not_wait_is_on_disk_with_the_next_as_it_was_at_the_call(tmp_path):
    lists, value = Table("lists", list[int]), [1]
    async with SqliteStore(tmp_path / "state.db") as store:
        await store.put(TIMES, "k", 0.0)
        await store.put(lists, "k", value, wait=False)
        value.append(2)
        await store.put(TIMES, "k", 1.0)
        assert await store.get(lists, "k") == [1]
        async with as_after_a_crash(store, tmp_path / "copy.db") as copy:
            assert await copy.get(lists, "k") == [1]


async def test_history_keeps_the_newest_in_order_and_replaces_an_entry_in_place(store):
    for id in "abcd":
        await store.append_history("k", Excerpt(id=id), 3)
    newer = Excerpt(id="c", body="new", sender=Sender(id="ada"), media=[Media(kind="image")])
    await store.append_history("k", newer, 3)
    assert await store.read_history("k") == [Excerpt(id="b"), newer, Excerpt(id="d")]


async def test_clearing_removes_only_the_named_entries_of_one_window(store):
    for key, id in ["ka", "kb", "ja"]:
        await store.append_history(key, Excerpt(id=id), 3)
    await store.clear_history("k", ["a", "gone"])
    await store.clear_history("nowhere", ["a"])
    assert [await ids(store, key) for key in ("k", "j", "nowhere")] == [["b"], ["a"], []]


async def test_a_new_kernel_carries_on_from_the_store(store):
    await make(store=store).run(Chat(), event("1", "talk"))
    later = make(store=store)
    assert (await later.run(Chat(), event("1", "talk"))).admission.reason == "duplicate"
    assert history(await later.run(Chat(), event("2"))) == ["talk"]


async def test_the_memory_store_forgets_the_least_recently_written():
    store, small = MemoryStore(conversations=2), Table("small", float, capacity=2)
    for key in "abac":
        await store.put(small, key, 0.0)
        await store.append_history(key, Excerpt(id=key), 3)
    assert [key for key, _ in await store.items(small)] == ["a", "c"]
    assert [await ids(store, key) for key in "abc"] == [["a"], [], ["c"]]


async def test_retracting_reaches_a_rooms_threads_and_no_other_room(store):
    keys = "room", "room:thread", "roomy", "room2:thread"
    for key in keys:
        await store.append_history(key, Excerpt(id="a"), 3)
        await store.append_history(key, Excerpt(id="b"), 3)
    await store.retract_history("room", "a")
    assert ["".join(await ids(store, key)) for key in keys] == ["b", "b", "ab", "ab"]


def random_call(chance):
    table, id = chance.choice([TIMES, TIMES, TIMES, OTHER]), chance.choice("wxyz")
    key, wait = chance.choice(["", "a", "a:1", "a:2", "b", "é"]), chance.random() < 0.5
    entry = Excerpt(id=id, body=str(chance.random()))
    calls = {
        ("get", table, key): 6,
        ("put", table, key, chance.random(), wait): 4,
        ("delete", table, key, wait): 2,
        ("items", table): 0.3,
        ("append_history", key, entry, chance.randint(1, 4), wait): 6,
        ("read_history", key): 5,
        ("clear_history", key, tuple(chance.sample("wxyz", 2)), wait): 2,
        ("retract_history", key, id): 0.3,
    }
    return chance.choices(list(calls), list(calls.values()))[0]


@pytest.mark.parametrize("seed", range(8))
async def test_random_overlapping_calls_and_restarts_agree_with_the_memory_store(seed, tmp_path):
    chance, model, store = random.Random(seed), MemoryStore(), SqliteStore(tmp_path / "0")
    for life in range(1, 9):
        tasks, expected = [], []
        for _ in range(100):
            name, *values = random_call(chance)
            expected.append(await getattr(model, name)(*values))
            tasks.append(asyncio.create_task(getattr(store, name)(*values)))
            await (tasks[-1] if chance.random() < 0.3 else pause(chance.randrange(3)))
        assert await asyncio.gather(*tasks) == expected
        if chance.random() < 0.5:
            await store.close()
            store = SqliteStore(store.path)
        else:
            await store.delete(TIMES, "so that all earlier writes are on disk")
            async with store:
                store = as_after_a_crash(store, tmp_path / str(life))
    await store.close()
