"""The everyday policy settings, as controls. Whatever else the policy says is left as it is."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import ipywidgets as w

from channels_demo.lab.widgets.widget import Interactive, box, styled, write
from channels_demo.toolkit.simulator import Simulator
from channels_demo.why import source
from kernel import Policy

CHOICES = {"dm": "DMs", "groups": "Groups", "context_visibility": "Context"}
SWITCHES = {"require_mention": "Require a mention", "allow_bots": "Allow bots"}


class PolicyControls:
    def __init__(self, owner: Interactive, on_change: Callable[[Policy], object]) -> None:
        self.owner, self.on_change, self.policy = owner, on_change, Policy()
        self.settings: dict[str, Any] = {}
        self.people: dict[str, Any] = {}
        self._ids: dict[str, str] = {}
        self._showing = False
        for name, title in CHOICES.items():
            options = get_args(Policy.model_fields[name].annotation)
            self.settings[name] = w.Dropdown(description=title, options=options)
        for name, title in SWITCHES.items():
            self.settings[name] = w.Checkbox(description=title, indent=False)
        for name, control in self.settings.items():
            control.tooltip = Policy.model_fields[name].description
            control.observe(partial(self._set, name), "value")
        self._listed, self._code = box("wrap tight small"), styled(w.HTML(), "code")
        self.widget = box("wrap pad bar", *self.settings.values(), self._listed, self._code)

    def show(self, policy: Policy, sim: Simulator) -> None:
        """Set the controls to a policy, without reporting that as a change."""
        ids = {name: each.id for name, each in sim.people.items() if each is not sim.bot}
        self.show_for(policy, sim.platform, ids)

    def show_for(self, policy: Policy, platform: str, ids: dict[str, str]) -> None:
        """The same, given the names and ids of the people who can be listed."""
        self._ids = ids
        if list(self._ids) != list(self.people):
            self.people = {name: w.ToggleButton(tooltip=f"List {name}") for name in self._ids}
            for name, toggle in self.people.items():
                toggle.observe(partial(self._list, name), "value")
            self._listed.children = [w.Label("Listed"), *self.people.values()]
        self.policy, self._prefix, self._showing = policy, f"{platform}:", True
        for name, control in self.settings.items():
            control.value = getattr(policy, name)
        for name, toggle in self.people.items():
            toggle.value = bool(self._spellings(name) & policy.allow_from)
            toggle.description = f"✓ {name}" if toggle.value else name
        self._showing = False
        write(self._code, source.constructor(policy))

    def _spellings(self, name: str) -> set[str]:
        return {self._ids[name], self._prefix + self._ids[name]}

    def _list(self, name: str, change: Any) -> None:
        others = sorted(self.policy.allow_from - self._spellings(name))
        self._set("allow_from", {"new": [*others, self._ids[name]] if change["new"] else others})

    def _set(self, name: str, change: Any) -> None:
        if not self._showing:
            self.policy = self.policy.replace(**{name: change["new"]})
            self.owner.callback(lambda: self.on_change(self.policy))()
