"""One scenario on every platform, with the facts lined up."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from channels_demo.lab.lab import Lab
from channels_demo.lab.views import details, look
from channels_demo.lab.views.look import Html, Shown, bold, div, muted, tag
from channels_demo.platforms import PLATFORMS, PlatformLike
from channels_demo.toolkit.awaiting import needs_await
from channels_demo.toolkit.simulator import UnsupportedError
from channels_demo.why.text import kind_of, label, reason_of, short
from kernel import Result

Scenario = Callable[[Lab], Awaitable[Result | None]]
# Ids differ on any two platforms. For these, what matters is whether there is one.
_ID = re.compile(r"(\bid|_id|_id_full|_key|\bto|_to|target|label)$")
_MARK = "background:rgba(250,190,20,0.25);border-radius:4px;padding:0 4px"


@dataclass(repr=False)
class Comparison(Shown):
    results: dict[str, Result]
    unsupported: dict[str, str]  # Why a platform could not play the scenario.

    def __getitem__(self, platform: str) -> Result:
        return self.results[platform]

    @property
    def frame(self) -> pd.DataFrame:
        """A row per field, a column per platform, and whether they differ in more than ids."""
        columns = {name: _fields(result) for name, result in self.results.items()}
        order = ["admission", *details.CONCEPTS]
        names = dict.fromkeys(field for column in columns.values() for field in column)
        index = sorted(names, key=lambda field: order.index(field.partition(".")[0]))
        frame = pd.DataFrame(columns, index=index).fillna("")
        return frame.assign(differs=[any(_odd(str(k), list(row))) for k, row in frame.iterrows()])

    def html(self) -> Html:
        payloads = (
            div(bold(name), look.code(details.payload(result).plain, lines=13))
            for name, result in self.results.items()
        )
        lines = [_line("", map(bold, self.results))]
        concept = "admission"
        for field, *values, differs in self.frame.itertuples():
            group, _, name = field.partition(".")
            if group != concept:
                concept = group
                lines.append(look.heading(group))
            if field == "admission":
                values = [label(kind_of(r), reason_of(r)) for r in self.results.values()]
            title = div("≠ " if differs else "", muted(look.breakable(name or group)))
            lines.append(_line(title, map(_cell, values, _odd(field, values))))
        legend = muted("≠ marks a difference in more than ids; the odd ones out are highlighted.")
        failures = (look.card("failed", each) for each in self._failures())
        notes = (div(muted(each)) for each in self._notes())
        table = div(*lines, style="font-size:12px;margin:10px 0 4px")
        return look.join([*failures, look.columns(*payloads, width=260), table, legend, *notes])

    def text(self) -> str:
        rows = [
            ["≠" * differs, field, *(short(value or "–", 24) for value in values)]
            for field, *values, differs in self.frame.itertuples()
        ]
        table = look.text_table(rows, ["", "", *self.results])
        return "\n".join([*self._failures(), table, *self._notes()])

    def _failures(self) -> list[str]:
        failed = {name: result for name, result in self.results.items() if result.error}
        return [label("failed", f"{name}: {result.summary}") for name, result in failed.items()]

    def _notes(self) -> list[str]:
        return [f"Not on {name}: {why}." for name, why in self.unsupported.items()]


@needs_await
async def side_by_side(
    scenario: str | Scenario,
    text: str = "",
    *,
    platforms: Iterable[PlatformLike | Lab] | PlatformLike | Lab = PLATFORMS,
    **where: Any,
) -> Comparison:
    """Give `Lab.say`'s arguments, or an async function of a lab whose last step is compared.

    A Lab among the `platforms` stands for a fresh one like it, with its adapter and policy.
    """
    comparison = Comparison({}, {})
    if isinstance(platforms, str) or not isinstance(platforms, Iterable):
        platforms = [platforms]
    for platform in platforms:
        lab = platform.twin() if isinstance(platform, Lab) else Lab(platform, raises=False)
        name = lab.sim.platform
        while name in comparison.results or name in comparison.unsupported:
            name += "′"
        try:
            comparison.results[name] = await _play(lab, scenario, text, where)
        except UnsupportedError as error:
            comparison.unsupported[name] = str(error)
    return comparison


async def _play(lab: Lab, scenario: str | Scenario, text: str, where: dict[str, Any]) -> Result:
    """The scenario's result or, since that would hide it, the first failure on the way."""
    result = None
    try:
        playing = lab.say(scenario, text, **where) if isinstance(scenario, str) else scenario(lab)
        result = await playing
    except Exception:
        if not _failures(lab):  # Otherwise the scenario tripped over what had failed.
            raise
    if not lab.steps:
        raise ValueError("the scenario did nothing; it should await lab.say(...)")
    return next(iter(_failures(lab)), result if isinstance(result, Result) else lab.results[-1])


def _failures(lab: Lab) -> list[Result]:
    return [result for step in lab.steps for result in step.results if result.error]


def _fields(result: Result) -> dict[str, str]:
    found = {"admission": reason_of(result)}
    for concept in details.CONCEPTS if (facts := result.facts or result.resolved) else ():
        found |= {f"{concept}.{k}": v for k, v in details.fields(getattr(facts, concept)).items()}
    return found


def _odd(field: str, values: list[str]) -> list[bool]:
    """Which values differ from the most common one."""
    shapes = [bool(value) if _ID.search(field) else value for value in values]
    usual = Counter(shapes).most_common(1)[0][0]
    return [shape != usual for shape in shapes]


def _line(title: object, cells: Iterable[Html]) -> Html:
    """In a narrow page the title goes above the cells, which need the whole width."""
    name = div(title, style="flex:0 0 150px")
    values = div(look.spread(*cells), style="flex:1 1 440px;min-width:0")
    return div(name, values, style=f"display:flex;flex-wrap:wrap;border-bottom:{look.RULE}")


def _cell(value: str, odd: bool) -> Html:
    style = "font-size:11px;word-break:break-word" + f";{_MARK}" * odd
    return tag("div", look.breakable(short(value, 200) or "–"), dir="auto", style=style)
