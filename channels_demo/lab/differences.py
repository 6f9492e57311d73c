"""Two replays of one recording, and only the events on which they differ."""

from functools import partial

import ipywidgets as w

from channels_demo.lab import look, totals
from channels_demo.lab.finder import Finder
from channels_demo.lab.look import Html
from channels_demo.lab.played import Played
from channels_demo.lab.widget import Interactive, reveal, styled, write


class Changes(Interactive):
    """Made by `Explorer.diff`. `frame` has a row per event that changed."""

    def __init__(self, played: Played) -> None:
        super().__init__()
        self.frame, self.summary = played.changes.copy(), played.replay.summary
        self._view, self.finder = totals.changes(played), Finder(self)
        write(head := styled(w.HTML(), "page"), self._view.markup)
        reveal(self.finder.widget, len(self.frame))
        self.widget = self.assemble(self.problem, head, self.finder.widget)
        self.start(partial(self.finder.show, played, only_changes=True))

    def html(self) -> Html:
        first = self.frame.head(5)[["room", "sender_name", "text", "why"]]
        rows = [
            (n, *(look.tag("bdi", look.short(cell or "", 200)) for cell in cells))
            for n, *cells in first.itertuples()
        ]
        examples = look.fold("The first few", look.table(rows, ("row", *first.columns)))
        return look.join([self._view.markup, examples if rows else ""])

    def text(self) -> str:
        return self._view.plain
