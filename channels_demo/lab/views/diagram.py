"""The pipeline as a picture, drawn from the kernel's own tables of stages and gates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise

import graphviz

from channels_demo.lab.views.drawing import image
from channels_demo.lab.views.look import LOOKS, Html, Shown, text_table
from channels_demo.why.text import kind_of, label, short
from kernel import GATES, STAGES, Result

STAGE_NAMES = [stage.name for stage in STAGES]
GATE_NAMES = [gate.__name__ for gate in GATES]
SLATE = "#626e7c"


class Diagram(Shown):
    """`graph` is a `graphviz.Digraph`. Stages are its top row, and the gates hang under theirs."""

    def __init__(self, description: str, *, roomy: bool = False) -> None:
        self.description = description
        self.graph = graphviz.Digraph(
            graph_attr={"nodesep": "0.2", "ranksep": "0.36" if roomy else "0.22"},
            node_attr={"shape": "box", "fixedsize": "true", "label": ""},
            edge_attr={"arrowsize": "0.5"},
        )

    def row(self, names: list[str], fills: Mapping[str, str], counts: Mapping[str, int]) -> None:
        """A chain of boxes. One without a fill was not reached; a count is of those that enter."""
        with self.graph.subgraph(graph_attr={"rank": "same"}) as row:
            for name in names:
                words, width = name.removesuffix("_gate"), "0.84" if name in GATE_NAMES else "0.95"
                row.node(name, comment=words, width=width, height="0.33", fillcolor=fills.get(name))
            for tail, head in pairwise(names):
                colour = fills.get(tail) and fills.get(head) and SLATE
                row.edge(tail, head, weight="100", color=colour, comment=_number(counts.get(head)))

    def gates(self, fills: Mapping[str, str], counts: Mapping[str, int]) -> None:
        self.row(GATE_NAMES, fills, counts)
        self.graph.edge("authorize", GATE_NAMES[0], weight="20", color=SLATE)

    def exit(self, at: str, ways: Mapping[str, str], count: int = 0, *, up: bool = False) -> None:
        """Where runs end, with words for each admission kind."""
        # DOT reads a backslash as an escape, and a bar separates our lines.
        lines = [label(k, text.replace("\\", "∖").replace("|", "¦")) for k, text in ways.items()]
        colours = [LOOKS[kind].colour for kind in ways]
        width, height = (12 + 6.5 * max(map(len, lines))) / 72, 22 * len(lines) / 72
        shape = {"width": f"{width:.2f}", "height": f"{height:.2f}", "class": "exit"}
        with self.graph.subgraph(graph_attr={"rank": "source"} if up else None) as row:
            row.node(f"{at}_exit", comment="|".join(lines), fillcolor=":".join(colours), **shape)
        colour = colours[0] if len(colours) == 1 else SLATE
        self.graph.edge(at, f"{at}_exit", color=colour, comment=_number(count))

    def html(self) -> Html:
        return image(self.graph.source, self.description)

    def text(self) -> str:
        return self.description


def path(result: Result) -> Diagram:
    """The way that one event took."""
    ran, kind = tuple(result.trace.stages), kind_of(result)
    failed = next((event for event in result.trace if event.error), None)
    if failed:
        return _path(ran, failed.stage, kind, failed.error)
    at = "dispatch" if result.admission.runs_agent else result.gate or result.stage
    return _path(ran, at, kind, result.admission.reason)


@lru_cache(256)
def _path(ran: tuple[str, ...], at: str, kind: str, reason: str) -> Diagram:
    colour, outcome = LOOKS[kind].colour, label(kind, short(reason, 28))
    stage = "authorize" if at in GATE_NAMES else at
    note = f" [{at}: {outcome}]" if at in GATE_NAMES else f" [{outcome}]"
    diagram = Diagram(" → ".join(name + note * (name == stage) for name in ran))
    fills = dict.fromkeys(ran, SLATE) | {stage: colour}
    diagram.row(STAGE_NAMES, fills, {})
    if at in GATE_NAMES:
        passed = GATE_NAMES[: GATE_NAMES.index(at)]
        diagram.gates(dict.fromkeys(passed, SLATE) | {at: colour}, {})
    diagram.exit(at, {kind: short(reason, 28)})
    if len(ran) > 1 and ran[-2] != STAGE_NAMES[-2]:  # It went straight on to finalize.
        diagram.graph.edge(*ran[-2:], color=colour, constraint="false", **{"class": "bypass"})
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
        if at not in exits or kind not in LOOKS:
            raise LookupError(f"{(at, kind)!r} is not a (gate or stage, admission kind) pair")
        exits["dispatch" if kind in ("dispatch", "observe_only") else at][kind] += number

    entering, left, rows = {}, sum(ends.values()), []
    for name in order:
        entering[name] = left
        left -= exits[name].total()
        ways = ", ".join(label(kind) + (f" {n:,}" if n else "") for kind, n in exits[name].items())
        rows.append(
            [f"· {name}" if name in GATE_NAMES else name, _number(entering[name]) or "", ways]
        )

    diagram = Diagram(text_table(rows), roomy=counts is not None)
    fills = dict.fromkeys(order, SLATE)
    diagram.row(STAGE_NAMES, fills, entering)
    diagram.gates(fills, {})
    for at, kinds in exits.items():
        if kinds:
            words = {kind: f"{n:,}" if n and len(kinds) > 1 else kind for kind, n in kinds.items()}
            diagram.exit(at, words, kinds.total(), up=at in STAGE_NAMES[split:])
    return diagram


def _number(count: int | None) -> str | None:
    return f"{count:,}" if count else None
