"""Who gets an answer where: each kind of conversation, sender and way of addressing the bot."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from channels_demo.agents import echo
from channels_demo.lab.base import BaseLab
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, bdi, bold, div, tag
from channels_demo.lab.widgets.controls import Names, Tunable
from channels_demo.lab.widgets.detail import Detail
from channels_demo.lab.widgets.widget import variable_for
from channels_demo.rig import OPEN, Step
from channels_demo.toolkit.simulator import UnsupportedError
from channels_demo.why import source
from channels_demo.why.text import kind_of, label, reason_of, short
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


async def try_cell(lab: BaseLab, policy: Policy, cell: Cell, room: str) -> Step | str:
    """One message in a lab of its own, or why the platform cannot express it."""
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
                return "the bot posted nothing to follow"
            where |= {"reply_to": answers[0]} if way == "reply to the bot" else {}
        trial.policy = policy
        return trial.step(await trial.say(sender, WAYS[way], **where))
    except UnsupportedError as error:
        return str(error)


class Grid(Tunable):
    """`grid["group", "ada", "@bot"]` is a result. Controls change `grid.policy` alone."""

    def __init__(self, lab: BaseLab, senders: Sequence[str], room: str) -> None:
        super().__init__(lab.policy)
        self.lab = lab
        self.room = lab.sim.room(room).name
        places = [name for name in PLACES if name != "thread" or "threads" in lab.sim.features]
        self.rows = list(product(places, senders))
        self.steps: dict[Cell, Step | str] = {}
        self.opened: Cell | None = None
        self.detail = Detail(self)

    def variable(self) -> str:
        return variable_for(self, "grid")

    async def run(self) -> None:
        policy = self.policy
        cells = [(*row, way) for row in self.rows for way in WAYS]
        steps = {cell: await try_cell(self.lab, policy, cell, self.room) for cell in cells}
        if policy is self.policy:  # Or else the controls have moved on meanwhile.
            self.steps = steps
            if self.opened:
                self.open(*self.opened)

    def open(self, place: str, sender: str, way: str) -> None:
        step = self.steps[place, sender, way]
        if isinstance(step, str):
            self.tell(f"Not here: {step}.")
        else:
            self.opened = place, sender, way
            self.detail.show(step)

    def __getitem__(self, cell: Cell) -> Result | None:
        step = self.steps[cell]
        return step.result if isinstance(step, Step) else None

    @property
    def frame(self) -> pd.DataFrame:
        """One row per cell that the platform can express."""
        results = {cell: result for cell in self.steps if (result := self[cell])}
        rows = [(*cell, kind_of(r), r.admission.reason) for cell, r in results.items()]
        return pd.DataFrame(rows, columns=["conversation", "sender", "way", "admission", "reason"])

    def render(self) -> Html:
        controls = self.controls.render(Names.of(self.lab.sim))
        detail = tag("section", self.detail.render(), class_="ck-below") if self.opened else ""
        return look.join([controls, div(self._table(live=True), class_="ck-pad"), detail])

    def html(self) -> Html:
        return look.join([look.code(source.constructor(self.policy)), self._table(live=False)])

    def text(self) -> str:
        rows = [[*row, *(_words(self[*row, way]) for way in WAYS)] for row in self.rows]
        table = look.text_table(rows, ["in", "from", *WAYS])
        return f"{source.constructor(self.policy)}\n{table}"

    def _table(self, *, live: bool) -> Html:
        lines = [look.spread("", *map(bold, WAYS))]
        for row in self.rows:
            cells = (self._cell((*row, way), live) for way in WAYS)
            lines.append(look.spread(self._title(*row), *cells))
        return div(*lines, style="font-size:11px;line-height:1.25;max-width:1000px")

    def _title(self, place: str, sender: str) -> Html:
        person = self.lab.sim.person(sender)
        name = short(person.display_name, 20) + " (a bot)" * person.is_bot
        where = f"#{self.room}" if place == "group" else place
        return div(bold(bdi(where)), " ", bdi(name), style="min-width:0")

    def _cell(self, cell: Cell, live: bool) -> Html:
        result = self[cell]
        tint = look.tint(kind_of(result), 0.26) if result else look.WASH
        box = "flex:1 1 0px;min-width:0;align-self:stretch;border-radius:5px;padding:5px 3px"
        shown = {"style": f"{box};background:{tint}"}
        if live:
            shown["title"] = result.summary if result else f"Not here: {self.steps[cell]}."
            shown["class_"] = "ck-cell" + " ck-selected" * (cell == self.opened)
            shown |= {"data_on": self.on(self.open, *cell), "tabindex": "0"}
        return div(_words(result).replace("_", " "), **shown)


def _words(result: Result | None) -> str:
    return label(kind_of(result), reason_of(result)) if result else "n/a"
