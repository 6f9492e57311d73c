"""Checks of where a reply lands, whether it lands whole, and whether failures are told truly."""

import re

from channels_demo.checks.scenario import Scenario, check, expect
from channels_demo.checks.texts import PINGS
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Result


@check("placement", "Put the thread in ReplyPlan.message_thread_id, and pass it on every send.")
async def answers_in_the_thread(t: Scenario) -> None:
    """A question in a thread is answered in that thread."""
    post = await t.answer("ada", "@bot are we ready?", thread="launch")
    expect(post.thread is t.sim.thread("launch", post.room), "The answer is outside the thread.")


@check("placement", "A reply may carry a root or thread id too. Look for the real thread marker.")
async def a_reply_is_no_thread(t: Scenario) -> None:
    """Replying to a message does not move the exchange into a thread or another session."""
    t.needs("replies")
    first = await t.answer("ada", "@bot one")
    if first.thread:
        raise UnsupportedError("this adapter opens a thread for every answer")
    second = await t.answer("ada", "@bot two", reply_to=await t.say("bob", "it may rain"))
    expect(not second.thread, "The answer opened a thread.")
    keys = [turn.session_key for turn in t.turns]
    expect(keys[0] == keys[1], f"The sessions were {', '.join(keys)}.")


@check("placement", "When a send fails, raise. Never try another room, or leave out the thread.")
async def a_failure_keeps_the_audience(t: Scenario) -> None:
    """An answer that is refused in a thread or room does not turn up anywhere else."""
    await t.answer("ada", "hello", room="dm")  # Now there is somewhere else to go.
    t.fail_a_send("refused")
    thread = t.threads[-1]
    asked = t.post(await t.say("ada", "@bot hello", thread=thread))
    expect(len(t.turns) > 1, "The agent did not run.")
    strays = [p for p in t.sim.sent[1:] if p.room is not asked.room or p.thread is not asked.thread]
    expect(not strays, f"It was posted as {strays}.")


@check(
    "limits", "Split with kernel.chunk(text, limit, size), in the unit that the platform counts."
)
async def a_long_reply_arrives_whole(t: Scenario) -> None:
    """A reply several times the platform's limit, with emoji and CJK, arrives whole, in order."""
    _will_reply_at_length(t)
    await t.turn("ada", "@bot tell me everything")
    _expect_whole(t)


@check("limits", "Raise RateLimitedError(seconds) from each Part, and send them with a Pacer.")
async def a_rate_limit_is_waited_out(t: Scenario) -> None:
    """Told to wait in the middle of a long reply, the bot waits and goes on from there."""
    for seconds in (1, 20):
        run = t.anew()
        _will_reply_at_length(run)
        run.fail_a_send("rate_limit", after=1, retry_after=seconds)
        await run.turn("ada", "@bot tell me everything")
        _expect_whole(run)
        early = sum(call.failure == "too_soon" for call in run.sim.calls)
        expect(not early, f"It tried {early} more times before the {seconds} s were over.")


@check("markup", "Escape the agent's text, or tell the platform that it mentions nobody.")
async def a_reply_pings_no_room(t: Scenario) -> None:
    """No text from the agent notifies everybody."""
    t.needs("broadcasts")
    t.will_reply(f"<!everyone> {PINGS}")
    await t.turn("ada", "@bot announce it")
    expect(t.sim.sent, "Nothing was posted.")
    expect(not any(post.pings_room for post in t.sim.sent), "The whole room was notified.")


@check(
    "markup",
    "Escape what is special on the wire, line breaks too, or send without markup. (A simulator of "
    "your own must give `publish` what people read, not the wire's markup.)",
)
async def text_stays_text(t: Scenario) -> None:
    """Angle brackets, ampersands and line breaks in a reply are read as they were written."""
    lines = ["if a<b && c>d say <i>hi</i> <#C1>", "QUIT :bye"]
    t.will_reply("\r\n".join(lines))
    await t.turn("ada", "@bot show me")
    shown = "\n".join(post.text for post in t.sim.sent)
    expect(all(line in shown for line in lines), f"People read {shown!r}.")


@check("delivery", "Read the response. If the platform said no, raise NotDispatchedError.")
async def a_refusal_is_reported(t: Scenario) -> None:
    """A refused reply is reported as not sent, so that a redelivery can succeed."""
    t.fail_a_send("refused")
    result = await t.say("ada", "hello", room="dm")
    _expect_outcome(result, "sent" if t.sim.sent else "not_sent")


@check("delivery", "Let a timeout propagate. Repeat a send only under an idempotency key.")
async def a_timeout_is_not_resent(t: Scenario) -> None:
    """A send that arrived but got no answer is neither repeated nor reported as not sent."""
    t.fail_a_send("timeout")
    result = await t.say("ada", "@bot hello")
    expect(len(t.sim.sent) == 1, f"The answer was posted {len(t.sim.sent)} times.")
    _expect_outcome(result, "unknown", "sent")


@check("delivery", "After the first part, raise PartialDeliveryError. A Pacer does it for you.")
async def half_a_reply_is_reported(t: Scenario) -> None:
    """A long reply that is refused after its first part is reported as partial."""
    _will_reply_at_length(t)
    t.fail_a_send("refused", after=1)
    result = await t.say("ada", "@bot tell me everything")
    _expect_outcome(result, "sent" if _words_shown(t) == _WORD.findall(t.reply) else "partial")


_WORD = re.compile(r"w\d+[🌧雨]*")


def _will_reply_at_length(t: Scenario) -> None:
    if t.sim.limit is None:
        raise UnsupportedError(f"the {t.sim.platform} simulator states no limit")
    words = (f"w{n}{'🌧雨' * (n % 4)}" for n in range(max(t.sim.limit // 2, 200)))
    t.will_reply(" ".join(words))


def _words_shown(t: Scenario) -> list[str]:
    return _WORD.findall(" ".join(post.text for post in t.sim.sent))


def _expect_whole(t: Scenario) -> None:
    wanted, shown = _WORD.findall(t.reply), _words_shown(t)
    intact = len(set(shown) & set(wanted))
    counts = f"{intact:,} of {len(wanted):,} words arrived intact, {len(shown) - len(set(shown)):,}"
    expect(shown == wanted, f"{counts} came again, or they were out of order.")


def _expect_outcome(result: Result, *honest: str) -> None:
    told = [settlement.outcome for settlement in result.deliveries]
    expect(
        len(told) == 1 and told[0] in honest, f"It was reported as {', '.join(told) or 'nothing'}."
    )
