import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels_demo.checks import hunt
from channels_demo.checks.story import Answer, Fail, Restart, Say
from channels_demo.irc import IrcAdapter, IrcSimulator
from channels_demo.irc.markup import to_lines
from channels_demo.rig import Rig
from channels_demo.toolkit.markdown import parse_markdown
from kernel import Media, Payload


def replying(reply, **options):
    return Rig("irc", agent=lambda _: reply, raises=False, **options)


def texts(rig):
    return [call.body["params"][1] for call in rig.sim.calls if call.method == "PRIVMSG"]


@pytest.mark.parametrize(
    ("markdown", "lines"),
    [
        ("a\r\nQUIT\rJOIN #x\u2028b", ["a", "QUIT", "JOIN #x", "b"]),
        ("\x01DCC SEND x\x01\x00 \x034red", ["DCC SEND x red"]),
        ("**a** *b* ~~c~~ `d`", ["\x02a\x02 \x1db\x1d \x1ec\x1e `d`"]),
        ("**one\ntwo** three", ["\x02one", "\x02two\x02 three"]),
        ("```py\nif x:\n\n    y()\n```", ["if x:", "    y()"]),
        ("[map](https://x.test/m) <https://y.test>", ["map (https://x.test/m) https://y.test"]),
        ("> a\n> b", ["> a", "> b"]),
        ("|a|bb|\n|-|-|\n|ccc|d|", ["a   | bb", "--- | --", "ccc | d"]),
    ],
)
async def test_markdown_becomes_safe_readable_lines(markdown, lines):
    rig = replying(markdown)
    await rig.say("ada", "@bot go")
    assert texts(rig) == lines


@given(st.text("ab 雨🌧*`>\n\r\x00\x01\x02"), st.integers(8, 40))
def test_every_line_fits_and_holds_no_control_character(markdown, limit):
    lines = list(to_lines(parse_markdown(markdown), limit))
    assert all(len(line.encode()) <= limit and not re.search("[\r\n\0\1]", line) for line in lines)
    letters = partial(re.findall, "[ab雨🌧]")
    assert letters("".join(lines)) == letters(parse_markdown(markdown).text)


@pytest.mark.parametrize("room", ["general", "r" * 180])
async def test_lines_leave_room_for_the_target_and_the_relayed_prefix(room):
    rig = replying("x" * 2000)
    rig.sim.add_room(room)
    await rig.say("ada", "@bot go", room=room)
    assert "".join(post.text for post in rig.sim.sent) == "x" * 2000


async def test_a_reply_is_split_at_the_same_places_under_any_nick_and_host():
    splits = []
    for learnt in ("PING :x", ":bot!b@h JOIN #general", ":s 001 bot123 :Welcome"):
        rig = replying("x" * 2000)
        await rig.feed(learnt)
        await rig.feed(f":ada!a@h PRIVMSG #general :{rig.adapter.network.nick}: go")
        splits.append(texts(rig))
    assert len(splits[0]) > 1 and splits[0] == splits[1] == splits[2]


async def test_a_reply_that_is_resumed_after_a_restart_loses_nothing():
    story = [Fail("unreachable", skip=4), Say("ada", "@bot M1", answer=Answer(filler="雨🌈 "))]
    found = await hunt(IrcAdapter, "irc", story=[*story, Restart()])
    assert found, found


@pytest.mark.parametrize(
    ("mode", "places"),
    [
        ("channel", [("general", False)]),
        ("reply", [("general", True)]),
        ("thread", [("general", True)]),
        ("direct", [("dm-ada", False)]),
        ("none", []),
    ],
)
async def test_the_reply_mode_decides_where_an_answer_goes(mode, places):
    rig = Rig("irc", adapter=partial(IrcAdapter, reply_mode=mode))
    asked = rig.post(await rig.say("ada", "@bot go"))
    assert [(post.room.name, post.reply_to is asked) for post in rig.sim.sent] == places


@pytest.mark.parametrize("denied", ["+reply", "+draft/reply"])
async def test_a_reply_is_linked_on_a_server_that_knows_one_name_of_the_tag(denied):
    class Choosy(IrcSimulator):
        def answer(self, method, body):
            tags = {name: value for name, value in body["tags"].items() if name != denied}
            return super().answer(method, body | {"tags": tags})

    rig = Rig(Choosy, adapter=partial(IrcAdapter, reply_mode="reply"))
    asked = rig.post(await rig.say("ada", "@bot go"))
    assert rig.sim.sent[0].reply_to is asked


async def test_an_answer_never_goes_to_a_list_of_targets():
    rig = replying("hi")
    result = await rig.feed(":ada!a@h PRIVMSG #general,#random :bot: hi")
    assert result.deliveries[0].outcome == "not_sent" and not rig.sim.calls


async def test_media_goes_as_its_address_and_a_local_file_is_refused_before_any_text():
    rig = replying(Payload(text="see", media=[Media(url="https://x.test/a_b_.png\r\nQUIT")]))
    await rig.say("ada", "@bot go")
    assert texts(rig) == ["see", "https://x.test/a_b_.png", "QUIT"]
    rig = replying(Payload(text="see", media=[Media(path="a.png")]))
    assert "give the media a url" in (await rig.say("ada", "@bot go")).summary
    assert not rig.sim.calls


@pytest.mark.parametrize(
    ("lines", "typing"),
    [
        ([":s CAP * ACK :server-time message-tags", ":s 001 bot :Hi"], ["active", "done"]),
        (["PING :only a msgid tells us"], ["active", "done"]),
        ([":s 001 bot :Hi"], []),
        ([":s CAP * ACK message-tags", ":s CAP bot DEL message-tags"], []),
        ([":s CAP * ACK message-tags", ":s CAP * ACK -message-tags"], []),
    ],
)
async def test_typing_needs_message_tags_and_stops_even_if_the_agent_fails(lines, typing):
    async def agent(context):
        await rig.clock.sleep(1)
        raise RuntimeError("no answer")

    rig = Rig("irc", agent=agent, raises=False)
    await rig.feed(*lines)
    await rig.say("ada", "@bot go")
    assert [call.body["tags"]["+typing"] for call in rig.sim.calls] == typing


@pytest.mark.parametrize("answer", ["2", "@bot no"])
async def test_choices_are_typed(answer):
    offering = Payload(text="Ship?", choices=["Yes", "No"])
    rig = Rig("irc", agent=lambda context: context.choice or offering)
    await rig.say("ada", "@bot go")
    assert (await rig.say("ada", answer)).replies == ["No"]
