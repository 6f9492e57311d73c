import asyncio

import pytest

from channels_demo.checks import CHECKS, TOPICS, check_adapter
from channels_demo.checks.gallery import GALLERY, broken
from channels_demo.platforms import PLATFORMS, adapter_class
from channels_demo.slack import SlackAdapter
from channels_demo.telegram import TelegramAdapter
from kernel import ContractError, Event

pytest_plugins = ["pytester"]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_packaged_adapter_passes_every_applicable_check(platform):
    report = await check_adapter(adapter_class(platform))
    assert report, report
    assert len(report.names("passed")) >= 24


@pytest.mark.parametrize("adapter", GALLERY, ids=lambda adapter: adapter.__name__)
async def test_broken_adapter_is_caught_by_the_check_that_names_its_fault(adapter):
    name = GALLERY[adapter]
    assert (await check_adapter(adapter.__base__, only=name))[name].status == "passed"
    verdict = (await check_adapter(adapter, only=name))[name]
    assert verdict.status == "failed"
    # A crash in the broken adapter would fail any check, and prove nothing about this one.
    assert "Failed at" not in verdict.happened or name in EXPECTED_CRASHES


EXPECTED_CRASHES = {
    "a_vanished_question_is_answered",
    "a_damaged_event_raises_nothing",
    "a_long_reply_arrives_whole",
}


def test_every_check_fails_for_some_broken_adapter():
    assert set(GALLERY.values()) == {check.name for check in CHECKS}


async def test_failure_gives_scenario_expectation_outcome_trace_and_fix():
    report = await check_adapter(broken("AnswersEachPhoto"), only="media")
    assert not report
    assert report.failed == ["an_album_is_one_turn"]
    details = report["an_album_is_one_turn"].details
    assert details["Scenario"].startswith("Ada says 'which one?' in dm-ada, with a.png")
    assert details["Expected"] == "Three images sent together reach the agent together."
    assert details["Happened"] == "The agent ran 3 times."
    assert "authorize  done" in details["Trace"]
    assert "debounce_key" in details["Usual fix"]
    assert all(text.splitlines()[0] in repr(report) for text in details.values())


async def test_what_a_platform_cannot_express_is_not_passed():
    report = await check_adapter(TelegramAdapter, only="echoes")
    assert report.names("not applicable") == ["ignores_its_own_echo"]
    assert report.summary == "TelegramAdapter on telegram: 1 passed, 0 failed, 1 not applicable."


async def test_an_extra_is_owed_only_by_an_adapter_that_inherits_it():
    heir = broken("SkipsTheThread")

    class Own:
        def __init__(self, api, bot_id):
            inner = heir(api, bot_id=bot_id)
            self.ingest, self.classify = inner.ingest, inner.classify
            self.resolve, self.deliver = inner.resolve, inner.deliver

    async def verdict(adapter, **options):
        report = await check_adapter(adapter, "slack", only="a_threads_past_is_fetched", **options)
        return report.verdicts[0]

    assert (await verdict(heir)).status == "failed"
    assert (await verdict(heir, without="thread history")).status == "not applicable"
    assert (await verdict(Own)).happened == "the adapter does not handle thread history"


async def test_a_quirk_that_is_missed_gets_the_platforms_fact_as_advice():
    [verdict] = (await check_adapter(broken("BelievesAnyEdit"), only="quirks")).causes
    assert "only its author's counts" in verdict.fix


async def test_no_quirk_is_blamed_for_a_fault_that_plain_messages_show_too():
    [cause] = (await check_adapter(broken("CountsInSeconds"), only=["reading", "quirks"])).causes[
        -1:
    ]
    assert "milliseconds" in cause.fix


async def test_upto_runs_the_topics_reached_so_far():
    report = await check_adapter(broken("DoesNotEscape"), upto="identity")
    assert {verdict.check.topic for verdict in report.verdicts} == set(TOPICS[:2])


async def test_misspelt_topic_gets_a_suggestion():
    with pytest.raises(LookupError, match="did you mean 'mentions'"):
        await check_adapter(SlackAdapter, only="mention")


async def test_text_in_a_report_stays_text():
    html = (await check_adapter(broken("DoesNotEscape"), only="markup"))._repr_html_()
    assert "&lt;!channel&gt;" in html
    assert "<!channel>" not in html
    assert "<at " not in html


async def test_error_in_a_hook_is_a_failure_that_names_it():
    class Typo(SlackAdapter):
        def ingest(self, raw):
            return Event(id="1", text="hello")

    verdict = (await check_adapter(Typo, only="answers_a_mention"))["answers_a_mention"]
    assert verdict.happened.startswith("Failed at ingest: Event: ")
    assert "text" in verdict.happened


async def test_missing_hook_is_raised_once_and_redefining_the_class_mends_it():
    class Mine:
        def __init__(self, api): ...
        def ingest(self, raw): ...

    with pytest.raises(ContractError, match=r"add def resolve\(self, event\)"):
        await check_adapter(Mine, "slack")

    class Mine(SlackAdapter): ...

    assert await check_adapter(Mine, "slack", only="basics")


async def test_adapter_that_hangs_still_gets_a_report():
    class Hangs(SlackAdapter):
        async def resolve(self, event):
            await asyncio.Event().wait()

    report = await check_adapter(Hangs, only="answers_a_mention")
    assert "had not finished" in report["answers_a_mention"].happened


def test_authors_pytest_gets_one_test_per_check(pytester):
    pytester.makepyfile("""
        from channels_demo.checks import adapter_tests
        from channels_demo.checks.gallery import broken

        test_adapter = adapter_tests(broken("AnswersEachPhoto"), only=["echoes", "media"])
    """)
    outcome = pytester.runpytest_subprocess()
    outcome.assert_outcomes(passed=3, failed=1, skipped=1)
    outcome.stdout.fnmatch_lines(["*test_adapter?an_album_is_one_turn?*", "*Usual fix*"])
