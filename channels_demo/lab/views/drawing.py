"""From a graphviz graph to a small SVG that is the same on every machine.

Graphviz measures text with the machine's fonts. So it lays out empty boxes of fixed sizes, and the
words are written in afterwards.
"""

from functools import lru_cache
from math import atan2, degrees
from typing import Any

import pygraphviz

from channels_demo.lab.views.look import Html, join, tag

GREY = "#848d97"  # Readable on white and on black: an image cannot inherit the page's colours.
MARGIN = 4


@lru_cache(256)
def draw(source: str) -> tuple[str, int]:
    """The SVG of a DOT source, and its width. Words are in each node's and edge's `comment`."""
    graph = pygraphviz.AGraph(string=source)
    graph.layout("dot")
    _, _, right, top = map(float, graph.graph_attr["bb"].split(","))
    width = round(right) + 2 * MARGIN + 40  # A count may stand right of the last column.
    height = round(top) + 2 * MARGIN

    def point(text: str) -> tuple[int, int]:
        x, y = map(float, text.split(",")[-2:])
        return round(x) + MARGIN, height - MARGIN - round(y)

    shapes = []
    for edge in graph.edges():
        tip, *curve = (point(each) for each in edge.attr["pos"].split())
        shapes.append(_edge(edge.attr, tip, curve[::-1] if edge.attr["dir"] == "back" else curve))
    shapes += [_node(node.attr, *point(node.attr["pos"])) for node in graph.nodes()]
    font = "font-family='Helvetica,Arial,sans-serif' font-size='12' text-anchor='middle'"
    opening = f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' {font}>"
    return f"{opening}{''.join(shapes)}</svg>", width


def image(source: str, description: str) -> Html:
    """An <img>, because an untrusted notebook shows those and hides inline SVG."""
    svg, width = draw(source)
    address = "data:image/svg+xml;charset=utf-8," + svg.replace("%", "%25").replace("#", "%23")
    address = address.replace("&", "&amp;").replace('"', "&quot;")
    alt = join([description]).replace('"', "&quot;")
    style = f"width:{width}px;max-width:100%"
    return tag("div", Html(f'<img alt="{alt}" style="{style}" src="{address}">'))


def _node(attr: Any, x: int, y: int) -> str:
    """A box, or a stack of them with a fill for each line."""
    lines = attr["comment"].split("|")
    fills = (attr["fillcolor"] or "").split(":")
    width, height = (round(float(attr[side]) * 72) for side in ("width", "height"))
    each = height // len(lines)
    top = y - height // 2
    svg = ""
    for line, fill in zip(lines, fills, strict=True):
        paint = f"fill='{fill}'" if fill else f"fill='none' stroke='{GREY}' stroke-dasharray='3'"
        box = f"x='{x - width // 2}' y='{top}' width='{width}' height='{each}'"
        svg += f"<rect {box} rx='{11 if attr['class'] == 'exit' else 5}' {paint}/>"
        svg += _words(line, x, top + each // 2 + 4, "white" if fill else GREY)
        top += each
    return svg


def _edge(attr: Any, tip: tuple[int, int], curve: list[tuple[int, int]]) -> str:
    colour = attr["color"] or GREY
    x, y = curve[-1]
    start, *rest = (f"{x},{y}" for x, y in curve)
    stroke = "stroke-width='2'" if attr["color"] else "opacity='.6'"
    line = f"<path d='M{start}C{' '.join(rest)}' fill='none' stroke='{colour}' {stroke}/>"
    turn = f"translate({x},{y})rotate({round(degrees(atan2(tip[1] - y, tip[0] - x)))})"
    head = f"<path d='M0,-3l6,3l-6,3' fill='{colour}' transform='{turn}'/>"
    if not (count := attr["comment"]):
        return line + head
    beside = _words(count, tip[0] + 10, (curve[0][1] + tip[1]) // 2 + 4, GREY)
    return f"{line}{head}<g text-anchor='start'>{beside}</g>"


def _words(text: str, x: int, y: int, colour: str) -> str:
    return f"<text x='{x}' y='{y}' fill='{colour}'>{join([text])}</text>"
