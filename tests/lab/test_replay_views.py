import asyncio
import threading
from datetime import UTC, datetime

import pytest

from channels_demo.lab import explore
from channels_demo.lab.explorer import explorer, shelf
from channels_demo.replay import (
    COLUMNS,
    RecordingError,
    diff,
    generate_workspace,
    open_recording,
    replay,
)
from channels_demo.rig import OPEN
from kernel import Binding, Policy, Routing
from tests.lab.helpers import HOSTILE, Page, on_screen, words
from tests.replay.recordings import lines, slack, telegram, zipped

WEEK = generate_workspace()


async def choose(view, control, value):
    control.value = value
    await view.idle()
    assert words(view.problem) == ""


async def upload(view, name, content):
    file = {"name": name, "type": "", "size": len(content), "content": memoryview(content)}
    await choose(view, view.upload, (file | {"last_modified": datetime.now(UTC)},))


async def every_tab(view):
    markup = view._repr_html_()
    for tab in reversed(view.tabs.options):
        await choose(view, view.tabs, tab)
        markup += on_screen(view.widget)
    return markup


async def test_the_answer_comes_first_and_the_frame_has_every_row():
    view, rows = await explore(WEEK, "bot"), await replay(open_recording(WEEK), "bot")
    turns = sum(row.admission == "dispatch" for row in rows)
    assert repr(view).startswith(f"The agent would run {turns} times in 400 messages, about 21 a")
    assert f"✓ {len(rows)} rows + {400 - len(rows)} skipped = 400" in words(view.widget)
    assert tuple(view.frame.columns) == COLUMNS
    assert list(view.frame.reason) == [row.reason for row in rows]
    assert f"● dispatch {turns}" in repr(view.pipeline())
    assert f"{sum(row.prompt_size or 0 for row in rows):,} in all" in repr(view.prompts())
    assert repr(view.sessions()).startswith(f"{view.summary.sessions} sessions")
    assert view._repr_html_() == (await explore(WEEK, "bot"))._repr_html_()


async def test_a_packed_row_comes_back_as_it_was():
    view, rows = await explore(WEEK, "bot"), await replay(open_recording(WEEK), "bot")
    assert {type(page) for page in view.played.rows._pages} == {bytes}
    for number in (*range(0, len(rows), 13), -1):
        result, wanted = view[number], rows[number].result
        assert (result.summary, result.raw) == (wanted.summary, wanted.raw)
        assert result.context == wanted.context and result.policy is OPEN


async def test_a_row_that_cannot_be_packed_is_kept_whole(monkeypatch):
    monkeypatch.setattr(shelf, "PAGE", 1)
    [row] = await replay(open_recording(lines(slack(0, "hi"))), "UBOT")
    kept, lock = shelf.Shelf(), threading.Lock()
    row.result.raw = lock
    kept.append(row)
    assert kept[0].result.raw is lock


async def test_an_upload_asks_for_the_bot_and_then_replays():
    view = await explore()
    with pytest.raises(RecordingError, match="choose a file"):
        _ = view.frame
    await upload(view, "week.zip", WEEK)
    assert "Who is the bot?" in words(view.widget)
    next(each for each in view.candidates.children if "U0BOT" in each.description).click()
    await view.idle()
    assert view.summary.turns == (await explore(WEEK, "bot")).summary.turns


async def test_a_wrong_file_or_name_is_shown_and_can_be_put_right(tmp_path):
    view = await explore(WEEK, "bpt")
    assert "closest: bot (U0BOT)" in words(view.widget) and "bpt" in repr(view)
    await choose(view, view.bot, "bot")
    assert "would run" in words(view.head)
    await upload(view, "messages.html", b"<!DOCTYPE html>")
    assert "messages.html: this is an HTML export" in words(view.head)
    assert view.body.layout.display == "none"
    with pytest.raises(RecordingError, match="HTML"):
        _ = view.frame
    (tmp_path / "week.zip").write_bytes(WEEK)
    await choose(view, view.path, str(tmp_path / "week.zip"))
    assert len(view.frame) == 394


async def test_filters_narrow_the_list_and_a_row_opens_its_explanation():
    view = await explore(WEEK, "bot")
    finder, frame = view.finder, view.frame
    await choose(view, view.tabs, "Events")
    await choose(view, finder.outcome, ("drop", "bot"))
    assert finder.feed.items == list(frame.index[frame.reason == "bot"])
    await choose(view, finder.search, "FAILED IN")
    await finder.feed.select(0)
    assert "failed in" in finder.detail.result.facts.message.text
    assert "by bot_gate" in words(finder.detail.widget)
    await choose(view, finder.room, ("random",))
    assert "No event matches" in words(finder.widget) and finder.detail.result is None


async def test_trying_a_suggestion_replays_and_keeps_the_row_open():
    view = await explore(WEEK, "bot")
    await choose(view, view.tabs, "Events")
    row = view.frame.query("reason == 'bot' and text.str.contains('failed')").index[0]
    await view.finder.feed.select(row)
    view.finder.detail.suggestions.children[0].children[1].click()
    await view.idle()
    assert view.policy.allow_bots and view.controls.settings["allow_bots"].value
    assert view.finder.detail.result.admission.reason == "mentioned"
    assert view.finder.detail.result.event.id == view.frame.id[row]


async def test_changes_are_counted_from_the_first_policy_and_the_last_click_wins():
    view = await explore(WEEK, "bot")
    view.controls.settings["require_mention"].value = False
    for _ in range(20):  # Well into that replay.
        await asyncio.sleep(0)
    view.controls.settings["require_mention"].value = True
    await choose(view, view.controls.settings["dm"], "disabled")
    await choose(view, view.tabs, "Changes")
    assert set(view.played.changes.reason_after) == {"dm_disabled"}
    assert view.finder.detail.result.admission.reason == "dm_disabled"
    await choose(view, view.finder.side, "Before")
    assert view.finder.detail.result.admission.reason == "direct_message"
    await choose(view, view.controls.settings["dm"], "open")
    assert "0 of 394 events would change" in words(view.page)


@pytest.mark.parametrize(
    ("new", "shown"),
    [
        ({"policy": Policy(allow_from=["U0ADA"])}, "the sender is not on the allowlist"),
        ({"routing": Routing(dm_scope="shared")}, "another session"),
        ({"routing": Routing(bindings=[Binding(agent="ci", channel="slack")])}, "agent ci"),
        ({"routing": Routing(observers=["audit"])}, "other observers"),
    ],
)
async def test_a_diff_shows_what_the_command_would(new, shown):
    recording = open_recording(WEEK)
    view = await (await explore(recording, "bot")).diff(**new)
    wanted = await diff(replay(recording, "bot"), replay(recording, "bot", **new))
    assert view.frame.to_dict("records") == [change.as_dict() for change in wanted]
    assert shown in repr(view) and shown in words(view.widget) and shown in view._repr_html_()


@pytest.mark.parametrize("text", [*HOSTILE, "\x1b[2J \ud800"], ids=range(6))
async def test_names_and_messages_stay_text(text):
    message = {"type": "message", "user": "U1", "text": f"<@UBOT> {text}", "ts": "1767258000.1"}
    event = telegram(1, 0, text=text, chat=7)
    event["message"]["from"]["first_name"] = text
    event["message"]["chat"] = {"id": -7, "type": "group", "title": text}
    people = [{"id": "U1", "name": text}, {"id": "UBOT", "name": "bot"}]
    export = {"users.json": people, "channels.json": [], "$x$ <img>/2026-01-01.json": [message]}
    for source, bot in ((zipped(export), "UBOT"), (lines(event), 99)):
        view = await explore(source, bot, policy=OPEN.replace(require_mention=False))
        changes = await view.diff(Policy())
        markup = await every_tab(view) + on_screen(changes.widget) + changes._repr_html_()
        page = Page(markup)
        assert "script" not in page.tags and "onerror" not in dict(page.attributes)
        assert markup.encode() and "\x1b" not in f"{view}{view.prompts()}{changes}"


@pytest.mark.parametrize("content", [b"[]", lines(slack(0, "hi")), b'{"a": 1}\n{"b": 2}\n'])
async def test_every_tab_copes_with_no_rows_no_turns_or_no_times(content):
    view = await explore(content, "UBOT", platform="Slack")
    assert "The agent would never run" in await every_tab(view)


async def test_a_failing_agent_is_in_the_answer_and_has_its_own_filter():
    view = await explore(WEEK, "bot", agent=lambda context: 1 / 0)
    assert "runs failed" in repr(view) and "ZeroDivisionError" in repr(view)
    await choose(view, view.tabs, "Events")
    await choose(view, view.finder.outcome, ("failed",))
    await view.finder.feed.select(0)
    assert "Traceback" in words(view.finder.detail.widget)


async def test_a_long_replay_shows_its_progress_and_then_removes_it(monkeypatch):
    monkeypatch.setattr(explorer, "QUICK", 100)
    view, seen = await explore(bot="bot"), []
    view.bar.observe(lambda change: seen.append(Page(change["new"]).text), "value")
    await upload(view, "week.zip", WEEK)
    assert "Replaying: 200 of 400 messages" in seen and seen[-1] == ""


async def test_every_export_in_the_corpus_adds_up_in_the_view(shared):
    patterns = ("slack/workspace-export", "telegram/desktop-export/*", "irc/*/2008*.raw.txt")
    for pattern in patterns:
        paths = list((shared / "corpus").glob(pattern))
        assert paths
        for recording in map(open_recording, paths):
            view = await explore(recording, recording.people[0].id if recording.people else 99)
            assert f"skipped = {recording.total:,}." in await every_tab(view)
            assert "✓" in repr(view)
