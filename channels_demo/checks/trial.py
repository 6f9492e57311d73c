"""Plays a story, and keeps the record that the rules judge."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from channels_demo.checks import story
from channels_demo.checks.process import Process
from channels_demo.checks.story import CHOICES, Answer, Beat, Say
from channels_demo.checks.subject import Subject
from channels_demo.checks.texts import message_marks, write_answer
from channels_demo.rig import LANE, Lane, Step
from channels_demo.toolkit.scene import Call, File, Post
from kernel import Context, Media, Payload
from kernel.order import DEDUPE_SECONDS

PAUSE = 2.5  # Between the fragments of a stream, and before a slow answer.
QUIET = 5  # Between steps that do not overlap, so that no debounce joins them.


class AgentError(Exception):
    """The story has the agent fail."""


class Version(NamedTuple):
    text: str
    step: Step  # The one that wrote it.


@dataclass(eq=False)
class Said:
    """A person's message, or a choice, and all that came of it."""

    post: Post  # For a press, the message that has the button.
    answer: Answer
    step: Step
    offer: Said | None = None  # For a choice, the message whose answer offered it.
    versions: list[Version] = field(default_factory=list)
    deletion: Step | None = None
    turns: list[Turn] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)  # Those of its own events, redelivered too.

    @property
    def marks(self) -> set[str]:
        return {mark for version in self.versions for mark in message_marks(version.text)}

    @property
    def calls(self) -> list[Call]:
        return [call for lane in self.lanes for call in lane.calls]

    @property
    def posts(self) -> list[Post]:
        """What people can see of the bot's answer."""
        return [post for call in self.calls for post in call.posts if not post.deleted]


@dataclass(eq=False)
class Turn:
    """One run of the agent."""

    number: int
    lane: Lane
    context: Context
    time: float
    text: str = ""  # All that the agent meant to say.
    is_cut_off: bool = False


class Trial(Process):
    def __init__(self, subject: Subject, beats: Sequence[Beat]) -> None:
        is_durable = any(isinstance(beat, story.Restart) for beat in beats)
        super().__init__(subject.platform, subject.adapter, self._agent, is_durable)
        self.beats = beats
        self.can = subject.can
        self.messages: list[Said] = []  # In the order of the story's `Say` steps.
        self.said: dict[Step, Said] = {}  # By the steps that deliver it.
        self.turns: list[Turn] = []
        self.scenario: list[str] = []
        self.is_stuck = False

    async def play(self) -> None:
        for beat in self.beats:
            if beat.after is None and not await self.finish():
                break
            await self.clock.sleep(QUIET if beat.after is None else beat.after)
            if sentence := await self._act(beat):
                when = "" if beat.after is None else f"{beat.after:g} s later: "
                self.scenario.append(when + sentence)
        self.is_stuck = not await self.finish()

    async def run(self, lane: Lane, raw: Any, how: str = "arrives") -> Any:
        if not lane.is_echo and (said := self.said.get(lane.step)):
            said.lanes.append(lane)
        return await super().run(lane, raw, how)

    async def _act(self, beat: Beat) -> str | None:
        """Take one step, and tell it. One that has lost its sense, as by a deletion, is skipped."""
        match beat:
            case story.Fail():
                self.sim.fail(beat.how, after=beat.skip, sends=beat.sends)
                return beat.sentence
            case story.Restart():
                await self.restart(beat.down)
                return f"The process is killed, and starts again after {beat.down:,g} s."
            case Say():
                step = self._say(beat)
            case story.Join():
                given = {"who": beat.who, "room": "general"}
                step = Step("join", given, self.sim.join(beat.who))
            case _:
                found = self._act_on_message(beat)
                if found is None:
                    return None
                step = found
        self.begin(step)
        extra = beat.answer.sentence if isinstance(beat, Say) and beat.answer != Answer() else ""
        return f"{step.story(lambda post: repr(_brief(post.text)))} {extra}".strip()

    def _say(self, beat: Say) -> Step:
        where: dict[str, Any] = {"room": beat.room, "thread": beat.thread}
        number = beat.thread if isinstance(beat.thread, int) else beat.reply_to
        if number:
            anchor = self._anchor(number, beat.at_answer)
            where = {"room": anchor.room.name, "thread": anchor.thread and anchor}
            if beat.reply_to and not anchor.deleted:
                where = {"reply_to": anchor}
            elif "subthreads" in self.can and not anchor.deleted:
                where["thread"] = anchor
        room = (self.sim.limit or 2000) * 0.9 - len(beat.text)
        text = beat.text + "".join(f" w{n:04}" for n in range(int(min(room, 9000) / 6) * beat.long))
        post = self.sim.say(
            beat.who, text, attach=beat.attach, forward_from=beat.forward_from, **where
        )
        step = Step("say", {}, post.events, post)
        self.said[step] = Said(post, beat.answer, step, versions=[Version(text, step)])
        self.messages.append(self.said[step])
        return step

    def _act_on_message(self, beat: Any) -> Step | None:
        said = self._message(beat.message)
        post = said.post
        if isinstance(beat, story.Redeliver):
            if self.clock.now() - post.time >= DEDUPE_SECONDS:  # No platform tries for so long.
                return None
            step = Step("redeliver", {}, post.events, post)
            self.said[step] = said
            return step
        if isinstance(beat, story.Choose):
            return self._choose(beat, said)
        if post.deleted:
            return None
        if isinstance(beat, story.Edit):
            step = Step("edit", {}, self.sim.edit(post, beat.text), post)
            said.versions.append(Version(beat.text, step))
            return step
        if isinstance(beat, story.Delete):
            said.deletion = Step("delete", {}, self.sim.delete(post), post)
            return said.deletion
        post = self._anchor(beat.message, at_answer=True)
        return Step("react", {"who": beat.who, "emoji": "👍"}, self.sim.react(beat.who, post), post)

    def _choose(self, beat: story.Choose, asked: Said) -> Step | None:
        if not (asked.posts and asked.answer.choices):
            return None
        offer = next((post for post in asked.posts if post.buttons), asked.posts[-1])
        is_pressed = bool(offer.buttons)
        events = self.sim.choose(beat.who, offer, beat.label)
        post = offer if is_pressed else next(reversed(self.sim.posts.values()))
        step = Step("choose", {"who": beat.who, "label": beat.label}, events, post)
        self.said[step] = Said(post, Answer(), step, offer=asked)
        return step

    def _message(self, number: int) -> Said:
        if not 1 <= number <= len(self.messages):
            raise LookupError(f"there is no message {number} yet; they are numbered from 1")
        return self.messages[number - 1]

    def _anchor(self, number: int, at_answer: bool) -> Post:
        said = self._message(number)
        return said.posts[0] if at_answer and said.posts else said.post

    def _agent(self, context: Context) -> Any:
        lane = LANE.get()
        turn = Turn(len(self.turns) + 1, lane, context, self.clock.now())
        self.turns.append(turn)
        said = None if lane.is_echo else self.said.get(lane.step)
        if said is None:  # This breaks a rule already, and an answer could start a loop.
            return None
        answer = said.answer
        turn.is_cut_off = answer.how == "cut off" and not said.turns
        said.turns.append(turn)
        fragments = write_answer(answer, turn.number, self.sim.limit)
        turn.text = "".join(fragments)
        extras: dict[str, Any] = {"media": [_media(answer.file)] if answer.file else []}
        if answer.choices:
            extras["choices"] = CHOICES
        if answer.how == "at once":
            return Payload(text=turn.text, **extras)
        return self._take_time(answer, turn, fragments, extras)

    async def _take_time(
        self, answer: Answer, turn: Turn, fragments: list[str], extras: dict[str, Any]
    ) -> AsyncIterator[str | Payload]:
        await self.clock.sleep(PAUSE)
        if answer.is_streamed:
            for number, fragment in enumerate(fragments):
                if number == 3 and turn.is_cut_off:
                    raise AgentError("the model's connection was lost")
                yield fragment
                await self.clock.sleep(PAUSE)
            fragments = []
        elif answer.how == "in blocks":
            yield Payload(text=fragments.pop(0), kind="block")
            await self.clock.sleep(PAUSE)
        if fragments or answer.file or answer.choices:
            yield Payload(text="".join(fragments) or "Well?" * answer.choices, **extras)


def _brief(text: str) -> str:
    return text if len(text) < 100 else f"{text[:60]}… ({len(text):,} characters)"


def _media(name: str) -> Media:
    path = Path(_folder().name, name)
    if not path.exists():
        path.write_bytes(b"not much")
    url = f"https://files.example.com/{name}"
    return Media(path=str(path), name=name, url=url, content_type=File(name, "").content_type)


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="channel-kit-")
