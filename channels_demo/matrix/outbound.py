"""The sending half of the adapter: messages, edits, files and typing."""

import asyncio
import mimetypes
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

from channels_demo.matrix.markup import json_bytes, render
from channels_demo.matrix.reading import MatrixState, Memory, RoomState
from channels_demo.matrix.wire import (
    AUTOMATED,
    CLIENT,
    MAX_EVENT_BYTES,
    MatrixError,
    check,
    segment,
)
from channels_demo.toolkit.packaged import (
    DeletingAdapter,
    GoneError,
    Json,
    PreviewingAdapter,
    file_size,
    unseen,
)
from kernel import DeliveryInfo, Media, ReplyPlan, Styled

ENVELOPE_BYTES = 4096  # Ids, the relation, and the hashes and signatures that the server adds.
TYPING_MS = 30_000
# With m.mentions present, "@room" and people's names in the text notify nobody. The flag keeps two
# bots from answering each other for ever.
OURS: Json = {"m.mentions": {}, AUTOMATED: True}


class MatrixOutbound(PreviewingAdapter, DeletingAdapter):
    channel = "matrix"
    limit = (MAX_EVENT_BYTES - ENVELOPE_BYTES) // 2  # An edit carries its text twice.
    idempotent = True  # A repeated transaction id gets the first answer again.
    preview_interval = 5.0  # An edit is an event, and Synapse allows one in 5 s after a burst.
    typing_interval = 20.0
    msgtype: str
    state: MatrixState
    memory: Memory
    _creating_room: asyncio.Lock

    def size(self, piece: Styled) -> int:
        return json_bytes(piece)

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str:
        content = self._content(piece) | relation(info.reply)
        return await self._send(await self._room(info), content, key)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        room = await self._room(info)
        if await self._is_redacted(room, id):  # The server would take the edit and show nothing.
            raise GoneError("the message was redacted")
        new = self._content(piece)
        starred = {name: f"* {new[name]}" for name in ("body", "formatted_body") if name in new}
        replace = {"m.new_content": new, "m.relates_to": {"rel_type": "m.replace", "event_id": id}}
        await self._send(room, new | starred | replace, key)

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        room = await self._room(info)
        transaction = sha256(id.encode()).hexdigest()[:32]  # The same for every attempt.
        method = f"PUT {CLIENT}/rooms/{segment(room)}/redact/{segment(id)}/{transaction}"
        await self._ask(method, {}, "event_id")
        self.memory.redact(room, id)

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str:
        path = Path(media.path or "")
        size = await file_size(path)
        name = media.name or path.name
        mime = media.content_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        room = await self._room(info)
        method = f"POST /_matrix/media/v3/upload?{urlencode({'filename': name})}"
        with unseen("the upload"):
            url = await self._ask(method, {"file": path, "content_type": mime}, "content_uri")
        content = file_content(name, url, mime, size) | OURS | relation(info.reply)
        return await self._send(room, content, key)

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        target = _target(info)
        if room := self.state.room_with(target) if target.startswith("@") else target:
            method = f"PUT {CLIENT}/rooms/{segment(room)}/typing/{segment(self.bot_id)}"
            body = {"typing": True, "timeout": TYPING_MS} if on else {"typing": False}
            check(await self.api.call(method, body))

    async def _is_redacted(self, room: str, id: str) -> bool:
        """Asks the server only about a message from before a restart."""
        if (room, id) in self.memory.redacted:
            return True
        if (room, id) in self.memory.sent:
            return False
        with unseen("fetching the draft"):
            return (await self._fetch_event(room, id)).get("content") == {}

    async def _fetch_event(self, room: str, id: str) -> Json:
        method = f"GET {CLIENT}/rooms/{segment(room)}/event/{segment(id)}"
        return check(await self.api.call(method, {}))

    def _content(self, piece: Styled) -> Json:
        return {"msgtype": self.msgtype, **render(piece)} | OURS

    async def _send(self, room: str, content: Json, key: str) -> str:
        method = f"PUT {CLIENT}/rooms/{segment(room)}/send/m.room.message/{key}"
        id = await self._ask(method, content, "event_id")
        self.memory.sent.put((room, id), True)
        return id

    async def _room(self, info: DeliveryInfo) -> str:
        """The room to send to. A user stands for the direct room with them, made if need be."""
        target = _target(info)
        if not target.startswith("@"):
            return target
        async with self._creating_room:
            if not (room := self.state.room_with(target)):
                body = {"is_direct": True, "invite": [target], "preset": "trusted_private_chat"}
                with unseen("creating a direct room"):
                    room = await self._ask(f"POST {CLIENT}/createRoom", body, "room_id")
                self.state.rooms[room] = RoomState(membership="join", partner=target)
        return room

    async def _ask(self, method: str, body: Json, field: str) -> str:
        value = check(await self.api.call(method, body)).get(field)
        if not isinstance(value, str):
            raise MatrixError(f"the homeserver's answer has no {field}")
        return value


def _target(info: DeliveryInfo) -> str:
    reply, context = info.reply, info.context
    if reply.mode == "direct" and context.conversation.kind != "direct":
        return reply.target if reply.target.startswith("@") else context.sender.id
    return reply.target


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


def file_content(name: str, url: str, mime: str, size: int) -> Json:
    """The content of a message that shows an uploaded file, with no caption."""
    kind = mime.partition("/")[0]
    return {
        "msgtype": f"m.{kind}" if kind in ("image", "video", "audio") else "m.file",
        "body": name,
        "filename": name,
        "url": url,
        "info": {"mimetype": mime, "size": size},
    }
