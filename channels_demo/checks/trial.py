"""Plays a story, and keeps the record that the rules judge."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from channels_demo.checks import story
from channels_demo.checks.agent import speak
from channels_demo.checks.process import Process
from channels_demo.checks.record import Said, Turn, Version
from channels_demo.checks.story import Answer, Beat, Say, Wording
from channels_demo.checks.subject import Subject
from channels_demo.checks.texts import pad
from channels_demo.rig import LANE, Lane, Step
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Context
from kernel.order import DEDUPE_SECONDS

TOLD = 7  # Steps at each end of a long story.
QUIET = 5  # Between steps that do not overlap, so that no debounce joins them.
_NEWCOMERS = re.compile(r"@(guest\d+|bot_helper)")


class Trial(Process):
    def __init__(self, subject: Subject, beats: Sequence[Beat]) -> None:
        is_durable = any(isinstance(beat, story.Restart) for beat in beats)
        modes = [beat.reply_mode for beat in beats if isinstance(beat, story.Configure)]
        mode = {"reply_mode": modes[-1]} if modes else {}
        super().__init__(subject.platform, subject.adapter, self._agent, is_durable, **mode)
        self.beats = beats
        self.can = subject.can
        self.messages: list[Said] = []  # In the order of the story's `Say` steps.
        self.said: dict[Step, Said] = {}  # By the steps that deliver it.
        self.turns: list[Turn] = []
        self.scenario: list[str] = []
        self.is_stuck = False
        self._wording: Wording = lambda event: None

    @property
    def all_said(self) -> list[Said]:
        """The messages and the choices."""
        return list(dict.fromkeys(self.said.values()))

    async def play(self) -> None:
        for beat in self.beats:
            if beat.after is None and not await self.finish():
                break
            await self.clock.sleep(QUIET if beat.after is None else beat.after)
            if sentence := await self._act(beat):
                when = "" if beat.after is None else f"{beat.after:g} s later: "
                self.scenario.append(when + sentence)
        self.is_stuck = not await self.finish()
        if (more := len(self.scenario) - 2 * TOLD) > 1:
            self.scenario[TOLD:-TOLD] = [f"… and {more} more steps …"]

    async def run(self, lane: Lane, raw: Any, how: str = "arrives") -> Any:
        if not lane.is_echo and (said := self.said.get(lane.step)):
            said.lanes.append(lane)
        return await super().run(lane, raw, how)

    async def _act(self, beat: Beat) -> str | None:
        """Take one step, and tell it. One that has lost its sense, as by a deletion, is skipped."""
        match beat:
            case story.Fail():
                self.sim.fail(beat.how, after=beat.skip, sends=beat.sends, times=beat.times)
                return beat.sentence
            case story.Restart():
                await self.restart(beat.down)
                return f"The process is killed, and starts again after {beat.down:,g} s."
            case story.Configure():
                return f"The adapter's reply_mode is {beat.reply_mode!r}."
            case story.Reword():
                self._wording = beat.wording
                return f"From here on: {beat.wording.__doc__}"
            case story.Notice():
                self.begin(Step("feed", {}, beat.make(self.sim, self._message(beat.message).post)))
                return f"This happens to message {beat.message}: {beat.make.__doc__}"
            case story.DeleteDraft():
                return self._delete_draft(self._message(beat.message))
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
        if isinstance(beat, Say) and not beat.heard:
            extra = "The bot is not told."
        return f"{step.story(lambda post: repr(_brief(post.text)))} {extra}".strip()

    def _say(self, beat: Say) -> Step:
        text = pad(self._introduce(beat.text), beat.length * min(self.sim.limit or 2000, 9000))
        say = partial(
            self.sim.say, beat.who, text, attach=beat.attach, forward_from=beat.forward_from
        )
        number = beat.thread if isinstance(beat.thread, int) else beat.reply_to
        if number:
            anchor = self._anchor(number, beat.at_answer)
            beside = partial(say, room=anchor.room.name, thread=anchor.thread and anchor)
            try:
                if beat.reply_to:
                    post = say(reply_to=anchor)
                else:
                    post = beside() if anchor.deleted else say(thread=anchor)
            except UnsupportedError:  # Not every room has threads.
                post = beside()
        else:
            post = say(room=beat.room, thread=cast(str | None, beat.thread))
        for event in post.events:
            self._wording(event)
        step = Step("say", {}, post.events if beat.heard else [], post)
        said = Said(post, beat.answer, step, versions=[Version(text, step)], is_heard=beat.heard)
        self.said[step] = said
        self.messages.append(said)
        return step

    def _introduce(self, text: str) -> str:
        for name in _NEWCOMERS.findall(text):
            if name not in self.sim.people:
                self.sim.add_person(name, name)
        return text

    def _delete_draft(self, said: Said) -> str | None:
        is_growing = said.turns and said.turns[-1].is_speaking and said.answer.is_streamed
        if not (is_growing and said.posts) or said.answer.filler:
            return None
        said.lost_its_draft = True
        draft = said.posts[-1]
        if "deletions" in self.can:
            self.begin(Step("delete", {}, self.sim.delete(draft), draft))
        draft.deleted = True
        return "A moderator deletes the bot's draft."

    def _act_on_message(self, beat: Any) -> Step | None:
        said = self._message(beat.message)
        post = said.post
        if isinstance(beat, story.Redeliver):
            is_late = self.clock.now() - post.time >= DEDUPE_SECONDS  # No platform tries so long.
            if is_late or not said.is_heard:
                return None
            step = Step("redeliver", {}, post.events, post)
            self.said[step] = said
            return step
        if isinstance(beat, story.Choose):
            return self._choose(beat, said)
        if post.deleted:
            return None
        if isinstance(beat, story.Edit):
            step = Step("edit", {}, self.sim.edit(post, self._introduce(beat.text)), post)
            said.versions.append(Version(beat.text, step))
            return step
        if isinstance(beat, story.Delete):
            said.deletion = Step("delete", {}, self.sim.delete(post), post)
            return said.deletion
        post = self._anchor(beat.message, at_answer=True)
        return Step("react", {"who": beat.who, "emoji": "👍"}, self.sim.react(beat.who, post), post)

    def _choose(self, beat: story.Choose, asked: Said) -> Step | None:
        offers = [each for each in self.messages if each.answer.choices and each.posts]
        # With a second offer, a typed answer could be for either.
        if asked not in offers or (len(offers) > 1 and not any(p.buttons for p in asked.posts)):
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
        turn.is_cut_off = said.answer.how == "cut off" and not said.turns
        said.turns.append(turn)
        return speak(said.answer, turn, self.sim.limit)


def _brief(text: str) -> str:
    return text if len(text) < 100 else f"{text[:60]}… ({len(text):,} characters)"
