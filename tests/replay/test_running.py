import asyncio
import gc
import json

import pytest

from channels_demo.replay import generate_workspace, open_recording, pacing, replay
from channels_demo.rig import OPEN
from channels_demo.toolkit.scene import Call
from kernel import Result, Routing
from tests.replay.recordings import lines, matrix, photo, play, reasons, slack, telegram

TALK = (slack(0, "morning"), slack(1, "<@UBOT> hello"), slack(2, "hi", channel="D1"))


@pytest.mark.parametrize(
    "content",
    [
        lines(*TALK),
        json.dumps(TALK).encode(),
        json.dumps(TALK, indent=2).encode(),
        ("[\n" + ",\n".join(map(json.dumps, TALK)) + "\n]").encode(),
        "\n".join(json.dumps(event, indent=2) for event in TALK).encode(),
        b"\xef\xbb\xbf\r\n" + lines(*TALK).replace(b"\n", b"\r\n\r\n"),
        lines(TALK[0], TALK[1:]),
    ],
)
async def test_every_layout_of_native_events_gives_the_same_rows(content):
    rows, _ = await play(content, "UBOT")
    assert reasons(rows) == ["missing_mention", "mentioned", "direct_message"]
    assert [row.history for row in rows] == [0, 1, 0]


async def test_a_sync_response_is_a_row_per_event():
    timeline = {
        "events": [matrix(1, "hi"), matrix(2, "?", **{"m.mentions": {"user_ids": ["@b:x"]}})]
    }
    sync = {"next_batch": "s1", "rooms": {"join": {"!r:x": {"timeline": timeline}}}}
    for content in (json.dumps(sync, indent=1).encode(), lines(sync, {"next_batch": "s2"})):
        rows, _ = await play(content, "@b:x")
        assert reasons(rows) == ["missing_mention", "mentioned"]


@pytest.mark.parametrize("bad", ['{"type": "event_ca', "not json", "42", "[" * 500, "null"])
@pytest.mark.parametrize("place", [0, 1, 3])
async def test_a_bad_line_is_a_row_with_its_position_and_the_rest_run(bad, place):
    rows, summary = await play(lines(*TALK[:place], bad, *TALK[place:]), "UBOT")
    assert [row.position for row in rows if row.problem] == [f"upload:{place + 1}"]
    assert summary.replies == 2


async def test_an_album_is_one_turn_and_rows_keep_the_order_of_the_input():
    events = (photo(1, 0), telegram(2, 0, chat=8, text="hi"), photo(3, 1), photo(4, 60))
    rows, _ = await play(lines(*events), 99)
    assert [row.id for row in rows] == ["7:1", "8:2", "7:3", "7:4"]
    assert reasons(rows) == ["direct_message", "direct_message", "merged", "direct_message"]
    assert [(row.media, row.replies) for row in rows] == [(2, 1), (0, 1), (1, 0), (1, 1)]
    assert [str(call.body["chat_id"]) for row in rows for call in row.sent] == ["7", "8", "7"]


async def test_bursts_follow_the_recordings_clock_even_in_an_older_file():
    def burst(start):
        return lines(*(slack(start + s, f"at {s}", channel="D1") for s in (0, 2, 4, 30)))

    rows, _ = await play([burst(9000), b"[]", burst(0)], "UBOT", policy=OPEN.replace(debounce=3))
    turns = [row.text for row in rows if row.admission == "dispatch"]
    assert turns == ["at 0\nat 2\nat 4", "at 30"] * 2


async def test_a_redelivery_hours_later_is_still_a_duplicate():
    rows, _ = await play(lines(TALK[1], slack(7 * 3600, "later"), TALK[1]), "UBOT")
    assert reasons(rows) == ["mentioned", "missing_mention", "duplicate"]


async def test_a_slow_agent_ends_its_turn_before_the_next_event_starts():
    log = []

    async def slow(context):
        log.append("start")
        await asyncio.to_thread(int)
        for _ in range(50):
            await asyncio.sleep(0)
        log.append("end")
        return "done"

    events = [slack(0, "hi", channel=f"D{n}", user=f"U{n}") for n in range(3)]
    await play(lines(*events), "UBOT", agent=slow)
    assert log == ["start", "end"] * 3


async def test_rows_are_not_held_back_without_limit(monkeypatch):
    monkeypatch.setattr(pacing, "MAX_HELD", 10)
    events = [photo(1, 0), *(telegram(n, 0, chat=8, text="hi") for n in range(2, 100))]
    turns = []
    async for _ in replay(open_recording(lines(*events)), 99, agent=turns.append):
        break
    assert 0 < len(turns) < 15


async def test_a_long_replay_keeps_neither_results_nor_calls():
    def alive():
        gc.collect()
        return sum(type(each) in (Result, Call) for each in gc.get_objects())

    before = alive()
    events = (telegram(n, n, text="hi") for n in range(1, 1001))
    async for row in replay(open_recording(lines(*events)), 99):
        if row.id == "7:1000":
            held = alive() - before
    assert held < 300


async def test_a_result_is_freed_with_its_row_and_not_by_the_garbage_collector():
    def alive():
        return sum(type(each) is Result for each in gc.get_objects())

    gc.disable()
    try:
        before = alive()
        async for _ in replay(open_recording(generate_workspace(300)), "bot"):
            pass
        assert alive() - before < 10
    finally:
        gc.enable()


async def test_a_turns_row_comes_before_the_next_turn_starts():
    log = []
    events = [slack(n, "<@UBOT> hi" if n % 3 else "talk") for n in range(9)]
    async for row in replay(open_recording(lines(*events)), "UBOT", agent=lambda _: log.append(0)):
        log.extend([1] * (row.admission == "dispatch"))
    assert log == [0, 1] * 6


async def test_other_tasks_run_during_a_replay_in_which_nothing_waits():
    done = []
    events = [slack(n, "talk") for n in range(200)]
    rows = replay(open_recording(lines(*events)), "UBOT", progress=lambda n, _: done.append(n))
    playing = asyncio.ensure_future(rows)
    for _ in range(2):  # One to start the replay, and one for its first events.
        await asyncio.sleep(0)
    assert 0 < len(done) < 10
    assert len(await playing) == len(events)


async def test_rows_read_before_a_failure_to_read_are_not_lost():
    def progress(done, total):
        if done == 5:
            raise OSError("gone")

    rows, events = [], [slack(n, "talk") for n in range(9)]
    with pytest.raises(OSError, match="gone"):
        async for row in replay(open_recording(lines(*events)), "UBOT", progress=progress):
            rows.append(row)
    assert len(rows) == 5


async def test_leaving_early_leaves_no_task_behind():
    tasks = asyncio.all_tasks()
    rows = aiter(replay(open_recording(lines(photo(1, 0), photo(2, 1, "b"), photo(3, 2, "c"))), 99))
    await anext(rows)
    await rows.aclose()
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == tasks


async def test_an_agent_that_raises_is_a_row():
    def agent(context):
        return 1 / 0 if context.text == "hello" else "fine"

    rows, summary = await play(lines(*TALK), "UBOT", agent=agent)
    assert "ZeroDivisionError" in rows[1].problem
    assert (rows[1].stage, rows[2].replies, summary.failed) == ("dispatch", 1, 1)


async def test_progress_runs_from_nothing_to_everything():
    seen = []
    await play(generate_workspace(1000), "bot", progress=lambda *state: seen.append(state))
    assert (seen[0], seen[-1]) == ((0, 1000), (1000, 1000))
    assert seen == sorted(seen) and len(seen) < 250


async def test_a_replay_can_be_run_again():
    playing = replay(open_recording(lines(*TALK)), "UBOT")
    assert [row.as_json() for row in await playing] == [row.as_json() for row in await playing]
    assert playing.summary.events == 3


async def test_the_generated_workspace_is_seeded_labelled_and_varied():
    assert generate_workspace(50) == generate_workspace(50) != generate_workspace(50, seed=1)
    rows, summary = await play(generate_workspace(), "bot")
    assert "generated" in summary.title
    assert len(rows) + summary.skipped.total() == 400
    wanted = {"mentioned", "direct_message", "bot_thread_participant", "bot", "self", "lifecycle"}
    assert wanted <= set(reasons(rows))
    assert not {"duplicate", "malformed"} & set(reasons(rows))


@pytest.mark.parametrize("one_chat", [True, False])
async def test_no_outcome_depends_on_how_slow_the_agent_is(one_chat):
    async def slow(context):
        for _ in range(20):
            await asyncio.sleep(0)
        return "done"

    if one_chat:  # All of them wait behind the album.
        events = [photo(1, 0), *(telegram(n, 0, text="hi") for n in range(2, 152))]
        options = {}
    else:  # Their bursts end at the same moment, in one session.
        events = [telegram(n, 0, chat=1000 + n, text="hi") for n in range(1, 152)]
        options = {"policy": OPEN.replace(debounce=5), "routing": Routing(dm_scope="shared")}
    rows, _ = await play(lines(*events), 99, agent=slow, **options)
    assert reasons(rows) == ["direct_message"] * 151
