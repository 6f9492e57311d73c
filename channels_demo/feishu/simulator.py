"""A Feishu tenant: events with their quirks, and what the messaging API accepts and refuses."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from channels_demo.feishu.wire import MAX_EDITS, MAX_POST_BYTES, MESSAGES, RECALL, RECEIVE, UPDATE
from channels_demo.toolkit.scene import File, Json, Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator

TENANT = "drizzle"
TOKEN = "simulated-verification-token"
UUID_SECONDS = 3600
RECALL_SECONDS = 24 * 3600  # An older message cannot be recalled.
_MESSAGE_CALLS = (("GET", None), ("PUT", None), ("DELETE", None), ("POST", "/reply"))
_MESSAGE_PATH = re.compile(rf"{MESSAGES}/([^/]+)(/reply)?")
_AT = re.compile(r"""<at user_id=["']?([^"'>]*)["']?>([^<]*)</at>""")
_STYLE_TAG = re.compile(r"<([bius])>(.*?)</\1>")
_UPLOADS = {"/open-apis/im/v1/images": ("image", 10), "/open-apis/im/v1/files": ("file", 30)}


class _RefusedError(Exception):
    """A code and a message."""


class FeishuSimulator(Simulator):
    """The app has every scope, so it also hears other bots and talk that does not mention it."""

    platform = "feishu"
    features = frozenset({
        "threads", "subthreads", "replies", "files", "albums", "bots", "broadcasts", "redelivery",
        "code", "whole_events",
    })  # fmt: skip
    limit = 28_000

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._by_id: dict[str, Post] = {}  # Message ids are unique across chats.
        self._uuids: dict[str, Post] = {}
        self._uploads: dict[str, File] = {}
        self._forwarded: dict[Post, list[Post]] = {}

    def person_id(self, name: str, number: int) -> str:
        return f"ou_{name}"

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        return f"oc_{name.replace('-', '_')}"

    def post_id(self, room: Room) -> str:
        return f"om_{next(self.serial)}"

    def handle_of(self, file: File) -> str:
        return f"{'img' if file.content_type.startswith('image/') else 'file'}_{file.id}"

    def add_post(self, room: Room, author: Person, text: str, id: str = "", **details: Any) -> Post:
        post = super().add_post(room, author, text, id, **details)
        self._by_id[post.id] = post
        return post

    # What people do.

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

    def forward(self, who: str, posts: list[Post], room: str = "general") -> Post:
        """Forward several messages as one. Its event does not hold them."""
        author = self.person(who)
        post = self.add_post(self.room(room, author), author, "")
        self._forwarded[post] = posts
        post.events = self.message_events(post)
        return post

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
        if post in self._forwarded:
            return "merge_forward", "Merged and Forwarded Message", []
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
            pictures = [[{"tag": "img", "image_key": self.handle_of(file)}] for file in files]
            kind, content = "post", {"title": "", "content": [line, *pictures]}
        elif (family := files[0].content_type.partition("/")[0]) == "image":
            kind, content = "image", {"image_key": self.handle_of(files[0])}
        else:
            kind = {"video": "media", "audio": "audio"}.get(family, "file")
            content = {"file_key": self.handle_of(files[0]), "file_name": files[0].name}
        return kind, json.dumps(content, ensure_ascii=False), mentions

    # The messaging API.

    def is_send(self, method: str) -> bool:
        return method.startswith((f"POST {MESSAGES}", f"PUT {MESSAGES}", f"DELETE {MESSAGES}"))

    def target_of(self, method: str, body: Json) -> str | None:
        path = _MESSAGE_PATH.search(method)
        post = self._by_id.get(unquote(path[1])) if path else None
        return post.room.id if post else str(body.get("receive_id"))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return {"code": 230035, "msg": "no permission to send here"}
        return {"code": 99991400, "msg": "too many requests", "retry_after": retry_after}

    def server_error(self) -> Json:
        return {"code": 230001, "msg": "Internal Error"}

    def token_refusal(self) -> Json:
        return {"code": 99991663, "msg": "tenant token invalid"}

    def answer(self, method: str, body: Json) -> Json:
        try:
            return {"code": 0, "msg": "success", "data": self._obey(method, body)}
        except _RefusedError as refusal:
            return {"code": refusal.args[0], "msg": refusal.args[1]}

    def _obey(self, method: str, body: Json) -> Json:
        verb, _, address = method.partition(" ")
        path, _, query = address.partition("?")
        options = dict(parse_qsl(query))
        if verb == "POST" and path in _UPLOADS:
            return self._upload(*_UPLOADS[path], body)
        if verb == "POST" and path == MESSAGES:
            return self._post(self._receiver(options.get("receive_id_type"), body), body)
        if verb == "GET" and path == MESSAGES:
            return self._list(options)
        found = _MESSAGE_PATH.fullmatch(path)
        if not found or (verb, found[2]) not in _MESSAGE_CALLS:
            raise _RefusedError(99991201, f"no such API: {verb} {path}")
        post = self._by_id.get(id := unquote(found[1]))
        if post is None and verb == "POST":
            post = self.find_post(Room("elsewhere", "elsewhere"), id)
        if post is None:
            raise _RefusedError(230001, "invalid message_id")
        if verb == "GET":
            forwarded = self._forwarded.get(post, ())
            inside = [self._item(each) | {"upper_message_id": id} for each in forwarded]
            return {"items": [self._item(post), *inside]}
        if post.deleted:
            raise _RefusedError(230011, "the message was recalled")
        if verb == "PUT":
            return self._edit(post, body)
        if verb == "DELETE":
            return self._recall(post)
        if post.thread or body.get("reply_in_thread"):
            return self._post(post.room, body, thread=post.thread or post)
        return self._post(post.room, body, reply_to=post)

    def _receiver(self, kind: str | None, body: Json) -> Room:
        if kind not in ("chat_id", "open_id", "user_id", "union_id", "email"):
            raise _RefusedError(99992402, "field validation failed: receive_id_type")
        id = body.get("receive_id")
        if kind == "open_id" and (person := self.find_person(id)):
            return self.room("dm", person)
        if (kind == "chat_id" or self.accept_any) and (room := self.find_room(id)):
            return room
        raise _RefusedError(230001, "invalid receive_id")

    def _post(self, room: Room, body: Json, **place: Post) -> Json:
        if len(uuid := str(body.get("uuid", ""))) > 50:
            raise _RefusedError(99992402, "field validation failed: uuid")
        post = self._uuids.get(uuid)
        if post is None or self.clock.now() - post.time >= UUID_SECONDS:
            text, details = self._display(body)
            post = self.publish(room, text, **details, **place)
            if uuid:
                self._uuids[uuid] = post
        return self._item(post)

    def _edit(self, post: Post, body: Json) -> Json:
        if post.author is not self.bot:
            raise _RefusedError(230071, "only its sender can edit a message")
        if post.edits >= MAX_EDITS:
            raise _RefusedError(230072, "the message has been edited too often")
        text, details = self._display(body)
        post.pings_room |= details["pings_room"]
        self.revise(post, text)
        return self._item(post)

    def _recall(self, post: Post) -> Json:
        if post.author is not self.bot:
            raise _RefusedError(230026, "no permission to recall this message")
        if self.clock.now() - post.time >= RECALL_SECONDS:
            raise _RefusedError(230009, "the message is too old to recall")
        self.withdraw(post)
        return {}

    def _display(self, body: Json) -> tuple[str, Json]:
        """What people see of a message: its text, and its other details."""
        kind = body.get("msg_type")
        size = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
        if size > (150_000 if kind == "text" else MAX_POST_BYTES):
            raise _RefusedError(230025, "the content is too long")
        try:
            content = json.loads(body["content"])
            if kind in ("image", "file"):
                return "", {"files": [self._uploads[content[f"{kind}_key"]]], "pings_room": False}
            lines = [[{"tag": "md", "text": content["text"]}]] if kind == "text" else None
            lines = lines or (content.get("zh_cn") or content["en_us"])["content"]
            shown = [[_show(element) for element in line] for line in lines]
            text = "\n".join("".join(words for words, _ in line) for line in shown)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _RefusedError(230001, "invalid message content") from None
        if not text:
            raise _RefusedError(230001, "empty message content")
        return text, {"pings_room": any(pings for line in shown for _, pings in line)}

    def _list(self, options: dict[str, str]) -> Json:
        topic = options.get("container_id")
        posts = [post for post in self._by_id.values() if _topic_id(post.thread or post) == topic]
        if options.get("sort_type") == "ByCreateTimeDesc":
            posts.reverse()
        page = posts[: int(options.get("page_size", 20))]
        return {"has_more": len(page) < len(posts), "items": [self._item(post) for post in page]}

    def _upload(self, kind: str, megabytes: int, form: Json) -> Json:
        path = form.get(kind)
        if not (isinstance(path, Path) and 0 < path.stat().st_size <= megabytes << 20):
            raise _RefusedError(234001, f"the {kind} must have from 1 byte to {megabytes} MB")
        file = File(form.get("file_name", path.name), str(next(self.serial)))
        self._uploads[key := f"{'img' if kind == 'image' else kind}_{file.id}"] = file
        return {f"{kind}_key": key}


def _app_id(bot: Person) -> str:
    return f"cli_{bot.name}"


def _topic_id(root: Post) -> str:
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
    return ids | ({"thread_id": _topic_id(post.thread)} if post.thread else {})


def _show(element: Json) -> tuple[str, bool]:
    """An element's text, and whether it notifies everybody."""
    if element["tag"] == "at":
        return f"@{element['user_id']}", element["user_id"] == "all"
    if element["tag"] == "md":  # Like a whole text message, it is parsed for tags.
        pings = any(id == "all" for id, _ in _AT.findall(element["text"]))
        named = _AT.sub(lambda at: f"@{at[2] or at[1]}", element["text"])
        return _STYLE_TAG.sub(r"\2", named), pings
    return element["text"] if element["tag"] in ("text", "a", "code_block") else "", False
