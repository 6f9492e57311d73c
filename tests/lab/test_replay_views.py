import asyncio
import subprocess
import sys
import threading

import nbclient
import nbformat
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
from channels_demo.serve import Config
from kernel import Binding, Policy, Routing
from tests.lab.helpers import HOSTILE, Page
from tests.lab.user import User
from tests.replay.recordings import lines, slack, telegram, zipped

WEEK = generate_workspace()


async def every_tab(view):
    user = User(view)
    markup = view._repr_html_()
    for tab in reversed(explorer.TABS):
        await user.click(tab)
        markup += view.widget.html
    assert "Traceback" not in markup
    return markup


async def events(*arguments, **options):
    user = User(await explore(*arguments, **options))
    await user.click("Events")
    return user


async def test_the_answer_comes_first_and_the_frame_has_every_row():
    view, rows = await explore(WEEK, "bot"), await replay(open_recording(WEEK), "bot")
    turns = sum(row.admission == "dispatch" for row in rows)
    assert repr(view).startswith(f"The agent would run {turns} times in 400 messages, about 21 a")
    assert f"✓ {len(rows)} rows + {400 - len(rows)} skipped = 400" in User(view).reads()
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


async def test_an_upload_asks_for_the_bot_and_a_second_file_asks_again():
    user = User(view := await explore())
    with pytest.raises(RecordingError, match="choose a file"):
        _ = view.frame
    await user.upload("week.zip", WEEK, piece=len(WEEK) // 3)
    await user.click("U0BOT")
    assert view.summary.turns == (await explore(WEEK, "bot")).summary.turns
    await user.upload("other.jsonl", lines(slack(0, "hi")))
    assert "Who is the bot?" in user.reads()


async def test_a_wrong_file_or_name_is_shown_and_can_be_put_right(tmp_path):
    user = User(view := await explore(WEEK, "bpt"))
    assert "closest: bot (U0BOT)" in user.reads() and "bpt" in repr(view)
    await user.set("Bot", "bot")
    assert "would run" in user.reads()
    await user.upload("messages.html", b"<!DOCTYPE html>")
    assert "messages.html: this is an HTML export" in user.reads()
    assert not user.all("tabs")
    with pytest.raises(RecordingError, match="HTML"):
        _ = view.frame
    (tmp_path / "week.zip").write_bytes(WEEK)
    await user.set("or type a path", str(tmp_path / "week.zip"))
    await user.set("Bot", "bot")
    assert len(view.frame) == 394


async def test_filters_narrow_the_list_and_a_row_opens_its_explanation():
    user = await events(WEEK, "bot")
    finder, frame = user.view.finder, user.view.frame
    await user.set("Outcome", "drop bot")
    assert finder.feed.items == list(frame.index[frame.reason == "bot"])
    await user.set("Find words or names", "IN failed")
    await user.use(user.all("item")[0])
    assert "failed in" in finder.detail.result.facts.message.text
    assert "by bot_gate" in user.reads("page")
    await user.set("Room", "random")
    assert "No event matches" in user.reads("list") and finder.detail.result is None


async def test_a_search_finds_the_bots_name_and_usernames():
    people = [{"id": "U1", "name": "zed", "real_name": "Zoe"}, {"id": "UBOT", "name": "drizzle"}]
    texts = {"U1": "<@UBOT> rain?", "U2": "nice"}
    day = [
        {"type": "message", "user": who, "text": text, "ts": f"176725800{n}.1"}
        for n, (who, text) in enumerate(texts.items())
    ]
    export = {"users.json": people, "channels.json": [], "general/2026-01-01.json": day}
    user = await events(zipped(export), "UBOT")
    for words in ("@drizzle", "zed", "rain zoe"):
        await user.set("Find words or names", words)
        assert user.view.finder.feed.items == [0]


async def test_menus_that_are_cut_say_so_and_the_rest_can_be_found(monkeypatch):
    monkeypatch.setattr("channels_demo.lab.explorer.finder.MAX_ROOMS", 1)
    monkeypatch.setattr("channels_demo.lab.widgets.controls.MAX_BUTTONS", 1)
    user = await events(WEEK, "bot")
    names, rooms = user.view.played.names, user.view.frame.room.nunique()
    assert f"the other {rooms - 1} by name" in user.reads()
    id, name = list(names.people.items())[-1]
    await user.set(f"List one of {len(names.people) - 1} others", name.upper())
    assert list(user.view.policy.allow_from) == [id] and f"✓ {name}" in user.reads("bar")


async def test_trying_a_suggestion_replays_and_keeps_the_row_open():
    user = await events(WEEK, "bot")
    view = user.view
    row = view.frame.query("reason == 'bot' and text.str.contains('failed')").index[0]
    view.finder.feed.select(int(row))
    view.draw()
    assert "explorer.policy = " in user.reads("page")
    await user.click("Try it")
    assert view.policy.allow_bots and user.find("Allow bots").get("checked")
    assert view.finder.detail.result.admission.reason == "mentioned"
    assert view.finder.detail.result.event.id == view.frame.id[row]


async def test_a_saved_policy_gives_the_same_outcomes(tmp_path):
    user = await events(WEEK, "bot", policy=Policy(allow_from=["U0ADA"]))
    await user.set("Outcome", "drop sender_not_allowed")
    await user.click("Try it")
    await user.click("Policy as code…")
    await user.save(tmp_path / "policy.toml")
    saved = Policy.from_toml(tmp_path / "policy.toml")
    (tmp_path / "bot.toml").write_text('policy = "policy.toml"\n[[channels]]\nplatform = "slack"')
    assert saved.conversations and Config.read(tmp_path / "bot.toml").policy == saved
    rows = await replay(open_recording(WEEK), "bot", policy=saved)
    assert [row.reason for row in rows] == list(user.view.frame.reason)


async def test_changes_are_counted_from_the_first_policy_and_the_last_click_wins():
    user = User(view := await explore(WEEK, "bot"))
    await user.set("Require a mention", False, wait=False)
    for _ in range(20):  # Well into that replay.
        await asyncio.sleep(0)
    await user.set("Require a mention", True, wait=False)
    await user.set("DMs", "disabled")
    await user.click("Changes")
    assert set(view.played.changes.reason_after) == {"dm_disabled"}
    assert view.finder.detail.result.admission.reason == "dm_disabled"
    await user.click("Before")
    assert view.finder.detail.result.admission.reason == "direct_message"
    await user.set("DMs", "open")
    assert "0 of 394 events would change" in user.reads()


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
    assert ".policy = " not in User(view).reads()  # No variable holds the policy that it tried.
    assert shown in repr(view) and shown in User(view).reads() and shown in view._repr_html_()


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
        markup = await every_tab(view) + changes.widget.html + changes._repr_html_()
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
    user = User(view)
    await user.click("Events")
    await user.set("Outcome", "failed")
    assert "Traceback" in user.reads("page")


async def test_a_long_replay_shows_its_progress_and_then_removes_it(monkeypatch):
    monkeypatch.setattr(explorer, "QUICK", 100)
    monkeypatch.setattr(explorer, "PROGRESS_SECONDS", 0)
    user, seen = User(await explore(bot="bot")), []
    user.view.widget.observe(lambda change: seen.append(change["new"]), "html")
    await user.upload("week.zip", WEEK)
    assert "Replaying: 200 of 400 messages" in "".join(seen) and "Replaying" not in seen[-1]


def test_a_notebook_with_a_progress_bar_passes_nbval(tmp_path):
    cell = """from channels_demo.lab import explore
from channels_demo.lab.explorer import explorer
from channels_demo.replay import generate_workspace
explorer.QUICK = 10
await explore(generate_workspace(50), "bot")"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    nbformat.write(nbclient.execute(notebook), tmp_path / "long.ipynb")
    assert len(notebook.cells[0].outputs) == 3
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "long.ipynb"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout


async def test_every_export_in_the_corpus_adds_up_in_the_view(shared):
    patterns = ("slack/workspace-export", "telegram/desktop-export/*", "irc/*/2008*.raw.txt")
    for pattern in patterns:
        paths = list((shared / "corpus").glob(pattern))
        assert paths
        for recording in map(open_recording, paths):
            view = await explore(recording, recording.people[0].id if recording.people else 99)
            assert f"skipped = {recording.total:,}." in await every_tab(view)
            assert "✓" in repr(view)
