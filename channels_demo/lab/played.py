"""One finished replay: what the replay views are drawn from."""

from __future__ import annotations

from contextlib import aclosing
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import pandas as pd

from channels_demo.lab import look
from channels_demo.lab.details import scrub
from channels_demo.lab.shelf import Shelf
from channels_demo.replay import CHANGE_COLUMNS, COLUMNS, Change, Replay
from channels_demo.replay.changes import compare
from kernel import REASONS

_TYPES = dict.fromkeys(("history", "media", "prompt_size", "replies"), "Int64")


@dataclass(eq=False, repr=False)
class Played:
    """Both frames are indexed by the number of the row."""

    replay: Replay
    rows: Shelf
    events: pd.DataFrame  # COLUMNS, and `outcome`: a key of LOOKS.
    changes: pd.DataFrame  # Against `before`.
    before: Played | None

    @property
    def turns(self) -> pd.DataFrame:
        return self.events[self.events["prompt_size"].notna()]


async def play(replay: Replay, before: Played | None = None) -> Played:
    """Run a replay, and compare it with an earlier one of the same recording and bot."""
    rows, values, records, changes = Shelf(), attrgetter(*COLUMNS), [], {}
    earlier = iter(before.rows) if before else None
    async with aclosing(replay.__aiter__()) as stream:
        async for row in stream:
            if earlier and (changed := compare(old := next(earlier), row)):
                changes[len(rows)] = tuple(Change(old, row, changed).as_dict().values())
            records.append(values(row))
            rows.append(row)
    events = _frame(records, COLUMNS).astype(_TYPES)
    events["outcome"] = events["admission"].where(events["error"].isna(), "failed")
    changed_rows = _frame(list(changes.values()), CHANGE_COLUMNS).set_axis(list(changes))
    return Played(replay, rows, events, changed_rows, before)


def in_words(reason: str) -> str:
    return REASONS.get(reason) or reason.replace("_", " ")


def _frame(records: list[tuple[Any, ...]], columns: tuple[str, ...]) -> pd.DataFrame:
    frame = pd.DataFrame(records, columns=list(columns), dtype=object)
    # A room's long id only looks like a secret, and masking would make all such rooms one.
    for name, mask in {"room": str, "sender_name": str, "text": scrub}.items():
        shown = {text: look.printable(mask(text)) for text in set(frame[name]) - {None}}
        frame[name] = pd.Series(map(shown.get, frame[name]), dtype=object)
    return frame.astype({"time": "datetime64[us, UTC]"})
