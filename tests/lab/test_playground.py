import asyncio
from types import SimpleNamespace

import pytest

from channels_demo.lab import Inspector, Lab
from channels_demo.lab.views.diagram import STAGE_NAMES
from channels_demo.lab.widgets.conversation import PAGE
from channels_demo.lab.widgets.detail import TABS
from channels_demo.platforms import PLATFORMS, Platform
from kernel import Payload, Policy
from tests.lab.helpers import HOSTILE, BrokenAdapter, Page, TinyAdapter, TinySimulator, run_cell
from tests.lab.user import User, text_of

ADA = Policy(allow_from=["U0ADA"])


async def play(lab):
    user = User(lab.playground())
    await user.view.idle()
    return user


async def admitted(lab, text="@bot hi"):
    people = ("ada", "bob", "eve")
    return [who for who in people if (await lab.say(who, text)).admission.runs_agent]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_every_tool_works_or_is_grey_and_says_why_not(platform):
    user = await play(lab := Lab(platform))
    for tool in ("Image", "Reply", "Thread", "Topic", "Edit", "React", "Redeliver", "Delete"):
        await user.say(f"@bot about {tool}")
        before = len(lab.steps)
        button = user.find(tool, on=None if tool in ("Image", "Topic") else f"@bot about {tool}")
        await user.use(button)
        if button.get("class") == "ck-unavailable":
            assert platform in button.get("title").lower()
            assert button.get("title") in user.reads("notice")
            continue
        if len(lab.steps) == before:
            await user.say("@bot and this?")
        step = lab.steps[before]
        did = {"Image": step.post.files, "Reply": step.post.reply_to}
        did |= dict.fromkeys(["Thread", "Topic"], step.post.thread)
        assert did.get(tool, step.action == tool.lower())
        assert user.view.detail.step is step
        await user.click("# random")
        await user.click("# general")


async def test_a_tool_whose_events_never_reach_the_bot_is_grey():
    class Discreet(TinySimulator):
        def deletion_events(self, post):
            return []

    user = await play(Lab(Discreet, adapter=TinyAdapter))
    await user.say("hi")
    assert "does not tell a bot" in user.find("Delete").get("title")


async def test_deleting_twice_or_while_editing_is_no_error():
    user = await play(lab := Lab())
    await user.say("tpyo")
    await user.click("Edit")
    delete = user.find("Delete")
    await user.use(delete)
    await user.use(delete)
    await user.say("typo")
    assert [step.action for step in lab.steps] == ["say", "delete", "say"]


async def test_slacks_notice_of_a_join_is_not_taken_for_a_thread():
    user = await play(lab := Lab("slack"))
    await lab.join("eve")
    await user.view.idle()
    assert "Eve joins general" in user.reads("messages")
    assert not user.all("message")
    await lab.say("ada", "hi", thread="launch")
    await user.view.idle()
    assert user.reads("messages").count("opened a thread") == 1


async def test_threads_reactions_and_edits_stand_with_their_message():
    user = await play(lab := Lab())
    first = await lab.say("ada", "@bot rain?")
    await lab.say("bob", "something else")
    await lab.say("eve", "me too", thread=first)
    await lab.react("bob", first, "🎉")
    await lab.edit(first, "@bot snow?")
    await lab.say("bob", "elsewhere", room="random")
    await user.view.idle()
    assert "elsewhere" in user.reads("messages") and "snow" not in user.reads("messages")
    await user.click("# general")
    assert "me too" in user.reads("thread") and "something else" not in user.reads("thread")
    top = text_of(user.all("message")[0])
    assert "snow?" in top and "🎉 · Bob" in top and "edited" in top
    await user.click("🎉")
    assert user.view.detail.result.admission.reason == "reaction"


async def test_nobody_is_offered_anothers_dm():
    user = await play(lab := Lab("telegram"))
    await user.click("Ada's DM")
    await user.say("my secret")
    await user.click("Reply", on="my secret")
    await user.set("Person", "eve")
    assert "my secret" not in user.reads("messages")
    await user.say("hello")
    assert (lab.steps[-1].post.room.name, lab.steps[-1].post.reply_to) == ("dm-eve", None)


async def test_a_click_opens_a_message_and_each_tab_shows_its_part():
    user = await play(Lab())
    await user.say("the party is on the roof")
    await user.say("@bot rain?")
    await user.click("on the roof")
    assert "no mention" in user.reads("head")
    await user.click("You said")
    parts = ["Leave out", "1 of 9", "route_session_key", "on the roof", "event_ts", "postMessage"]
    for tab, part in zip(TABS, parts, strict=True):
        await user.click(tab)
        assert part in user.reads("page")
    for number, stage in enumerate(STAGE_NAMES, 1):
        await user.click(stage)
        assert f"{number} of 9" in user.reads("page")
    await user.click("Timeline")
    assert "the turn begins" in user.reads("whole")


async def test_controls_change_one_setting_and_follow_changes_from_cells():
    lab = Lab(policy=Policy(history_limit=7, allow_from=["someone"]))
    user = await play(lab)
    await user.click("ada")
    await user.set("Require a mention", False)
    wanted = Policy(history_limit=7, allow_from=["someone", "U0ADA"], require_mention=False)
    assert lab.policy == wanted
    assert "✓ someone" in user.reads("bar") and "history_limit: 7" in user.reads("chip")
    lab.policy = Policy(dm="open")
    assert text_of(user.find("DMs").find("*[@selected]")) == "open"
    assert "✓" not in user.reads("bar")


async def test_tried_suggestions_add_up_and_their_override_can_be_seen_and_removed():
    user = await play(lab := Lab(policy=ADA))
    for who in ("eve", "bob"):
        await lab.say(who, f"@bot it is {who}")
    for who in ("eve", "bob"):
        await user.view.idle()
        await user.click(f"it is {who}")
        await user.click("Try it")
    assert await admitted(lab) == ["ada", "bob", "eve"]
    assert await admitted(lab, "/status") == ["ada"]
    await user.view.idle()
    assert "#general › group_allow_from: ada, bob, eve" in user.reads("chip")
    await user.click("×", on="#general ›")
    assert await admitted(lab) == ["ada"]


async def test_a_suggestion_from_before_does_not_bring_back_somebody_unlisted():
    user = await play(lab := Lab(policy=ADA))
    await user.set("Person", "eve")
    await user.say("@bot hi")
    stale = user.find("Try it")
    await user.click("✓ ada")
    await user.use(stale)
    assert await admitted(lab) == ["eve"]


async def test_unlisting_takes_somebody_off_a_rooms_list_too():
    rooms = {"C0GENERAL": {"group_allow_from": ["slack:U0ADA", "U0EVE"]}}
    user = await play(lab := Lab(policy=ADA.replace(conversations=rooms)))
    await user.click("✓ ada")
    assert await admitted(lab) == ["eve"]


async def test_a_message_that_the_policy_now_lets_in_can_be_said_again():
    user = await play(lab := Lab(policy=Policy()))
    await user.say("@bot hi")
    await user.click("ada")
    assert "now it is let in" in user.reads("page")
    await user.click("Say it again")
    assert [result.admission.kind for result in lab.results] == ["drop", "dispatch"]


async def test_all_platforms_share_one_policy_and_code_changes_the_one_on_show():
    user = await play(lab := Lab(policy=ADA))
    await user.say("@bot on slack")
    await user.set("Platform", "telegram")
    await user.say("@bot on telegram")
    result = user.view.detail.result
    assert (result.channel, result.admission.kind) == ("telegram", "dispatch")
    assert "on slack" not in user.reads("messages")
    lab.policy = Policy(allow_from=["U0BOB"])
    await user.say("@bot again")
    await run_cell(user.all("suggestion")[0].find(".//*[@data-copy]").get("data-copy"), lab=lab)
    await user.set("Platform", "slack")
    assert "on slack" in user.reads("messages")
    assert await admitted(lab) == ["ada", "bob"]


async def test_code_names_a_lab_by_its_variable_and_a_nameless_one_by_its_output(monkeypatch):
    user = await play(lab := Lab())
    shell = SimpleNamespace(user_ns={"_3": user.view, "mine": lab})
    monkeypatch.setattr("channels_demo.lab.widgets.widget.get_ipython", lambda: shell)
    assert user.view.variable() == "mine"
    await user.set("Platform", "irc")
    assert user.view.variable() == "mine.playground().lab"
    del shell.user_ns["mine"]
    assert user.view.variable() == "Out[3].lab"


async def test_a_platform_of_your_own_has_a_playground_and_a_grid():
    lab = Lab(Platform("pigeon", adapter=TinyAdapter, simulator=TinySimulator))
    user = await play(lab)
    for platform in ("slack", "pigeon"):
        await user.set("Platform", platform)
        await user.say("@bot coo")
        assert user.view.detail.result.channel == platform
    assert (await lab.grid())["group", "ada", "@bot"].channel == "pigeon"


async def test_history_and_sessions_are_in_view_and_cells_show_up():
    user = await play(lab := Lab())
    await lab.say("bob", "on the roof")
    await user.click("Memory")
    assert "on the roof" in user.reads("page")
    result = await lab.say("ada", "@bot rain?")
    await user.view.idle()
    assert "on the roof" not in user.reads("page")
    assert result.session_key in user.reads("page")


async def endless(context):
    """It waits in real time, as a model does."""
    for number in range(100_000):
        yield f"Drop number {number} has fallen. " if number < 3 else "."
        await asyncio.sleep(0.02)


async def test_a_stream_grows_in_real_time_shows_its_own_state_and_can_be_stopped():
    user = await play(lab := Lab("telegram", agent=endless))
    await user.say("just chatting")
    await user.say("@bot rain?", wait=False)
    await user.until("number 2 has fallen", "messages")
    await user.click("just chatting", wait=False)
    await user.until("no mention", "head")
    await user.click("@bot rain?", wait=False)
    await user.until("no outcome yet", "head")
    assert "the turn begins" in user.reads("page")
    await user.click("Stop")
    assert lab.results[1].admission.reason == "stopped"
    assert lab.clock.jumps
    await run_cell(lab.keep().source)


async def test_a_stream_that_a_cell_began_grows_in_real_time_too():
    user = await play(lab := Lab("telegram", agent=endless))
    saying = asyncio.create_task(lab.say("ada", "@bot rain?"))
    await user.until("number 2 has fallen", "messages")
    stop = user.find("Stop")
    await user.use(stop)
    assert (await saying).admission.reason == "stopped"
    await user.use(stop)  # A click can wait behind a cell until the turn is over.
    assert len(lab.steps) == 2


async def test_a_cells_work_does_not_move_the_clock_however_slow_the_machine(monkeypatch):
    monkeypatch.setattr("channels_demo.lab.widgets.playground.FRAME_SECONDS", 0)

    async def agent(context):
        await lab.clock.sleep(2)
        return "Rain."

    user = await play(lab := Lab("telegram", agent=agent))
    before = lab.clock.now()
    await lab.say("ada", "@bot rain?")
    await user.view.idle()
    assert lab.clock.now() == before + 3


def asks(context):
    return context.choice or Payload(text="Delete prod?", choices=["Approve", "Deny"])


async def test_a_choice_is_pressed_as_the_person_at_the_keyboard_and_is_kept():
    user = await play(lab := Lab("telegram", agent=asks))
    await user.say("@bot clean up")
    await user.set("Person", "eve")
    await user.click("Approve")
    assert "offered to somebody else" in user.reads("page")
    await user.set("Person", "ada")
    deny = user.find("Deny")
    await user.use(deny)
    await user.use(deny)  # A double click: its button has gone by now.
    assert lab.results[-1].replies == ["Deny"]
    assert not user.all("choices") and "Deny · Ada" in user.reads("mark")
    assert 'kept.choose("ada"' in lab.keep().source
    await run_cell(lab.keep().source)


async def test_an_adapters_error_is_shown_with_its_traceback():
    user = await play(Lab(TinySimulator, adapter=BrokenAdapter))
    await user.say("hi")
    assert "▲ failed" in user.reads("messages")
    assert 'raise KeyError("no such field")' in user.reads("page")


async def test_an_actions_error_is_shown_and_the_text_is_not_lost():
    class Unfinished(TinySimulator):
        def message_events(self, post):
            raise NotImplementedError("write me")

    user = await play(lab := Lab(Unfinished, adapter=TinyAdapter))
    user.expects_error = True
    await user.say("hi")
    assert "NotImplementedError: write me" in user.reads("notice")
    assert "hi" in user.drafts and lab.clock.jumps


async def test_what_people_write_stays_text_in_every_tab():
    user = await play(lab := Lab("matrix", policy=Policy()))
    for number, text in enumerate([*HOSTILE, "\ud800"]):
        lab.sim.add_person(f"p{number}", text[:60])
        await user.set("Person", f"p{number}")
        await user.say(f"@bot {text}")
        for tab in (*reversed(TABS), "Memory", "Timeline", "Test", "Chat"):
            await user.click(tab)
            page = Page(user.view.widget.html.encode().decode())
            assert not page.tags & {"script", "img"} and "onerror" not in dict(page.attributes)
    assert HOSTILE[0] in user.reads("messages")


async def test_a_long_chat_is_drawn_a_page_at_a_time():
    user = await play(lab := Lab("telegram"))
    for number in range(2 * PAGE):
        await lab.say("bob", f"remark {number}.")
    await user.view.idle()
    assert len(user.all("message")) == PAGE
    await user.click(f"↑ {PAGE} earlier")
    await user.click("remark 0.")
    assert user.view.detail.result is lab.results[0]


async def test_a_widget_leaves_a_stable_static_form():
    async def stored():
        lab = Lab()
        await lab.say("ada", "@bot hi")
        views = [(await play(lab)).view, await lab.grid(), Inspector(lab.results)]
        return [(repr(view), view._repr_html_()) for view in views]

    first = await stored()
    assert first == await stored()
    assert all("mentioned" in text and "mentioned" in html for text, html in first)


async def test_the_inspector_follows_a_growing_list_until_somebody_chooses():
    lab, results = Lab(), []
    user = User(view := Inspector(results))

    async def grow():
        results.append(await lab.say("bob", f"remark {len(results)}"))
        view.refresh()

    await grow()
    await grow()
    assert view.detail.result is results[1]
    await user.click("remark 0")
    await grow()
    assert view.detail.result is results[0]
    assert "remark 2" in user.reads("list")


async def test_the_grid_follows_its_controls_and_its_code_and_leaves_the_lab_alone():
    lab = Lab(agent=lambda _: 1 / 0, policy=ADA)
    user = User(grid := await lab.grid(["eve"]))
    assert grid["thread", "eve", "@bot"].admission.reason == "sender_not_allowed"
    await user.use(user.all("cell")[6])
    assert "not on the allowlist" in user.reads("head")
    code = user.all("suggestion")[0].find(".//*[@data-copy]").get("data-copy")
    await run_cell(code, grid=grid)
    await grid.idle()
    assert "Dispatched" in user.reads("head")
    await user.set("DMs", "disabled")
    assert grid["DM", "eve", "plain"].admission.reason == "dm_disabled"
    assert (lab.steps, lab.policy) == ([], ADA)


async def test_the_grid_offers_no_code_that_it_cannot_run():
    user = User(grid := await Lab(policy=ADA).grid(["eve"]))
    await user.use(user.all("cell")[0])
    assert "Approve Eve's pairing code" in user.reads("page")
    codes = [each.get("data-copy") for each in user.all("page")[0].iterfind(".//*[@data-copy]")]
    assert codes
    for code in codes:
        await run_cell(code, grid=grid)
    await grid.idle()
    with pytest.raises(TypeError, match="takes a Policy"):
        grid.policy = "open"


async def test_the_grid_runs_your_adapter_and_says_what_it_cannot_express():
    user = User(grid := await Lab(TinySimulator, adapter=TinyAdapter).grid())
    assert grid["group", "ada", "reply to the bot"] is None
    assert set(grid.frame.conversation) == {"DM", "group"}
    await user.click("n/a")
    assert "has no replies" in user.reads("notice")
    broken = await Lab(TinySimulator, adapter=BrokenAdapter).grid()
    assert set(broken.frame.admission) == {"failed"}


async def test_a_test_is_saved_and_a_strangers_file_is_replaced_only_on_request(tmp_path):
    user = await play(lab := Lab())
    await user.click("Test")
    assert "say something first" in user.reads("whole")
    await user.say("@bot hello")
    (file := tmp_path / "test_mine.py").write_text("mine")
    await user.save(tmp_path / "nowhere" / "test_mine.py")
    assert "Could not save" in user.reads("notice")
    await user.save(file)
    assert file.read_text() == "mine"
    await user.click("Replace it")
    await user.say("@bot more")
    await user.save(file)
    assert file.read_text("utf-8") == lab.keep("test_chat").source
