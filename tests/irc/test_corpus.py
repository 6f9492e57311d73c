import json
import re
from collections import Counter

import pytest

from channels_demo.irc import IrcAdapter, IrcSimulator
from channels_demo.irc.wire import read_line, sender_id, write_line
from channels_demo.rig import OPEN
from kernel import Inbound


@pytest.fixture
def cases(shared):
    folder = shared / "corpus/irc/parser-tests"
    return lambda name: json.loads((folder / f"{name}.json").read_text())["tests"]


def test_lines_split_as_the_parser_tests_say(cases):
    for case in cases("msg-split"):
        line, atoms = read_line(case["input"]), case["atoms"]
        assert (line.tags, line.source) == (atoms.get("tags"), atoms.get("source"))
        assert (line.command, line.params) == (atoms["verb"].upper(), atoms.get("params", []))


def test_calls_join_as_the_parser_tests_say(cases):
    for case in cases("msg-join"):
        source = f":{case['atoms'].get('source')} "  # A client sends none.
        matches = [match.replace(source, "", 1) for match in case["matches"]]
        assert write_line(case["atoms"]["verb"], case["atoms"]) in matches


def test_only_the_whole_masks_among_the_sources_identify_anybody(cases):
    for case in cases("userhost-split"):
        line, atoms = read_line(f":{case['source']} AWAY"), case["atoms"]
        assert line.hostmask.nickname == atoms["nick"]
        assert (sender_id(line) == case["source"]) == ("user" in atoms and "host" in atoms)


def on_the_wire(logged):
    if found := re.fullmatch(r"\[..:..\] <(\S+)> ?(.*)", logged):
        return found[1], f"PRIVMSG #ubuntu :{found[2]}"
    if found := re.fullmatch(r"\[..:..\]  \* (\S+) ?(.*)", logged):
        return found[1], f"PRIVMSG #ubuntu :\x01ACTION {found[2]}\x01"
    found = re.fullmatch(r"=== (\S+) is now known as (\S+)", logged)
    return found[1], f"NICK {found[2]}"


@pytest.mark.parametrize(
    ("day", "bot"),
    [
        ("2008-12-11_11", "ubottu"),
        ("2009-10-01_17", "Amaranth"),
        ("2011-11-13_02", "elgaton"),
        ("2016-12-19_20", "ubottu"),
    ],
)
async def test_every_line_of_a_busy_channel_has_the_right_outcome(shared, day, bot):
    log = (shared / f"corpus/irc/ubuntu-logs/{day}.raw.txt").read_text(encoding="utf-8")
    sim = IrcSimulator(bot_id=bot, accept_any=True)
    adapter = IrcAdapter(sim, bot_id=bot)
    inbound = Inbound(lambda _: "Noted.", policy=OPEN, clock=sim.clock)
    reasons = Counter()
    for logged in log.rstrip("\n").split("\n"):
        nick, rest = on_the_wire(logged)
        if rest.startswith("NICK"):
            expected = "lifecycle"
        elif nick == bot:
            expected = "self"
        else:
            words = re.split(r"[\s:,;!?()<>'\"@\x01]+|\.+(?!\w)", rest.lower())
            expected = "mentioned" if bot.lower() in words else "missing_mention"
        result = await inbound.run(adapter, f":{nick}!~user@host {rest}\r\n".encode())
        assert result.admission.reason == expected, logged
        reasons[expected] += 1
    assert reasons["self"] and reasons["mentioned"] == len(sim.sent)
