import pytest

from channels_demo.lab import Lab
from channels_demo.platforms import PLATFORMS
from channels_demo.slack import SlackAdapter
from kernel import Hooks, NotDispatchedError, Policy
from tests.lab.helpers import TinyAdapter, TinySimulator


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_under_every_fault_finalize_runs_once_and_nothing_is_answered_twice(platform):
    lab = Lab(platform, agent=lambda _: 1 / 0)
    frame = (await lab.sweep()).frame.set_index("fault")
    assert {"adapter.resolve", "agent", "store.put(sessions)", "send 2: timeout"} <= set(
        frame.index
    )
    assert set(frame["finalize ran"]) == {1}
    assert False not in set(frame.safe)
    assert frame.loc["agent", "people saw"] == "nothing"
    assert frame.loc["agent, midway", "people saw"] == "Rain at noon."
    assert lab.steps == []


async def test_an_adapter_that_calls_a_timeout_unsent_is_shown_to_answer_twice():
    class Hopeful(TinyAdapter):
        async def deliver(self, payload, info):
            try:
                await super().deliver(payload, info)
            except TimeoutError as error:
                raise NotDispatchedError("timed out") from error

    sweep = await Lab(TinySimulator, adapter=Hopeful).sweep()
    assert list(sweep.frame.query("safe == False").fault) == ["send 1: timeout"]
    assert "unsafe" in sweep._repr_html_()


async def test_your_sending_hooks_are_failed_too():
    sweep = await Lab(hooks=Hooks(message_sending=lambda text, info: text)).sweep()
    assert sweep["hooks.message_sending"].replies == []


async def test_a_message_that_is_not_answered_cannot_be_swept():
    with pytest.raises(ValueError, match="not on the allowlist"):
        await Lab(policy=Policy()).sweep()


async def test_an_adapter_that_answers_twice_with_no_fault_at_all_is_unsafe():
    class Stutters(TinyAdapter):
        async def deliver(self, payload, info):
            await super().deliver(payload, info)
            await super().deliver(payload, info)

    class TrustsTheEventId(SlackAdapter):
        def ingest(self, raw):
            return super().ingest(raw).replace(id=raw["event_id"])

    for lab in Lab(TinySimulator, adapter=Stutters), Lab("slack", adapter=TrustsTheEventId):
        sweep = await lab.sweep()
        assert repr(sweep).startswith("Unsafe: the message is answered twice even when nothing")
        assert not sweep.frame.safe[0]


async def test_of_a_long_reply_the_first_sends_and_the_last_are_failed():
    sweep = await Lab("irc").sweep(agent=lambda _: "\n".join(f"line {n}" for n in range(9)))
    sends = {fault.partition(":")[0] for fault in sweep.frame.fault if fault.startswith("send")}
    assert sends == {"send 1", "send 2", "send 3", "send 4", "send 9"}
