"""A replay's rows as a list to filter. A click opens one in the inspector's pane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as w
import pandas as pd

from channels_demo.lab.explorer.played import Played, in_words
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, badge, div, muted, tag
from channels_demo.lab.widgets.inspection import Detail
from channels_demo.lab.widgets.widget import Feed, Interactive, box, reveal, styled, write
from channels_demo.toolkit.packaged import Json
from channels_demo.why.text import label, short

MAX_ROOMS = 200


class Finder:
    """All the rows, or only those that changed, each of which has a before and an after."""

    played: Played

    def __init__(self, owner: Interactive, apply: Callable[[Json], object] | None = None) -> None:
        self.only_changes, self._filling = False, False
        self.detail = Detail(owner, apply)
        self.detail.on = "inbound"
        self.feed: Feed[int] = Feed(owner, [], self._line, self.open, "No event matches.")
        self.outcome = styled(w.Dropdown(description="Outcome"), "wide")
        self.room = w.Dropdown(description="Room")
        self.search = w.Text(placeholder="Find words or a name", continuous_update=False)
        self.side = styled(w.ToggleButtons(options=("Before", "After"), value="After"), "small")
        self.count = w.HTML()
        refilter = owner.callback(self.filter)
        for control in (self.outcome, self.room, self.search):
            control.observe(lambda _: self._filling or refilter(), "value")
        self.side.observe(owner.callback(self._reopen), "value")
        bar = box("wrap pad bar", self.outcome, self.room, self.search, self.count, self.side)
        panes = box("panes", box("column left", self.feed.widget), self.detail.widget)
        self.widget = box("column", bar, panes, self.detail.picture)

    async def show(self, played: Played, *, only_changes: bool = False) -> None:
        """The filters and the open row stay, as far as they still apply."""
        self.played, self.only_changes = played, only_changes
        self.events = played.events.loc[played.changes.index] if only_changes else played.events
        kinds = self.events["outcome"]
        outcomes: list[Any] = [("all", ())]
        for kind in filter(set(kinds).__contains__, look.LOOKS):
            reasons = self.events["reason"][kinds == kind].value_counts()
            outcomes.append((label(kind, f"{kind} ({reasons.sum():,})"), (kind,)))
            outcomes += [
                (f"\u2003{short(in_words(str(why)))} ({n:,})", (kind, why))
                for why, n in reasons.items()
            ]
        rooms = self.events["room"].value_counts().index[:MAX_ROOMS]
        self._offer(self.outcome, outcomes)
        self._offer(self.room, [("all", ()), *((short(room, 40), (room,)) for room in rooms)])
        reveal(self.side, only_changes)
        await self.filter()

    async def filter(self) -> None:
        events, feed = self.events, self.feed
        wanted = [*zip(("outcome", "reason"), self.outcome.value, strict=False)]
        for column, value in [*wanted, *(("room", room) for room in self.room.value)]:
            events = events[events[column] == value]
        if words := self.search.value.strip().casefold():
            said = zip(events["sender_name"], events["text"], strict=True)
            events = events.loc[[words in f"{who or ''} {t or ''}".casefold() for who, t in said]]
        was_open, numbers = self._selected, events.index.tolist()
        write(self.count, muted(f"{len(numbers):,} of {len(self.events):,}"))
        feed.reset(numbers)
        if not numbers:
            return self.detail.clear()
        place = numbers.index(was_open) if was_open in numbers else len(numbers) - 1
        if place < len(numbers) - Feed.PAGE:
            feed.end = place + 1
        return await feed.select(place)

    async def open(self, number: int) -> None:
        earlier = self.played.before if self.only_changes and self.side.value == "Before" else None
        await self.detail.show((earlier or self.played).rows[number].result)

    @property
    def _selected(self) -> int | None:
        return None if self.feed.selected is None else self.feed.items[self.feed.selected]

    async def _reopen(self) -> None:
        if self._selected is not None:
            await self.open(self._selected)

    def _offer(self, menu: Any, options: list[Any]) -> None:
        chosen, self._filling = menu.value, True
        menu.options = options
        menu.value = chosen if any(value == chosen for _, value in options) else ()
        self._filling = False

    def _line(self, number: int) -> Html:
        row = self.played.events.iloc[number]
        verdict: list[object] = [badge(row["outcome"], short(row["reason"], 28))]
        why = ""
        if self.only_changes:
            change: Any = self.played.changes.loc[number]
            if change["changed"] == "outcome":
                old = badge(change["admission_before"], short(change["reason_before"], 28))
                verdict = [old, " → ", *verdict]
            else:
                why = div(tag("small", muted(look.breakable(change["why"]))))
        when = "" if pd.isna(row["time"]) else f"{row['time']:%b %d %H:%M}"
        where = tag("bdi", short(row["room"] or "", 30))
        who = tag("b", tag("bdi", short(row["sender_name"] or "", 30)))
        files = "" if pd.isna(row["media"]) else " 📎" * min(row["media"], 3)
        text = row["text"] or ""
        return div(
            div(who, " ", tag("small", muted(where, f" · {when} · row {number}")), " ", *verdict),
            tag("div", short(text, 140), files, dir="auto"),
            why,
            style="padding:3px 0",
        )
