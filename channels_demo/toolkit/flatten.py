"""The Markdown parser's events, written out as one text with spans."""

import re
import unicodedata
from collections.abc import Iterator
from io import StringIO
from itertools import zip_longest
from typing import Any
from urllib.parse import quote

from pyromark import Markdown, Options

from channels_demo.toolkit.dialect import hide, reveal
from kernel import Span, Styled
from kernel.extras.limits import mend

MAX_NESTING = 24  # Anything deeper is no prose, and is sent as it was written.
MAX_URL = 1000  # A longer address could not share a message with its label, so it becomes text.
MAX_COLUMN = 40  # One long cell must not pad every other row.
SPARE_CELLS = 1000  # Short rows are filled up, so a small text could ask for millions of cells.

_PARSER = Markdown(options=Options.ENABLE_TABLES | Options.ENABLE_STRIKETHROUGH)
_BLOCKS = {"Paragraph", "Heading", "BlockQuote", "CodeBlock", "List", "Table", "Rule"}
_STYLES = {
    "Strong": "bold",
    "Emphasis": "italic",
    "Strikethrough": "strike",
    "Heading": "bold",
    "BlockQuote": "quote",
}
_SAFE_LINK = re.compile(r"(?:https?://|mailto:)[^/]", re.IGNORECASE)
_PLACE = re.compile(r"[\w%~ -]++(?:[./#]+\w|:\S)|\.*/|[#@!]")  # A path, a scheme or a name.
_SUBSCRIPT = re.compile(rb"(?<=[A-Za-z0-9)\]])\[")
_NOT_IN_URL = re.compile(r"[^][\w;/?:@&=+$,.!~*'()#%-]+|%(?![0-9a-fA-F]{2})", re.ASCII)
_HOST = re.compile(r"(?<=://)[^/?#@:]{1,253}(?![^/?#:])")
_LANGUAGE = re.compile(r"[\w+#.-]{1,30}(?!\S)", re.ASCII)
_FENCE = re.compile(rb"(?:`+|~+)(.*)")
_NUMBER = re.compile(rb"(\d+)([.)])")
_UNDER_HEADINGS = re.compile(r"\n[ \t>]*+[|:-][|: \t\v\f-]*+(?=\n)")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_CELL_BREAK = re.compile(r" ?<br ?/?> ?", re.IGNORECASE)

Events = Iterator[tuple[Any, Any]]  # Each with its place in the source, in bytes.


def flatten(source: str) -> Styled:
    """Markdown as text and spans, or unchanged if it is too deep or has too many cells."""
    text = mend(source)  # The parser takes only valid Unicode.
    text = hide(text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd"))
    if "|" in text and _most_cells(text) > len(text) + SPARE_CELLS:
        return Styled(source)
    writer = _Writer(_PARSER.events_with_range(text, merge_text=True), text.encode())
    try:
        writer.write_children(0)
    except RecursionError:
        return Styled(source)
    return Styled(writer.out.getvalue(), tuple(writer.spans))


class _Writer:
    """Each method starts after an element's Start event, and reads up to its End."""

    def __init__(self, events: Events, source: bytes, *, in_cell: bool = False) -> None:
        self.events = events
        self.source = source
        self.in_cell = in_cell
        self.out = StringIO()
        self.spans: list[Span] = []
        self.open: list[str] = []
        self.lists = 0  # How many lists are open.

    def write_children(self, depth: int) -> str:
        """Write an element's children, and return the last run of text among them."""
        if depth > MAX_NESTING:
            raise RecursionError
        write = self.out.write
        text = ""
        last = None
        value: Any
        for event, place in self.events:
            # "Rule", {"Text": "a"}, {"Start": "Strong"} or {"Start": {"List": 1}}
            kind, value = event.popitem() if type(event) is dict else (event, "\n")
            if kind == "End":
                break
            if kind == "Start":
                kind, value = value.popitem() if type(value) is dict else (value, None)
            if last and (kind in _BLOCKS or last in _BLOCKS):
                write("\n" if self.lists else "\n\n")
            last = kind
            if kind == "Text":
                text = reveal(value)
                # A cell has no other way to break a line.
                write(_CELL_BREAK.sub("\n", text) if self.in_cell else text)
            elif kind in _STYLES:
                self.write_styled(_STYLES[kind], depth + 1)
            elif kind == "Code":
                text = reveal(value)
                self.write_code(text, "code")
            elif kind == "List":
                self.write_list(value is not None, depth + 1)
            elif kind in ("Link", "Image"):
                self.write_link(value, place, depth + 1)
            elif kind == "CodeBlock":
                self.write_code_block(value != "Indented", place)
            elif kind == "Table":
                self.write_code(self.table(place, depth + 1), "pre")
            elif kind == "Rule":
                write("――――――")
            elif value is None:  # A paragraph.
                self.write_children(depth + 1)
            else:  # A line break, or HTML.
                write(reveal(value))
        return text

    def write_styled(self, style: Any, depth: int, value: str = "") -> None:
        if style in self.open:  # No platform nests a style in itself.
            self.write_children(depth)
            return
        index = len(self.spans)
        start = self.out.tell()
        self.open.append(style)
        self.write_children(depth)
        self.open.pop()
        if self.out.tell() == start:  # A link with no label shows its address.
            self.out.write(value)
        if (end := self.out.tell()) > start:
            self.spans.insert(index, Span(start, end, style, value))

    def write_code(self, code: str, style: Any, language: str = "") -> None:
        if code:
            start = self.out.tell()
            self.out.write(code)
            self.spans.append(Span(start, start + len(code), style, language))

    def write_code_block(self, fenced: bool, place: dict[str, int]) -> None:
        fence = fenced and _FENCE.search(self.source, place["start"])
        info = reveal(fence[1].decode()).strip() if fence else ""  # The parser drops backslashes.
        language = found[0] if (found := _LANGUAGE.match(info)) else ""
        if caption := info.removeprefix(language).strip():  # Often a file's name.
            self.out.write(caption + "\n")  # People copy the code, so the caption stays outside.
        code = "".join(event["Text"] for event, _ in self.children())
        if language and not code.strip("\n"):  # With no code under it, the word is all there is.
            self.out.write(language)
        self.write_code(reveal(code).removesuffix("\n"), "pre", language)

    def write_list(self, numbered: bool, depth: int) -> None:
        indent = "   " * self.lists
        gap = ""
        marker = "•"
        written = b""  # The number that the agent gave the item before.
        number = 0
        self.lists += 1
        for event, place in self.events:
            if "End" in event:
                break
            if numbered and (found := _NUMBER.search(self.source, place["start"])):
                # Keep the agent's own numbers, unless it repeats one and leaves the counting to us.
                number = number + 1 if found[1] == written else int(found[1])
                written = found[1]
                marker = f"{number}{found[2].decode()}"
            self.out.write(f"{gap}{indent}{marker} ")
            self.write_children(depth + 1)
            gap = "\n"
        self.lists -= 1

    def write_link(self, link: dict[str, str], place: dict[str, int], depth: int) -> None:
        kind = link["link_type"]
        url = reveal(link["dest_url"])
        if kind == "Email":
            url = "mailto:" + url
        if not _SAFE_LINK.match(url) and (
            kind == "Autolink"
            or _SUBSCRIPT.match(self.source, place["start"])
            or not _PLACE.match(url)
        ):  # No link at all: <media:image>, handlers[i](event.id) or [a-z](x|y).
            self.cell(depth)  # Reads past its label.
            self.out.write(reveal(self.source[place["start"] : place["end"]].decode()))
            return
        if not self.in_cell and "link" not in self.open and (address := _address(url)):
            self.write_styled("link", depth, address)
        elif self.write_children(depth) != url and url:
            self.out.write(f" ({url})")
        if title := link["title"]:  # Chat has no tooltips.
            self.out.write(f" ({reveal(title)})")

    def table(self, place: dict[str, int], depth: int) -> str:
        rows = [[self.cell(depth) for _ in self.children()] for _ in self.children()]
        written = self.source[place["start"] : place["end"]].decode().rstrip("\n")
        inner = (row.lstrip(" \t>").removeprefix("|").rstrip(" \t|") for row in written.split("\n"))
        cells = map(len, map(_CELL_BORDER.split, inner))
        columns = len(rows[0])
        height = sum(max(map(len, row)) for row in rows)
        # The parser drops cells that have no heading.
        if max(cells) > columns or columns * height > len(written) + SPARE_CELLS:
            margin = self.source[self.source.rfind(b"\n", 0, place["start"]) + 1 : place["start"]]
            return reveal(margin.decode() + written)
        head, *body = ([*zip_longest(*row, fillvalue="")] for row in rows)
        lines = [*head, *(line for row in body for line in row)]
        widths = [min(max(map(_width, column)), MAX_COLUMN) for column in zip(*lines, strict=True)]
        lines.insert(len(head), tuple("-" * width for width in widths))
        return "\n".join(
            " | ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)).rstrip()
            for row in lines
        )

    def cell(self, depth: int) -> list[str]:
        """The lines of a table's cell, with no styles."""
        writer = _Writer(self.events, self.source, in_cell=True)
        writer.write_children(depth)
        return writer.out.getvalue().replace("\\|", "|").split("\n")

    def children(self) -> Events:
        """The first event of each child. The caller reads the others."""
        for event, place in self.events:
            if "End" in event:
                return
            yield event, place


def _address(url: str) -> str | None:
    """A URL that may be live, in characters that can break out of no platform's link."""
    if len(url) > MAX_URL or not _SAFE_LINK.match(url):
        return None
    if not url.isascii():
        url = _HOST.sub(lambda host: ".".join(map(_punycode, host[0].split("."))), url, count=1)
    url = _NOT_IN_URL.sub(lambda found: quote(found[0]), url)
    return url if len(url) <= MAX_URL else None


def _punycode(name: str) -> str:
    return name if name.isascii() or len(name) > 63 else "xn--" + name.encode("punycode").decode()


def _most_cells(text: str) -> int:
    """An upper bound on the parser's cells. A table ends at an empty line, if not before."""
    return sum(
        block.count("\n") * max((r.count("|") for r in _UNDER_HEADINGS.findall(block)), default=0)
        for block in text.split("\n\n")
    )


def _width(text: str) -> int:
    """Columns in a monospaced font, where CJK and emoji take two."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
