"""Replay as a reader meets it: an upload, a click on a row, and the stored notebook."""

from pathlib import Path

import pytest

from channels_demo.replay import generate_workspace
from tests.replay.recordings import zipped

expect = pytest.importorskip("playwright.sync_api", reason="needs the test extra").expect
pytestmark = pytest.mark.browser

LESSON = Path(__file__).parents[2] / "notebooks" / "10-replay.ipynb"
START = "from channels_demo.lab import explore\nawait explore()"


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.locator(".ck-app .widget-upload").click()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})


def test_upload_cast_open_a_row_and_change_the_policy(open_notebook):
    page = open_notebook(START, width=900).run_all().page
    app = page.locator(".ck-app")
    upload(page, "messages.html", b"<!DOCTYPE html>")
    expect(app).to_contain_text("this is an HTML export")
    upload(page, "week.zip", generate_workspace())
    app.get_by_role("button", name="bot (U0BOT)").click()
    expect(app).to_contain_text("The agent would run 105 times")

    app.get_by_role("button", name="Events").click()
    app.get_by_label("Outcome").select_option(label="✕ drop (287)")
    app.get_by_placeholder("Find words").fill("hal")
    app.get_by_placeholder("Find words").press("Enter")
    app.locator(".ck-item", has_text="failed in").first.click()
    expect(app.locator(".ck-selected")).to_contain_text("failed in")
    expect(app.locator(".ck-right")).to_contain_text("by bot_gate")

    app.get_by_label("DMs").select_option("disabled")
    app.get_by_role("button", name="Changes").click()
    expect(app).to_contain_text("44 of 394 events would change")
    assert app.evaluate("app => app.scrollWidth <= app.clientWidth")

    message = {"type": "message", "user": "U1", "text": "$y$", "ts": "1767258000.1"}
    export = {"users.json": [], "channels.json": [], "$x$/2026-01-01.json": [message]}
    upload(page, "maths.zip", zipped(export))
    app.get_by_role("button", name="Outcomes").click()
    expect(app.locator(".ck-page bdi", has_text="$x$")).to_be_visible()
    assert page.locator("mjx-container").count() == 0


def test_the_stored_charts_show_before_the_notebook_is_trusted(open_notebook):
    page = open_notebook(LESSON).page
    row = page.locator(".jp-OutputArea bdi", has_text="no mention").first.locator("../..")
    size = row.locator("> div").nth(1).locator("div").bounding_box()
    assert size["width"] > 50 and size["height"] > 5
