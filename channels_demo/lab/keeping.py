"""A lab's conversation as code that plays it again and asserts how each message ended."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from textwrap import indent
from typing import Any

from IPython.core.getipython import get_ipython

from channels_demo.agents import echo
from channels_demo.lab.base import BaseLab
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, Shown
from channels_demo.platforms import PLATFORMS, adapter_class, simulator_class
from channels_demo.rig import OPEN, Step
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import CAST, ROOMS
from channels_demo.why import source
from channels_demo.why.source import literal
from channels_demo.why.text import masked
from kernel import Hooks, Routing

_POSITIONAL = ("who", "message", "text", "emoji")


@dataclass(repr=False)
class Kept(Shown):
    source: str

    def to_cell(self) -> None:
        """Put the code in a new cell under this one."""
        if (shell := get_ipython()) is None:
            raise RuntimeError("there is no notebook here; use .source or .save(path)")
        shell.set_next_input(self.source)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a new file. One that exists is left alone."""
        with Path(path).open("x", encoding="utf-8") as file:
            file.write(self.source)

    def html(self) -> Html:
        return look.code(*self.source.splitlines(keepends=True))

    def text(self) -> str:
        return self.source


def keep(lab: BaseLab, test: str | None) -> Kept:
    if test is not None and not test.isidentifier():
        raise ValueError(f"{test!r} cannot be a function's name; try 'test_launch_chat'")
    steps = [step for step in lab.steps if step.results]
    if not steps:
        raise ValueError("there is nothing to keep yet; say something first")
    script = _Script(lab, steps)
    body = "\n".join(script.lines())
    if test:
        script.imports.add("import asyncio")
        name = test if test.startswith("test") else f"test_{test}"
        inner = indent(body, " " * 8)
        body = f"\ndef {name}():\n    async def play():\n{inner}\n\n    asyncio.run(play())"
    imports = sorted(script.imports, key=lambda line: (line.startswith("from"), line))
    return Kept("\n".join([*imports, "", body, ""]))


class _Script:
    def __init__(self, lab: BaseLab, steps: list[Step]) -> None:
        self.lab, self.steps = lab, steps
        self.imports = {"from channels_demo.lab import Lab"}
        self.names: dict[Post, str] = {}  # How the code refers to each message.
        self.policy = steps[0].result.policy
        self.approved: set[str] = set()
        # Code cannot name a lambda or rebuild hooks, and without those the replies may differ.
        agent = lab.inbound.agent
        self.agent = None if agent is echo else self._name(agent)
        self.same_replies = bool(agent is echo or self.agent) and lab.inbound.hooks == Hooks()

    def lines(self) -> Iterator[str]:
        yield from self._set_up()
        turns: list[list[tuple[str, Step]]] = []
        for number, step in enumerate(self.steps, 1):
            if not (turns and step.result.merged_into):  # Merged messages must overlap again.
                turns.append([])
            turns[-1].append((f"m{number}", step))
        for turn in turns:
            yield ""
            yield from self._changes_before(turn[0][1])
            names, calls = ", ".join(n for n, _ in turn), ", ".join(self._call(s) for _, s in turn)
            if len(turn) > 1:
                self.imports.add("import asyncio")
                calls = f"asyncio.gather({calls})"
            yield f"{names} = await {calls}"
            for name, step in turn:
                yield from self._asserts(name, step)

    def _set_up(self) -> Iterator[str]:
        lab, sim = self.lab, self.lab.sim
        packaged = sim.platform in PLATFORMS and type(sim) is simulator_class(sim.platform)
        given = [literal(sim.platform) if packaged else self._needed(type(sim))]
        if not packaged or lab.make_adapter is not adapter_class(sim.platform):
            given.append(f"adapter={self._needed(lab.make_adapter)}")
        given += [f"agent={self.agent}"] if self.agent else []
        settings = {"policy": (self.policy, OPEN), "routing": (lab.inbound.routing, Routing())}
        for name, (value, default) in settings.items():
            if value != default:
                self.imports.add(f"from kernel import {name.title()}")
                given.append(f"{name}={source.constructor(value)}")
        given += ["raises=False"] * any(r.error for step in self.steps for r in step.results)
        if not self.same_replies:
            yield "# Replies are not asserted: code cannot name this lab's agent or hooks."
        yield f"kept = Lab({', '.join(given)})"
        for name, person in sim.people.items():
            if name not in CAST and person is not sim.bot:
                bot = ", is_bot=True" * person.is_bot
                yield f"kept.sim.add_person({literal(name)}, {literal(person.display_name)}{bot})"
        for name, room in sim.rooms.items():
            if name not in ROOMS and not room.partner:
                yield f"kept.sim.add_room({literal(name)})"

    def _changes_before(self, step: Step) -> Iterator[str]:
        result = step.result
        if changed := source.difference(self.policy, result.policy):
            self.policy = result.policy
            yield f"kept.policy = kept.policy.replace({source.arguments(changed)})"
        sender = result.facts.sender.id if result.facts else ""
        if result.prior and result.prior.approved and sender not in self.approved:
            self.approved.add(sender)
            yield from source.approval("kept.inbound", sender)
        if pause := self.lab.pauses.get(step):
            yield f"kept.clock.advance({round(pause, 6)})"

    def _call(self, step: Step) -> str:
        if step.action == "feed":
            return f"kept.feed({', '.join(literal(masked(event)) for event in step.events)})"
        given = [
            self._value(value) if name in _POSITIONAL else f"{name}={self._value(value)}"
            for name, value in step.arguments.items()
            if value or name in _POSITIONAL
        ]
        return f"kept.{step.action}({', '.join(given)})"

    def _value(self, value: object) -> str:
        if isinstance(value, Post):  # One that no step made is the root of a named thread.
            return self.names.get(value) or literal(value.text)
        return literal(masked(value))

    def _asserts(self, name: str, step: Step) -> Iterator[str]:
        result = step.result
        if step.action == "say" and step.post:
            self.names[step.post] = name
        for number, post in enumerate(step.answers):
            self.names[post] = f"kept.answers({name})[{number}]"
        expected = f"{literal(result.admission.kind)}, {literal(result.admission.reason)}"
        yield f"assert ({name}.admission.kind, {name}.admission.reason) == ({expected})"
        if result.error:
            yield f"assert type({name}.error).__name__ == {literal(type(result.error).__name__)}"
        if self.same_replies or not result.admission.runs_agent:
            yield f"assert {name}.replies == {literal(masked(result.replies))}"

    def _name(self, thing: Any) -> str | None:
        """The name that code can use for a class or function, imported if it has a module."""
        module, name = getattr(thing, "__module__", ""), getattr(thing, "__name__", "")
        if getattr(sys.modules.get(module), name, None) is not thing:
            return None
        if module != "__main__":
            self.imports.add(f"from {module} import {name}")
        return name

    def _needed(self, thing: Any) -> str:
        if name := self._name(thing):
            return name
        raise ValueError(f"code cannot name {thing!r}; define it at the top of a cell or module")
