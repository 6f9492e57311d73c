"""The report card, as text and as HTML."""

from dataclasses import dataclass
from html import escape
from itertools import groupby
from textwrap import indent
from typing import Literal

from channels_demo.checks.trial import Check
from kernel import Result

Status = Literal["passed", "failed", "not applicable"]
_MARKS: dict[Status, tuple[str, str]] = {
    "passed": ("✓", "#1a8f4c"),
    "failed": ("✗", "#e0483e"),
    "not applicable": ("–", "#888"),
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """How one check went. `happened` says what went wrong, or why the check does not apply."""

    check: Check
    status: Status
    happened: str = ""
    scenario: tuple[str, ...] = ()
    result: Result | None = None  # The run to look at.

    @property
    def title(self) -> str:
        why = f" (not applicable: {self.happened})" if self.status == "not applicable" else ""
        return f"{_MARKS[self.status][0]} {self.check.name}{why}"

    @property
    def details(self) -> dict[str, str]:
        """All that is needed to mend a failure."""
        if self.status != "failed":
            return {}
        trace = {"Trace": f"{self.result.summary}\n{self.result.trace}"} if self.result else {}
        return {
            "Scenario": "\n".join(self.scenario),
            "Expected": self.check.expected,
            "Happened": self.happened,
            **trace,
            "Usual fix": self.check.fix,
        }

    def __repr__(self) -> str:
        rows = (f"    {k:<11}{indent(v, ' ' * 15).lstrip()}" for k, v in self.details.items())
        return "\n".join([self.title, *rows])


@dataclass(frozen=True, repr=False)
class Report:
    """True when no check failed, so a cell can end with `assert report`."""

    adapter: str
    platform: str
    verdicts: tuple[Verdict, ...]

    def names(self, status: Status) -> list[str]:
        return [verdict.check.name for verdict in self.verdicts if verdict.status == status]

    @property
    def failed(self) -> list[str]:
        return self.names("failed")

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{len(self.names(status))} {status}" for status in _MARKS)
        return f"{self.adapter} on {self.platform}: {counts}."

    def __bool__(self) -> bool:
        return not self.failed

    def __getitem__(self, name: str) -> Verdict:
        return {verdict.check.name: verdict for verdict in self.verdicts}[name]

    def _topics(self) -> list[tuple[str, list[Verdict]]]:
        return [(t, list(group)) for t, group in groupby(self.verdicts, lambda v: v.check.topic)]

    def __repr__(self) -> str:
        lines = [self.summary]
        for topic, verdicts in self._topics():
            lines += [topic, *(indent(repr(verdict), "  ") for verdict in verdicts)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        # Inline styles only: a notebook that is not yet trusted loses its style sheets.
        mark, colour = _MARKS["passed" if self else "failed"]
        card = "".join(
            f'<tr style="background:none"><th {_CELL}>{topic}</th><td {_CELL}>'
            + " &ensp; ".join(map(_chip, verdicts))
            + "</td></tr>"
            for topic, verdicts in self._topics()
        )
        failures = [verdict for verdict in self.verdicts if verdict.details]
        return (
            f'<div style="border-left:4px solid {colour};padding-left:12px">'
            f'<b><span style="color:{colour}">{mark}</span> {escape(self.summary)}</b>'
            f'<table style="margin:6px 0;table-layout:auto">{card}</table>'
            + "".join(_failure(verdict, verdict is failures[0]) for verdict in failures)
            + "</div>"
        )


_CELL = 'style="text-align:left;vertical-align:top;padding:2px 10px 2px 0;max-width:none"'


def _chip(verdict: Verdict) -> str:
    mark, colour = _MARKS[verdict.status]
    words = verdict.check.name.replace("_", " ")
    skipped = verdict.status == "not applicable"
    hint = escape(verdict.happened if skipped else verdict.check.expected)
    ink = "" if verdict.status == "passed" else f";color:{colour}"
    return (
        f'<span title="{hint}" style="white-space:nowrap{ink}">'
        f'<b style="color:{colour}">{mark}</b> {words}{" (n/a)" if skipped else ""}</span>'
    )


def _failure(verdict: Verdict, unfolded: bool) -> str:
    rows = "".join(
        f'<tr style="background:none"><th {_CELL}>{name.replace(" ", "&nbsp;")}</th><td {_CELL}>'
        # The class keeps MathJax away from a pair of dollar signs.
        f'<div class="tex2jax_ignore" style="white-space:pre-wrap'
        f'{";font-family:monospace" if name == "Trace" else ""}">{escape(text)}</div></td></tr>'
        for name, text in verdict.details.items()
    )
    return (
        f"<details{' open' if unfolded else ''}><summary>{_chip(verdict)}</summary>"
        f'<table style="margin:4px 0 8px 18px;table-layout:auto">{rows}</table></details>'
    )
