"""Styled text as Telegram's entities. They sit beside the text, so nothing needs escaping."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from math import ceil

from channels_demo.toolkit.api import Json
from kernel import Span, Styled, utf16_units

MAX_UNITS = 4096
MAX_ENTITIES = 100  # Telegram drops the rest without a word, links included.
# A full text is 12 KiB at most, so with this much in addresses a message is well under 32 KiB.
MAX_LINK_BYTES = 8 * 1024

_TYPES = {"strike": "strikethrough", "link": "text_link", "quote": "blockquote"}
_VALUES = {"link": "url", "pre": "language"}
_WEB_ADDRESS = re.compile(r"https?://(?:[\w-]+\.)+[\w-]+(?::\d{1,4})?(?:[/?#]|$)", re.IGNORECASE)
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")


def adapt(styled: Styled) -> Styled:
    """The same content within Telegram's rules for entities."""
    return _untangle(_spell_out_odd_links(styled)) if styled.spans else styled


def size(piece: Styled) -> int:
    """UTF-16 units, or more if the piece is closer to one of the other two caps."""
    if not piece.spans:
        return utf16_units(piece)
    link_bytes = len("".join([span.value for span in piece.spans]).encode())
    share = max(len(piece.spans) / MAX_ENTITIES, link_bytes / MAX_LINK_BYTES)
    return max(utf16_units(piece), ceil(share * MAX_UNITS))


def render(piece: Styled) -> Json:
    """The `text` and `entities` of a call."""
    if not piece.spans:
        return {"text": piece.text}
    wide = [found.start() + 1 for found in _TWO_UNITS.finditer(piece.text)]
    entities = []
    for start, end, style, value in piece.spans:
        start += bisect_right(wide, start)
        end += bisect_right(wide, end)
        entity = {"type": _TYPES.get(style, style), "offset": start, "length": end - start}
        if value:
            entity[_VALUES[style]] = value
        entities.append(entity)
    return {"text": piece.text, "entities": entities}


def keyboard(buttons: Mapping[str, str]) -> Json:
    """One button a row, since Telegram cuts short the labels in a shared one."""
    rows = [[{"text": label, "callback_data": value}] for label, value in buttons.items()]
    return {"inline_keyboard": rows}


def _spell_out_odd_links(styled: Styled) -> Styled:
    """One link to localhost or to mailto: fails the whole message, so its address becomes text."""
    text, spans = styled
    kept = []
    places = []
    additions = []
    for span in spans:
        if span.style != "link" or _WEB_ADDRESS.match(span.value):
            kept.append(span)
        elif (address := span.value.removeprefix("mailto:")) != text[span.start : span.end]:
            places.append(span.end)
            additions.append(f" ({address})")
    if len(kept) == len(spans):
        return styled
    shifts = [0, *accumulate(map(len, additions))]

    def moved(at: int) -> int:
        return at + shifts[bisect_right(places, at)]

    runs = zip([0, *places], [*places, len(text)], [*additions, ""], strict=True)
    return Styled(
        "".join(text[start:end] + addition for start, end, addition in runs),
        tuple(span._replace(start=moved(span.start), end=moved(span.end)) for span in kept),
    )


def _untangle(styled: Styled) -> Styled:
    """Code shares no text with other styles. In a link it gives way; bold and the like go round."""
    kept = []
    code = []
    link_end = 0
    for span in styled.spans:
        if span.style == "link":
            link_end = span.end
        if span.style not in ("code", "pre"):
            kept.append(span)
        elif span.start >= link_end:
            code.append(span)
    spans = [part for span in kept for part in _around(span, code)] + code
    return Styled(styled.text, tuple(sorted(spans, key=lambda span: (span.start, -span.end))))


def _around(span: Span, code: list[Span]) -> Iterator[Span]:
    start = span.start
    if span.style != "quote":
        index = bisect_right(code, start, key=lambda each: each.end)
        while index < len(code) and code[index].start < span.end:
            if start < code[index].start:
                yield span._replace(start=start, end=code[index].start)
            start = code[index].end
            index += 1
    if start < span.end:
        yield span._replace(start=start)
