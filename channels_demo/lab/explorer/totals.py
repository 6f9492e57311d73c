"""What a replay adds up to: the answer, outcomes, sessions and prompts."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from math import ceil
from typing import Any

from channels_demo.lab.explorer import charts
from channels_demo.lab.explorer.charts import bars, beside, remark, stack, titled
from channels_demo.lab.explorer.played import Played, in_words
from channels_demo.lab.views import look
from channels_demo.lab.views.diagram import pipeline
from channels_demo.lab.views.look import COLOURS, View, bdi
from channels_demo.replay.summary import counted
from channels_demo.why.text import short

SHOWN = 10
MAX_COLUMNS = 60
_HOUR = 3600
_DAY = 24 * _HOUR
STEPS = {"minute": 60, "5 minutes": 300, "15 minutes": 900}
STEPS |= {"hour": _HOUR, "2 hours": 2 * _HOUR, "6 hours": 6 * _HOUR}
STEPS |= {"day": _DAY, "week": 7 * _DAY, "30 days": 30 * _DAY}
STEPS |= {"year": 365 * _DAY, "20 years": 7305 * _DAY}
_NO_TURNS = remark("The agent never runs.")


def answer(played: Played) -> View:
    """How often the agent would run, and that every message is accounted for."""
    replay = played.replay
    summary = replay.summary
    total = replay.recording.total
    skipped = summary.skipped.total()
    runs = f"would run {counted(summary.turns, 'time')}" if summary.turns else "would never run"
    rate = f", about {summary.turns_a_day:,.0f} a day" if summary.turns_a_day else ""
    title = f"The agent {runs} in {counted(total, 'message')}{rate}."
    mark = "✓" if len(played.rows) + skipped == total else "▲ They should add up:"
    sums = f"{mark} {counted(len(played.rows), 'row')} + {skipped:,} skipped = {total:,}."
    notes = [
        f"{summary.title} {summary.period}{'.' * bool(summary.period)}".strip(),
        f"{sums} {summary.skipped_line()}" if skipped else sums,
        *map(for_widget, replay.recording.notes(replay.bot)),
    ]
    kind = "dispatch" if summary.turns else "drop"
    if summary.failed:
        kind = "failed"
        title += f" {counted(summary.failed, 'run')} failed."
        notes.append(f"The first failure: {played.events['error'].dropna().iloc[0]}")
    return charts.headline(kind, title, notes)


def for_widget(message: str) -> str:
    """Advice names the command line's options. Here they are fields."""
    return message.replace("--bot-name", "“Username”").replace("--platform", "“Platform”")


def outcomes(played: Played) -> View:
    events = played.events
    if events.empty:
        return remark("No message became an event.")
    by_reason = _split(map(in_words, events["reason"]), events["outcome"])
    by_room = _split(events["room"].fillna("(no room)"), events["outcome"])
    both = beside(titled("By reason", bars(by_reason)), titled("By room", bars(_top(by_room))))
    return stack(both, _over_time(played))


def flow(played: Played) -> View:
    events = played.events
    ends = zip(events["gate"].fillna(events["stage"]), events["outcome"], strict=True)
    diagram = pipeline(Counter(ends))
    note = remark("Each number is how many events went that way.")
    return stack(View(diagram.html(), diagram.text()), note)


def sessions(played: Played) -> View:
    if (turns := played.turns).empty:
        return _NO_TURNS
    each = turns.groupby("session_key", sort=False).agg(
        room=("room", "first"), turns=("id", "size"), people=("sender", "nunique")
    )
    figures = [
        (len(each), "sessions"),
        ((each["turns"] == 1).sum(), "with a single turn"),
        ((each["people"] > 1).sum(), "with several people"),
        (each["turns"].max(), "turns in the longest"),
    ]
    top = each.sort_values("turns", ascending=False, kind="stable").head(SHOWN)
    rows = [(f"{n:,}", people, room, key) for key, room, n, people in top.itertuples()]
    longest = _table(rows, "turns people room session")
    return stack(charts.tiles(figures), titled("The longest", longest))


def prompts(played: Played) -> View:
    if (turns := played.turns).empty:
        return _NO_TURNS
    sizes = turns["prompt_size"]
    figures = [
        (sizes.median(), "characters, median"),
        (sizes.max(), "in the largest"),
        (sizes.sum(), "in all"),
        (turns["history"].sum(), "messages as context"),
        (turns["media"].sum(), "attachments"),
    ]
    doublings = Counter(max(int(size).bit_length(), 6) for size in sizes)
    spread = [
        (f"{2 ** (n - 1) * (n > 6):,} to {2**n - 1:,} characters", {"dispatch": doublings[n]})
        for n in range(min(doublings), max(doublings) + 1)
    ]
    top = turns.nlargest(5, "prompt_size")[["prompt_size", "history", "room", "text"]]
    rows = [(n, f"{size:,}", *map(short, more)) for n, size, *more in top.itertuples()]
    largest = _table(rows, "row size context room message")
    return stack(
        charts.tiles(figures),
        beside(titled("Turns by size", bars(spread)), titled("The largest", largest)),
        remark("A size is one turn's prompt. What your agent keeps of earlier turns comes on top."),
    )


def _table(rows: list[Any], header: str) -> View:
    cells = ([bdi(look.breakable(str(cell))) for cell in row] for row in rows)
    return View(look.table(cells, header.split()), look.text_table(rows, header.split()))


def _split(names: Iterable[Any], kinds: Iterable[str]) -> list[tuple[Any, Counter[str]]]:
    """Each name's outcomes, the commonest name first."""
    counts: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for (name, kind), number in Counter(zip(names, kinds, strict=True)).items():
        counts[name][kind] = number
    return sorted(counts.items(), key=lambda each: -each[1].total())


def _top(rows: list[tuple[str, Counter[str]]]) -> list[tuple[str, Counter[str]]]:
    if len(rows) <= SHOWN + 1:
        return rows
    rest = Counter({kind: sum(counts[kind] for _, counts in rows[SHOWN:]) for kind in COLOURS})
    return [*rows[:SHOWN], (f"{len(rows) - SHOWN:,} other rooms", rest)]


def _over_time(played: Played) -> View:
    timed = played.events[["time", "outcome"]].dropna()
    if timed.empty:
        return remark("These events do not say when they happened.")
    seconds = timed["time"].astype("int64") // 10**6
    first, last = int(seconds.min()), int(seconds.max())
    name, step = next((n, s) for n, s in STEPS.items() if last // s - first // s < MAX_COLUMNS)
    counts = dict(_split(seconds // step, timed["outcome"]))
    # Labels fall on round times, where the period is short enough to have them.
    rounded = (s for s in STEPS.values() if s % step == 0 and last - first < 6 * s <= 6 * _DAY)
    if tick := next(rounded, 0):
        first, last = first // tick * tick, (last // tick + 1) * tick - 1
    form = "%b %d" if tick == _DAY else "%Y-%m-%d" if step >= _DAY else "%b %d %H:%M"
    steps = [
        (format(datetime.fromtimestamp(n * step, UTC), form), counts.get(n, Counter()))
        for n in range(first // step, last // step + 1)
    ]
    every = tick // step or ceil(len(steps) / 5)
    return titled(f"Events per {name} (UTC)", charts.timeline(steps, every))
