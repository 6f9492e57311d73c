"""What a Telegram message says: its text, its files and whom it names."""

from codecs import utf_16_le_decode, utf_16_le_encode
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs
from pydantic import BaseModel, Field

from channels_demo.telegram import wire
from channels_demo.toolkit.mentions import without_address
from kernel import Media, Styled, utf16_units
from kernel.extras.media import MediaKind

MAX_MIGRATIONS = 10_000

# In this order, because an animation is also sent as a document, and a venue as a location.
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
    "story", "paid_media",
)  # fmt: skip
_VERBATIM = ("code", "pre", "blockquote", "expandable_blockquote")
_NAMING = ("mention", "text_mention", "bot_command")
_Change = tuple[int, int, str, bool]  # A range, its new text, and whether that names the bot.


class TelegramState(BaseModel):
    """What the adapter has learned, for a transport to keep across restarts."""

    old_ids: dict[str, str] = Field({}, description="A supergroup's id, and its id as a group.")

    def note_migration(self, old: int | str, new: int | str) -> None:
        self.old_ids[str(new)] = str(old)
        if len(self.old_ids) > MAX_MIGRATIONS:
            del self.old_ids[next(iter(self.old_ids))]


class Body(Struct, gc=False):
    """Any kind of message as text, entities and files."""

    text: str
    entities: Sequence[wire.Entity] = ()
    media: tuple[Media, ...] = ()


class Reading(Struct, gc=False):
    """A text as the bot should take it."""

    text: str
    may_be_command: bool = True
    mentioned: bool = False
    mentions_others: bool = False


def body_of(content: wire.Content, message_id: str | None) -> Body:
    """The text or caption. What has neither, such as a poll or a place, is put into words."""
    if content.text:
        return Body(content.text, content.entities or content.caption_entities)
    if content.rich_message:
        return _RichText(message_id).read(content.rich_message)
    fields = structs.asdict(content)
    media, name = _media(fields, message_id), next(filter(fields.get, _CARDS), None)
    card = _describe(name, fields[name]) if name else ""
    return Body("\n".join(filter(None, (content.caption, card))), content.caption_entities, media)


def read(body: Body, bot_id: str | None = None, bot_name: str | None = None) -> Reading:
    """Spell out hidden links, and find the bot's name. With no bot, nothing goes."""
    if not body.entities:
        return Reading(body.text)
    units, _ = utf_16_le_encode(body.text, "replace")  # An emoji is one character, but two units.
    handle = bot_name and bot_name.lower()
    changes: list[_Change] = []
    mentioned = others = False
    not_commands = []
    for entity in body.entities:
        start, end = entity.offset, entity.offset + entity.length
        if entity.type == "text_link" and entity.url:
            changes.append((end, end, f" ({entity.url})", False))
        elif entity.type in _VERBATIM:
            not_commands.append(start)
        elif entity.type == "text_mention" and entity.user:
            if str(entity.user.id) == bot_id:
                mentioned = True
                changes.append((start, end, _cut(units, start, end), True))
            else:
                others = True
        elif entity.type in _NAMING:
            command, at, name = _cut(units, start, end).partition("@")
            if at and name.lower() == handle:
                mentioned = True
                changes.append((start, end, command or at + name, not command))
            elif at:
                others = True
                not_commands.append(start)  # As in /reset@otherbot.
    changes.sort()
    # Only what the text begins with can be a command.
    may_be_command = not not_commands or bool(
        _changed(units, changes, min(not_commands), mentioned).strip()
    )
    text = _changed(units, changes, len(units), mentioned)
    return Reading(text, may_be_command, mentioned, others)


def _cut(units: bytes, start: int, end: int) -> str:
    return utf_16_le_decode(units[2 * start : 2 * end], "replace", True)[0]


def _changed(units: bytes, changes: list[_Change], stop: int, mentioned: bool) -> str:
    """The text up to `stop`, with the changes made."""
    parts, run, done = [], [], 0
    for start, end, new, is_name in changes:
        if done <= start < stop:
            run.append(_cut(units, done, start))
            if is_name:
                parts += ["".join(run), new]
                run = []
            else:
                run.append(new)
            done = end
    parts.append("".join(run) + _cut(units, done, stop))
    return without_address(parts) if mentioned else parts[0]


def _media(fields: dict[str, Any], message_id: str | None) -> tuple[Media, ...]:
    name = next(filter(fields.get, _FILES), None)
    if name is None:
        return ()
    if name == "photo":  # One picture in several sizes, always a JPEG.
        sizes = wire.Photo.read({"sizes": fields[name]}).sizes
        file, mime = max(reversed(sizes), key=lambda size: size.width), "image/jpeg"
    else:
        file = wire.File.read(fields[name])
        mime = file.mime_type or ""
    kind = _FILES[name]
    if name == "document" and mime.startswith("image/"):  # A picture sent without compression.
        kind = "image"
    media = Media(
        kind=kind,
        content_type=mime or None,
        name=file.file_name or file.emoji or None,
        id=file.file_id,
        message_id=message_id,
    )
    return (media,)


def _describe(name: str, fields: object) -> str:
    """For example `[poll: Lunch?; Pizza; Salad]`."""
    card = wire.Card.read(fields)
    place = card.location or card
    details = [
        card.title or card.question,
        f"{card.first_name} {card.last_name}".strip(),
        card.phone_number or card.address or card.description or card.prize_description,
        "" if place.latitude is None else f"{place.latitude}, {place.longitude}",
        "" if card.value is None else f"{card.emoji} {card.value}",
        *(item.text for item in card.options + card.tasks),
    ]
    said = "; ".join(filter(None, details))
    return f"[{name.replace('_', ' ')}{said and ': '}{said}]"


class _RichText:
    """Flattens a rich message's tree of blocks into the text and entities of an ordinary one."""

    WORDS = ("label", "summary", "text", "expression", "alternative_text")
    BLOCKS = ("blocks", "items", "cells")

    def __init__(self, message_id: str | None) -> None:
        self.message_id = message_id
        self.parts: list[str] = []
        self.length = 0
        self.entities: list[wire.Entity] = []
        self.media: list[Media] = []

    def read(self, tree: object) -> Body:
        self.write(tree)
        return Body("".join(self.parts).rstrip(), self.entities, tuple(self.media))

    def write(self, node: object, separator: str = "") -> None:
        if isinstance(node, str):
            self.parts.append(node)
            self.length += utf16_units(Styled(node))
        elif isinstance(node, list):
            for number, child in enumerate(node):
                self.write(separator if number else "")
                self.write(child, separator and " | ")  # Blocks in a list in a list: a table row.
        elif isinstance(node, dict):
            self.write_node(node)

    def write_node(self, node: dict[str, Any]) -> None:
        start = self.length
        for key in (*self.WORDS, *self.BLOCKS, "caption", "credit"):
            if node.get(key):
                self.write(" " if self.length > start else "")
                self.write(node[key], "\n" if key in self.BLOCKS else "")
        kind = node.get("type")
        if node.get("location"):
            self.write(_describe("location", node["location"]))
        if kind in (*_NAMING, *_VERBATIM, "url"):
            found = {"offset": start, "length": self.length - start}
            found_kind = {"type": "text_link" if kind == "url" else kind}
            self.entities.append(wire.Entity.read(node | found | found_kind))
        self.media += _media(node, self.message_id)
