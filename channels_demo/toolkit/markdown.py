"""An agent's Markdown, parsed once into plain text and spans that every platform can render."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from kernel import Span, Styled

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_NESTING = 20  # The parser looks this far ahead at every unclosed bracket.
MAX_URL = 1000  # A longer address could not share a message with its label, so it becomes text.
MAX_COLUMN = 40  # One long cell must not pad every other row.

_MAY_BE_MARKDOWN = re.compile(
    r"[*`\\]|~~|\]\(|(?<![^\W_])_|&#?\w+;|<[^\s<>]*[:@]|^(?:[ \t#>+=|:-]|\d+[.)])", re.MULTILINE
)
_SAFE_LINK = re.compile(r"(?:https?://|mailto:)[^/]", re.IGNORECASE)
_LANGUAGE = re.compile(r"[\w+#.-]{1,30}(?!\S)", re.ASCII)
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_CELL_BREAK = re.compile(r" ?<br ?/?> ?", re.IGNORECASE)
_MARKUP = re.compile(r"[][*`~<\\]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[#>=+-]", re.MULTILINE)
_MARKS = {"bold": "**", "italic": "*", "strike": "~~"}
_STYLES = {
    "strong": "bold",
    "em": "italic",
    "s": "strike",
    "heading": "bold",
    "blockquote": "quote",
}


def parse_markdown(source: str) -> Styled:
    """Lists get bullets, headings bold, and tables a monospaced block. HTML stays text."""
    if not _MAY_BE_MARKDOWN.search(source):
        return Styled(source)
    tokens = _parser().parse(source)
    if any(token.level >= MAX_NESTING - 1 for token in tokens):  # The parser drops what is deeper.
        return Styled(source)
    styled = _Writer(source).write_blocks(iter(tokens)).result()
    return styled if styled.text.strip() else Styled(source)  # A lone "#" is still an answer.


def weave(piece: Styled, wrap: Callable[[Span, str], str], escape: Callable[[str], str]) -> str:
    """Markup for a piece: `escape` gets each run of text, `wrap` each span and its inner markup."""
    text, spans = piece
    upcoming = 0

    def between(start: int, end: int) -> str:
        nonlocal upcoming
        out = []
        while upcoming < len(spans) and spans[upcoming].start < end:
            span = spans[upcoming]
            upcoming += 1
            out += [escape(text[start : span.start]), wrap(span, between(span.start, span.end))]
            start = span.end
        return "".join(out) + escape(text[start:end])

    return between(0, len(text)) if spans else escape(text)


def to_markdown(piece: Styled) -> str:
    """For a platform that speaks Markdown: each piece opens and closes its own fences."""

    def wrap(span: Span, inner: str) -> str:
        if span.style in ("pre", "code"):
            code = piece.text[span.start : span.end]
            ticks = "`" * max(map(len, re.findall("`+", code)), default=0) + "`"
            if span.style == "code":
                return f"{ticks} {code} {ticks}" if "`" in code else f"{ticks}{code}{ticks}"
            fence = max(ticks, "```")
            own_line = "\n" if span.start and piece.text[span.start - 1] != "\n" else ""
            return f"{own_line}{fence}{span.value}\n{code}\n{fence}"
        if span.style == "link":
            return f"[{inner}]({span.value.replace('(', '%28').replace(')', '%29')})"
        if span.style == "quote":
            return "> " + inner.replace("\n", "\n> ")
        mark, words = _MARKS[span.style], inner.strip()  # A mark beside a space is no mark.
        return inner.replace(words, mark + words + mark, 1) if words else inner

    return weave(piece, wrap, lambda text: _MARKUP.sub(r"\\\g<0>", text))


@cache
def _parser() -> MarkdownIt:
    from channels_demo.toolkit.dialect import build_parser  # Plain replies never pay for it.

    return build_parser(MAX_NESTING)


class _Writer:
    """Walks the parser's flat tokens. Each method consumes up to its own closing token."""

    def __init__(self, source: str, *, plain: bool = False) -> None:
        self.source, self.plain = source, plain
        self.lines: list[str] = []
        self.parts: list[str] = []
        self.length = self.depth = 0
        self.spans: list[Span] = []
        self.open: list[str] = []
        self.gap = ""  # What separates the next block from the last.

    def result(self) -> Styled:
        return Styled("".join(self.parts), tuple(s for s in self.spans if s.start < s.end))

    def write(self, text: str) -> None:
        text, self.gap = self.gap + text, ""
        self.parts.append(text)
        self.length += len(text)

    @contextmanager
    def styled(self, style: Any, value: str = "") -> Iterator[None]:
        self.write("")
        if style in self.open:  # No platform nests a style in itself.
            yield
            return
        index, start = len(self.spans), self.length
        self.spans.append(Span(start, start, style))
        self.open.append(style)
        yield
        self.open.pop()
        self.spans[index] = Span(start, self.length, style, value)

    def write_blocks(self, tokens: Iterator[Token]) -> _Writer:
        for token in tokens:
            kind = token.type.removesuffix("_open")
            if token.nesting < 0:
                break
            if kind == "inline":
                self.write_inline(iter(token.children or ()))
            elif kind in _STYLES:
                with self.styled(_STYLES[kind]):
                    self.write_blocks(tokens)
            elif kind in ("fence", "code_block"):
                code, info = token.content.removesuffix("\n"), token.info.strip()
                language = found[0] if (found := _LANGUAGE.match(info)) else ""
                if caption := info.removeprefix(language).strip():  # Often a file's name.
                    self.write(caption + "\n")  # Outside the code, which people copy.
                self.write_code(code, language)
            elif kind == "formula":
                self.write(token.content)
            elif kind == "table":
                self.write_code(self.table(token, tokens))
            elif kind.endswith("_list"):
                self.write_list(tokens)
            elif kind == "hr":
                self.write("――――――")
            else:
                self.write_blocks(tokens)
            self.gap = "\n" if self.depth else "\n\n"
        return self

    def write_code(self, code: str, language: str = "") -> None:
        with self.styled("pre", language):
            self.write(code)

    def write_list(self, tokens: Iterator[Token]) -> None:
        self.depth += 1
        written, number = "", 0
        for item in tokens:
            if item.nesting < 0:
                break
            # Keep the agent's own numbers, unless it repeats one and leaves the counting to us.
            written, number = item.info, number + 1 if item.info == written else int(item.info)
            marker = f"{number}{item.markup}" if item.info else "•"
            self.write("   " * (self.depth - 1) + marker + " ")
            self.write_blocks(tokens)
            self.gap = "\n"
        self.depth -= 1

    def write_inline(self, tokens: Iterator[Token]) -> None:
        for token in tokens:
            kind = token.type.removesuffix("_open")
            if token.nesting < 0:
                break
            if kind in _STYLES:
                with self.styled(_STYLES[kind]):
                    self.write_inline(tokens)
            elif kind == "code_inline":
                with self.styled("code"):
                    self.write(token.content)
            elif token.markup == "autolink" and not _SAFE_LINK.match(str(token.attrs["href"])):
                self.write("<")  # Such as <media:image>, which is no link at all.
                self.write_inline(tokens)
                self.write(">")
            elif kind == "link":
                self.write_link(str(token.attrs["href"]), tokens)
            elif kind == "image":
                self.write_link(str(token.attrs["src"]), iter(token.children or ()))
            elif self.plain and kind == "text":  # A cell has no other way to break a line.
                self.write(_CELL_BREAK.sub("\n", token.content))
            else:
                self.write("\n" if kind.endswith("break") else token.content)
            if title := token.attrs.get("title"):  # Chat has no tooltips.
                self.write(f" ({title})")

    def write_link(self, url: str, label: Iterator[Token]) -> None:
        live = _SAFE_LINK.match(url) and len(url) <= MAX_URL and not self.plain
        if live and "link" not in self.open:
            with self.styled("link", url):
                start = self.length
                self.write_inline(label)
                self.write("" if self.length > start else url)
        else:
            start = len(self.parts)
            self.write_inline(label)
            self.write("" if "".join(self.parts[start:]) == url or not url else f" ({url})")

    def table(self, opening: Token, tokens: Iterator[Token]) -> str:
        rows: list[list[str]] = []
        for token in tokens:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline":
                cell = _Writer("", plain=True)
                cell.write_inline(iter(token.children or ()))
                rows[-1].append(cell.result().text)
        self.lines = self.lines or re.split(r"\r\n?|\n", self.source)
        written = self.lines[slice(*opening.map or (0, 0))]
        if any(len(_CELL_BORDER.split(row.strip(" \t>|"))) > len(rows[0]) for row in written):
            return "\n".join(written)  # The parser drops cells that have no heading.
        head, *body = ([*zip_longest(*(c.split("\n") for c in row), fillvalue="")] for row in rows)
        lines = [*head, *(line for row in body for line in row)]
        widths = [min(max(map(_width, column)), MAX_COLUMN) for column in zip(*lines, strict=True)]
        lines.insert(len(head), tuple("-" * width for width in widths))
        return "\n".join(
            " | ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)).rstrip()
            for row in lines
        )


def _width(text: str) -> int:
    """Columns in a monospaced font, where CJK and emoji take two."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
