"""The object that a notebook talks to."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from channels_demo.lab import policies
from channels_demo.lab.chat import transcript
from channels_demo.lab.grid import Grid
from channels_demo.lab.keeping import Kept, keep
from channels_demo.lab.look import Html, Shown, View
from channels_demo.lab.playground import Playground
from channels_demo.lab.results import Results
from channels_demo.lab.sweep import Sweep, sweep, two_parts
from channels_demo.rig import Rig, Step
from channels_demo.toolkit.simulator import Simulator
from kernel import Agent, Result


class Lab(Rig, Shown):
    """A simulator, an adapter, the kernel, an echo agent and a small cast.

    Give `adapter`, `agent` or `policy` to use your own; other options go to `Inbound`.
    """

    def __init__(self, platform: str | type[Simulator] = "slack", **options: Any) -> None:
        super().__init__(platform, **options)
        self.watcher: Playground | None = None
        self.pauses: dict[Step, float] = {}  # Seconds that somebody let pass before a step.
        self._quiet_since = self.clock.now()

    @property
    def results(self) -> Results:
        """One result for each thing that somebody did. `lab.step(result)` has twins and echoes."""
        steps = {step.result: step for step in self.steps if step.results}
        return Results(steps, steps=steps)

    def chat(self) -> View:
        """The conversation so far, with each message's admission."""
        return transcript(self.steps)

    def playground(self) -> Playground:
        """A chat to type in, with an inspector and policy controls. Cells show up in it too."""
        self.watcher = self.watcher or Playground(self)
        return self.watcher

    async def grid(
        self, senders: Sequence[str] = ("ada", "eve", "hal"), room: str = "general"
    ) -> Grid:
        """What the policy does with each sender, in each place, however they address the bot."""
        grid = Grid(self, [senders] if isinstance(senders, str) else senders, room)
        await grid.fill(self.policy)
        return grid

    async def sweep(
        self, who: str = "ada", text: str = "@bot hello", *, agent: Agent = two_parts, **where: Any
    ) -> Sweep:
        """Fail each hook, store call and send, and the agent, in turn. Yours runs only if given."""
        return await sweep(self, agent, who, text, **where)

    def keep(self, test: str | None = None) -> Kept:
        """The conversation as a cell of asserts or, given a name, as a pytest function."""
        return keep(self, test)

    def twin(self, platform: str | None = None, **options: Any) -> Lab:
        """A lab with the same parts, cast and settings, and no past. Failures do not raise."""
        inbound = self.inbound
        same = {name: getattr(inbound, name) for name in ("agent", "routing", "hooks", "record")}
        same |= {"adapter": None if platform else self.make_adapter, "policy": self.policy}
        twin = Lab(platform or type(self.sim), **same | options, raises=False)
        for name, person in self.sim.people.items():
            if name not in twin.sim.people:
                twin.sim.add_person(name, person.display_name, is_bot=person.is_bot)
        for name, room in self.sim.rooms.items():  # DMs too, since ids go by the order of rooms.
            if name not in twin.sim.rooms:
                twin.sim.add_room(name, room.partner and twin.sim.people.get(room.partner.name))
        if platform:
            twin.policy = policies.translate(self.policy, self.sim, twin.sim)
        return twin

    def policy_changed(self) -> None:
        if self.watcher:
            self.watcher.show_policy()

    async def take(self, step: Step) -> Result:
        # Saying something takes a second by itself.
        if (pause := self.clock.now() - self._quiet_since - (step.action == "say")) > 0:
            self.pauses[step] = pause
        finished = asyncio.Event()
        if self.watcher and step.events:
            self.watcher.start(partial(self.watcher.follow, self, len(self.steps), finished))
        try:
            self._quiet_since = self.clock.now()
            return await super().take(step)
        finally:
            self._quiet_since = self.clock.now()
            finished.set()

    def html(self) -> Html:
        return self.chat().markup

    def text(self) -> str:
        return self.chat().plain
