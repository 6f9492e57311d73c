"""The simulator's second half: the client-server API, with what it accepts and refuses."""

import json
import re
from html import unescape
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from channels_demo.matrix.events import SERVER, MatrixEvents
from channels_demo.matrix.wire import HTML, MAX_EVENT_BYTES
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Person, Post, Room

SIGNED_BYTES = 700  # About what ids, hashes and signatures add to an event's content.
_ROOM_CALL = re.compile(r"(\w+) /_matrix/client/(v\d)/rooms/([^/?#]+)/(\w+)/([^?#]+)(?:\?(.*))?")


class _RefusedError(Exception):
    """Its arguments are an errcode and a sentence."""


class MatrixSimulator(MatrixEvents):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.typing: set[str] = set()  # The rooms in which the bot is shown typing.
        self._transactions: dict[tuple[str, ...], Json] = {}

    def find_post(self, room: Room, id: object) -> Post | None:
        """A redacted event still exists, so another can relate to it."""
        return self.posts.get((room.id, str(id))) or super().find_post(room, id)

    def is_send(self, method: str) -> bool:
        return "/send/" in method or "/redact/" in method

    def target_of(self, method: str, body: Json) -> str | None:
        found = _ROOM_CALL.fullmatch(method)
        return unquote(found[3]) if found else None

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return {"errcode": "M_FORBIDDEN", "error": "You may not post in this room"}
        wait = {"retry_after_ms": round(retry_after * 1000), "retry_after": retry_after}
        return {"errcode": "M_LIMIT_EXCEEDED", "error": "Too many requests"} | wait

    def token_refusal(self) -> Json:
        return {"errcode": "M_UNKNOWN_TOKEN", "error": "Invalid access token"}

    def answer(self, method: str, body: Json) -> Json:
        try:
            return self._route(method, body)
        except _RefusedError as refused:
            return {"errcode": refused.args[0], "error": refused.args[1]}
        finally:
            self._sending = {}

    def _route(self, method: str, body: Json) -> Json:
        if method == "POST /_matrix/client/v3/createRoom":
            return self._create_room(body)
        if method.partition("?")[0] == "POST /_matrix/media/v3/upload":
            return self._upload(body)
        found = _ROOM_CALL.fullmatch(method)
        verb, version, room_id, action, rest, query = found.groups("") if found else ("",) * 6
        match verb, version, action, *map(unquote, rest.split("/")):
            case "PUT", "v3", "send", "m.room.message", transaction if transaction:
                room = self._room(room_id)
                if (room.id, transaction) not in self._transactions:
                    self._transactions[room.id, transaction] = self._take(room, body)
                return self._transactions[room.id, transaction]
            case "PUT", "v3", "redact", id, transaction if transaction:
                room = self._room(room_id)
                if (room.id, id, transaction) not in self._transactions:
                    self._transactions[room.id, id, transaction] = self._redact(room, id)
                return self._transactions[room.id, id, transaction]
            case "PUT", "v3", "typing", user:
                return self._show_typing(self._room(room_id), user, body)
            case "GET", "v3", "event", id:
                return self._find_event(self._room(room_id), id)
            case "GET", "v1", "relations", root, "m.thread":
                return self._list_thread(self._room(room_id), root, parse_qs(query))
        raise _RefusedError("M_UNRECOGNIZED", "Unrecognized request")

    def _room(self, segment: str) -> Room:
        if room := self.find_room(unquote(segment)):
            return room
        raise _RefusedError("M_FORBIDDEN", "You are not in that room")

    def _take(self, room: Room, content: Json) -> Json:
        """Check a message or an edit from the bot, and show it."""
        if not _is_message(content):
            raise _RefusedError("M_BAD_JSON", "A message needs a msgtype and a body")
        try:
            data = json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()
        except (TypeError, ValueError):
            raise _RefusedError("M_NOT_JSON", "Content not JSON") from None
        if len(data) + SIGNED_BYTES > MAX_EVENT_BYTES:
            raise _RefusedError("M_TOO_LARGE", "Event is too large")
        self._sending = content = json.loads(data)
        relation = _field(content, "m.relates_to")
        kind, target = relation.get("rel_type"), self.find_post(room, relation.get("event_id"))
        if kind and target is None:
            raise _RefusedError("M_UNKNOWN", "Can't send relation to unknown event")
        if target and kind == "m.replace":
            return self._take_edit(target, content)
        root = target if kind == "m.thread" else None
        if root and root.thread:
            raise _RefusedError("M_UNKNOWN", "Cannot start threads from an event with a relation")
        quoted = self.find_post(room, _field(relation, "m.in_reply_to").get("event_id"))
        name, url = content.get("filename") or content["body"], content.get("url")
        if room.partner:
            self._joined.add(room)
        post = self.publish(
            room,
            "" if url and name == content["body"] else _read(content),
            thread=root,
            reply_to=None if root and relation.get("is_falling_back") else quoted,
            files=[File(name, url)] if url else [],
            pings_room=_pings_room(content),
        )
        return {"event_id": post.id}

    def _take_edit(self, post: Post, content: Json) -> Json:
        """The server takes any edit. Clients show only a whole one by the message's author."""
        new = _field(content, "m.new_content")
        if _is_message(new) and post.author is self.bot and not post.deleted:
            post.pings_room |= _pings_room(content)
            self.revise(post, _read(new))
            return {"event_id": self.echoes[-1]["event_id"]}
        return {"event_id": self._event("m.room.message", post.room, self.bot, content)["event_id"]}

    def _redact(self, room: Room, id: str) -> Json:
        post = self.find_post(room, id)
        if post is None:
            raise _RefusedError("M_NOT_FOUND", "Event not found")
        if post.author is not self.bot:
            raise _RefusedError("M_FORBIDDEN", "You don't have permission to redact events")
        self.withdraw(post)
        return {"event_id": self.echoes[-1]["event_id"]}

    def _show_typing(self, room: Room, user: str, body: Json) -> Json:
        if user != self.bot.id:
            raise _RefusedError("M_FORBIDDEN", "Cannot set another user's typing state")
        if not isinstance(body.get("typing"), bool):
            raise _RefusedError("M_BAD_JSON", "typing must be true or false")
        (self.typing.add if body["typing"] else self.typing.discard)(room.id)
        return {}

    def _find_event(self, room: Room, id: str) -> Json:
        post = self.posts.get((room.id, id))
        if event := self._native(post) if post else self.events.get((room.id, id)):
            return event
        raise _RefusedError("M_NOT_FOUND", "Event not found")

    def _list_thread(self, room: Room, root: str, query: dict[str, list[str]]) -> Json:
        if not self.accept_any:
            self._find_event(room, root)
        posts = (p for p in self.posts.values() if p.room is room and not p.deleted)
        chunk = [self._native(p) for p in posts if p.thread and p.thread.id == root]
        order = 1 if query.get("dir") == ["f"] else -1
        limit = query.get("limit", ["5"])[0]
        if not limit.isdecimal():
            raise _RefusedError("M_INVALID_PARAM", "limit must be a number")
        return {"chunk": chunk[::order][: int(limit)]}

    def _create_room(self, body: Json) -> Json:
        """A direct room, whose one guest accepts at once."""
        guests = body.get("invite") or []
        known = {person.id: person for person in self.people.values()}
        if len(guests) != 1 or not (guests[0] in known or self.accept_any):
            raise _RefusedError("M_INVALID_PARAM", "Invite one known user")
        guest = known.get(guests[0]) or Person(guests[0], guests[0], guests[0])
        return {"room_id": self.room("dm", guest).id}

    def _upload(self, body: Json) -> Json:
        if not isinstance(path := body.get("file"), Path) or not path.is_file():
            raise _RefusedError("M_BAD_JSON", "An upload needs a file")
        return {"content_uri": f"mxc://{SERVER}/{next(self.serial)}"}


# What a person's client shows and notifies about.


def _field(content: Json, name: str) -> Json:
    return value if isinstance(value := content.get(name), dict) else {}


def _is_message(content: Json) -> bool:
    return isinstance(content.get("msgtype"), str) and isinstance(content.get("body"), str)


def _pings_room(content: Json) -> bool:
    """Without m.mentions, the old push rule looks for "@room" in the body."""
    if "m.mentions" in content:
        return _field(content, "m.mentions").get("room") is True
    return bool(re.search(r"(?<!\w)@room\b", content["body"], re.IGNORECASE))


def _read(content: Json) -> str:
    """What a client shows: the HTML if there is any, else the body."""
    if content.get("format") != HTML or not isinstance(html := content.get("formatted_body"), str):
        return str(content["body"])
    html = html.rpartition("</mx-reply>")[2]
    html = re.sub(r"<br\s*/?>|(?:</?(?:pre|blockquote|p|li|tr|h\d)>)+", "\n", html)
    return unescape(re.sub(r"<[^<>]*>", "", html)).replace("\xa0", " ").strip("\n")
