"""Replies as Slack's mrkdwn."""

import re
from functools import lru_cache, partial
from html import escape as escape_html

from channels_demo.toolkit.markdown import PIECES_KEPT, weave
from kernel import Span, Styled

# Mrkdwn has no backslash. A mark such as * counts only at the edge of a word, so invisible
# characters decide: a zero-width space makes an edge, and a soft hyphen takes one away.
EDGE, GLUE = "\u200b", "\u00ad"

_MARKS = {"bold": "*", "italic": "_", "strike": "~"}
_EDGES = " \n.,:;!?()"
_SPECIAL = re.compile(r"[&<>*_~`]")
# A bare address is skipped, and so is a mark inside a word or between spaces.
_LIVE_MARK = re.compile(
    r"https?://[^\s`*]+|(?<=[^\W_])[*_~](?=[^\W_])|(?<= )[*_~](?= )|([*_~`]|^&gt;)", re.MULTILINE
)
_FENCED = re.compile(r"(```.*?```)", re.DOTALL)
_TICK_BEFORE_TICK = re.compile("`(?=`)")
_LINE = re.compile(r"\S(?:[^\n]*\S)?")


def escape(text: str) -> str:
    """Slack's three entities. Without a `<`, text can mention nobody and link nowhere."""
    return escape_html(text, quote=False)


def to_mrkdwn(piece: Styled) -> str:
    """A piece of a reply. Its spans become formatting, and its text stays text."""
    return _write(piece) if piece.spans or _SPECIAL.search(piece.text) else piece.text


@lru_cache(PIECES_KEPT)
def _write(piece: Styled) -> str:
    text, spans = piece
    if spans:
        return weave(piece, partial(_wrap, text), _literal if _SPECIAL.search(text) else str)
    can_pair = any(text.count(mark) > 1 for mark in "*_~`")
    return _literal(text) if can_pair or ">" in text else escape(text)


def _literal(run: str) -> str:
    return _LIVE_MARK.sub(_defuse, escape(run)) if _SPECIAL.search(run) else run


def _defuse(found: re.Match[str]) -> str:
    return f"{GLUE}{found[1]}{GLUE}" if found[1] else found[0]


def _wrap(text: str, span: Span, inner: str) -> str:
    start, end, style, value = span
    own, before, after = text[start:end], text[start - 1 : start], text[end : end + 1]
    if style == "pre":  # Slack would show a language's name as a line of the code.
        return "```\n" + _TICK_BEFORE_TICK.sub("`" + EDGE, escape(own)) + "\n```"
    if style == "link":
        label = "" if own == value else "|" + _literal(own.replace("\n", " "))
        return f"<{escape(value).replace('|', '%7C')}{label}>"
    if style == "quote":
        return _quote(inner, starts_line=before in ("", "\n"))
    if style == "code":  # Nothing can hold a backtick inside backticks.
        marked = inner if "`" in own else f"`{escape(own)}`"
    else:  # Formatting ends with its line, and cannot start or end at a space.
        mark = _MARKS[style]
        marked = _LINE.sub(lambda line: mark + line[0] + mark, inner)
    return ("" if before in _EDGES else EDGE) + marked + ("" if after in _EDGES else EDGE)


def _quote(inner: str, starts_line: bool) -> str:
    """Mark each line, except inside a code block, where the mark would be shown."""
    parts = _FENCED.split(inner)
    parts[::2] = [part.replace("\n", "\n> ") for part in parts[::2]]
    return "> " * starts_line + "".join(parts)
