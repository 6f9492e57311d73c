"""A policy as controls: the everyday settings, and a chip for each other thing that it says."""

from pathlib import Path
from typing import NamedTuple, get_args

from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, div, muted, tag
from channels_demo.lab.widgets.elements import Saver, chip, copyable, field, menu, row, toggle
from channels_demo.lab.widgets.widget import Interactive
from channels_demo.toolkit.simulator import Simulator
from channels_demo.why import source, unlist
from channels_demo.why.edits import spellings
from channels_demo.why.text import short
from kernel import Policy, Result

MENUS = {"dm": "DMs", "groups": "Groups", "context_visibility": "Context"}
SWITCHES = {"require_mention": "Require a mention", "allow_bots": "Allow bots"}
MAX_BUTTONS = 6  # People who have one without being listed.
MAX_NAMED = 12  # In one list.
MAX_HINTS = 500


class Tunable(Interactive):
    """A live view with a policy of its own, which its controls and its suggestions change."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.controls = PolicyControls(self)
        self._policy = policy

    @property
    def policy(self) -> Policy:
        """Setting it runs everything again; `await view.idle()` waits for that."""
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise TypeError("policy takes a Policy, such as policy.replace(dm='open')")
        self._policy = policy
        self.start(self.run)

    async def run(self) -> None:
        """Work out what the view shows under its policy."""

    async def try_policy(self, policy: Policy) -> None:
        self.policy = policy

    def policy_for(self, result: Result) -> Policy:
        return self.policy


class Names(NamedTuple):
    """What people call the ids of one platform. The likeliest to be listed come first."""

    channel: str
    people: dict[str, str]
    rooms: dict[str, str]

    @classmethod
    def of(cls, sim: Simulator) -> "Names":
        people = {each.id: name for name, each in sim.people.items() if each is not sim.bot}
        rooms = {each.id: f"#{name}" for name, each in sim.rooms.items()}
        return cls(sim.platform, people, rooms)

    def bare(self, id: str) -> str:
        return id.removeprefix(f"{self.channel}:").removeprefix(f"{self.channel.title()}:")

    def name(self, id: str) -> str:
        return short(self.people.get(self.bare(id)) or self.rooms.get(self.bare(id)) or id, 24)


class PolicyControls:
    """Each control changes one thing in the policy that its view has at that moment."""

    def __init__(self, owner: Tunable) -> None:
        self.owner = owner
        self.names = Names("", {}, {})
        self.is_saving = False
        self.saver = Saver(owner, "policy.toml", self._write)

    def render(self, names: Names) -> Html:
        self.names = names
        policy = self.owner.policy
        on = self.owner.on
        controls = []
        for name, title in MENUS.items():
            options = {each: each for each in get_args(Policy.model_fields[name].annotation)}
            controls.append(menu(title, options, getattr(policy, name), on(self.set, name)))
        for name, title in SWITCHES.items():
            is_on = getattr(policy, name)
            box = tag("input", type="checkbox", checked=is_on, data_on=on(self.set, name))
            controls.append(tag("label", box, title, title=Policy.model_fields[name].description))
        save = toggle("Policy as code…", on(self.show_code), self.is_saving, "Copy it, or save it")
        settings = row(*controls, save, style="ck-small ck-ends")
        people = row(muted("Listed"), *self._people(), *self._chips(), style="ck-small")
        code = source.constructor(policy)
        saving = div(copyable(look.code(code), code), self.saver.render("Save policy"))
        return div(settings, people, saving if self.is_saving else "", class_="ck-bar")

    def _people(self) -> list[Html]:
        people = self.names.people
        listed = dict.fromkeys(map(self.names.bare, self.owner.policy.allow_from))
        shown = dict.fromkeys([*list(people)[:MAX_BUTTONS], *list(listed)[:MAX_NAMED]])
        buttons = [self._person(id, id in listed) for id in shown]
        if more := len(listed.keys() - shown.keys()):
            buttons.append(muted(f"and {more:,} more"))
        if others := [id for id in people if id not in shown]:
            hints = {id: short(people[id]) for id in others[:MAX_HINTS]}
            title = f"List one of {len(others):,} others"
            buttons.append(field(title, "", self.owner.on(self.find), hints))
        return buttons

    def _person(self, id: str, is_listed: bool) -> Html:
        on = self.owner.on
        name = self.names.name(id)
        if is_listed:
            return toggle(f"✓ {name}", on(self.unlist, id), True, f"Take {id} off every list")
        return toggle(name, on(self.add, id), False, f"List {id}")

    def _chips(self) -> list[Html]:
        """Whatever the controls do not show, so that nothing acts unseen."""
        on = self.owner.on
        settings = self.owner.policy.model_dump(exclude_defaults=True)
        rooms = settings.pop("conversations", {})
        chips = [
            chip(self._words(name, value), on(self.reset, name))
            for name, value in settings.items()
            if name not in (*MENUS, *SWITCHES, "allow_from")
        ]
        for id, own in rooms.items():
            words = "; ".join(self._words(*setting) for setting in own.items())
            chips.append(chip(f"{self.names.name(id)} › {words}", on(self.reset_room, id)))
        return chips

    def _words(self, name: str, value: object) -> str:
        if not isinstance(value, list | tuple):
            return f"{name}: {value}"
        named = ", ".join(map(self.names.name, value[:MAX_NAMED])) or "none"
        more = f" and {len(value) - MAX_NAMED:,} more" * (len(value) > MAX_NAMED)
        return f"{name}: {named}{more}"

    # What the controls do.

    def set(self, name: str, value: object) -> None:
        self.owner.policy = self.owner.policy.replace(**{name: value})

    def reset(self, name: str) -> None:
        self.set(name, Policy.model_fields[name].default)

    def reset_room(self, id: str) -> None:
        rooms = self.owner.policy.conversations
        self.set("conversations", {key: own for key, own in rooms.items() if key != id})

    def add(self, id: str) -> None:
        self.set("allow_from", [*self.owner.policy.allow_from, id])

    def unlist(self, id: str) -> None:
        self.owner.policy = unlist(self.owner.policy, *spellings(self.names.channel, id))

    def find(self, who: str) -> None:
        """List the one person who has this id or name."""
        people = self.names.people
        who = who.strip()
        named = [id for id, name in people.items() if name.casefold() == who.casefold()]
        if who in people or len(named) == 1:
            self.add(who if who in people else named[0])
        elif named:
            self.owner.tell(f"{who} could be {', '.join(named[:MAX_NAMED])}. Give the id.")
        elif who:
            self.owner.tell(f"Nobody here has the name or id {who}.")

    def show_code(self) -> None:
        self.is_saving = not self.is_saving

    def _write(self, path: Path) -> str:
        self.owner.policy.to_toml(path)
        setting = f"policy = {source.literal(path.name)}"
        return f"Use it with replay --policy {path.name}, or with {setting} in a bot's config."
