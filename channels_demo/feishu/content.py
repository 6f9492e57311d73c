"""All that a message shows, as words and files. Rich text and cards are trees of elements."""

import re
from datetime import UTC, datetime
from itertools import pairwise

from channels_demo.feishu.wire import Element, Mention, Native, Table
from channels_demo.toolkit.mentions import mask_code, without_address
from kernel import Media
from kernel.media import MediaKind

_MEDIA: dict[str, MediaKind] = {
    "image": "image",
    "img": "image",
    "media": "video",
    "audio": "audio",
    "sticker": "sticker",
    "file": "document",
    "folder": "unknown",
}
# The fields that hold words or more elements, in the order that people see them.
_PARTS = (
    "post", "card", "header", "i18n_header", "title", "subtitle", "topic", "summary", "text",
    "content", "i18n", "body", "elements", "i18n_elements", "fields", "columns", "extra", "actions",
    "options", "files",
)  # fmt: skip
_FACTS = ("name", "address", "latitude", "longitude", "chat_id", "user_id")
_TIMES = ("start_time", "end_time", "due_time")
_LANGUAGE = re.compile(r"[a-z]{2}_[a-z]{2}")
_PLACEHOLDER = re.compile(r"(@_user_\d+|@_all(?![a-zA-Z_]))")  # Greedy: _10 is never read as _1.
_AT_TAG = re.compile(r"""<at (?:user_)?id=["']?([\w@]+)["']?>[^<>]*</at>""")
# "Please upgrade your app". Feishu may give this in place of a newer card's content.
_STAND_IN = "请升级至最新版本客户端"


class Body:
    """A message's words, its files, and what could not be read."""

    def __init__(self, message: Native, bot_id: str) -> None:
        self.media: list[Media] = []
        self.unread: list[str] = []
        self.others: list[str] = []  # The other people whom it names.
        self._message = message
        self._people: dict[str | None, Mention] = {}
        for mention in message.mentions or ():
            # Rich text names somebody by the placeholder or, in its older form, by the open id.
            self._people[mention.key] = self._people[mention.open_id] = mention
        self._words: list[str | Mention] = []
        try:
            self._read(message.kind, message.content)
        except (ValueError, RecursionError):
            self.unread.append(f"a message of the type {message.kind}")
        self.shown = self._joined().strip()
        parts = self._split_at(bot_id)
        self.text = without_address(parts)
        # A card has further ways to name people, so there Feishu's list has the last word.
        is_only_listed = bot_id in self._people and self._people[bot_id] not in self._words
        self.mentioned = len(parts) > 1 or (message.is_card and is_only_listed)

    def _joined(self) -> str:
        return "".join(map(str, self._words))

    def _split_at(self, bot_id: str) -> list[str]:
        """Other words and the bot's name in turn. A name inside code is no mention."""
        text = self._joined()
        masked = mask_code(text)
        edges = [0]
        start = 0
        for each in self._words:
            end = start + len(str(each))
            if isinstance(each, Mention) and masked[start] != "`":
                if each.open_id == bot_id:
                    edges += [start, end]
                else:
                    self.others.append(str(each))
            start = end
        return [text[start:end] for start, end in pairwise([*edges, len(text)])]

    def _read(self, kind: str, source: str) -> None:
        if kind == "merge_forward":  # Its content is a fixed phrase, and the rest must be fetched.
            self._words.append("[merge_forward]")
            return
        content = Element.read(source)
        if kind == "text" and isinstance(text := content.rest.get("text"), str):
            self._add_text(text)
        elif kind in _MEDIA:
            self._add_element(content.model_copy(update={"tag": kind}))
        elif kind == "post":
            self._add_element(content)
        else:  # A card, a place, a poll, a task, or something newer.
            self._words.append(f"[{kind}] ")
            self._add_other(content)
        words = self._joined().removeprefix(f"[{kind}]")
        if not (words.strip() or self.media or self.unread):
            raise ValueError("nothing in it is known")

    def _add_other(self, content: Element) -> None:
        fields = content.rest
        whole_card = fields.get("user_dsl")  # Beside it is a copy that leaves much out.
        self._add_element(Element.read(whole_card) if whole_card else content)
        facts = [str(value) for name in _FACTS if (value := dict(content).get(name))]
        times = (int(str(fields.get(name) or 0)[:13]) // 1000 for name in _TIMES)
        facts += [f"{datetime.fromtimestamp(time, UTC):%F %R} UTC" for time in times if time]
        if facts:
            self._words.append("\n" if any(map(fields.get, _PARTS)) else "")
            self._words.append("; ".join(facts))

    def _add(self, node: object) -> None:
        """A list is one of lines, and a list inside it is one line."""
        if isinstance(node, str) and self._message.is_card and node.startswith(_STAND_IN):
            self.unread.append("the card's content")
        elif isinstance(node, str) and self._message.is_card:
            self._add_markdown(node)
        elif isinstance(node, str):
            self._words.append(node)
        elif isinstance(node, dict):
            element = Element.read(node)
            mark = "`" if element.is_code else ""
            self._words.append(mark)
            self._add_element(element)
            self._words.append(mark)
        elif isinstance(node, list):
            for number, line in enumerate(node):
                self._words.append("\n" if number else "")
                for item in line if isinstance(line, list) else [line]:
                    self._add(item)

    def _add_element(self, element: Element) -> None:
        fields = element.rest
        text = fields["text"] if isinstance(fields.get("text"), str) else ""
        if key := element.file_key or element.image_key:  # A video's image is only its cover.
            kind = _MEDIA.get(element.tag, "document" if element.file_key else "image")
            id = self._message.message_id
            self.media.append(Media(kind=kind, id=key, name=element.file_name, message_id=id))
            self._add(fields.get("speech_to_text") or fields.get("title"))
        elif element.tag in ("at", "person"):
            self._words.append(self._named(element.user_id or "", element.user_name))
        elif element.tag == "a" and element.url and element.url != text:
            self._words.append(f"[{text}]({element.url})")
        elif element.tag == "code_block":
            self._words.append(f"```{(element.language or '').lower()}\n{text.rstrip()}\n```")
        elif element.tag == "md":
            self._add_markdown(text)
        elif element.tag == "emotion":
            self._words.append(f"[{element.emoji_type}]")
        elif element.tag == "hr":
            self._words.append("---")
        elif element.tag == "table":
            self._words.append(_table(Table.read(fields)))
        else:
            self._add_parts(element)

    def _add_parts(self, element: Element) -> None:
        fields = element.rest
        # Some come once for each language, or once more in a newer form. One of them is enough.
        first_language = next(filter(_LANGUAGE.fullmatch, filter(fields.get, fields)), "")
        newer = "" if fields.get("content") else "content_v2"
        names = list(filter(fields.get, (*_PARTS, newer, first_language)))
        if element.tag == "checker":
            self._words.append("[x] " if element.checked else "[ ] ")
        for number, name in enumerate(names):
            self._words.append("\n" if number else "")
            self._add(fields[name])
        self._words += [f" ({url})" for url in element.urls if url != fields.get("text")]
        if not (first_language or element.url or element.tag == "text" or fields.keys() & _PARTS):
            self.unread.append(f"an element of the type {element.tag}")

    def _add_markdown(self, text: str) -> None:
        """It can name somebody with a tag, which counts if Feishu lists them."""

        def placeholder(tag: re.Match[str]) -> str:
            return self._people[tag[1]].key if tag[1] in self._people else tag[0]

        self._add_text(_AT_TAG.sub(placeholder, text))

    def _add_text(self, text: str) -> None:
        for number, part in enumerate(_PLACEHOLDER.split(text)):
            self._words.append(self._named(part) if number % 2 else part)

    def _named(self, key: str, name: str | None = None) -> str | Mention:
        if key == "@_all":
            return "@all"
        return self._people.get(key) or (f"@{name}" if name else key)


def _table(table: Table) -> str:
    lines = [[column.display_name for column in table.columns]]
    lines += [[str(row.get(column.name, "")) for column in table.columns] for row in table.rows]
    return "\n".join(" | ".join(line) for line in lines)
