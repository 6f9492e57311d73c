"""An agent's Markdown, parsed once into plain text and spans that every platform can render."""

import re
from collections.abc import Callable

from kernel import Span, Styled

# A piece is rendered to be measured, and soon after to be posted. A renderer may keep this many.
PIECES_KEPT = 64

# Each choice starts with a plain character, which lets `re` skip all other text at once.
_MAY_BE_MARKDOWN = re.compile(
    r"\*|`|\\|~~|\]\(|_(?<![^\W_]_)|&#?\w+;|<[^\s<>]*[:@]|\n(?:[ \t#>+=|:-]|\d+[.)])"
)
_MARKUP = re.compile(r"[][*`~<\\]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[#>=+-]", re.MULTILINE)
_MARKS = {"bold": "**", "italic": "*", "strike": "~~"}


def parse_markdown(source: str) -> Styled:
    """Lists get bullets, headings bold, and tables a monospaced block. HTML stays text."""
    if not _MAY_BE_MARKDOWN.search("\n" + source):
        return Styled(source)
    from channels_demo.toolkit.flatten import flatten  # Plain replies never load the parser.

    styled = flatten(source)
    return styled if styled.text.strip() else Styled(source)  # A lone "#" is still an answer.


def weave(piece: Styled, wrap: Callable[[Span, str], str], escape: Callable[[str], str]) -> str:
    """Markup for a piece: `escape` gets each run of text, `wrap` each span and its inner markup."""
    upcoming = list(reversed(piece.spans))

    def write(at: int, end: int) -> str:
        out = []
        while upcoming and upcoming[-1].start < end:
            span = upcoming.pop()
            out.append(escape(piece.text[at : span.start]))
            out.append(wrap(span, write(span.start, span.end)))
            at = span.end
        return "".join(out) + escape(piece.text[at:end])

    return write(0, len(piece.text))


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
        mark = _MARKS[span.style]
        words = inner.strip()  # Markdown ignores a mark that has a space on its inner side.
        return inner.replace(words, mark + words + mark, 1) if words else inner

    return weave(piece, wrap, lambda text: _MARKUP.sub(r"\\\g<0>", text))
