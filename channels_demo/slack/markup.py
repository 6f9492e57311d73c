"""Slack's mrkdwn and blocks, both ways: a reply on its way out, and a message on its way in."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from html import escape as escape_html
from typing import Any

from channels_demo.toolkit.api import Json
from channels_demo.toolkit.markdown import PIECES_KEPT, weave
from kernel import Span, Styled, chunk, utf8_bytes

MAX_SECTION = 3000

# Mrkdwn has no backslash. A mark such as * counts only at the edge of a word, so invisible
# characters decide: a zero-width space makes an edge, and a soft hyphen takes one away.
EDGE = "\u200b"
GLUE = "\u00ad"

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


def size(piece: Styled) -> int:
    """What a piece counts against a limit. Slack names no unit, and bytes are the strictest."""
    return utf8_bytes(Styled(to_mrkdwn(piece)))


def to_blocks(piece: Styled, buttons: Mapping[str, str]) -> list[Json]:
    """A piece with buttons under it. A message that has blocks shows only those."""
    # Unless it is `verbatim`, a section notifies the room of a plain "@here".
    texts = (
        {"type": "mrkdwn", "text": to_mrkdwn(each), "verbatim": True}
        for each in chunk(piece, MAX_SECTION, size)
    )
    elements = [
        {
            "type": "button",
            "text": {"type": "plain_text", "text": label, "emoji": False},
            "action_id": value,
            "value": value,
        }
        for label, value in buttons.items()
    ]
    sections = [{"type": "section", "text": text, "expand": True} for text in texts]
    return [*sections, {"type": "actions", "elements": elements}]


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
    own = text[start:end]
    before = text[start - 1 : start]
    after = text[end : end + 1]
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


# Reading. Blocks and cards are first turned into mrkdwn, so that one function spells it all out.

MENTION = re.compile(r"<@([^<>|]+)(?:\|[^<>]*)?>")
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_WORD = re.compile(r"[^\W_]+")
_NO_MARKS = str.maketrans("", "", "*_~`")

# An element that stands for one value: the key that holds it, and how mrkdwn writes it.
_ELEMENTS = {
    "user": ("user_id", "<@{}>"),
    "channel": ("channel_id", "<#{}>"),
    "usergroup": ("usergroup_id", "<!subteam^{}>"),
    "broadcast": ("range", "<!{}>"),
    "emoji": ("name", ":{}:"),
    "color": ("value", "{}"),
    "raw_number": ("value", "{}"),
}
# An element that holds a line of others, and how mrkdwn writes that.
_LINES = {
    "rich_text_section": "{}",
    "rich_text_quote": "&gt; {}",
    "rich_text_preformatted": "```{}```",
}
# In any other block, these keys hold words or addresses, and these hold what people do not see.
_WORDS = {
    "text", "title", "description", "caption", "label", "alt_text", "status", "author_name",
    "initial_value",
}  # fmt: skip
_ADDRESSES = ("url", "title_url", "video_url", "image_url", "join_url")
_UNSEEN = {
    "confirm", "placeholder", "options", "option_groups", "icon", "style", "filter",
    "slack_file", "file",  # These are read as files.
}  # fmt: skip


def readable(mrkdwn: str, names: Mapping[str, str]) -> str:
    """Mentions, links and entities as a person would type them. `names` are by user id."""

    def spell(token: re.Match[str]) -> str:
        target, label = token.groups()
        sigil = target[0]
        id = target[1:]
        if sigil in "@#":
            return f"{sigil}{label or escape(names.get(id, id))}"
        if sigil == "!":  # A broadcast, a user group or a date.
            return label or f"@{id.removeprefix('subteam^')}"
        # Slack links whatever looks like an address, and keeps what was typed as the label.
        if label and target in (f"http://{label}", f"mailto:{label}", f"tel:{label}"):
            return f"{label}"
        return f"{label} ({target})" if label and label != target else f"{target}"

    return unescape(_TOKEN.sub(spell, mrkdwn))


def unescape(text: str) -> str:
    """Only these three: to Slack, "&copy;" in an address is not a character."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def link(url: object, label: object) -> str:
    """A label, a link, or a labelled link, from values that may be missing."""
    words = escape(label) if isinstance(label, str) else ""
    if not (url and isinstance(url, str)):
        return words
    return f"<{escape(url).replace('|', '%7C')}{words and '|'}{words}>"


def join_once(first: str, second: str) -> str:
    """Both, unless one says all that the other does. Apps say things twice, for notifications."""
    if not (first and second) or first == second:
        return first or second
    one = f" {' '.join(_words(first)) or first} "
    other = f" {' '.join(_words(second)) or second} "
    if other in one:
        return first
    return second if one in other else f"{first}\n{second}"


def with_blocks(text: str, blocks: Iterable[Json]) -> str:
    """A message's `text`, and what its blocks show beyond that."""
    sources = [(block.get("type"), from_blocks(block)) for block in blocks]
    if sources in ([], [("rich_text", text)]):
        return text
    # A mark may stand inside a word, or between two, as a fence does.
    words = {*_words(text), *_WORD.findall(text)}
    targets = {token[1] for token in _TOKEN.finditer(text)}
    shown = []
    for kind, source in sources:
        # What a person types is in `text` and in rich text, but only that links a list or a canvas.
        if text and kind == "rich_text" and words.issuperset(_words(_TOKEN.sub(" ", source))):
            shown += [token[0] for token in _TOKEN.finditer(source) if token[1] not in targets]
        else:
            shown.append(source)
    return join_once(text, _lines(shown))


def from_card(card: Json) -> str:
    """An attachment in the style from before blocks, or a pasted table."""

    def mrkdwn(part: Json, key: str) -> str:
        return value if isinstance(value := part.get(key), str) else ""

    lines = [mrkdwn(card, "pretext")]
    for name, address in (("author_name", "author_link"), ("title", "title_link")):
        words = mrkdwn(card, name)
        lines.append(link(card[address], readable(words, {})) if card.get(address) else words)
    lines.append(mrkdwn(card, "text"))
    for field in _objects(card.get("fields")):
        parts = (field.get("title"), field.get("value"))
        lines.append(": ".join(str(part) for part in parts if part not in (None, "")))
    match card:
        case {"list_record": {"record": {"fields": cells}}}:  # An item of a list.
            lines += [link(None, cell.get("text")) for cell in _objects(cells)]
    lines += [from_blocks(card.get("blocks")), from_blocks(card.get("actions"))]
    if not any(lines):
        lines.append(mrkdwn(card, "fallback"))
    lines += [link(card.get(key), None) for key in ("image_url", "video_url")]
    return _lines(dict.fromkeys([*lines, mrkdwn(card, "footer")]))


def from_blocks(node: Any) -> str:
    """The words and links of any Block Kit tree. Slack adds kinds of block, so none is refused."""
    if isinstance(node, list):
        return _lines(map(from_blocks, node))
    if not isinstance(node, dict):
        return ""
    kind = str(node.get("type"))
    text = node.get("text")
    if kind in ("text", "mrkdwn") and isinstance(text, str):
        return _as_styled(node, escape(text) if kind == "text" else text)
    if kind in _ELEMENTS:
        key, form = _ELEMENTS[kind]
        return _as_styled(node, form.format(escape(str(node.get(key, "")))))
    if kind in _LINES:
        return _LINES[kind].format("".join(map(from_blocks, _objects(node.get("elements")))))
    if kind == "rich_text":
        return from_blocks(node.get("elements"))
    if kind == "rich_text_list":
        return _lines(f"• {from_blocks(item)}" for item in _objects(node.get("elements")))
    if kind in ("checkboxes", "radio_buttons"):
        return _from_checklist(node)
    if kind == "overflow":  # Of a menu, only the links say anything.
        return from_blocks([item for item in _objects(node.get("options")) if item.get("url")])
    return _from_any_block(node)


def files_in(node: Any) -> Iterator[Json]:
    """The files that a tree of blocks shows, as far as it describes them."""
    if isinstance(node, dict):
        match node:
            case {"slack_file": dict(file)} | {"type": "file", "file": dict(file)}:
                yield file
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from files_in(child)


def _from_checklist(node: Json) -> str:
    ticked = [*_objects(node.get("initial_options")), node.get("initial_option")]
    items = _objects(node.get("options"))
    return _lines(f"[{'x' if item in ticked else ' '}] {from_blocks(item)}" for item in items)


def _from_any_block(node: Json) -> str:
    lines = []
    for key, value in node.items():
        if key == "rows" and isinstance(value, list):
            lines += [" | ".join(map(from_blocks, row)) for row in value if isinstance(row, list)]
        elif key not in _UNSEEN:
            is_words = key in _WORDS and isinstance(value, str)
            lines.append(escape(value) if is_words else from_blocks(value))
    file_id = None if "file" in node else node.get("file_id")
    words = _lines(lines) or link(None, node.get("fallback") or file_id)
    if url := next(filter(None, map(node.get, _ADDRESSES)), None):
        return f"{words} {link(url, None)}" if "<" in words else link(url, unescape(words))
    return words


def _as_styled(node: Json, source: str) -> str:
    """Of all styles only code is kept, because a mention inside it is none."""
    style = node.get("style")
    return f"`{source}`" if isinstance(style, dict) and style.get("code") else source


def _words(mrkdwn: str) -> list[str]:
    return _WORD.findall(mrkdwn.translate(_NO_MARKS))


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, lines))


def _objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
