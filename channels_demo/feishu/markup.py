"""Replies as Feishu's rich text, the `post`."""

import json
from itertools import pairwise

from channels_demo.toolkit.api import Json
from kernel import Span, Styled

_STYLES = {"bold": "bold", "italic": "italic", "strike": "lineThrough"}


def size(piece: Styled) -> int:
    """The content is a string in the request, so it is escaped twice; at worst to ASCII."""
    return len(json.dumps(write_post(piece)))


def write_post(piece: Styled) -> str:
    """The `content` of a post. Text in these elements is never parsed, so it needs no escaping.

    That is not so in a `text` message or an `md` element, where `<at>` would notify people.
    """
    lines: list[list[Json]] = [[]]
    edges = {0, len(piece.text)} | {at for span in piece.spans for at in (span.start, span.end)}
    upcoming = list(reversed(piece.spans))
    around: list[Span] = []
    for start, end in pairwise(sorted(edges)):
        around = [span for span in around if span.end > start]
        while upcoming and upcoming[-1].start <= start:
            around.append(upcoming.pop())
        _write_run(lines, piece.text[start:end], {span.style: span.value for span in around})
    post = {"zh_cn": {"content": [line or [{"tag": "text", "text": ""}] for line in lines]}}
    return json.dumps(post, ensure_ascii=False, separators=(",", ":"))


def _write_run(lines: list[list[Json]], text: str, styles: dict[str, str]) -> None:
    if "pre" in styles:  # Tables come this way too: a post has none of its own.
        language = {"language": styles["pre"]} if styles["pre"] else {}
        if lines[-1]:  # A block cannot share its paragraph, with a list's bullet for example.
            lines.append([])
        lines[-1].append({"tag": "code_block", "text": text} | language)
        return
    element: Json = {"tag": "a", "href": styles["link"]} if "link" in styles else {"tag": "text"}
    if style := [name for ours, name in _STYLES.items() if ours in styles]:
        element["style"] = style
    for number, line in enumerate((f"`{text}`" if "code" in styles else text).split("\n")):
        if number:
            lines.append([])
        if line and "quote" in styles and not lines[-1]:
            lines[-1].append({"tag": "text", "text": "> "})
        if line:
            lines[-1].append(element | {"text": line})
