"""The pipeline as a picture, drawn from the kernel's own tables of stages and gates."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

import graphviz

from channels_demo.lab.views.drawing import image
from channels_demo.lab.views.look import COLOURS, SLATE, Html, Shown, div, tag, text_table
from channels_demo.why.text import kind_of, label, short
from kernel import GATES, STAGES, Result

STAGE_NAMES = [stage.name for stage in STAGES]
GATE_NAMES = [gate.__name__ for gate in GATES]


class Diagram(Shown):
    """`graph` is a `graphviz.Digraph`. It runs down the page, so it fits a narrow one."""

    def __init__(self, description: str, *, roomy: bool = False) -> None:
        self.description = description
        self.graph = graphviz.Digraph(
            graph_attr={"nodesep": "0.3", "ranksep": "0.28" if roomy else "0.17"},
            node_attr={"shape": "box", "fixedsize": "true", "label": ""},
            edge_attr={"arrowsize": "0.5"},
        )

    def column(self, names: list[str], fills: Mapping[str, str], counts: Mapping[str, int]) -> None:
        """A chain of boxes. One without a fill was not reached; a count is of those that enter."""
        for name in names:
            size = {"width": "1", "height": "0.31"}
            words = name.removesuffix("_gate")
            self.graph.node(name, comment=words, fillcolor=fills.get(name), group=names[0], **size)
        for tail, head in pairwise(names):
            colour = fills.get(tail) and fills.get(head) and SLATE
            self.graph.edge(tail, head, color=colour, comment=_number(counts.get(head)))

    def gates(self, fills: Mapping[str, str], counts: Mapping[str, int]) -> None:
        self.column(GATE_NAMES, fills, counts)
        self._beside("authorize", GATE_NAMES[0], color=SLATE)

    def exit(self, at: str, ways: Mapping[str, str]) -> None:
        """Where runs end, with words for each admission kind: left of a stage, right of a gate."""
        # DOT reads a backslash as an escape, and a bar separates our lines.
        lines = [label(k, text.replace("\\", "∖").replace("|", "¦")) for k, text in ways.items()]
        colours = [COLOURS[kind] for kind in ways]
        width = (16 + 7 * max(map(len, lines))) / 72
        size = {"width": f"{width:.2f}", "height": f"{22 * len(lines) / 72:.2f}", "class": "exit"}
        name = f"{at}_exit"
        self.graph.node(name, comment="|".join(lines), fillcolor=":".join(colours), **size)
        colour = colours[0] if len(colours) == 1 else SLATE
        if at in GATE_NAMES:
            self._beside(at, name, color=colour)
        else:
            self._beside(name, at, color=colour, dir="back")

    def _beside(self, left: str, right: str, **style: str) -> None:
        with self.graph.subgraph(graph_attr={"rank": "same"}) as row:
            row.edge(left, right, **style)

    def html(self) -> Html:
        return image(self.graph.source, self.description)

    def text(self) -> str:
        return self.description


def _end_of(result: Result) -> tuple[str, str]:
    """The stage or gate at which an event met its outcome, and why."""
    if failed := next((event for event in result.trace if event.error), None):
        return failed.stage, str(failed.error)
    at = "dispatch" if result.admission.runs_agent else result.gate or result.stage
    return at, result.admission.reason


def strip(result: Result, on: Callable[[str], str] | None = None, chosen: str = "") -> Html:
    """The way that one event took, as a line that wraps. With `on`, each stage can be clicked."""
    at, _ = _end_of(result)
    ran = result.trace.stages
    boxes = []
    for name in STAGE_NAMES if ran else ():
        words = name
        paint = "border:1px dashed rgba(128,128,128,0.6);opacity:0.6"
        if name == ("authorize" if at in GATE_NAMES else at):
            words = label(kind_of(result), name)
            paint = f"color:#fff;padding:1px 5px;background:{COLOURS[kind_of(result)]}"
        elif name in ran:
            paint = "padding:1px 5px;background:rgba(128,128,128,0.22)"
        style = f"border-radius:4px;padding:0 4px;{paint}"
        live = {"data_on": on(name), "tabindex": "0"} if on else {}
        boxes.append(tag("span", words, style=style, class_="ck-chosen" * (name == chosen), **live))
    return div(*boxes, style="display:flex;flex-wrap:wrap;gap:2px;font-size:11px;margin:6px 0")


def path(result: Result) -> Diagram:
    """The way that one event took."""
    at, reason = _end_of(result)
    ran = result.trace.stages
    kind = kind_of(result)
    colour = COLOURS[kind]
    outcome = label(kind, short(reason, 28))
    stage = "authorize" if at in GATE_NAMES else at
    note = f" [{at}: {outcome}]" if at in GATE_NAMES else f" [{outcome}]"
    diagram = Diagram(" → ".join(name + note * (name == stage) for name in ran))
    diagram.column(STAGE_NAMES, dict.fromkeys(ran, SLATE) | {stage: colour}, {})
    if at in GATE_NAMES:
        passed = GATE_NAMES[: GATE_NAMES.index(at)]
        diagram.gates(dict.fromkeys(passed, SLATE) | {at: colour}, {})
    diagram.exit(at, {kind: short(reason, 28)})
    return diagram


def pipeline(counts: Iterable[Result] | Mapping[tuple[str, str], int] | None = None) -> Diagram:
    """Every stage, gate and way out. Given results, each edge says how many took it.

    Instead of results, `counts` may map `(gate or stage, kind)` to how many events ended there.
    """
    if counts is None:
        ends = {(s.name, kind): 0 for s in STAGES if s.name != "authorize" for kind in s.exits}
        ends |= {(gate, "drop"): 0 for gate in GATE_NAMES}
        ends |= {("dispatch", "dispatch"): 0, ("dispatch", "observe_only"): 0}
    elif isinstance(counts, Mapping):
        ends = dict(counts)
    else:
        ends = Counter((result.gate or result.stage, kind_of(result)) for result in counts)

    split = STAGE_NAMES.index("authorize") + 1
    order = [*STAGE_NAMES[:split], *GATE_NAMES, *STAGE_NAMES[split:]]
    exits: dict[str, Counter[str]] = {name: Counter() for name in order}
    for (at, kind), number in ends.items():
        if at not in exits or kind not in COLOURS:
            raise LookupError(f"{(at, kind)!r} is not a (gate or stage, admission kind) pair")
        exits["dispatch" if kind in ("dispatch", "observe_only") else at][kind] += number

    entering = {}
    left = sum(ends.values())
    rows = []
    for name in order:
        entering[name] = left
        left -= exits[name].total()
        ways = ", ".join(label(kind) + (f" {n:,}" if n else "") for kind, n in exits[name].items())
        title = f"· {name}" if name in GATE_NAMES else name
        rows.append([title, _number(entering[name]) or "", ways])

    diagram = Diagram(text_table(rows), roomy=counts is not None)
    fills = dict.fromkeys(order, SLATE)
    diagram.column(STAGE_NAMES, fills, entering)
    diagram.gates(fills, entering)
    for at, kinds in exits.items():
        if kinds:
            diagram.exit(at, {kind: f"{kind} {n:,}" if n else kind for kind, n in kinds.items()})
    return diagram


def _number(count: int | None) -> str | None:
    return f"{count:,}" if count else None
