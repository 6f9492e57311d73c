"""A piece of a reply as Matrix content: always a plain body, and HTML when there is markup."""

import re
from html import escape

from pydantic_core import to_json

from channels_demo.matrix.wire import HTML
from channels_demo.toolkit.markdown import weave
from channels_demo.toolkit.packaged import Json
from kernel import Span, Styled

_TAGS = {"bold": "strong", "italic": "em", "strike": "del", "code": "code", "quote": "blockquote"}
_BLOCK_EDGE = re.compile(
    r"(?:<br>){0,2}(<(?:pre|blockquote)>)|(</(?:pre|blockquote)>)(?:<br>){0,2}"
)
_INDENT = re.compile(r"(?<=<br>) +")


def render(piece: Styled) -> Json:
    """The text fields of a message."""
    # Half a surrogate pair is not UTF-8, and the homeserver would refuse the whole event.
    piece = Styled(piece.text.encode(errors="replace").decode(), piece.spans)
    # In a reply, clients cut leading "> " lines from a plain body as if they were a fallback.
    if not piece.spans and not piece.text.startswith(">"):
        return {"body": piece.text}
    html = _BLOCK_EDGE.sub(r"\1\2", weave(piece, _html, _text))  # A block brings its own margin.
    html = _INDENT.sub(lambda spaces: "&nbsp;" * len(spaces[0]), html)
    return {"body": weave(piece, _plain, str), "format": HTML, "formatted_body": html}


def json_bytes(piece: Styled) -> int:
    """Both forms of the text share one limit, which counts JSON's escapes too."""
    return len(to_json(render(piece)))


def _text(text: str) -> str:
    return escape(text, quote=False).replace("\n", "<br>")


def _html(span: Span, inner: str) -> str:
    if span.style == "link":
        return f'<a href="{escape(span.value)}">{inner}</a>'
    if span.style == "pre":
        language = f' class="language-{escape(span.value)}"' if span.value else ""
        return f"<pre><code{language}>" + inner.replace("<br>", "\n") + "</code></pre>"
    return f"<{_TAGS[span.style]}>{inner}</{_TAGS[span.style]}>"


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
