"""The simulator's second half: the Bot API, with what it accepts and refuses."""

import math
import re
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

from channels_demo.telegram.events import TelegramEvents, units, user_object
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Post, Room
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import RefusedError

DELETE_SECONDS = 48 * 3600  # An older message cannot be deleted.
_FIELDS = ("photo", "document", "video", "audio", "animation")
_UPLOADS = {f"send{field.title()}": field for field in _FIELDS}


class ApiError(Exception):
    """A refusal, which the simulator turns into a response."""

    def __init__(self, reason: str, code: int = 400, **parameters: int) -> None:
        titles = {400: "Bad Request", 403: "Forbidden", 404: "Not Found", 429: "Too Many Requests"}
        description = f"{titles[code]}: {reason}"
        self.response: Json = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.response["parameters"] = parameters


class TelegramSimulator(TelegramEvents):
    """Every room is a forum whose named threads are topics, except "random", an ordinary group.

    The bot sees all messages, as it does with privacy mode off, and never its own.
    """

    def is_send(self, method: str) -> bool:
        return method in ("sendMessage", "editMessageText", "deleteMessage", *_UPLOADS)

    def target_of(self, method: str, body: Json) -> str | None:
        return str(body.get("chat_id"))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return ApiError("bot was kicked from the chat", 403).response
        seconds = math.ceil(retry_after)
        return ApiError(f"retry after {seconds}", 429, retry_after=seconds).response

    def token_refusal(self) -> Json:
        return {"ok": False, "error_code": 401, "description": "Unauthorized"}

    def answer(self, method: str, body: Json) -> Json:
        try:
            return {"ok": True, "result": self._carry_out(method, body)}
        except ApiError as error:
            return error.response

    def _carry_out(self, method: str, body: Json) -> Json | bool:
        if method == "getMe":
            return user_object(self.bot) | {"can_read_all_group_messages": True}
        if method == "sendChatAction":
            room = self._room(body)
            if str(body.get("message_thread_id")) != "1":  # Typing alone takes General's id.
                self._topic(room, body)
            return True
        if method == "editMessageText":
            return self._message(self._edit(body))
        if method == "deleteMessage":
            self._delete(body)
            return True
        if self.is_send(method):
            return self._message(self._post(body, _UPLOADS.get(method)))
        raise ApiError("method not found", 404)

    def _post(self, body: Json, file_field: str | None) -> Post:
        room = self._room(body)
        topic, quoted = self._topic(room, body), self._quoted(room, body)
        text, entities = accept_text(body, "caption" if file_field else "text")
        files = [self._upload(body.get(file_field), file_field)] if file_field else []
        topic = topic or (quoted and quoted.thread)  # A reply follows its target into a topic.
        post = self.publish(room, text, thread=topic, reply_to=quoted, files=files)
        self._entities[post] = entities
        return post

    def _edit(self, body: Json) -> Post:
        room = self._room(body)
        post = self.posts.get((room.id, str(body.get("message_id"))))
        if post is None or post.deleted:
            raise ApiError("message to edit not found")
        if post.author is not self.bot:
            raise ApiError("message can't be edited")
        if post.files:
            raise ApiError("there is no text in the message to edit")
        text, entities = accept_text(body, "text")
        if (text, entities) == (post.text, self._entities.get(post)):
            raise ApiError("message is not modified")
        self._entities[post] = entities
        self.revise(post, text)
        return post

    def _delete(self, body: Json) -> None:
        post = self.find_post(self._room(body), body.get("message_id"))
        if post is None:
            raise ApiError("message to delete not found")
        if post.author is not self.bot or self.clock.now() - post.time >= DELETE_SECONDS:
            raise ApiError("message can't be deleted")
        self.withdraw(post)

    def _room(self, body: Json) -> Room:
        id = body.get("chat_id")
        if new := self._moved.get(str(id)):
            moved = "group chat was upgraded to a supergroup chat"
            raise ApiError(moved, migrate_to_chat_id=int(new))
        if room := self.find_room(id):
            return room
        if any(person.id == str(id) for person in self.people.values()):
            raise ApiError("bot can't initiate conversation with a user", 403)
        raise ApiError("chat not found")

    def _topic(self, room: Room, body: Json) -> Post | None:
        if not (id := body.get("message_thread_id")):
            return None
        topic = self.find_post(room, id)
        if str(id) == "1" or not (topic and (self.accept_any or topic in self._threads.values())):
            raise ApiError("message thread not found")
        return topic

    def _quoted(self, room: Room, body: Json) -> Post | None:
        reply = body.get("reply_parameters") or body  # Older clients use two top-level fields.
        if not (id := reply.get("message_id") or reply.get("reply_to_message_id")):
            return None
        post = self.find_post(room, id)
        if not (post or reply.get("allow_sending_without_reply")):
            raise ApiError("message to be replied not found")
        return post

    def _upload(self, file: object, field: str) -> File:
        if not file:
            raise ApiError(f"there is no {field} in the request")
        if isinstance(file, Path):
            if not file.is_file():
                raise RefusedError(f"there is no file at {file}")
            if not (size := file.stat().st_size):
                raise ApiError("file must be non-empty")
            if size > (10 if field == "photo" else 50) * 1024 * 1024:
                raise ApiError(f"file of size {size} bytes is too big for a {field}")
        return File(Path(str(file)).name, str(next(self.serial)))


# What the Bot API accepts as a message's text.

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
