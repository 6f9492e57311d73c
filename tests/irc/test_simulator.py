import pytest

from channels_demo.irc import IrcSimulator
from channels_demo.rig import Rig
from channels_demo.toolkit.simulator import UnsupportedError


@pytest.mark.parametrize(
    ("params", "numeric"),
    [
        ([], "411"),
        (["#general", ""], "412"),
        (["#nowhere", "hi"], "401"),
        (["#general", "雨" * 170], "417"),
    ],
)
async def test_it_refuses_what_a_server_refuses(params, numeric):
    sim = IrcSimulator()
    assert (await sim.call("PRIVMSG", {"params": params}))["command"] == numeric
    assert not sim.sent


async def test_a_line_that_the_prefix_makes_too_long_is_cut_without_an_error():
    sim = IrcSimulator()
    response = await sim.call("PRIVMSG", {"params": ["#general", "x" * 490]})
    assert response["command"] == "PRIVMSG" and len(sim.sent[0].text) < 490


async def test_what_follows_a_line_break_runs_as_a_command():
    sim = IrcSimulator()
    await sim.call("PRIVMSG", {"params": ["#general", "a b\r\nPRIVMSG #random :c"]})
    assert [(post.room.name, post.text) for post in sim.sent] == [
        ("general", "a b"),
        ("random", "c"),
    ]


def test_a_persons_long_text_is_sent_as_lines_that_fit():
    events = IrcSimulator().say("ada", "word " * 300).events
    assert sum(event.count("word") for event in events) == 300
    assert all(len(event.partition(" ")[2]) <= 510 for event in events)


async def test_a_persons_id_is_what_the_adapter_reports():
    rig = Rig("irc")
    await rig.feed(*rig.sim.welcome())
    senders = [(await rig.say(who, "@bot hi")).facts.sender.id for who in ("ada", "eve")]
    assert senders == rig.ids("ada", "eve") == ["account:ada", "eve!~eve@eve.drizzle.test"]


def test_an_edit_is_refused_and_changes_nothing():
    sim = IrcSimulator()
    post = sim.say("ada", "hello")
    with pytest.raises(UnsupportedError):
        sim.edit(post, "bye")
    assert (post.text, post.edits) == ("hello", 0)
