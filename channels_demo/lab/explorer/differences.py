"""Two replays of one recording, and only the events on which they differ."""

from collections import Counter, defaultdict
from typing import Any

from channels_demo.lab.explorer.charts import headline, remark, stack
from channels_demo.lab.explorer.finder import Finder
from channels_demo.lab.explorer.played import Played, in_words
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, View, badge, bdi
from channels_demo.lab.widgets.widget import Interactive
from channels_demo.replay.summary import counted
from channels_demo.why import source
from channels_demo.why.text import label, short
from kernel import Policy, Result, Routing


class Changes(Interactive):
    """Made by `Explorer.diff`. `frame` has a row per event that changed."""

    def __init__(self, played: Played) -> None:
        super().__init__()
        self.frame = played.changes.copy()
        self.summary = played.replay.summary
        self._view = by_cause(played)
        self.finder = Finder(self)
        self.finder.show(played, only_changes=True)

    def policy_for(self, result: Result) -> Policy:
        return self.finder.played.replay.policy

    def render(self) -> Html:
        rows = self.finder.render() if len(self.frame) else ""
        return look.join([look.div(self._view.markup, class_="ck-pad"), rows])

    def html(self) -> Html:
        first = self.frame.head(5)[["room", "sender_name", "text", "why"]]
        rows = [(n, *(bdi(short(c or "", 200)) for c in cells)) for n, *cells in first.itertuples()]
        examples = look.fold("The first few", look.table(rows, ("row", *first.columns)))
        return look.join([self._view.markup, examples if rows else ""])

    def text(self) -> str:
        return self._view.plain


def by_cause(played: Played) -> View:
    """What differs from the replay before it, grouped by cause."""
    if not (before := played.before):
        return remark("Change the policy above, and this lists the events that fare differently.")
    old, new = before.replay, played.replay
    changed = played.changes
    title = f"{len(changed):,} of {counted(len(played.rows), 'event')} would change."
    settings = source.difference(old.policy, new.policy)
    routes = [(each.routing or Routing()).model_dump(exclude_defaults=True) for each in (old, new)]
    notes = [
        f"Agent runs: {old.summary.turns:,} → {new.summary.turns:,}. "
        f"Sessions: {old.summary.sessions:,} → {new.summary.sessions:,}.",
        *([f"New in the policy: {source.arguments(settings)}"] if settings else []),
        *([f"New routing: Routing({source.arguments(routes[1])})"] * (routes[0] != routes[1])),
    ]
    if failed := max(old.summary.failed, new.summary.failed):
        notes.append(f"{counted(failed, 'run')} failed.")
    head = headline("failed" if failed else "handled", title, notes)
    if changed.empty:
        return head
    rooms: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for change in changed.itertuples():
        rooms[_sides(change)][str(change.room or "(no room)")] += 1
    groups = sorted(rooms.items(), key=lambda group: -group[1].total())
    rows = [(f"{where.total():,}", *pair, _most(where)) for pair, where in groups]
    header = ("events", "before", "after", "where")
    markup = look.table(((n, _side(*a), _side(*b), bdi(w)) for n, a, b, w in rows), header)
    plain = look.text_table(((n, label(*a), label(*b), w) for n, a, b, w in rows), header)
    return stack(head, View(markup, plain))


def _sides(change: Any) -> tuple[tuple[str, str], tuple[str, str]]:
    """The admission kind before and after, each with the words that tell them apart."""
    if change.changed == "outcome":
        old, new = in_words(change.reason_before), in_words(change.reason_after)
    elif change.agent_before != change.agent_after:
        old, new = f"agent {change.agent_before}", f"agent {change.agent_after}"
    elif "agent" in change.changed:
        old, new = f"agent {change.agent_before}", "other observers"
    else:
        old, new = "one session", "another session"
    return (change.admission_before, old), (change.admission_after, new)


def _side(kind: str, words: str) -> look.Html:
    return look.join([badge(kind), " ", words])


def _most(rooms: Counter[str]) -> str:
    named = ", ".join(f"{short(room, 24)} {n:,}" for room, n in rooms.most_common(3))
    return named + ", …" * (len(rooms) > 3)
