"""Charts made of plain HTML, so that a label stays text, suits any theme and never changes."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil

from channels_demo.lab.views import look
from channels_demo.lab.views.look import COLOURS, Html, View, bdi, div, muted, tag
from channels_demo.why.text import label, short

Counts = Mapping[str, int]  # By key of COLOURS.
HEIGHT = 84
_FIGURE = "display:inline-block;white-space:nowrap;margin-right:8px"


def stack(*views: View) -> View:
    return View(look.join(v.markup for v in views), "\n\n".join(v.plain for v in views if v.plain))


def beside(*views: View) -> View:
    padded = (div(view.markup, style="padding-right:12px") for view in views)
    return View(look.columns(*padded, width=400), stack(*views).plain)


def titled(title: str, view: View) -> View:
    return View(look.join([look.heading(title), view.markup]), f"{title}\n{view.plain}")


def remark(text: str) -> View:
    return View(div(muted(text), style="font-size:12px;margin-top:4px"), text)


def tiles(figures: Iterable[tuple[float, str]]) -> View:
    """Large numbers, each over its caption."""
    shown = [(f"{number:,.0f}", caption) for number, caption in figures]
    style = f"flex:1 1 100px;background:{look.WASH};border-radius:8px;padding:6px 12px"
    large = "font-size:20px;font-weight:600"
    each = (div(div(number, style=large), muted(caption), style=style) for number, caption in shown)
    markup = div(*each, style="display:flex;flex-wrap:wrap;gap:8px;margin:8px 0;font-size:12px")
    return View(markup, "; ".join(map(" ".join, shown)) + ".")


def tally(counts: Counts) -> str:
    return "  ".join(label(kind, f"{n:,}") for kind, n in _in_order(counts))


def bars(rows: Sequence[tuple[str, Counts]]) -> View:
    """A bar per label. The figures beside it say the same without colour."""
    most = max((sum(counts.values()) for _, counts in rows), default=1) or 1
    right = max((len(tally(counts)) for _, counts in rows), default=0) * 7.5 + 14
    lines = []
    for name, counts in rows:
        parts = (
            div(style=f"width:{100 * n / most:.1f}%;min-width:2px;{_paint(kind)}")
            for kind, n in _in_order(counts)
        )
        title = div(bdi(short(name)), style="width:38%;overflow-wrap:anywhere")
        bar = div(*parts, style="display:flex;flex:1 1 0px;height:13px")
        each = (tag("span", look.symbol(k), f" {n:,}", style=_FIGURE) for k, n in _in_order(counts))
        figures = div(*each, style=f"width:{right:.0f}px;max-width:36%")
        style = "display:flex;gap:8px;align-items:center;font-size:12px;margin:4px 0"
        lines.append(div(title, bar, figures, style=style))
    plain = [(short(name), tally(c), _blocks(c, most)) for name, c in rows]
    return View(look.join(lines), look.text_table(plain))


def timeline(steps: Sequence[tuple[str, Counts]], every: int) -> View:
    """A column per step, with the agent's runs at its foot, and a label for `every` so many."""
    totals = [sum(counts.values()) for _, counts in steps]
    most = max(totals)
    columns = []
    for name, counts in steps:
        parts = (
            div(style=f"height:{max(round(HEIGHT * n / most), 2)}px;{_paint(kind)}")
            for kind, n in reversed(_in_order(counts))
        )
        title = f"{name}  {tally(counts)}" if counts else ""
        columns.append(tag("div", *parts, title=title, style="flex:1 1 0px;margin-right:1px"))
    tick = f"width:{100 * every / len(steps):.2f}%;border-left:{look.RULE};box-sizing:border-box"
    ticks = (div("\xa0", name, style=tick) for name, _ in steps[: len(steps) - every + 1 : every])
    kinds = [kind for kind in COLOURS if any(kind in counts for _, counts in steps)]
    peak = f"The tallest is {most:,}."
    markup = [
        div(*columns, style=f"display:flex;align-items:flex-end;border-bottom:{look.RULE}"),
        div(*ticks, style="display:flex;font-size:11px;opacity:0.7"),
        div(*(look.join([look.badge(k), " "]) for k in kinds), muted(peak), style="margin-top:6px"),
    ]
    spark = "".join(" ▁▂▃▄▅▆▇█"[ceil(8 * total / most)] for total in totals)
    return View(div(*markup, style="font-size:12px"), f"{steps[0][0]} {spark} {steps[-1][0]}")


def progress(done: int, total: int) -> Html:
    filled = div(style=f"width:{100 * done // max(total, 1)}%;height:6px;background:#5c7cfa")
    track = div(filled, style=f"background:{look.WASH};margin:4px 0 8px")
    return div(muted(f"Replaying: {done:,} of {total:,} messages"), track, style="padding-top:8px")


def _in_order(counts: Counts) -> list[tuple[str, int]]:
    return [(kind, counts[kind]) for kind in COLOURS if counts.get(kind)]


def _paint(kind: str) -> str:
    """Drops are most of any chat. Paler, they let the agent's runs stand out."""
    return f"background:{look.tint(kind, 0.55) if kind == 'drop' else COLOURS[kind]}"


def _blocks(counts: Counts, most: int) -> str:
    lengths = [(kind, ceil(24 * n / most)) for kind, n in _in_order(counts)]
    return "".join(("░" if kind == "drop" else "█") * length for kind, length in lengths)


def headline(kind: str, title: str, notes: list[str]) -> View:
    lines = (remark(note).markup for note in notes)
    markup = look.card(kind, div(title, style="font-size:17px;font-weight:600"), *lines)
    return View(markup, "\n".join([title, *notes]))
