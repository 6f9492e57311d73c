"""The object that a notebook talks to."""

from collections.abc import Sequence
from typing import Any

from channels_demo.lab.base import BaseLab
from channels_demo.lab.keeping import Kept, keep
from channels_demo.lab.sweep import Sweep, sweep, two_parts
from channels_demo.lab.views.chat import transcript
from channels_demo.lab.views.look import Html, Shown, View
from channels_demo.lab.views.results import Results
from channels_demo.lab.widgets.grid import Grid
from channels_demo.lab.widgets.playground import Playground
from channels_demo.toolkit.awaiting import needs_await
from kernel import Agent


class Lab(BaseLab, Shown):
    """A simulator, an adapter, the kernel, an echo agent and a small cast.

    Give `adapter`, `agent` or `policy` to use your own; other options go to `Inbound`.
    """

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
        if not isinstance(self.watcher, Playground):
            self.watcher = Playground(self)
        return self.watcher

    @needs_await
    async def grid(
        self, senders: Sequence[str] = ("ada", "eve", "hal"), room: str = "general"
    ) -> Grid:
        """What the policy does with each sender, in each place, however they address the bot."""
        grid = Grid(self, [senders] if isinstance(senders, str) else senders, room)
        await grid.run()
        return grid

    @needs_await
    async def sweep(
        self, who: str = "ada", text: str = "@bot hello", *, agent: Agent = two_parts, **where: Any
    ) -> Sweep:
        """Fail each hook, store call and send, and the agent, in turn. Yours runs only if given."""
        return await sweep(self, agent, who, text, **where)

    def keep(self, test: str | None = None) -> Kept:
        """The conversation as a cell of asserts or, given a name, as a pytest function."""
        return keep(self, test)

    def html(self) -> Html:
        return self.chat().markup

    def text(self) -> str:
        return self.chat().plain
