"""A homeserver and its people's clients: the events that they make, and the calls that it takes."""

import json
import re
from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from channels_demo.matrix.features import file_content
from channels_demo.matrix.markup import html_text
from channels_demo.matrix.wire import HTML, MAX_EVENT_BYTES
from channels_demo.toolkit.mentions import mask_code
from channels_demo.toolkit.scene import File, Json, Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator, UnsupportedError

SERVER = "example.org"
TRANSACTION_SECONDS = 24 * 3600
SIGNED_BYTES = 700  # About what ids, hashes and signatures add to an event's content.
_ROOM_CALL = re.compile(r"(\w+) /_matrix/client/(v\d)/rooms/([^/?#]+)/(\w+)/([^?#]+)(?:\?(.*))?")
_STYLES = {
    "strong": "bold",
    "b": "bold",
    "em": "italic",
    "i": "italic",
    "code": "code",
    "a": "link",
}


class _RefusedError(Exception):
    """Its arguments are an errcode and a sentence."""


class MatrixSimulator(Simulator):
    platform = "matrix"
    features = frozenset(
        {
            "threads",
            "subthreads",
            "replies",
            "files",
            "code",
            "whole_events",
            "bots",
            "echoes",
            "broadcasts",
            "redelivery",
            "typing",
        }
    )
    limit = MAX_EVENT_BYTES

    def __init__(self, **options: Any) -> None:
        self.events: dict[tuple[str, str], Json] = {}  # By room id and event id.
        self._joined: set[Room] = set()  # Direct rooms that the bot is in.
        self._html: dict[Post, str] = {}  # Of the bot's messages.
        self._sending: Json = {}  # The content of the bot's event that is being taken.
        self._transactions: dict[str, tuple[float, Json]] = {}  # When, and with what answer.
        super().__init__(**options)

    def person_id(self, name: str, number: int) -> str:
        return f"@{name}:{SERVER}"

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        return f"!room{number}:{SERVER}"  # Opaque: nothing in it says that a room is direct.

    def post_id(self, room: Room) -> str:
        return f"$event{next(self.serial)}"

    def handle_of(self, file: File) -> str:
        return file.id if file.id.startswith("mxc:") else f"mxc://{SERVER}/{file.id}"

    def styles_of(self, post: Post) -> set[tuple[str, str]]:
        html = self._html.get(post, "")
        return {
            (style, html_text(inner))
            for tag, style in _STYLES.items()
            for inner in re.findall(rf"<{tag}\b[^<>]*>(.*?)</{tag}>", html, re.DOTALL)
        }

    def message_events(self, post: Post) -> list[Json]:
        if len(post.files) > 1:
            raise UnsupportedError("a Matrix message holds one file; send the others separately")
        events = [self._native(post)]
        if (partner := post.room.partner) and post.room not in self._joined:
            self._joined.add(post.room)
            invite = {"membership": "invite", "is_direct": True}
            events[:0] = [
                self._member(self.bot, post.room, invite, sender=partner),
                self._member(self.bot, post.room, {"membership": "join"}),
            ]
            events[1]["unsigned"] = {"prev_content": invite, "prev_sender": partner.id}
        return events

    def edit_events(self, post: Post, old_text: str) -> list[Json]:
        content = self._sending
        if not content:
            new = self._words(post)
            before = _write(self.split_mentions(old_text))
            told = before["m.mentions"].get("user_ids", [])
            added = [user for user in new["m.mentions"].get("user_ids", []) if user not in told]
            content = {
                "msgtype": new["msgtype"],
                "body": f"* {new['body']}",
                "m.mentions": {"user_ids": added} if added else {},  # Nobody is notified twice.
                "m.new_content": new,
                "m.relates_to": {"rel_type": "m.replace", "event_id": post.id},
            }
        edit = self._event("m.room.message", post.room, post.author, content)
        # The server keeps the original as it was, and bundles the latest edit with it.
        bundle = {"unsigned": {"m.relations": {"m.replace": edit}}}
        self.events[post.room.id, post.id] = self._native(post) | bundle
        return [edit]

    def deletion_events(self, post: Post) -> list[Json]:
        """The server keeps the event, with no content and no edits."""
        original = self._native(post)
        redaction = self._event("m.room.redaction", post.room, post.author, {"redacts": post.id})
        redaction["redacts"] = post.id  # Rooms before version 11 have the id here.
        stripped = {"content": {}, "unsigned": {"redacted_because": redaction}}
        self.events[post.room.id, post.id] = original | stripped
        return [redaction]

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Json]:
        relation = {"rel_type": "m.annotation", "event_id": post.id, "key": emoji}
        return [self._event("m.reaction", post.room, who, {"m.relates_to": relation})]

    def join_events(self, who: Person, room: Room) -> list[Json]:
        return [self._member(who, room, {"membership": "join"})]

    def upgrade(self, name: str = "general") -> list[Json]:
        """Replace a room with a new one of the same name, which the bot then joins."""
        old = self.room(name)
        self.rooms[f"{old.name}-{old.id}"] = old
        new = self.add_room(old.name, old.partner)
        self._joined.add(new)
        admin = old.partner or self.person("ada")
        tombstone = {"body": "This room has been replaced", "replacement_room": new.id}
        create = {"room_version": "11", "predecessor": {"room_id": old.id}}
        return [
            self._event("m.room.tombstone", old, admin, tombstone) | {"state_key": ""},
            self._event("m.room.create", new, admin, create) | {"state_key": ""},
            *self.join_events(self.bot, new),
        ]

    def move(self, name: str) -> list[Json]:
        return self.upgrade(name)

    def split_mentions(self, text: str) -> list[str | Person]:
        """A client makes no pill inside code."""
        hidden = "".join(
            "\0" if pair == ("@", "`") else pair[0]
            for pair in zip(text, mask_code(text), strict=True)
        )
        pieces = super().split_mentions(hidden)
        return [each.replace("\0", "@") if isinstance(each, str) else each for each in pieces]

    def _member(self, who: Person, room: Room, content: Json, sender: Person | None = None) -> Json:
        content = content | {"displayname": who.display_name}
        return self._event("m.room.member", room, sender or who, content) | {"state_key": who.id}

    def _event(
        self, type: str, room: Room, sender: Person, content: Json, post: Post | None = None
    ) -> Json:
        event: Json = {
            "type": type,
            "event_id": post.id if post else self.post_id(room),
            "room_id": room.id,
            "sender": sender.id,
            "origin_server_ts": round(1000 * (post.time if post else self.clock.now())),
            "content": content,
        }
        self.events[room.id, event["event_id"]] = event
        return event

    def _native(self, post: Post) -> Json:
        """A post's event. One from before the bot was listening gets it when first asked."""
        if known := self.events.get((post.room.id, post.id)):
            return known
        content = self._sending or self._compose(post)
        return self._event("m.room.message", post.room, post.author, content, post)

    def _compose(self, post: Post) -> Json:
        content = self._words(post)
        relation: Json = {}
        if root := post.thread:
            earlier = (p for p in reversed(self.posts.values()) if p.thread is root and p != post)
            relation = {
                "rel_type": "m.thread",
                "event_id": root.id,
                "is_falling_back": post.reply_to is None,
                "m.in_reply_to": {"event_id": next(earlier, root).id},
            }
        if quoted := post.reply_to:
            relation["m.in_reply_to"] = {"event_id": quoted.id}
            mentioned = content["m.mentions"].get("user_ids", [])
            if quoted.author.id not in (*mentioned, post.author.id):
                content["m.mentions"]["user_ids"] = [*mentioned, quoted.author.id]
            if not post.files:
                content |= _fallback(content, quoted)
        return content | ({"m.relates_to": relation} if relation else {})

    def _words(self, post: Post) -> Json:
        content = _write(self.split_mentions(post.text))
        if post.author.is_bot and post.author is not self.bot:
            content["msgtype"] = "m.notice"
        for file in post.files:
            caption = {"body": content["body"]} if post.text else {}
            url = self.handle_of(file)
            content |= file_content(file.name, url, file.content_type, 1024) | caption
        return content

    # The client-server API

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

    def server_error(self) -> Json:
        return {"errcode": "M_UNKNOWN", "error": "Internal server error", "status": 500}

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
                return self._once(method, partial(self._take, self._room(room_id), body))
            case "PUT", "v3", "redact", id, transaction if transaction:
                return self._once(method, partial(self._redact, self._room(room_id), id))
            case "PUT", "v3", "typing", user:
                return self._show_typing(self._room(room_id), user, body)
            case "GET", "v3", "event", id:
                return self._find_event(self._room(room_id), id)
            case "GET", "v1", "relations", root, "m.thread":
                return self._list_thread(self._room(room_id), root, parse_qs(query))
        raise _RefusedError("M_UNRECOGNIZED", "Unrecognized request")

    def _once(self, method: str, act: Callable[[], Json]) -> Json:
        """A repeated transaction gets its first answer, for as long as that is remembered."""
        key = unquote(method)
        now = self.clock.now()
        if key not in self._transactions or now - self._transactions[key][0] > TRANSACTION_SECONDS:
            self._transactions[key] = now, act()
        return self._transactions[key][1]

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
        kind = relation.get("rel_type")
        target = self.find_post(room, relation.get("event_id"))
        if kind and target is None:
            raise _RefusedError("M_UNKNOWN", "Can't send relation to unknown event")
        if target and kind == "m.replace":
            return self._take_edit(target, content)
        root = target if kind == "m.thread" else None
        if root and root.thread:
            raise _RefusedError("M_UNKNOWN", "Cannot start threads from an event with a relation")
        quoted = self.find_post(room, _field(relation, "m.in_reply_to").get("event_id"))
        name = content.get("filename") or content["body"]
        url = content.get("url")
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
        self._html[post] = str(content.get("formatted_body"))
        return {"event_id": post.id}

    def _take_edit(self, post: Post, content: Json) -> Json:
        """The server takes any edit. Clients show only a whole one by the message's author."""
        new = _field(content, "m.new_content")
        if _is_message(new) and post.author is self.bot and not post.deleted:
            post.pings_room |= _pings_room(content)
            self._html[post] = str(new.get("formatted_body"))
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
        self.show_typing(room, None, body.get("timeout", 30_000) / 1000 if body["typing"] else 0)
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
        more = {"next_batch": "more"} if len(chunk) > int(limit) else {}
        return {"chunk": chunk[::order][: int(limit)]} | more

    def _create_room(self, body: Json) -> Json:
        """A direct room, whose one guest accepts at once."""
        guests = body.get("invite") or []
        if len(guests) != 1 or not (self.find_person(guests[0]) or self.accept_any):
            raise _RefusedError("M_INVALID_PARAM", "Invite one known user")
        guest = self.find_person(guests[0]) or Person(guests[0], guests[0], guests[0])
        return {"room_id": self.room("dm", guest).id}

    def _upload(self, body: Json) -> Json:
        if not isinstance(path := body.get("file"), Path) or not path.is_file():
            raise _RefusedError("M_BAD_JSON", "An upload needs a file")
        return {"content_uri": f"mxc://{SERVER}/{next(self.serial)}"}


# What a person's client writes.


def _write(pieces: list[str | Person]) -> Json:
    """A mention is a name in the body, a link in the HTML, and an id in m.mentions."""
    match pieces:  # A name that opens a message is completed with a colon.
        case [Person() as first, str(words), *rest] if first is not EVERYONE and words[0] == " ":
            pieces = [first, ":" + words, *rest]
    mentions: Json = {"room": True} if EVERYONE in pieces else {}
    pieces = ["@room" if piece is EVERYONE else piece for piece in pieces]
    body = "".join(piece if isinstance(piece, str) else piece.display_name for piece in pieces)
    content: Json = {"msgtype": "m.text", "body": body, "m.mentions": mentions}
    if users := [piece.id for piece in pieces if isinstance(piece, Person)]:
        mentions["user_ids"] = list(dict.fromkeys(users))
        content |= {"format": HTML, "formatted_body": "".join(map(_html, pieces))}
    return content


def _fallback(content: Json, quoted: Post) -> Json:
    """A reply's text with a copy of the quoted message in front, as older clients send it."""
    lines = f"<{quoted.author.id}> {quoted.text or 'sent a file.'}".split("\n")
    link = f'<a href="https://matrix.to/#/{quoted.room.id}/{quoted.id}">In reply to</a>'
    quote = f"<blockquote>{link} {_html(quoted.author)}<br>{_html(quoted.text)}</blockquote>"
    html = content.get("formatted_body") or _html(content["body"])
    return {
        "body": "".join(f"> {line}\n" for line in lines) + "\n" + content["body"],
        "format": HTML,
        "formatted_body": f"<mx-reply>{quote}</mx-reply>{html}",
    }


def _html(piece: str | Person) -> str:
    if isinstance(piece, str):
        return escape(piece, quote=False).replace("\n", "<br>")
    return f'<a href="https://matrix.to/#/{piece.id}">{escape(piece.display_name)}</a>'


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
    return html_text(html.rpartition("</mx-reply>")[2])
