"""What only a real browser can show: typing, scrolling, a restart, a stored notebook, MathJax."""

from pathlib import Path

import pytest

from tests.browser.jupyter import CLIPPED
from tests.lab.helpers import HOSTILE

expect = pytest.importorskip("playwright.sync_api", reason="needs the test extra").expect
pytestmark = pytest.mark.browser

TOUR = Path(__file__).parents[2] / "notebooks" / "01-first-message.ipynb"
START = "from channels_demo.lab import Lab\n"


def say(page, text):
    page.get_by_label("Message", exact=True).press_sequentially(text)
    page.keyboard.press("Enter")


def test_type_click_select_copy_and_change_the_policy(open_notebook):
    cell = """lab = Lab()
for number in range(20):
    await lab.say("bob", f"remark {number}.")
lab.playground()"""
    page = open_notebook(START + cell).run_all().page
    chat, head = page.locator(".ck-messages"), page.locator(".ck-head")
    chat.get_by_text("remark 0.").click()
    expect(chat.locator(".ck-selected")).to_contain_text("remark 0.")
    say(page, "@bot hello")
    expect(chat.get_by_text("You said: hello")).to_be_in_viewport()
    expect(head).to_contain_text("Dispatched")

    chat.get_by_text("You said: hello").click(click_count=3)
    assert "You said: hello" in page.evaluate("getSelection().toString()")
    page.get_by_role("button", name="Payload").click()
    expect(page.locator(".ck-tree").first).to_contain_text('token"***"')
    page.locator(".ck-page").get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_attached()
    assert '"token": "***"' in page.evaluate("navigator.clipboard.readText()")

    page.get_by_label("Require a mention").uncheck()
    say(page, "anyone?")
    expect(chat).to_contain_text("mention_not_required")


def test_an_edit_borrows_the_field_and_gives_back_what_was_typed(open_notebook):
    cell = "lab = Lab()\nawait lab.say('ada', 'tpyo')\nlab.playground()"
    page = open_notebook(START + cell).run_all().page
    field, message = page.get_by_label("Message", exact=True), page.locator(".ck-message")

    def edit():
        message.hover()
        message.get_by_role("button", name="Edit", exact=True).click()
        expect(field).to_have_value("tpyo")

    field.fill("half a thought")
    edit()
    page.locator(".ck-chip").get_by_role("button").click()
    expect(field).to_have_value("half a thought")
    edit()
    field.fill("typo")
    field.press("Enter")
    expect(message).to_contain_text("typo")
    expect(field).to_have_value("half a thought")


def test_what_is_typed_while_the_kernel_is_busy_arrives_whole(open_notebook, tmp_path):
    cell = f"""import os, time
def agent(context):
    while not os.path.exists({str(tmp_path / "go")!r}):
        time.sleep(0.05)
    return "Heard: " + context.text
Lab("telegram", agent=agent).playground()"""
    page = open_notebook(START + cell).run_all().page
    chat = page.locator(".ck-messages")
    say(page, "@bot first one")
    expect(chat).to_contain_text("The bot is at work")
    say(page, "@bot second one")
    page.keyboard.type("and half of a third")
    expect(chat.locator(".ck-unsent")).to_have_text("@bot second one")
    expect(page.get_by_text("Waiting for the kernel")).to_be_visible()
    (tmp_path / "go").touch()
    expect(chat).to_contain_text("Heard: second one")
    expect(chat.locator(".ck-unsent")).to_have_count(0)
    expect(page.get_by_label("Message", exact=True)).to_have_value("and half of a third")


def test_a_stream_grows_in_real_time_and_stops(open_notebook):
    cell = """import asyncio, itertools
async def agent(context):
    for number in itertools.count():
        yield f"Drop number {number} has fallen. " if number < 4 else "."
        await asyncio.sleep(0.3)
Lab(agent=agent).playground()"""
    page = open_notebook(START + cell).run_all().page
    say(page, "@bot rain?")
    expect(page.locator(".ck-thread")).to_contain_text("number 3 has fallen")
    expect(page.locator(".ck-head")).to_contain_text("no outcome yet")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".ck-message").first).to_contain_text("stopped")


def test_after_a_restart_and_when_reopened_it_keeps_its_transcript(open_notebook):
    notebook = open_notebook(START + "Lab().playground()").run_all()
    page = notebook.page
    say(page, "@bot remember me")
    expect(page.locator(".ck-stored")).to_contain_text("You said: remember me")
    expect(page.locator(".ck-stored")).to_be_hidden()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(page.get_by_text("Run this cell again")).to_be_visible()
    expect(page.locator(".ck-messages")).to_contain_text("You said: remember me")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()

    notebook.reopen()
    expect(page.get_by_text("model not found")).to_be_attached()  # So the notebook is trusted.
    expect(page.get_by_text("model not found")).to_be_hidden()
    expect(page.get_by_text("Run this cell to use the live view.")).to_be_visible()
    expect(page.get_by_text("You said: remember me")).to_be_visible()
    notebook.run_all()
    say(page, "@bot back again")
    expect(page.locator(".ck-messages")).to_contain_text("You said: back again")


def test_a_grid_cell_opens_its_trace_and_its_code_names_the_grid(open_notebook):
    page = open_notebook(START + "mine = await Lab().grid()\nmine", width=900).run_all().page
    page.locator(".ck-cell", has_text="missing mention").first.click()
    expect(page.locator(".ck-page")).to_contain_text("mine.policy = ")
    page.get_by_label("Groups").select_option(label="disabled")
    expect(page.locator(".ck-page")).to_contain_text("by group_gate")
    assert page.evaluate(CLIPPED) == []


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
        expect(page.locator(".ck-messages")).to_contain_text(text.strip())
        expect(ours.locator(".jp-RenderedHTML", has_text=text.strip()).first).to_be_visible()
    assert ours.locator("mjx-container, script, img:not([src^='data:'])").count() == 0
    assert ours.evaluate("area => area.scrollWidth <= area.clientWidth")
    assert dialogs == []


def test_the_stored_tour_reads_well_before_it_is_trusted(open_notebook):
    page = open_notebook(TOUR).page
    diagram = page.locator(".jp-RenderedHTML img[alt*='authorize']").first
    expect(diagram).to_be_visible()
    assert diagram.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    badge = page.locator(".jp-RenderedHTML span", has_text="● dispatch").first
    expect(badge).to_have_css("background-color", "rgb(26, 127, 75)")
    expect(page.get_by_text("Run this cell to").first).to_be_visible()
    assert page.locator(".jp-RenderedHTML style").count() == 0  # So it is not trusted.


def test_a_kept_conversation_becomes_a_cell(open_notebook):
    cell = "lab = Lab()\nawait lab.say('ada', '@bot hi')\nlab.keep().to_cell()"
    page = open_notebook(START + cell).run_all().page
    expect(page.locator(".jp-CodeCell").nth(1)).to_contain_text('kept.say("ada", "@bot hi")')
