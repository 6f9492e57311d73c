"""A replay's rows as a list to filter. A click opens one in the inspector's pane."""

from typing import Any

import pandas as pd

from channels_demo.lab.explorer.played import Played, in_words
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, badge, div, muted, tag
from channels_demo.lab.widgets.detail import Detail
from channels_demo.lab.widgets.elements import Feed, event_line, field, menu, panes, row, toggle
from channels_demo.lab.widgets.widget import Interactive
from channels_demo.why.text import label, short

MAX_ROOMS = 200
SIDES = ("Before", "After")


class Finder:
    """All the rows, or only those that changed, each of which has a before and an after."""

    played: Played

    def __init__(self, owner: Interactive) -> None:
        self.owner = owner
        self.detail = Detail(owner)
        self.feed: Feed[int] = Feed(owner, self._line, self._open, "No event matches.")
        self.only_changes = False
        self.side = SIDES[-1]
        self.wanted = {"outcome": "", "room": "", "words": ""}

    def show(self, played: Played, *, only_changes: bool = False) -> None:
        """The filters and the open row stay, as far as they still apply."""
        self.played = played
        self.only_changes = only_changes
        self.events = played.events.loc[played.changes.index] if only_changes else played.events
        kinds = self.events["outcome"]
        self.outcomes = {"": "all"}
        for kind in filter(set(kinds).__contains__, look.COLOURS):
            reasons = self.events["reason"][kinds == kind].value_counts()
            self.outcomes[kind] = label(kind, f"{kind} ({reasons.sum():,})")
            for why, n in reasons.items():
                self.outcomes[f"{kind} {why}"] = f"\u2003{short(in_words(str(why)))} ({n:,})"
        rooms = self.events["room"].value_counts().index
        self.rooms = {"": "all"} | {room: short(room, 40) for room in rooms[:MAX_ROOMS]}
        self.other_rooms = len(rooms[MAX_ROOMS:])
        for name, options in ("outcome", self.outcomes), ("room", self.rooms):
            if self.wanted[name] not in options:
                self.wanted[name] = ""
        self._filter()

    def render(self) -> Html:
        on = self.owner.on
        wanted = self.wanted
        parts = [
            menu("Outcome", self.outcomes, wanted["outcome"], on(self.want, "outcome")),
            menu("Room", self.rooms, wanted["room"], on(self.want, "room")),
            field("Find words or names", wanted["words"], on(self.want, "words")),
            muted(f"{len(self.feed.items):,} of {len(self.events):,}"),
        ]
        if self.only_changes:
            parts += [toggle(side, on(self.turn_to, side), side == self.side) for side in SIDES]
        if self.other_rooms:
            rest = f"find the other {self.other_rooms:,} by name"
            parts.append(muted(f"The menu has the busiest rooms; {rest}."))
        bar = div(row(*parts), class_="ck-bar")
        return div(bar, panes(self.feed.render(), self.detail.render()), data_key="finder")

    def want(self, name: str, value: str) -> None:
        self.wanted[name] = value
        self._filter()

    def turn_to(self, side: str) -> None:
        self.side = side
        if self.feed.selected is not None:
            self.feed.select(self.feed.selected)

    def _filter(self) -> None:
        events = self.events
        kind, _, reason = self.wanted["outcome"].partition(" ")
        for column, value in ("outcome", kind), ("reason", reason), ("room", self.wanted["room"]):
            if value:
                events = events[events[column] == value]
        numbers = events.index.tolist()
        for word in self.wanted["words"].casefold().split():
            numbers = [n for n in numbers if word in self.played.words[n]]
        was_open = None if self.feed.selected is None else self.feed.items[self.feed.selected]
        self.detail.show(None)
        self.feed.show(numbers, numbers.index(was_open) if was_open in numbers else None)

    def _open(self, number: int) -> None:
        earlier = self.played.before if self.only_changes and self.side == "Before" else None
        self.detail.show((earlier or self.played).rows[number].result)

    def _line(self, number: int) -> Html:
        event = self.played.events.iloc[number]
        verdict: list[object] = [badge(event["outcome"], short(event["reason"], 28))]
        why = ""
        if self.only_changes:
            change: Any = self.played.changes.loc[number]
            if change["changed"] == "outcome":
                old = badge(change["admission_before"], short(change["reason_before"], 28))
                verdict = [old, " → ", *verdict]
            else:
                why = div(tag("small", muted(look.breakable(change["why"]))))
        when = "" if pd.isna(event["time"]) else f"{event['time']:%b %d %H:%M}"
        where = f"{short(event['room'] or '', 30)} · {when} · row {number}"
        files = "" if pd.isna(event["media"]) else " 📎" * min(event["media"], 3)
        text = short(event["text"] or "", 140) + files
        return div(event_line(event["sender_name"] or "", where, text, *verdict), why)
