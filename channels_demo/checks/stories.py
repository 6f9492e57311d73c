"""Makes up stories from whatever a simulator can do.

Each choice lists its plainest value first, which is what Hypothesis shrinks towards. A draw is one
of a few values, never a free number or text, so a seed makes the same stories in any program.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS

from channels_demo.checks import story
from channels_demo.checks.story import CHOICES, Answer, Beat, Say, ways_to_fail
from channels_demo.checks.texts import FILLERS, ODD_ANSWERS, ODD_MESSAGES

# Under its own name, Hypothesis spends most examples on copies of a step that it has just tried.
# Under another, it draws each afresh, and a hunt meets four times as many different messages.
BACKEND = "channel-kit"
AVAILABLE_PROVIDERS[BACKEND] = AVAILABLE_PROVIDERS["hypothesis"]

MAX_STEPS = 14
# Most are odd multiples of 0.05, which is while a call or its answer is on the way.
_OVERLAPS = (0, 0.05, 0.15, 0.25, 0.35, 0.55, 1.25, 2.55, 2.65, 2.85, 3.05, 5.15, 5.35, 7.75, 12.95)
_FILES = (("radar.png",), ("plan.pdf",), ("notes.txt",), ("song.mp3",), ("clip.mp4",))
_ALBUMS = (("a.png", "b.png", "c.png"), ("a.pdf", "b.pdf"))
# How often each kind of step is drawn, and what it needs.
_KINDS: dict[type, tuple[int, str]] = {
    Say: (14, "talk"),
    story.Edit: (3, "edits"),
    story.Delete: (1, "deletions"),
    story.DeleteDraft: (1, "answers"),
    story.Redeliver: (1, "redelivery"),
    story.React: (1, "reactions"),
    story.Join: (1, "joins"),
    story.Choose: (2, "choices"),
    story.Restart: (2, "restarts"),
    story.Fail: (4, "failures"),
}
# A story that does without some things goes deeper into the others.
_LEFT_OUT: tuple[set[str], ...] = (
    set(),
    {"answers", "choices", "uploads", "failures", "rooms", "reactions", "joins"},
    {"edits", "deletions", "files", "forwards", "replies", "bots", "reactions", "joins", "chatter"},
)


def stories(can: Set[str]) -> st.SearchStrategy[list[Beat]]:
    """Steps are drawn alone and then joined, so that Hypothesis can drop any one of them."""
    everything = {*can, "talk", "answers", "rooms", "chatter"}
    themes = [_steps(everything - left_out) for left_out in _LEFT_OUT]
    drawn = [st.lists(steps, min_size=5, max_size=MAX_STEPS) for steps in themes]
    return st.one_of(drawn).map(_join)


def _rarely(plain: Any, *others: Any, odds: int = 2) -> st.SearchStrategy[Any]:
    """The plain value is `odds` times as likely as all the others together."""
    return st.sampled_from([plain] * (odds * len(others) or 1) + list(others))


def _steps(can: Set[str]) -> st.SearchStrategy[Beat]:
    def offered(feature: str, *values: Any) -> list[Any]:
        return list(values) if feature in can else []

    after = _rarely(None, *_OVERLAPS, odds=1)
    people = st.sampled_from(["ada", "bob"])
    back = st.sampled_from([1, 1, 2, 3])  # How many messages ago.
    fits = [text for text in ODD_MESSAGES if "lines" in can or "\n" not in text]
    odd = _rarely("", *fits, *offered("broadcasts", "@everyone look"), odds=1)
    files = offered("files", *_FILES, *offered("albums", *_ALBUMS))
    files = [each for each in files if "captions" in can or each[0].endswith(".png")]
    manners = ["streamed"] * 2 + ["hastily", "slowly", "in blocks", "without words", "cut off"] * 2
    shapes = ["@bot {}"] * 3 + offered("chatter", "{}", "{}", "{}", *offered("code", "`@bot` {}"))
    answers = st.builds(
        Answer,
        how=st.sampled_from(
            ["at once"] * 4 + ["streamed"] + offered("answers", *manners, "dripping")
        ),
        odd=_rarely("", *offered("answers", *ODD_ANSWERS), odds=1),
        filler=_rarely("", *offered("answers", *FILLERS), odds=7),
        file=_rarely("", *offered("uploads", "chart.png", "report.pdf"), odds=6),
        choices=_rarely(False, *offered("choices", True), odds=6),
    )
    say = st.builds(
        Say,
        who=_rarely("ada", "bob", "bob", "bob", "eve", *offered("bots", "hal"), odds=1),
        text=st.tuples(st.sampled_from([*shapes, "{} @bot", ""]), odd),
        room=st.sampled_from(["general"] * 4 + ["dm"] + offered("rooms", "dm", "random")),
        thread=_rarely(None, *offered("threads", "launch", "lunch", 1, 1, 2), odds=1),
        reply_to=_rarely(None, *offered("replies", 1, 1, 2), odds=2),
        at_answer=st.booleans(),
        attach=_rarely((), *files, odds=4),
        forward_from=_rarely(None, *offered("forwards", "eve"), odds=9),
        length=_rarely(0, *offered("lines", 0.9), *offered("pastes", 1.5), odds=20),
        heard=_rarely(True, *offered("chatter", False), odds=9),
        answer=answers,
        after=after,
    )
    others: dict[type | None, st.SearchStrategy[Any]] = {
        story.Edit: st.builds(story.Edit, back, odd, after=after),
        story.Delete: st.builds(story.Delete, back, after=after),
        story.DeleteDraft: st.builds(story.DeleteDraft, st.just(1), after=st.just(5.15)),
        story.Redeliver: st.builds(story.Redeliver, back, after=after),
        story.React: st.builds(story.React, people, back, after=after),
        story.Join: st.builds(story.Join, st.just("eve"), after=after),
        story.Choose: st.builds(story.Choose, people, st.just(1), st.sampled_from(CHOICES)),
        story.Restart: st.builds(story.Restart, _rarely(1, 7200, 172_800), after=after),
        story.Fail: st.builds(
            story.Fail,
            st.sampled_from(ways_to_fail(can)),
            skip=st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4]),
            sends=_rarely(True, False, odds=3),
            times=_rarely(1, 2, 9, odds=3),
        ),
    }
    possible = [kind for kind, (odds, need) in _KINDS.items() if need in can for _ in range(odds)]
    # The plainest step is none at all, which is how Hypothesis takes one out of the middle.
    others[None] = st.none()
    return st.sampled_from([None, *possible]).flatmap(lambda kind: others.get(kind, say))


def _join(drawn: list[Any]) -> list[Beat]:
    """Give each message its mark, turn "so many ago" into numbers, and drop what makes no sense."""
    beats: list[Beat] = []
    says: list[Say] = []
    for beat in filter(None, drawn):
        if isinstance(beat, Say):
            beat = _settle(beat, says)
            says.append(beat)
        elif hasattr(beat, "message"):
            if not says:
                continue
            number = max(len(says) + 1 - beat.message, 1)
            if isinstance(beat, story.Choose):  # It is for the last offer, if there is one.
                number = max((n for n, say in enumerate(says, 1) if say.answer.choices), default=1)
            about = says[number - 1]
            beat = replace(beat, message=number)
            if hasattr(beat, "who") and about.room == "dm":
                beat = replace(beat, who=about.who)
            if isinstance(beat, story.Choose) and not about.answer.choices:
                continue
            if isinstance(beat, story.Edit):
                if about.forward_from or about.length > 1 or not about.text:
                    continue
                mention = "@bot " * ("@bot " in f"{about.text} ")
                beat = replace(beat, text=f"{mention}E{len(beats) + 1} {beat.text}".strip())
        beats.append(beat if beats else replace(beat, after=None))
    return beats


def _settle(say: Any, earlier: list[Say]) -> Any:
    shape, odd = say.text
    if say.forward_from:
        say = replace(say, thread=None, reply_to=None, attach=())
        shape = "{}" if say.room == "dm" else shape
    shape = shape or "@bot {}" * (not say.attach)
    text = shape.format(f"M{len(earlier) + 1} {odd}".strip())
    may_be_long = text and not (say.attach or say.forward_from)
    say = replace(say, text=text, length=say.length if may_be_long else 0)

    back = say.reply_to or (say.thread if isinstance(say.thread, int) else None)
    if back and earlier:
        number = max(len(earlier) + 1 - back, 1)
        anchor = earlier[number - 1]
        link = {"reply_to": number, "thread": None} if say.reply_to else {"thread": number}
        say = replace(say, room=anchor.room, **link)
        say = replace(say, who=anchor.who) if anchor.room == "dm" else say
    else:
        name = say.thread if isinstance(say.thread, str) and say.room == "general" else None
        say = replace(say, thread=name, reply_to=None, at_answer=False)
    if not say.heard:  # What a DM is may come with its first message.
        say = replace(say, answer=Answer(), heard=say.room == "dm")
    # Not every platform can mark a file as a bot's.
    return replace(say, who="ada") if say.who == "hal" and (say.room == "dm" or say.attach) else say
