"""What only a real browser can show: clicks, an untrusted notebook, MathJax and the network."""

from pathlib import Path

import pytest

from tests.lab.helpers import HOSTILE

expect = pytest.importorskip("playwright.sync_api", reason="needs the test extra").expect
pytestmark = pytest.mark.browser

TOUR = Path(__file__).parents[2] / "notebooks" / "01-first-message.ipynb"
START = "from channels_demo.lab import Lab\n"


def say(page, text):
    page.locator(".ck-app input[type=text]").fill(text)
    page.locator(".ck-app input[type=text]").press("Enter")


def test_type_send_click_and_change_the_policy(open_notebook):
    page = open_notebook(START + "lab = Lab()\nlab.playground()").run_all().page
    feed, head = page.locator(".ck-feed"), page.locator(".ck-head")
    say(page, "just chatting")
    expect(feed).to_contain_text("missing_mention")
    page.locator(".ck-app input[type=text]").press_sequentially("@bot hello")
    page.get_by_role("button", name="Send", exact=True).click()
    expect(feed).to_contain_text("You said: hello")
    expect(head).to_contain_text("Dispatched")

    page.locator(".ck-item", has_text="just chatting").click()
    expect(head).to_contain_text("no mention")
    page.get_by_role("button", name="Payload").click()
    expect(page.locator(".ck-right")).to_contain_text('"token": "***"')

    page.get_by_label("Require a mention").uncheck()
    expect(page.locator(".ck-code")).to_contain_text("require_mention=False")
    say(page, "anyone?")
    expect(feed).to_contain_text("mention_not_required")


def test_a_grid_cell_opens_its_trace_and_follows_the_policy(open_notebook):
    page = open_notebook(START + "await Lab().grid()", width=900).run_all().page
    page.get_by_role("button", name="✕ missing mention").first.click()
    expect(page.locator(".ck-right")).to_contain_text("by mention_gate")
    page.get_by_label("Groups").select_option("disabled")
    expect(page.locator(".ck-right")).to_contain_text("by group_gate")
    clipped = "cells => cells.filter(c => c.scrollWidth > c.clientWidth).map(c => c.innerText)"
    assert page.locator(".ck-grid > button").evaluate_all(clipped) == []


def test_a_reply_grows_in_place_and_an_agents_error_is_shown(open_notebook):
    cell = """
import asyncio
go_on = asyncio.Event()
async def agent(context):
    if context.text == "go on":
        go_on.set()
        raise ValueError("out of forecasts")
    yield "Rain at noon, "
    await go_on.wait()
    yield "dry by three."
Lab(agent=agent).playground()"""
    page = open_notebook(START + cell).run_all().page
    say(page, "@bot rain?")
    row = page.locator(".ck-item", has_text="rain?")
    expect(row).to_contain_text("Rain at noon,")
    assert "dry" not in row.inner_text()
    say(page, "@bot go on")
    expect(row).to_contain_text("Rain at noon, dry by three.")
    page.locator(".ck-item", has_text="▲ failed").click()
    expect(page.locator(".ck-right")).to_contain_text("ValueError: out of forecasts")


def test_hostile_text_appears_as_text(open_notebook):
    cell = f"""
lab = Lab("matrix")
for number, text in enumerate({HOSTILE!r}):
    lab.sim.add_person(f"p{{number}}", text[:60])
    display(await lab.say(f"p{{number}}", "@bot " + text))
display(lab.results, lab.playground())"""
    formula = "from IPython.display import HTML\nHTML('$z$')"
    notebook = open_notebook(START + cell, formula)
    page, dialogs = notebook.page, []
    page.on("dialog", lambda dialog: dialogs.append(dialog.dismiss()))
    notebook.run_all()
    ours, control = page.locator(".jp-OutputArea").all()[:2]
    expect(control.locator("mjx-container")).to_have_count(1)  # So MathJax has had its turn.
    for text in HOSTILE:
        expect(page.locator(".ck-feed")).to_contain_text(text.strip())
        expect(ours.locator(".jp-RenderedHTML", has_text=text.strip()).first).to_be_visible()
    assert ours.locator("mjx-container, script, img:not([src^='data:'])").count() == 0
    assert ours.evaluate("area => area.scrollWidth <= area.clientWidth")
    assert dialogs == []


def test_the_stored_tour_reads_well_untrusted_and_then_runs(open_notebook):
    notebook = open_notebook(TOUR)
    page = notebook.page
    assert not page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(3).trusted")
    diagram = page.locator(".jp-RenderedHTML img[alt*='authorize']").first
    expect(diagram).to_be_visible()
    assert diagram.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    badge = page.locator(".jp-RenderedHTML span", has_text="● dispatch").first
    expect(badge).to_have_css("background-color", "rgb(26, 127, 75)")
    expect(page.get_by_text("Run this cell to chat and inspect.")).to_be_visible()
    notebook.run_all()
    expect(page.locator(".ck-feed")).to_contain_text("Ada")


def test_a_kept_conversation_becomes_a_cell(open_notebook):
    cell = "lab = Lab()\nawait lab.say('ada', '@bot hi')\nlab.keep().to_cell()"
    page = open_notebook(START + cell).run_all().page
    expect(page.locator(".jp-CodeCell").nth(1)).to_contain_text('kept.say("ada", "@bot hi")')
