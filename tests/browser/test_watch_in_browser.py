"""A bot goes on between cells, and its events reach the inspector with no cell running."""

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="needs the test extra").expect
pytestmark = pytest.mark.browser

START = """
import ipywidgets
from channels_demo.lab import watch
from channels_demo.serve import SimulatedTransport, start_bot

chat = SimulatedTransport("telegram")
bot = await start_bot(chat)
speak = ipywidgets.Button(description="Speak")
speak.on_click(lambda _: chat.say("eve", f"@bot knock {len(bot.results)}"))
display(speak, watch(bot))
"""


def test_events_appear_as_they_come(open_notebook):
    page = open_notebook(START).run_all().page
    app = page.locator(".ck-app")
    expect(app).to_contain_text("No events yet.")
    for number in range(2):
        page.get_by_role("button", name="Speak").click()
        expect(app.locator(".ck-selected")).to_contain_text(f"knock {number}")
    expect(app.locator(".ck-page")).to_contain_text("bot.inbound.policy")
