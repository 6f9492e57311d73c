import asyncio

import pytest

from channels_demo.lab import Lab, timeline
from channels_demo.platforms import PLATFORMS
from kernel import ContractError
from tests.lab.helpers import HOSTILE, Page


def slow_lab(platform="telegram"):
    async def agent(context):
        await lab.clock.sleep(2)
        return "Rain."

    lab = Lab(platform, agent=agent)
    return lab


async def race(lab):
    await asyncio.gather(lab.say("ada", "one", room="dm"), lab.say("ada", "two", room="dm"))


async def test_a_second_message_is_seen_to_wait_until_the_first_is_answered():
    await race(lab := slow_lab())
    rows = [row for row in timeline(lab).rows if row.tone != "stages" and "typing" not in row.words]
    story = [(row.seconds, row.column, row.words) for row in rows if "calls" not in row.words]
    assert story[2:] == [
        (0, 1, "Ada says 'two' in dm-ada."),
        (0, 1, "waits for its session"),
        (2, 0, "posts 'Rain.'"),
        (2, 0, "Dispatched: a direct message from an allowed sender. Reply sent."),
        (2, 1, "the turn begins"),
        (4, 1, "posts 'Rain.'"),
        (4, 1, "Dispatched: a direct message from an allowed sender. Reply sent."),
    ]


async def test_a_retry_follows_the_wait_that_the_platform_asked_for():
    lab = Lab("telegram")
    lab.sim.fail("rate_limit", retry_after=3)
    await lab.say("ada", "hi", room="dm")
    text = repr(timeline(lab))
    assert "calls sendMessage ✕ told to wait\n    3.0 s  ┣ again: posts 'You said: hi'" in text


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_it_is_the_same_on_every_run(platform):
    labs = [slow_lab(platform), slow_lab(platform)]
    for lab in labs:
        await race(lab)
    assert timeline(labs[0])._repr_html_() == timeline(labs[1])._repr_html_()


async def test_a_cancelled_run_ends_its_lane():
    lab = Lab("telegram", agent=lambda _: (started.set(), asyncio.Event().wait())[1])
    started = asyncio.Event()
    saying = asyncio.create_task(lab.say("ada", "hi", room="dm"))
    await started.wait()
    saying.cancel()
    await asyncio.wait([saying])
    assert repr(timeline(lab)).endswith(
        "dispatch (cancelled) › finalize\n           └ ▲ Cancelled."
    )


async def test_a_log_of_your_own_still_hears_every_stage():
    lab = Lab("telegram")
    heard = []
    lab.inbound.log = heard.append
    result = await lab.say("ada", "hi", room="dm")
    assert heard == result.trace
    assert "ingest › classify" in repr(timeline(lab))


async def test_peoples_text_stays_text_and_a_long_story_says_that_it_is_cut():
    lab = Lab("telegram")
    for text in HOSTILE[:4] * 10:
        await lab.say("ada", text, room="dm")
    page = Page(timeline(lab)._repr_html_())
    assert page.tags == {"div", "span", "b"}
    assert "The last 30 of 40 steps." in page.text


def test_a_forgotten_await_says_so():
    with pytest.raises(ContractError, match=r"say\(...\) has not run yet; put await"):
        assert Lab().say("ada", "hi")
