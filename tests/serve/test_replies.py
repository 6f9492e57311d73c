"""An admitted message ends in one whole answer, silence, a stop, or one notice."""

import asyncio
import re
import time
from itertools import count

import pytest

from channels_demo.llm import LlmAgent
from channels_demo.platforms import PLATFORMS
from channels_demo.rig import OPEN
from channels_demo.serve import SimulatedTransport, operator, retries
from channels_demo.serve.tables import SET_ASIDE
from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.clock import settle
from kernel import Hooks, Media, Payload, PermanentError, Preflight
from kernel.delivery.outbox import UNKNOWN_SENDS
from kernel.extras.durable import OUTBOX
from tests.serve.support import FAILED, WAITING, FullDisk, Stuck, dm, next_result, parrot, said
from tests.test_llm_tools import Ops


class Model:
    """Streams three blocks, worded differently on each run. `trouble(run, block)` comes between."""

    def __init__(self, trouble=None):
        self.runs, self.trouble = 0, trouble

    async def __call__(self, context):
        self.runs += 1
        for block in range(3):
            yield f"run{self.runs}.{block} " + "rain " * 320 + "\n\n"
            await settle()
            if self.trouble:
                await self.trouble(self.runs, block)


class HttpError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def raising(error, times=None):
    """An agent that fails so many times, or always. `calls` has the contexts that it got."""

    async def agent(context):
        agent.calls.append(context)
        if times is None or len(agent.calls) <= times:
            raise error
        return "fine"

    agent.calls = []
    return agent


def blocks(chat):
    return re.findall(r"run\d+\.\d", " ".join(said(chat)))


def whole(run):
    return [f"run{run}.{block}" for block in range(3)]


async def problems(bot, table=SET_ASIDE):
    return [row for _, row in await bot.inbound.store.items(table)]


@pytest.mark.parametrize("after", range(4))
@pytest.mark.parametrize(("how", "times"), [("rate_limit", 12), ("unreachable", 6)])
@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix"])
async def test_a_stream_outlasts_rate_limits_and_outages_and_its_agent_runs_once(
    start, platform, how, times, after
):
    chat = SimulatedTransport(platform)
    bot = await start(chat, agent=(model := Model()))
    chat.sim.fail(how, after=after, times=times, retry_after=1)
    dm(chat, "hi")
    await bot.idle()
    assert blocks(chat) == whole(1) and len(said(chat)) == 3 and model.runs == 1
    assert await problems(bot) == await problems(bot, UNKNOWN_SENDS) == []


async def test_a_stream_outlasts_a_full_disk_and_its_agent_runs_once(start, chat):
    disks = asyncio.Queue()

    async def fill_disk(run, block):
        if block == 1:
            disks.put_nowait(FullDisk(bot))

    bot = await start(agent=(model := Model(fill_disk)))
    dm(chat, "hi")
    disk = await disks.get()
    await disk.refuses(8)
    disk.free()
    await bot.idle()
    assert blocks(chat) == whole(1) and model.runs == 1 and not await problems(bot, UNKNOWN_SENDS)


async def test_an_agent_that_finished_during_a_rate_limit_is_not_run_after_a_crash(start, chat):
    chat.clock.jumps, finished = False, asyncio.Event()

    async def note_end(run, block):
        block == 2 and finished.set()

    chat.sim.fail("rate_limit", after=2, retry_after=10)
    bot = await start(agent=(model := Model(note_end)))
    dm(chat, "hi")
    await finished.wait()
    await settle()
    await bot.crash()
    chat.clock.jumps = True
    await (await start(agent=model)).idle()
    assert blocks(chat) == whole(1) and model.runs == 1


@pytest.mark.parametrize("cut_at", range(3))
@pytest.mark.parametrize("by", ["an error", "a crash"])
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_an_answer_that_was_cut_off_is_withdrawn_or_else_marked(start, platform, by, cut_at):
    chat, stuck = SimulatedTransport(platform), asyncio.Event()

    async def cut(run, block):
        if (run, block) == (1, cut_at):
            await chat.clock.sleep(20)  # What was said so far gets out.
            if by == "an error":
                raise OSError("connection dropped")
            stuck.set()
            await asyncio.Event().wait()

    bot = await start(chat, agent=(model := Model(cut)))
    dm(chat, "hi")
    if by == "a crash":
        await stuck.wait()
        await bot.crash()
        bot = await start(chat, agent=model)
    await bot.idle()
    if platform == "irc" and cut_at:
        _, below = " ".join(said(chat)).split("Please disregard it.")
        assert re.findall(r"run\d+\.\d", below) == whole(2)
    else:
        assert blocks(chat) == whole(2) and "disregard" not in str(said(chat))
    assert await problems(bot, OUTBOX) == []


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix"])
async def test_an_answer_that_is_always_cut_off_leaves_only_the_notice(start, platform):
    async def cut(run, block):
        if block == 1:
            raise OSError("connection dropped")

    chat = SimulatedTransport(platform)
    bot = await start(chat, agent=(model := Model(cut)))
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == [FAILED] and model.runs == 3


async def test_a_fragment_is_withdrawn_if_the_agent_then_chooses_silence(start, chat):
    async def agent(context, runs=count()):  # noqa: B008
        if next(runs) == 0:
            yield "Yes, you can. "
            await settle()
            raise OSError

    bot = await start(agent=agent)
    dm(chat, "Can I drop the table?")
    await bot.idle()
    assert said(chat) == [] and any(call.posts for call in chat.sim.calls)


@pytest.mark.parametrize(
    ("error", "runs"),
    [(HttpError(400), 1), (PermanentError("no"), 1), (KeyError("x"), 3), (HttpError(500), 3)],
)
async def test_a_turn_that_fails_for_good_gets_one_notice_and_few_runs(start, chat, error, runs):
    bot = await start(agent=(agent := raising(error)), notices={"failed": "Oops."})
    (post,) = dm(chat, "hi")
    await bot.idle()
    chat.push(*post.events)
    await bot.idle()
    assert said(chat) == ["Oops."] and len(agent.calls) == runs and len(await problems(bot)) == 1
    assert bot.results[0].summary.endswith("Notice sent.")


@pytest.mark.parametrize("error", [HttpError(503), HttpError(429), ConnectionRefusedError()])
async def test_an_outage_is_waited_out_with_a_sign_that_goes_away(start, chat, error):
    bot = await start(agent=raising(error, times=9))
    dm(chat, "hi")
    await bot.idle()
    sign, _ = (post for call in chat.sim.calls for post in call.posts)
    assert said(chat) == ["fine"] and sign.text == WAITING and sign.deleted


async def test_an_outage_that_does_not_end_ends_in_the_notice(start, chat):
    began = chat.clock.now()
    bot = await start(agent=raising(HttpError(503)))
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == [FAILED] and 500 < chat.clock.now() - began <= retries.OUTAGE_SECONDS


async def test_the_notice_itself_outlasts_an_outage(start, chat):
    chat.sim.fail("unreachable", times=2)
    bot = await start(agent=raising(HttpError(400)))
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == [FAILED]


async def test_a_person_who_blocked_the_bot_costs_one_run(start, chat):
    chat.sim.fail("refused", times=100)
    bot = await start(agent=(model := Model()))
    dm(chat, "hi")
    await bot.idle()
    assert model.runs == 1 and len(await problems(bot)) == 1


async def test_a_file_that_cannot_be_sent_costs_no_text_that_was(start, chat):
    bot = await start(agent=lambda _: ["Here:", Payload(media=[Media(path="missing.pdf")])])
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == ["Here:", FAILED]


async def test_a_broken_sending_hook_leaks_nothing_and_leaves_nobody_hanging(start, chat):
    bot = await start(agent=parrot, hooks=Hooks(message_sending=lambda *_: 1 / 0))
    dm(chat, "secret")
    await bot.idle()
    assert said(chat) == [FAILED]


async def test_an_adapter_that_does_not_opt_in_is_durable_in_a_bot(start, chat):
    class Plain:
        def __init__(self, *arguments, **options):
            inner = TelegramAdapter(*arguments, **options)
            self.ingest, self.resolve, self.deliver = inner.ingest, inner.resolve, inner.deliver

    chat.adapter_class = Plain
    chat.sim.fail("unreachable", after=1, times=2)
    bot = await start(agent=(model := Model()))
    dm(chat, "hi")
    await bot.idle()
    assert blocks(chat) == whole(1) and model.runs == 1


async def test_each_person_who_waits_gets_one_sign_within_thirty_seconds(start, chat):
    chat.clock.jumps = False
    bot = await start(agent=(agent := Stuck()))
    for who in ("ada", "bob", "bob"):
        chat.say(who, "@bot hi")
    await agent.reached.wait()
    for second in range(90):
        assert said(chat) == [WAITING] * 2 if second >= 30 else second > 24 or not said(chat)
        chat.clock.advance(1)
        await settle()
    agent.go.set()
    await bot.idle()
    assert said(chat) == ["hi"] * 3


async def test_a_sign_is_taken_away_after_a_crash_too(start, chat):
    bot = await start(agent=(agent := Stuck()))
    dm(chat, "hi")
    await agent.reached.wait()
    chat.clock.advance(26)
    await settle()
    assert said(chat) == [WAITING]
    await bot.crash()
    await (await start(agent=parrot)).idle()
    assert said(chat) == ["hi"]


@pytest.mark.parametrize(("error", "notices"), [(HttpError(400), 0), (ValueError(), 1)])
async def test_context_that_the_agent_cannot_bear_does_not_poison_the_room(
    start, chat, error, notices
):
    def agent(context):
        if "poison" in context.prompt:
            raise error
        return context.text

    bot = await start(agent=agent)
    chat.say("eve", "poison")
    for text in "abc":
        chat.say("ada", f"@bot {text}")
    await bot.idle()
    assert said(chat) == [FAILED] * notices + list("abc")[notices:]


async def test_a_passing_or_unrelated_failure_costs_no_context(start, chat):
    bot = await start(agent=raising(HttpError(400)))
    chat.say("bob", "talk")
    chat.say("ada", "@bot refused")
    await bot.idle()
    bot.inbound.agent = agent = raising(HttpError(503), times=2)
    chat.say("ada", "@bot again")
    await bot.idle()
    assert [len(context.history) for context in agent.calls] == [1, 1, 1]


async def test_a_stop_ends_a_stream_or_a_wait_for_a_retry(start, chat, caplog):
    chat.clock.jumps = False
    bot = await start(agent=(agent := raising(HttpError(503))))
    dm(chat, "hi")
    while not agent.calls:
        await settle()
    dm(chat, "/stop")
    await bot.idle()
    assert said(chat) == ["Stopped."] and len(agent.calls) == 1 and await problems(bot) == []


async def test_a_deletion_withdraws_what_was_shown_of_the_answer(start):
    chat, reached = SimulatedTransport("slack"), asyncio.Event()

    async def hang(run, block):
        if block == 1:
            reached.set()
            await asyncio.Event().wait()

    bot = await start(chat, agent=Model(hang))
    (post,) = dm(chat, "hi")
    await reached.wait()
    assert said(chat)
    chat.push(*chat.sim.delete(post))
    await bot.idle()
    assert said(chat) == []


@pytest.mark.parametrize("platform", ["slack", "telegram", "matrix"])
@pytest.mark.parametrize("when", ["in one batch", "before a crash"])
async def test_what_was_edited_out_of_a_stored_message_reaches_no_agent(start, platform, when):
    chat = SimulatedTransport(platform)
    if when == "before a crash":
        bot = await start(chat, agent=Stuck())
        dm(chat, "first")
        edited = next_result(bot, lambda result: result.admission.reason == "edit")
    (post,) = dm(chat, "pin 4711")
    chat.push(*chat.sim.edit(post, "no pin"))
    if when == "before a crash":
        await edited
        await bot.crash()
    await (await start(chat, agent=parrot)).idle()
    assert said(chat)[-1] == "no pin"


@pytest.mark.parametrize("hook", ["preflight", "deliver", "finalize", "loader", "sending"])
async def test_a_hook_that_hangs_frees_its_session_after_turn_seconds(start, chat, hook):
    hangs = [hook]

    async def maybe_hang(name):
        if name in hangs:
            hangs.clear()
            await asyncio.Event().wait()

    class Adapter(TelegramAdapter):
        async def preflight(self, event):
            await maybe_hang("preflight")
            return Preflight(media=lambda: maybe_hang("loader"))

        async def deliver(self, payload, info):
            await maybe_hang("deliver")
            return await super().deliver(payload, info)

        async def finalize(self, result):
            await maybe_hang("finalize")

    chat.adapter_class = Adapter
    hooks = Hooks(message_sending=lambda *_: maybe_hang("sending"))
    bot = await start(agent=parrot, hooks=hooks, turn_seconds=0.2)
    dm(chat, 1, 2)
    await bot.idle()
    first = next(result for result in bot.results if result.event.raw_text == "1")
    assert said(chat)[-1] == "2" and "a hook took over" in f"{first.error} {first.warnings}"


@pytest.mark.parametrize("days", [8, 40])
async def test_long_downtime_repeats_nothing_that_was_sent(start, chat, monkeypatch, days):
    chat.clock.jumps = False
    chat.sim.fail("rate_limit", after=1, retry_after=5)
    bot = await start(agent=lambda _: ["one", "two"])
    dm(chat, "hi")
    while len(chat.sim.calls) < 2:
        await settle()
    await bot.crash()
    later = time.time() + days * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    chat.clock.advance(days * 86_400)
    await (await start(agent=raising(AssertionError()))).idle()
    assert said(chat) == ["one", "two"]


async def test_long_downtime_does_not_repeat_an_answer_whose_event_was_still_stored(
    start, chat, monkeypatch
):
    class Adapter(TelegramAdapter):
        finalize = Stuck()

    chat.adapter_class, Adapter.finalize.texts = Adapter, ()
    bot = await start(agent=parrot)
    dm(chat, "hi")
    await Adapter.finalize.reached.wait()
    await bot.inbound.store.close()
    Adapter.finalize.go.set()
    await bot.crash()
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    chat.clock.advance(2 * 86_400)
    chat.adapter_class = None
    await (await start(agent=parrot)).idle()
    assert said(chat) == ["hi"]


@pytest.mark.parametrize("quote", [str, repr, ascii, lambda text: text[40:70], str.upper])
async def test_an_error_that_quotes_the_prompt_puts_nobodys_words_in_the_log(
    start, chat, caplog, quote
):
    def agent(context):
        raise ValueError(f"cannot digest {quote(context.prompt)}")

    bot = await start(agent=agent)
    chat.say("bob", "biopsy 4711\n陽性です")
    chat.say("ada", "@bot condolences?")
    await bot.idle()
    logged = caplog.text.lower() + (await problems(bot))[0].error
    assert "valueerror: cannot digest" in logged
    assert not re.search(r"biops|4711|陽|u967d|condol", logged)


async def test_a_burst_that_takes_in_a_new_message_after_a_restart_answers_both(start, chat):
    policy = OPEN.replace(debounce=1)
    chat.sim.fail("unreachable", times=100)
    bot = await start(agent=parrot, policy=policy)
    dm(chat, "first")
    while not chat.sim.calls:
        await settle()
    await bot.crash()
    chat.sim._script.clear()
    dm(chat, "second")
    await (await start(agent=parrot, policy=policy)).idle()
    assert said(chat) == ["first\nsecond"]


async def test_a_stop_that_runs_again_after_a_crash_stops_no_other_turn(start, chat):
    chat.clock.jumps = False
    bot = await start(agent=(agent := Stuck("one")))
    dm(chat, "one", "two")
    await agent.reached.wait()
    chat.sim.fail("rate_limit", retry_after=5)
    dm(chat, "/stop")
    await next_result(bot)
    await settle()
    await bot.crash()
    chat.clock.jumps = True
    await (await start(agent=parrot)).idle()
    assert sorted(said(chat)) == ["Stopped.", "two"]


async def test_a_stop_in_the_room_reaches_the_senders_turn_in_its_thread(start):
    chat = SimulatedTransport("slack")
    bot = await start(chat, agent=(agent := Stuck()))
    chat.say("ada", "@bot write a lot")
    await agent.reached.wait()
    chat.say("bob", "@bot /stop")
    await next_result(bot, lambda result: result.replies)
    chat.say("ada", "@bot /stop")
    await bot.idle()
    assert said(chat) == ["There is nothing to stop here.", "Stopped."]


async def retry_by_hand(bot, chat):
    (event,) = await problems(bot)
    await operator.retry(bot.inbound.store, event.key)
    done = next_result(bot, lambda result: result.resolved and not result.resolved.sender.is_self)
    chat.clock.advance(2)
    await done
    await bot.idle()


async def test_a_retry_by_hand_is_not_taken_for_a_repeat_of_what_was_withdrawn(start):
    async def agent(context):
        yield Payload(text="Step 1")
        await settle()
        if not said(chat) or FAILED not in said(chat):
            raise PermanentError
        yield Payload(text="Step 2")

    chat = SimulatedTransport("matrix")
    bot = await start(chat, agent=agent)
    dm(chat, "hi")
    await bot.idle()
    await retry_by_hand(bot, chat)
    assert said(chat) == [FAILED, "Step 1", "Step 2"]


async def test_a_retry_by_hand_runs_the_edited_text(start, chat):
    bot = await start(agent=raising(PermanentError()))
    (post,) = dm(chat, "pin 4711")
    await bot.idle()
    chat.push(*chat.sim.edit(post, "no pin"))
    await bot.idle()
    bot.inbound.agent = parrot
    await retry_by_hand(bot, chat)
    assert said(chat) == [FAILED, "no pin"]


async def test_a_draft_with_no_known_id_is_marked_and_listed_if_silence_follows(start, chat):
    async def agent(context, runs=count()):  # noqa: B008
        if next(runs) == 0:
            yield "Yes,"
            await settle()
            raise OSError

    chat.sim.fail("timeout")
    bot = await start(agent=agent)
    (await chat.connect()).preview_minimum = 0
    dm(chat, "Can I drop the table?")
    await bot.idle()
    assert said(chat) == ["Yes,", "(The part that began “Yes,…” was cut off. Please disregard it.)"]
    assert [each.content for each in await problems(bot, UNKNOWN_SENDS)] == ["Yes,"]


async def test_a_reply_with_a_hole_is_withdrawn_and_set_aside(start, chat):
    hooks = Hooks(message_sending=lambda text, _: 1 / (text != "two") and None)
    bot = await start(agent=lambda _: ["one", "two", "three"], hooks=hooks)
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == [FAILED] and len(await problems(bot)) == 1


async def test_a_stream_that_stalls_gets_a_sign_and_one_that_failed_is_tried_again(start, chat):
    async def agent(context):
        yield "Well"
        await chat.clock.sleep(60)
        assert said(chat) == ["Well", WAITING]
        yield ", yes."

    chat.sim.fail("unreachable", after=1)
    bot = await start(agent=agent)
    (await chat.connect()).preview_minimum = 0
    dm(chat, "hi")
    await bot.idle()
    assert said(chat) == ["Well, yes."]


async def test_an_earlier_attempts_error_does_not_log_what_was_edited_out_since(
    start, chat, caplog
):
    async def agent(context):
        if "4711" in context.prompt:
            chat.push(*chat.sim.edit(talk, "no pin"))
            raise ValueError(context.prompt)
        return "fine"

    bot = await start(agent=agent)
    talk = chat.say("bob", "pin 4711")
    chat.say("ada", "@bot hi")
    await bot.idle()
    assert said(chat) == ["fine"] and not re.search("4711|Bob|Ada", caplog.text)


@pytest.mark.parametrize("trouble", ["model", "tool", "denied"])
async def test_the_notice_of_a_failure_says_whether_an_approved_tool_ran(start, chat, trouble):
    def refuse():
        raise PermanentError("no such table")

    ops = Ops()
    bot = await start(agent=LlmAgent(ops.agent))
    dm(chat, "drop")
    await bot.idle()
    ops.fails = 1000
    if trouble == "tool":
        ops.on_drop = refuse
    chat.push(
        *chat.sim.choose("ada", chat.sim.sent[-1], "Deny" if trouble == "denied" else "Approve")
    )
    await bot.idle()
    words = {"model": "I ran drop", "tool": "may or may not", "denied": FAILED}[trouble]
    assert words in said(chat)[-1] and len(said(chat)) == 3
    assert len(ops.dropped) == (trouble != "denied")

    dm(chat, "well?")
    await bot.idle()
    assert (words in str(ops.requests[-1]).replace("`", "")) == (trouble != "denied")
