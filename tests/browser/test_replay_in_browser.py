"""Replay as a reader meets it: an upload, a click on a row, and the stored notebook."""

from pathlib import Path

import pytest

from channels_demo.replay import generate_workspace
from tests.browser.jupyter import CLIPPED
from tests.replay.recordings import zipped

expect = pytest.importorskip("playwright.sync_api", reason="needs the test extra").expect
pytestmark = pytest.mark.browser

LESSON = Path(__file__).parents[2] / "notebooks" / "10-replay.ipynb"
START = "from channels_demo.lab import explore\nawait explore()"


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.locator(".ck-upload").click()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})


def test_upload_cast_open_a_row_and_change_the_policy(open_notebook):
    page = open_notebook(START, width=900).run_all().page
    app = page.locator(".ck-app")
    upload(page, "messages.html", b"<!DOCTYPE html>" + b" " * 11_000_000)  # Over Jupyter's limit.
    expect(app).to_contain_text("this is an HTML export")
    upload(page, "week.zip", generate_workspace())
    app.get_by_role("button", name="bot (U0BOT)").click()
    expect(app).to_contain_text("The agent would run")

    app.get_by_role("button", name="Events").click()
    app.get_by_label("Outcome").select_option('"drop"')
    app.get_by_placeholder("Find words").fill("failed hal")
    app.get_by_placeholder("Find words").press("Enter")
    expect(app.locator(".ck-item").filter(has_not_text="failed")).to_have_count(0)
    first = app.locator(".ck-item").first
    first.click()
    expect(first).to_contain_class("ck-selected")
    expect(app.locator(".ck-selected")).to_have_count(1)
    expect(app.locator(".ck-page")).to_contain_text("by bot_gate")

    app.get_by_label("DMs").select_option(label="disabled")
    app.get_by_role("button", name="Changes").click()
    expect(app).to_contain_text('New in the policy: dm="disabled"')
    assert page.evaluate(CLIPPED) == []

    message = {"type": "message", "user": "U1", "text": "$y$", "ts": "1767258000.1"}
    export = {"users.json": [], "channels.json": [], "$x$/2026-01-01.json": [message]}
    upload(page, "maths.zip", zipped(export))
    expect(app.get_by_placeholder("name or id")).to_have_value("")
    app.get_by_placeholder("name or id").fill("UBOT")
    page.keyboard.press("Enter")
    app.get_by_role("button", name="Outcomes").click()
    expect(app.locator("bdi", has_text="$x$")).to_be_visible()
    assert page.locator("mjx-container").count() == 0


def test_the_stored_charts_show_before_the_notebook_is_trusted(open_notebook):
    page = open_notebook(LESSON).page
    row = page.locator(".jp-OutputArea bdi", has_text="no mention").first.locator("../..")
    size = row.locator("> div").nth(1).locator("div").bounding_box()
    assert size["width"] > 50 and size["height"] > 5
