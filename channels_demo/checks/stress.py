"""Checks with overlapping turns, failing calls and crashes, judged by the hunt's rules."""

from dataclasses import replace
from itertools import product

from channels_demo.checks.scenario import Scenario, check, expect
from channels_demo.checks.story import (
    LONG,
    SLOW,
    STREAM,
    Answer,
    Configure,
    Edit,
    Fail,
    Redeliver,
    Restart,
    Say,
    ways_to_fail,
)
from channels_demo.platforms import build_adapter
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Context


@check("stress")
async def conversations_at_once_stay_apart(t: Scenario) -> None:
    """Questions that overlap, in several rooms and threads, each get their own answer, in order."""
    for answer in (Answer(file="a.pdf" * ("uploads" in t.can)), SLOW, STREAM, LONG):
        await t.play(
            Say("ada", "@bot M1", thread=t.threads[-1], answer=answer),
            Say("bob", "M2", room="dm", answer=answer, after=0),
            Say("ada", "M6", room="dm", answer=answer, after=0),
            Say("eve", "@bot M3", room="random", answer=answer, after=0.05),
            Say("bob", "@bot M4", answer=answer, after=0),
            Say("eve", "@bot M5", thread=t.threads[-1], after=0.05),
            Say("bob", "M7", room="dm", thread=2 if "subthreads" in t.can else None),
        )


@check("stress")
async def every_reply_mode_holds(t: Scenario) -> None:
    """Under each `reply_mode` an answer is whole and in one place, and a private one is private."""
    if not hasattr(t.adapter, "reply_mode"):
        raise UnsupportedError("the adapter has no reply_mode")
    hellos = [Say(who, "hello", room="dm") for who in ("ada", "bob")]  # Or some bots may not write.
    for mode in ("direct", "channel", "reply", "thread"):
        askers = [("ada", "general"), ("ada", "random"), ("bob", "general")]
        asks = [
            Say(who, f"@bot M{number}", room=room, answer=STREAM, after=0 if number > 1 else None)
            for number, (who, room) in enumerate(askers, 1)
        ]
        await t.play(Configure(mode), *hellos, *asks)
        if "restarts" in t.can:
            ask = Say("ada", "@bot M1", answer=Answer("in blocks"))
            await t.play(Configure(mode), *hellos, ask, Restart(after=4.5))


@check("stress", "Tell the platform to send a reply even if its original is gone.")
async def a_vanished_question_is_answered(t: Scenario) -> None:
    """Where a bot is not told of deletions, a question that is deleted still gets its answer."""
    if "deletions" in t.can:
        raise UnsupportedError(f"{t.sim.platform} tells a bot of deletions")

    def delete_the_question(context: Context) -> str:
        for post in t.sim.posts.values():
            post.deleted = True
        return "Yes."

    t.inbound.agent = delete_the_question
    t.scenario.append("The next message is deleted while the agent thinks.")
    await t.say("ada", "@bot are you there?")
    expect(t.sim.sent, "Nothing was posted.")


@check("stress", "Keep a moved room's first id as Conversation.id, and remember both in `state`.")
async def a_moved_room_is_followed(t: Scenario) -> None:
    """A room that gets a new id keeps its session and gets its answers, also after a restart."""
    session = (await t.turn("ada", "@bot before", room="random")).session_key
    await t.feed(*t.sim.move("random"))
    after = await t.turn("ada", "@bot after", room="random")
    with t.optional("moved rooms"):
        expect(after.session_key == session, "The room has moved, and lost its session.")
    state = getattr(t.adapter, "state", None)
    t.adapter = build_adapter(t.make_adapter, t.sim)
    if state is not None:
        t.adapter.state = state.model_validate_json(state.model_dump_json())
    t.scenario.append("The room has moved, and the bot is restarted.")
    post = await t.answer("ada", "@bot again", room="random")
    expect(post.room is t.sim.room("random"), "The answer went to the old room.")
    expect(t.turns[-1].session_key == session, "After the restart it had another session.")


@check("stress")
async def any_call_may_fail(t: Scenario) -> None:
    """Whichever call fails, however, nothing is doubled or misplaced, and the report is true."""
    answers = {
        STREAM: 5,
        Answer("hastily"): 4,
        LONG: 2,
        Answer(file="a.png" * ("uploads" in t.can)): 2,
    }
    for how, (answer, sends) in product(ways_to_fail(t.can), answers.items()):
        ask = Say("ada", "@bot M1", thread=t.threads[-1], answer=answer)
        failures = [Fail(how, skip) for skip in range(sends)] + [Fail(how, sends=False)]
        for failure in failures:
            await t.play(failure, ask, Say("ada", "@bot M2", thread=t.threads[-1]))
    for how, thread in product(ways_to_fail(t.can), t.threads):  # Every look-up fails, for good.
        ask = Say("ada", "@bot M2", thread=thread, reply_to=1 if "replies" in t.can else None)
        await t.play(
            Say("bob", "M1", thread=thread, heard=False), Fail(how, sends=False, times=99), ask
        )


@check("stress")
async def a_restart_forgets_nothing(t: Scenario) -> None:
    """A new process knows which rooms are private, what was said, and what has been answered."""
    t.needs("restarts")
    again = [Redeliver(1)] if "redelivery" in t.can else []
    private = [Say("ada", f"M{number}", room="dm") for number in (1, 2, 3)]
    await t.play(private[0], Restart(), *again, private[1], Restart(), private[2])
    for thread in t.threads:
        past = Say("ada", "@bot M1", thread=thread), Say("bob", "M2", thread=thread), Restart()
        link = {"reply_to": 1, "at_answer": True} if "replies" in t.can else {}
        change = [Edit(2, "E1")] if "edits" in t.can else []
        ask = Say("eve", "@bot M4", thread=thread)
        await t.play(*past, *change, Say("ada", "M3", **link), ask)  # type: ignore[arg-type]


@check("stress")
async def a_crash_doubles_nothing(t: Scenario) -> None:
    """Killed at any point of an answer, the bot repeats nothing and leaves no half of another."""
    t.needs("restarts")
    moments = {LONG: (0.05, 0.15, 0.35), STREAM: (2.65, 5.35, 7.75), Answer("in blocks"): (3.5,)}
    for answer, times in moments.items():
        for after, down in product(times, (1, 172_800)):
            await t.play(Say("ada", "M1", room="dm", answer=answer), Restart(down, after=after))
    for thread in t.threads:
        in_blocks = Say("ada", "@bot M1", thread=thread, answer=replace(LONG, how="in blocks"))
        await t.play(in_blocks, Restart(after=4.5))
        cut_off = replace(in_blocks, answer=Answer("cut off"))
        await t.play(cut_off, Restart())
        for skip in range(5) if "refusals" in t.can else ():  # One of these meets the clean-up.
            await t.play(Fail("rate_limit", skip), cut_off, Restart())
