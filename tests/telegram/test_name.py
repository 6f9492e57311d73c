"""An adapter that was not told the bot's username."""

import pytest

from channels_demo.rig import Rig
from channels_demo.telegram import TelegramAdapter


@pytest.fixture
def rig():
    return Rig("telegram", adapter=lambda api, bot_id, **_: TelegramAdapter(api, bot_id=bot_id))


def asked(rig):
    return [call.method for call in rig.sim.calls].count("getMe")


async def test_the_name_is_asked_for_once_when_a_message_first_names_somebody(rig):
    await rig.say("ada", "hello", room="dm")
    assert asked(rig) == 0
    await rig.feed(*rig.sim.say("ada", "@bot one").events, *rig.sim.say("ada", "@bot two").events)
    assert [result.context.text for result in rig.steps[-1].results] == ["one", "two"]
    assert asked(rig) == 1


async def test_a_command_with_the_name_meets_the_command_gate(rig):
    result = await rig.say("ada", "/status@bot", room="dm")
    assert result.admission.reason == "command_not_allowed"


@pytest.mark.parametrize("response", [TimeoutError(), None, {}, {"ok": False, "error_code": 502}])
async def test_a_failure_is_a_warning_and_the_next_message_asks_again(rig, response):
    async def fail(method, body):
        if isinstance(response, Exception):
            raise response
        return response

    rig.sim.call = fail
    assert "getMe" in (await rig.say("ada", "@bot one")).warnings[0]
    del rig.sim.call
    assert (await rig.say("ada", "@bot two")).context.text == "two"
