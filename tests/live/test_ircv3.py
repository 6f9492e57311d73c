"""What ngircd lacks, from a scripted server: capabilities, SASL, playback, silence."""

import asyncio
import time
from base64 import b64decode

import pytest

from channels_demo.irc import live
from channels_demo.toolkit.transport import FatalError
from kernel import Inbound, Policy
from tests.live.support import PATIENCE, Intake, listening

pytestmark = pytest.mark.live


class Scripted:
    def __init__(self):
        self.heard, self.deaf, self.joined = [], False, "10"
        self.support = "CHANTYPES=#"
        self.services_away = None  # How the server then takes a login: a numeric, or "no sasl".

    def send(self, *lines):
        self.writer.write("".join(f"{line}\r\n" for line in lines).encode())

    def at(self, minute):
        return f"@time=2026-01-01T09:{minute}:00.000Z"

    async def serve(self, reader, writer):
        self.writer = writer
        async for data in reader:
            self.heard.append(line := data.decode().strip())
            self.send(*[] if self.deaf else self.answer(line))
        writer.close()

    def answer(self, line):
        match line.split()[line.startswith("@") :]:
            case ["CAP", "LS", _]:
                sasl = "" if self.services_away == "no sasl" else "sasl=PLAIN"
                yield f":s CAP * LS * :{sasl} message-tags batch"
                yield ":s CAP * LS :server-time echo-message account-tag"
            case ["CAP", "REQ", *names]:
                yield f":s CAP * ACK {' '.join(names)}"
            case ["AUTHENTICATE", _] if self.services_away:
                yield f":s {self.services_away} * :SASL authentication failed"
            case ["AUTHENTICATE", "PLAIN"]:
                yield "AUTHENTICATE +"
            case ["AUTHENTICATE", login]:
                is_right = b64decode(login) == b"\0bot\0right"
                yield f":s {903 if is_right else 904} bot :SASL"
            case ["CAP", "END"]:
                yield ":s 001 bot :Welcome"
                yield f":s 005 bot {self.support} :are supported"
            case ["JOIN", channel]:
                yield f"{self.at(self.joined)} :bot!b@h JOIN {channel}"
            case ["PRIVMSG", *rest]:
                yield f"@msgid=echo :bot!b@h PRIVMSG {' '.join(rest)}"
            case ["PING", token]:
                yield f":s PONG s {token}"


@pytest.fixture
async def server():
    scripted = Scripted()
    async with await asyncio.start_server(scripted.serve, "127.0.0.1", 0) as listener:
        where = {"host": "127.0.0.1", "port": listener.sockets[0].getsockname()[1], "tls": False}
        scripted.table = {"platform": "irc", "nick": "bot", "join": ["#a"]} | where
        yield scripted
        scripted.writer.close()


async def test_capabilities_are_asked_for_and_an_echo_gives_the_id(server, transport):
    await (irc := transport(server.table)).connect()
    assert "CAP REQ :account-tag echo-message message-tags server-time" in server.heard
    for id, line in (("m1", "@+draft/reply=m1 PRIVMSG #a hi"), ("kit-1", "PRIVMSG #a hi")):
        answer = await irc.call("PRIVMSG", {"params": ["#a", "hi"], "tags": {"+draft/reply": id}})
        assert (answer["tags"], server.heard[-2]) == ({"msgid": "echo"}, line)


@pytest.mark.parametrize(("support", "modes"), [("BOT=b", ["MODE bot +b"]), ("SAFELIST", [])])
async def test_it_marks_itself_as_a_bot_where_the_server_can(server, transport, support, modes):
    server.support = support
    await transport(server.table).connect()
    assert [line for line in server.heard if line.startswith("MODE")] == modes


async def test_sasl_logs_in_and_a_wrong_password_is_fatal(server, transport, monkeypatch):
    irc = transport(server.table, sasl_password_env="IRC_SASL")
    monkeypatch.setenv("IRC_SASL", "right")
    assert (await irc.connect()).bot_id == "bot"
    monkeypatch.setenv("IRC_SASL", "wrong")
    with pytest.raises(FatalError, match="SASL login failed"):
        await transport(server.table, sasl_password_env="IRC_SASL").connect()


@pytest.mark.parametrize("answer", [904, 906, 465, "no sasl"])
async def test_a_login_that_has_worked_outlasts_a_netsplit(server, transport, monkeypatch, answer):
    monkeypatch.setenv("IRC_SASL", "right")
    irc = transport(server.table, sasl_password_env="IRC_SASL")
    adapter = await irc.connect()
    server.services_away = answer
    with pytest.raises(ConnectionError):
        await irc.connect()
    assert server.heard.count("JOIN #a") == 1  # It never joins without its account.
    server.services_away = None
    assert await irc.connect() is adapter


async def test_a_login_that_is_broken_off_is_never_blamed_on_the_password(
    server, transport, monkeypatch
):
    monkeypatch.setenv("IRC_SASL", "right")
    server.services_away = 906
    with pytest.raises(ConnectionError, match="services may be away"):
        await transport(server.table, sasl_password_env="IRC_SASL").connect()


async def test_a_stored_line_is_no_backlog_after_a_later_join_but_playback_is(server, transport):
    async with listening(irc := transport(server.table), intake := Intake()):
        await intake.offered()
        said = [f"{server.at(minute)} :ada!a@h PRIVMSG #a :bot: hi" for minute in ("05", "15")]
        server.send(*said)
        stored = await intake.offered()
    server.joined = "20"
    async with listening(irc, intake := Intake()):
        lines = await intake.offered() + stored + stored[1:]
    adapter = await irc.connect()
    inbound = Inbound(lambda context: None, policy=Policy(groups="open"))
    reasons = [(await inbound.run(adapter, line)).admission.reason for line in lines]
    assert reasons[-3:] == ["backlog", "mentioned", "duplicate"]


async def test_an_odd_line_does_not_end_the_connection(server, transport):
    async with listening(irc := transport(server.table), Intake()):
        server.send(":ada!a@h PRIVMSG", "@a=b", ":", " ", "x" * 9000, "PING :still there?")
        await irc.call("PRIVMSG", {"params": ["#a", "one"]})
        await irc.call("PRIVMSG", {"params": ["#a", "two"]})
    assert any(line.startswith("PONG") for line in server.heard)


async def test_a_server_that_answers_no_ping_is_given_up(server, transport):
    async with listening(transport(server.table, timeout=1), Intake()) as task:
        server.deaf = True
        with pytest.raises(ConnectionError, match="no answer in 1 s"):
            await asyncio.wait_for(task, PATIENCE)


async def test_a_line_with_no_answer_is_unknown(server, transport):
    await (irc := transport(server.table, timeout=1)).connect()
    server.deaf = True
    with pytest.raises(ConnectionError):
        await irc.call("PRIVMSG", {"params": ["#a", "hi"]})


async def test_lines_are_paced_after_a_burst_and_typing_gives_way(server, transport, monkeypatch):
    waits, now = [], time.monotonic()

    async def sleep(seconds):
        waits.append(round(seconds))

    await (irc := transport(server.table, join=[], line_seconds=2)).connect()
    monkeypatch.setattr(live, "monotonic", lambda: now)
    monkeypatch.setattr(live.asyncio, "sleep", sleep)
    for _ in range(6):
        await irc.call("PRIVMSG", {"params": ["#a", "hi"]})
    await irc.call("TAGMSG", {"params": ["#a"], "tags": {"+typing": "active"}})
    assert waits == [0, 0, 0, 0, 2, 4] and "TAGMSG" not in "".join(server.heard)
