"""The inspector: the insides of one result, and a list of results to choose from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w

from channels_demo.lab.views import details, look
from channels_demo.lab.views.chat import verdict
from channels_demo.lab.views.diagram import STAGE_NAMES, path, pipeline
from channels_demo.lab.views.explanation import explain, suggestion_view
from channels_demo.lab.views.look import Html, div, muted, tag
from channels_demo.lab.views.results import Results, headline, said, stages
from channels_demo.lab.widgets.widget import (
    Feed,
    Interactive,
    box,
    button,
    error_view,
    reveal,
    styled,
    write,
)
from channels_demo.rig import Step
from channels_demo.toolkit.packaged import Json
from channels_demo.why.source import difference
from channels_demo.why.text import scrub, short
from kernel import GATES, STAGES, Result

TABS = ("Why", "Stages", "Concepts", "Agent saw", "Payload", "Sent")


class Detail:
    """One result in tabs (`widget`), and its path (`picture`). Only the open tab is drawn."""

    def __init__(self, owner: Interactive, apply: Callable[[Json], object] | None = None) -> None:
        """`apply` is given the policy settings of a suggestion that somebody wants to try."""
        self.owner, self.apply, self.on = owner, apply, "lab"
        self.result: Result | None = None
        self.step: Step | None = None
        self.head, self.body = styled(w.HTML(), "pad", "head"), w.HTML()
        self.picture = styled(w.HTML(), "picture", "pad", "foot")
        self.tabs = styled(w.ToggleButtons(options=TABS), "tabs")
        self.stage = styled(w.ToggleButtons(options=STAGE_NAMES), "small")
        for control in (self.tabs, self.stage):
            control.observe(owner.callback(self.draw), "value")
        self.suggestions = box("column")
        self._rows: list[Any] = []
        self._changes: list[Json] = []
        page = box("column grow pad", self.stage, self.body, self.suggestions)
        self.widget = box("column right", self.head, self.tabs, page)
        self.clear()

    def clear(self) -> None:
        self.result, self.suggestions.children = None, []
        write(self.head, muted("Click a message to see what became of it, and why."))
        write(self.body)
        write(self.picture, pipeline().html())
        reveal(self.stage, False)

    async def show(self, result: Result, step: Step | None = None) -> None:
        """With the `step` that it came from, its twins and native calls are shown too."""
        self.result, self.step = result, step
        write(self.head, headline(result))
        write(self.picture, path(result).html())
        await self.draw()

    async def draw(self) -> None:
        if (result := self.result) is None:
            return
        tab, offered = self.tabs.value, []
        reveal(self.stage, tab == "Stages")
        if tab == "Why":
            why = await explain(result, on=self.on)
            write(self.body, error_view(result.error) if result.error else "", why.reasons())
            offered = why.suggestions
        else:
            write(self.body, self._page(tab, result))
        self._changes = [difference(result.policy, each.policy) for each in offered]
        self._rows += [self._new_row(n) for n in range(len(self._rows), len(offered))]
        for row, each in zip(self._rows, offered, strict=False):
            write(row.children[0], suggestion_view(each))
            reveal(row.children[1], self.apply and each.policy_is_enough)
        self.suggestions.children = self._rows[: len(offered)]

    def _new_row(self, number: int) -> Any:
        def use() -> object:
            return self.apply and self.apply(self._changes[number])

        apply = button("Try it", self.owner.callback(use), "Change the policy, and see again")
        return box("suggestion", w.HTML(), styled(apply, "small"))

    def _page(self, tab: str, result: Result) -> Html:
        match tab:
            case "Stages":
                return stage_view(result, self.stage.value)
            case "Concepts":
                return details.concepts(result).markup
            case "Agent saw":
                return details.prompt(result).markup
            case "Payload":
                others = (
                    [each for each in self.step.results if each is not result] if self.step else []
                )
                also = (
                    look.fold(f"Also arrived. {r.summary}", details.payload(r).markup)
                    for r in others[:10]
                )
                return look.join([*also, details.payload(result).markup])
        native = details.calls(self.step.calls).markup if self.step else ""
        return look.join([_deliveries(result), native])


def stage_view(result: Result, name: str) -> Html:
    """What one stage is for, how it ended, and its output."""
    number = STAGE_NAMES.index(name)
    _, status, outcome = stages(result).iloc[number]
    event = next((event for event in result.trace if event.stage == name), None)
    took = muted(f" in {event.duration * 1e6:,.0f} µs") if event else ""
    intro = div(
        muted(f"{number + 1} of {len(STAGES)}. {STAGES[number].purpose}"), style="margin:8px 0"
    )
    output = _output(result, name) if event else "The run had ended before this stage."
    return look.join(
        [intro, div(tag("b", status), took, " · " if outcome else "", outcome), output]
    )


def _output(result: Result, stage: str) -> Html:
    match stage:
        case "authorize":
            names = [gate.__name__ for gate in GATES]
            last = names.index(result.gate) if result.gate else len(names)
            marks = ["✓ passed"] * last + [verdict(result)] + [muted("not asked")] * len(names)
            return look.table(zip(names, marks, strict=False))
        case "assemble":
            return details.prompt(result).markup
        case "dispatch":
            return _deliveries(result)
        case "finalize":
            facts = {"kept_in_history": result.kept_in_history, "retryable": result.retryable}
            return look.table(facts.items())
    made = {
        "ingest": result.event,
        "classify": result.event_class,
        "preflight": result.preflight,
        "resolve": result.facts or result.resolved,
        "record": result.session,
    }
    return look.table(details.fields(made.get(stage)).items())


def _deliveries(result: Result) -> Html:
    rows = [(s.payload.kind, s.label, look.prose(scrub(s.content))) for s in result.deliveries]
    return look.table(rows, ("payload", "outcome", "people saw")) if rows else div("No reply.")


def _line(result: Result) -> Html:
    who, text = said(result)
    title = div(tag("b", tag("bdi", short(who, 30) or result.channel)), " ", verdict(result))
    return div(title, tag("div", short(text, 140), dir="auto"), style="padding:3px 0")


class Inspector(Interactive):
    """Any results, each a click away from its insides. The list may be long, and may grow."""

    def __init__(self, results: Sequence[Result] | Result | None = None) -> None:
        super().__init__()
        self.results = (
            [results] if isinstance(results, Result) else [] if results is None else results
        )
        self.detail, self._newest = Detail(self), -1
        self.feed = Feed(self, self.results, _line, self.detail.show, "No events yet.")
        panes = box("panes", box("column left", self.feed.widget), self.detail.widget)
        self.widget = self.assemble(self.problem, panes, self.detail.picture)
        self.refresh()

    def refresh(self) -> None:
        """Call this when the list has grown. The newest opens, unless somebody chose another."""
        self.start(self._catch_up)

    async def _catch_up(self) -> None:
        following, self._newest = self.feed.selected in (None, self._newest), len(self.results) - 1
        self.feed.refresh()
        if following and self.results:
            await self.feed.select(self._newest)

    def _recent(self) -> Results:
        return Results(self.results[n] for n in range(len(self.results))[-Feed.PAGE :])

    def html(self) -> Html:
        return self._recent().html()

    def text(self) -> str:
        return self._recent().text()
