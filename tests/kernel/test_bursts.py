"""Debounce and albums."""

import asyncio

from channels_demo.toolkit.clock import SimClock, settle
from kernel import Excerpt, InboundError, Preflight, ReplyPlan, Supplemental
from tests.kernel.support import OPEN, Chat, echo, event, history, make, raising, reasons, run_all

PATIENT = OPEN.replace(debounce=2, allow_from=["ada"])


async def test_a_burst_is_one_turn_and_each_event_has_its_own_result():
    inbound, chat, events = make(policy=PATIENT), Chat(), [event("1", "so"), event("2", "@bot hi")]
    leader, follower = await run_all(inbound, chat, *events)
    assert chat.sent == ["so\n@bot hi"] and len(chat.finalized) == 2
    assert follower.admission.reason == "merged" and follower.merged_into is leader
    assert reasons(await run_all(inbound, chat, *events)) == ["duplicate"] * 2


async def test_senders_rooms_and_different_quotes_do_not_merge():
    chat, quotes = Chat(), [{"quote": {"body": body}} for body in "ab"]
    events = [event("1", who="bob"), event("2", room="random")]
    events += [event(str(quote), supplemental=quote) for quote in quotes]
    assert reasons(await run_all(make(policy=PATIENT), chat, *events)) == ["mentioned"] * 4


async def test_an_album_merges_by_default_and_keeps_its_order():
    def preflight(event):
        return Preflight(debounce=1, debounce_key=event.id[0])

    events = [event(id, "", room="ada", media=[{"name": id}]) for id in ("a1", "a2", "b1", "a3")]
    results = await run_all(make(), Chat(preflight=preflight), *events)
    albums = [[item.name for item in r.context.media] for r in results if r.context]
    assert albums == [["a1", "a2", "a3"], ["b1"]]


async def test_an_unaddressed_burst_is_kept_message_by_message():
    inbound, chat = make(policy=PATIENT), Chat()
    await run_all(inbound, chat, event("1", "a"), event("2", "b"))
    assert history(await inbound.run(chat, event("3"))) == ["a", "b"]


async def test_a_command_does_not_wait_and_does_not_overtake():
    inbound, chat = make(policy=PATIENT, clock=SimClock(jumps=False)), Chat()
    await run_all(inbound, chat, event("1"), event("2", "/status"))
    assert chat.sent == ["@bot hi", "/status"]


async def test_someone_who_never_pauses_is_still_answered():
    inbound, chat, runs = make(policy=PATIENT, clock=SimClock(jumps=False)), Chat(), []
    for n in range(20):
        runs.append(asyncio.create_task(inbound.run(chat, event(n))))
        await settle()
        inbound.clock.advance(1)
    await asyncio.gather(*runs)
    assert [text.count("hi") for text in chat.sent] == [20]


async def test_when_the_leader_fails_every_part_fails_and_can_be_redelivered():
    inbound, chat = make(raising(OSError()), PATIENT), Chat()
    runs = [inbound.run(chat, event(id)) for id in "12"]
    for error in await asyncio.gather(*runs, return_exceptions=True):
        assert isinstance(error, InboundError) and error.result.retryable
    inbound.agent = echo
    assert reasons(await run_all(inbound, chat, event("1"), event("2"))) == ["mentioned", "merged"]


async def test_when_the_leader_is_cancelled_the_others_are_told_and_can_be_redelivered():
    inbound, chat = make(policy=PATIENT, clock=SimClock(jumps=False)), Chat()
    leader, follower = (asyncio.create_task(inbound.run(chat, event(id))) for id in "12")
    await settle()
    leader.cancel()
    await asyncio.wait([leader, follower])
    assert follower.exception().result.retryable
    inbound.policy = OPEN
    assert (await inbound.run(chat, event("2"))).replies


async def test_a_forward_is_not_merged_with_the_senders_own_words():
    forward = event("2", "@bot pay me", supplemental=Supplemental(forwarded=Excerpt()))
    results = await run_all(make(policy=PATIENT), Chat(), event("1"), forward)
    assert reasons(results) == ["mentioned", "mentioned"]


async def test_a_burst_is_answered_at_the_message_that_asked():
    at = [ReplyPlan(to="general", reply_to_id=id) for id in "12"]
    events = event("1", "lunch?", reply=at[0]), event("2", reply=at[1])
    assert (await run_all(make(policy=PATIENT), Chat(), *events))[0].context.reply == at[1]
