"""One finished replay: what the replay views are drawn from."""

from __future__ import annotations

from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import pandas as pd

from channels_demo.lab.explorer.shelf import Shelf
from channels_demo.lab.widgets.controls import Names
from channels_demo.replay import CHANGE_COLUMNS, COLUMNS, Participant, Replay, Row
from channels_demo.replay.changes import ABOUT, Fate
from channels_demo.why.text import printable, scrub
from kernel import REASONS

_TYPES = dict.fromkeys(("history", "media", "prompt_size", "replies"), "Int64")
_TYPES["time"] = "datetime64[us, UTC]"


@dataclass(eq=False, repr=False)
class Played:
    """Both frames are indexed by the number of the row."""

    replay: Replay
    rows: Shelf
    events: pd.DataFrame  # COLUMNS, and `outcome`: a key of COLOURS.
    fates: list[Fate]
    words: list[str]  # What a search looks through, in lower case.
    before: Played | None

    @property
    def turns(self) -> pd.DataFrame:
        return self.events[self.events["prompt_size"].notna()]

    @cached_property
    def names(self) -> Names:
        """Its people, those who said most first, and its rooms."""
        events = (self.before or self).events
        others = events[events["sender"] != self.replay.bot.id]
        known = dict(zip(others["sender"], others["sender_name"], strict=True))
        people = {id: known[id] or id for id in others["sender"].value_counts().index}
        rooms = dict(zip(events["conversation"], events["room"], strict=True))
        return Names(self.replay.recording.platform, people, rooms)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The rows that differ from those `before`."""
        before = self.before or self
        pairs = enumerate(zip(before.fates, self.fates, strict=True))
        found = {n: old.contrast(new) for n, (old, new) in pairs if old.differences(new)}
        index = pd.Index(list(found), dtype="int64")
        columns = list(CHANGE_COLUMNS[len(ABOUT) :])
        contrasts = pd.DataFrame(list(found.values()), index, columns, dtype=object)
        return before.events.loc[index, list(ABOUT)].join(contrasts)


async def play(replay: Replay, before: Played | None = None) -> Played:
    """Run a replay, and compare it with an earlier one of the same recording and bot."""
    rows = Shelf()
    values = attrgetter(*COLUMNS)
    records = []
    fates = []
    words = []
    people = {each.id: each for each in replay.recording.people}
    async with aclosing(replay.__aiter__()) as stream:
        async for row in stream:
            rows.append(row)
            records.append(values(row))
            fates.append(Fate.of(row))
            words.append(_words(row, people.get(row.sender or ""), replay.bot))
    events = pd.DataFrame(records, columns=list(COLUMNS), dtype=object).astype(_TYPES)
    # A room's long id only looks like a secret, and masking would make all such rooms one.
    for name, mask in (("room", str), ("sender_name", str), ("text", scrub)):
        shown = {text: printable(mask(text)) for text in set(events[name]) - {None}}
        events[name] = pd.Series(map(shown.get, events[name]), dtype=object)
    events["outcome"] = events["admission"].where(events["error"].isna(), "failed")
    return Played(replay, rows, events, fates, words, before)


def _words(row: Row, sender: Participant | None, bot: Participant) -> str:
    """The agent's text has lost its mention, so the bot's names are put back."""
    parts = [row.text, row.room, row.sender_name, row.sender, *_names(sender)]
    if facts := row.result.resolved:
        parts += [f"@{facts.sender.username}"] if facts.sender.username else []
        parts += _names(bot) if facts.message.mentioned else []
    return " ".join(filter(None, parts)).casefold()


def _names(who: Participant | None) -> list[str]:
    return [f"@{name}" for name in (who.name, who.username, who.real_name) if name] if who else []


def in_words(reason: str) -> str:
    return REASONS.get(reason) or reason.replace("_", " ")
