"""Feishu events, as facts. The sending half is in `outbound`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlencode

from channels_demo.feishu import wire
from channels_demo.feishu.outbound import FeishuOutbound
from channels_demo.feishu.reading import Reading, read_content
from channels_demo.feishu.wire import MESSAGES, Envelope, Fetched, Header, Incoming, Received
from channels_demo.toolkit.caches import Recent, shared_conversation, shared_sender
from channels_demo.toolkit.event_classes import (
    EDIT,
    HANDSHAKE,
    INTERACTION,
    LIFECYCLE,
    REACTION,
    UNKNOWN,
)
from channels_demo.toolkit.mistakes import Failures, checked_id, warn_of_failures
from channels_demo.toolkit.packaged import Api, Download, own_echo
from kernel import (
    Conversation,
    Event,
    Excerpt,
    Facts,
    Message,
    Preflight,
    ReplyPlan,
    Sender,
    Supplemental,
)
from kernel.access import ImplicitMention
from kernel.facts import ReplyMode

MAX_REMEMBERED = 10_000

ENCRYPTED = UNKNOWN.replace(reason="encrypted")
_SORTS = {  # By the start of the event's type.
    "im.message.reaction.": REACTION,
    "im.message.message_read": LIFECYCLE,
    "im.chat.": LIFECYCLE,
    "card.action.": INTERACTION,
    "application.bot.menu": INTERACTION,
}


@dataclass(slots=True)
class Said:
    """A message event, and what `preflight` finds out about it."""

    header: Header
    message: Incoming
    sender: Sender
    conversation: Conversation
    reading: Reading
    implicit: tuple[ImplicitMention, ...] = ()
    failures: Failures = field(default_factory=list)


class FeishuAdapter(FeishuOutbound):
    """`bot_id` is the bot's open id (`ou_...`). A raw event is JSON or a dict.

    `reply_mode` is how to answer outside a topic; by default with a quote in groups and without
    one in DMs. "thread" opens a topic. `download` gives a file its `path`.
    """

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
        bot_id = checked_id(bot_id, r"(?!cli_)[\w-]+", "the bot's open id (ou_...), not the app's")
        super().__init__(api, bot_id, bot_name, account, reply_mode, download)
        self._is_ours = Recent(MAX_REMEMBERED)
        self._edits_left = Recent(MAX_REMEMBERED)

    def ingest(self, raw: Any) -> Event | None:
        envelope = Envelope.read(raw)
        if (header := envelope.header) is None:
            if envelope.encrypt:
                return Event(id="encrypted", raw=ENCRYPTED)
            sort = {"url_verification": HANDSHAKE, "event_callback": UNKNOWN}.get(
                envelope.type or ""
            )
            return Event(id=str(envelope.type), raw=sort) if sort else None
        if header.event_type == wire.RECALL:
            recall = wire.Recall.read(envelope.event or {})
            sort = LIFECYCLE.replace(retracts=recall.message_id)
            return Event(id=header.event_id, conversation_id=recall.chat_id, raw=sort)
        if header.event_type == wire.UPDATE:
            return self._edit_event(header, wire.Updated.read(envelope.event or {}))
        if header.event_type != wire.RECEIVE:
            sorts = (sort for start, sort in _SORTS.items() if header.event_type.startswith(start))
            return Event(id=header.event_id, raw=next(sorts, UNKNOWN))

        received = Received.read(envelope.event or {})
        message, author = received.message, received.sender
        if message.kind == "system":
            return Event(id=message.message_id, timestamp=message.create_time, raw=LIFECYCLE)
        reading = read_content(message, self.bot_id)
        where = shared_conversation(
            kind="direct" if message.chat_type == "p2p" else "group",
            id=message.chat_id,
            space_id=header.tenant_key,
            thread_id=self._topic(message),
        )
        sender = self._sender(author.sender_id.open_id, author.sender_type, header)
        return Event(
            id=message.message_id,  # A redelivery can come under a new event_id.
            timestamp=message.create_time,
            raw_text=reading.shown,
            text_for_agent=reading.text,
            text_for_commands=reading.text,
            conversation_id=message.chat_id,
            raw=Said(header, message, sender, where, reading),
        )

    def _edit_event(self, header: Header, updated: wire.Updated) -> Event:
        message = updated.message
        reading = read_content(message, self.bot_id)
        editor = updated.sender.sender_id.open_id if updated.sender else None
        is_ours = editor == self.bot_id or self._is_ours.get(message.message_id)
        return Event(
            # A redelivery can come under a new event_id, so the time of the edit is the better id.
            id=f"{message.message_id}:edit:{message.update_time or header.event_id}",
            timestamp=message.update_time,
            raw_text=reading.shown,
            text_for_agent=reading.text,
            conversation_id=message.chat_id,
            raw=EDIT if is_ours else EDIT.replace(edits=message.message_id),
        )

    async def preflight(self, event: Event) -> Preflight | None:
        said: Said = event.raw
        if said.sender.is_self:
            return own_echo(said.sender, said.conversation)
        message, quoted, thread = said.message, None, None
        if message.thread_id and message.root_id:
            thread = partial(self._earlier_in_topic, said)
            if await self._topic_is_ours(message.root_id, said):
                said.implicit += ("bot_thread_participant",)
        # In a topic, every message names the first as its parent without quoting it.
        if message.parent_id and not (thread and message.parent_id == message.root_id):
            quoted = await self._fetch(message.parent_id, said)
            if self._is_ours.get(message.parent_id):
                said.implicit += ("reply_to_bot",)
        media = self.loader(said.reading.media)
        if not (quoted or thread or media):
            return None
        return Preflight(
            supplemental=quoted and Supplemental(quote=quoted),
            media=media or (),
            images=self.image_loader(said.reading.media),
            quote_media=self.loader(quoted.media) if quoted else None,
            thread=thread,
        )

    def resolve(self, event: Event) -> Facts:
        said: Said = event.raw
        message, where = said.message, said.conversation
        named = [mention.open_id for mention in message.mentions if mention.key != "@_all"]
        return Facts(
            sender=said.sender,
            conversation=where,
            reply=self._plan(said),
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

    finalize = staticmethod(warn_of_failures)

    def _topic(self, message: Incoming) -> str | None:
        """The one key of a message's topic. Plain replies have a root_id too, but no topic."""
        if message.thread_id and self.reply_mode == "thread":
            # A topic has no id until we open it, so here all of them go by their first message's.
            return message.root_id or message.message_id
        return message.thread_id or None

    def _plan(self, said: Said) -> ReplyPlan:
        message, where, mode = said.message, said.conversation, self.reply_mode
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

    def _sender(self, id: str, sender_type: str, header: Header) -> Sender:
        if id in (self.bot_id, header.app_id):
            return shared_sender(id=self.bot_id, name=self.bot_name, is_bot=True, is_self=True)
        return shared_sender(id=id, is_bot=sender_type in ("app", "bot"))

    async def _topic_is_ours(self, root_id: str, said: Said) -> bool:
        if root_id not in self._is_ours:
            await self._fetch(root_id, said)
        return self._is_ours.get(root_id, False)

    async def _earlier_in_topic(self, said: Said) -> list[Excerpt]:
        message = said.message
        query = {"container_id": message.thread_id, "sort_type": "ByCreateTimeDesc"}
        path = f"{MESSAGES}?container_id_type=thread&page_size=50&{urlencode(query)}"
        newest = await self._read(path, said.header)
        now = message.create_time
        earlier = [each for each in reversed(newest) if not now or (each.timestamp or 0) <= now]
        if all(each.id != message.root_id for each in earlier):
            root = await self._fetch(str(message.root_id), said)
            return [root, *earlier] if root else earlier
        return earlier

    async def _fetch(self, id: str, said: Said) -> Excerpt | None:
        try:
            found = next(iter(await self._read(wire.message_path(id), said.header)), None)
        except Exception as error:  # The app may lack the scope. The new message still counts.
            said.failures.append(("fetching an earlier message", error))
            return None
        if found and found.sender:
            self._is_ours.put(id, found.sender.is_self)
        return found

    async def _read(self, path: str, header: Header) -> list[Excerpt]:
        excerpts = []
        for item in (await self._call(f"GET {path}", {})).get("items") or ():
            try:
                message = Fetched.read(item)
                shown, _, media = read_content(message, self.bot_id)
            except ValueError:
                continue
            if not message.deleted:
                sender = self._sender(message.sender.id, message.sender.sender_type, header)
                id, time = message.message_id, message.create_time
                excerpts += [Excerpt(id=id, sender=sender, body=shown, media=media, timestamp=time)]
        return excerpts
