"""A chat to type in, linked to the inspector and to the policy."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from time import monotonic

from channels_demo.lab.base import BaseLab, translate
from channels_demo.lab.keeping import keep
from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html, div
from channels_demo.lab.views.timeline import timeline
from channels_demo.lab.widgets.chat_pane import ChatPane
from channels_demo.lab.widgets.controls import Names, Tunable
from channels_demo.lab.widgets.conversation import Conversation
from channels_demo.lab.widgets.detail import REPEATABLE, Detail
from channels_demo.lab.widgets.elements import Keeper, menu, panes, row, tabs
from channels_demo.lab.widgets.memory import memory
from channels_demo.lab.widgets.widget import variable_for
from channels_demo.platforms import platform_names
from channels_demo.rig import Step
from channels_demo.toolkit.clock import settle
from kernel import InboundError, Policy

FRAME_SECONDS = 0.1
MODES = ("Chat", "Timeline", "Test")


class Playground(Tunable):
    """`lab` is the one on show. Each other platform gets a lab with the same agent and policy."""

    can_pair = True

    def __init__(self, lab: BaseLab) -> None:
        super().__init__(lab.policy)
        self.home = lab
        self.labs = {lab.sim.platform: lab}
        self.platforms = list(dict.fromkeys([*self.labs, *platform_names()]))
        self.mode = MODES[0]
        self.keeper = Keeper(self, "test_chat", lambda name: keep(self.lab, name))
        self.detail = Detail(self, Memory=lambda: self._memory)
        self._memory = Html()
        self._is_drawing = False
        self._saved_jumps: bool | None = None  # Set while the clock follows real time.
        self._ended = asyncio.Event()
        self._open(lab)

    @property
    def policy(self) -> Policy:
        return self.lab.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self.lab.policy = policy

    def render(self) -> Html:
        lab = self.lab
        names = {name: name for name in self.platforms}
        platform = menu("Platform", names, lab.sim.platform, self.on(self.switch))
        top = row(platform, tabs(MODES, self.mode, partial(self.on, self.set_mode)), style="ck-top")
        # The chat stays in the page under the other modes, so that a draft is not lost.
        detail = self.detail.render(lambda step: timeline(lab, [step]).html())
        talk = div(panes(ChatPane(self.chat).render(), detail), hidden=self.mode != "Chat")
        parts = [top, self.controls.render(Names.of(lab.sim)), talk]
        whole = partial(div, class_="ck-page ck-whole", data_key=self.mode)
        if self.mode == "Timeline":
            parts.append(whole(timeline(lab).html(), data_follow=len(lab.steps)))
        elif self.mode == "Test":
            parts.append(whole(self.keeper.pane()))
        return look.join(parts)

    def html(self) -> Html:
        return chat.transcript(self.lab.steps).markup

    def text(self) -> str:
        return f"Playground on {self.lab.sim.platform}\n{chat.transcript(self.lab.steps)}"

    # What people do.

    def set_mode(self, mode: str) -> None:
        self.mode = mode

    def switch(self, platform: str) -> None:
        if platform not in self.labs:
            # An agent that sleeps on the first lab's clock must move this one's too.
            twin = self.labs[platform] = self.home.twin(platform, clock=self.home.clock)
            twin.watcher = self
        self._open(self.labs[platform])

    async def try_policy(self, policy: Policy) -> None:
        """Take a suggestion, and have the same thing done again."""
        self.policy = policy
        if (step := self.detail.step) and step.action in REPEATABLE:
            await self._do(getattr(self.lab, step.action)(**step.arguments))

    async def _do(self, action: Awaitable[object]) -> None:
        """The lab's clock follows the real one meanwhile, so that people can watch a reply grow."""
        clock = self.home.clock
        if self._saved_jumps is None:
            self._saved_jumps = clock.jumps
            clock.jumps = False
        self.lab.inbound.agent = self.home.inbound.agent
        self._keep_drawing()
        with suppress(InboundError):  # Its result is in the chat and the inspector.
            await action

    # What the labs tell us, whether a click or a cell caused it.

    def step_began(self, lab: BaseLab, step: Step) -> None:
        if lab is not self.lab:
            self._open(lab)
        self.chat.follow(step)
        self._keep_drawing()

    def step_ended(self) -> None:
        self._ended.set()

    def policy_changed(self, lab: BaseLab) -> None:
        for other in self.labs.values():
            if other is not lab:
                other.inbound.policy = translate(lab.policy, lab.sim, other.sim)
        self.draw()

    def _open(self, lab: BaseLab) -> None:
        self.lab = lab
        self.chat = Conversation(self, lab, self.detail, self._do)
        self.detail.show(None)
        if lab.steps:
            self.chat.follow(lab.steps[-1])
        self._keep_drawing()

    def _keep_drawing(self) -> None:
        if not self._is_drawing:
            self._is_drawing = True
            self.start(self._draw_frames)

    async def _draw_frames(self) -> None:
        """Draw for as long as any step is under way."""
        clock = self.home.clock
        try:
            while self._is_busy():
                self._ended.clear()
                began = monotonic()
                try:
                    await asyncio.wait_for(self._ended.wait(), FRAME_SECONDS)
                except TimeoutError:
                    if self._saved_jumps is not None or await self._stands_still():
                        clock.advance(monotonic() - began)
                    self.draw()
        finally:
            self._is_drawing = False
            if self._saved_jumps is not None:
                clock.jumps = self._saved_jumps
                self._saved_jumps = None
                # What cells alone have said is left as it was stored, for nbval to compare.
                self.store()
        self._memory = await memory(self.lab)

    def _is_busy(self) -> bool:
        return any(lab.running for lab in self.labs.values())

    async def _stands_still(self) -> bool:
        """Does a cell's step wait for the outside world, such as a model?

        Only then may real time move the clock, or a slow machine would change what a cell prints.
        """
        clock = self.home.clock
        before = clock.now(), len(self.lab.moments)
        for _ in range(2):  # The clock itself settles once before it jumps.
            await settle()
        return clock.jumps and self._is_busy() and before == (clock.now(), len(self.lab.moments))

    def variable(self) -> str:
        """The lab on show, which may have no variable of its own."""
        if not variable_for(self.home, "") and (playground := variable_for(self, "")):
            return f"{playground}.lab"
        home = variable_for(self.home, "lab")
        return home if self.lab is self.home else f"{home}.playground().lab"
