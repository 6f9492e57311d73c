"""The simulator's first half: what people do, as Telegram's updates, quirks included."""

import re
from collections import defaultdict
from itertools import count
from typing import Any

from channels_demo.telegram.wire import native_id
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Person, Post, Room
from channels_demo.toolkit.simulator import Simulator, UnsupportedError
from kernel import Styled, utf16_units

SUPERGROUPS = -1_001_000_000_000
ALBUM_SIZE = 10

_NAMES = re.compile(r"(?<![\w@/])(?:@\w+|/\w+(?:@\w+)?(?![\w/]))", re.ASCII)


class TelegramEvents(Simulator):
    """People, rooms and events. `TelegramSimulator` adds the API."""

    platform = "telegram"
    features = frozenset(
        {"threads", "replies", "forwards", "files", "albums", "bots", "redelivery"}
    )
    limit = 4096

    def __init__(self, **options: Any) -> None:
        self._update_ids = count(700_001)
        # Each chat counts for itself. In a forum, 1 is the General topic.
        self._message_ids: defaultdict[str, count[int]] = defaultdict(lambda: count(2))
        self._album_parts: dict[tuple[str, str], Post] = {}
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

    def thread(self, thread: str | Post, room: Room) -> Post:
        if room.name == "random":
            raise UnsupportedError('"random" is no forum, so it has no topics; use "general"')
        return super().thread(thread, room)

    def find_post(self, room: Room, id: object) -> Post | None:
        return self._album_parts.get((room.id, str(id))) or super().find_post(room, id)

    def message_events(self, post: Post) -> list[Any]:
        """One update, or one per file of an album. Only the first has the caption."""
        messages = [self._message(post)]
        for file in post.files[1:]:
            id = self.post_id(post.room)
            self._album_parts[post.room.id, id] = post
            part = self._envelope(post) | self._reply_fields(post) | _attachment(file, post.files)
            messages.append(part | {"message_id": int(id)})
        if len(messages) > 1:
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
            "user": user_object(who),
            "date": int(self.clock.now()),
            "old_reaction": [],
            "new_reaction": [{"type": "emoji", "emoji": emoji}],
        }
        return [self._update(message_reaction=reaction)]

    def join_events(self, who: Person, room: Room) -> list[Any]:
        return [self._notice(who, room, new_chat_members=[user_object(who)])]

    def migrate(self, name: str = "random") -> list[Any]:
        """Turn a group into a supergroup, which has a new id. Returns the two notices."""
        room, owner = self.room(name), self.person("ada")
        if _chat(room)["type"] != "group":
            raise ValueError(f"only an ordinary group can migrate, and {name} is not one")
        old, new = int(room.id), SUPERGROUPS + int(room.id)
        farewell = self._notice(owner, room, migrate_to_chat_id=new)
        self._moved[str(old)] = room.id = str(new)
        return [farewell, self._notice(owner, room, migrate_from_chat_id=old)]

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
            "from": user_object(post.author),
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
            sender = {"type": "user", "sender_user": user_object(origin)}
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
        text, entities = post.text, self._entities.get(post)
        if entities is None:
            text = _NAMES.sub(lambda name: re.sub("@bot$", f"@{self.bot.name}", name[0]), text)
            entities = [
                {
                    "type": "mention" if name[0][0] == "@" else "bot_command",
                    "offset": units(text[: name.start()]),
                    "length": len(name[0]),
                }
                for name in _NAMES.finditer(text)
            ]
        fields: Json = {"text": text, "entities": entities}
        if post.files:
            fields = _attachment(post.files[0], post.files)
            fields |= {"caption": text, "caption_entities": entities}
        return {name: value for name, value in fields.items() if value}


def user_object(person: Person) -> Json:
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


def units(text: str) -> int:
    return utf16_units(Styled(text))
