"""How messages relate to each other: quotes, threads, edits and redactions, in and out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from channels_demo.matrix.content import Posted, after_edit, may_edit
from channels_demo.matrix.markup import Address
from channels_demo.matrix.wire import ENCRYPTED, RoomEvent, room_path, segment
from channels_demo.toolkit.api import Call, Json, unseen
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.events import EDIT
from kernel import EventClass, Excerpt, RefusedError, ReplyPlan, Sender
from kernel.calls import MaybeAsync

MAX_MESSAGES = 1_000
MAX_SENT = 10_000
THREAD_LIMIT = 50


@dataclass(slots=True)
class Incoming:
    """A message on its way from one hook to the next."""

    posted: Posted
    address: Address
    edit: Posted | None = None  # An m.replace as it came. `posted` then has its new content.
    quote: Excerpt | None = None
    failure: Exception | None = None  # Why an earlier message could not be fetched.


class Messages:
    """Recent messages as they now read. Keys hold the room, so nothing crosses between rooms."""

    def __init__(self, call: Call, who: Callable[[RoomEvent], Sender]) -> None:
        self.call = call
        self.who = who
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
                self.known[key] = after_edit(self.known[key], event)
        # A redelivery must not undo an edit or a redaction.
        elif key not in self.known and key not in self.redacted:
            self.known.put(key, posted)

    def distrust(self, posted: Posted) -> None:
        """Forget a redelivery: it may have been edited or redacted before a restart."""
        key = posted.event.room_id, posted.event.event_id
        if self.known.get(key) is posted:
            del self.known[key]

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
        raw = await self.call(f"GET {room_path(room)}/event/{segment(id)}", {})
        if fetched := _read_fetched(raw, room):
            self.keep(fetched)
        elif raw.get("content") == {}:
            self.redact(room, id)
        return None if (room, id) in self.redacted else fetched

    def classify_edit(self, edit: Posted) -> MaybeAsync[EventClass]:
        """An edit counts only if it is the author's own, so its target may have to be fetched."""
        is_known = (edit.event.room_id, edit.replaces) in self.known
        return self._judge_edit(edit) if is_known else self._fetch_and_judge(edit)

    async def quote(self, incoming: Incoming, id: str, fallback: str = "") -> Excerpt:
        """An earlier message of the room. `fallback` is what a reply claims that it said."""
        room = incoming.posted.event.room_id
        try:
            if found := await self.find(room, id):
                return self._excerpt(found)
        except Exception as error:  # A missing quote is no reason to lose the message.
            incoming.failure = error
        if (room, id) in self.redacted:  # A reply's fallback must not stand in for it.
            return Excerpt(id=id)
        # Anybody can type any author into a fallback, so it has none.
        return Excerpt(id=id, body=fallback, unread=("the original message",))

    async def thread(self, incoming: Incoming, root: str) -> list[Any]:
        """The root, then the latest replies. An error stands for those that are left out."""
        event = incoming.posted.event
        path = f"/_matrix/client/v1/rooms/{segment(event.room_id)}/relations/{segment(root)}"
        page = await self.call(f"GET {path}/m.thread?dir=b&limit={THREAD_LIMIT}", {})
        past: list[Any] = [await self.quote(incoming, root)]
        if "next_batch" in page:
            past.append(LookupError(f"only the last {THREAD_LIMIT} replies are read"))
        for raw in reversed(page.get("chunk", [])[:THREAD_LIMIT]):
            if reply := _read_fetched(raw, event.room_id):
                if reply.event.event_id == event.event_id:
                    break
                past.append(self._excerpt(reply))
        return past

    def _judge_edit(self, edit: Posted) -> EventClass:
        original = self.known.get((edit.event.room_id, edit.replaces or ""))
        is_valid = original and may_edit(edit.event, original.event)
        return EDIT.replace(edits=edit.replaces) if is_valid else EDIT

    async def _fetch_and_judge(self, edit: Posted) -> EventClass:
        # In an outage this raises, so that the edit is tried again and not lost.
        with suppress(RefusedError), unseen("fetching the edited message"):
            await self.find(edit.event.room_id, edit.replaces or "")
        self.keep(edit)  # The server may not have bundled this edit with the message.
        return self._judge_edit(edit)

    def _excerpt(self, posted: Posted) -> Excerpt:
        return Excerpt(
            id=posted.event.event_id,
            sender=self.who(posted.event),
            body=posted.text,
            media=posted.media,
            timestamp=posted.event.origin_server_ts,
            unread=posted.unread,
        )


def _read_fetched(raw: Json, room: str) -> Posted | None:
    """A message with its latest edit applied; None if it is anything else."""
    with suppress(ValueError):
        event = RoomEvent.read({"room_id": room} | raw)
        if event.is_message and event.sender and event.room_id == room:
            posted = Posted.of(event)
            bundled = (event.unsigned and event.unsigned.relations) or {}
            with suppress(ValueError, KeyError):  # Older servers bundle only an edit's id.
                posted = after_edit(posted, RoomEvent.read(bundled["m.replace"]))
            return posted
    return None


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
