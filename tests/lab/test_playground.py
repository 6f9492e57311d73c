import asyncio

import pytest

from channels_demo.lab import Inspector, Lab
from channels_demo.lab.views.diagram import STAGE_NAMES
from channels_demo.lab.widgets.inspection import TABS
from channels_demo.lab.widgets.widget import Feed
from channels_demo.platforms import PLATFORMS
from kernel import Policy
from tests.lab.helpers import BrokenAdapter, TinyAdapter, TinySimulator, words


async def opened(lab):
    playground = lab.playground()
    await playground.idle()
    return playground


async def click(view, button):
    button.click()
    await view.idle()


async def choose(view, control, value):
    control.value = value
    await view.idle()


async def send(playground, text):
    playground.message.value = text
    await click(playground, playground.buttons["send"])


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_every_enabled_control_works_on_every_platform(platform):
    view = await opened(Lab(platform))
    await send(view, "@bot hello")
    assert "You said: hello" in words(view.feed.widget)
    assert view.message.value == ""
    for toggle in (view.attach, view.reply):
        toggle.value = not toggle.disabled
        await send(view, "@bot and this?")
        assert view.problem.value == ""
    for _, thread in view.thread.options:
        await choose(view, view.thread, thread)
        await send(view, "@bot here?")
        assert bool(view.lab.steps[-1].post.thread) == bool(thread)
    for name, reason in (("react", "reaction"), ("redeliver", "duplicate")):
        if not view.buttons[name].disabled:
            await click(view, view.buttons[name])
            assert view.detail.result.admission.reason == reason
    assert view.problem.value == ""


async def test_a_click_opens_a_message_and_each_tab_shows_its_part():
    view = await opened(Lab())
    await send(view, "the party is on the roof")
    await send(view, "@bot rain?")
    await click(view, view.feed.rows[0].children[1])
    assert "no mention" in words(view.detail.head)
    await click(view, view.feed.rows[1].children[1])
    expected = [
        "Leave out",
        "1 of 9",
        "route_session_key",
        "on the roof",
        "event_ts",
        "postMessage",
    ]
    for tab, part in zip(TABS, expected, strict=True):
        await choose(view, view.detail.tabs, tab)
        assert part in words(view.detail.widget)
    await choose(view, view.detail.tabs, "Stages")
    for number, stage in enumerate(STAGE_NAMES, 1):
        await choose(view, view.detail.stage, stage)
        assert f"{number} of 9" in words(view.detail.body)


async def test_controls_change_one_setting_and_follow_changes_from_cells():
    lab = Lab(policy=Policy(history_limit=7, allow_from=["someone"]))
    view = await opened(lab)
    await choose(view, view.controls.people["ada"], True)
    await choose(view, view.controls.settings["require_mention"], False)
    assert lab.policy == Policy(
        history_limit=7, allow_from=["someone", "U0ADA"], require_mention=False
    )
    lab.policy = Policy(dm="open")
    assert view.controls.settings["dm"].value == "open"
    assert not view.controls.people["ada"].value
    await view.idle()
    assert lab.policy == Policy(dm="open")


async def test_trying_a_suggestion_changes_the_policy_and_says_it_again():
    view = await opened(Lab(policy=Policy()))
    await send(view, "@bot hello")
    await choose(view, view.controls.settings["dm"], "disabled")
    await click(view, view.detail.suggestions.children[0].children[1])
    assert [r.admission.kind for r in view.lab.results] == ["drop", "dispatch"]
    assert view.lab.policy.dm == "disabled"


async def test_another_platform_keeps_the_same_people_listed():
    view = await opened(lab := Lab(policy=Policy(allow_from=["U0ADA"])))
    await send(view, "@bot on slack")
    await choose(view, view.platform, "matrix")
    await send(view, "@bot on matrix")
    assert view.detail.result.channel == "matrix"
    assert view.detail.result.admission.kind == "dispatch"
    assert "on slack" not in words(view.feed.widget)
    await choose(view, view.platform, "slack")
    assert "on slack" in words(view.feed.widget)
    assert lab.policy == Policy(allow_from=["U0ADA"])


async def test_history_and_sessions_are_in_view_and_cells_show_up():
    view = await opened(lab := Lab())
    await lab.say("bob", "on the roof")
    await view.idle()
    assert "on the roof" in words(view.remembered)
    result = await lab.say("ada", "@bot rain?")
    await view.idle()
    assert "on the roof" not in words(view.remembered)
    assert result.session_key in words(view.remembered)


async def test_a_streamed_reply_shows_before_it_is_finished():
    go_on, seen = asyncio.Event(), asyncio.Event()

    async def agent(context):
        yield "Rain at noon, "
        await go_on.wait()
        yield "dry by three."

    view = await opened(lab := Lab(agent=agent))
    view.message.value = "@bot rain?"
    view.buttons["send"].click()
    render = view.feed.render
    view.feed.render = lambda step: ("Rain at" in render(step) and seen.set()) or render(step)
    await asyncio.wait_for(seen.wait(), 30)
    assert "Rain at noon," in words(view.feed.widget) and "dry" not in words(view.feed.widget)
    go_on.set()
    await view.idle()
    assert words(view.feed.widget).count("Rain at noon") == 1
    assert "dry by three" in words(view.feed.widget)
    assert lab.clock.pace == 0


async def test_an_adapters_error_is_shown_with_its_traceback():
    view = await opened(Lab(TinySimulator, adapter=BrokenAdapter))
    await send(view, "hi")
    assert "▲ failed" in words(view.feed.widget)
    assert 'raise KeyError("no such field")' in words(view.detail.widget)


async def test_a_callbacks_error_is_shown_and_the_text_is_not_lost():
    class Unfinished(TinySimulator):
        def message_events(self, post):
            raise NotImplementedError("write me")

    view = await opened(Lab(Unfinished, adapter=TinyAdapter))
    await send(view, "hi")
    assert "NotImplementedError: write me" in words(view.problem)
    assert view.message.value == "hi"
    await click(view, view.buttons["redeliver"])
    assert "click a message first" in words(view.problem)


async def test_a_long_chat_is_one_page_of_widgets_and_all_of_it_can_be_reached():
    view = await opened(lab := Lab("telegram"))
    for number in range(60):
        await lab.say("bob", f"remark {number}.")
    await view.idle()
    assert len(view.feed.rows) == Feed.PAGE
    for _ in range(2):
        await click(view, view.feed.earlier)
    await click(view, view.feed.rows[0].children[1])
    assert view.detail.result is lab.results[0]
    await send(view, "the newest")
    assert "the newest" in words(view.feed.widget)


async def test_a_widget_leaves_a_stable_static_form():
    async def stored():
        lab = Lab()
        await lab.say("ada", "@bot hi")
        views = [await opened(lab), await lab.grid(), Inspector(lab.results)]
        await views[-1].idle()
        return [(repr(view), view._repr_html_()) for view in views]

    first = await stored()
    assert first == await stored()
    assert all("mentioned" in text and "mentioned" in html for text, html in first)


async def test_the_inspector_follows_a_growing_list_until_somebody_chooses():
    lab, results = Lab(), []
    view = Inspector(results)

    async def grow():
        results.append(await lab.say("bob", f"remark {len(results)}"))
        view.refresh()
        await view.idle()

    await grow()
    await grow()
    assert view.detail.result is results[1]
    await click(view, view.feed.rows[0].children[1])
    await grow()
    assert view.detail.result is results[0]
    assert "remark 2" in words(view.feed.widget)


async def test_the_grid_follows_its_controls_and_leaves_the_lab_alone():
    lab = Lab(agent=lambda _: 1 / 0, policy=Policy(allow_from=["U0ADA"]))
    grid, cell = await lab.grid(), ("group", "eve", "@bot")
    assert grid["thread", "ada", "after the bot spoke"].admission.reason == "bot_thread_participant"
    await click(grid, grid.cells[cell])
    assert "not on the allowlist" in words(grid.detail.head)
    await choose(grid, grid.controls.settings["groups"], "open")
    assert grid.cells[cell].description == "● mentioned"
    assert "Dispatched" in words(grid.detail.head)
    assert (lab.steps, lab.policy.groups) == ([], "allowlist")


async def test_the_grid_runs_your_adapter_and_skips_what_it_cannot_express():
    grid = await Lab(TinySimulator, adapter=TinyAdapter).grid()
    assert grid["group", "ada", "reply to the bot"] is None
    assert set(grid.frame.conversation) == {"DM", "group"}
    broken = await Lab(TinySimulator, adapter=BrokenAdapter).grid()
    assert set(broken.frame.admission) == {"failed"}


async def test_the_keep_button_shows_the_conversation_as_code():
    view = await opened(Lab())
    await send(view, "@bot hello")
    await click(view, view.buttons["keep"])
    assert words(view.kept) == view.lab.keep().source
