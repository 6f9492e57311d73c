import asyncio
from contextlib import suppress

import pytest

from channels_demo.lab import Lab
from channels_demo.platforms import PLATFORMS
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Policy, Routing, gates
from tests.lab.helpers import HOSTILE, BrokenAdapter, TinySimulator, run_cell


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
    assert "Replies are not asserted" in source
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
