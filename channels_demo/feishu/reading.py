"""What a Feishu message says: its content, as plain text and media."""

import re
from typing import NamedTuple

from msgspec import structs

from channels_demo.feishu.wire import Changed, Content, Element, Fetched, Incoming
from channels_demo.toolkit.mentions import without_address
from kernel import Media
from kernel.extras.media import MediaKind

_MEDIA: dict[str, MediaKind] = {
    "image": "image",
    "img": "image",
    "media": "video",
    "audio": "audio",
    "sticker": "sticker",
    "file": "document",
    "folder": "unknown",
}
_PLACEHOLDER = re.compile(r"(@_user_\d+|@_all(?![a-zA-Z_]))")  # Greedy: _10 is never read as _1.


class Reading(NamedTuple):
    shown: str  # As people see it.
    text: str  # Without a mention that only calls the bot.
    media: tuple[Media, ...]


def read_content(message: Incoming | Changed | Fetched, bot_id: str) -> Reading:
    names = {m.key: f"@{m.name or 'someone'}" for m in message.mentions} | {"@_all": "@all"}
    own = {mention.key for mention in message.mentions if mention.open_id == bot_id}
    parts, media = [], []
    run: list[str] = []  # The words since the bot was last named.
    for element in _elements(message):
        if kind := _MEDIA.get(element.tag):
            key = element.file_key or element.image_key  # A video's image is only its cover.
            name, id = element.file_name, message.message_id
            media.append(Media(kind=kind, id=key, name=name, message_id=id))
            continue
        words = _words(element, names)
        if element.tag == "at" and element.user_id in own:
            parts += ["".join(run), words]
            run = []
        else:
            run.append(words)
    parts.append("".join(run))
    return Reading("".join(parts).strip(), without_address(parts), tuple(media))


def _elements(message: Incoming | Changed | Fetched) -> list[Element]:
    """A message of any type as one run of rich-text elements."""
    if message.kind == "text":
        text = Element.read(message.content).text or ""
        return [
            Element(tag="at", user_id=part) if number % 2 else Element(text=part)
            for number, part in enumerate(_PLACEHOLDER.split(text))
            if part
        ]
    if message.kind in _MEDIA:
        return [structs.replace(Element.read(message.content), tag=message.kind)]
    if message.kind == "post":
        return _flatten(Content.read(message.content))
    label = Element(text=f"[{message.kind}] ")  # A card, a place, a poll, or something newer.
    try:
        return [label, *_flatten(Content.read(message.content))]
    except ValueError:
        return [label]


def _flatten(content: Content) -> list[Element]:
    heading = content.title or content.topic or content.name or content.summary
    lines = content.content or content.elements
    if heading:
        lines = ((Element(text=heading),), *lines)
    line_break = Element(text="\n")
    return [element for line in lines for element in (*line, line_break)]


def _words(element: Element, names: dict[str, str]) -> str:
    text = element.text or ""
    if element.tag == "at":
        key = element.user_id or ""
        return names.get(key) or (f"@{element.user_name}" if element.user_name else key)
    if element.tag == "a" and element.href and element.href != text:
        return f"[{text}]({element.href})"
    if element.tag == "code_block":
        return f"```{(element.language or '').lower()}\n{text.rstrip()}\n```"
    if element.tag == "emotion":
        return f"[{element.emoji_type}]"
    return "---" if element.tag == "hr" else text
