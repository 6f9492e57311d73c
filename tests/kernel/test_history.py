"""Pending history, and the other context that reaches the agent."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel import (
    Admission,
    Conversation,
    EventClass,
    Excerpt,
    HistoryOptions,
    HistoryWindow,
    InboundError,
    Media,
    Payload,
    Policy,
    Preflight,
    Sender,
    Supplemental,
    build_context,
)
from tests.kernel.support import (
    OPEN,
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
    pause,
    raising,
    run_all,
    slowly,
)


async def test_a_turn_clears_only_what_it_read():
    held, chat = Held(), Chat()
    inbound = make(held)
    await inbound.run(chat, event("1", "before"))
    turn = asyncio.create_task(inbound.run(chat, event("2")))
    await held.entered.wait()
    await inbound.run(chat, event("3", "meanwhile"))
    held.go.set()
    assert history(await turn) == ["before"]
    assert history(await inbound.run(chat, event("4"))) == ["meanwhile"]


async def test_a_failed_turn_clears_nothing_and_adds_nothing():
    inbound, chat = make(raising(OSError())), Chat()
    await inbound.run(chat, event("1", "talk"))
    await failure(inbound.run(chat, event("2")))
    inbound.agent = echo
    assert history(await inbound.run(chat, event("2"))) == ["talk"]


@given(
    st.lists(st.sampled_from(["talk", "talk", "@bot ok", "@bot fail"]), max_size=12), st.randoms()
)
def test_no_entry_is_lost_or_shown_twice_under_any_interleaving(script, random):
    shown = []

    def delay():
        return random.randrange(6)

    def agent(context):
        if "fail" in context.text:
            raise OSError
        shown.extend(entry.id for entry in context.history)

    async def play():
        inbound, chat = make(slowly(agent, delay=delay), store=SlowStore(delay=delay)), Chat()
        chat.resolve = slowly(chat.resolve, delay=delay)

        async def post(id, text):
            await pause(delay() * 4)
            # Each answer opens a thread, so turns in several sessions share the room's history.
            reply = {"to": "general", "message_thread_id": str(id)}
            with suppress(InboundError):
                await inbound.run(chat, event(id, text, reply=reply))

        await asyncio.gather(*(post(id, text) for id, text in enumerate(script)))
        await post("last", "@bot ok")
        assert_nothing_held(inbound)

    asyncio.run(play())
    assert sorted(map(int, shown)) == [id for id, text in enumerate(script) if text == "talk"]


async def test_a_cancellation_after_the_answer_does_not_show_its_history_again():
    store = SlowStore(before=lambda name: name == "clear_history" and turn.cancel())
    inbound, chat = make(store=store), Chat()
    await inbound.run(chat, event("1", "talk"))
    turn = asyncio.create_task(inbound.run(chat, event("2")))
    await asyncio.wait([turn])
    assert turn.cancelled()
    assert chat.sent and history(await inbound.run(chat, event("3"))) == []


async def test_a_mention_waits_for_slower_talk_that_came_before_it():
    chat, delays = Chat(), iter([9, 0])
    chat.resolve = slowly(chat.resolve, delay=lambda: next(delays))
    _, turn = await run_all(make(), chat, event("1", "talk"), event("2"))
    assert history(turn) == ["talk"]


@pytest.mark.parametrize("elsewhere", [{"room": "random"}, {"thread": "t"}, {"who": "general"}])
async def test_history_stays_in_its_room_even_if_a_dm_has_the_same_id(elsewhere):
    inbound, chat = make(), Chat()
    await inbound.run(chat, event("1", "talk"))
    assert history(await inbound.run(chat, event("2", **elsewhere))) == []


async def test_history_keeps_the_newest_fifty():
    inbound, chat = make(), Chat()
    await run_all(inbound, chat, *(event(n, str(n)) for n in range(60)))
    assert history(await inbound.run(chat, event("x"))) == [str(n) for n in range(10, 60)]


EARLY_DROP = Admission.drop("missing_mention", record_history=True)


@pytest.mark.parametrize(
    "early",
    [
        None,
        EARLY_DROP,
        Preflight(
            admission=EARLY_DROP,
            sender=Sender(id="eve"),
            conversation=Conversation(kind="group", id="general"),
        ),
    ],
)
@pytest.mark.parametrize(("mode", "kept"), [("allowlist_quote", []), ("all", ["psst"])])
async def test_history_holds_nothing_from_senders_whom_the_policy_hides(early, mode, kept):
    inbound = make(policy=Policy(allow_from=["ada"], context_visibility=mode))
    result = await inbound.run(Chat(preflight=lambda e: early), event("1", "psst", who="eve"))
    assert result.kept_in_history == bool(kept)
    assert history(await inbound.run(Chat(), event("2"))) == kept


async def test_a_stricter_policy_hides_what_was_kept_before_it():
    inbound, chat = make(), Chat()
    await inbound.run(chat, event("1", "psst", who="eve"))
    inbound.policy = Policy(allow_from=["ada"])
    assert "psst" not in (await inbound.run(chat, event("2"))).context.prompt


@given(*[st.text("ada: ()[]\n\r\x0b\x1c\x85\u2028", min_size=1, max_size=20)] * 2)
def test_a_body_or_a_name_cannot_forge_a_line(name, body):
    entry = Excerpt(sender=Sender(id="eve", name=name), body=body, sender_allowed=True)
    prompt = build_context(facts(message={"raw_body": "hi", "inbound_history": [entry]})).prompt
    at_margin = [line for line in prompt.splitlines() if not line.startswith("    ")]
    assert len(at_margin) == 4 and at_margin[1].partition(":")[0].endswith("(eve)")


async def test_images_without_a_caption_are_kept_but_only_four_local_files(tmp_path):
    (image := tmp_path / "a.png").touch()
    media = [{"url": "https://x.example/a.png"}, {"path": "gone.png"}, *[{"path": str(image)}] * 5]
    inbound, chat = make(), Chat()
    await inbound.run(chat, event("1", "", media=media))
    context = (await inbound.run(chat, event("2"))).context
    kept = context.history[0].media
    assert [bool(item.path) for item in kept] == [False, False, True, True, True, True, False]
    assert not any(item.url for item in kept) and "<media:image> (7 images)" in context.prompt


@pytest.mark.parametrize(
    ("answers", "loads", "kept"),
    [([False], 0, False), ([True, False], 1, False), ([1, 1], 1, True)],
)
async def test_should_record_is_asked_before_and_after_media_loads(answers, loads, kept):
    calls, answers = [], iter(answers)
    early = Preflight(
        media=lambda: calls.append(1) or [Media(kind="image")],
        history=HistoryOptions(should_record=lambda: next(answers)),
    )
    result = await make().run(Chat(preflight=lambda e: early), event("1", ""))
    assert (len(calls), result.kept_in_history) == (loads, kept)


@pytest.mark.parametrize(("policy", "loaded"), [(Policy(), False), (OPEN, True)])
async def test_media_loads_only_when_needed_and_a_failed_download_loses_no_message(policy, loaded):
    chat = Chat(preflight=lambda e: Preflight(media=raising(OSError())))
    result = await make(policy=policy).run(chat, event("1"))
    assert bool(result.warnings) == bool(result.replies) == loaded


@pytest.mark.parametrize(
    ("mode", "visible"),
    [
        ("all", {"QUOTE", "FORWARD", "STARTER"}),
        ("allowlist_quote", {"QUOTE"}),
        ("allowlist", set()),
    ],
)
async def test_visibility_decides_which_of_a_strangers_words_and_files_show(mode, visible):
    def by(who, body):
        return Excerpt(sender=Sender(id=who), body=body, media=[Media(name=body)])

    extra = Supplemental(
        quote=by("eve", "QUOTE"),
        forwarded=by("eve", "FORWARD"),
        thread=[by("eve", "STARTER"), by("bob", "FRIEND")],
    )
    inbound = make(policy=Policy(allow_from=["ada", "bob"], context_visibility=mode))
    context = (await inbound.run(Chat(), event("1", supplemental=extra.model_dump()))).context
    for word in ("QUOTE", "FORWARD", "STARTER"):
        assert (word in context.prompt) == (word in context.model_dump_json()) == (word in visible)
    assert "FRIEND" in context.prompt and len(context.hidden) == 3 - len(visible)
    assert {item.name for item in context.media} == visible - {"STARTER"}


async def test_a_threads_past_is_loaded_for_the_first_turn_only_and_repeats_no_history():
    past = [Excerpt(id="0", body="starter"), Excerpt(id="1", body="talk")]
    inbound, chat = make(), Chat(preflight=lambda e: Preflight(thread=lambda: past))
    await inbound.run(chat, event("1", "talk", thread="t"))
    first, second = await run_all(inbound, chat, event("2", thread="t"), event("3", thread="t"))
    assert first.context.prompt.count("starter") == first.context.prompt.count("talk") == 1
    assert "starter" not in second.context.prompt


async def test_a_channel_can_write_its_own_history_lines():
    window = HistoryWindow()
    assert await window.build_pending_context("k", "now") == "now"
    await window.record("k", Excerpt(body="a\nb"))
    text = await window.build_pending_context("k", "now", lambda entry: f"> {entry.body}")
    assert text == "[Since your last turn]\n> a\n    b\n[Current message]\nnow"


@pytest.mark.parametrize(
    ("text", "forward", "kept"),
    [
        ("it is off", {}, "[Forwarded] it is off"),
        ("", {"sender": {"id": "bob"}, "body": "it is off"}, "[Forwarded] it is off"),
        (
            "look",
            {"sender": {"id": "eve"}, "body": "it is off"},
            "look [Forwarded] (withheld by the policy)",
        ),
    ],
)
async def test_a_forward_in_history_is_marked_and_obeys_visibility(text, forward, kept):
    inbound, chat = make(policy=Policy(allow_from=["ada", "bob"])), Chat()
    await inbound.run(chat, event("1", text, supplemental={"forwarded": forward}))
    assert history(await inbound.run(chat, event("2"))) == [kept]


@pytest.mark.parametrize(("mode", "paths"), [("allowlist_quote", ["a.png"]), ("allowlist", [])])
async def test_a_quotes_files_are_loaded_only_if_the_agent_may_see_it(mode, paths):
    loads = []
    early = Preflight(quote_media=lambda: loads.append("a.png") or [Media(path="a.png")])
    inbound = make(policy=Policy(allow_from=["ada"], context_visibility=mode))
    raw = event("1", supplemental={"quote": {"sender": {"id": "eve"}, "media": [{"id": "f"}]}})
    result = await inbound.run(Chat(preflight=lambda e: early), raw)
    assert [item.path for item in result.context.media] == loads == paths


async def test_a_dm_threads_past_is_loaded_once_even_though_its_session_is_older():
    loads = []
    inbound, dm = make(), {"room": "ada"}
    await inbound.run(Chat(), event("0", **dm))
    chat = Chat(preflight=lambda e: Preflight(thread=lambda: loads.append(e.id) or []))
    for id, thread in ["1t", "2t", "3u"]:
        await inbound.run(chat, event(id, thread=thread, **dm))
    assert loads == ["1", "3"]


async def test_a_slow_read_does_not_return_what_another_turn_clears_meanwhile():
    delays = iter([0, 0, 9, 0])
    window = HistoryWindow(SlowStore(delay=lambda: next(delays)))
    await window.record("k", Excerpt(body="talk"))
    first = await window.borrow("k")
    assert first.entries

    async def end_turn():
        await window.clear("k", first.ids)
        first.leave()

    second, _ = await asyncio.gather(window.borrow("k"), end_turn())
    assert not second.entries


async def test_a_control_command_leaves_history_for_the_next_turn():
    inbound = make(policy=OPEN.replace(allow_from=["ada"]))
    results = await run_all(inbound, Chat(), event("1", "talk"), event("2", "/status"), event("3"))
    assert [history(result) for result in results[1:]] == [[], ["talk"]]


async def test_a_deleted_message_leaves_history_even_if_it_is_slow_to_arrive():
    def classify(each):
        gone = "1" if each.id == "2" else None
        return EventClass(kind="message", can_start_agent_turn=not gone, retracts=gone)

    chat = Chat(classify=classify)
    chat.resolve = slowly(chat.resolve, delay=lambda: 5)
    events = event("0", "stays"), event("1", "oops"), event("2"), event("3")
    assert history((await run_all(make(), chat, *events))[-1]) == ["stays"]


async def test_a_window_can_be_cleared_and_read_with_a_limit():
    window = HistoryWindow()
    for body in "abc":
        await window.record("k", Excerpt(body=body))
    text = await window.build_pending_context("k", "now", lambda entry: entry.body, limit=2)
    assert text.splitlines()[1:3] == ["b", "c"]
    await window.clear("k")
    assert await window.pending("k") == []


async def test_unaddressed_talk_without_an_image_calls_no_loader():
    chat = Chat(preflight=lambda e: Preflight(media=raising(AssertionError())))
    result = await make().run(chat, event("1", "talk", media=[{"kind": "video"}]))
    assert result.kept_in_history and not result.warnings


@pytest.mark.parametrize("first", ["/status", "@bot fail"])
async def test_a_command_or_a_failed_turn_does_not_use_up_a_threads_past(first):
    def agent(context):
        yield Payload(text="well")
        assert "fail" not in context.text

    inbound = make(agent, OPEN.replace(allow_from=["ada"]))
    chat = Chat(preflight=lambda e: Preflight(thread=lambda: [Excerpt(body="starter")]))
    with suppress(InboundError):
        await inbound.run(chat, event("1", first, thread="t"))
    assert "starter" in (await inbound.run(chat, event("2", thread="t"))).context.prompt
