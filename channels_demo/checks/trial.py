"""What a check is, and the rig that it runs on."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from channels_demo.rig import Rig, Step
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import Failure, Simulator
from kernel import Context, Result


class ExpectationError(Exception):
    """The adapter did something else than a check expected. The message says what."""


class Trial(Rig):
    """A fresh rig whose agent notes each turn and answers with `reply`."""

    def __init__(self, platform: str | type[Simulator], adapter: Callable[..., Any]) -> None:
        super().__init__(platform, adapter=adapter, agent=self._agent, raises=False)
        self.reply = "Noted."
        self.turns: list[Context] = []
        self.scenario: list[str] = []
        self.sends_may_fail = False

    def _agent(self, context: Context) -> str:
        self.turns.append(context)
        return self.reply

    def fail_a_send(self, how: Failure, after: int = 0) -> None:
        self.sim.fail(how, after=after, retry_after=1)
        self.sends_may_fail = True
        self.scenario.append(f"Send {after + 1} is set to fail: {how.replace('_', ' ')}.")

    def will_reply(self, text: str) -> None:
        self.reply = text
        shown = repr(text) if len(text) < 200 else f"{len(text):,} characters"
        self.scenario.append(f"The agent will answer with {shown}.")

    async def take(self, step: Step) -> Result:
        self.scenario.append(step.story())
        result = await super().take(step)
        for each in step.results:
            if each.error and not (self.sends_may_fail and each.stage == "dispatch"):
                raise ExpectationError(each.summary)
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
        raise ExpectationError(otherwise)


class Check(NamedTuple):
    """A scenario. Its docstring says what is expected, and `fix` what usually mends a failure."""

    run: Callable[[Trial], Awaitable[None]]
    topic: str
    fix: str

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def expected(self) -> str:
        return self.run.__doc__ or ""


def check(topic: str, fix: str) -> Callable[[Callable[[Trial], Awaitable[None]]], Check]:
    return lambda run: Check(run, topic, fix)
