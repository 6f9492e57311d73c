"""Feishu events in, `post` messages out.

`api.call` takes the HTTP verb and the path with its query, such as
"POST /open-apis/im/v1/messages/om_1/reply", and the JSON body or form.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from channels_demo.feishu import wire
from channels_demo.feishu.markup import Reading, read_content, write_post
from channels_demo.feishu.wire import MESSAGES, Envelope, Fetched, Header, Incoming, Received
from channels_demo.toolkit.packaged import Api, Json, PreviewingAdapter
from kernel import (
    Admission,
    Conversation,
    DeliveryInfo,
    Event,
    EventClass,
    Excerpt,
    Facts,
    Media,
    Message,
    NotDispatchedError,
    Preflight,
    ReplyPlan,
    Sender,
    Styled,
    Supplemental,
)
from kernel.access import ImplicitMention
from kernel.delivery.sending import MAX_ATTEMPTS

T = TypeVar("T")

MESSAGE = EventClass(kind="message", can_start_agent_turn=True)
LIFECYCLE = EventClass(kind="lifecycle", can_start_agent_turn=False)
UNKNOWN = EventClass(kind="unknown", can_start_agent_turn=False)
ENCRYPTED = UNKNOWN.replace(reason="encrypted")
CHALLENGE = LIFECYCLE.replace(requires_immediate_ack=True)
INTERACTION = EventClass(
    kind="interaction", can_start_agent_turn=False, requires_immediate_ack=True
)
_SORTS = {  # By the start of the event's type.
    "im.message.reaction.": EventClass(kind="reaction", can_start_agent_turn=False),
    "im.message.recalled": LIFECYCLE,
    "im.message.message_read": LIFECYCLE,
    "im.chat.": LIFECYCLE,
    "card.action.": INTERACTION,
    "application.bot.menu": INTERACTION,
}
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
_MAX_PICTURE_BYTES = 10_000_000
_MAX_REMEMBERED = 1000


@dataclass(slots=True)
class Said:
    """A message event, and what `preflight` finds out about it."""

    header: Header
    message: Incoming
    sender: Sender
    conversation: Conversation
    reading: Reading
    implicit: tuple[ImplicitMention, ...] = ()


class FeishuAdapter(PreviewingAdapter):
    """`bot_id` is the bot's open id (`ou_...`).

    There is no typing indicator. The usual stand-in, a reaction, never lapses by itself.
    """

    channel = "feishu"
    limit = wire.MAX_POST_BYTES - 1000  # The rest is for the request's other fields.
    idempotent = True
    preview_interval = 2.0

    def __init__(
        self, api: Api, *, bot_id: str, bot_name: str | None = None, account: str = "default"
    ) -> None:
        super().__init__(api, bot_id=bot_id, bot_name=bot_name, account=account)
        self._root_is_ours: dict[str, bool] = {}
        self._edits_left: dict[str, int] = {}

    # Receiving

    def ingest(self, raw: Any) -> Event | None:
        envelope = Envelope.read(raw)
        if (header := envelope.header) is None:
            if envelope.encrypt:
                return Event(id="encrypted", raw=ENCRYPTED)
            sort = {"url_verification": CHALLENGE, "event_callback": UNKNOWN}.get(
                envelope.type or ""
            )
            return Event(id=str(envelope.type), raw=sort) if sort else None
        if header.event_type != wire.RECEIVE:
            sorts = (sort for start, sort in _SORTS.items() if header.event_type.startswith(start))
            return Event(id=header.event_id, raw=next(sorts, UNKNOWN))

        received = Received.read(envelope.event or {})
        message = received.message
        if message.kind == "system":
            return Event(id=message.message_id, timestamp=message.create_time, raw=LIFECYCLE)
        reading = read_content(message, self.bot_id)
        where = Conversation(
            kind="direct" if message.chat_type == "p2p" else "group",
            id=message.chat_id,
            space_id=header.tenant_key,
            thread_id=message.thread_id or None,  # Not root_id: plain replies have that too.
        )
        sender = self._sender(received.open_id, received.sender_type, header)
        return Event(
            id=message.message_id,  # A redelivery can come under a new event_id.
            timestamp=message.create_time,
            raw_text=reading.shown,
            text_for_agent=reading.text,
            text_for_commands=reading.text,
            conversation_id=message.chat_id,
            raw=Said(header, message, sender, where, reading),
        )

    def classify(self, event: Event) -> EventClass:
        return event.raw if isinstance(event.raw, EventClass) else MESSAGE

    async def preflight(self, event: Event) -> Preflight | None:
        said: Said = event.raw
        if said.sender.is_self:
            drop = Admission.drop("self")
            return Preflight(admission=drop, sender=said.sender, conversation=said.conversation)
        message, quoted, thread = said.message, None, None
        if message.thread_id and message.root_id:
            thread = partial(self._earlier_in_topic, said)
            if await self._topic_is_ours(message.root_id, said.header):
                said.implicit += ("bot_thread_participant",)
        # In a topic, every message names the first as its parent without quoting it.
        if message.parent_id and not (thread and message.parent_id == message.root_id):
            quoted = await self._fetch(message.parent_id, said.header)
            if quoted and quoted.sender and quoted.sender.is_self:
                said.implicit += ("reply_to_bot",)
        if not (quoted or thread):
            return None
        return Preflight(supplemental=quoted and Supplemental(quote=quoted), thread=thread)

    def resolve(self, event: Event) -> Facts:
        said: Said = event.raw
        message, where = said.message, said.conversation
        named = [mention.open_id for mention in message.mentions if mention.key != "@_all"]
        is_plain_dm = where.kind == "direct" and not where.thread_id
        return Facts(
            sender=said.sender,
            conversation=where,
            reply=ReplyPlan(
                to=where.id,
                reply_to_id=message.message_id,
                message_thread_id=where.thread_id,
                thread_parent_id=message.root_id if where.thread_id else None,
                source_reply_delivery_mode="channel" if is_plain_dm else None,
            ),
            message=Message(
                raw_body=said.reading.shown,
                body_for_agent=said.reading.text,
                command_body=said.reading.text,
                mentioned=self.bot_id in named,
                mentions_others=any(id != self.bot_id for id in named),
                implicit_mentions=said.implicit,
            ),
            media=said.reading.media,
        )

    def _sender(self, id: str, sender_type: str, header: Header) -> Sender:
        if id in (self.bot_id, header.app_id):
            return Sender(id=self.bot_id, name=self.bot_name, is_bot=True, is_self=True)
        return Sender(id=id, is_bot=sender_type in ("app", "bot"))

    async def _topic_is_ours(self, root_id: str, header: Header) -> bool:
        if root_id not in self._root_is_ours:
            root = await self._fetch(root_id, header)
            if not (root and root.sender):
                return False
            _remember(self._root_is_ours, root_id, root.sender.is_self)
        return self._root_is_ours[root_id]

    async def _earlier_in_topic(self, said: Said) -> list[Excerpt]:
        message = said.message
        query = {"container_id": message.thread_id, "sort_type": "ByCreateTimeDesc"}
        path = f"{MESSAGES}?container_id_type=thread&page_size=50&{urlencode(query)}"
        newest = await self._read(path, said.header)
        now = message.create_time
        earlier = [each for each in reversed(newest) if not now or (each.timestamp or 0) <= now]
        if all(each.id != message.root_id for each in earlier):
            root = await self._fetch(str(message.root_id), said.header)
            return [root, *earlier] if root else earlier
        return earlier

    async def _fetch(self, id: str, header: Header) -> Excerpt | None:
        try:
            return (await self._read(_path(id), header))[0]
        except Exception:  # It is gone, or the app lacks the scope. The new message still counts.
            return None

    async def _read(self, path: str, header: Header) -> list[Excerpt]:
        excerpts = []
        for item in (await self._call(f"GET {path}", {})).get("items") or ():
            try:
                message = Fetched.read(item)
                shown, _, media = read_content(message, self.bot_id)
            except ValueError:
                continue
            if not message.deleted:
                sender = self._sender(message.sender_id, message.sender_type, header)
                id, time = message.message_id, message.create_time
                excerpts += [Excerpt(id=id, sender=sender, body=shown, media=media, timestamp=time)]
        return excerpts

    # Sending

    def size(self, piece: Styled) -> int:
        """The content is a string in the request, so it is escaped twice; at worst to ASCII."""
        return len(json.dumps(write_post(piece)))

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        return await self._send({"msg_type": "post", "content": write_post(piece)}, info, key)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        await self._call(f"PUT {_path(id)}", {"msg_type": "post", "content": write_post(piece)})

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """A message takes 20 edits. The draft stands still in time to leave the last some."""
        if (draft := info.preview_id) and not self._edits_left.get(draft):
            return None
        if id := await super().preview(text, info):
            left = self._edits_left[id] - 1 if draft else wire.MAX_EDITS - MAX_ATTEMPTS
            _remember(self._edits_left, id, left)
        return id

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        try:
            kind, form = _upload_form(Path(media.path or ""), media.name)
            handle = (await self._call(f"POST /open-apis/im/v1/{kind}s", form))[f"{kind}_key"]
        except NotDispatchedError:
            raise
        except Exception as error:  # Nobody sees an upload until a message carries it.
            raise NotDispatchedError(f"the upload failed: {error}") from error
        content = json.dumps({f"{kind}_key": handle})
        return await self._send({"msg_type": kind, "content": content}, info, key)

    async def _send(self, message: Json, info: DeliveryInfo, key: str) -> str | None:
        plan, body = info.reply, message | {"uuid": key}
        in_topic = plan.mode == "thread" or (plan.mode == "reply" and bool(plan.message_thread_id))
        # A topic's id is no address: the way in is to reply to one of its messages.
        anchors = [plan.reply_to_id, plan.thread_parent_id] if in_topic else [plan.reply_to_id]
        for anchor in filter(None, anchors if plan.mode in ("thread", "reply") else ()):
            try:
                reply = body | {"reply_in_thread": in_topic}
                return (await self._call(f"POST {_path(anchor)}/reply", reply)).get("message_id")
            except wire.RecalledError:
                continue
        if in_topic:  # Sending to the chat instead would open a new topic.
            raise NotDispatchedError("the topic has no message left to reply to")
        to = plan.target
        kind = "open_id" if plan.mode == "direct" or to.startswith("ou_") else "chat_id"
        if plan.mode == "direct" and not to.startswith("ou_"):
            to = info.context.sender.id
        method = f"POST {MESSAGES}?receive_id_type={kind}"
        return (await self._call(method, {"receive_id": to} | body)).get("message_id")

    async def _call(self, method: str, body: Json) -> Json:
        return wire.data_of(await self.api.call(method, body))


def _path(message_id: str) -> str:
    return f"{MESSAGES}/{quote(message_id, safe='')}"


def _upload_form(path: Path, name: str | None) -> tuple[str, Json]:
    size = path.stat().st_size
    if path.suffix.lower() in _PICTURES and size <= _MAX_PICTURE_BYTES:
        return "image", {"image_type": "message", "image": path}
    return "file", {"file_type": "stream", "file_name": name or path.name, "file": path}


def _remember(cache: dict[str, T], key: str, value: T) -> None:
    cache[key] = value
    if len(cache) > _MAX_REMEMBERED:
        del cache[next(iter(cache))]
