"""A chat to type in, linked to the inspector and to the policy."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import ipywidgets as w

from channels_demo.lab.base import BaseLab, translate
from channels_demo.lab.keeping import keep
from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html
from channels_demo.lab.widgets.controls import PolicyControls
from channels_demo.lab.widgets.inspection import Detail
from channels_demo.lab.widgets.memory import Memory
from channels_demo.lab.widgets.widget import Feed, Interactive, box, button, reveal, styled, write
from channels_demo.platforms import PLATFORMS
from channels_demo.rig import Step
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import Simulator
from kernel import InboundError, Policy

FRAME_SECONDS = 0.1
SELECTED = "› selected"  # The thread that the selected message is in, or starts.


class Playground(Interactive):
    """`lab` is the one on show. Each other platform gets a lab of its own, with the same agent."""

    def __init__(self, lab: BaseLab) -> None:
        super().__init__()
        self.lab, self.labs, self.memory = lab, {lab.sim.platform: lab}, Memory(lab)
        self._sending = 0
        self._idle_pace = lab.clock.pace
        self.controls = PolicyControls(self, self.set_policy)
        self.detail = Detail(self, self._try)
        hint = "Say something below, with and without @bot."
        self.feed = Feed(self, lab.steps, chat.exchange, self._inspect, hint)
        self.remembered, self.kept = styled(w.HTML(), "pad", "foot"), w.HTML()

        options = dict.fromkeys([lab.sim.platform, *PLATFORMS])
        self.platform = w.Dropdown(options=list(options), tooltip="Platform")
        self.person, self.room = w.Dropdown(tooltip="Person"), w.Dropdown(tooltip="Room")
        self.thread = w.Dropdown(tooltip="Thread")
        self.platform.observe(self.callback(self._switch), "value")
        self.message = w.Text(placeholder="@bot will it rain on Friday?")
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            # The suggested replacement also fires when the field loses focus.
            self.message.on_submit(self.callback(self.send))
        self.attach = w.ToggleButton(description="📎 Image", tooltip="Attach an image")
        self.reply = w.ToggleButton(description="↩ Reply", tooltip="Reply to the selected exchange")
        self.buttons = {
            "send": styled(button("Send", self.callback(self.send)), "primary"),
            "react": button("👍 React", self.callback(self.react), "React to the selected message"),
            "redeliver": button("⟳ Redeliver", self.callback(self.redeliver), "Deliver it again"),
            "keep": button("Keep as a test", self.callback(self.keep), "Show or hide its code"),
        }
        send, *others, keep = self.buttons.values()
        self.controls.widget.children = [
            styled(self.platform, "title"),
            *self.controls.widget.children,
            styled(keep, "small"),
        ]
        composer = box(
            "column foot fixed pad",
            box("wrap tight", self.person, self.room, self.thread),
            box("wrap tight", self.message, send),
            box("wrap tight small", self.attach, self.reply, *others),
        )
        composer.layout.grid_gap = "5px"
        panes = box("panes", box("column left", self.feed.widget, composer), self.detail.widget)
        self.widget = self.assemble(
            self.controls.widget,
            self.problem,
            self.kept,
            panes,
            self.detail.picture,
            self.remembered,
        )
        self.start(self._open)

    # What people do.

    async def send(self) -> None:
        text, attach = self.message.value, "radar.png" if self.attach.value else ()
        if not text.strip() and not attach:
            return
        where: dict[str, Any] = {"room": self.room.value, "thread": self.thread.value}
        if self.reply.value:
            where = {"reply_to": self._selected_post(answer=True)}
        elif self.thread.value == SELECTED:
            where = {"thread": self._selected_post()}
        self.message.value, self.attach.value, self.reply.value = "", False, False
        try:
            await self._do(self.lab.say(self.person.value, text, attach=attach, **where))
        except Exception:
            self.message.value = self.message.value or text  # So that nothing typed is lost.
            raise

    async def react(self) -> None:
        await self._do(self.lab.react(self.person.value, self._selected_post()))

    async def redeliver(self) -> None:
        await self._do(self.lab.redeliver(self._selected_post()))

    def keep(self) -> None:
        if self.kept.value:
            self.kept.value = ""
        else:
            write(self.kept, look.div(keep(self.lab, None).html(), style="padding:4px 12px"))

    def set_policy(self, policy: Policy) -> None:
        self.lab.policy = policy

    async def _try(self, changes: dict[str, Any]) -> None:
        """Take a suggestion, and have the same thing said again."""
        self.set_policy(self.lab.policy.replace(**changes))
        if (step := self.detail.step) and step.action == "say":
            await self._do(self.lab.say(**step.arguments))

    async def _do(self, action: Awaitable[object]) -> None:
        """Waits take real time here, so that people can watch a reply grow."""
        clock = self.lab.clock
        if not self._sending:
            self._idle_pace, clock.pace = clock.pace, clock.pace or 1
        self._sending += 1
        try:
            with suppress(InboundError):  # Its result is in the feed and the inspector.
                await action
        finally:
            self._sending -= 1
            if not self._sending:
                clock.pace = self._idle_pace

    def _selected_post(self, *, answer: bool = False) -> Post:
        """The selected message or, with `answer`, the bot's answer to it if there is one."""
        step = None if self.feed.selected is None else self.lab.steps[self.feed.selected]
        if step is None or step.post is None:
            raise LookupError("click a message first")
        return [step.post, *(step.answers if answer else ())][-1]

    # What the lab tells us, whether a click or a cell caused it.

    def watch(self, lab: BaseLab, index: int, finished: asyncio.Event) -> None:
        self.start(lambda: self.follow(lab, index, finished))

    async def follow(self, lab: BaseLab, index: int, finished: asyncio.Event) -> None:
        """Draw a step as it unfolds, and open it when it is done."""
        while not finished.is_set():
            if lab is self.lab:
                self.feed.end = None
                self.feed.refresh(index)
            with suppress(TimeoutError):
                await asyncio.wait_for(finished.wait(), FRAME_SECONDS)
        if lab is self.lab and index < len(lab.steps):
            step, self.feed.end = lab.steps[index], None
            self.memory.note(step)
            self.feed.refresh()
            await self._update(index)

    def show_policy(self) -> None:
        self.controls.show(self.lab.policy, self.lab.sim)

    async def _switch(self) -> None:
        old, name = self.lab, self.platform.value
        if name not in self.labs:
            # An agent that sleeps on the first lab's clock must move this one's too.
            new = self.labs[name] = old.twin(name, clock=old.clock)
            new.watcher = self
        self.lab = self.labs[name]
        self.lab.inbound.agent = old.inbound.agent
        self.lab.policy = translate(old.policy, old.sim, self.lab.sim)
        self.memory = Memory(self.lab)
        self.feed.reset(self.lab.steps)
        self.detail.clear()
        is_first = self.lab is next(iter(self.labs.values()))
        self.detail.on = "lab" if is_first else "lab.playground().lab"
        await self._open()

    async def _open(self) -> None:
        self.show_policy()
        await self._update(len(self.lab.steps) - 1)

    async def _update(self, index: int) -> None:
        sim, features = self.lab.sim, self.lab.sim.features
        rooms = [(f"#{name}", name) for name, room in sim.rooms.items() if not room.partner]
        threads = [("› launch", "launch")] if "threads" in features else []
        threads += [(SELECTED, SELECTED)] if "subthreads" in features else []
        _offer(
            self.person, [(p.display_name, n) for n, p in sim.people.items() if p is not sim.bot]
        )
        _offer(self.room, [*rooms, ("DM", "dm")])
        _offer(self.thread, [("no thread", None), *threads])
        reveal(self.thread, threads)
        self.attach.disabled = "files" not in features
        self.reply.disabled = "replies" not in features
        for toggle in (self.attach, self.reply):
            toggle.value = toggle.value and not toggle.disabled
        self.buttons["redeliver"].disabled = "redelivery" not in features
        self.buttons["react"].disabled = type(sim).reaction_events is Simulator.reaction_events
        self.kept.value = ""
        write(self.remembered, await self.memory.html())
        if index >= 0:
            await self.feed.select(index)

    async def _inspect(self, step: Step) -> None:
        if step.results:
            failed = next((result for result in step.results if result.error), None)
            await self.detail.show(failed or step.result, step)

    def html(self) -> Html:
        return look.join(
            [
                look.muted("Run this cell to chat and inspect."),
                chat.transcript(self.lab.steps).markup,
            ]
        )

    def text(self) -> str:
        return f"Playground on {self.lab.sim.platform}\n{chat.transcript(self.lab.steps)}"


def _offer(dropdown: Any, options: list[tuple[str, Any]]) -> None:
    """Change a dropdown's options, and keep its choice if that is still one of them."""
    if tuple(options) != dropdown.options:
        values, chosen = [value for _, value in options], dropdown.value
        dropdown.options = options
        dropdown.index = values.index(chosen) if chosen in values else 0
