"""Where the time of a run went."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import pandas as pd

from channels_demo.lab.views import look
from channels_demo.lab.views.diagram import STAGE_NAMES
from channels_demo.lab.views.drawing import GREY
from channels_demo.lab.views.look import SLATE
from kernel import Result


@dataclass(repr=False)
class Timing:
    """A chart in a notebook, numbers when printed. `frame` has a row per run and stage."""

    frame: pd.DataFrame

    @property
    def medians(self) -> pd.Series[float]:
        """Microseconds per stage, over the runs that reached it."""
        medians = self.frame.groupby("stage")["microseconds"].median()
        return medians.reindex(STAGE_NAMES).dropna()

    def __repr__(self) -> str:
        longest = self.medians.max() or 1
        rows = [(s, f"{t:,.0f} µs", "█" * round(30 * t / longest)) for s, t in self.medians.items()]
        return look.text_table(rows)

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, Any], dict[str, Any]]:
        # nbval skips a PNG and compares the text, so the text has no durations.
        text = f"Time spent in {', '.join(self.medians.index)}. print() this for the numbers."
        return {"image/png": self._chart(), "text/plain": text}, {"image/png": {"width": 560}}

    def _chart(self) -> bytes:
        from matplotlib.figure import Figure  # Slow to import, and only this view needs it.

        medians = self.medians
        runs = self.frame["run"].nunique()
        figure = Figure(figsize=(5.6, 0.6 + 0.24 * len(medians)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(list(medians.index), list(medians), color=SLATE)
        labels = [f"{time:,.0f} µs" for time in medians]
        axes.bar_label(bars, labels, padding=4, color=GREY, fontsize=9)
        title = f"Median time per stage, over {runs:,} runs" if runs > 1 else "Time per stage"
        axes.set_title(title, color=GREY, fontsize=10, loc="left")
        axes.set(xticks=[], frame_on=False, xmargin=0.18)
        axes.tick_params(length=0, colors=GREY, labelsize=9)
        axes.invert_yaxis()
        figure.savefig(png := BytesIO(), format="png", dpi=150, transparent=True)
        return png.getvalue()


def timing(results: Result | Iterable[Result]) -> Timing:
    """The time that each stage took, in one run or in many."""
    runs = enumerate([results] if isinstance(results, Result) else results)
    rows = [(n, event.stage, event.duration * 1e6) for n, result in runs for event in result.trace]
    if not rows:
        raise ValueError("there are no results to time")
    return Timing(pd.DataFrame(rows, columns=["run", "stage", "microseconds"]))
