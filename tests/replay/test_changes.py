import pytest

from channels_demo.replay import RecordingError, diff, open_recording, replay
from channels_demo.rig import OPEN
from kernel import Binding, Routing
from tests.replay.recordings import lines, slack

TALK = lines(slack(0, "morning"), slack(1, "<@UBOT> hello"), slack(2, "hi", channel="D1"))


def changes(**new):
    recording = open_recording(TALK)
    return diff(replay(recording, "UBOT"), replay(recording, "UBOT", **new))


async def test_the_same_settings_change_nothing():
    assert await changes() == []


async def test_only_events_with_another_outcome_are_listed_with_the_gate():
    (change,) = await changes(policy=OPEN.replace(dm="disabled"))
    assert (change.after.text, change.changed) == ("hi", ("outcome",))
    assert change.why.endswith("→ drop (direct messages are off, by dm_gate)")


async def test_a_turn_that_runs_either_way_is_no_change():
    (change,) = await changes(policy=OPEN.replace(require_mention=False))
    assert change.as_dict()["text"] == "morning"


async def test_routing_changes_only_the_events_that_reach_an_agent():
    routing = Routing(bindings=(Binding(agent="ops", channel="slack", kind="channel"),))
    (change,) = await changes(routing=routing)
    assert change.changed == ("agent", "session")
    assert "main (the default) → ops (bound by kind)" in change.why


async def test_a_session_can_change_alone():
    assert [c.changed for c in await changes(routing=Routing(dm_scope="shared"))] == [("session",)]


def test_different_recordings_are_not_compared():
    with pytest.raises(RecordingError, match="same recording"):
        diff(replay(open_recording(TALK), "UBOT"), replay(open_recording(TALK), "UBOT"))
