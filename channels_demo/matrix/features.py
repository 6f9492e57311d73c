"""How messages relate to each other: quotes, threads, edits and redactions, in and out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from channels_demo.matrix.content import Posted, with_new_content
from channels_demo.matrix.markup import Address
from channels_demo.matrix.wire import ENCRYPTED, Origin, RoomEvent, room_path, segment
from channels_demo.toolkit.api import Call, Json, unseen
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.events import EDIT
from kernel import EventClass, Excerpt, RefusedError, ReplyPlan, Sender
from kernel.calls import MaybeAsync

MAX_MESSAGES = 10_000
THREAD_LIMIT = 50


@dataclass(slots=True)
class Incoming:
    """A message on its way from one hook to the next."""

    posted: Posted
    address: Address
    edits: str | None = None  # The id of the message that it would give the content of `posted`.
    failure: Exception | None = None  # Why an earlier message could not be fetched.


class Messages:
    """Earlier messages. Their words are fetched whenever they are needed, and never remembered.

    An event can come again after a restart, without the edit or redaction that followed it. So
    memory holds only what stays true. Keys hold the room, so that nothing crosses between rooms.
    """

    def __init__(self, call: Call, who: Callable[[RoomEvent], Sender]) -> None:
        self.call = call
        self.who = who
        self.origins: Recent[tuple[str, str | None], Origin] = Recent(MAX_MESSAGES)
        self.edited: Recent[tuple[str, str], str] = Recent(MAX_MESSAGES)  # Each edit's message.
        self.redacted: Recent[tuple[str, str], bool] = Recent(MAX_MESSAGES)

    def note(self, posted: Posted) -> None:
        event = posted.event
        # An encrypted event shows its real type once its key has come.
        if event.type not in (ENCRYPTED, "m.reaction") and posted.relation.rel_type != "m.replace":
            self.origins.put((event.room_id, event.event_id), event.origin)

    def author(self, room: str, id: str | None) -> str | None:
        origin = self.origins.get((room, id))
        return origin.sender if origin else None

    def redact(self, room: str, id: str) -> str:
        """Returns the id of what to withdraw. A redacted edit takes its message with it."""
        self.origins.pop((room, id), None)
        self.redacted.put((room, id), True)
        return self.edited.get((room, id), id)

    async def fetch(self, room: str, id: str) -> Posted | None:
        """A message as it now reads. None if it is redacted, or is no message."""
        if (room, id) in self.redacted:
            return None
        raw = await self.call(f"GET {room_path(room)}/event/{segment(id)}", {})
        if raw.get("content") == {}:
            self.redact(room, id)
        fetched = _read_fetched(raw, room)
        if fetched is None or (room, id) in self.redacted:  # A redaction can overtake the answer.
            return None
        self.note(fetched)
        return fetched

    def classify_edit(self, edit: RoomEvent, id: str) -> MaybeAsync[EventClass]:
        """Servers pass on edits by anybody, and one counts only if it is the author's own."""
        is_known = (edit.room_id, id) in self.origins
        return self._judge_edit(edit, id) if is_known else self._fetch_and_judge(edit, id)

    async def quote(self, incoming: Incoming, id: str, fallback: str = "") -> Excerpt:
        """An earlier message of the room. `fallback` is what a reply claims that it said."""
        room = incoming.posted.event.room_id
        try:
            if found := await self.fetch(room, id):
                return self._excerpt(found)
        except Exception as error:  # A missing quote is no reason to lose the message.
            incoming.failure = error
        if (room, id) in self.redacted:  # A reply's fallback must not stand in for it.
            return Excerpt(id=id, unread=("a deleted message",), sender_allowed=True)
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

    def _judge_edit(self, edit: RoomEvent, id: str) -> EventClass:
        if self.origins.get((edit.room_id, id)) != edit.origin:
            return EDIT
        self.edited.put((edit.room_id, edit.event_id), id)
        return EDIT.replace(edits=id)

    async def _fetch_and_judge(self, edit: RoomEvent, id: str) -> EventClass:
        # In an outage this raises, so that the edit is tried again and not lost.
        with suppress(RefusedError), unseen("fetching the edited message"):
            await self.fetch(edit.room_id, id)
        return self._judge_edit(edit, id)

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
            bundled = (event.unsigned and event.unsigned.relations) or {}
            with suppress(ValueError, KeyError):  # Older servers bundle only an edit's id.
                edit = RoomEvent.read(bundled["m.replace"])
                if edit.origin == event.origin:
                    return with_new_content(event, edit)
            return Posted(event)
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
