"""Cuts a long reply into pieces that a platform accepts.

Markup is kept beside the text as ranges, never inside it. So a cut cannot break a tag, and a code
block or bold run that crosses one is simply present in both pieces.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple


class Span(NamedTuple):
    """A style over `text[start:end]`. `value` is a link's address or a code block's language."""

    start: int
    end: int
    style: Literal["bold", "italic", "strike", "code", "pre", "link", "quote"]
    value: str = ""


class Styled(NamedTuple):
    """Plain text and its spans, which nest properly and are listed outermost first."""

    text: str
    spans: tuple[Span, ...] = ()


def characters(piece: Styled | str) -> int:
    return len(_plain(piece))


def utf16_units(piece: Styled | str) -> int:
    text = _plain(piece)
    return len(text) if text.isascii() else len(text.encode("utf-16", "replace")) // 2 - 1  # BOM


def utf8_bytes(piece: Styled | str) -> int:
    return len(_plain(piece).encode("utf-8", "replace"))


def _plain(piece: Styled | str) -> str:
    return piece if isinstance(piece, str) else piece.text


def chunk(
    whole: Styled | str, limit: int, size: Callable[[Styled], int] = characters
) -> Iterator[Styled]:
    """Pieces for which `size(piece) <= limit`. Only white space at the cuts is left out.

    `size` measures a piece as the platform will, after markup, at one unit or more per character.
    """
    text, spans = whole = Styled(whole) if isinstance(whole, str) else whole
    if 0 < len(text) <= limit and text == text.strip() and size(whole) <= limit:
        yield whole  # Most replies.
        return
    start = upcoming = 0
    stop = len(text.rstrip())
    share = limit  # How much text fills a piece, if its markup is as heavy as the last one's.
    near: list[Span] = []  # Only the spans that the next piece can touch: this keeps it linear.

    def too_long(end: int) -> bool:
        piece = _slice(text, start, end, near)
        return bool(piece.text) and size(piece) > limit

    while start < stop:
        if blank := _BLANK_LINES.match(text, start):
            start = blank.end()
        end = min(start + max(limit, 1), stop)
        near = [span for span in near if span.end > start]
        while upcoming < len(spans) and spans[upcoming].start < end:
            near.append(spans[upcoming])
            upcoming += 1
        furthest = None  # Where to go on, if a guess turns out far too short.
        if share < limit and start + 2 * share < stop and (guess := _gap(text, start, share)):
            furthest = end
            end = guess
        elif start + 4 * share < end and too_long(start + share * 3 // 2 + 1):
            end = start + share * 3 // 2 + 1
        while True:
            if end < stop:
                end = _best_cut(text, start, end, near)
            piece = _slice(text, start, end, near)
            if not piece.text:
                break
            measured = size(piece)
            share = (end - start) * limit // max(measured, 1)
            if measured <= limit:
                if not furthest or measured > limit * 3 // 4:
                    break
                end = furthest
            elif guess := _gap(text, start, share):
                end = guess
            elif room := bisect_left(range(start + 1, end), True, key=too_long):
                end = start + room
            elif near and near[0].start <= start:  # The markup alone is too long, so it goes.
                near = [span for span in near if span.start > start]
                end = min(start + limit, stop)
            else:
                raise ValueError(f"a limit of {limit} has no room for a single character")
            furthest = None
        if piece.text:
            yield piece
        start = end


_BLANK_LINES = re.compile(r"(?:[ \t\r]{0,200}\n)+")
_URL = re.compile(r"https?://[!-~]+")
# Each matches up to the last break of its kind: paragraph, line, sentence, word.
_BREAKS = [re.compile(f"(?s).*{at}") for at in (r"\n\n", r"\n", r"(?:[.!?] |[。！？])", r"[ \t]")]


def _gap(text: str, start: int, share: int) -> int:
    """A break just short of `share`, or 0. Markup is usually spread evenly: this saves a search."""
    gaps = (text.rfind(gap, start + share // 2, start + share) + 1 for gap in "\n 。")
    return next(filter(None, gaps), 0)


def _best_cut(text: str, start: int, end: int, spans: list[Span]) -> int:
    """The most natural place to cut, at `end` or not too far before it."""
    links = [(span.start, span.end) for span in spans if span.style == "link"]
    links += [url.span() for url in _URL.finditer(text, start, end + len("https://x"))]

    def before_link(cut: int) -> int:
        return min((left for left, right in links if start < left < cut < right), default=cut)

    half = (start + end) // 2
    breaks = (found.end() for pattern in _BREAKS if (found := pattern.match(text, half, end)))
    cut = next(breaks, None)
    if cut is None:  # One long word: keep it whole if it can start the next piece.
        found = _BREAKS[-1].match(text, start, end) or _BREAKS[1].match(text, start, end)
        cut = found.end() if found and text[found.end() : end].isascii() else end
    cut = before_link(cut)
    if any(left <= start and cut < right <= end for left, right in links):
        cut = max(right for left, right in links if left <= start and right <= end)
    return next((at for at in range(cut, start, -1) if _starts_symbol(text, at, start)), cut)


def _starts_symbol(text: str, at: int, start: int) -> bool:
    """False inside what a reader sees as one character: an emoji, a flag, an accented letter."""
    char = text[at]
    if _is_flag_half(char):
        left = at
        while left > start and _is_flag_half(text[left - 1]):
            left -= 1
        return (at - left) % 2 == 0
    return not (
        "\u200d" in (char, text[at - 1])  # The joiner in a family or a profession.
        or unicodedata.category(char).startswith("M")  # Accents, keycaps, emoji style.
        or "\U0001f3fb" <= char <= "\U0001f3ff"  # Skin tones.
        or "\U000e0020" <= char <= "\U000e007f"  # The letters of a regional flag.
    )


def _is_flag_half(char: str) -> bool:
    return "\U0001f1e6" <= char <= "\U0001f1ff"


def _slice(text: str, start: int, end: int, spans: list[Span]) -> Styled:
    piece = text[start:end].rstrip()
    end = start + len(piece)
    clipped = [
        Span(max(span.start, start) - start, min(span.end, end) - start, span.style, span.value)
        for span in spans
        if span.start < end and span.end > start
    ]
    return Styled(piece, tuple(clipped))
