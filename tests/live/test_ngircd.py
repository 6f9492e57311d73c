"""A whole bot, with its SQLite store, against a real ngircd over TLS."""

import asyncio
import logging
import re

import pytest

from channels_demo.toolkit.transport import FatalError
from kernel import NotDispatchedError
from tests.live.support import PATIENCE, Stuck, outcome

pytestmark = pytest.mark.live


async def test_a_mention_and_a_dm_are_answered_where_they_were_said(ngircd, start):
    ada, bot = await ngircd.enter("ada"), await start(ngircd.table)
    ada.writer.write(b"PRIVMSG #general :caf\xe9 is closed\r\n")  # Latin-1.
    ada.send("PRIVMSG #General :BOT: rain?")
    assert await ada.hear() == ("#general", "You said: rain?")
    assert (await outcome(bot, "rain?")).context.history[0].body == "café is closed"
    ada.send("PRIVMSG bot :ok", "PRIVMSG bot :ok")  # The same words twice are two messages.
    assert [await ada.hear(), await ada.hear()] == [("ada", "You said: ok")] * 2


async def test_a_long_reply_is_neither_cut_nor_costs_the_connection(ngircd, start):
    words = [f"雨{number}" for number in range(400)]
    ada = await ngircd.enter("ada")
    await start(ngircd.table, agent=lambda context: " ".join(words) + "\r\nQUIT")
    ada.send("PRIVMSG #general :bot: forecast?")
    heard = []
    while "QUIT" not in heard:
        heard += (await ada.hear())[1].split()
    assert heard == [*words, "QUIT"]


async def test_a_streamed_reply_arrives_as_whole_lines(ngircd, start):
    async def agent(context):
        for token in ("Rain ", "at no", "on.\nSun ", "later."):
            yield token

    ada = await ngircd.enter("ada")
    await start(ngircd.table, agent=agent)
    ada.send("PRIVMSG bot :today?")
    assert [(await ada.hear())[1] for _ in range(2)] == ["Rain at noon.", "Sun later."]


async def test_a_refused_line_is_not_taken_for_sent(ngircd, transport):
    ada, irc = await ngircd.enter("ada"), transport(ngircd.table)
    await irc.connect()
    assert await irc.call("PRIVMSG", {"params": ["#general", "hi"], "tags": {"+a": "b"}}) == {}
    ada.send("MODE #general +m")
    await ada.expect("+m")
    assert (await irc.call("PRIVMSG", {"params": ["#general", "hi"]}))["command"] == "404"
    for text in ("a\r\nQUIT", "a" * 600):
        with pytest.raises(NotDispatchedError):
            await irc.call("PRIVMSG", {"params": ["ada", text]})
    await irc.close()
    with pytest.raises(NotDispatchedError):
        await irc.call("PRIVMSG", {"params": ["ada", "hi"]})


async def test_a_turn_is_finished_after_a_restart_even_under_another_nick(ngircd, start):
    ada, stuck = await ngircd.enter("ada"), Stuck()
    bot = await start(ngircd.table, agent=stuck)
    ada.send("PRIVMSG #general :bot: rain?")
    await asyncio.wait_for(stuck.asked.wait(), PATIENCE)
    await bot.crash()
    await ada.expect(" QUIT ")
    await ngircd.enter("bot")
    await start(ngircd.table)
    assert await ada.hear() == ("#general", "You said: rain?")


async def test_a_taken_nick_gets_a_fallback_and_is_taken_back(ngircd, start):
    ghost, ada = await ngircd.enter("bot"), await ngircd.enter("ada")
    await start(ngircd.table | {"timeout": 3})
    fallback = re.match(r":(bot\d{3})!", await ada.expect(" JOIN "))[1]
    ada.send(f"PRIVMSG #general :{fallback}: one")
    assert await ada.hear() == ("#general", "You said: one")
    ghost.send("QUIT")
    await ada.expect(" NICK :bot")
    ada.send("PRIVMSG #general :bot: two")
    assert await ada.hear() == ("#general", "You said: two")


@pytest.mark.parametrize("ngircd", ["open sesame"], indirect=True)
async def test_a_wrong_password_fails_at_once_and_none_is_logged(
    ngircd, transport, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    irc = transport(ngircd.table, password_env="IRC_PASSWORD")
    monkeypatch.setenv("IRC_PASSWORD", "open sesame")
    assert (await irc.connect()).bot_id == "bot"
    monkeypatch.setenv("IRC_PASSWORD", "shut sesame")
    with pytest.raises(FatalError, match="refused the password"):
        await transport(ngircd.table, password_env="IRC_PASSWORD").connect()
    assert "sesame" not in caplog.text


async def test_an_unknown_certificate_is_refused(ngircd, transport):
    with pytest.raises(FatalError, match="bad certificate"):
        await transport(ngircd.table, ca_file=None).connect()


async def test_the_bot_does_not_go_on_without_the_sasl_that_was_asked_for(
    ngircd, transport, monkeypatch
):
    monkeypatch.setenv("IRC_SASL", "open sesame")
    with pytest.raises(FatalError, match="no SASL"):
        await transport(ngircd.table, sasl_password_env="IRC_SASL").connect()
