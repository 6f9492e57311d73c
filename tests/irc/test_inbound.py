import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels_demo.agents import echo
from channels_demo.irc import IrcAdapter, IrcSimulator
from channels_demo.rig import OPEN, Rig
from kernel import Inbound, Policy

ADA = ":ada!~ada@host"


@pytest.fixture
def rig():
    return Rig("irc")


def said(text, target="#general", source=ADA):
    return f"{source} PRIVMSG {target} :{text}"


def rules(*tokens):
    return f":server 005 bot {' '.join(tokens)} :are supported"


def outcome(result):
    return result.admission.kind, result.admission.reason


async def test_a_line_without_a_msgid_is_never_a_duplicate(rig):
    await rig.feed(said("bot: ok"))
    await rig.feed(said("bot: ok"))
    assert [post.text for post in rig.sim.sent] == ["You said: ok"] * 2


async def test_a_line_played_back_with_its_msgid_is_answered_once(rig):
    results = [await rig.feed(f"@msgid={id} {said('bot: ok')}") for id in ("aB", "ab", "aB")]
    assert [r.admission.reason for r in results] == ["mentioned", "mentioned", "duplicate"]


async def test_lines_replayed_from_before_our_join_start_no_turn(rig):
    old, elsewhere = rig.sim.say("ada", "@bot leave"), rig.sim.say("ada", "@bot hi", room="random")
    rig.clock.advance(60)
    await rig.join("bot")
    assert outcome(await rig.feed(*old.events)) == ("drop", "backlog")
    assert (await rig.feed(*elsewhere.events)).admission.runs_agent
    assert (await rig.say("ada", "@bot hi")).admission.runs_agent


class PlainServer:
    async def call(self, method, body):
        return {}


@pytest.mark.parametrize("api", [PlainServer, IrcSimulator])
async def test_fresh_ids_stay_distinct_across_restarts(api):
    inbound, server = Inbound(echo, policy=OPEN), api()
    for _ in range(2):
        result = await inbound.run(IrcAdapter(server, bot_id="bot"), said("bot: hi"))
        assert result.replies == ["You said: hi"]


async def test_fresh_ids_are_the_same_in_every_simulation():
    first, second = [await Rig("irc").feed(said("hi")) for _ in range(2)]
    assert first.event.id == second.event.id


@pytest.mark.parametrize(
    ("tag", "time"), [("2011-10-19T16:40:51.620Z", 1319042451620), ("soon", None)]
)
async def test_the_time_is_the_servers(rig, tag, time):
    result = await rig.feed(f"@time={tag} {said('bot: hi')}")
    assert (result.event.timestamp, result.admission.kind) == (time, "dispatch")


@pytest.mark.parametrize(
    ("source", "allowed"),
    [
        ("@account=ada :other!x@elsewhere", True),
        (":bob!~bob@home", True),
        (":ada!~ada@host", False),
        ("@account=* :ada!~ada@host", False),
        (":ada", False),
        (":ada!~ada", False),
        (":account:ada", False),
        (":bob!~bob@elsewhere", False),
        ("@account=bob!~bob@home :eve!e@e", False),
    ],
)
async def test_only_an_account_or_a_whole_mask_is_trusted(source, allowed):
    rig = Rig("irc", policy=Policy(allow_from=["account:ada", "bob!~bob@home", "ada", "ada!~ada"]))
    assert (await rig.feed(said("bot: hi", source=source))).admission.runs_agent is allowed


async def test_a_dm_session_follows_the_person_and_the_answer_follows_the_nick(rig):
    rig.sim.add_person("ada_")
    sources = [f"@account=ada {ADA}", "@account=ada :Ada_!~ada@phone", ":ada!~eve@elsewhere"]
    keys = [(await rig.feed(said("hi", "BOT", source))).session_key for source in sources]
    assert keys[0] == keys[1] != keys[2]
    assert [call.body["params"][0] for call in rig.sim.calls] == ["ada", "ada_", "ada"]


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("bot: hi", "hi"),
        ("BOT, hi", "hi"),
        ("@bot hi", "hi"),
        ("so bot what now", "so bot what now"),
        ("\x02\x0304,12bot\x0f: \x04FF0000red\x03 \x1d1", "red 1"),
        ("is that bot's job?", "is that bot's job?"),
        ("bot", ""),
    ],
)
async def test_the_nick_as_a_word_is_a_mention_and_is_removed(rig, text, cleaned):
    result = await rig.feed(said(text))
    assert (result.admission.reason, result.context.text) == ("mentioned", cleaned)


@pytest.mark.parametrize(
    "text",
    ["robot", "bot_: hi", "bot|away", "bot-2", "botón", "run bot.py", "#bot", "x.io/bot", "a@bot"],
)
async def test_the_nick_inside_something_else_is_no_mention(rig, text):
    assert outcome(await rig.feed(said(text))) == ("drop", "missing_mention")


@pytest.mark.parametrize(
    ("mapping", "written", "same"),
    [
        (None, "{BOT}~", True),
        ("rfc1459-strict", "{BOT}^", True),
        ("rfc1459-strict", "{BOT}~", False),
        ("ascii", "{BOT}^", False),
        ("ascii", "[BOT]^", True),
    ],
)
async def test_nicks_and_channels_fold_by_the_servers_case_mapping(rig, mapping, written, same):
    await rig.feed(
        ":server 001 [bot]^ :Welcome", rules(f"CASEMAPPING={mapping}" if mapping else "")
    )
    assert rig.adapter.ingest(said(f"{written}: hi")).raw.message.mentioned is same
    first, second = [await rig.feed(said("hi", f"#{name}")) for name in ("[bot]^", written)]
    assert (first.facts.conversation.id == second.facts.conversation.id) is same


async def test_the_nick_that_we_really_hold_is_tracked():
    rig = Rig("irc", agent=lambda _: None)
    await rig.feed(":server 001 bot_ :Welcome")
    assert outcome(await rig.feed(said("bot: hi"))) == ("drop", "missing_mention")
    assert (await rig.feed(said("bot_: hi", source=":bot!x@y"))).admission.reason == "mentioned"
    await rig.feed(":bot!x@y NICK other", ":BOT_!~bot@host NICK :drizzle")
    assert (await rig.feed(said("drizzle: hi"))).admission.reason == "mentioned"
    echo = await rig.feed(said("hi", source=":Drizzle!~bot@host"))
    assert (outcome(echo), echo.stage) == (("drop", "self"), "preflight")


async def test_channel_types_come_from_the_server(rig):
    assert outcome(await rig.feed(said("hi", "!safe"))) == ("handled", "notice")
    await rig.feed(rules("CHANTYPES=#!"))
    assert (await rig.feed(said("hi", "!safe"))).facts.conversation.kind == "channel"
    await rig.feed(rules("-CHANTYPES"))
    assert outcome(await rig.feed(said("hi", "!safe"))) == ("handled", "notice")


async def test_what_only_operators_heard_stays_among_them(rig):
    await rig.feed(rules("STATUSMSG=%"), said("the secret plan", "%#General"))
    public = await rig.feed(said("bot: news?"))
    private = await rig.feed(said("bot: news?", "%#general"))
    assert "secret" not in public.context.prompt and "secret" in private.context.prompt
    assert private.context.conversation.id == "#general"
    assert [call.body["params"][0] for call in rig.sim.calls] == ["#general", "%#general"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{ADA} NOTICE bot :bot: hi", ("handled", "notice")),
        (said("bot: restarting", "$*.test"), ("handled", "notice")),
        (said("hi", "bot", ":irc.example.test"), ("handled", "notice")),
        (said("\x01VERSION\x01", "bot"), ("handled", "interaction")),
        (f"@+typing=active {ADA} TAGMSG bot", ("handled", "lifecycle")),
        ("PING :token", ("handled", "lifecycle")),
        (":server 404 bot #general :Cannot send", ("handled", "lifecycle")),
        (f"{ADA} FROB bot", ("handled", "unknown")),
        (f"@bot {said('bot: hi')}", ("drop", "bot")),
        (f"{ADA} PRIVMSG bot", ("drop", "malformed")),
        ("PRIVMSG bot :hi", ("drop", "malformed")),
        (said("one") + "\r\n" + said("two"), ("drop", "malformed")),
        (said("x" * 9000), ("drop", "malformed")),
        ("\r\n", ("drop", "not_an_event")),
        ({"command": "PRIVMSG"}, ("drop", "not_an_event")),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_only_what_people_say_is_answered(rig, line, expected):
    assert outcome(await rig.feed(line)) == expected
    assert not rig.sim.calls


async def test_an_action_is_a_message_but_never_a_command():
    rig = Rig("irc", policy=OPEN.replace(allow_from=["account:ada"]))
    context = (await rig.say("ada", "/me /reset now", room="dm")).context
    assert (context.text, context.command) == ("* ada /reset now", None)


@pytest.mark.parametrize(
    "line",
    [
        said("bot: café").encode("latin-1"),
        said("bot: café").encode("latin-1").decode(errors="surrogateescape"),
        (said("bot: café") + "\r\n  \r\n").encode("utf-8-sig"),
    ],
    ids=ascii,
)
async def test_a_line_need_not_be_plain_utf8(rig, line):
    assert (await rig.feed(line)).context.text == "café"


WORDS = ["@", "@msgid=", "@time=9;account", ":", ":bot", ":a!b@c", ":!@", "PRIVMSG", "NICK", "001"]
WORDS += ["005", "CAP", "ACK", "CHGHOST", "CHANTYPES=", "STATUSMSG", "#", "@#", "bot", "#general"]
lines = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=6).map(" ".join)
messages = st.builds(said, st.text(), st.sampled_from([*WORDS, "#a,#b"]) | st.text(max_size=3))


@given(st.lists(lines | messages | st.binary(), max_size=8))
async def test_no_sequence_of_lines_raises(events):
    rig = Rig("irc", agent=lambda _: None)
    for event in events:
        assert (await rig.feed(event)).is_decided


async def test_a_policy_override_may_be_written_as_the_channel_is_spelt():
    rig = Rig("irc")
    rig.policy = rig.policy.replace(conversations={"#General": {"groups": "disabled"}})
    assert (await rig.feed(":ada!a@h PRIVMSG #General :bot: hi")).admission.kind == "drop"


@pytest.mark.parametrize("text", ["try `bot: help`", "try \x11bot: help\x11", "\x11bot: help"])
async def test_the_nick_inside_code_is_no_mention(rig, text):
    assert outcome(await rig.feed(said(text))) == ("drop", "missing_mention")
    assert (await rig.feed(said(f"bot: {text}"))).context.text.endswith("`bot: help`")


@pytest.mark.parametrize("room", ["general", "dm"])
async def test_a_long_line_that_a_client_cuts_is_one_turn(rig, room):
    result = await rig.say("ada", "@bot " + "word " * 200 + "so why?", room=room)
    assert [each.admission.reason for each in rig.step(result).results][1:3] == ["merged"] * 2
    assert result.context.text.split() == ["word"] * 200 + ["so", "why?"]


async def test_a_line_that_a_bridge_relays_is_the_persons_and_not_the_bridges(rig):
    tags = "@draft/relaymsg=bridge;bot;account=bridge"
    rig.sim.accept_any = True
    sender = (await rig.feed(f"{tags} {said('bot: hi', source=':ada/web!r@h')}")).context.sender
    assert (sender.id, sender.name, sender.is_bot) == ("ada/web!r@h", "ada/web", False)
