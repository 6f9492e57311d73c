import asyncio
import sys
from contextlib import suppress

import pytest

from channels_demo.agents import echo
from channels_demo.lab import Lab, keep
from channels_demo.platforms import PLATFORMS, Platform
from channels_demo.toolkit.clock import settle
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Policy, Routing, gates
from tests.lab.helpers import HOSTILE, BrokenAdapter, TinyAdapter, TinySimulator, run_cell


async def replays(lab):
    kept = (await run_cell(lab.keep().source))["kept"]
    return kept.results.frame.equals(lab.results.frame)


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_kept_conversation_plays_again_the_same(platform):
    lab = Lab(platform, routing=Routing(default_agent="drizzle"))
    lab.sim.add_person("zoe", 'Zoë "Z"')
    lab.sim.add_room("ops")
    first = await lab.say("ada", "@bot hi")
    for act in (
        lambda: lab.say("zoe", HOSTILE[1] + "\n😀\u202e", room="ops"),
        lambda: lab.say("bob", "sure?", reply_to=lab.answers(first)[0]),
        lambda: lab.say("bob", "@bot look", thread="launch", attach="radar.png"),
        lambda: lab.say("bob", "more", thread=first),
        lambda: lab.react("bob", first),
        lambda: lab.edit(first, "@bot hello"),
        lambda: lab.redeliver(first),
        lambda: lab.join("eve"),
    ):
        with suppress(UnsupportedError):
            await act()
    lab.policy = Policy()
    await lab.say("eve", "hi", room="dm")
    await lab.inbound.pairing.approve((await lab.inbound.pairing.pending())[0].code)
    await lab.say("eve", "hi", room="dm")
    assert await replays(lab)


async def test_pauses_and_bursts_are_kept():
    lab = Lab(policy=Policy(dm="open", debounce=3))
    first, _ = await asyncio.gather(*(lab.say("ada", text, room="dm") for text in ("a", "b")))
    lab.clock.advance(2 * 24 * 60 * 60 + 1_000_001)
    assert (await lab.redeliver(first)).admission.kind == "dispatch"
    assert await replays(lab)


async def test_your_own_adapter_and_its_failures_are_kept():
    lab = Lab(TinySimulator, adapter=BrokenAdapter, raises=False)
    await lab.say("ada", "hi")
    assert '== "KeyError"' in lab.keep().source
    assert await replays(lab)


async def test_an_agent_without_a_name_keeps_admissions_only():
    lab = Lab(agent=lambda _: "hello")
    await lab.say("ada", "@bot hi")
    source = lab.keep().source
    assert "words are not asserted" in source
    assert len((await run_cell(source))["kept"].results) == 1


def test_a_kept_test_passes_and_fails_when_the_kernel_changes(tmp_path, monkeypatch):
    lab, file, names = Lab(), tmp_path / "test_chat.py", {}
    asyncio.run(lab.say("bob", "just chatting"))
    lab.keep("test_chat").save(file)
    with pytest.raises(FileExistsError):
        lab.keep("test_other").save(file)
    exec(file.read_text(encoding="utf-8"), names)
    names["test_chat"]()
    monkeypatch.setattr(gates, "GATES", gates.GATES[:-1])
    with pytest.raises(AssertionError):
        names["test_chat"]()


async def test_a_deletion_is_kept_and_shown():
    lab = Lab()
    asked = await lab.say("ada", "@bot hi")
    await lab.delete(asked)
    await lab.delete(lab.answers(asked)[0])
    assert "Ada deletes" in lab.text()
    assert "bot: You said" not in lab.text()
    assert not (await run_cell(lab.keep().source))["kept"].sim.sent


def test_an_empty_lab_has_nothing_to_keep():
    with pytest.raises(ValueError, match="say something first"):
        Lab().keep()


@pytest.mark.parametrize("agent", [echo, lambda _: "hello"], ids=["named", "unnamed"])
async def test_a_kept_test_fails_when_deliver_posts_nothing(agent, monkeypatch):
    lab = Lab(TinySimulator, adapter=TinyAdapter, agent=agent)
    await lab.say("ada", "@bot hi")
    await run_cell(source := lab.keep().source)
    monkeypatch.setattr(TinyAdapter, "deliver", lambda self, payload, info: None)
    with pytest.raises(AssertionError):
        await run_cell(source)


async def test_the_input_is_exact_in_the_code_and_masked_where_it_is_shown():
    lab = Lab()
    await lab.say("ada", text := "@bot is xoxb-1234-abcdefgh still good?")
    await lab.feed(*lab.sim.say("bob", "hi").events)
    kept = lab.keep()
    assert text in kept.source and '"token"' not in kept.source
    assert "xoxb-1234" not in repr(kept) + kept._repr_html_()
    assert await replays(lab)


async def test_it_says_what_pytest_cannot_see(monkeypatch):
    def mine(context):
        return "hello"

    mine.__module__ = "__main__"
    monkeypatch.setattr(sys.modules["__main__"], "mine", mine, raising=False)
    lab = Lab(agent=mine)
    lab.sim.fail("rate_limit")
    await lab.say("ada", "@bot hi")
    kept = lab.keep("test_mine")
    assert kept.source.startswith("# pytest cannot see mine")
    assert "sim.fail" in kept.problems[1]


def test_saving_twice_is_no_error_and_a_cell_is_saved_as_a_test(tmp_path):
    lab, file, names = Lab(), tmp_path / "test_chat.py", {}
    asyncio.run(lab.say("ada", "@bot hi"))
    lab.keep().save(file)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    lab.keep().save(file)
    exec(file.read_text(encoding="utf-8"), names)
    names["test_chat"]()


async def slow(context):
    await asyncio.Event().wait()


async def test_a_deletion_during_a_turn_is_kept():
    lab = Lab(agent=slow)
    asking = asyncio.create_task(lab.say("ada", "@bot hi"))
    await settle()
    await lab.delete(lab.steps[0].post)
    assert (await asking).admission.reason == "deleted"
    assert await replays(lab)


async def test_a_platform_of_your_own_is_kept():
    lab = Lab(Platform("pigeon", adapter=TinyAdapter, simulator=TinySimulator))
    await lab.say("ada", "@bot coo")
    assert await replays(lab)


async def test_one_result_is_kept_only_if_the_gates_decided_it():
    lab = Lab(policy=Policy(allow_from=["U0ADA"], groups="open", dm="open"))
    first = await lab.say("ada", "@bot hi")
    await lab.say("eve", "/status now")
    await lab.say("eve", "and me", thread=first)
    await lab.say("hal", "hi", room="dm")
    for result in lab.results:
        await run_cell(keep(result).source)
    with pytest.raises(ValueError, match="the gates did not decide"):
        keep(await lab.redeliver(first))
