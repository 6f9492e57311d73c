import pytest

from channels_demo.lab import Inspector, keep, watch
from channels_demo.rig import OPEN
from channels_demo.serve import Bot, SimulatedTransport, find_incidents
from kernel import Policy
from tests.lab.user import User


async def talk(chat, bot, inspector, *texts):
    for text in texts:
        chat.say("ada", f"note {text}", room="dm")
    await bot.idle()
    await inspector.idle()
    assert not inspector.notice
    return inspector.detail.result.context.text


async def test_the_newest_event_opens_unless_somebody_chose_another():
    async with Bot(chat := SimulatedTransport("telegram"), policy=OPEN) as bot:
        user = User(inspector := watch(bot))
        assert await talk(chat, bot, inspector, 1, 2) == "note 2"
        await user.click("note 1")
        assert await talk(chat, bot, inspector, 3) == "note 1"
        assert len(user.all("item")) == 3


async def test_a_long_watch_is_bounded_and_still_shows_the_newest():
    async with Bot(chat := SimulatedTransport("telegram"), policy=OPEN, keep=3) as bot:
        inspector = watch(bot)
        assert await talk(chat, bot, inspector, *range(10)) == "note 9"
        assert len(inspector.results) <= 6


async def test_a_watch_says_when_its_bot_has_gone():
    async with Bot(SimulatedTransport("telegram")) as bot:
        user = User(watch(bot))
        assert "is listening" in user.reads("bar")
    await user.until("The bot is not running", "bar")


def test_only_a_bot_can_be_watched():
    with pytest.raises(TypeError, match="await start_bot"):
        watch([])


async def test_a_stored_outcome_opens_in_every_tab_and_becomes_a_test():
    async with Bot(chat := SimulatedTransport("telegram"), policy=Policy()) as bot:
        chat.say("eve", "@bot private words")
        await bot.idle()
        earlier = await find_incidents(bot)
        bot.inbound.policy = Policy(groups="open")
        [incident] = await find_incidents(bot)
    assert "[policy.conversations." in User(Inspector(earlier)).reads("page")
    user = User(Inspector([incident]))
    assert "now it is let in" in user.reads("page")
    await user.click("Stages")
    assert "does not hold its stages" in user.reads("page")
    for tab in ("Concepts", "Agent saw", "Payload", "Sent", "Test"):
        await user.click(tab)
        assert "Traceback" not in user.reads()
    source = keep(incident, "test_eve").source
    assert '"sender_not_allowed"' in user.reads("page") and "private" not in source
    exec(source, names := {})
    names["test_eve"]()
    exec(source.replace("Policy()", 'Policy(groups="open")'), names)
    with pytest.raises(AssertionError):
        names["test_eve"]()
