"""The report card, as text and as HTML."""

from dataclasses import dataclass
from html import escape
from itertools import groupby
from textwrap import indent
from typing import Literal

from channels_demo.checks import layout
from channels_demo.checks.scenario import Check
from channels_demo.rig import Rig
from kernel import Result

Status = Literal["passed", "failed", "not applicable"]
_MARKS: dict[Status, layout.Mark] = {
    "passed": layout.PASSED,
    "failed": layout.FAILED,
    "not applicable": layout.SKIPPED,
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """How one check went. `happened` says what went wrong, or why the check does not apply."""

    check: Check
    status: Status
    happened: str = ""
    scenario: tuple[str, ...] = ()
    result: Result | None = None  # The run to look at.
    fix: str = ""
    trial: Rig | None = None  # For `timeline(verdict)`.
    same_as: str | None = None  # An earlier check that failed for the same cause.

    @property
    def title(self) -> str:
        why = f" (not applicable: {self.happened})" if self.status == "not applicable" else ""
        why = f" (the same cause as {self.same_as})" if self.same_as else why
        return f"{_MARKS[self.status].symbol} {self.check.name}{why}"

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
            "Usual fix": self.fix,
        }

    def __repr__(self) -> str:
        return "\n".join([self.title, *layout.rows_as_text(self.details)])


@dataclass(frozen=True, repr=False)
class Report:
    """True when no check failed."""

    adapter: str
    platform: str
    verdicts: tuple[Verdict, ...]

    def names(self, status: Status) -> list[str]:
        return [verdict.check.name for verdict in self.verdicts if verdict.status == status]

    @property
    def failed(self) -> list[str]:
        return self.names("failed")

    @property
    def causes(self) -> list[Verdict]:
        """The first failure for each cause."""
        return [each for each in self.verdicts if each.status == "failed" and not each.same_as]

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{len(self.names(status))} {status}" for status in _MARKS)
        return f"{self.adapter} on {self.platform}: {counts}."

    def __bool__(self) -> bool:
        return not self.failed

    def __getitem__(self, name: str) -> Verdict:
        return {verdict.check.name: verdict for verdict in self.verdicts}[name]

    def _topics(self) -> dict[str, list[Verdict]]:
        return {t: list(group) for t, group in groupby(self.verdicts, lambda v: v.check.topic)}

    def __repr__(self) -> str:
        lines = [self.summary]
        for topic, verdicts in self._topics().items():
            shown = (each.title if each.same_as else repr(each) for each in verdicts)
            lines += [topic, *(indent(text, "  ") for text in shown)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        topics = self._topics()
        card = layout.table({t: " &ensp; ".join(map(_chip, each)) for t, each in topics.items()})
        if len(topics) > 8:  # The answer comes first, and a long card folds out below it.
            card = f"<details><summary>All {len(self.verdicts)} checks</summary>{card}</details>"
        failures = "".join(self._failure(verdict) for verdict in self.causes)
        body = failures + card if len(topics) > 8 else card + failures
        return layout.framed(_MARKS["passed" if self else "failed"], self.summary, body)

    def _failure(self, verdict: Verdict) -> str:
        others = sum(each.same_as == verdict.check.name for each in self.verdicts)
        more = f", and {others} more for the same cause" if others else ""
        return (
            f"<details{' open' if verdict is self.causes[0] else ''}>"
            f"<summary>{_chip(verdict)}{more}</summary>"
            f'<div style="margin-left:18px">{layout.rows_as_html(verdict.details)}</div></details>'
        )


def _chip(verdict: Verdict) -> str:
    symbol, colour = _MARKS[verdict.status]
    words = verdict.check.name.replace("_", " ")
    skipped = verdict.status == "not applicable"
    hint = escape(verdict.happened if skipped else verdict.check.expected)
    ink = "" if verdict.status == "passed" else f";color:{colour}"
    return (
        f'<span title="{hint}" style="white-space:nowrap{ink}">'
        f'<b style="color:{colour}">{symbol}</b> {words}{" (n/a)" if skipped else ""}</span>'
    )
