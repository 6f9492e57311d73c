"""The simulator's second half: the messaging API, with what it accepts and refuses."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from channels_demo.feishu.events import FeishuEvents, topic_id
from channels_demo.feishu.wire import MAX_EDITS, MAX_POST_BYTES, MESSAGES
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Post, Room

UUID_SECONDS = 3600
RECALL_SECONDS = 24 * 3600  # An older message cannot be recalled.
_MESSAGE_CALLS = (("GET", None), ("PUT", None), ("DELETE", None), ("POST", "/reply"))
_MESSAGE_PATH = re.compile(rf"{MESSAGES}/([^/]+)(/reply)?")
_AT = re.compile(r"""<at user_id=["']?([^"'>]*)["']?>([^<]*)</at>""")
_STYLE_TAG = re.compile(r"<([bius])>(.*?)</\1>")
_UPLOADS = {"/open-apis/im/v1/images": ("image", 10), "/open-apis/im/v1/files": ("file", 30)}


class _RefusedError(Exception):
    """A code and a message."""


class FeishuSimulator(FeishuEvents):
    """The app has every scope, so it also hears other bots and talk that does not mention it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._uuids: dict[str, Post] = {}
        self._uploads: dict[str, File] = {}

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
            return {"items": [self._item(post)]}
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
        person = next((each for each in self.people.values() if each.id == id), None)
        if person and kind == "open_id":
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
        posts = [post for post in self._by_id.values() if topic_id(post.thread or post) == topic]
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


def _show(element: Json) -> tuple[str, bool]:
    """An element's text, and whether it notifies everybody."""
    if element["tag"] == "at":
        return f"@{element['user_id']}", element["user_id"] == "all"
    if element["tag"] == "md":  # Like a whole text message, it is parsed for tags.
        pings = any(id == "all" for id, _ in _AT.findall(element["text"]))
        return _STYLE_TAG.sub(
            r"\2", _AT.sub(lambda at: f"@{at[2] or at[1]}", element["text"])
        ), pings
    return element["text"] if element["tag"] in ("text", "a", "code_block") else "", False
