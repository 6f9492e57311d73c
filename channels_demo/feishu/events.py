"""The simulator's first half: what people do, as Feishu's events, quirks included."""

import json
from typing import Any

from channels_demo.feishu.wire import RECALL, RECEIVE, UPDATE
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator

TENANT = "drizzle"
TOKEN = "simulated-verification-token"


class FeishuEvents(Simulator):
    """People, rooms and events. `FeishuSimulator` adds the API."""

    platform = "feishu"
    features = frozenset(
        {"threads", "subthreads", "replies", "files", "albums", "bots", "broadcasts", "redelivery"}
    )
    limit = 28_000

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._by_id: dict[str, Post] = {}  # Message ids are unique across chats.

    def person_id(self, name: str, number: int) -> str:
        return f"ou_{name}"

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        return f"oc_{name.replace('-', '_')}"

    def post_id(self, room: Room) -> str:
        return f"om_{next(self.serial)}"

    def add_post(self, room: Room, author: Person, text: str, id: str = "", **details: Any) -> Post:
        post = super().add_post(room, author, text, id, **details)
        self._by_id[post.id] = post
        return post

    def message_events(self, post: Post) -> list[Any]:
        posts = [post]
        if not _fits_one_message(post):  # Only pictures can share a message with text or others.
            place: Json = {"thread": post.thread, "reply_to": post.reply_to}
            apart = post.files if post.text else post.files[1:]
            posts += [self.add_post(post.room, post.author, "", files=[f], **place) for f in apart]
        return [self._event(RECEIVE, self._received(each)) for each in posts]

    def edit_events(self, post: Post, old_text: str) -> list[Any]:
        event = self._received(post)
        # The simulated clock may stand still, and no two edits of a message share a millisecond.
        event["message"]["update_time"] = str(round(self.clock.now() * 1000) + post.edits)
        return [self._event(UPDATE, event)]

    def deletion_events(self, post: Post) -> list[Any]:
        event = {"message_id": post.id, "chat_id": post.room.id, "recall_type": "message_owner"}
        return [self._event(RECALL, event)]

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Any]:
        event = {
            "message_id": post.id,
            "reaction_type": {"emoji_type": {"👍": "THUMBSUP"}.get(emoji, emoji)},
            "operator_type": "user",
            "user_id": {"open_id": who.id},
        }
        return [self._event("im.message.reaction.created_v1", event)]

    def join_events(self, who: Person, room: Room) -> list[Any]:
        if who is self.bot:
            return [self._event("im.chat.member.bot.added_v1", {"chat_id": room.id})]
        users = [{"name": who.display_name, "user_id": {"open_id": who.id}}]
        return [self._event("im.chat.member.user.added_v1", {"chat_id": room.id, "users": users})]

    def recall(self, post: Post) -> list[Any]:
        """Feishu's word for `delete`."""
        return self.delete(post)

    def _event(self, type: str, event: Json) -> Json:
        header = {
            "event_id": f"ev_{next(self.serial)}",
            "token": TOKEN,
            "create_time": str(round(self.clock.now() * 1000)),
            "event_type": type,
            "tenant_key": TENANT,
            "app_id": _app_id(self.bot),
        }
        return {"schema": "2.0", "header": header, "event": event}

    def _received(self, post: Post) -> Json:
        kind, content, mentions = self._content(post)
        message = _position(post) | {
            "chat_type": "p2p" if post.room.partner else "group",
            "message_type": kind,
            "content": content,
        }
        if mentions:
            message["mentions"] = [each | {"id": {"open_id": each["id"]}} for each in mentions]
        sender_type = "bot" if post.author.is_bot else "user"
        sender = {"sender_id": {"open_id": post.author.id}, "sender_type": sender_type}
        return {"sender": sender | {"tenant_key": TENANT}, "message": message}

    def _item(self, post: Post) -> Json:
        """A message as the API returns it, which is not quite as an event does."""
        kind, content, mentions = self._content(post)
        sender = {"id": post.author.id, "id_type": "open_id", "sender_type": "user"}
        if post.author.is_bot:
            sender = {"id": _app_id(post.author), "id_type": "app_id", "sender_type": "app"}
        deleted = post.deleted
        body = {"content": "This message was recalled" if deleted else content}
        item = {"msg_type": kind, "sender": sender, "body": body, "deleted": deleted}
        return _position(post) | item | ({"mentions": mentions} if mentions else {})

    def _content(self, post: Post) -> tuple[str, str, list[Json]]:
        line: list[Json] = []
        mentions: list[Json] = []
        for piece in [post.text] if post.author is self.bot else self.split_mentions(post.text):
            if isinstance(piece, str):
                line.append({"tag": "text", "text": piece})
                continue
            key = "@_all" if piece is EVERYONE else f"@_user_{len(mentions) + 1}"
            line.append({"tag": "at", "user_id": key, "user_name": ""})
            if piece is not EVERYONE:
                mentions.append({"key": key, "id": piece.id, "name": piece.display_name})
        files = post.files if _fits_one_message(post) else [] if post.text else post.files[:1]
        content: Json
        if not files:
            kind, content = "text", {"text": "".join(e.get("user_id") or e["text"] for e in line)}
        elif post.text or len(files) > 1:
            pictures = [[{"tag": "img", "image_key": f"img_{file.id}"}] for file in files]
            kind, content = "post", {"title": "", "content": [line, *pictures]}
        elif (family := files[0].content_type.partition("/")[0]) == "image":
            kind, content = "image", {"image_key": f"img_{files[0].id}"}
        else:
            kind = {"video": "media", "audio": "audio"}.get(family, "file")
            content = {"file_key": f"file_{files[0].id}", "file_name": files[0].name}
        return kind, json.dumps(content, ensure_ascii=False), mentions


def _app_id(bot: Person) -> str:
    return f"cli_{bot.name}"


def topic_id(root: Post) -> str:
    return "omt_" + root.id.removeprefix("om_")


def _fits_one_message(post: Post) -> bool:
    only_pictures = all(file.content_type.startswith("image/") for file in post.files)
    return only_pictures or (len(post.files) == 1 and not post.text)


def _position(post: Post) -> Json:
    """A plain reply has a root and a parent too. Only a topic has a thread_id."""
    time = str(round(post.time * 1000))
    ids = {"message_id": post.id, "chat_id": post.room.id, "create_time": time}
    if parent := post.reply_to or post.thread:
        root = post.thread or parent
        while root.reply_to and not post.thread:
            root = root.reply_to
        ids |= {"root_id": root.id, "parent_id": parent.id}
    return ids | ({"thread_id": topic_id(post.thread)} if post.thread else {})
