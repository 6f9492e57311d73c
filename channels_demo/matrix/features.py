"""Messages beyond their text: files, polls, places, replies, threads, edits and redactions."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from channels_demo.matrix.markup import inline_images, read_text
from channels_demo.matrix.wire import (
    ENCRYPTED,
    HTML,
    Attachment,
    Content,
    EncryptedMedia,
    Relation,
    RoomEvent,
    check,
    room_path,
    segment,
)
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.packaged import Api, Json
from kernel import Media, ReplyPlan
from kernel.extras.media import MediaKind

MAX_MESSAGES = 1_000
MAX_SENT = 10_000
THREAD_LIMIT = 50

_MEDIA: dict[str | None, MediaKind] = {
    "m.image": "image",
    "m.video": "video",
    "m.audio": "audio",
    "m.file": "document",
    "m.sticker": "sticker",
}
# A fallback opens with its author's id, which tells it from a blockquote that somebody typed.
_FALLBACK = re.compile(r"> (?:\* )?<@[^\s>]+> ?(.*(?:\n>.*)*+)\n{0,2}")


@dataclass(slots=True)
class Posted:
    """Any kind of message, as text and files."""

    event: RoomEvent
    content: Content
    text: str  # The sender's own words: no fallback, no file name.
    html: str = ""  # Without its fallback, whose pills address nobody.
    media: tuple[Media, ...] = ()
    unread: tuple[str, ...] = ()
    rel_type: str | None = None
    thread_id: str | None = None
    reply_to: str | None = None
    fallback: str = ""  # What the sender claims that the quoted message said.
    edit: RoomEvent | None = None  # The edit that gave it its present text.

    @classmethod
    def of(cls, event: RoomEvent) -> Self:
        content = Content.read(event.content)
        posted = cls(event, content, content.body or "")
        if content.relation:
            posted._relate(content.relation)
        if event.type == ENCRYPTED or content.msgtype == "m.bad.encrypted":
            posted.text = ""
            posted.unread = ("an encrypted message",)
        elif event.type == "m.reaction":
            posted.text = (content.relation and content.relation.key) or ""
        else:
            posted._read()
        return posted

    @property
    def replaces(self) -> str | None:
        """The id of the message that this one claims to edit."""
        relation = self.content.relation
        return relation.event_id if relation and self.rel_type == "m.replace" else None

    @property
    def reacts_to(self) -> str | None:
        relation = self.content.relation
        return relation.event_id if relation and self.event.type == "m.reaction" else None

    def _relate(self, relation: Relation) -> None:
        self.rel_type = relation.rel_type
        self.thread_id = relation.event_id if relation.rel_type == "m.thread" else None
        if relation.in_reply_to is None:
            return
        # Every thread message poses as a reply, for clients that know no threads.
        if not (self.thread_id and relation.is_falling_back):
            self.reply_to = relation.in_reply_to.event_id
        if found := _FALLBACK.match(self.text):
            self.text = self.text[found.end() :]
            self.fallback = re.sub(r"\n> ?", "\n", found[1])

    def _read(self) -> None:
        content = self.content
        msgtype = "m.sticker" if self.event.type == "m.sticker" else content.msgtype
        if msgtype in _MEDIA or ((content.url or content.file) and msgtype != "m.text"):
            # The body is the file's name, unless `filename` holds another: then it is a caption.
            name = content.filename or self.text
            self.text = "" if name == self.text else self.text
            self._attach(content, msgtype, name)
        for item in content.gallery or ():
            self._attach(item, item.itemtype, item.filename or item.body)
        if content.formatted_body and content.format == HTML:
            self.html = content.formatted_body.rpartition("</mx-reply>")[2]
            self.text = read_text(self.text, self.html)
            for url in inline_images(self.html):
                self._attach(Attachment.read({"url": url}), "m.image", None)
        if poll := content.poll:
            answers = (f"\n- {answer.body}" for answer in poll.answers if answer.body)
            self.text = f"[Poll] {poll.question.body or ''}" + "".join(answers)
        if content.geo_uri and content.geo_uri not in self.text:
            self.text = f"{self.text} ({content.geo_uri})".lstrip()
        if not (self.text or self.media):
            if content.body is None and msgtype == "m.text":
                raise ValueError("a text message needs a body")
            if msgtype != "m.text":
                self.unread = (f"a message of type {msgtype or self.event.type}",)

    def _attach(self, item: Attachment, msgtype: str | None, name: str | None) -> None:
        url = item.file.url if item.file else item.url
        media = Media(
            kind=_MEDIA.get(msgtype),
            content_type=item.info.mimetype if item.info else None,
            name=name or None,
            id=url,
            url=url,
            message_id=self.event.event_id,
            error=None if url else "the file has no mxc:// address",
        )
        self.media += (EncryptedMedia(**dict(media), file=item.file) if item.file else media,)


class Messages:
    """Recent messages as they now read. Keys hold the room, so nothing crosses between rooms."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.known: Recent[tuple[str, str], Posted] = Recent(MAX_MESSAGES)
        self.redacted: Recent[tuple[str, str], bool] = Recent(MAX_MESSAGES)
        self.sent: Recent[tuple[str, str], bool] = Recent(MAX_SENT)  # Known before their echo.

    def keep(self, posted: Posted) -> None:
        event = posted.event
        key = event.room_id, posted.replaces or event.event_id
        if event.type in (ENCRYPTED, "m.reaction"):  # The key to the first may yet come.
            return
        if posted.rel_type == "m.replace":
            if key in self.known:
                self.known[key] = _edited(self.known[key], event)
        # A redelivery must not undo an edit or a redaction.
        elif key not in self.known and key not in self.redacted:
            self.known.put(key, posted)

    def redact(self, room: str, id: str) -> str:
        """Forget an event. A deleted edit takes its message with it, whose id is then returned."""
        self.known.pop((room, id), None)
        self.sent.pop((room, id), None)
        self.redacted.put((room, id), True)
        for key, posted in self.known.items():
            if posted.edit and posted.edit.event_id == id and key[0] == room:
                del self.known[key]
                return posted.event.event_id
        return id

    def is_from(self, bot_id: str, room: str, id: str | None) -> bool:
        known = self.known.get((room, id or ""))
        return known.event.sender == bot_id if known else (room, id) in self.sent

    async def find(self, room: str, id: str) -> Posted | None:
        """From memory, or else from the server. None if it is redacted, or is no message."""
        if (room, id) in self.known or (room, id) in self.redacted:
            return self.known.get((room, id))
        raw = check(await self.api.call(f"GET {room_path(room)}/event/{segment(id)}", {}))
        if fetched := _read_fetched(raw, room):
            self.keep(fetched)
        elif raw.get("content") == {}:
            self.redact(room, id)
        return None if (room, id) in self.redacted else fetched

    async def replies_before(self, posted: Posted) -> tuple[list[Posted], bool]:
        """The latest replies in a message's thread, oldest first, and whether there are more."""
        room = posted.event.room_id
        root = segment(posted.thread_id or "")
        path = f"/_matrix/client/v1/rooms/{segment(room)}/relations/{root}/m.thread"
        page = check(await self.api.call(f"GET {path}?dir=b&limit={THREAD_LIMIT}", {}))
        replies = []
        for raw in reversed(page.get("chunk", [])[:THREAD_LIMIT]):
            if reply := _read_fetched(raw, room):
                if reply.event.event_id == posted.event.event_id:
                    break
                replies.append(reply)
        return replies, "next_batch" in page


def _read_fetched(raw: Json, room: str) -> Posted | None:
    """A message with its latest edit applied; None if it is anything else."""
    with suppress(ValueError):
        event = RoomEvent.read({"room_id": room} | raw)
        if event.is_message and event.sender and event.room_id == room:
            posted = Posted.of(event)
            bundled = (event.unsigned and event.unsigned.relations) or {}
            with suppress(ValueError, KeyError):  # Older servers bundle only an edit's id.
                posted = _edited(posted, RoomEvent.read(bundled["m.replace"]))
            return posted
    return None


def _edited(original: Posted, edit: RoomEvent) -> Posted:
    """A message after an edit. An edit that is late, broken or not its author's changes nothing."""
    latest = original.edit.origin_server_ts if original.edit else None
    is_late = (edit.origin_server_ts or 0) < (latest or 0)
    if may_edit(edit, original.event) and not is_late:
        with suppress(ValueError):
            posted = with_new_content(original.event, edit)
            posted.edit = edit
            return posted
    return original


def may_edit(edit: RoomEvent, original: RoomEvent) -> bool:
    """Servers pass on edits by anybody, and leave this check to each client."""
    return edit.sender == original.sender and edit.type == original.type


def with_new_content(event: RoomEvent, edit: RoomEvent) -> Posted:
    """`event` as an edit rewrites it. An edit's own `body` is only a fallback for old clients."""
    return Posted.of(event.model_copy(update={"content": edit.content.get("m.new_content")}))


def as_edit(id: str, new: Json) -> Json:
    """The content that replaces a message. Old clients show its own, starred, text."""
    starred = {name: f"* {new[name]}" for name in ("body", "formatted_body") if name in new}
    replace = {"m.new_content": new, "m.relates_to": {"rel_type": "m.replace", "event_id": id}}
    return new | starred | replace


def relation(plan: ReplyPlan) -> Json:
    """The m.relates_to that puts a message where the plan says."""
    if plan.mode not in ("thread", "reply"):
        return {}
    root = plan.message_thread_id or (plan.reply_to_id if plan.mode == "thread" else None)
    if not (anchor := plan.reply_to_id or root):
        return {}
    relates: Json = {"m.in_reply_to": {"event_id": anchor}}
    if root:  # Falling back says that the link is only for clients without threads.
        is_reply = plan.mode == "reply" and bool(plan.reply_to_id)
        relates |= {"rel_type": "m.thread", "event_id": root, "is_falling_back": not is_reply}
    return {"m.relates_to": relates}


def file_content(name: str, url: str, mime: str, size: int, keys: Json | None = None) -> Json:
    """The content of a message that shows an uploaded file, with no caption."""
    kind = mime.partition("/")[0]
    return {
        "msgtype": f"m.{kind}" if kind in ("image", "video", "audio") else "m.file",
        "body": name,
        "filename": name,
        **({"file": keys | {"url": url}} if keys else {"url": url}),
        "info": {"mimetype": mime, "size": size},
    }
