import asyncio

import pytest

from channels_demo.checks import check_adapter, hunt
from channels_demo.checks.gallery import broken
from channels_demo.checks.story import Answer, Choose, Edit, Fail, Restart, Say
from channels_demo.lab import timeline
from channels_demo.platforms import PLATFORMS
from channels_demo.slack import SlackAdapter
from channels_demo.telegram import TelegramAdapter
from kernel import ContractError
from tests.lab.helpers import Page, run_cell


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_short_hunt_finds_nothing_in_a_packaged_adapter(platform):
    found = await hunt(platform, stories=150, seed=1)
    assert found, found
    assert found.summary.endswith(f"on {platform}: nothing found in 150 stories.")


@pytest.fixture(scope="module")
def found():
    return asyncio.run(hunt(broken("DraftsOutsideTheThread")))


def test_a_finding_is_shrunk_to_the_one_step_that_shows_it(found):
    assert not found
    assert found.story == [Say("ada", "@bot M1", answer=Answer("streamed"))]
    assert "All that the bot shows is where the question was asked" in found.summary
    assert "Ada in general: @bot M1" in repr(found)


async def test_its_code_repeats_it_until_the_adapter_is_mended(found):
    code = found.code.replace("await hunt", "again = await hunt")
    again = (await run_cell(code, DraftsOutsideTheThread=found.subject.adapter))["again"]
    assert again.details == found.details
    assert (await run_cell(code, DraftsOutsideTheThread=SlackAdapter))["again"]


async def test_the_same_seed_plays_the_same_stories_and_another_does_not():
    async def events(seed):
        seen = []

        class Spy(TelegramAdapter):
            def ingest(self, raw):
                seen.append(raw)
                return super().ingest(raw)

        await hunt(Spy, stories=15, seed=seed, without="choices")  # Their ids are random.
        return seen

    assert await events(3) == await events(3) != await events(4)


async def test_a_crash_is_drawn_with_the_send_that_it_caught_in_flight():
    story = [Say("ada", "M1", room="dm"), Restart(after=0.15)]
    lines = repr(timeline(await hunt("telegram", story=story))).splitlines()
    order = ["posts 'A1.1,", "The process is killed.", "comes again", "may or may not have arrived"]
    places = [next(n for n, line in enumerate(lines) if words in line) for words in order]
    assert places == sorted(places)


async def test_what_an_adapter_leaves_out_on_purpose_is_not_asked_for():
    adapter = broken("HidesTheOrigin")
    assert not await hunt(adapter, stories=80)
    assert await hunt(adapter, stories=80, without=["forwards", "replies"])
    report = await check_adapter(adapter, only="a_forward_names_its_origin", without="forwards")
    assert report.verdicts[0].happened == "the adapter does without forwards"
    with pytest.raises(LookupError, match="did you mean 'forwards'"):
        await hunt(adapter, without="forward")


async def test_an_adapters_own_sleep_takes_no_real_time_and_counts_as_waiting():
    class Patient:
        def __init__(self, api):
            self.api = api

        async def call(self, method, body):
            answer = await self.api.call(method, body)
            if answer.get("error_code") == 429:
                await asyncio.sleep(answer["parameters"]["retry_after"] + 50)
                return await self.api.call(method, body)
            return answer

    class Sleeps(TelegramAdapter):
        def __init__(self, api, bot_id, bot_name):
            super().__init__(Patient(api), bot_id=bot_id, bot_name=bot_name)

    assert await hunt(Sleeps, story=[Fail("rate_limit"), Say("ada", "@bot M1")])


async def test_text_in_a_finding_stays_text():
    story = [Say("ada", "M1 <script>x</script>", room="dm")]
    page = Page((await hunt(broken("CountsInSeconds"), story=story))._repr_html_())
    assert "script" not in page.tags
    assert "<script>x</script>" in page.text


@pytest.mark.parametrize("start", [hunt, check_adapter])
def test_a_forgotten_await_fails_an_assert(start):
    with pytest.raises(ContractError, match="put await in front"):
        assert start(SlackAdapter)


async def test_an_offer_that_is_made_after_two_days_of_downtime_is_not_taken_for_expired():
    ask = Say("ada", "@bot M1", answer=Answer("cut off", choices=True))
    found = await hunt("telegram", story=[ask, Restart(172_800, after=13), Choose("ada", 1)])
    assert found, found
    assert found.trial.turns[-1].context.choice == "Yes"


NO_FAULTS = {
    "a paste that comes again after downtime is joined by a new one": (
        "irc",
        Say("ada", "M1", room="dm", length=1.5, answer=Answer("slowly")),
        Restart(7200, after=3.05),
        Say("ada", "M2", room="dm", length=1.5, after=0.55),
    ),
    "a look-up is throttled, and the turn then waits for its session": (
        "feishu",
        Fail("rate_limit", sends=False, times=2),
        Say("ada", "@bot M1", thread="launch", answer=Answer("dripping")),
        Say("ada", "@bot M2", thread="launch", after=0),
    ),
    "a quote is edited between a failure and its redelivery": (
        "telegram",
        Say("ada", "@bot M1"),
        Fail("refused"),
        Say("ada", "@bot M2", reply_to=1),
        Edit(1, "@bot E4", after=0.25),
    ),
    "a mention follows a paste at once": (
        "irc",
        Say("ada", "M1", length=1.5),
        Say("ada", "@bot M2", length=1.5, after=0),
    ),
}


@pytest.mark.parametrize("case", NO_FAULTS)
async def test_no_rule_blames_an_adapter_when(case):
    platform, *story = NO_FAULTS[case]
    found = await hunt(platform, story=story)
    assert found, found
