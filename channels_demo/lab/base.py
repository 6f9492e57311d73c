"""What the views need of a lab. `Lab` adds the views, so they cannot import it."""

from typing import Any, NamedTuple, Protocol, Self

from channels_demo.lab.views.chat import place, words
from channels_demo.platforms import PlatformLike
from channels_demo.rig import Rig, Step
from channels_demo.toolkit.simulator import Simulator
from kernel import Policy, Result


class Watcher(Protocol):
    def step_began(self, lab: "BaseLab", step: Step) -> None: ...
    def step_ended(self) -> None: ...
    def policy_changed(self, lab: "BaseLab") -> None: ...


class Start(NamedTuple):
    """How things stood when a step began."""

    pause: float  # Seconds since a step last began or ended.
    running: tuple[Step, ...]


class BaseLab(Rig):
    """A rig that can be copied and watched, and that notes what people saw."""

    def __init__(self, platform: PlatformLike = "slack", **options: Any) -> None:
        super().__init__(platform, **options)
        self.watcher: Watcher | None = None
        self.running: list[Step] = []
        self.starts: dict[Step, Start] = {}
        self._seen: dict[Step, list[str]] = {}
        self._quiet_since = self.clock.now()

    def seen(self, result: Result) -> list[str]:
        """What the bot had put in the chat for a message, and where, when its run ended."""
        return self._seen[self.step(result)]

    def twin(self, platform: PlatformLike | None = None, **options: Any) -> Self:
        """A lab with the same parts, cast and settings, and no past. Failures do not raise."""
        inbound = self.inbound
        same = {name: getattr(inbound, name) for name in ("agent", "routing", "hooks", "record")}
        same |= {"adapter": None if platform else self.make_adapter, "policy": self.policy}
        twin = type(self)(platform or self.platform, **same | {"raises": False} | options)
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
            self.watcher.policy_changed(self)

    async def take(self, step: Step) -> Result:
        own_second = step.action in ("say", "choose")  # The rig moves the clock for these.
        pause = self.clock.now() - self._quiet_since - own_second
        self._quiet_since = self.clock.now()
        self.starts[step] = Start(max(pause, 0), tuple(self.running))
        self.running.append(step)
        if self.watcher and step.events:
            self.watcher.step_began(self, step)
        try:
            return await super().take(step)
        finally:
            self.running.remove(step)
            self._quiet_since = self.clock.now()
            effects = (effect for call in step.calls for effect in call.effects)
            posts = dict.fromkeys(each.post for each in effects if each.post)
            self._seen[step] = [f"[{place(p)}] {words(p)}" for p in posts if not p.deleted]
            if self.watcher:
                self.watcher.step_ended()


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
