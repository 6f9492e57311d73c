"""Telegram as a bot sees it: updates with their quirks, and what the Bot API refuses."""

import math
import re
from collections import defaultdict
from html.parser import HTMLParser
from itertools import combinations, count
from pathlib import Path
from typing import Any

from channels_demo.telegram.wire import native_id
from channels_demo.toolkit.scene import File, Json, Person, Post, Room
from channels_demo.toolkit.simulator import Simulator, UnsupportedError
from kernel import RefusedError, Styled, utf16_units

SUPERGROUPS = -1_001_000_000_000
ALBUM_SIZE = 10
MAX_UNITS = 4096
DELETE_SECONDS = 48 * 3600  # An older message cannot be deleted.

_FIELDS = ("photo", "document", "video", "audio", "animation")
_UPLOADS = {f"send{field.title()}": field for field in _FIELDS}
# What a person's app makes an entity of.
_TYPED = re.compile(
    r"```(?:\w*\n)?(?P<pre>.+?)\n?```|`(?P<code>[^`\n]+)`"
    r"|(?<![\w@/])(?:(?P<mention>@\w+)|(?P<bot_command>/\w+(?:@\w+)?(?![\w/])))",
    re.ASCII | re.DOTALL,
)


class ApiError(Exception):
    """A refusal, which the simulator turns into a response."""

    def __init__(self, reason: str, code: int = 400, **parameters: int) -> None:
        titles = {400: "Bad Request", 403: "Forbidden", 404: "Not Found", 429: "Too Many Requests"}
        description = f"{titles[code]}: {reason}"
        self.response: Json = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.response["parameters"] = parameters

    @classmethod
    def throttled(cls, wait: float) -> "ApiError":
        return cls(f"retry after {math.ceil(wait)}", 429, retry_after=math.ceil(wait))


class TelegramSimulator(Simulator):
    """Every room is a forum whose named threads are topics, except "random", an ordinary group.

    The bot sees all messages, as it does with privacy mode off, and never its own. With
    `per_minute`, a chat takes only so many sends and edits; Telegram's own figure is 20.
    """

    platform = "telegram"
    features = frozenset({
        "threads", "replies", "forwards", "files", "albums", "bots", "redelivery", "typing",
        "thread_typing", "code", "whole_events",
    })  # fmt: skip
    limit = MAX_UNITS

    def __init__(self, *, per_minute: int | None = None, **options: Any) -> None:
        self.per_minute = per_minute
        self.spinning: set[str] = set()  # Presses that the bot has not acknowledged.
        self._send_times: defaultdict[str, list[float]] = defaultdict(list)
        self._update_ids = count(700_001)
        # Each chat counts for itself. In a forum, 1 is the General topic.
        self._message_ids: defaultdict[str, count[int]] = defaultdict(lambda: count(2))
        self._later_parts: dict[tuple[str, str], Post] = {}  # Of albums and long texts.
        self._entities: dict[Post, list[Json]] = {}  # Of the bot's own messages.
        self._moved: dict[str, str] = {}
        super().__init__(**options)

    def person_id(self, name: str, number: int) -> str:
        return str(5000 + number)

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        if partner:
            return partner.id
        return str(-4000 - number if name == "random" else SUPERGROUPS - number)

    def post_id(self, room: Room) -> str:
        return str(next(self._message_ids[room.id]))

    def handle_of(self, file: File) -> str:
        return f"file{file.id}"

    def styles_of(self, post: Post) -> set[tuple[str, str]]:
        units = post.text.encode("utf-16-le", "replace")
        styles = set()
        for entity in self._entities.get(post, ()):
            covered = units[2 * entity["offset"] :][: 2 * entity["length"]].decode("utf-16-le")
            styles.add((entity["type"].replace("text_link", "link"), covered))
        return styles

    def thread(self, thread: str | Post, room: Room) -> Post:
        if room.name == "random":
            raise UnsupportedError('"random" is no forum, so it has no topics; use "general"')
        return super().thread(thread, room)

    def find_post(self, room: Room, id: object) -> Post | None:
        return self._later_parts.get((room.id, str(id))) or super().find_post(room, id)

    # What people do.

    def message_events(self, post: Post) -> list[Any]:
        """An album is one update per file, and a long text one per part."""
        messages = [self._message(post)]
        later = [_attachment(file, post.files) for file in post.files[1:]]
        for content in later or self._texts(post)[1:]:
            id = self.post_id(post.room)
            self._later_parts[post.room.id, id] = post
            part = self._envelope(post) | self._reply_fields(post) | content
            messages.append(part | {"message_id": int(id)})
        if later:
            for number, message in enumerate(messages):
                message["media_group_id"] = post.files[number - number % ALBUM_SIZE].id
        return [self._update(message=message) for message in messages]

    def edit_events(self, post: Post, old_text: str) -> list[Any]:
        return [self._update(edited_message=self._message(post))]

    def deletion_events(self, post: Post) -> list[Any]:
        raise UnsupportedError("Telegram does not tell a bot that a message was deleted")

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Any]:
        reaction = {
            "chat": _chat(post.room),
            "message_id": int(post.id),
            "user": _user(who),
            "date": int(self.clock.now()),
            "old_reaction": [],
            "new_reaction": [{"type": "emoji", "emoji": emoji}],
        }
        return [self._update(message_reaction=reaction)]

    def press_events(self, post: Post, who: Person, value: str) -> list[Any]:
        id = str(next(self.serial))
        self.spinning.add(id)
        query = {"id": id, "from": _user(who), "chat_instance": post.room.id, "data": value}
        return [self._update(callback_query=query | {"message": self._message(post)})]

    def join_events(self, who: Person, room: Room) -> list[Any]:
        return [self._notice(who, room, new_chat_members=[_user(who)])]

    def move(self, name: str) -> list[Any]:
        return self.migrate(name)

    def migrate(self, name: str = "random") -> list[Any]:
        """Turn a group into a supergroup, which has a new id. Returns the two notices."""
        room = self.room(name)
        owner = self.person("ada")
        if _chat(room)["type"] != "group":
            raise ValueError(f"only an ordinary group can migrate, and {name} is not one")
        old = int(room.id)
        new = SUPERGROUPS + old
        farewell = self._notice(owner, room, migrate_to_chat_id=new)
        self._moved[str(old)] = room.id = str(new)
        return [farewell, self._notice(owner, room, migrate_from_chat_id=old)]

    # The Bot API.

    def is_send(self, method: str) -> bool:
        return method in ("sendMessage", "editMessageText", "deleteMessage", *_UPLOADS)

    def target_of(self, method: str, body: Json) -> str | None:
        return str(body.get("chat_id"))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return ApiError("bot was kicked from the chat", 403).response
        return ApiError.throttled(retry_after).response

    def server_error(self) -> Json:
        return {"ok": False, "error_code": 502, "description": "Bad Gateway"}

    def token_refusal(self) -> Json:
        return {"ok": False, "error_code": 401, "description": "Unauthorized"}

    def answer(self, method: str, body: Json) -> Json:
        try:
            return {"ok": True, "result": self._carry_out(method, body)}
        except ApiError as error:
            return error.response

    def _carry_out(self, method: str, body: Json) -> Json | bool:
        if method == "getMe":
            return _user(self.bot) | {"can_read_all_group_messages": True}
        if method == "sendChatAction":
            room = self._room(body)
            in_general = str(body.get("message_thread_id")) == "1"  # Only typing takes that id.
            self.show_typing(room, None if in_general else self._topic(room, body), seconds=5)
            return True
        if method == "answerCallbackQuery":
            if (id := str(body.get("callback_query_id"))) not in self.spinning:
                raise ApiError(
                    "query is too old and response timeout expired or query ID is invalid"
                )
            self.spinning.remove(id)
            return True
        if method == "deleteMessage":
            self._delete(body)
            return True
        if not self.is_send(method):
            raise ApiError("method not found", 404)
        self._count_send(str(body.get("chat_id")))
        if method == "editMessageText":
            return self._message(self._edit(body))
        return self._message(self._post(body, _UPLOADS.get(method)))

    def _count_send(self, chat: str) -> None:
        if self.per_minute is None:
            return
        now = self.clock.now()
        times = self._send_times[chat] = [at for at in self._send_times[chat] if at > now - 60]
        if len(times) >= self.per_minute:
            raise ApiError.throttled(times[0] + 60 - now)
        times.append(now)

    def _post(self, body: Json, file_field: str | None) -> Post:
        room = self._room(body)
        topic = self._topic(room, body)
        quoted = self._quoted(room, body)
        text, entities = accept_text(body, "caption" if file_field else "text")
        files = [self._upload(body, file_field)] if file_field else []
        topic = topic or (quoted and quoted.thread)  # A reply follows its target into a topic.
        post = self.publish(
            room, text, thread=topic, reply_to=quoted, files=files, buttons=_buttons(body)
        )
        self._entities[post] = entities
        self.show_typing(room, topic, seconds=0)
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
        buttons = _buttons(body)  # An edit that names no keyboard removes it.
        if (text, entities, buttons) == (post.text, self._entities.get(post), post.buttons):
            raise ApiError("message is not modified")
        post.buttons = buttons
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
        if self.find_person(id):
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

    def _upload(self, body: Json, field: str) -> File:
        if not (file := body.get(field)):
            raise ApiError(f"there is no {field} in the request")
        if isinstance(file, Path):
            if not file.is_file():
                raise RefusedError(f"there is no file at {file}")
            if not (size := file.stat().st_size):
                raise ApiError("file must be non-empty")
            if size > (10 if field == "photo" else 50) * 1024 * 1024:
                raise ApiError(f"file of size {size} bytes is too big for a {field}")
        return File(body.get("filename") or Path(str(file)).name, str(next(self.serial)))

    # A post, as Telegram's objects.

    def _update(self, **content: Json) -> Json:
        return {"update_id": next(self._update_ids), **content}

    def _notice(self, who: Person, room: Room, **news: object) -> Json:
        post = Post(self.post_id(room), room, who, "", self.clock.now())
        return self._update(message=self._envelope(post) | news)

    def _message(self, post: Post) -> Json:
        return self._envelope(post) | self._reply_fields(post) | self._content(post)

    def _envelope(self, post: Post) -> Json:
        message = {
            "message_id": int(post.id),
            "from": _user(post.author),
            "chat": _chat(post.room),
            "date": int(post.time),
        }
        if post.thread:
            message |= {"message_thread_id": int(post.thread.id), "is_topic_message": True}
        elif post.reply_to and _chat(post.room)["type"] == "supergroup":
            root = post.reply_to  # A chain of replies has a thread id too, though it is no topic.
            while root.reply_to:
                root = root.reply_to
            message["message_thread_id"] = int(root.id)
        if post.edits:
            message["edit_date"] = int(self.clock.now())
        if origin := post.forwarded_from:
            sender = {"type": "user", "sender_user": _user(origin)}
            message["forward_origin"] = sender | {"date": int(post.time) - 3600}
        return message

    def _reply_fields(self, post: Post) -> Json:
        if post.reply_to and not post.reply_to.deleted:
            replied = self._envelope(post.reply_to) | self._content(post.reply_to)
        elif topic := post.thread:  # It answers nothing, yet "replies" to the topic's creation.
            replied = self._envelope(topic) | {
                "message_thread_id": int(topic.id),
                "is_topic_message": True,
                "forum_topic_created": {"name": topic.text, "icon_color": 0x6FB9F0},
            }
        else:
            return {}
        return {"reply_to_message": replied}

    def _content(self, post: Post) -> Json:
        fields = self._texts(post)[0]
        if post.files:
            caption = {"caption": fields.get("text"), "caption_entities": fields.get("entities")}
            fields = _attachment(post.files[0], post.files) | caption
        if post.buttons:
            keys = [[{"text": text, "callback_data": data}] for text, data in post.buttons.items()]
            fields["reply_markup"] = {"inline_keyboard": keys}
        return {name: value for name, value in fields.items() if value}

    def _texts(self, post: Post) -> list[Json]:
        """The `text` and `entities` of each message that a post becomes."""
        if post in self._entities:
            return [{"text": post.text, "entities": self._entities[post]}]
        text = re.sub(r"(?<!\w)(/\w+)?@bot\b", rf"\1@{self.bot.name}", post.text)
        return [_as_typed(part) for part in ([text] if post.files else _cut(text))]


def _cut(text: str) -> list[str]:
    """Telegram's apps cut a long text at a line or a word past half the limit, if there is one."""
    parts = []
    while _units(text) > MAX_UNITS:
        fits = text.encode("utf-16-le", "replace")[: 2 * MAX_UNITS].decode("utf-16-le", "ignore")
        breaks = (fits.rfind(gap, len(fits) // 2) for gap in ("\n\n", "\n", " "))
        end = next((at for at in breaks if at > 0), len(fits))
        parts.append(text[:end])
        text = text[end:].lstrip()
    return [*parts, text]


def _as_typed(typed: str) -> Json:
    """Names, commands and code become entities. Backticks go, and a name in them is no mention."""
    text = ""
    entities = []
    done = 0
    for found in _TYPED.finditer(typed):
        text += typed[done : found.start()]
        kind = str(found.lastgroup)
        entities.append({"type": kind, "offset": _units(text), "length": _units(found[kind])})
        text += found[kind]
        done = found.end()
    return {"text": text + typed[done:]} | ({"entities": entities} if entities else {})


def _buttons(body: Json) -> dict[str, str]:
    rows = (body.get("reply_markup") or {}).get("inline_keyboard", ())
    buttons = {key["text"]: key.get("callback_data", "") for row in rows for key in row}
    if not all(1 <= len(data.encode()) <= 64 for data in buttons.values()):
        raise ApiError("BUTTON_DATA_INVALID")
    return buttons


def _user(person: Person) -> Json:
    names = {"first_name": person.display_name, "username": person.name}
    return {"id": native_id(person.id), "is_bot": person.is_bot, **names}


def _chat(room: Room) -> Json:
    id = native_id(room.id)
    if room.partner:
        names = {"first_name": room.partner.display_name, "username": room.partner.name}
        return {"id": id, "type": "private", **names}
    kind = "supergroup" if room.id.startswith("-100") else "group"
    forum = {} if room.name == "random" else {"is_forum": True}
    return {"id": id, "type": kind, "title": room.name, **forum}


def _attachment(file: File, album: list[File]) -> Json:
    """An album is all photos and videos, all audio, or else all documents."""
    kinds = {each.content_type.partition("/")[0] for each in album}
    kind = file.content_type.partition("/")[0]
    ids = {"file_id": f"file{file.id}", "file_unique_id": f"u{file.id}"}
    named = ids | {"file_name": file.name, "mime_type": file.content_type}
    if kinds == {"audio"}:
        return {"audio": named | {"duration": 9}}
    if not kinds <= {"image", "video"}:
        return {"document": named}
    if kind == "video":
        return {"video": named | {"duration": 9, "width": 1280, "height": 720}}
    small = {name: f"{id}s" for name, id in ids.items()} | {"width": 90, "height": 60}
    return {"photo": [small, ids | {"width": 1280, "height": 853}]}


def _units(text: str) -> int:
    return utf16_units(Styled(text))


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
    if _units(text) > (1024 if is_caption else MAX_UNITS):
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
        if start < end and (inner_end > end or not _may_nest({outer, inner})):
            raise ApiError(f"can't parse entities: {outer} can't overlap {inner} at {start}")


def _may_nest(both: set[str]) -> bool:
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
        self.entities.append({"type": _TAGS[tag], "offset": _units(self.text), **link})
        self.open.append((tag, self.entities[-1]))

    def handle_endtag(self, tag: str) -> None:
        if not self.open or self.open[-1][0] != tag:
            raise ApiError(f'can\'t parse entities: Unexpected end tag "{tag}"')
        entity = self.open.pop()[1]
        entity["length"] = _units(self.text) - entity["offset"]
