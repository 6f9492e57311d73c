"""What happened when: time runs down the page, and each event at work has a lane."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple

from channels_demo.lab.views import look
from channels_demo.lab.views.look import COLOURS, Html, Shown, bold, div, muted, tag
from channels_demo.rig import Lane, Moment, Rig, Step
from channels_demo.toolkit.scene import Call
from channels_demo.why.text import kind_of, label, scrub, short
from kernel import Result, StageEvent

MAX_STEPS = 30
_WAITS = "waits for its session"
State = Literal["stages", "waiting", "agent"]
Tone = Literal["title", "stages", "plain", "trouble", "end"]
_LINES: dict[State, tuple[str, str]] = {  # As a character, and as a border.
    "stages": ("│", "2px solid rgba(128,128,128,0.6)"),
    "waiting": ("┊", f"4px dotted {COLOURS['drop']}"),
    "agent": ("┃", f"5px solid {COLOURS['dispatch']}"),
}
_FAILURES = {
    "rate_limit": "told to wait",
    "too_soon": "too soon, told to wait again",
    "timeout": "arrived, but got no answer",
    "lost": "lost on the way",
    "server_error": "carried out, but answered with an error",
}


class Row(NamedTuple):
    seconds: float
    column: int | None  # None for what happened to the whole process.
    words: str
    tone: Tone
    states: dict[int, State]  # Of each column that is in use.
    kind: str = ""  # How the run ended, as a key of COLOURS.


@dataclass(repr=False)
class Timeline(Shown):
    rows: list[Row]
    note: str

    @cached_property
    def width(self) -> int:
        return 1 + max((column for row in self.rows for column in row.states), default=0)

    def _times(self) -> list[str]:
        """Each row's time, where it differs from the one above."""
        times = [f"{row.seconds:,.1f} s" for row in self.rows]
        return [time * (time != above) for time, above in zip(times, ["", *times], strict=False)]

    def text(self) -> str:
        lines = []
        for time, row in zip(self._times(), self.rows, strict=True):
            marks = [" "] * self.width
            for column, state in row.states.items():
                marks[column] = _LINES[state][0]
            if row.column is None:
                marks = ["═"] * self.width
            elif row.tone in ("title", "end"):
                marks[row.column] = "┌" if row.tone == "title" else "└"
            else:
                marks[row.column] = "┣" if row.states[row.column] == "agent" else "├"
            words = label(row.kind, row.words) if row.kind else row.words
            lines.append(f"{time:>9}  {' '.join(marks)} {words}")
        return "\n".join([*lines, self.note]).strip("\n")

    def html(self) -> Html:
        lines = []
        for time, row in zip(self._times(), self.rows, strict=True):
            clock = div(muted(time), style="flex:0 0 64px;text-align:right;padding-right:10px")
            lines.append(div(clock, self._lanes(row), style="display:flex"))
        key = [
            tag("span", name, style=f"border-left:{_LINES[state][1]};padding:0 14px 0 6px")
            for state, name in zip(_LINES, ("stages", _WAITS, "turn"), strict=True)
        ]
        size = f"min-width:{74 + 90 * self.width}px;max-width:{74 + 520 * self.width}px"
        body = div(*lines, style=f"{size};font-size:12.5px")
        footer = div(*key, muted(self.note), style="margin:8px 0 0 74px;font-size:12px")
        return look.join([div(body, style="overflow-x:auto"), footer])

    def _lanes(self, row: Row) -> Html:
        """The last lane in use takes the room of those that are free."""
        if row.column is None:
            return _banner(row.words)
        last = max(row.states)
        cells = [_cell(row, n, f"width:{100 // self.width}%") for n in range(last)]
        cells.append(_cell(row, last, "flex:1 1 0px;min-width:0"))
        return div(*cells, style="display:flex;flex:1 1 0px;min-width:0")


def _cell(row: Row, column: int, size: str) -> Html:
    style = f"{size};padding:1px 8px;box-sizing:border-box"
    if state := row.states.get(column):
        style += f";border-left:{_LINES[state][1]}"
    if column != row.column:
        return div(style=style)
    if row.tone == "title":
        return div(bold(row.words), style=f"{style};background:{look.WASH}")
    if row.tone == "end":
        tint = look.tint(row.kind)
        return div(label(row.kind, row.words), style=f"{style};background:{tint};margin-bottom:3px")
    if row.tone == "trouble":
        return div(row.words, style=f"{style};background:{look.tint('drop')}")
    return div(muted(row.words) if row.tone == "stages" else row.words, style=style)


def _banner(words: str) -> Html:
    edge = f"border-top:2px dashed {COLOURS['failed']};background:{look.tint('failed')}"
    return div(bold(words), style=f"flex:1 1 0;padding:2px 8px;margin-bottom:3px;{edge}")


@dataclass
class _Layout:
    """Turns moments into rows. A lane takes the first free column, and frees it at its end."""

    start: float
    rows: list[Row] = field(default_factory=list)
    columns: dict[Lane, int] = field(default_factory=dict)
    states: dict[int, State] = field(default_factory=dict)
    sessions: dict[Lane, str | None] = field(default_factory=dict)  # Of the lanes past the gates.
    told: set[Step] = field(default_factory=set)

    def add(self, moment: Moment) -> None:
        time, lane, what = moment
        self.seconds = time - self.start
        if lane is None:  # The process ends or starts, so nothing is at work any more.
            self.rows.append(Row(self.seconds, None, str(what), "trouble", {}))
            self.columns.clear()
            self.states.clear()
            self.sessions.clear()
        elif lane not in self.columns:
            if isinstance(what, str):
                self._begin(lane, what)
        elif isinstance(what, StageEvent):
            self._stage(lane, what)
        elif isinstance(what, Call):
            self._row(lane, _describe(what, lane), "trouble" if what.failure else "plain")
        elif isinstance(what, Result):
            self._end(lane, what.summary, kind_of(what))
        else:
            self._end(lane, what, "failed")

    def _end(self, lane: Lane, words: str, kind: str) -> None:
        self._row(lane, scrub(words), "end", kind)
        del self.states[self.columns.pop(lane)]
        self.sessions.pop(lane, None)

    def _begin(self, lane: Lane, how: str) -> None:
        self.columns[lane] = next(n for n in count() if n not in self.states)
        self.states[self.columns[lane]] = "stages"
        step = lane.step
        if lane.is_echo:
            words = "The bot's own post comes back."
        elif step in self.told:
            about = f" for {short(step.seen.text, 24)!r}" if step.seen else ""
            words = f"Another event{about}." if how == "arrives" else f"The event{about} {how}."
        else:
            words = step.story(lambda post: repr(short(post.text, 50)))
        self.told.add(step)
        self._row(lane, scrub(words), "title")

    def _stage(self, lane: Lane, event: StageEvent) -> None:
        column = self.columns[lane]
        if event.stage in ("assemble", "dispatch"):
            self.states[column] = "stages"
        words = event.stage if event.event == "done" else f"{event.stage} ({event.event})"
        last = self.rows[-1]
        if (last.column, last.words, last.seconds) == (column, _WAITS, self.seconds):
            self.rows.pop()  # Nothing happened meanwhile, so it did not wait.
            last = self.rows[-1]
        if (last.column, last.tone, last.seconds) == (column, "stages", self.seconds):
            words = f"{self.rows.pop().words} › {words}"
        self._row(lane, words, "stages")
        if event.event == "done" and event.stage == "authorize":
            if event.session_key in self.sessions.values():
                self.states[column] = "waiting"
                self._row(lane, _WAITS, "plain")
            self.sessions[lane] = event.session_key
        elif event.event == "done" and event.stage == "record":
            self.states[column] = "agent"
            self._row(lane, "the turn begins", "plain")

    def _row(self, lane: Lane, words: str, tone: Tone, kind: str = "") -> None:
        row = Row(self.seconds, self.columns[lane], words, tone, dict(self.states), kind)
        self.rows.append(row)


def _describe(call: Call, lane: Lane) -> str:
    deeds = []
    for effect in call.effects:
        files = [file.name for file in effect.post.files] if effect.post else []
        text = repr(short(scrub(effect.text), 40)) if effect.text else ", ".join(files)
        if effect.kind == "edit" and len(effect.text) > 40:  # A draft grows at its end.
            text = repr("…" + short(scrub(effect.text)[-30:]))
        verbs = {"post": f"posts {text}", "edit": f"edits it to {text}", "delete": "deletes a post"}
        deeds.append(verbs.get(effect.kind, "shows typing"))
    # The end of a long path may be a key that differs on every run.
    method = call.method if len(call.method) < 50 else f"{call.method[:40]}…"
    words = ", ".join(deeds) or f"calls {scrub(method)}"
    before = lane.calls[: lane.calls.index(call)]
    if any(each.failure and each.body == call.body for each in before):
        words = f"again: {words}"
    return f"{words} ✕ {_FAILURES.get(call.failure, call.failure)}" if call.failure else words


def _is_worth_a_lane(lane: Lane) -> bool:
    result: Result | None = lane.result
    return not lane.is_echo or bool(result and (result.error or result.context))


def timeline(source: Any, steps: Iterable[Step] | None = None) -> Timeline:
    """A lab's story or a hunt's, in lanes: each event's stages, its waits, sends and crashes.

    It shows the last 30 things that people did, or the `steps` given. Quiet echoes are left out.
    """
    rig = getattr(source, "trial", source)
    if rig is None:
        return Timeline([], "The hunt found nothing, so there is no story to draw.")
    if not isinstance(rig, Rig):
        raise TypeError("timeline() takes a lab, or what a hunt found")
    shown = set(rig.steps[-MAX_STEPS:] if steps is None else steps)
    moments = [
        each
        for each in rig.moments
        if each.lane is None or (each.lane.step in shown and _is_worth_a_lane(each.lane))
    ]
    if not moments:
        return Timeline([], "Nothing has happened yet.")
    layout = _Layout(moments[0].time)
    for moment in moments:
        layout.add(moment)
    is_cut = steps is None and len(rig.steps) > MAX_STEPS
    return Timeline(layout.rows, f"The last {MAX_STEPS} of {len(rig.steps):,} steps." * is_cut)
