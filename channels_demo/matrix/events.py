"""The simulator's first half: what people do, as Matrix events, quirks included."""

from html import escape
from typing import Any

from channels_demo.matrix.outbound import file_content
from channels_demo.matrix.wire import HTML, MAX_EVENT_BYTES
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator, UnsupportedError

SERVER = "example.org"


class MatrixEvents(Simulator):
    """People, rooms and events. `MatrixSimulator` adds the API."""

    platform = "matrix"
    features = frozenset(
        {"threads", "subthreads", "replies", "files", "bots", "echoes", "broadcasts", "redelivery"}
    )
    limit = MAX_EVENT_BYTES

    def __init__(self, **options: Any) -> None:
        self.events: dict[tuple[str, str], Json] = {}  # By room id and event id.
        self._joined: set[Room] = set()  # Direct rooms that the bot is in.
        self._sending: Json = {}  # The content of the bot's event that is being taken.
        super().__init__(**options)

    def person_id(self, name: str, number: int) -> str:
        return f"@{name}:{SERVER}"

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        return f"!room{number}:{SERVER}"  # Opaque: nothing in it says that a room is direct.

    def post_id(self, room: Room) -> str:
        return f"$event{next(self.serial)}"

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
            new, before = self._words(post), _write(self.split_mentions(old_text))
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
            url = f"mxc://{SERVER}/{file.id}"
            content |= file_content(file.name, url, file.content_type, 1024) | caption
        return content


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
