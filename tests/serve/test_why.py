"""Outcomes are kept, found again, and explained as the live results were."""

import json
import sqlite3
import time
import tomllib
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from channels_demo.platforms import PLATFORMS
from channels_demo.serve import SimulatedTransport, find_incidents, operator, outcomes
from channels_demo.serve.status import read_status
from channels_demo.serve.tables import INBOX
from channels_demo.telegram import TelegramAdapter
from channels_demo.why import Explanation
from kernel import ConfigError, Payload, PermanentError, Policy
from tests.serve.support import command, dm
from tests.stores.test_released_stores import old  # noqa: F401

SECRET = "marzipan"


async def chatter(start, chat, **options):
    ada, bob = (chat.sim.person(name).id for name in ("ada", "bob"))
    policy = Policy(allow_from=[ada], group_allow_from=[ada, bob], command_allow_from=[ada])
    bot = await start(chat, policy=policy, **options)
    for who, text, room in [
        ("ada", f"@bot {SECRET}?", "general"),
        ("bob", SECRET, "general"),
        ("bob", f"@bot /reset {SECRET}", "general"),
        ("eve", f"@bot {SECRET}", "random"),
        ("eve", SECRET, "dm"),
    ]:
        chat.clock.advance(600)
        chat.say(who, text, room=room)
        await bot.idle()
    return bot


def stored_outcomes(path):
    with closing(sqlite3.connect(path)) as db:
        return [value for (value,) in db.execute("SELECT value FROM rows WHERE name = 'outcomes'")]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_stopped_bots_outcomes_are_explained_as_its_live_results_were(start, platform):
    bot = await chatter(start, SimulatedTransport(platform))
    await bot.stop()
    live = [each for each in bot.results if each.facts and not each.facts.sender.is_self]
    found = await find_incidents(bot)
    assert len(found) == len(live) == 5
    for incident, result in zip(found, live, strict=True):
        assert incident.facts.access == result.facts.access
        assert incident.session_key == result.session_key
        was, now = (Explanation(each).text(toml=True) for each in (result, incident))
        assert now.replace('first_word = ""', "") == was.replace(f'first_word = "{SECRET}"', "")


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_no_text_is_kept_unless_the_bot_records(start, platform):
    def agent(context):
        raise ValueError(context.prompt)

    bot = await chatter(start, SimulatedTransport(platform), agent=agent)
    rows = stored_outcomes(bot.path)
    assert len(rows) >= 5 and SECRET.encode() not in b"".join(rows)
    failed = (await find_incidents(bot))[0]
    assert "ValueError" in failed.summary and failed.error and failed.text is None


async def test_a_recording_bot_keeps_what_the_agent_was_given_and_said(start, chat, tmp_path):
    bot = await chatter(start, chat, record=tmp_path / "seen.jsonl")
    answered, ignored, *_ = await find_incidents(bot)
    assert answered.prompt == bot.results[0].context.prompt
    assert answered.replies == [f"You said: {SECRET}?"]
    assert (ignored.text, ignored.prompt) == (SECRET, None)


async def test_outcomes_are_found_by_sender_and_room_however_those_are_spelt(start, chat):
    bot = await chatter(start, chat)
    eve, random = chat.sim.person("eve").id, chat.sim.room("random").id
    for sender in (eve, int(eve), f"Telegram:{eve}", " EVE ", "@eve"):
        assert len(await find_incidents(bot, sender=sender)) == 2
    for room in (random, f"telegram:{random}", "#random"):
        [found] = await find_incidents(bot, room=room, sender=eve)
        assert (found.sender_id, found.room_id) == (f"telegram:{eve}", f"telegram:{random}")
    assert await find_incidents(bot, sender=f"slack:{eve}") == []


async def test_outcomes_are_found_by_time_however_that_is_spelt(start, chat):
    bot = await chatter(start, chat)
    second = (await find_incidents(bot))[1]
    near = second.time + timedelta(minutes=2)
    spellings = ["%H:%M", "%I:%M %p", "%H.%M", "%F %H:%M:%S", "%Y/%m/%d at %H:%M", "%FT%H:%M%z"]
    for at in [near, *map(near.strftime, spellings)]:
        assert [each.time for each in await find_incidents(bot, at=at)] == [second.time]
    assert len(await find_incidents(bot, at=f"{near:%F}")) == 5
    assert await find_incidents(bot, at=f"{near + timedelta(hours=3):%I%p}") == []
    assert await find_incidents(bot, at="yesterday") == []
    for at in ("01/02/2026", "25:00", "noonish", "0001-01-01 00:00", ""):
        with pytest.raises(ConfigError, match="cannot read the time"):
            await find_incidents(bot, at=at)


async def test_a_message_that_waited_for_the_bot_is_found_at_the_time_it_was_sent(start, chat):
    dm(chat, "hi")
    sent = datetime.fromtimestamp(chat.clock.now())
    chat.clock.advance(3 * 3600)
    await (bot := await start()).idle()
    assert len(await find_incidents(bot, at=sent)) == 1


async def test_an_edit_is_found_under_its_author(start, chat):
    bot = await start()
    post = chat.say("ada", "rain?")
    await bot.idle()
    chat.clock.advance(5)
    chat.push(*chat.sim.edit(post, "@bot rain?"))
    await bot.idle()
    found = await find_incidents(bot, sender="ada")
    assert [each.admission.reason for each in found] == ["missing_mention", "edit"]


async def test_an_outcome_keeps_the_policy_that_it_met(start, chat):
    bot = await start(policy=Policy(dm="disabled"))
    dm(chat, "hi")
    await bot.idle()
    bot.inbound.policy = Policy(dm="open")
    [found] = await find_incidents(bot)
    assert found.policy.dm == "disabled"
    assert Explanation(found, policy=found.current_policy).is_outdated


async def test_a_flood_is_bounded_and_crowds_nobody_out(start, chat, monkeypatch):
    monkeypatch.setattr(outcomes, "RINGS", dict.fromkeys(outcomes.RINGS, 10))
    monkeypatch.setattr(outcomes, "DAILY_SHARE", 3)
    policy = Policy(dm="allowlist", allow_from=[chat.sim.person("ada").id])
    bot = await start(policy=policy)
    dm(chat, "hi"), dm(chat, "hi", who="bob")
    *_, last = dm(chat, *range(50), who="eve")
    await bot.idle()
    found = await find_incidents(bot)
    assert sorted(each.sender.name for each in found) == ["Ada", "Bob", "Eve", "Eve", "Eve"]
    assert f"{last.room.id}:{last.id}" in [each.event.id for each in found]

    await bot.stop()
    bot = await start(policy=policy)
    for number in range(50):
        dm(chat, "hi", who=chat.sim.add_person(f"sock{number}").name)
    await bot.idle()
    assert len(stored_outcomes(bot.path)) == 11 and await find_incidents(bot, sender="ada")


async def test_outcomes_survive_a_restart_and_go_after_30_days(start, chat, monkeypatch):
    now = time.time()
    for days, kept in (0, 1), (29, 2), (30.5, 2):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        bot = await start()
        dm(chat, "hi")
        await bot.idle()
        await bot.stop()
        assert len(await find_incidents(bot)) == kept


async def test_keeping_an_outcome_takes_no_commit_of_its_own(start, chat, monkeypatch):
    async def commits_for_a_message():
        statements = []
        bot.inbound.store._db.set_trace_callback(statements.append)
        dm(chat, "hi")
        await bot.idle()
        return statements.count("COMMIT")

    async def keep_nothing(*arguments):
        pass

    bot = await start()
    await commits_for_a_message()  # The first also stores a cursor and the adapter's state.
    with_outcomes = await commits_for_a_message()
    monkeypatch.setattr(outcomes.Outcomes, "keep", keep_nothing)
    assert 0 < with_outcomes == await commits_for_a_message()


async def test_a_restart_overwrites_no_outcome(start, chat):
    for count in (outcomes.RESERVED_ROWS - 1, outcomes.RESERVED_ROWS + 1, 1):
        bot = await start()
        dm(chat, *range(count))
        await bot.idle()
        await bot.crash()
    assert len(stored_outcomes(bot.path)) == 2 * outcomes.RESERVED_ROWS + 1


async def test_an_outcome_that_cannot_be_stored_leaves_no_event_behind(start, chat, caplog):
    class Careless(TelegramAdapter):
        def resolve(self, event):
            facts = super().resolve(event)
            return facts.replace(sender=facts.sender.replace(name="half a pair: \ud83d"))

    chat.use_adapter(Careless)
    bot = await start()
    chat.say("ada", "lunch?")
    await bot.idle()
    assert len(bot.results) == 1 and "event=1 has no stored outcome" in caplog.text
    assert await bot.inbound.store.items(INBOX) == []


async def test_the_command_gives_toml_that_lets_the_person_in(start, chat, tmp_path):
    config = tmp_path / "bot.toml"
    config.write_text('[[channels]]\nplatform = "not_installed:ANYWHERE"')
    bot = await start(policy=Policy())
    chat.sim.person("eve").display_name = "Eve\x1b[2J"
    chat.say("eve", "@bot hi")
    await bot.idle()

    status, out = await command("why", config, "--sender", chat.sim.person("eve").id)
    assert status == 0 and "group_gate" in out and "[policy" in out and "\x1b" not in out
    _, out = await command("why", config, "--json")
    bot.inbound.policy = Policy(
        **tomllib.loads(json.loads(out)["suggestions"][0]["toml"])["policy"]
    )
    chat.say("eve", "@bot hi")
    await bot.idle()
    assert bot.results[-1].replies == ["You said: hi"]
    status, out = await command("why", config, "--sender", "nobody")
    assert status == 1 and "No message" in out
    status, out = await command("why", config, "--room", "unnamed")
    assert status == 1 and "try the id" in out


async def test_an_agents_silence_is_named(start, chat):
    bot = await start(agent=lambda context: context.text if context.text == "speak" else None)
    dm(chat, "hush", "speak")
    await bot.idle()
    hushed, answered = await find_incidents(bot)
    assert hushed.summary.endswith("The agent said nothing.")
    assert answered.summary.endswith("Reply sent.")


async def test_an_event_with_an_absurd_time_is_kept_under_the_time_it_arrived(start, chat):
    bot = await start()
    [event] = chat.sim.say("ada", "hi").events
    chat.push(event | {"message": event["message"] | {"date": 10**14}})
    await bot.idle()
    [found] = await find_incidents(bot, at=datetime.fromtimestamp(chat.clock.now()))
    assert found.time.year == 2026


async def test_a_duplicate_is_shown_only_if_it_may_be_another_message(start, chat):
    bot = await start()
    [event] = chat.say("ada", "hi").events
    chat.push(event, event | {"message": event["message"] | {"date": chat.clock.now() + 60}})
    await bot.idle()
    found = await find_incidents(bot)
    assert [each.admission.reason for each in found] == ["missing_mention", "duplicate"]


async def test_a_released_store_has_a_status_and_begins_to_keep_outcomes(old):  # noqa: F811
    async with operator.open_store(old.path) as store:
        lines = (await read_status(store)).lines
    assert f"Set aside: {len(old.then['rows']['set_aside'])}" in lines
    await old.start()
    await old.say("eve", "dm-eve")
    [found] = await find_incidents(old.bot, sender="@eve:example.org", limit=1)
    assert found.admission.reason == "pairing_required"


async def test_an_adapters_complaint_about_an_event_keeps_none_of_its_words(start, chat, caplog):
    class Picky(TelegramAdapter):
        def ingest(self, raw):
            raise ValueError(f"message.text is no number: {raw['message']['text']}")

    chat.use_adapter(Picky)
    bot = await start()
    dm(chat, SECRET)
    await bot.idle()
    [row] = stored_outcomes(bot.path)
    assert b"message.text is no number" in row and SECRET not in row.decode() + caplog.text


async def test_advice_for_a_stored_outcome_names_nothing_that_it_lacks(start, chat):
    class Broken(TelegramAdapter):
        def resolve(self, event):
            if event.raw_text == "break":
                raise PermanentError("broken")
            return super().resolve(event)

    chat.adapter_class = Broken
    bot = await start(policy=Policy(dm="open", debounce=1))
    dm(chat, "one", "two", "break")
    chat.push({"update_id": 1, "message": {"chat": 3}})
    await bot.idle()
    live = {each.admission.reason: Explanation(each).note for each in bot.results}
    stored = {each.admission.reason: Explanation(each).note for each in await find_incidents(bot)}
    for reason in ("malformed", "merged", "error"):
        assert "result" in live[reason] and "result" not in stored[reason]


async def test_a_strangers_press_is_explained_by_both_things_that_stop_it(start, chat):
    policy = Policy(allow_from=[chat.sim.person("ada").id])
    bot = await start(agent=lambda _: Payload(text="Go?", choices=["Yes"]), policy=policy)
    chat.say("ada", "@bot ask")
    await bot.idle()
    chat.push(*chat.sim.choose("eve", chat.sim.sent[0], "Yes"))
    await bot.idle()
    [press] = await find_incidents(bot, sender="eve")
    assert press.gate == "group_gate" and "offered to somebody else" in Explanation(press).note


async def test_no_suggestion_lets_anybody_approve_for_others(start, chat):
    bot = await start(policy=Policy(allow_from=[chat.sim.person("ada").id]))
    chat.say("eve", "@bot hi")
    await bot.idle()
    [refused] = await find_incidents(bot)
    suggestions = Explanation(refused).suggestions
    assert any(each.policy.command_allow_from for each in suggestions)
    for each in suggestions:
        from_toml = bot.inbound.policy.replace(**tomllib.loads(each.toml)["policy"])
        assert not each.policy.choosers_for_others and not from_toml.choosers_for_others
