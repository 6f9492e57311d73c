"""The simulator's second half: the Web API, with what it accepts and refuses."""

import re
from collections.abc import Callable, Mapping
from html import unescape
from math import ceil
from pathlib import Path
from typing import Any

from channels_demo.slack.events import TEAM, SlackEvents, file_object, profile_object, tombstone
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Person, Post, Room

MAX_POST = 40_000
MAX_EDIT = 4000
_SENDS = ("chat.postMessage", "chat.update", "chat.delete", "files.completeUploadExternal")


class _RefusedError(Exception):
    """Holds Slack's error code."""


class SlackSimulator(SlackEvents):
    """Slack has no reply apart from threads, so `reply_to` shares the message that it answers."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.statuses: dict[str, str] = {}  # What the bot shows under a thread, by its root's ts.
        self._uploads: dict[str, File] = {}
        self._filled: set[str] = set()

    def is_send(self, method: str) -> bool:
        return method in _SENDS

    def target_of(self, method: str, body: Json) -> str | None:
        return str(body.get("channel") or body.get("channel_id"))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return {"ok": False, "error": "not_in_channel"}
        return {"ok": False, "error": "ratelimited", "retry_after": ceil(retry_after)}

    def token_refusal(self) -> Json:
        return {"ok": False, "error": "invalid_auth"}

    def answer(self, method: str, body: Json) -> Json:
        methods: dict[str, Callable[[Json], Json]] = {
            "auth.test": self._identify,
            "chat.postMessage": self._post_message,
            "chat.update": self._update,
            "chat.delete": self._delete,
            "conversations.open": self._open,
            "conversations.replies": self._replies,
            "users.info": self._user_info,
            "assistant.threads.setStatus": self._set_status,
            "files.getUploadURLExternal": self._start_upload,
            "upload": self._receive_upload,
            "files.completeUploadExternal": self._complete_upload,
        }
        try:
            if method not in methods:
                raise _RefusedError("unknown_method")
            return {"ok": True} | methods[method](body)
        except _RefusedError as error:
            return {"ok": False, "error": str(error)}

    def _identify(self, body: Json) -> Json:
        team = {"url": "https://drizzle.slack.com/", "team": "Drizzle", "team_id": TEAM}
        return team | {"user": self.bot.name, "user_id": self.bot.id}

    def _post_message(self, body: Json) -> Json:
        channel = str(body.get("channel"))
        room = self._room(self._dm(channel).id if channel[:1] in ("U", "W") else channel)
        text = _text(body)
        post = self._publish(room, body, text[:MAX_POST])
        cut = {"response_metadata": {"warnings": ["message_truncated"]}} if text[MAX_POST:] else {}
        return {"channel": room.id, "ts": post.id, "message": self._message(post)} | cut

    def _publish(self, room: Room, body: Json, text: str, **details: Any) -> Post:
        root = None
        if body.get("thread_ts"):
            parent = self._root(room, body["thread_ts"], "invalid_thread_ts")
            root = parent.thread or parent
            self.statuses.pop(root.id, None)
        ts = self.post_id(room)
        self._mrkdwn[ts] = text
        shown, pings = self._display(text, body)
        return self.publish(room, shown, id=ts, thread=root, pings_room=pings, **details)

    def _update(self, body: Json) -> Json:
        room, text = self._room(body.get("channel")), _text(body)
        post = self._post(room, body.get("ts"), "message_not_found")
        if post.author is not self.bot:
            raise _RefusedError("cant_update_message")
        if len(text.encode(errors="replace")) > MAX_EDIT:
            raise _RefusedError("msg_too_long")
        self._mrkdwn[post.id] = text
        shown, pings = self._display(text, body)
        post.pings_room |= pings
        self.revise(post, shown)
        return {"channel": room.id, "ts": post.id, "text": text, "message": self._message(post)}

    def _delete(self, body: Json) -> Json:
        room = self._room(body.get("channel"))
        post = self._post(room, body.get("ts"), "message_not_found")
        if post.author is not self.bot:
            raise _RefusedError("cant_delete_message")
        self.withdraw(post)
        return {"channel": room.id, "ts": post.id}

    def _display(self, text: str, body: Json) -> tuple[str, bool]:
        names = {each.id: each.name for each in self.people.values()}
        names |= {each.id: each.name for each in self.rooms.values()}
        links_names = bool(body.get("link_names")) or body.get("parse") == "full"
        return display(text, names, styled=body.get("mrkdwn", True), links_names=links_names)

    def _open(self, body: Json) -> Json:
        return {"channel": {"id": self._dm(str(body.get("users"))).id}}

    def _replies(self, body: Json) -> Json:
        room = self._room(body.get("channel"))
        root = self._root(room, body.get("ts"), "thread_not_found")
        if (room.id, root.id) not in self.posts:  # Only taken to exist: nothing is known of it.
            return {"messages": [], "has_more": False}
        latest = float(body.get("latest") or "inf")
        posts = [post for post in self._replies_to(root) if float(post.id) < latest]
        start = int(body.get("cursor") or 0)
        end = start + int(body.get("limit") or 1000)
        more = {"response_metadata": {"next_cursor": str(end)}} if posts[end:] else {}
        first = tombstone(root) if root.deleted else self._message(root) | {"thread_ts": root.id}
        return {
            "messages": [first, *map(self._message, posts[start:end])],
            "has_more": bool(more),
        } | more

    def _user_info(self, body: Json) -> Json:
        who = self._person(body.get("user"))
        user = {
            "id": who.id,
            "name": who.name,
            "is_bot": who.is_bot,
            "profile": profile_object(who),
        }
        return {"user": user}

    def _set_status(self, body: Json) -> Json:
        room = self._room(body.get("channel_id"))
        root = self._root(room, body.get("thread_ts"), "invalid_thread_ts")
        self.statuses.pop(root.id, None)
        if body.get("status"):
            self.statuses[root.id] = body["status"]
        return {}

    def _start_upload(self, body: Json) -> Json:
        if not (body.get("filename") and body.get("length")):
            raise _RefusedError("invalid_arguments")
        file = File(body["filename"], str(next(self.serial)))
        id = file_object(file)["id"]
        self._uploads[id] = file
        return {"file_id": id, "upload_url": f"https://files.slack.com/upload/v1/{id}"}

    def _receive_upload(self, body: Json) -> Json:
        id = str(body.get("url")).rpartition("/")[2]
        if id not in self._uploads or not isinstance(body.get("file"), Path):
            raise _RefusedError("invalid_arguments")
        self._filled.add(id)
        return {}

    def _complete_upload(self, body: Json) -> Json:
        room = self._room(body.get("channel_id"))
        ids = [each.get("id") for each in body.get("files") or ()]
        if not ids or not self._filled.issuperset(ids):
            raise _RefusedError("file_not_found")
        files = [self._uploads[id] for id in ids]
        self._publish(room, body, body.get("initial_comment", ""), files=files)
        self._filled.difference_update(ids)  # An upload can be completed only once.
        return {"files": body["files"]}

    def _room(self, id: object) -> Room:
        if room := self.find_room(id):
            return room
        raise _RefusedError("channel_not_found")

    def _post(self, room: Room, ts: object, error: str) -> Post:
        if post := isinstance(ts, str) and self.find_post(room, ts):
            return post
        raise _RefusedError(error)

    def _root(self, room: Room, ts: object, error: str) -> Post:
        """A thread goes on under a deleted message for as long as it has replies."""
        post = self.posts.get((room.id, str(ts)))
        if post and post.deleted and self._replies_to(post):
            return post
        return self._post(room, ts, error)

    def _person(self, id: object) -> Person:
        if person := next((each for each in self.people.values() if each.id == id), None):
            return person
        raise _RefusedError("user_not_found")

    def _dm(self, user: str) -> Room:
        if self.accept_any and all(each.id != user for each in self.people.values()):
            return Room(f"dm-{user}", "D" + user[1:])
        return self.room("dm", self._person(user))


def _text(body: Json) -> str:
    text = body.get("text")
    if not isinstance(text, str) or not text.strip():
        raise _RefusedError("no_text")
    return text


# Mrkdwn as Slack's client shows it. The adapter's own reader could share a mistake with its writer.

# Each pattern starts with its mark and then looks behind, so that a search skips plain text.
_CODE = re.compile(r"`(?:``\n?(.+?)\n?```|(?<![\w\xad]`)([^`\n]+)`(?![\w\xad]))", re.DOTALL)
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_STYLE = re.compile(r"([*_~])(?<![^\W_].)(?<!\xad.)(?=\S)([^\n]{0,4000}?\S)\1(?![^\W_]|\xad)")
_QUOTE = re.compile(r"(?:>(?<![^\n]>)|&gt;(?<![^\n]&gt;)) ?")
_BROADCAST = re.compile(r"<!(?:channel|here|everyone|group)(?:\|[^<>]*)?>")
_TYPED_BROADCAST = re.compile(r"(?<!\w)@(?:channel|here|everyone)\b")
_ENTITY = re.compile("&(?:amp|lt|gt);")
_HELD = re.compile("\0([0-9]+)\0")


def display(
    mrkdwn: str, names: Mapping[str, str], *, styled: bool = True, links_names: bool = False
) -> tuple[str, bool]:
    """The words that people read, and whether the whole room is notified."""
    pings = _BROADCAST.search(mrkdwn) or (links_names and _TYPED_BROADCAST.search(mrkdwn))
    held: list[str] = []

    def hold(text: str) -> str:
        """Set code and links aside, since marks inside them are not formatting."""
        held.append(text)
        return f"\0{len(held) - 1}\0"

    def spell(token: re.Match[str]) -> str:
        sigil, id = token[1][0], token[1][1:]
        if sigil in "@#!":
            return sigil.replace("!", "@") + names.get(id, id)
        return token[2] or token[1]

    text = _TOKEN.sub(lambda token: hold(spell(token)), mrkdwn.replace("\0", ""))
    if styled:
        text = _QUOTE.sub("", _CODE.sub(lambda code: hold(code[1] or code[2]), text))
        for _ in "*_~":  # Styles nest.
            text, found = _STYLE.subn(lambda style: style[2], text)
            if not found:
                break
    for _ in range(2 if held else 0):  # Code can hold a link.
        text = _HELD.sub(lambda place: held[int(place[1])], text)
    text = _ENTITY.sub(lambda entity: unescape(entity[0]), text)
    return text.replace("\u200b", "").replace("\xad", ""), bool(pings)
