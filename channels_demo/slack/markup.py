"""Replies as Slack's mrkdwn."""

import re
from html import escape as escape_html

from channels_demo.toolkit.markdown import weave
from kernel import Span, Styled

# Mrkdwn has no backslash. A mark such as * counts only at the edge of a word, so invisible
# characters decide: a zero-width space makes an edge, and a soft hyphen takes one away.
EDGE, GLUE = "\u200b", "\u00ad"

_MARKS = {"bold": "*", "italic": "_", "strike": "~"}
_SPECIAL = re.compile(r"[&<>*_~`]")
# A bare address is skipped, and so is a mark inside a word or between spaces.
_LIVE_MARK = re.compile(
    r"https?://[^\s`*]+|(?<=[^\W_])[*_~](?=[^\W_])|(?<= )[*_~](?= )|([*_~`]|^&gt;)", re.MULTILINE
)
_FENCED = re.compile(r"(```.*?```)", re.DOTALL)
_LINE = re.compile(r"\S(?:[^\n]*\S)?")


def escape(text: str) -> str:
    """Slack's three entities. Without a `<`, text can mention nobody and link nowhere."""
    return escape_html(text, quote=False)


def to_mrkdwn(piece: Styled) -> str:
    """A piece of a reply. Its spans become formatting, and its text stays text."""
    text, spans = piece
    if not spans and not _SPECIAL.search(text):
        return text

    def defuse(found: re.Match[str]) -> str:
        return f"{GLUE}{found[1]}{GLUE}" if found[1] else found[0]

    can_pair = bool(spans) or any(text.count(mark) > 1 for mark in "*_~`")

    def literal(run: str) -> str:
        if not _SPECIAL.search(run):
            return run
        run = escape(run)
        return _LIVE_MARK.sub(defuse, run) if can_pair or "&gt;" in run else run

    def wrap(span: Span, inner: str) -> str:
        own = text[span.start : span.end]
        before, after = text[span.start - 1 : span.start], text[span.end : span.end + 1]
        if span.style == "pre":  # Slack would show a language's name as a line of the code.
            return "```\n" + re.sub("`(?=`)", "`" + EDGE, escape(own)) + "\n```"
        if span.style == "link":
            label = "" if own == span.value else "|" + literal(own.replace("\n", " "))
            return f"<{escape(span.value).replace('|', '%7C')}{label}>"
        if span.style == "quote":
            return _quote(inner, starts_line=before in ("", "\n"))
        if span.style == "code":  # Nothing can hold a backtick inside backticks.
            marked = inner if "`" in own else f"`{escape(own)}`"
        else:  # Formatting ends with its line, and cannot start or end at a space.
            mark = _MARKS[span.style]
            marked = _LINE.sub(lambda line: mark + line[0] + mark, inner)
        return _edge(before) + marked + _edge(after)

    return weave(piece, wrap, literal)


def _edge(neighbour: str) -> str:
    return "" if neighbour in " \n.,:;!?()" else EDGE


def _quote(inner: str, starts_line: bool) -> str:
    """Mark each line, except inside a code block, where the mark would be shown."""
    parts = _FENCED.split(inner)
    parts[::2] = [part.replace("\n", "\n> ") for part in parts[::2]]
    return "> " * starts_line + "".join(parts)
