"""Slack's mrkdwn, in both directions."""

import re
from collections.abc import Mapping
from html import escape as escape_html
from typing import Any

from channels_demo.slack.wire import Attachment
from channels_demo.toolkit.markdown import weave
from kernel import Span, Styled

# Mrkdwn has no backslash. A mark such as * counts only at the edge of a word, so invisible
# characters decide: a zero-width space makes an edge, and a soft hyphen takes one away.
EDGE, GLUE = "\u200b", "\u00ad"

MENTION = re.compile(r"<@([^<>|]+)(?:\|[^<>]*)?>")
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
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


def unescape(text: str) -> str:
    # Only these three: to Slack, "&copy;" in an address is not a character.
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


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


def readable(mrkdwn: str, names: Mapping[str, str]) -> str:
    """Mentions, links and entities as a person would type them. `names` are by user id."""

    def spell(token: re.Match[str]) -> str:
        target, label = token[1], token[2]
        sigil, id = target[0], target[1:]
        if sigil in "@#":
            return sigil + (label or escape(names.get(id, id)))
        if sigil == "!":  # A broadcast, a user group or a date.
            return label or "@" + id.removeprefix("subteam^")
        if not label or label == target:
            return target
        # Slack links whatever looks like an address, and keeps what was typed as the label.
        typed = target in (f"http://{label}", f"mailto:{label}", f"tel:{label}")
        return label if typed else f"{label} ({target})"

    if "<" in mrkdwn:
        mrkdwn = _TOKEN.sub(spell, mrkdwn)
    return unescape(mrkdwn) if "&" in mrkdwn else mrkdwn


def from_attachment(card: Attachment) -> str:
    """A bot's card or a pasted table, as mrkdwn."""
    parts = (
        card.pretext,
        card.title,
        card.text,
        from_blocks(card.fields),
        from_blocks(card.blocks),
    )
    return "\n".join(filter(None, parts)) or card.fallback or ""


_INLINE = ("rich_text_section", "rich_text_preformatted", "rich_text_quote")
_ELEMENTS = {
    "user": ("user_id", "<@{}>"),
    "channel": ("channel_id", "<#{}>"),
    "usergroup": ("usergroup_id", "<!subteam^{}>"),
    "broadcast": ("range", "<!{}>"),
    "link": ("url", "<{}>"),
    "emoji": ("name", ":{}:"),
    "raw_number": ("value", "{}"),
    "image": ("alt_text", "{}"),
}


def from_blocks(node: Any, between: str = "\n") -> str:
    """The words of any Block Kit tree, as mrkdwn. Slack adds kinds of block, so none is refused."""
    if isinstance(node, list):
        return between.join(filter(None, map(from_blocks, node)))
    if not isinstance(node, dict):
        return ""
    kind, text, rows = str(node.get("type")), node.get("text"), node.get("rows")
    if kind in _ELEMENTS:
        key, form = _ELEMENTS[kind]
        return form.format(escape(str(node.get(key, ""))))
    if isinstance(rows, list):
        cells = (map(from_blocks, row) for row in rows if isinstance(row, list))
        return "\n".join(map(" | ".join, cells))
    if isinstance(text, str):
        return text if kind == "mrkdwn" else escape(text)
    if "type" not in node:  # A field of an old-style card.
        return ": ".join(str(node[key]) for key in ("title", "value") if node.get(key))
    elements = from_blocks(node.get("elements"), "" if kind in _INLINE else "\n")
    return "\n".join(filter(None, (from_blocks([text, node.get("fields")]), elements)))
