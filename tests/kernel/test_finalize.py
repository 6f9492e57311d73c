"""What finalize stores shares one commit, and so one fate."""

import asyncio

import pytest

from channels_demo.toolkit.clock import SimClock, settle
from kernel import EventClass, Policy, SqliteStore
from tests.kernel.support import Chat, event, failure, history, make, reasons, run_all


@pytest.fixture
async def store(tmp_path):
    async with SqliteStore(tmp_path / "state.db") as store:
        yield store


def refuse_once(store, key, meanwhile=lambda: None):
    """Fail the commit that holds the claim of this event."""
    refused = []

    def refuses(row_key):
        if refused or row_key != f"chat:default:{key}":
            return False
        refused.append(row_key)
        meanwhile()
        return True

    store._db.create_function("refuses", 1, refuses)
    store._db.execute("""CREATE TEMP TRIGGER refuse BEFORE INSERT ON rows WHEN refuses(new.key)
        BEGIN SELECT RAISE(ABORT, 'no room'); END""")


async def test_a_burst_whose_commit_fails_is_kept_whole_by_its_redelivery(store):
    policy, clock = Policy(groups="open", debounce=1), SimClock(jumps=False)
    inbound, chat = make(store=store, policy=policy, clock=clock), Chat()

    async def deliver_burst():
        runs = (inbound.run(chat, each) for each in (event("1", "one"), event("2", "two")))
        both = asyncio.gather(*runs, return_exceptions=True)
        await settle()
        clock.advance(1)
        return await both

    refuse_once(store, "2")
    assert [error.result.retryable for error in await deliver_burst()] == [True, True]
    assert reasons(await deliver_burst()) == ["missing_mention", "merged"]
    inbound.policy = Policy(groups="open")
    assert history(await inbound.run(chat, event("5"))) == ["one", "two"]


async def test_a_cancelled_run_whose_commit_fails_loses_no_history(store):
    inbound, chat = make(store=store), Chat()
    run = asyncio.create_task(inbound.run(chat, event("1", "talk")))
    refuse_once(store, "1", run.cancel)
    with pytest.raises(asyncio.CancelledError):
        await run
    await settle()
    await inbound.run(chat, event("1", "talk"))
    assert history(await inbound.run(chat, event("2"))) == ["talk"]


async def test_an_echo_whose_commit_fails_marks_its_thread_when_redelivered(store):
    inbound, chat, echo = make(store=store), Chat(), event("1", "hi", who="me", thread="launch")
    refuse_once(store, "1")
    assert (await failure(inbound.run(chat, echo))).retryable
    results = await run_all(inbound, chat, echo, event("2", "and?", thread="launch"))
    assert reasons(results) == ["self", "bot_thread_participant"]


@pytest.mark.parametrize("text", ["corrected", "@bot corrected"])
async def test_a_message_that_goes_on_can_still_retract_another(text):
    def classify(event):
        retracts = "1" if event.id == "2" else None
        return EventClass(kind="message", can_start_agent_turn=True, retracts=retracts)

    def agent(context):  # A failed turn hands back what it borrowed.
        if context.message_id == "2":
            raise RuntimeError

    inbound, chat = make(agent), Chat(classify=classify)
    await inbound.run(chat, event("1", "secret"))
    await asyncio.gather(inbound.run(chat, event("2", text)), return_exceptions=True)
    assert "secret" not in history(await inbound.run(chat, event("3")))
