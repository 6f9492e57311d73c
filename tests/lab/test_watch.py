import pytest

from channels_demo.lab import watch
from channels_demo.rig import OPEN
from channels_demo.serve import Bot, SimulatedTransport


async def talk(chat, bot, inspector, *texts):
    for text in texts:
        chat.say("ada", str(text), room="dm")
    await bot.idle()
    await inspector.idle()
    assert not inspector.problem.value
    return inspector.detail.result.context.text


async def test_the_newest_event_opens_unless_somebody_chose_another():
    async with Bot(chat := SimulatedTransport("telegram"), policy=OPEN) as bot:
        inspector = watch(bot)
        assert await talk(chat, bot, inspector, 1, 2) == "2"
        await inspector.feed.select(0)
        assert await talk(chat, bot, inspector, 3) == "1"
        assert len(inspector.feed.rows) == 3


async def test_a_long_watch_is_bounded_and_still_shows_the_newest():
    async with Bot(chat := SimulatedTransport("telegram"), policy=OPEN, keep=3) as bot:
        inspector = watch(bot)
        assert await talk(chat, bot, inspector, *range(10)) == "9"
        assert len(inspector.results) <= 6


def test_only_a_bot_can_be_watched():
    with pytest.raises(TypeError, match="await start_bot"):
        watch([])
