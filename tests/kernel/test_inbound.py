"""The stages and their guarantees: reasons, finalize, the trace, dedupe, order and silence."""

import asyncio
import subprocess
import sys
from enum import Enum

import pytest

from channels_demo.toolkit.clock import settle
from kernel import (
    REASONS,
    STAGES,
    Admission,
    Binding,
    Delivery,
    EventClass,
    Media,
    NotDispatchedError,
    Payload,
    Policy,
    Preflight,
    RecordOptions,
    ReplyPlan,
    Routing,
    Scheduler,
    build_context,
)
from tests.kernel.support import (
    Chat,
    Held,
    SlowStore,
    assert_nothing_held,
    echo,
    event,
    facts,
    failure,
    history,
    make,
    raising,
    reasons,
    run_all,
    slowly,
)

TOKEN = "123456789:" + "AbC-d" * 7


async def test_an_answered_message_leaves_one_timed_event_per_stage():
    logged, chat = [], Chat()
    result = await make(log=logged.append).run(chat, event("1"))
    assert chat.sent == result.replies == ["@bot hi"]
    assert result.trace.stages == [stage.name for stage in STAGES] and len(STAGES) == 9
    assert logged == result.trace and all(each.duration > 0 for each in logged)
    last = logged[-1]
    assert (last.channel, last.account_id, last.message_id) == ("chat", "default", "1")
    assert (last.admission, last.reason) == ("dispatch", "mentioned")
    assert last.session_key == "agent:main:chat:default:group:general"


@pytest.mark.parametrize(
    ("hooks", "raw", "reason", "stage"),
    [
        ({"ingest": lambda raw: None}, {}, "not_an_event", "ingest"),
        ({}, {"no": "id"}, "malformed", "ingest"),
        ({}, event(""), "malformed", "ingest"),
        ({"classify": lambda e: EventClass(kind="reaction", can_start_agent_turn=False)},
         event("1"), "reaction", "classify"),
        ({"preflight": lambda e: Admission.drop("self")}, event("1"), "self", "preflight"),
        ({"resolve": lambda e: Admission.handled("edit")}, event("1"), "edit", "resolve"),
        ({"resolve": lambda e: facts(admission=Admission.drop("backlog"))},
         event("1"), "backlog", "resolve"),
        ({}, event("1", "just talk"), "missing_mention", "authorize"),
    ],
)  # fmt: skip
async def test_a_gated_event_ends_in_a_result_with_a_known_reason(hooks, raw, reason, stage):
    chat = Chat(**hooks)
    result = await make(raising(AssertionError("the agent ran"))).run(chat, raw)
    assert (result.admission.reason, result.stage) == (reason, stage) and reason in REASONS
    assert result.trace.stages[-2:] == [stage, "finalize"]
    assert chat.finalized == [(result, None)] and not chat.sent


async def test_an_adapter_cannot_dispatch_past_the_policy():
    chat = Chat(preflight=lambda e: Admission.dispatch("trust_me"))
    result = await make(policy=Policy()).run(chat, event("1"))
    assert (result.admission.reason, result.gate) == ("sender_not_allowed", "group_gate")


async def test_a_failing_finalize_sees_the_earlier_error_and_does_not_hide_it():
    first, seen = RuntimeError("first"), []

    def finalize(result):
        seen.append(result.error)
        raise OSError("second")

    result = await failure(make(raising(first)).run(Chat(finalize=finalize), event("1")))
    assert seen == [first] and result.error is first and result.stage == "dispatch"
    assert result.warnings == ("finalize failed: OSError: second",)


async def test_an_async_finalize_runs_to_its_end_before_a_cancellation_goes_on():
    done = []
    held = Held(done.append)
    task = asyncio.create_task(make().run(Chat(finalize=held), event("1")))
    await held.entered.wait()
    task.cancel()
    await settle()
    held.go.set()
    await asyncio.wait([task])
    assert task.cancelled() and len(done) == 1


async def test_a_failing_log_cannot_break_a_run():
    result = await make(log=raising(OSError("disk full"))).run(Chat(), event("1"))
    assert result.replies and result.warnings == ("log failed: OSError: disk full",)


async def test_traces_errors_and_reprs_hold_no_body_and_no_secret():
    logged, text = [], f"@bot {TOKEN} " + "filler " * 10 + "private"
    chat = Chat(deliver=raising(OSError(f"POST https://api.example/bot{TOKEN}/send")))
    raw = event("1", text, media=[{"url": f"https://files.example/a.png?token={TOKEN}"}])
    result = await failure(make(log=logged.append).run(chat, raw))
    shown = repr([logged, result, result.summary, result.trace, result.deliveries])
    assert "AbC" not in shown and "private" not in shown
    assert logged[-1].preview.startswith("@bot *** filler")
    assert "AbC" not in repr(result.facts.media) + result.context.media[0].model_dump_json()


async def test_concurrent_twins_are_answered_once():
    chat = Chat()
    results = await run_all(make(store=SlowStore()), chat, *[event("1")] * 3)
    assert reasons(results) == ["mentioned", "duplicate", "duplicate"] and len(chat.sent) == 1


async def test_an_event_is_remembered_for_a_day_per_account_and_across_a_restart():
    first, chat = make(), Chat()
    await first.run(chat, event("1"))
    again = make(store=first.store, clock=first.clock)
    again.clock.advance(24 * 3600 - 1)
    assert (await again.run(chat, event("1"))).admission.reason == "duplicate"
    assert (await again.run(Chat(account="other"), event("1"))).replies
    again.clock.advance(1)
    assert (await again.run(chat, event("1"))).replies


@pytest.mark.parametrize(
    ("error", "then"), [(NotDispatchedError(), "mentioned"), (TimeoutError(), "duplicate")]
)
async def test_a_redelivery_runs_only_if_nothing_can_have_been_visible(error, then):
    inbound = make()
    result = await failure(inbound.run(Chat(deliver=raising(error)), event("1")))
    assert result.retryable == (then == "mentioned")
    assert (await inbound.run(Chat(), event("1"))).admission.reason == then


async def test_an_answer_is_not_repeated_because_the_store_failed_to_note_it():
    chat = Chat()
    store = SlowStore(lambda name: name == "put" and chat.sent and raising(OSError())())
    inbound = make(store=store)
    await failure(inbound.run(chat, event("1")))
    assert_nothing_held(inbound)
    assert (await inbound.run(chat, event("1"))).admission.reason == "duplicate"


@pytest.mark.parametrize("hook", ["ingest", "resolve"])
async def test_turns_run_in_arrival_order_however_slow_a_hook_is(hook):
    chat, delays = Chat(), iter([9, 5, 0])
    setattr(chat, hook, slowly(getattr(chat, hook), delay=lambda: next(delays)))
    await run_all(make(), chat, *(event(n, f"@bot {n}") for n in "123"))
    assert chat.sent == ["@bot 1", "@bot 2", "@bot 3"]


async def test_a_session_runs_one_turn_at_a_time_and_sessions_run_side_by_side():
    started, held = [], Held()
    inbound = make(lambda context: started.append(context.message_id) or held(context))
    runs = run_all(inbound, Chat(), event("1"), event("2"), event("3", room="random"))
    await settle()
    assert started == ["1", "3"]
    held.go.set()
    await runs
    assert started == ["1", "3", "2"]


async def test_a_full_queue_is_a_visible_outcome_that_can_be_retried():
    held, chat = Held(), Chat()
    inbound = make(held)
    runs = run_all(inbound, chat, *(event(n) for n in range(102)))
    await settle()
    held.go.set()
    *answered, refused = await runs
    assert len(chat.sent) == len(answered) == 101
    assert refused.admission.reason == "queue_full" and "100" in refused.summary
    assert refused.retryable and (await inbound.run(chat, event(101))).replies


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("raw", "limit"),
    [
        (b" " * (2**20 + 1), "1 MiB"),
        (event("1", "é" * 2**19), "1 MiB"),
        (b"[" * 101 + b"]" * 101, "100 deep"),
        (event("1", channel_context={"x": nested(99)}), "100 deep"),
        (nested(400), "100 deep"),
        (event("1", media=[{"kind": "image"}] * 101), "100 attachments"),
    ],
    ids=range(6),
)
async def test_an_event_past_a_limit_is_refused_by_name(raw, limit):
    result = await make().run(Chat(), raw)
    assert result.admission.reason == "too_large" and limit in result.summary


async def test_an_event_at_the_limits_is_answered():
    raw = event("1", '@bot "' + "[" * 500, channel_context={"x": nested(98)}, media=[{}] * 100)
    assert (await make().run(Chat(), raw)).replies


async def test_observe_only_runs_the_agent_and_shows_nothing():
    async def agent(context):
        yield "thinking"
        await settle()
        yield Payload(media=[Media(path="a.png")])

    shown = []
    chat = Chat(
        preflight=lambda e: Preflight(admission=Admission.observe_only()),
        resolve=lambda e: facts(admission=Admission.dispatch("too_late")),
        typing=lambda *a: shown.append(a),
        preview=lambda *a: shown.append(a),
    )
    result = await make(agent).run(chat, event("1"))
    assert [each.reason for each in result.deliveries] == ["observe_only"] * 2
    assert not shown and not chat.sent


async def test_a_reply_follows_its_own_event_and_a_failure_tries_nowhere_else():
    targets = []

    def deliver(payload, info):
        targets.append(info.reply.target)
        if info.reply.target == "bob":
            raise NotDispatchedError("blocked")

    inbound, chat = make(routing=Routing(dm_scope="shared")), Chat(deliver=deliver)
    await inbound.run(chat, event("1", room="ada"))
    await failure(inbound.run(chat, event("2", who="bob", room="bob")))
    assert targets == ["ada", "bob"]


async def test_observers_get_the_same_event_in_their_own_sessions_and_cannot_fail_the_turn():
    agents = {"main": echo, "scribe": lambda c: "noted", "broken": raising(OSError("down"))}
    binding = Binding(agent="main", channel="chat", observers=["broken", "main"])
    inbound, chat = make(agents, routing=Routing(observers=["scribe"], bindings=[binding])), Chat()
    assert not (await inbound.run(chat, event("1", "talk"))).observers
    result = await inbound.run(chat, event("2"))
    scribe, broken = result.observers
    assert chat.sent == ["@bot hi"] and len(chat.finalized) == 2
    assert scribe.admission.kind == "observe_only" and history(scribe) == ["talk"]
    assert scribe.session_key == "agent:scribe:chat:default:group:general"
    assert broken.error and result.warnings == ("observer broken failed: OSError: down",)


async def test_dispatch_reply_records_dispatches_and_finalizes():
    result = await make().dispatch_reply(build_context(facts()), Delivery(lambda *_: None))
    assert result.trace.stages == ["record", "dispatch", "finalize"]
    assert result.replies == ["@bot hi"] and result.session.turns == 1


async def test_a_context_that_its_builder_dropped_can_be_kept_as_history():
    inbound, drop = make(), Admission.drop("not_for_us", record_history=True)
    aside = build_context(facts("talk", admission=drop))
    assert (await inbound.dispatch_reply(aside, Chat())).kept_in_history
    assert history(await inbound.run(Chat(), event("2"))) == ["talk"]


async def test_talk_that_the_store_did_not_take_is_not_reported_as_kept_and_may_come_again():
    full = {"put"}

    def check(method):
        if method in full:
            raise OSError("full")

    inbound = make(store=SlowStore(check))
    result = await failure(inbound.run(Chat(), event("1", "talk")))
    full.clear()
    assert result.retryable and not result.kept_in_history
    assert (await inbound.run(Chat(), event("1", "talk"))).kept_in_history


async def test_a_further_reply_to_one_message_has_a_new_key_and_a_redelivery_the_same():
    keys = []
    chat, inbound = Chat(deliver=lambda payload, info: keys.append(info.key)), make()
    await make().run(chat, event("1"))
    context = (await inbound.run(chat, event("1"))).context
    await inbound.dispatch_reply(context, chat)
    await inbound.dispatch_reply(context, chat)
    assert keys[0] == keys[1] and len(set(keys)) == 3


async def test_a_prepared_dispatch_runs_after_the_record_and_its_answer_is_kept():
    calls = []
    inbound, context = make(store=SlowStore(calls.append)), build_context(facts())
    result = await inbound.run_prepared_reply(context, lambda: [*calls])
    assert result.dispatch_result == ["get", "put"]


@pytest.mark.parametrize(
    "quiet",
    [
        {"admission": Admission.observe_only()},
        {"admission": Admission.drop("backlog")},
        {"reply": ReplyPlan(to="general", source_reply_delivery_mode="none")},
    ],
)
async def test_a_prepared_dispatch_is_not_called_when_nothing_may_show(quiet):
    result = await make().run_prepared_reply(build_context(facts(**quiet)), lambda: "called")
    assert result.dispatch_result is None


async def test_only_a_failure_before_a_prepared_dispatch_is_reported_as_one():
    error, told, context = OSError(), [], build_context(facts())
    options = {"on_pre_dispatch_failure": told.append}
    await failure(make().run_prepared_reply(context, raising(error), **options))
    assert not told
    inbound, record = make(store=SlowStore(raising(error))), RecordOptions(on_error=told.append)
    result = await failure(inbound.run_prepared_reply(context, list, record=record, **options))
    assert told == [error, error] and result.trace.stages == ["record", "finalize"]


def test_importing_the_kernel_loads_nothing_third_party_but_pydantic():
    code = "import sys; old = set(sys.modules); import kernel; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.partition(".")[0] for name in loaded if name[0] != "_"}
    pydantics = {"pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"}
    assert packages - sys.stdlib_module_names - pydantics == {"kernel", "pydantic"}


@pytest.mark.parametrize(
    "text",
    ["api_key: s3cr3t", '{"token": "s3cr3t"}', "AKIAs3cr3t0000000000", "eyJs3cr3t.aaaa.bbbbbb"],
)
async def test_a_pasted_credential_stays_out_of_the_preview(text):
    result = await make().run(Chat(), event("1", text, room="ada"))
    assert "***" in result.trace[-1].preview and "s3cr3t" not in result.trace[-1].preview


async def test_a_failure_stays_the_cause_even_if_its_listener_is_cancelled():
    store = SlowStore(lambda name: name == "put" and raising(OSError())())
    options = RecordOptions(on_error=raising(asyncio.CancelledError()))
    with pytest.raises(asyncio.CancelledError):
        await make(store=store, record=options).run(chat := Chat(), event("1"))
    [(result, _)] = chat.finalized
    assert isinstance(result.error, OSError) and result.stage == "record"


async def test_a_reply_of_a_str_subclass_is_delivered_as_plain_text():
    answer = Enum("Answer", {"YES": "yes"}, type=str).YES
    await make(lambda _: answer).run(chat := Chat(), event("1"))
    assert [f"{text}" for text in chat.sent] == ["yes"]


async def test_the_trace_shows_a_failed_finalize_after_an_earlier_failure():
    chat = Chat(finalize=raising(OSError()))
    result = await failure(make(raising(KeyError())).run(chat, event("1")))
    assert list(map(str, result.trace[-2:])) == [
        "dispatch   failed: KeyError",
        "finalize   failed: OSError",
    ]


async def test_the_trace_grows_as_each_stage_ends():
    seen = []

    class Peek(Scheduler):
        async def take_turn(self, result, attempt, give_up):
            seen.extend(result.trace.stages)
            await attempt()

    await make(scheduler=Peek()).run(Chat(), event("1"))
    assert seen == ["ingest", "classify", "preflight", "resolve", "authorize"]


async def test_a_scheduler_can_try_a_turn_again_and_nothing_overtakes_it():
    failures = [OSError("away")]

    def agent(context):
        if failures:
            raise failures.pop()
        return context.text

    class Twice(Scheduler):
        async def take_turn(self, result, attempt, give_up):
            try:
                await attempt()
            except OSError:
                assert result.retryable
                await settle()
                self.start_again(result)
                await attempt()

    inbound, chat = make(agent, scheduler=Twice()), Chat()
    events = event("0", "talk"), event("1", "@bot 1"), event("1", "@bot 1"), event("2", "@bot 2")
    _, first, twin, _ = await run_all(inbound, chat, *events)
    assert chat.sent == ["@bot 1", "@bot 2"] and twin.admission.reason == "duplicate"
    assert history(first) == ["talk"] and len(first.trace) == 9 and not first.retryable
    assert first.warnings == ("an earlier attempt failed: OSError: away",)
    assert_nothing_held(inbound)


async def test_record_options_can_be_given_for_one_run():
    inbound, options = make(), RecordOptions(create_if_missing=False)
    assert (await inbound.run(Chat(), event("1"), record=options)).session is None
    assert (await inbound.run(Chat(), event("2"))).session.turns == 1


async def test_an_adapters_own_drop_for_an_error_is_a_verdict():
    result = await make().run(Chat(preflight=lambda e: Admission.drop("error")), event("1"))
    assert result.summary.startswith("Dropped at preflight")
