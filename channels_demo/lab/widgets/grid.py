"""Who gets an answer where: each kind of conversation, sender and way of addressing the bot."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

import ipywidgets as w
import pandas as pd
from ipywidgets.widgets.widget_string import HTMLStyle

from channels_demo.agents import echo
from channels_demo.lab.base import BaseLab
from channels_demo.lab.views import look
from channels_demo.lab.views.look import LOOKS, Html
from channels_demo.lab.widgets.controls import PolicyControls
from channels_demo.lab.widgets.inspection import Detail
from channels_demo.lab.widgets.widget import Interactive, box, button, reveal
from channels_demo.rig import OPEN, Step
from channels_demo.toolkit.simulator import UnsupportedError
from channels_demo.why import source
from channels_demo.why.text import kind_of, label, short
from kernel import Policy, Result

PLACES: dict[str, dict[str, Any]] = {
    "DM": {"room": "dm"},
    "group": {},
    "thread": {"thread": "launch"},
}
WAYS = {
    "plain": "will it rain?",
    "@bot": "@bot will it rain?",
    "reply to the bot": "are you sure?",
    "after the bot spoke": "and on Friday?",
    "/status": "/status",
}
Cell = tuple[str, str, str]  # Place, sender, way.


async def try_cell(lab: BaseLab, policy: Policy, cell: Cell, room: str) -> Step | None:
    """One message in a lab of its own. None if the platform cannot express it."""
    place, sender, way = cell
    trial = lab.twin(agent=echo)
    where: dict[str, Any] = {"room": room} | PLACES[place]
    try:
        if way in ("reply to the bot", "after the bot spoke"):
            trial.policy = OPEN.replace(allow_bots=True)
            opening = await trial.say(sender if place == "DM" else "ada", "@bot hello", **where)
            if opening.error:
                return trial.step(opening)
            if not (answers := trial.answers(opening)):
                return None
            where |= {"reply_to": answers[0]} if way == "reply to the bot" else {}
        trial.policy = policy
        return trial.step(await trial.say(sender, WAYS[way], **where))
    except UnsupportedError:
        return None


class Grid(Interactive):
    """`grid["group", "ada", "@bot"]` is a result. Controls change `grid.policy` alone."""

    def __init__(self, lab: BaseLab, senders: Sequence[str], room: str) -> None:
        super().__init__()
        self.lab, self.policy, self.room = lab, lab.policy, lab.sim.room(room).name
        places = [name for name in PLACES if name != "thread" or "threads" in lab.sim.features]
        self.rows = list(product(places, senders))
        self.steps: dict[Cell, Step | None] = {}
        self.opened: Cell | None = None
        self.controls = PolicyControls(self, self.fill)
        self.cells: dict[Cell, Any] = {}
        # A layout or a style is a widget too, and making widgets is half of a grid's time.
        layout, self._style = w.Layout(), cache(lambda tint: w.ButtonStyle(button_color=tint))
        heading = partial(w.HTML, layout=layout, style=HTMLStyle())
        blank = partial(button, "", layout=layout, style=self._style(_tint(None)))
        children = [heading(look.tag("b", title)) for title in ("", *WAYS)]
        for place, sender in self.rows:
            children.append(heading(self._title(place, sender)))
            for way in WAYS:
                cell = place, sender, way
                self.cells[cell] = blank(self.callback(partial(self.open, cell)))
                children.append(self.cells[cell])
        table = box("grid pad", *children)
        table.layout.grid_template_columns = f"max-content repeat({len(WAYS)}, minmax(90px, 1fr))"
        self._trace = box("column foot")
        reveal(self._trace, False)
        self.widget = self.assemble(self.controls.widget, self.problem, table, self._trace)

    @cached_property
    def detail(self) -> Detail:
        """The inspector under the table, made at the first click."""
        detail = Detail(self, self._try)
        self._trace.children = [detail.picture, box("panes", detail.widget)]
        return detail

    async def fill(self, policy: Policy) -> None:
        """Run every cell under a policy."""
        self.policy = policy
        self.controls.show(policy, self.lab.sim)
        steps = {cell: await try_cell(self.lab, policy, cell, self.room) for cell in self.cells}
        if policy is not self.policy:  # The controls have moved on meanwhile.
            return
        self.steps = steps
        for cell, step in steps.items():
            shown = self.cells[cell]
            shown.description, shown.disabled = _words(step).replace("_", " "), step is None
            shown.tooltip = step.result.summary if step else "This platform has no such thing."
            shown.style = self._style(_tint(step))
        if self.opened:
            await self.open(self.opened)

    async def _try(self, changes: dict[str, Any]) -> None:
        await self.fill(self.policy.replace(**changes))

    async def open(self, cell: Cell) -> None:
        if step := self.steps[cell]:
            self.cells[self.opened or cell].remove_class("ck-selected")
            self.opened = cell
            self.cells[cell].add_class("ck-selected")
            reveal(self._trace, True)
            await self.detail.show(step.result, step)

    def __getitem__(self, cell: Cell) -> Result | None:
        step = self.steps[cell]
        return step.result if step else None

    @property
    def frame(self) -> pd.DataFrame:
        """One row per cell that the platform can express."""
        results = {cell: step.result for cell, step in self.steps.items() if step}
        rows = [(*cell, kind_of(r), r.admission.reason) for cell, r in results.items()]
        return pd.DataFrame(rows, columns=["conversation", "sender", "way", "admission", "reason"])

    def _title(self, place: str, sender: str) -> Html:
        person = self.lab.sim.person(sender)
        name = short(person.display_name, 20) + " (a bot)" * person.is_bot
        where = "" if place == "DM" else f" #{self.room}"
        return look.root(look.tag("b", place), where, " · ", look.tag("bdi", name))

    def html(self) -> Html:
        def shown(step: Step | None) -> Html:
            style = f"background:{_tint(step)};border-radius:5px;padding:2px 6px"
            return look.div(_words(step).replace("_", " "), style=style)

        rows = [
            [self._title(*row), *(shown(self.steps[*row, way]) for way in WAYS)]
            for row in self.rows
        ]
        return look.join(
            [look.code(source.constructor(self.policy)), look.table(rows, ["", *WAYS])]
        )

    def text(self) -> str:
        rows = [[*row, *(_words(self.steps[*row, way]) for way in WAYS)] for row in self.rows]
        return f"{source.constructor(self.policy)}\n{look.text_table(rows, ['in', 'from', *WAYS])}"


def _words(step: Step | None) -> str:
    if step is None:
        return "n/a"
    result = step.result
    return label(kind_of(result), "failed" if result.error else result.admission.reason)


def _tint(step: Step | None) -> str:
    return LOOKS[kind_of(step.result)].tint(0.28) if step else "rgba(128,128,128,0.08)"
