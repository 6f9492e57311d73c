"""What the report card and a hunt's finding look like.

Styles are inline, because a notebook that is not yet trusted loses its style sheets.
"""

from html import escape
from textwrap import indent
from typing import NamedTuple


class Mark(NamedTuple):
    symbol: str
    colour: str


PASSED = Mark("✓", "#1a8f4c")
FAILED = Mark("✗", "#e0483e")
SKIPPED = Mark("–", "#888")
_CELL = 'style="text-align:left;vertical-align:top;padding:2px 10px 2px 0;max-width:none"'


def framed(mark: Mark, title: str, markup: str = "") -> str:
    # The class keeps MathJax away from a pair of dollar signs.
    style = f"border-left:4px solid {mark.colour};padding-left:12px"
    heading = f'<b><span style="color:{mark.colour}">{mark.symbol}</span> {escape(title)}</b>'
    return f'<div class="tex2jax_ignore" style="{style}">{heading}{markup}</div>'


def table(rows: dict[str, str]) -> str:
    """Each name beside its markup."""
    lines = (
        f'<tr style="background:none"><th {_CELL}>{name.replace(" ", "&nbsp;")}</th>'
        f"<td {_CELL}>{markup}</td></tr>"
        for name, markup in rows.items()
    )
    return f'<table style="margin:6px 0;table-layout:auto">{"".join(lines)}</table>'


def rows_as_html(rows: dict[str, str]) -> str:
    def block(name: str, text: str) -> str:
        font = ";font-family:monospace" if name in ("Trace", "Code") else ""
        return f'<div style="white-space:pre-wrap;word-break:break-word{font}">{escape(text)}</div>'

    return table({name: block(name, text) for name, text in rows.items()})


def rows_as_text(rows: dict[str, str]) -> list[str]:
    return [f"    {name:<11}{indent(text, ' ' * 15).lstrip()}" for name, text in rows.items()]
