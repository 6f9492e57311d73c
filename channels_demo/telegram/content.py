"""All that a message shows, as words and files: its text, or a card, or a tree of rich blocks."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from channels_demo.telegram import wire
from channels_demo.toolkit.api import Json
from kernel import Media
from kernel.media import MediaKind

# In these orders, because an animation is also sent as a document, and a venue as a location.
_FILES: dict[str, MediaKind] = {
    "photo": "image",
    "live_photo": "video",
    "animation": "video",
    "video": "video",
    "video_note": "video",
    "audio": "audio",
    "voice": "audio",
    "voice_note": "audio",
    "sticker": "sticker",
    "document": "document",
}
_CARDS = (
    "contact", "venue", "location", "poll", "checklist", "dice", "game", "invoice", "giveaway",
    "paid_media", "link",
)  # fmt: skip
_ATTACHED = (*_FILES, *_CARDS, "story", "rich_message")
# Styles that change the meaning are kept as Markdown, so a command shown as code is no command.
_MARKS = {
    "code": ("`", "`"),
    "pre": ("```{language}\n", "\n```"),
    "strikethrough": ("~~", "~~"),
    "blockquote": ("> ", ""),
    "expandable_blockquote": ("> ", ""),
    "text_link": ("", " ({url})"),
}
_CODE = ("code", "pre")
_NAMES = ("mention", "text_mention", "bot_command")
_DEPTH = dict.fromkeys(_CODE, 1) | dict.fromkeys(_NAMES, 2)  # Which is inside, of equal ranges.
_RICH_WORDS = ("label", "summary", "text", "expression", "alternative_text", "button")
_RICH_LINES = ("blocks", "items", "cells", "buttons")
_VCARD_LINE = re.compile(r"^(?:\w+\.)?(?:TEL|EMAIL|URL|ORG|ADR|NOTE)\b[^:]*:(.+)", re.MULTILINE)


class Name(NamedTuple):
    """A mention, or a command, which may end in a bot's name."""

    text: str
    user_id: str | None = None  # Somebody without a username is mentioned by id.

    @property
    def is_mention(self) -> bool:
        return bool(self.user_id) or "@" in self.text


class Body:
    """A message's words, its files, and what could not be read."""

    def __init__(self, message_id: str | None, content: wire.Content | None = None) -> None:
        self.message_id = message_id
        self.words: list[str | Name] = []
        self.media: list[Media] = []
        self.unread: list[str] = []
        self.raw = ""  # The text as it was sent, if there is one.
        if content:
            self._read(content)
            self.raw = content.text or content.caption or self.text

    def __bool__(self) -> bool:
        return bool(self.words or self.media or self.unread)

    @property
    def text(self) -> str:
        return "".join([each if isinstance(each, str) else each.text for each in self.words])

    def _read(self, content: wire.Content) -> None:
        self._add_text(content.text or content.caption, content.entities + content.caption_entities)
        if content.rest:
            self._add_attached(content.rest, "\n")
        if content.caption and content.rest.keys().isdisjoint(_ATTACHED):
            self.unread.append("what the caption is under")
        # A person can delete an address from the text, and keep its preview.
        if (link := content.link_preview_options) and not link.is_disabled:
            bare = re.sub(r"^\w+://(www\.)?|/$", "", link.url.lower())
            if bare not in self.text.lower():
                self._add("\n", f"[link: {link.url}]")
        if content.reply_markup:
            buttons = (button for row in content.reply_markup.inline_keyboard for button in row)
            if labels := "; ".join(map(str, buttons)):
                self._add("\n", f"[buttons: {labels}]")

    def _add(self, gap: str, words: str) -> None:
        self.words.append(gap + words if self.words else words)

    def _add_text(self, text: str, entities: Sequence[wire.Entity]) -> None:
        if entities:
            self.words += _with_entities(text, entities)
        elif text:
            self.words.append(text)

    def _add_attached(self, fields: Json, gap: str) -> None:
        """The one file, card, story or rich text that these fields may hold."""
        name = next(filter(fields.get, _ATTACHED), None)
        try:
            if name in _FILES:
                self.media.append(_file(name, fields[name], self.message_id))
            elif name in _CARDS:
                self._add_card(name, wire.Card.read(fields[name]), gap)
            elif name == "rich_message":
                self._add_rich(fields[name])
            elif name == "story":  # The Bot API gives only its number.
                self.unread.append("a story")
        except ValueError:
            self.unread.append(f"its {name}")

    def _add_card(self, name: str, card: wire.Card, gap: str) -> None:
        """For example `[poll: Lunch?; Pizza (votes: 2); Salad]`."""
        self._add(gap, f"[{name.replace('_', ' ')}")
        for number, (text, entities, media) in enumerate(_details(card)):
            self.words.append("; " if number else ": ")
            self._add_text(text, entities)
            if media:
                self._add_attached(media.rest, " ")
        for holder in (card, card.media, *card.paid_media):
            if holder:
                self._add_attached(holder.rest, " ")
        if any(item.rest.get("type") == "preview" for item in card.paid_media):
            self.unread.append("media that must be paid for")
        self.words.append("]")

    def _add_rich(self, node: object, gap: str = "") -> None:
        if isinstance(node, str):
            self.words.append(node)
        elif isinstance(node, list):
            for number, child in enumerate(node):
                self.words.append(gap if number else "")
                self._add_rich(child, gap and " | ")  # A list in a list of lines is a table's row.
        elif isinstance(node, dict):
            self._add_rich_node(node)

    def _add_rich_node(self, node: Json) -> None:
        inner = Body(self.message_id)
        if node.get("has_checkbox"):
            inner.words.append("[x]" if node.get("is_checked") else "[ ]")
        for key in filter(node.get, (*_RICH_WORDS, *_RICH_LINES, "caption", "credit")):
            inner._add(" ", "")
            inner._add_rich(node[key], "\n" if key in _RICH_LINES else "")
        inner._add_attached(node, " ")
        entity = wire.Entity.read({"type": ""} | node | {"offset": 0, "length": 0})
        kind = "text_link" if entity.url else entity.type
        if not inner and kind not in ("", "divider", "anchor", "paragraph"):
            inner.unread.append(f"a block of the type {kind}")
        elif kind in _NAMES:
            inner.words = [_name(inner.text, entity)]
        elif kind in _MARKS and inner.text != entity.url:
            opening, closing = _marks(kind, entity)
            inner.words = [opening, *([inner.text] if kind in _CODE else inner.words), closing]
        self.words += inner.words
        self.media += inner.media
        self.unread += inner.unread


def _with_entities(text: str, entities: Sequence[wire.Entity]) -> Iterator[str | Name]:
    """The text with its names set apart and its marks put in."""
    units = text.encode("utf-16-le", "replace")  # An emoji is one character, but two units.

    def cut(start: int, end: int) -> str:
        return units[2 * start : 2 * end].decode("utf-16-le", "replace")

    # Each change is a position, its rank there, the position to go on from, and the new words.
    changes: list[tuple[int, int, int, str | Name]] = []
    code_end = 0
    outer_first = sorted(entities, key=lambda e: (e.offset, -e.length, _DEPTH.get(e.type, 0)))
    for rank, entity in enumerate(outer_first, 1):
        start = entity.offset
        end = start + entity.length
        if start < code_end:  # A name inside code is no mention.
            continue
        if entity.type in _NAMES:
            changes.append((start, rank, end, _name(cut(start, end), entity)))
        elif entity.type in _MARKS and entity.url != cut(start, end):
            opening, closing = _marks(entity.type, entity)
            changes += [(start, rank, start, opening), (end, -rank, end, closing)]
        if entity.type in _CODE:
            code_end = end
    done = 0
    for start, _, end, new in sorted(changes, key=lambda change: change[:2]):
        yield from filter(None, [cut(done, start), new])
        done = max(done, end)
    yield cut(done, len(units))


def _name(text: str, entity: wire.Entity) -> Name:
    return Name(text, str(entity.user.id) if entity.user else None)


def _marks(kind: str, entity: wire.Entity) -> tuple[str, str]:
    opening, closing = _MARKS[kind]
    return opening.format(language=entity.language or ""), closing.format(url=entity.url)


def _file(field: str, value: object, message_id: str | None) -> Media:
    kind = _FILES[field]
    if isinstance(value, list):  # A photo comes in several sizes, all of them JPEGs.
        file = max(map(wire.File.read, reversed(value)), key=lambda size: size.width)
        mime: str | None = "image/jpeg"
    else:
        file = wire.File.read(value)
        mime = file.mime_type
    if field == "document" and mime and mime.startswith("image/"):  # Sent without compression.
        kind = "image"
    name = file.file_name or file.emoji or " - ".join(filter(None, [file.performer, file.title]))
    return Media(
        kind=kind, content_type=mime, name=name or None, id=file.file_id, message_id=message_id
    )


def _details(card: wire.Card) -> list[tuple[str, Sequence[wire.Entity], wire.Open | None]]:
    """What a card says, piece by piece: a text, its entities, and anything attached to it."""
    place = card.location or card
    facts = [
        f"{card.first_name} {card.last_name}".strip(),
        card.phone_number,
        *(value.strip("\r; ") for value in _VCARD_LINE.findall(card.vcard)),
        card.address,
        "" if place.latitude is None else f"{place.latitude}, {place.longitude}",
        "" if card.value is None else f"{card.emoji} {card.value}",
        card.url,
    ]
    details = [
        (card.title, card.title_entities, None),
        (card.question, card.question_entities, None),
        (card.description, card.description_entities, None),
        (card.text, card.text_entities, None),
        *((fact, (), None) for fact in dict.fromkeys(facts)),
        *((item.text + _progress(item), item.text_entities, item.media) for item in card.items),
        (card.explanation, card.explanation_entities, card.explanation_media),
    ]
    return [detail for detail in details if detail[0] or detail[2]]


def _progress(item: wire.Card) -> str:
    if item.voter_count:
        return f" (votes: {item.voter_count})"
    return " (done)" if item.completion_date else ""
