"""A piece of a reply as Matrix content: always a plain body, and HTML when there is markup."""

import re
from functools import lru_cache
from html import escape

from pydantic_core import to_json

from channels_demo.matrix.wire import HTML
from channels_demo.toolkit.markdown import PIECES_KEPT, weave
from channels_demo.toolkit.packaged import Json
from kernel import Span, Styled

_TAGS = {"bold": "strong", "italic": "em", "strike": "del", "code": "code", "quote": "blockquote"}
_BLOCK_EDGE = re.compile(
    r"<(?:br><){0,2}((?:pre|blockquote)>)|<(/(?:pre|blockquote)>)(?:<br>){0,2}"
)
_INDENT = re.compile(r"<br>( +)")


def render(piece: Styled) -> Json:
    """The text fields of a message."""
    # In a reply, clients cut leading "> " lines from a plain body as if they were a fallback.
    if not piece.spans and not piece.text.startswith(">"):
        return {"body": piece.text}
    body, html = _both_forms(piece)
    return {"body": body, "format": HTML, "formatted_body": html}


def json_bytes(piece: Styled) -> int:
    """Both forms of the text share one limit, which counts JSON's escapes too."""
    return len(to_json(render(piece)))


@lru_cache(PIECES_KEPT)
def _both_forms(piece: Styled) -> tuple[str, str]:
    html = weave(piece, _html, _text)
    if "<pre>" in html or "<blockquote>" in html:  # A block brings its own margin.
        html = _BLOCK_EDGE.sub(lambda edge: "<" + (edge[1] or edge[2]), html)
    html = _INDENT.sub(lambda spaces: "<br>" + "&nbsp;" * len(spaces[1]), html)
    return weave(piece, _plain, str), html


def _text(text: str) -> str:
    return escape(text, False).replace("\n", "<br>")


def _html(span: Span, inner: str) -> str:
    if span.style == "link":
        return f'<a href="{escape(span.value)}">{inner}</a>'
    if span.style == "pre":
        language = f' class="language-{escape(span.value)}"' if span.value else ""
        return f"<pre><code{language}>" + inner.replace("<br>", "\n") + "</code></pre>"
    tag = _TAGS[span.style]
    return f"<{tag}>{inner}</{tag}>"


def _plain(span: Span, inner: str) -> str:
    """For notifications and text clients: emphasis can go, but not an address or a meaning."""
    match span.style:
        case "link" if inner != span.value.removeprefix("mailto:"):
            return f"{inner} ({span.value})"
        case "pre":
            return f"```{span.value}\n{inner}\n```"
        case "strike":
            return f"~~{inner}~~"
        case "quote":
            return "│ " + inner.replace("\n", "\n│ ")
    return inner
