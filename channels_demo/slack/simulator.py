"""A Slack workspace in memory: its events, with their quirks, and the Web API that bots use."""

import re
from collections.abc import Callable
from html import escape
from itertools import count
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import quote

from channels_demo.slack.screen import display
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator

TEAM, APP = "T0DRIZZLE", "A0DRIZZLE"
MAX_POST, MAX_EDIT = 40_000, 4000
_EMOJI = {"👍": "+1", "👎": "-1", "❤️": "heart", "🎉": "tada", "👀": "eyes", "🚀": "rocket"}
_URL = re.compile(r"https?://[^\s<>|]*[^\s<>|.,;:!?)]")


class _RefusedError(Exception):
    """Holds Slack's error code."""


class SlackSimulator(Simulator):
    """Slack has no reply apart from threads, so `reply_to` shares the message that it answers."""

    platform = "slack"
    limit = 4000
    features = frozenset(
        {"threads", "subthreads", "replies", "forwards", "files"}
        | {"bots", "echoes", "broadcasts", "redelivery"}
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.statuses: dict[str, str] = {}  # What the bot shows under a thread, by its root's ts.
        self._event_numbers = count(1)
        self._mrkdwn: dict[str, str] = {}  # The bot's messages as it sent them, by ts.
        self._uploads: dict[str, File] = {}
        self._filled: set[str] = set()

    def person_id(self, name: str, number: int) -> str:
        return "U0" + _word(name, number)

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        letter, word = ("D", partner.name) if partner else ("C", name)
        return letter + "0" + _word(word, number).rjust(7, "0")

    def post_id(self, room: Room) -> str:
        seconds, micros = divmod(next(self.serial), 1_000_000)
        return f"{int(self.clock.now()) + seconds}.{micros:06}"

    # Events

    def message_events(self, post: Post) -> list[Json]:
        message = self._message(post) | {"channel": post.room.id, "event_ts": post.id}
        subtype = {"subtype": "file_share"} if post.files else {}
        event = message | subtype | {"channel_type": _channel_type(post.room)}
        return [self._wrap(event), *self._twin(post, message)]

    def edit_events(self, post: Post, old_text: str) -> list[Json]:
        ts, before = self.post_id(post.room), self._encode(old_text)
        message = self._message(post) | {"edited": {"user": post.author.id, "ts": ts}}
        event = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": ts}
        event |= {"message": message, "previous_message": self._message(post, old_text)}
        where = {"channel": post.room.id, "event_ts": ts}
        changed = self._wrap(event | where | {"channel_type": _channel_type(post.room)})
        was_mention = f"<@{self.bot.id}>" in before
        return [changed, *([] if was_mention else self._twin(post, message | where))]

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Json]:
        event = {
            "type": "reaction_added",
            "user": who.id,
            "reaction": _EMOJI.get(emoji, emoji.strip(":")),
            "item": {"type": "message", "channel": post.room.id, "ts": post.id},
            "item_user": post.author.id,
            "event_ts": self.post_id(post.room),
        }
        return [self._wrap(event)]

    def join_events(self, who: Person, room: Room) -> list[Json]:
        ts = self.post_id(room)
        both = {"user": who.id, "channel": room.id, "team": TEAM, "event_ts": ts}
        notice = {"type": "message", "subtype": "channel_join", "channel_type": "channel", "ts": ts}
        return [
            self._wrap({"type": "member_joined_channel", "channel_type": "C"} | both),
            self._wrap(notice | both | {"text": f"<@{who.id}> has joined the channel"}),
        ]

    def _twin(self, post: Post, message: Json) -> list[Json]:
        """Outside DMs, a mention is reported a second time, with less detail."""
        if post.room.partner or f"<@{self.bot.id}>" not in message["text"]:
            return []
        return [self._wrap(message | {"type": "app_mention"})]

    def _wrap(self, event: Json) -> Json:
        return {
            "token": "unused",
            "team_id": TEAM,
            "api_app_id": APP,
            "type": "event_callback",
            "event_id": f"Ev{next(self._event_numbers):08}",
            "event_time": int(self.clock.now()),
            "event": event,
            "authorizations": [{"team_id": TEAM, "user_id": self.bot.id, "is_bot": True}],
        }

    def _message(self, post: Post, old_text: str | None = None) -> Json:
        author = post.author
        typed = post.text if old_text is None else old_text
        text = (old_text is None and self._mrkdwn.get(post.id)) or self._encode(typed)
        message: Json = {"type": "message", "user": author.id, "ts": post.id, "team": TEAM}
        message["text"] = "" if post.forwarded_from else text
        if author.is_bot:
            message["bot_id"] = "B" + author.id[1:].rjust(8, "0")
            message["bot_profile"] = {"id": message["bot_id"], "name": author.display_name}
        else:
            message["user_profile"] = _profile(author) | {"name": author.name}
        if message["text"] and not author.is_bot:
            section = {"type": "rich_text_section", "elements": self._elements(typed)}
            message["blocks"] = [{"type": "rich_text", "elements": [section]}]
        if post.thread:
            message |= {"thread_ts": post.thread.id, "parent_user_id": post.thread.author.id}
        if post.files:
            message["files"] = [_file(file) for file in post.files]
        if post.forwarded_from:
            message["attachments"] = [_share(post.forwarded_from, "C0ELSEWHERE", post.id, text)]
        if quoted := post.reply_to:
            words = self._mrkdwn.get(quoted.id) or self._encode(quoted.text)
            share = _share(quoted.author, quoted.room.id, quoted.id, words)
            share |= {"files": [_file(file) for file in quoted.files]} if quoted.files else {}
            message.setdefault("attachments", []).append(share)
        return message

    def _encode(self, typed: str) -> str:
        """What Slack makes of the words that a person types."""
        return "".join(
            _URL.sub(r"<\g<0>>", escape(part, quote=False))
            if isinstance(part, str)
            else ("<!channel>" if part is EVERYONE else f"<@{part.id}>")
            for part in self.split_mentions(typed)
        )

    def _elements(self, typed: str) -> list[Json]:
        everyone = {"type": "broadcast", "range": "channel"}
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else (everyone if part is EVERYONE else {"type": "user", "user_id": part.id})
            for part in self.split_mentions(typed)
        ]

    # The Web API

    def is_send(self, method: str) -> bool:
        return method in ("chat.postMessage", "chat.update", "files.completeUploadExternal")

    def target_of(self, method: str, body: Json) -> str | None:
        return str(body.get("channel") or body.get("channel_id"))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return {"ok": False, "error": "not_in_channel"}
        return {"ok": False, "error": "ratelimited", "retry_after": ceil(retry_after)}

    def answer(self, method: str, body: Json) -> Json:
        methods: dict[str, Callable[[Json], Json]] = {
            "auth.test": self._identify,
            "chat.postMessage": self._post_message,
            "chat.update": self._update,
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
            parent = self._post(room, body["thread_ts"], "invalid_thread_ts")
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

    def _display(self, text: str, body: Json) -> tuple[str, bool]:
        names = {each.id: each.name for each in self.people.values()}
        names |= {each.id: each.name for each in self.rooms.values()}
        links_names = bool(body.get("link_names")) or body.get("parse") == "full"
        return display(text, names, styled=body.get("mrkdwn", True), links_names=links_names)

    def _open(self, body: Json) -> Json:
        return {"channel": {"id": self._dm(str(body.get("users"))).id}}

    def _replies(self, body: Json) -> Json:
        room = self._room(body.get("channel"))
        root = self._post(room, body.get("ts"), "thread_not_found")
        if (room.id, root.id) not in self.posts:  # Only taken to exist: nothing is known of it.
            return {"messages": [], "has_more": False}
        latest = float(body.get("latest") or "inf")
        posts = [p for p in self.posts.values() if p.thread is root and float(p.id) < latest]
        start = int(body.get("cursor") or 0)
        end = start + int(body.get("limit") or 1000)
        more = {"response_metadata": {"next_cursor": str(end)}} if posts[end:] else {}
        first = self._message(root) | {"thread_ts": root.id}
        return {
            "messages": [first, *map(self._message, posts[start:end])],
            "has_more": bool(more),
        } | more

    def _user_info(self, body: Json) -> Json:
        who = self._person(body.get("user"))
        user = {"id": who.id, "name": who.name, "is_bot": who.is_bot, "profile": _profile(who)}
        return {"user": user}

    def _set_status(self, body: Json) -> Json:
        room = self._room(body.get("channel_id"))
        root = self._post(room, body.get("thread_ts"), "invalid_thread_ts")
        self.statuses.pop(root.id, None)
        if body.get("status"):
            self.statuses[root.id] = body["status"]
        return {}

    def _start_upload(self, body: Json) -> Json:
        if not (body.get("filename") and body.get("length")):
            raise _RefusedError("invalid_arguments")
        file = File(body["filename"], str(next(self.serial)))
        id = _file(file)["id"]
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

    def _person(self, id: object) -> Person:
        if person := next((each for each in self.people.values() if each.id == id), None):
            return person
        raise _RefusedError("user_not_found")

    def _dm(self, user: str) -> Room:
        if self.accept_any and all(each.id != user for each in self.people.values()):
            return Room(f"dm-{user}", "D" + user[1:])
        return self.room("dm", self._person(user))


def _word(name: str, number: int) -> str:
    """Ids that a learner can read, where the name allows it."""
    return name.upper() if re.fullmatch("[a-z]+", name) else str(number)


def _text(body: Json) -> str:
    text = body.get("text")
    if not isinstance(text, str) or not text.strip():
        raise _RefusedError("no_text")
    return text


def _channel_type(room: Room) -> str:
    return "im" if room.partner else "channel"


def _profile(person: Person) -> Json:
    return {"display_name": person.display_name, "real_name": person.display_name}


def _file(file: File) -> Json:
    id = "F" + file.id.rjust(8, "0")
    url = f"https://files.slack.com/files-pri/{TEAM}-{id}/{quote(file.name)}"
    return {"id": id, "name": file.name, "mimetype": file.content_type, "url_private": url}


def _share(author: Person, channel: str, ts: str, text: str) -> Json:
    origin = {"author_id": author.id, "author_name": author.display_name, "channel_id": channel}
    return {"is_msg_unfurl": True, "is_share": True, "ts": ts, "text": text} | origin
