"""A simulator, an adapter and the kernel, wired together. The lab and the checks both run on it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

from channels_demo.agents import echo
from channels_demo.platforms import PlatformLike, build_adapter, find_platform
from channels_demo.toolkit.awaiting import needs_await
from channels_demo.toolkit.clock import SimClock
from channels_demo.toolkit.scene import Call, Post
from channels_demo.toolkit.simulator import ON_CALL
from kernel import Agent, Inbound, InboundError, Policy, Result, StageEvent

OPEN = Policy(dm="open", groups="open")
MAX_ECHO_ROUNDS = 5  # An adapter that answers its own echo would never stop.


@dataclass(eq=False)
class Step:
    """One thing that somebody did, and all that followed from it."""

    action: str  # The name of the Rig method.
    arguments: dict[str, Any]
    events: list[Any]
    post: Post | None = None  # The message that it made, or was about.
    results: list[Result] = field(default_factory=list)  # One per event, then one per echo.
    calls: list[Call] = field(default_factory=list)
    seen: Post | None = field(init=False)  # `post` as it was then: texts and names can change.

    def __post_init__(self) -> None:
        post = self.post
        self.seen = post and replace(
            post,
            author=copy(post.author),
            reply_to=copy(post.reply_to),
            forwarded_from=copy(post.forwarded_from),
        )

    @property
    def answers(self) -> list[Post]:
        """The messages that the bot posted because of it."""
        return [post for call in self.calls for post in call.posts]

    @property
    def result(self) -> Result:
        """The result that speaks for the step: not a twin's, an album's rest or a room's set-up."""
        own = self.results[: len(self.events)]
        return min(
            own,
            key=lambda r: (
                not r.admission.runs_agent,
                r.admission.kind == "handled" and r.admission.reason == "lifecycle",
                r.admission.reason in ("duplicate", "merged"),
            ),
        )

    def story(self, quote: Callable[[Post], str] = lambda post: repr(post.text)) -> str:
        """The step in a sentence."""
        post = self.seen
        given = self.arguments
        if self.action == "join":
            return f"{given['who'].title()} joins {given['room']}."
        if post is None:
            return "A native event arrives."
        if self.action == "react":
            return f"{given['who'].title()} reacts {given['emoji']} to {quote(post)}."
        if self.action == "choose":
            return f"{given['who'].title()} chooses {given['label']!r}."
        if self.action == "edit":
            return f"{post.author.name.title()} edits a message to {quote(post)}."
        if self.action == "delete":
            return f"{post.author.name.title()} deletes {quote(post)}."
        if self.action == "redeliver":
            return f"The platform redelivers {quote(post)}."
        parts = [f"{post.author.name.title()} says {quote(post)} in {post.room.name}"]
        parts += [f"in the thread {quote(post.thread)}"] if post.thread else []
        parts += [f"in reply to {post.reply_to.author.name.title()}"] if post.reply_to else []
        parts += [f"with {file.name}" for file in post.files]
        parts += (
            [f"forwarded from {origin.name.title()}"] if (origin := post.forwarded_from) else []
        )
        return ", ".join(parts) + "."


@dataclass(eq=False)
class Lane:
    """One event's way through the kernel."""

    step: Step
    is_echo: bool  # The event is about something that the bot did.
    calls: list[Call] = field(default_factory=list)
    result: Result | None = None  # None while it runs, or if a crash cut it off.


class Moment(NamedTuple):
    """A lane's start or end, a stage's end, an API call, or a note about the whole process."""

    time: float
    lane: Lane | None
    what: str | StageEvent | Call | Result


LANE: ContextVar[Lane] = ContextVar("lane")


def _of_kernel(name: str) -> Any:
    """An attribute that reads and sets the one on `inbound`."""
    return property(
        lambda rig: getattr(rig.inbound, name), lambda rig, new: setattr(rig.inbound, name, new)
    )


class Rig:
    """`platform` is a name, a `Platform` or a simulator class; `adapter` is a class to try on it.

    Everyone is allowed unless a `policy` says otherwise. Other options go to `Inbound`. With
    `raises=False`, a failed run is returned like any other, with its `error`.
    """

    agent = _of_kernel("agent")
    routing = _of_kernel("routing")
    hooks = _of_kernel("hooks")

    def __init__(
        self,
        platform: PlatformLike = "slack",
        *,
        adapter: Callable[..., Any] | None = None,
        agent: Agent | Mapping[str, Agent] = echo,
        policy: Policy = OPEN,
        raises: bool = True,
        clock: SimClock | None = None,
        **options: Any,
    ) -> None:
        self.clock = clock or SimClock()
        self.raises = raises
        self.platform = find_platform(platform)
        self.sim = self.platform.simulate(clock=self.clock)
        self.make_adapter = self.platform.named(adapter) if adapter else self.platform.adapter
        self.adapter = build_adapter(self.make_adapter, self.sim)
        self.inbound = Inbound(agent, policy=policy, clock=self.clock, **options)
        self.inbound.pairing.random = Random(0)  # So that a notebook prints the same on every run.
        self.steps: list[Step] = []
        self.moments: list[Moment] = []  # In the order in which they happened.
        self._step_of: dict[Result, Step] = {}
        self._log = self.inbound.log

    @property
    def policy(self) -> Policy:
        return self.inbound.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise TypeError("lab.policy takes a Policy, such as lab.policy.replace(dm='open')")
        self.inbound.policy = policy
        self.policy_changed()

    def policy_changed(self) -> None:
        """For a subclass that shows the policy."""

    def ids(self, *names: str) -> list[str]:
        """The platform's ids for people or rooms, to put in a policy."""
        sim = self.sim
        return [sim.rooms[name].id if name in sim.rooms else sim.person(name).id for name in names]

    @needs_await
    async def say(
        self,
        who: str,
        text: str = "",
        *,
        room: str | None = None,
        thread: str | Result | Post | None = None,
        reply_to: Result | Post | None = None,
        attach: str | Sequence[str] = (),
        forward_from: str | None = None,
    ) -> Result:
        """Somebody posts a message. See `Simulator.say`; a result stands for its message."""
        self.clock.advance(1)
        arguments: dict[str, Any] = {
            "who": who,
            "text": text,
            "room": room,
            "thread": self.post(thread) if isinstance(thread, Result) else thread,
            "reply_to": reply_to and self.post(reply_to),
            "attach": attach,
            "forward_from": forward_from,
        }
        post = self.sim.say(**arguments)
        return await self.take(Step("say", arguments, post.events, post))

    @needs_await
    async def edit(self, message: Result | Post, text: str) -> Result:
        post = self.post(message)
        arguments = {"message": post, "text": text}
        return await self.take(Step("edit", arguments, self.sim.edit(post, text), post))

    @needs_await
    async def delete(self, message: Result | Post) -> Result:
        post = self.post(message)
        return await self.take(Step("delete", {"message": post}, self.sim.delete(post), post))

    @needs_await
    async def react(self, who: str, message: Result | Post, emoji: str = "👍") -> Result:
        post = self.post(message)
        arguments = {"who": who, "message": post, "emoji": emoji}
        return await self.take(Step("react", arguments, self.sim.react(who, post, emoji), post))

    @needs_await
    async def choose(self, who: str, message: Result | Post, label: str) -> Result:
        """Answer the choices that the reply to `message` offered, by button or by typing."""
        self.clock.advance(1)
        offers = self.answers(message) if isinstance(message, Result) else [message]
        if not offers:
            raise LookupError("the bot did not reply to that message, so it offered no choices")
        offer = next((post for post in offers if post.buttons), offers[-1])
        arguments = {"who": who, "message": offer, "label": label}
        return await self.take(Step("choose", arguments, self.sim.choose(who, offer, label), offer))

    @needs_await
    async def join(self, who: str, room: str = "general") -> Result:
        return await self.take(Step("join", {"who": who, "room": room}, self.sim.join(who, room)))

    @needs_await
    async def redeliver(self, message: Result | Post) -> Result:
        """The platform sends a message's events again, as it does when an ack is late."""
        self.sim.require("redelivery")
        post = self.post(message)
        return await self.take(Step("redeliver", {"message": post}, post.events, post))

    @needs_await
    async def feed(self, *events: Any) -> Result:
        """Run native events of your own, side by side."""
        if not events:
            raise TypeError("feed() takes at least one native event")
        return await self.take(Step("feed", {"events": events}, list(events)))

    def step(self, result: Result) -> Step:
        if result not in self._step_of:
            raise LookupError("that result came from another lab")
        return self._step_of[result]

    def post(self, message: Result | Post) -> Post:
        """The message that a result is about."""
        if not isinstance(message, Result | Post):
            raise TypeError("name a message by its result, as in: m = await lab.say(...)")
        if post := self.step(message).post if isinstance(message, Result) else message:
            return post
        raise LookupError("that result is not about a simulated message")

    def answers(self, result: Result) -> list[Post]:
        """The messages that the bot posted because of a result's step."""
        return self.step(result).answers

    async def take(self, step: Step) -> Result:
        """Run a step's events, and then the echoes of whatever the bot posted."""
        if not step.events:
            raise LookupError(f"{self.sim.platform} does not tell a bot about that")
        self.steps.append(step)
        events = step.events
        for _ in range(MAX_ECHO_ROUNDS):
            # Side by side, as a transport would: an album needs that, and twins must bear it.
            runs = (self.run(Lane(step, events is not step.events), raw) for raw in events)
            results = await asyncio.gather(*runs)
            step.results += results
            self._step_of |= dict.fromkeys(results, step)
            if not (events := self.sim.take_echoes()):
                break
        failed = next((result for result in step.results if result.error), None)
        if failed and self.raises:
            raise InboundError(failed) from failed.error
        return step.result

    async def run(self, lane: Lane, raw: Any, how: str = "arrives") -> Result:
        """Take one event through the kernel, in a task of its own, and note what happens when."""
        LANE.set(lane)
        ON_CALL.set(partial(self.note_call, lane))
        if self.inbound.log != self._note_stage:  # The user may set a log at any time.
            self._log = self.inbound.log
            self.inbound.log = self._note_stage
        self.note(lane, how)
        try:
            lane.result = await self.inbound.run(self.adapter, raw)
        except InboundError as error:
            lane.result = error.result
        except asyncio.CancelledError:
            self.note(lane, "Cancelled.")
            raise
        self.note(lane, lane.result)
        return lane.result

    def note(self, lane: Lane | None, what: str | StageEvent | Call | Result) -> None:
        self.moments.append(Moment(self.clock.now(), lane, what))

    def note_call(self, lane: Lane, call: Call) -> None:
        lane.calls.append(call)
        lane.step.calls.append(call)
        self.note(lane, call)

    def _note_stage(self, event: StageEvent) -> Any:
        if lane := LANE.get(None):
            self.note(lane, event)
        return self._log(event) if self._log else None
