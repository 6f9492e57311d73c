"""What the views need of a lab. `Lab` adds the views, so they cannot import it."""

import asyncio
from typing import Any, Protocol, Self

from channels_demo.rig import Rig, Step
from channels_demo.toolkit.simulator import Simulator
from kernel import Policy, Result


class Watcher(Protocol):
    def show_policy(self) -> None: ...
    def watch(self, lab: "BaseLab", index: int, finished: asyncio.Event) -> None: ...


class BaseLab(Rig):
    """A rig that can be copied and watched."""

    def __init__(self, platform: Any = "slack", **options: Any) -> None:
        super().__init__(platform, **options)
        self.watcher: Watcher | None = None
        self.pauses: dict[Step, float] = {}  # Seconds that somebody let pass before a step.
        self._quiet_since = self.clock.now()

    def twin(self, platform: str | None = None, **options: Any) -> Self:
        """A lab with the same parts, cast and settings, and no past. Failures do not raise."""
        inbound = self.inbound
        same = {name: getattr(inbound, name) for name in ("agent", "routing", "hooks", "record")}
        same |= {"adapter": None if platform else self.make_adapter, "policy": self.policy}
        twin = type(self)(platform or self.platform, **same | options, raises=False)
        for name, person in self.sim.people.items():
            if name not in twin.sim.people:
                twin.sim.add_person(name, person.display_name, is_bot=person.is_bot)
        for name, room in self.sim.rooms.items():  # DMs too, since ids go by the order of rooms.
            if name not in twin.sim.rooms:
                twin.sim.add_room(name, room.partner and twin.sim.people.get(room.partner.name))
        if platform:
            twin.policy = translate(self.policy, self.sim, twin.sim)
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
            self.watcher.watch(self, len(self.steps), finished)
        try:
            self._quiet_since = self.clock.now()
            return await super().take(step)
        finally:
            self._quiet_since = self.clock.now()
            finished.set()


def translate(policy: Policy, old: Simulator, new: Simulator) -> Policy:
    """The same policy, with the ids that the same people and rooms have on another platform."""
    pairs = [(each, new.people.get(name)) for name, each in old.people.items()]
    ids = {mine.id: theirs.id for mine, theirs in pairs if theirs}
    ids |= {room.id: new.rooms[name].id for name, room in old.rooms.items() if name in new.rooms}
    ids |= {f"{old.platform}:{id}": f"{new.platform}:{other}" for id, other in ids.items()}

    def swap(values: dict[str, Any]) -> dict[str, Any]:
        lists = {k: v for k, v in values.items() if k.endswith("allow_from") and v}
        return values | {k: [ids.get(id, id) for id in v] for k, v in lists.items()}

    values = swap(policy.model_dump(exclude_defaults=True))
    rooms = {ids.get(id, id): swap(own) for id, own in values.pop("conversations", {}).items()}
    return Policy(**values, conversations=rooms)
