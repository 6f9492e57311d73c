"""Checks of what people are shown. They play stories, which the hunt's rules judge."""

import asyncio
from dataclasses import replace
from itertools import product

from channels_demo.checks.scenario import Scenario, check, expect
from channels_demo.checks.story import (
    CHOICES,
    LONG,
    SLOW,
    STREAM,
    Answer,
    Choose,
    DeleteDraft,
    Fail,
    Say,
)
from channels_demo.checks.texts import FILLERS, ODD_ANSWERS, PINGS
from kernel import Context

_NEARLY_FULL = (0.4, 0.8, 0.95)


@check("writing")
async def answers_are_read_as_written(t: Scenario) -> None:
    """Code, links, signs and any script survive, in each part of a long answer, in its thread."""
    answers = [Answer(odd=odd) for odd in ODD_ANSWERS] + [Answer("in blocks", odd=PINGS)]
    answers.append(Answer(odd=" ".join(f"**b{n}** *i{n}*" for n in range(60))))
    for answer in answers + [Answer(odd=PINGS, filler=filler) for filler in FILLERS]:
        await t.play(Say("ada", "@bot M1", thread=t.threads[-1], answer=answer))


@check("writing")
async def a_file_is_sent_or_refused(t: Scenario) -> None:
    """The agent's file arrives once, where the question was, or the adapter says that it cannot."""
    t.needs("uploads")
    answers = (
        Answer(file="chart.png", odd=PINGS),
        Answer("without words", file="a.pdf b.pdf big.png"),
    )
    for answer, thread in product([*answers, Answer(file="a.pdf", filler="rain ")], t.threads):
        await t.play(Say("ada", "@bot M1", thread=thread, answer=answer))


@check("writing", "Put info.buttons on the last part, and take them away in show_choice.")
async def choices_are_offered_and_counted(t: Scenario) -> None:
    """The person who was asked can choose, once. A bystander cannot."""
    t.needs("choices")
    for thread in t.threads:
        ask = Say("ada", "@bot M1", thread=thread, answer=Answer(choices=True, odd=PINGS))
        offer = (await t.play(ask)).sim.sent[-1]
        expect(offer.buttons or not getattr(t.adapter, "has_buttons", False), "No buttons came.")
        await t.play(ask, Choose("ada", 1), replace(ask, text="@bot M2"), Choose("ada", 2))
        await t.play(replace(ask, answer=replace(LONG, choices=True)), Choose("ada", 1))
        await t.play(ask, Choose("bob", 1), Choose("ada", 1))
        chosen = await t.play(ask, Choose("bob", 1), Choose("ada", 1, CHOICES[1]), Choose("ada", 1))
        offer = chosen.messages[0].posts[-1]
        is_shown = "✓" in offer.text and not offer.buttons
        expect(is_shown or not hasattr(t.adapter, "show_choice"), f"It still reads {offer.text!r}.")
    for length in _NEARLY_FULL:  # A message with buttons may have a lower limit.
        answer = replace(LONG, choices=True, length=length)
        await t.play(Say("ada", "M1", room="dm", answer=answer), Choose("ada", 1))


@check(
    "streaming",
    "In preview, post a draft and return its id; edit it when info.preview_id is set. "
    "Skip it while the pacer waits.",
)
async def a_draft_becomes_the_answer(t: Scenario) -> None:
    """A stream is shown as it grows, in its thread and escaped, and the answer takes its place."""
    t.needs_hook("preview")
    answers = [Answer("streamed", odd=odd) for odd in ODD_ANSWERS]
    for answer in answers + [Answer("streamed", odd=PINGS, filler=each) for each in FILLERS[1:4]]:
        await t.play(Say("ada", "@bot M1", thread=t.threads[-1], answer=answer))
    for length in _NEARLY_FULL:  # An edit may have a lower limit.
        answer = replace(LONG, how="hastily", length=length)
        await t.play(Say("ada", "M1", room="dm", answer=answer))
    dripping = Say("ada", "M1", room="dm", answer=Answer("dripping"))
    expect((await t.play(dripping)).sim.sent[0].edits > 2, "The draft did not grow.")
    if "refusals" in t.can:
        calls = (await t.play(Fail("rate_limit", skip=1), dripping)).sim.calls
        is_early = any(call.failure == "too_soon" for call in calls)
        expect(not is_early, "Told to wait, it went on with its drafts.")
    for after in (3.5, 9.5, 11.5):
        await t.play(Say("ada", "M1", room="dm", answer=STREAM), DeleteDraft(1, after=after))
    said = (await t.play(Say("ada", "M1", room="dm", answer=STREAM))).messages[0]
    expect(said.posts[0].time < said.turns[0].time + 10, "Nothing was shown until the end.")


@check(
    "streaming",
    "In typing, make the platform's call for info.reply, and heed `on`. "
    "Keep typing_interval shorter than the platform shows it.",
)
async def typing_shows_while_it_works(t: Scenario) -> None:
    """A slow agent is shown typing where it was asked, and no longer when it has fallen silent."""
    t.needs("typing")
    t.needs_hook("typing")
    for answer in (SLOW, Answer("without words")):
        trial = await t.play(Say("ada", "@bot M1", thread=t.threads[-1], answer=answer))
        calls = trial.sim.calls
        times = [call.time for call in calls if any(e.kind == "typing" for e in call.effects)]
        expect(times, "Nobody saw it typing.")
        expect(times[-1] < trial.turns[0].time + 2.4, "It began to type again when it was done.")
    unseen = []

    async def think(context: Context) -> None:
        for second in range(1, 100):
            await asyncio.sleep(1)
            if max(t.sim.typing_until.values(), default=0) < t.clock.now():
                unseen.append(second)

    t.inbound.agent = think
    await t.say("ada", "@bot take your time", thread=t.threads[-1])
    expect(len(unseen) < 20, f"In {len(unseen)} of 99 seconds, it was not shown typing.")
