"""IRC's control codes: taken out of what people write, and put into what the agent writes."""

import re
from collections.abc import Iterator

from channels_demo.toolkit.markdown import weave
from kernel import Span, Styled, chunk, utf8_bytes

_TOGGLES = {"bold": "\x02", "italic": "\x1d", "strike": "\x1e"}
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # All but tab and newline. CTCP's 0x01 is among them.
_CODES = re.compile(
    rf"\x03[0-9]{{1,2}}(?:,[0-9]{{1,2}})?|\x04[0-9a-fA-F]{{6}}(?:,[0-9a-fA-F]{{6}})?|{_CONTROL}"
)
_MONOSPACED = re.compile(r"\x11`?([^\x11\x0f]+?)`?(?:[\x11\x0f]|$)")
_LINE_BREAK = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")


def strip_codes(text: str) -> str:
    """What a reader sees: no styles, colours or other control characters."""
    return _CODES.sub("", text)


def as_read(text: str) -> str:
    """A person's text without its codes. What was monospaced is code, and gets backticks."""
    return strip_codes(_MONOSPACED.sub(r"`\1`", text)).strip()


def to_lines(whole: Styled, limit: int) -> Iterator[str]:
    """Texts of at most `limit` bytes, each safe as the last parameter of one PRIVMSG."""
    still_on = ""  # A style ends with its line, so the next line turns it on again.
    room = limit - (len(_TOGGLES) if whole.spans else 0)
    for line in weave(whole, _wrap, _escape).split("\n"):
        for piece in chunk(line, room, utf8_bytes):
            text = still_on + piece.text
            still_on = "".join(code for code in _TOGGLES.values() if text.count(code) % 2)
            if strip_codes(text).strip():  # Servers refuse an empty message.
                yield text


def _escape(text: str) -> str:
    return strip_codes(_LINE_BREAK.sub("\n", text))


def _wrap(span: Span, inner: str) -> str:
    if code := _TOGGLES.get(span.style):
        return code + inner + code
    if span.style == "link" and strip_codes(inner) != span.value.removeprefix("mailto:"):
        return f"{inner} ({_escape(span.value)})"
    if span.style == "quote":
        return "> " + inner.replace("\n", "\n> ")
    return f"`{inner}`" if span.style == "code" else inner  # Few clients know the monospace code.
