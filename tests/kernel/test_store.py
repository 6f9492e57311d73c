"""What every store must do."""

import asyncio

import pytest

from kernel import Conversation, Excerpt, Media, MemoryStore, Sender, Session, SqliteStore
from kernel.sessions import SESSIONS
from kernel.store import Table
from tests.kernel.support import Chat, event, history, make, pause

TIMES = Table("times", float)


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    else:
        async with SqliteStore(tmp_path / "state.db") as store:
            yield store


async def ids(store, key="k"):
    return [entry.id for entry in await store.read_history(key)]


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
