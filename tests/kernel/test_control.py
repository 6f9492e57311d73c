"""People stay in control: /stop, their own session's commands, edits and deletions."""

import asyncio

import pytest

from channels_demo.toolkit.clock import SimClock, settle
from kernel import (
    Delivery,
    EventClass,
    HistoryOptions,
    Policy,
    Preflight,
    Routing,
    build_context,
)
from tests.kernel.support import (
    OPEN,
    Chat,
    Held,
    assert_nothing_held,
    event,
    facts,
    history,
    make,
    reasons,
    run_all,
)

OPERATED = OPEN.replace(allow_from=["ops"])


class Editable(Chat):
    def classify(self, event):
        change = {key: event.raw[key] for key in ("edits", "retracts") if key in event.raw}
        return EventClass(kind="message", can_start_agent_turn=not change, **change)


def edit(id, text, version=1):
    return event(f"{id}-v{version}", text, edits=id)


def deletion(id):
    return event(f"{id}-gone", "", retracts=id)


async def start(inbound, chat, *events):
    tasks = [asyncio.create_task(inbound.run(chat, each)) for each in events]
    await settle()
    return tasks


@pytest.mark.parametrize("who", ["ada", "ops"])
async def test_the_asker_or_an_operator_stops_a_turn_at_once_and_the_next_goes_on(who):
    seen, held = [], Held()

    async def agent(context):
        seen.append(context.text)
        return await held(context) if context.message_id == "1" else context.text

    inbound, chat = make(agent, OPERATED), Chat()
    await inbound.run(chat, event("0", "talk"))
    first, queued = await start(inbound, chat, event("1"), event("2", "@bot next", who="bob"))
    await inbound.run(chat, event("3", "/stop", who=who))
    assert (await first).summary == "Handled at dispatch: stopped with /stop."
    assert str((await first).trace[-2]) == "dispatch   stopped: stopped"
    assert history(await queued) == ["talk"]
    assert chat.sent == ["Stopped.", "@bot next"] and seen == ["@bot hi", "@bot next"]
    assert reasons([await inbound.run(chat, event("1"))]) == ["duplicate"]
    assert_nothing_held(inbound)


@pytest.mark.parametrize(
    ("who", "reason", "told"),
    [
        ("bob", "command_not_allowed", ["You may not use /stop here."]),
        ("eve", "sender_not_allowed", []),
    ],
)
async def test_a_bystander_or_a_stranger_stops_nothing(who, reason, told):
    policy = Policy(allow_from=["ada", "bob"], command_allow_from=["ops"])
    inbound, chat = make(held := Held(), policy), Chat()
    (turn,) = await start(inbound, chat, event("1"))
    assert reasons([await inbound.run(chat, event("2", "/stop", who=who))]) == [reason]
    held.go.set()
    await turn
    assert chat.sent == [*told, "@bot hi"]


async def test_a_stop_spares_a_turn_that_began_after_the_gates_looked():
    agents, chat, pause = {"1": Held(), "2": Held()}, Chat(), Held(lambda _: None)
    inbound = make(lambda context: agents[context.message_id](context))
    inbound.log = lambda e: pause(e) if (e.message_id, e.stage) == ("3", "resolve") else None
    runs = await start(inbound, chat, event("1"), event("2", who="bob"), event("3", "/stop"))
    for step in (agents["1"], pause, agents["2"]):
        step.go.set()
        await settle()
    assert reasons(await asyncio.gather(*runs)) == ["mentioned", "mentioned", "command"]


async def test_a_stop_with_nothing_running_says_so_and_reaches_no_agent_or_observer():
    def agent(context):
        raise AssertionError

    result = await make(agent, routing=Routing(observers=["x"])).run(Chat(), event("1", "/stop"))
    assert result.replies == ["There is nothing to stop here."] and not result.observers


async def test_a_full_queue_does_not_keep_out_a_stop():
    inbound, chat = make(held := Held()), Chat()
    runs = await start(inbound, chat, *(event(n) for n in range(101)))
    assert (await inbound.run(chat, event("stop", "/stop"))).replies == ["Stopped."]
    held.go.set()
    assert reasons(await asyncio.gather(*runs)) == ["stopped"] + ["mentioned"] * 100


async def test_an_assembled_turn_can_be_stopped_too():
    inbound = make(Held())
    turn = asyncio.create_task(inbound.dispatch_reply(build_context(facts()), Delivery(print)))
    await settle()
    await inbound.run(Chat(), event("1", "/stop"))
    assert reasons([await turn]) == ["stopped"]


@pytest.mark.parametrize(
    ("routing", "room", "text", "reason"),
    [
        ({}, "ada", "/reset", "command"),
        ({"links": {"ada": ["chat:ada"]}}, "ada", "/new", "command"),
        ({"dm_scope": "shared"}, "ada", "/reset", "command_not_allowed"),
        ({}, "general", "/reset", "command_not_allowed"),
        ({}, "ada", "/status", "command_not_allowed"),
    ],
)
async def test_anybody_may_reset_a_session_that_is_theirs_alone(routing, room, text, reason):
    result = await make(routing=Routing(**routing)).run(Chat(), event("1", text, room=room))
    assert result.admission.reason == reason and len(result.replies) == 1


@pytest.mark.parametrize(
    "more", [{"bot": True}, {"message": {"raw_body": "/reset @hal", "mentions_others": True}}]
)
async def test_a_bot_or_a_command_for_somebody_else_gets_no_refusal(more):
    inbound = make(policy=OPEN.replace(allow_bots=True))
    result = await inbound.run(Chat(), event("1", "/reset", **more))
    assert result.admission.reason == "command_not_allowed" and not result.replies


async def test_a_sender_has_one_refusal_on_its_way_at_a_time():
    inbound, chat = make(), Chat(deliver=(held := Held(lambda *_: None)))
    runs = await start(inbound, chat, *(event(n, "/status") for n in range(5)))
    assert [run.done() for run in runs] == [False, True, True, True, True]
    held.go.set()
    await runs[0]


@pytest.mark.parametrize("where", [{}, {"thread": "t"}])
@pytest.mark.parametrize("key", [None, "own"])
async def test_an_edit_or_deletion_corrects_pending_history_in_any_window(store, where, key):
    inbound = make(store=store)
    chat = Editable(preflight=lambda e: Preflight(history=HistoryOptions(key=key)))
    for raw in (event("1", "pin 4711", **where), event("2", "oops", **where)):
        await inbound.run(chat, raw)
    await run_all(inbound, chat, edit("1", "pin é\U0001f326"), deletion("2"))
    assert history(await inbound.run(chat, event("3", **where))) == ["pin é\U0001f326"]


async def test_a_redelivered_edit_does_not_undo_a_later_one(store):
    inbound, chat = make(store=store), Editable()
    for raw in (event("1", "a"), edit("1", "secret"), edit("1", "b", 2), edit("1", "secret")):
        await inbound.run(chat, raw)
    assert history(await inbound.run(chat, event("2"))) == ["b"]


async def test_a_queued_message_is_corrected_or_withdrawn(store):
    inbound, chat = make(held := Held(), store=store), Editable()
    runs = await start(inbound, chat, event("1"), event("2", "@bot pin 4711"), event("3"))
    await run_all(inbound, chat, edit("2", "no pin"), deletion("3"))
    assert reasons([await runs[2]]) == ["deleted"]
    held.go.set()
    corrected = await runs[1]
    assert chat.sent == ["@bot hi", "no pin"] and "4711" not in corrected.context.model_dump_json()
    assert_nothing_held(inbound)


async def test_a_deletion_cancels_the_running_turn():
    inbound, chat = make(Held()), Editable()
    (turn,) = await start(inbound, chat, event("1"))
    await inbound.run(chat, deletion("1"))
    assert (await turn).summary == "Dropped at dispatch: deleted before it was answered."


@pytest.mark.parametrize("text", ["pin 4711", "@bot pin 4711"])
@pytest.mark.parametrize("change", [edit("1", "no pin"), deletion("1")])
async def test_a_correction_holds_for_a_message_that_comes_after_it_or_after_a_restart(
    store, text, change
):
    await make(store=store).run(Editable(), change)
    inbound = make(lambda context: context.prompt, store=store)
    await run_all(inbound, chat := Editable(), event("1", text), event("2"))
    assert "4711" not in "".join(chat.sent) and ("no pin" in chat.sent[0]) == ("edits" in change)


@pytest.mark.parametrize("ask", ["@bot sum up", "sum up"])
async def test_one_message_of_a_burst_can_be_corrected_alone(ask):
    clock, chat = SimClock(jumps=False), Editable()
    inbound = make(lambda context: context.prompt, OPEN.replace(debounce=1), clock=clock)
    events = event("1", "4711"), event("2", "pin 4711"), event("3", ask)
    runs = await start(inbound, chat, *events, deletion("1"), edit("2", "no pin"))
    clock.advance(1)
    await asyncio.gather(*runs)
    inbound.policy = OPEN
    await inbound.run(chat, event("4"))
    assert "4711" not in chat.sent[0] and "no pin" in chat.sent[0] and "sum up" in chat.sent[0]


PIN = {"id": "0", "body": "pin 4711"}


@pytest.mark.parametrize("change", [edit("0", "no pin"), deletion("0")])
@pytest.mark.parametrize(
    "shown",
    [
        {"supplemental": {"quote": PIN}},
        {"supplemental": {"thread": [PIN]}},
        {"message": {"raw_body": "hi", "mentioned": True, "inbound_history": [PIN]}},
    ],
)
async def test_a_queued_message_does_not_show_what_was_edited_out_or_deleted(store, change, shown):
    inbound, chat = make(held := Held(), store=store), Editable()
    await inbound.run(chat, event("0", "pin 4711"))
    quoting = event("2", **shown)
    _, queued = await start(inbound, chat, event("1"), quoting)
    await inbound.run(chat, change)
    held.go.set()
    prompt = (await queued).context.prompt
    assert "4711" not in prompt and ("no pin" in prompt) == ("edits" in change)


async def test_a_correction_from_another_room_reaches_nothing(store):
    inbound, chat = make(held := Held(), store=store), Editable()
    await inbound.run(chat, event("0", "talk"))
    turn, queued = await start(inbound, chat, event("1"), event("2"))
    forged = deletion("0"), deletion("1"), edit("2", "forged")
    await run_all(inbound, chat, *(each | {"room": "elsewhere"} for each in forged))
    held.go.set()
    assert history(await turn) == ["talk"] and (await queued).replies == ["@bot hi"]


async def test_the_log_and_the_trace_agree_that_a_turn_was_stopped():
    agent, logged = Held(), []
    inbound = make(agent, log=logged.append)
    turn = asyncio.create_task(inbound.run(Chat(), event("1")))
    await agent.entered.wait()
    await inbound.run(Chat(), event("2", "/stop"))
    trace = (await turn).trace
    assert [each for each in logged if each.message_id == "1"] == trace
    assert str(trace[-2]) == "dispatch   stopped: stopped"
