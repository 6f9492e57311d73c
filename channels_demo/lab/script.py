"""A lab's conversation as code that plays it again, and asserts what people saw."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from channels_demo.agents import echo
from channels_demo.lab.base import BaseLab
from channels_demo.platforms import PACKAGED
from channels_demo.rig import OPEN, Step
from channels_demo.toolkit.scene import Post
from channels_demo.toolkit.simulator import CAST, ROOMS
from channels_demo.why import source
from channels_demo.why.source import literal
from kernel import Hooks, Routing

_POSITIONAL = ("who", "message", "text", "emoji", "label")


@dataclass
class Code:
    imports: set[str]
    body: list[str]
    problems: list[str] = field(default_factory=list)  # Why it may not pass under pytest.

    def file(self, test: str | None) -> str:
        """A cell or, given a name, a pytest file."""
        imports = self.imports
        body = "\n".join(self.body)
        if test and any("= await " in line for line in self.body):
            imports = imports | {"import asyncio"}
            body = f"async def play():\n{indent(body, '    ')}\n\nasyncio.run(play())"
        if test:
            name = test if test.startswith("test") else f"test_{test}"
            body = f"\ndef {name}():\n{indent(body, '    ')}"
        notes = [f"# {problem}" for problem in self.problems] if test else []
        ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
        return "\n".join([*notes, *ordered, "", body, ""])


class Script(Code):
    """`mask` is applied to whatever people sent."""

    def __init__(self, lab: BaseLab, mask: Callable[[Any], Any]) -> None:
        self.lab = lab
        self.mask = mask
        self.steps = [step for step in lab.steps if step.results and step not in lab.running]
        if not self.steps:
            raise ValueError("there is nothing to keep yet; say something first")
        super().__init__({"from channels_demo.lab import Lab"}, [])
        self.names: dict[Post | Step, str] = {}  # How the code refers to each.
        self.policy = self.steps[0].result.policy
        self.approved: set[str] = set()
        agent = lab.inbound.agent
        self.agent = None if agent is echo else self._name(agent)
        # Code cannot name a lambda or rebuild hooks, and without those the words may differ.
        self.same_words = bool(agent is echo or self.agent) and lab.inbound.hooks == Hooks()
        self.body = [*self._set_up(), *self._play()]
        if any(call.failure for step in self.steps for call in step.calls):
            self.problems.append("It may fail: add the kept.sim.fail(...) calls that you made.")
        if not self.same_words and self._needs_own_agent():
            self.problems.append("It will fail: the echo agent cannot stand in. Pass your agent=.")

    def _needs_own_agent(self) -> bool:
        results = [step.result for step in self.steps]
        failed = any(each.error and each.stage == "dispatch" for each in results)
        return failed or any(each.offer or each.admission.reason == "stopped" for each in results)

    def _set_up(self) -> Iterator[str]:
        lab = self.lab
        given = self._platform()
        if self.agent:
            given.append(f"agent={self.agent}")
        settings = {"policy": (self.policy, OPEN), "routing": (lab.inbound.routing, Routing())}
        for name, (value, default) in settings.items():
            if value != default:
                self.imports.add(f"from kernel import {name.title()}")
                given.append(f"{name}={source.constructor(value)}")
        if any(result.error for step in self.steps for result in step.results):
            given.append("raises=False")
        if not self.same_words:
            yield "# The replies' words are not asserted: code cannot name this agent or its hooks."
        yield f"kept = Lab({', '.join(given)})"
        for name, person in lab.sim.people.items():
            if name not in CAST and person is not lab.sim.bot:
                is_bot = {"is_bot": True} if person.is_bot else {}
                yield f"kept.sim.add_person({source.arguments(is_bot, name, person.display_name)})"
        for name, room in lab.sim.rooms.items():
            if name not in ROOMS and not room.partner:
                yield f"kept.sim.add_room({literal(name)})"

    def _platform(self) -> list[str]:
        platform = self.lab.platform
        adapter = self.lab.make_adapter
        if platform is PACKAGED.get(platform.name):
            own = [] if adapter is platform.adapter else [f"adapter={self._needed(adapter)}"]
            return [literal(platform.name), *own]
        simulator = self._needed(platform.simulator)
        if platform.name == platform.simulator.platform and _found(adapter) is adapter:
            return [simulator, f"adapter={self._needed(adapter)}"]
        self.imports.add("from channels_demo.platforms import Platform")
        parts = f"adapter={self._needed(adapter)}, simulator={simulator}"
        return [f"Platform({literal(platform.name)}, {parts})"]

    def _play(self) -> Iterator[str]:
        """A step that others overlapped runs as a task, for as long as it did then."""
        starts = self.lab.starts
        overlapped = {other for step in self.steps for other in starts[step].running}
        tasks: list[Step] = []
        for index, step in enumerate(self.steps):
            for ended in [each for each in tasks if each not in starts[step].running]:
                tasks.remove(ended)
                yield from self._asserts(ended, self.names[ended])
            if tasks:
                yield self._let_run(step)
            yield ""
            yield from self._changes_before(step)
            name = self.names[step] = f"m{index + 1}"
            if step in overlapped:
                tasks.append(step)
                self.imports.add("import asyncio")
                yield f"{name} = asyncio.create_task({self._call(step)})"
                if step.action == "say" and step.post:
                    self.names[step.post] = f"kept.steps[{index}].post"
            else:
                yield from self._asserts(step, self._call(step))
        for step in tasks:
            yield from self._asserts(step, self.names[step])

    def _let_run(self, before: Step) -> str:
        if before.result.merged_into:
            return "await asyncio.sleep(0)"
        self.imports.add("from channels_demo.toolkit.clock import settle")
        return "await settle()  # Its turn is under way."

    def _changes_before(self, step: Step) -> Iterator[str]:
        result = step.result
        if changed := source.difference(self.policy, result.policy):
            self.policy = result.policy
            yield f"kept.policy = kept.policy.replace({source.arguments(changed)})"
        sender = result.facts.sender.id if result.facts else ""
        if result.prior and result.prior.approved and sender not in self.approved:
            self.approved.add(sender)
            yield from source.approval("kept.inbound", sender)
        if pause := round(self.lab.starts[step].pause, 3):
            yield f"kept.clock.advance({pause})"

    def _call(self, step: Step) -> str:
        if step.action == "feed":
            secret = self.lab.platform.secret_keys
            events = (literal(self.mask(_without(secret, each))) for each in step.events)
            return f"kept.feed({', '.join(events)})"
        given = [
            self._value(value) if name in _POSITIONAL else f"{name}={self._value(value)}"
            for name, value in step.arguments.items()
            if value or name in _POSITIONAL
        ]
        return f"kept.{step.action}({', '.join(given)})"

    def _value(self, value: object) -> str:
        if not isinstance(value, Post):
            return literal(self.mask(value))
        if value not in self.names and (value.events or value.author is self.lab.sim.bot):
            self.problems.append("It will fail: it refers to a message that it does not make.")
        return self.names.get(value) or literal(value.text)  # A named thread's root has no step.

    def _asserts(self, step: Step, awaited: str) -> Iterator[str]:
        name = self.names[step]
        result = step.result
        admission = result.admission
        yield f"{name} = await {awaited}"
        if step.action == "say" and step.post:
            self.names[step.post] = name
        for number, post in enumerate(step.answers):
            self.names[post] = f"kept.answers({name})[{number}]"
        expected = source.arguments({}, admission.kind, admission.reason)
        yield f"assert ({name}.admission.kind, {name}.admission.reason) == ({expected})"
        if result.error:
            yield f"assert type({name}.error).__name__ == {literal(type(result.error).__name__)}"
        seen = self.lab.seen(result)
        if admission.reason in ("stopped", "deleted"):
            yield "# How much of the reply people saw depends on the moment."
        elif self.same_words or not admission.runs_agent:
            yield f"assert kept.seen({name}) == {literal(seen)}"
        elif seen:
            yield f"assert kept.seen({name})"

    def _name(self, thing: Any) -> str | None:
        """The name that code can use for a class or function, imported if it has a module."""
        if _found(thing) is None:
            return None
        name: str = thing.__name__
        if thing.__module__ == "__main__":
            self.problems.append(f"pytest cannot see {name}: move it to a module, and import it.")
        else:
            self.imports.add(f"from {thing.__module__} import {name}")
        return name

    def _needed(self, thing: Any) -> str:
        if name := self._name(thing):
            return name
        raise ValueError(f"code cannot name {thing!r}; define it at the top of a cell or module")


def _found(thing: Any) -> Any:
    """What a thing's name stands for in its module: itself, or the class that a platform named."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    found = getattr(module, getattr(thing, "__name__", ""), None)
    return found if found is thing or (found,) == getattr(thing, "__bases__", ()) else None


def _without(keys: frozenset[str], value: Any) -> Any:
    """An event without the credentials that its adapter does not need."""
    if isinstance(value, dict):
        return {key: _without(keys, each) for key, each in value.items() if key not in keys}
    return [_without(keys, each) for each in value] if isinstance(value, list) else value
