"""What a check is, and the rig that it runs on."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from channels_demo.checks.process import PATIENCE
from channels_demo.checks.rules import judge
from channels_demo.checks.rules.errors import STUCK
from channels_demo.checks.rules.rule import Fault
from channels_demo.checks.story import Beat
from channels_demo.checks.subject import Subject
from channels_demo.checks.trial import Trial
from channels_demo.checks.virtual_time import LoopClock
from channels_demo.rig import Rig, Step
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import Failure, UnsupportedError
from kernel import Context, Result


class ExpectationError(Exception):
    """The adapter did not do as a check expected. A fault without a fix is yet to be diagnosed."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.happened)
        self.fault = fault


class Scenario(Rig):
    """A fresh rig whose agent notes each turn and answers with `reply`."""

    def __init__(self, subject: Subject) -> None:
        options: dict[str, Any] = {"agent": self._agent, "clock": LoopClock(), "raises": False}
        super().__init__(subject.platform, adapter=subject.adapter, **options)
        self.subject = subject
        self.can = subject.can
        self.threads = [None, "launch"] if "threads" in self.can else [None]
        self.reply = "Noted."
        self.turns: list[Context] = []
        self.scenario: list[str] = []
        self.sends_may_fail = False
        self.trial: Trial | None = None  # The story that was played last, if no step came after.
        self.latest = self  # The rig that a failure happened on.

    def anew(self) -> "Scenario":
        """A rig on which nothing has happened yet, for the check to go on with."""
        self.latest = Scenario(self.subject)
        return self.latest

    def needs(self, *abilities: str) -> None:
        for ability in abilities:
            if ability in self.subject.without:
                raise UnsupportedError(f"the adapter does without {ability}")
            if ability not in self.can:
                raise UnsupportedError(f"the {self.sim.platform} simulator has no {ability}")

    @contextmanager
    def optional(self, ability: str) -> Iterator[None]:
        """An adapter may lack this, unless it inherits it from a packaged one."""
        self.needs(ability)
        try:
            yield
        except ExpectationError:
            if self.subject.is_packaged:
                raise
            raise UnsupportedError(f"the adapter does not handle {ability}") from None

    def needs_hook(self, name: str) -> None:
        if not getattr(self.adapter, name, None):
            raise UnsupportedError(f"the adapter has no {name} hook")

    async def play(self, *story: Beat) -> Trial:
        """Play a story on a rig of its own. It must break no rule."""
        trial = self.trial = Trial(self.subject, story)
        await trial.play()
        if broken := judge(trial):
            raise ExpectationError(broken[1])
        return trial

    def _agent(self, context: Context) -> str:
        self.turns.append(context)
        return self.reply

    def fail_a_send(self, how: Failure, after: int = 0, retry_after: float = 1) -> None:
        self.sim.fail(how, after=after, retry_after=retry_after)
        self.sends_may_fail = True
        self.scenario.append(f"Send {after + 1} is set to fail: {how.replace('_', ' ')}.")

    def will_reply(self, text: str) -> None:
        self.reply = text
        shown = repr(text) if len(text) < 200 else f"{len(text):,} characters"
        self.scenario.append(f"The agent will answer with {shown}.")

    async def say(self, who: str, text: str = "", **where: Any) -> Result:
        uses = {"thread": "threads", "reply_to": "replies", "attach": "files"}
        self.needs(*(ability for key, ability in uses.items() if where.get(key)))
        return await super().say(who, text, **where)

    def may_fail(self, result: Result) -> bool:
        return self.sends_may_fail and result.stage == "dispatch"

    async def take(self, step: Step) -> Result:
        self.trial = None
        self.scenario.append(step.story())
        try:
            result = await asyncio.wait_for(super().take(step), PATIENCE)
        except TimeoutError:
            raise ExpectationError(STUCK) from None
        for each in step.results:
            expect(not each.error or self.may_fail(each), each.summary)
        return result

    async def turn(self, who: str, text: str = "", **where: Any) -> Context:
        """Say something that must start exactly one turn."""
        before = len(self.turns)
        await self.say(who, text, **where)
        self.expect_turns(before + 1, since=before)
        return self.turns[-1]

    async def no_turn(self, action: Awaitable[Result]) -> None:
        """Do something that must start none."""
        before = len(self.turns)
        try:
            await action
        finally:  # A turn that should not have started matters more than how it ended.
            self.expect_turns(before, since=before)

    async def answer(self, who: str, text: str, **where: Any) -> Post:
        """Say something that must get exactly one message back."""
        before = len(self.sim.sent)
        await self.turn(who, text, **where)
        posts = self.sim.sent[before:]
        expect(len(posts) == 1, f"The bot posted {len(posts)} messages.")
        return posts[0]

    def expect_turns(self, total: int, since: int = 0) -> None:
        ran = len(self.turns) - since
        times = {0: "did not run", 1: "ran"}.get(ran, f"ran {ran} times")
        expect(len(self.turns) == total, f"The agent {times}.")


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise ExpectationError(Fault(otherwise, ""))


class Check(NamedTuple):
    """A scenario. Its docstring says what is expected, and `fix` what usually mends a failure."""

    run: Callable[[Scenario], Awaitable[None]]
    topic: str
    fix: str

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def expected(self) -> str:
        return self.run.__doc__ or ""


def check(topic: str, fix: str = "") -> Callable[[Callable[[Scenario], Awaitable[None]]], Check]:
    return lambda run: Check(run, topic, fix)
