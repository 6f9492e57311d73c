"""What the Bot API accepts as a message's text, for the simulator to hold its callers to."""

import re
from html.parser import HTMLParser
from itertools import combinations

from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Styled, utf16_units

_STYLES = {"bold", "italic", "underline", "strikethrough", "spoiler"}
_QUOTES = {"blockquote", "expandable_blockquote"}
_CODE = {"code", "pre"}
_OTHERS = {"text_link", "text_mention", "mention", "url", "bot_command", "custom_emoji"}
_TAGS = {
    "b": "bold", "strong": "bold", "i": "italic", "em": "italic", "u": "underline",
    "ins": "underline", "s": "strikethrough", "strike": "strikethrough", "del": "strikethrough",
    "tg-spoiler": "spoiler", "span": "spoiler", "a": "text_link", "code": "code", "pre": "pre",
    "blockquote": "blockquote",
}  # fmt: skip


class ApiError(Exception):
    """A refusal, which the simulator turns into a response."""

    def __init__(self, reason: str, code: int = 400, **parameters: int) -> None:
        titles = {400: "Bad Request", 403: "Forbidden", 404: "Not Found", 429: "Too Many Requests"}
        description = f"{titles[code]}: {reason}"
        self.response: Json = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.response["parameters"] = parameters


def units(text: str) -> int:
    return utf16_units(Styled(text))


def accept_text(body: Json, field: str) -> tuple[str, list[Json]]:
    """The `text` or `caption` of a call as people will see it, and its entities."""
    is_caption = field == "caption"
    text = str(body.get(field) or "")
    entities = body.get("caption_entities" if is_caption else "entities") or []
    if len(text.encode(errors="replace")) > 32 * 1024:
        raise ApiError("text is too long")
    if mode := body.get("parse_mode"):
        if str(mode).lower() != "html":
            raise UnsupportedError('the telegram simulator reads entities or parse_mode="HTML"')
        text, entities = _Html().read(text)
    else:
        _check(text, entities)
    if not text.strip() and not is_caption:
        raise ApiError("message text is empty")
    if units(text) > (1024 if is_caption else 4096):
        raise ApiError(f"message {'caption ' * is_caption}is too long")
    if sum(len(entity.get("url", "").encode()) for entity in entities) > 9500:
        raise ApiError("ENTITIES_TOO_LONG")
    return text, entities[:100]  # The rest are dropped in silence.


def _check(text: str, entities: list[Json]) -> None:
    encoded = text.encode("utf-16-le", "replace")
    ranges = []
    for entity in entities:
        kind, start, length = entity.get("type"), entity.get("offset"), entity.get("length")
        if kind not in _STYLES | _QUOTES | _CODE | _OTHERS:
            raise ApiError("can't parse MessageEntity: Unsupported type specified")
        if not (isinstance(start, int) and isinstance(length, int)):
            raise ApiError("can't parse MessageEntity: offset and length must be numbers")
        if not 0 <= start < start + length <= len(encoded) // 2:
            raise ApiError(f"entity beginning at UTF-16 offset {start} ends after the text")
        if any(
            b"\xdc" <= encoded[2 * at + 1 : 2 * at + 2] <= b"\xdf" for at in (start, start + length)
        ):
            raise ApiError(f"entity at offset {start} is in a middle of a UTF-16 symbol")
        if kind == "text_link" and not re.match(r"(?i)tg:|https?://[^/]+\.", entity.get("url", "")):
            raise ApiError(f"entity URL '{entity.get('url')}' is invalid: Wrong HTTP URL")
        ranges.append((start, start + length, kind))
    # Telegram would drop or trim one of the two. Refusing makes the loss plain.
    for (_, end, outer), (start, inner_end, inner) in combinations(
        sorted(ranges[:100], key=lambda each: (each[0], -each[1])), 2
    ):
        if start < end and (inner_end > end or not _may_nest({outer}, {inner})):
            raise ApiError(f"can't parse entities: {outer} can't overlap {inner} at {start}")


def _may_nest(one: set[str], other: set[str]) -> bool:
    both = one | other
    if both & _QUOTES:
        return not both <= _QUOTES
    return bool(both & _STYLES) and not both & _CODE


class _Html(HTMLParser):
    def read(self, source: str) -> tuple[str, list[Json]]:
        self.text = ""
        self.entities: list[Json] = []
        self.open: list[tuple[str, Json]] = []
        if re.search(r"<(?![a-zA-Z/][^<>]*>)", source):
            raise ApiError("can't parse entities: Unsupported start tag")
        self.feed(source)
        self.close()
        if self.open:
            raise ApiError(f"can't parse entities: Can't find end tag for {self.open[-1][0]}")
        return self.text, [entity for entity in self.entities if entity["length"]]

    def handle_data(self, data: str) -> None:
        self.text += data

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag not in _TAGS:
            raise ApiError(f'can\'t parse entities: Unsupported start tag "{tag}"')
        link = {"url": dict(attrs).get("href") or ""} if tag == "a" else {}
        self.entities.append({"type": _TAGS[tag], "offset": units(self.text), **link})
        self.open.append((tag, self.entities[-1]))

    def handle_endtag(self, tag: str) -> None:
        if not self.open or self.open[-1][0] != tag:
            raise ApiError(f'can\'t parse entities: Unexpected end tag "{tag}"')
        entity = self.open.pop()[1]
        entity["length"] = units(self.text) - entity["offset"]
