import json
import os
import re
import subprocess
import sys
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from IPython.core.formatters import DisplayFormatter

from channels_demo.lab import (
    Lab,
    Results,
    concepts,
    explain,
    path,
    payload,
    pipeline,
    prompt,
    show,
    side_by_side,
    stages,
    timing,
)
from channels_demo.lab.views import details
from channels_demo.lab.views.diagram import STAGE_NAMES
from channels_demo.lab.views.look import COLOURS
from channels_demo.lab.views.results import register, result_view
from channels_demo.lab.widgets.detail import stage_view
from channels_demo.platforms import PLATFORMS, Platform
from channels_demo.why.text import SYMBOLS
from kernel import GATES, STAGES, Admission, Policy
from tests.lab.helpers import HOSTILE, BrokenAdapter, Page, TinyAdapter, TinySimulator


def drawn(diagram):
    """The words in a diagram's image."""
    svg = unquote(dict(Page(diagram.html()).attributes)["src"].partition(",")[2])
    return [node.text for node in ElementTree.fromstring(svg).iter() if node.tag.endswith("text")]


async def test_ipython_shows_the_answer_first_then_the_reply():
    class Shell:
        display_formatter = DisplayFormatter()

    register(Shell)
    result = await Lab().say("ada", "@bot hello")
    shown, _ = Shell.display_formatter.format(result)
    assert shown["text/plain"].startswith("● Dispatched: the bot was mentioned.")
    text = Page(shown["text/html"]).text
    assert text.index("Dispatched") < text.index("You said: hello") < text.index("The nine stages")
    assert Shell.display_formatter.format([result])[0]["text/plain"] == f"[{result!r}]"
    assert "authorize" in Shell.display_formatter.format(result.trace)[0]["text/html"]


async def test_the_stage_table_has_all_nine_and_marks_those_skipped():
    table = stages(await Lab().say("bob", "hi"))
    assert list(table.stage) == [stage.name for stage in STAGES]
    assert [s.split()[1] for s in table.status[4:]] == ["stopped", *["skipped"] * 3, "done"]


async def test_a_failed_run_shows_where_it_failed():
    result = await Lab(TinySimulator, adapter=BrokenAdapter, raises=False).say("ada", "hi")
    assert "resolve [▲ KeyError] → finalize" in repr(result_view(result))


def test_each_kind_has_its_own_symbol_and_colour():
    assert len({SYMBOLS[kind] for kind in COLOURS}) == len(set(COLOURS.values())) == 5


def test_the_pipeline_has_every_stage_and_gate_of_the_kernel():
    names = [s.name for s in STAGES] + [gate.__name__.removesuffix("_gate") for gate in GATES]
    assert set(names) <= set(drawn(pipeline()))


def test_counts_go_on_the_edges():
    counts = {("preflight", "drop"): 200, ("mention_gate", "drop"): 30, ("finalize", "dispatch"): 4}
    assert {"234", "✕ drop 200", "34", "✕ drop 30", "4"} <= set(drawn(pipeline(counts)))
    with pytest.raises(LookupError, match="nowhere"):
        pipeline({("nowhere", "drop"): 1})


def test_views_are_the_same_without_fonts_or_dot_and_print_no_noise(tmp_path):
    script = "from channels_demo.lab import pipeline; print(ascii(pipeline()._repr_html_()))"
    bare = os.environ | {"PATH": "", "FONTCONFIG_FILE": str(tmp_path / "none.conf")}
    run = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == (ascii(pipeline()._repr_html_()), "")


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
async def test_hostile_names_and_texts_stay_text(text):
    lab = Lab("matrix")
    lab.sim.add_person("mallory", text[:60])
    result = await lab.say("mallory", f"@bot {text}")
    views = [result_view(result), lab.results, lab.chat(), concepts(result), prompt(result)]
    views += [payload(result), show(lab.step(result).calls), await explain(result), lab.keep()]
    views.append(await side_by_side("ada", text))
    pages = [view._repr_html_() for view in views] + [stage_view(result, s) for s in STAGE_NAMES]
    for page in map(Page, pages):
        assert not page.tags & {"script", "style", "svg"}
        assert all(not name.startswith("on") for name, _ in page.attributes)
        assert all(value.startswith("data:") for name, value in page.attributes if name == "src")
    assert text.strip() in Page(pages[0]).text
    assert text.strip() in Page(pages[2]).text


@pytest.mark.parametrize(
    "reason", ["<b>&amp;</b>", '"q" {x} $x$ 100%#', "שלום", "x" * 10_000], ids=len
)
async def test_an_adapters_own_reason_is_text_in_the_diagram(reason):
    class Refusing(TinyAdapter):
        def preflight(self, event):
            return Admission.drop(reason)

    result = await Lab(TinySimulator, adapter=Refusing).say("ada", "hi")
    assert any(word.startswith(f"✕ {reason[:27]}") for word in drawn(path(result)))


async def test_plain_text_cannot_steer_a_terminal():
    lab = Lab(TinySimulator, adapter=TinyAdapter)
    result = await lab.say("ada", "@bot \x1b[2J")
    assert "\x1b" not in f"{result_view(result)} {lab} {lab.results} {prompt(result)}"


@pytest.mark.parametrize("encode", [dict, json.dumps, lambda raw: json.dumps(raw).encode()])
def test_a_payload_is_shown_without_secrets(encode):
    raw = {
        "token": "hush1",
        "response_url": "https://example.org/hush2",
        "files": [{"url_private": "https://files.example.org/a.png?t=xoxe-hush3-456789"}],
        "text": "see https://hooks.slack.com/services/T1/B1/hush4",
        "event_id": "a1" * 20,
    }
    shown = payload(encode(raw))
    assert "hush" not in shown._repr_html_() + repr(shown)
    assert "a1" * 20 in repr(shown)


@pytest.mark.parametrize(
    "raw", [b"\xff{", "PING :x", None, object(), "[" * 100_000, '"\\ud800"'], ids=type
)
def test_any_payload_can_be_shown(raw):
    shown = payload(raw)
    assert Page(shown._repr_html_().encode().decode()).text
    assert "0x" not in repr(shown)


async def test_results_are_a_list_and_a_tidy_frame():
    lab = Lab()
    await lab.say("bob", "hi")
    await lab.say("ada", "@bot hello")
    frame = lab.results.frame
    assert frame[["sender", "admission", "history"]].to_numpy().tolist() == [
        ["Bob", "drop", 0],
        ["Ada", "dispatch", 1],
    ]
    assert isinstance(lab.results[1:], Results)
    assert list(Results().frame.columns) == list(frame.columns)


def cells(results):
    return [re.split(r"\s{2,}", line)[1:4] for line in repr(results).splitlines()[2:]]


async def test_a_labs_table_says_who_did_what_and_where_however_early_the_run_ended():
    lab = Lab()
    first = await lab.say("ada", "@bot hi")
    await lab.redeliver(first)
    await lab.react("bob", first)
    await lab.edit(first, "bye")
    await lab.join("eve", "random")
    await lab.say("eve", "psst", room="dm")
    assert cells(lab.results) == [
        ["Ada", "#general", "@bot hi"],
        ["Ada", "#general", "The platform redelivers “@bot hi”"],
        ["Bob", "#general", "Bob reacts 👍 to “@bot hi”"],
        ["Ada", "#general", "Ada edits a message to “bye”"],
        ["Eve", "#random", "Eve joins random"],
        ["Eve", "DM with Eve", "psst"],
    ]
    assert cells(lab.results[1:3]) == cells(lab.results)[1:3]


async def test_a_native_event_shows_what_the_adapter_read_in_it():
    lab = Lab()
    await lab.feed(*lab.sim.say("bob", "tent?", room="dm").events)
    assert cells(lab.results) == [["Bob", "DM", "tent?"]]


async def test_a_twin_borrows_its_row_from_the_event_that_was_read():
    lab = Lab()
    first, twin, _echo = cells(Results(lab.step(await lab.say("ada", "@bot hi")).results))
    assert first == twin and (twin[0], twin[2]) == ("Ada", "hi")


async def test_an_edit_or_a_rename_does_not_rewrite_the_past():
    lab = Lab("telegram")
    first = await lab.say("eve", "rain", room="dm")
    await lab.say("eve", "sure", reply_to=first, forward_from="eve")
    before = lab.chat()
    lab.sim.person("eve").display_name = "Ada"
    await lab.edit(first, "sun")
    assert lab.chat().plain.startswith(before.plain)
    assert Page(lab.chat().markup).text.startswith(Page(before.markup).text)


async def test_a_message_that_is_quoted_shows_no_secret():
    lab = Lab()
    await lab.react("bob", await lab.say("ada", "key\nxoxb-1234-abcdefgh"))
    assert "xoxb" not in f"{lab.results} {lab.chat()}"


async def test_a_wrong_argument_is_told_what_to_give():
    with pytest.raises(TypeError, match="by its result"):
        await Lab().react("ada", "hello")
    with pytest.raises(TypeError, match="at least one"):
        await Lab().feed()


async def test_a_long_list_shows_its_end_and_says_so():
    results = Results([await Lab().say("bob", "hi")] * 5000)
    assert "5,000 drop. The last 40" in repr(results)
    assert len(results._repr_html_()) < 30_000


async def test_timing_keeps_durations_out_of_what_nbval_compares():
    view = timing(await Lab().say("ada", "@bot hi"))
    data, _ = view._repr_mimebundle_()
    assert data["image/png"].startswith(b"\x89PNG")
    assert not re.search(r"\d", data["text/plain"])
    assert list(view.frame.stage) == STAGE_NAMES
    assert "µs" in repr(view)


async def test_side_by_side_marks_real_differences_and_not_ids():
    compared = await side_by_side("ada", "@bot hi")
    assert list(compared.results) == list(PLATFORMS)
    differs = compared.frame.differs
    assert differs["message.raw_body"] and differs["reply.message_thread_id"]
    assert not differs["conversation.id"] and not differs["message.body_for_agent"]


async def test_side_by_side_takes_a_scenario_and_your_own_lab():
    async def scenario(lab):
        await lab.say("bob", "rain?", thread="launch")
        await lab.say("ada", "@bot well?", thread="launch")

    closed, own = Lab("slack", policy=Policy()), Lab(TinySimulator, adapter=TinyAdapter)
    compared = await side_by_side(scenario, platforms=["slack", closed, own])
    assert list(compared.frame.loc["admission"]) == ["mentioned", "sender_not_allowed", True]
    assert "Not on custom: the custom simulator has no threads" in repr(compared)
    assert closed.steps == []


async def test_side_by_side_says_so_when_no_platform_can():
    assert "Not on irc" in repr(await side_by_side("ada", "hi", thread="launch", platforms="irc"))


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix"])
async def test_every_public_payload_can_be_inspected_and_leaks_no_token(shared, platform):
    files = sorted((shared / "corpus" / platform).rglob("*.json"))
    assert files
    for file in files:
        result = await Lab(platform, raises=False).feed(data := file.read_bytes())
        views = [result_view(result), payload(result), concepts(result), await explain(result)]
        pages = [view.html() for view in views] + [stage_view(result, s) for s in STAGE_NAMES]
        for secret in re.findall(rb'"(?:token|response_url)": *"([^"]{12,})"', data):
            assert secret.decode() not in "".join(pages), file


async def test_a_session_is_shown_field_by_field():
    shown = details.fields((await Lab().say("ada", "@bot hi")).session)
    assert (shown["turns"], shown["last_route.reply.to"]) == ("1", "C0GENERAL")


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix"])
async def test_what_an_adapter_read_from_the_wire_is_shown_by_its_fields(platform):
    result = await Lab(platform).say("ada", "@bot is it drizzling?")
    assert "is it drizzling?" in repr(show(result.event.raw))


async def test_side_by_side_shows_an_adapters_error_and_marks_admissions():
    async def scenario(lab):
        await lab.say(
            "bob", "@bot sure?", room=lab.answers(await lab.say("ada", "@bot hi"))[0].room.name
        )

    pigeon = Platform("pigeon", adapter=BrokenAdapter, simulator=TinySimulator)
    compared = await side_by_side(scenario, platforms=["slack", "irc", pigeon])
    for text in (repr(compared), Page(compared.html()).text):
        assert "pigeon: Failed at resolve: KeyError" in text
        assert re.search(r"≠\s+admission", text)


def test_large_counts_are_drawn_whole():
    diagram = pipeline({("mention_gate", "drop"): 45_969, ("finalize", "dispatch"): 1_004_031})
    assert {"1,050,000", "✕ drop 45,969", "● dispatch 1,004,031"} <= set(drawn(diagram))


async def test_a_labs_agent_can_be_replaced():
    lab = Lab()
    lab.agent = lambda context: "Rain."
    assert (await lab.say("ada", "@bot weather?")).replies == ["Rain."]
