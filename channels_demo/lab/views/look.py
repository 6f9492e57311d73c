"""The colours, symbols and HTML pieces that every view is made of.

A stored notebook is untrusted at first, and JupyterLab then strips <style> and <svg>. So styles are
inline, and they set no text colour and only translucent backgrounds, which suits any theme.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

from channels_demo.why.text import SYMBOLS, label, printable, short

MAX_SHOWN = 12_000  # Characters of one text. An event may hold a megabyte.
RULE = "1px solid rgba(128,128,128,0.3)"
SLATE = "#626e7c"
_CELL = "text-align:left;vertical-align:top;white-space:normal;max-width:none;padding:4px 5px"
WASH = "rgba(128,128,128,0.1)"
# By admission kind. Each is dark enough for white text and light enough for a dark page.
COLOURS = {
    "dispatch": "#1a7f4b",
    "observe_only": "#8250df",
    "handled": "#1f6fd0",
    "drop": "#b35c00",
    "failed": "#cf222e",
}


def tint(kind: str, alpha: float = 0.16) -> str:
    red, green, blue = bytes.fromhex(COLOURS[kind][1:])
    return f"rgba({red},{green},{blue},{alpha})"


class Html(str):
    """Markup that is safe as it is. Any other value is somebody's text, and gets escaped."""


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escape(part) for part in parts))


def _escape(value: object) -> str:
    text = str(value)
    if len(text) > MAX_SHOWN:
        text = f"{text[:MAX_SHOWN]}… ({len(text) - MAX_SHOWN:,} more characters)"
    return escape(_sendable(text), quote=False)


def _sendable(value: object) -> str:
    """Half a surrogate pair is valid JSON, but could not be sent to the browser."""
    return str(value).encode(errors="replace").decode()


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_` is written as class, and `data_on` as data-on. An empty attribute is left out."""
    pairs = (
        f' {key.rstrip("_").replace("_", "-")}="{escape(_sendable(value))}"'
        for key, value in attributes.items()
        if value
    )
    return Html(f"<{name}{''.join(pairs)}>{join(children)}</{name}>")


def div(*children: object, **attributes: object) -> Html:
    return tag("div", *children, **attributes)


def bold(*children: object) -> Html:
    return tag("b", *children)


def bdi(text: object) -> Html:
    """Somebody's name or words, whose direction must not reorder the text around them."""
    return tag("bdi", text)


def root(*children: object) -> Html:
    """The outside of every view. Its classes keep MathJax from reading `$x$` as a formula."""
    style = "line-height:1.45;overflow-wrap:break-word"
    return tag("div", *children, class_="tex2jax_ignore mathjax_ignore", style=style)


def badge(kind: str, words: str | None = None) -> Html:
    return pill(label(kind, words), COLOURS[kind])


def symbol(kind: str) -> Html:
    return tag("span", SYMBOLS[kind], style=f"color:{COLOURS[kind]}")


def pill(words: str, colour: str) -> Html:
    style = "color:#fff;border-radius:9px;padding:1px 8px;font-size:12px;white-space:nowrap"
    return tag("span", words, style=f"background:{colour};{style}")


def muted(*children: object) -> Html:
    return tag("span", *children, style="opacity:0.7")


def heading(*children: object) -> Html:
    return div(tag("b", *children), style="margin:10px 0 4px")


def prose(text: str) -> Html:
    """Somebody's words: line breaks kept, in their own direction, scrolling if they are long."""
    style = "white-space:pre-wrap;word-break:break-word;max-height:14em;overflow-y:auto"
    return tag("div", text, dir="auto", style=style)


def breakable(key: str) -> Html:
    """A key or a name that wraps after its colons and underscores."""
    return Html(_escape(key).replace(":", ":<wbr>").replace("_", "_<wbr>"))


def code(*children: object, lines: int = 32) -> Html:
    style = "margin:4px 0;padding:6px 10px;border-radius:6px;font-size:12px;line-height:1.4"
    scroll = f"white-space:pre-wrap;word-break:break-word;max-height:{lines}em;overflow-y:auto"
    return tag("pre", *children, style=f"background:{WASH};{style};{scroll}")


def fold(title: str, *children: object) -> Html:
    return tag("details", tag("summary", title, style="cursor:pointer;opacity:0.8"), *children)


def card(kind: str, *children: object) -> Html:
    edge = f"border-left:4px solid {COLOURS[kind]}"
    return div(*children, style=f"{edge};padding:2px 0 2px 12px;margin:6px 0")


def columns(*children: object, width: int = 200) -> Html:
    """Side by side where there is room, else one under another."""
    each = (div(child, style=f"flex:1 1 {width}px;min-width:0") for child in children)
    return div(*each, style="display:flex;flex-wrap:wrap;gap:10px")


def spread(*cells: object) -> Html:
    """A line of cells that share its width, so that none is ever out of sight."""
    style = "flex:1 1 0px;min-width:0;display:flex;align-items:center"
    each = (div(cell, style=style) for cell in cells)
    return div(*each, style="display:flex;gap:3px;margin-bottom:3px")


def table(rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> Html:
    def line(name: str, cells: Sequence[object]) -> Html:
        return tag("tr", *(tag(name, cell, style=_CELL) for cell in cells))

    head = tag("thead", line("th", header)) if header else ""
    body = tag("tbody", *(line("td", row) for row in rows))
    whole = tag("table", head, body, style="margin:4px 0;table-layout:auto")
    return div(whole, style="overflow-x:auto")


def frame_table(frame: pd.DataFrame) -> Html:
    return table(frame.itertuples(index=False), list(frame.columns))


def text_table(rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> str:
    """The plain-text twin of `table`. pandas would align it to the right."""
    lines = [[short(cell, 100) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Shown:
    """Something with a rich form for a notebook and a plain one for a terminal."""

    def html(self) -> Html:
        raise NotImplementedError

    def text(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return printable(self.text())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return str(root(self.html()))


@dataclass(repr=False)
class View(Shown):
    """Both forms, ready made."""

    markup: Html
    plain: str

    def html(self) -> Html:
        return self.markup

    def text(self) -> str:
        return self.plain
