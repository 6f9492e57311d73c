"""The Feishu adapter: from an event to facts, and from a reply to calls of the messaging API.

`api.call` takes the HTTP verb and the path with its query, such as
"POST /open-apis/im/v1/messages/om_1/reply", and the JSON body or form.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from channels_demo.feishu import markup, wire
from channels_demo.feishu.content import Body
from channels_demo.feishu.features import Archive
from channels_demo.toolkit.api import Api, GoneError, Json, checked_id, checked_mode, unseen
from channels_demo.toolkit.caches import Recent, shared_conversation
from channels_demo.toolkit.events import EDIT, LIFECYCLE, MESSAGE, OWN_EDIT, own_echo
from channels_demo.toolkit.files import Download, lazy_files, to_upload
from channels_demo.toolkit.outbound import Outbound
from kernel import (
    Conversation,
    Delivered,
    DeliveryInfo,
    Event,
    EventClass,
    Excerpt,
    Facts,
    Media,
    Message,
    Offer,
    Payload,
    Preflight,
    RefusedError,
    ReplyPlan,
    Result,
    Sender,
    Styled,
    Supplemental,
    chunk,
)
from kernel.access import ImplicitMention
from kernel.extras.pacer import MAX_ATTEMPTS
from kernel.facts import ReplyMode

LIMIT = wire.MAX_POST_BYTES - 1000  # The rest is for the request's other fields.
MAX_DRAFTS = 1000


@dataclass(slots=True)
class Said:
    """A message event, and what `preflight` finds out about it."""

    message: wire.Incoming
    body: Body
    sender: Sender
    conversation: Conversation
    implicit: tuple[ImplicitMention, ...] = ()
    failures: list[Exception] = field(default_factory=list)


class FeishuAdapter:
    """`bot_id` is the bot's open id (`ou_...`). A raw event is JSON or a dict.

    `reply_mode` is how to answer outside a topic; by default with a quote in groups and without
    one in DMs. "thread" opens a topic. `download` gives a file its `path`.
    There is no typing indicator: the usual stand-in, a reaction, never lapses by itself.
    """

    channel = "feishu"
    durable = True
    idempotent = 55 * 60  # Feishu ignores a repeated uuid for an hour.
    preview_interval = 2.0

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode | None = None,
        download: Download | None = None,
    ) -> None:
        self.api = api
        self.bot_id = checked_id(bot_id, r"(?!cli_)[\w-]+", "its open id (ou_...), not the app's")
        self.bot_name = bot_name and bot_name.removeprefix("@")
        self.account = account
        self.reply_mode = checked_mode(reply_mode)
        self.download = download
        self.archive = Archive(self._call, self.bot_id, self.bot_name)
        self.outbound = Outbound(
            split=self.split,
            post=self.send,
            edit=self.edit,
            upload=self.upload,
            remove=self.remove,
            idempotent=self.idempotent,
        )
        self.pacer = self.outbound.pacer
        self._edits_left: Recent[str, int] = Recent(MAX_DRAFTS)

    def ingest(self, raw: object) -> Event | None:
        envelope = wire.Envelope.read(raw)
        header = envelope.header
        if header is None:
            sort = wire.sort_bare(envelope)
            return Event(id=envelope.type or "encrypted", raw=sort) if sort else None
        if header.event_type != wire.RECEIVE:
            return self._other_event(header, envelope.event or {})
        received = wire.Received.read(envelope.event or {})
        message = received.message
        if message.kind == "system":
            return Event(id=message.message_id, timestamp=message.create_time, raw=LIFECYCLE)
        self.archive.app_id = header.app_id
        body = Body(message, self.bot_id)
        return Event(
            id=message.message_id,  # A redelivery can come under a new event_id.
            timestamp=message.create_time,
            raw_text=body.shown,
            text_for_agent=body.text,
            conversation_id=message.chat_id,
            raw=Said(message, body, self.who(received), self.where(message, header)),
        )

    def classify(self, event: Event) -> EventClass:
        return event.raw if isinstance(event.raw, EventClass) else MESSAGE

    def resolve(self, event: Event) -> Facts:
        said: Said = event.raw
        return Facts(
            sender=said.sender,
            conversation=said.conversation,
            reply=self.plan(said),
            message=self.what(said),
            media=tuple(said.body.media),
        )

    def who(self, received: wire.Received) -> Sender:
        return self.archive.sender(received.sender_id, received.sender_type)

    def where(self, message: wire.Incoming, header: wire.Header) -> Conversation:
        topic = message.thread_id or None  # A plain reply has a root_id too, but is in no topic.
        if topic and self.reply_mode == "thread":
            # A topic has no id until we open it, so here all of them go by their first message's.
            topic = message.root_id or message.message_id
        return shared_conversation(
            kind="direct" if message.chat_type == "p2p" else "group",
            id=message.chat_id,
            space_id=header.tenant_key,
            thread_id=topic,
        )

    def plan(self, said: Said) -> ReplyPlan:
        message = said.message
        where = said.conversation
        mode = self.reply_mode
        if mode == "none" or (mode == "direct" and where.kind != "direct"):
            target = said.sender.id if mode == "direct" else None
            return ReplyPlan(to=where.id, reply_target=target, source_reply_delivery_mode=mode)
        if where.thread_id or mode == "thread":
            return ReplyPlan(
                to=where.id,
                reply_to_id=message.message_id,
                message_thread_id=where.thread_id or message.message_id,
                thread_parent_id=message.root_id if where.thread_id else None,
            )
        quotes = mode == "reply" or (mode is None and where.kind != "direct")
        return ReplyPlan(to=where.id, reply_to_id=message.message_id if quotes else None)

    def what(self, said: Said) -> Message:
        body = said.body
        # "@Bob look" in reply to us is about our message, and not for us.
        calls_other = bool(body.others) and body.text.startswith(tuple(body.others))
        return Message(
            raw_body=body.shown,
            body_for_agent=body.text,
            mentioned=body.mentioned,
            mentions_others=bool(body.others),
            implicit_mentions=() if calls_other else said.implicit,
            unread=tuple(body.unread),
        )

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        return await self.outbound.deliver(payload, info)

    def split(self, text: Styled, info: DeliveryInfo) -> list[Styled]:
        return list(chunk(text, LIMIT, markup.size))

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        return await self._send("post", markup.write_post(piece), info, key)

    # The optional hooks, and the calls behind them.

    async def preflight(self, event: Event) -> Preflight | None:
        """An event holds only the ids of what its message quotes, forwards or follows."""
        said: Said = event.raw
        if said.sender.is_self:
            return own_echo(said.sender, said.conversation)
        message = said.message
        if message.is_card and said.body.unread:
            with suppress(Exception):  # The mark of what is unread then stays.
                said.body = await self.archive.body(message.message_id)
        quote = forwarded = thread = None
        if message.thread_id and message.root_id:
            thread = partial(self.archive.earlier_in_topic, message)
            if message.root_id not in self.archive.is_ours:
                await self._fetch(message.root_id, said)
            if self.archive.is_ours.get(message.root_id):
                said.implicit += ("bot_thread_participant",)
        # In a topic, every message names the first as its parent without quoting it.
        if message.parent_id and not (thread and message.parent_id == message.root_id):
            quote = await self._fetch(message.parent_id, said)
            if self.archive.is_ours.get(message.parent_id):
                said.implicit += ("reply_to_bot",)
        if message.kind == "merge_forward":
            forwarded = (await self._fetch(message.message_id, said)).replace(is_quoted=True)
        return lazy_files(
            self.download,
            said.body.media,
            quote.media if quote else (),
            forwarded.media if forwarded else (),
            supplemental=(quote or forwarded) and Supplemental(quote=quote, forwarded=forwarded),
            thread=thread,
        )

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """A message takes 20 edits. The draft stands still in time to leave some for the end."""
        if (draft := info.preview_id) and not self._edits_left.get(draft):
            return None
        if id := await self.outbound.preview(text, info):
            left = self._edits_left[id] - 1 if draft else wire.MAX_EDITS - MAX_ATTEMPTS
            self._edits_left.put(id, left)
        return id

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        await self.outbound.delete(message_id, info)

    async def show_choice(self, offer: Offer, info: DeliveryInfo) -> None:
        await self.outbound.show_choice(offer, info)

    def finalize(self, result: Result) -> None:
        if result.event and isinstance(result.event.raw, Said):
            for error in result.event.raw.failures:
                result.warn("fetching an earlier message", error)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        body = {"msg_type": "post", "content": markup.write_post(piece)}
        await self._call(f"PUT {wire.message_path(id)}", body)

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        await self._call(f"DELETE {wire.message_path(id)}", {})

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        kind, form = wire.upload_form(await to_upload(media))
        with unseen("the upload"):
            handle = (await self._call(f"POST /open-apis/im/v1/{kind}s", form))[f"{kind}_key"]
        return await self._send(kind, json.dumps({f"{kind}_key": handle}), info, key)

    def _other_event(self, header: wire.Header, event: Json) -> Event:
        if header.event_type == wire.RECALL:
            recall = wire.Recall.read(event)
            sort = LIFECYCLE.replace(retracts=recall.message_id)
            return Event(id=header.event_id, conversation_id=recall.chat_id, raw=sort)
        if header.event_type != wire.UPDATE:
            return Event(id=header.event_id, raw=wire.sort(header))
        updated = wire.Updated.read(event)
        message = updated.message
        body = Body(message, self.bot_id)
        is_ours = updated.sender_id == self.bot_id or self.archive.is_ours.get(message.message_id)
        return Event(
            # A redelivery can come under a new event_id, so the time of the edit is the better id.
            id=f"{message.message_id}:edit:{message.update_time or header.event_id}",
            timestamp=message.update_time,
            raw_text=body.shown,
            text_for_agent=body.text,
            conversation_id=message.chat_id,
            raw=OWN_EDIT if is_ours else EDIT.replace(edits=message.message_id),
        )

    async def _fetch(self, id: str, said: Said) -> Excerpt:
        try:
            return await self.archive.message(id)
        except Exception as error:  # The app may lack the scope. The new message still counts.
            said.failures.append(error)
            return Excerpt(unread=("an earlier message",), sender_allowed=True)

    async def _send(self, kind: str, content: str, info: DeliveryInfo, key: str) -> str | None:
        plan = info.reply
        body = {"msg_type": kind, "content": content, "uuid": key}
        in_topic = plan.mode == "thread" or (plan.mode == "reply" and bool(plan.message_thread_id))
        # A topic's id is no address: the way in is to reply to one of its messages.
        anchors = [plan.reply_to_id, plan.thread_parent_id] if in_topic else [plan.reply_to_id]
        for anchor in filter(None, anchors if plan.mode in ("thread", "reply") else ()):
            with suppress(GoneError):
                path = f"{wire.message_path(anchor)}/reply"
                return await self._post(path, body | {"reply_in_thread": in_topic})
        if in_topic:  # Sending to the chat instead would open a new topic.
            raise RefusedError("the topic has no message left to reply to")
        to = plan.target
        if plan.mode == "direct" and not to.startswith("ou_"):
            to = info.context.sender.id
        id_type = "open_id" if plan.mode == "direct" or to.startswith("ou_") else "chat_id"
        path = f"{wire.MESSAGES}?receive_id_type={id_type}"
        return await self._post(path, {"receive_id": to} | body)

    async def _post(self, path: str, body: Json) -> str | None:
        id: str | None = (await self._call(f"POST {path}", body)).get("message_id")
        if id:
            self.archive.is_ours.put(id, True)
        return id

    async def _call(self, method: str, body: Json) -> Json:
        return wire.data_of(await self.api.call(method, body))
