"""The Matrix adapter: events become facts, and replies become calls of the client-server API."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

from channels_demo.matrix import features, wire
from channels_demo.matrix.content import Posted, with_new_content
from channels_demo.matrix.features import Incoming, Messages
from channels_demo.matrix.markup import address, first_named, json_bytes, render, written_ids
from channels_demo.matrix.rooms import MAX_ROOMS, MatrixState, RoomState
from channels_demo.matrix.wire import AUTOMATED, ENCRYPTED, RoomEvent, room_path, segment
from channels_demo.toolkit.api import (
    Api,
    GoneError,
    InDoubtError,
    Json,
    checked_id,
    checked_mode,
    unseen,
)
from channels_demo.toolkit.caches import Recent, shared_conversation, shared_sender
from channels_demo.toolkit.draft_rate import DraftRate
from channels_demo.toolkit.events import EDIT, LIFECYCLE, MESSAGE, REACTION, UNKNOWN, own_echo
from channels_demo.toolkit.files import Download, lazy_files, to_upload
from channels_demo.toolkit.outbound import Outbound
from kernel import (
    Admission,
    Conversation,
    Delivered,
    DeliveryInfo,
    Event,
    EventClass,
    Facts,
    Media,
    Message,
    Offer,
    Payload,
    Preflight,
    ReplyPlan,
    Result,
    Sender,
    Styled,
    Supplemental,
    chunk,
)
from kernel.access import ImplicitMention
from kernel.calls import MaybeAsync
from kernel.facts import ReplyMode

# An edit carries its text twice, encryption adds a third, and ids and signatures need room too.
LIMIT = (wire.MAX_EVENT_BYTES - 4096) * 3 // 4 // 2
MAX_NAMES = 20_000
MAX_DRAFTS = 1000
TYPING_MS = 30_000
# With m.mentions present, "@room" and people's names in the text notify nobody. The flag keeps two
# bots from answering each other for ever.
OURS: Json = {"m.mentions": {}, AUTOMATED: True}
UNDECRYPTED = (
    "I could not decrypt your message. If it was for me, please send it again. "
    "In Element, type /discardsession first."
)
_USER_ID = r"@\S+:\S+"


class MatrixAdapter:
    """`raw` is one event with its `room_id`; `sync_events` makes those from a sync response.

    `reply_mode` says how a message outside a thread is answered. With `notices`, replies are
    m.notice, which other bots leave alone. `download` gives an attachment a local `path`.
    Matrix does not mark bots, so `bots` lists the user ids of those that are known.
    """

    channel = "matrix"
    durable = True
    idempotent = 23 * 3600  # Synapse gives a repeated transaction its first answer for a day.
    preview_interval = 5.0  # An edit is an event, and Synapse allows a user one in 5 s.
    typing_interval = 20.0

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode = "reply",
        notices: bool = False,
        download: Download | None = None,
        bots: Iterable[str] = (),
    ) -> None:
        self.api = api
        self.bot_id = checked_id(bot_id, _USER_ID, "a full user id such as @bot:example.org")
        self.bot_name = bot_name and bot_name.removeprefix("@")
        self.account = account
        self.reply_mode = checked_mode(reply_mode)
        self.msgtype = "m.notice" if notices else "m.text"
        self.download = download
        self.bots = _checked_bots(bots)
        self.state = MatrixState()
        self.messages = Messages(self.call, self.who)
        self.room_names: Recent[str, str | None] = Recent(MAX_ROOMS)
        self.display_names: Recent[tuple[str, str], str | None] = Recent(MAX_NAMES)
        self.outbound = Outbound(
            split=self.split,
            post=self.send,
            edit=self.edit,
            upload=self.upload,
            remove=self.remove,
            idempotent=self.idempotent,
            rate=DraftRate(per_account=self.preview_interval),
        )
        self.pacer = self.outbound.pacer
        self._sent: Recent[tuple[str, str], bool] = Recent(MAX_DRAFTS)
        self._missing_keys: Recent[tuple[str, str | None], bool] = Recent(MAX_ROOMS)
        self._creating_room = asyncio.Lock()

    def ingest(self, raw: bytes | str | Json) -> Event:
        """Also learns from each event, since only this hook sees them all, and in order."""
        event = wire.read_event(raw)
        if not event.is_message:
            return self._ingest_other(event)
        if not (event.event_id and event.room_id and event.sender):
            raise ValueError("a message needs event_id, sender and room_id; see sync_events()")
        posted = Posted(event)
        self.messages.note(posted)
        edits = None
        relation = posted.relation
        if relation.rel_type == "m.replace" and relation.event_id and event.sender != self.bot_id:
            with suppress(ValueError):  # Clients ignore an edit that has no new content.
                posted = with_new_content(event, event)
                edits = relation.event_id
        names = self.bot_name, self.display_names.get((event.room_id, self.bot_id))
        to = address(posted.text, posted.html, posted.content.mentions, self.bot_id, *names)
        return Event(
            id=event.event_id,
            timestamp=event.origin_server_ts,
            raw_text=posted.text,
            text_for_agent=to.text,
            conversation_id=event.room_id,
            raw=Incoming(posted, to, edits),
        )

    def classify(self, event: Event) -> Any:
        """An `EventClass`. It must be awaited for an edit of a message that is not in memory."""
        if isinstance(event.raw, EventClass):
            return event.raw
        posted: Posted = event.raw.posted
        relation = posted.relation
        if posted.event.sender == self.bot_id:  # Even a notice: preflight notes its thread.
            return MESSAGE
        if posted.event.type == "m.reaction":  # It may answer an offer of choices.
            return REACTION.replace(can_start_agent_turn=True) if relation.event_id else REACTION
        if event.raw.edits:
            return self.messages.classify_edit(posted.event, event.raw.edits)
        if relation.rel_type == "m.replace":
            return EDIT
        if posted.event.type == ENCRYPTED and relation.rel_type not in (None, "m.thread"):
            return EDIT.replace(reason="encrypted")  # A reaction or a vote needs no answer.
        return wire.BY_MSGTYPE.get(posted.content.msgtype, MESSAGE)

    def resolve(self, event: Event) -> Facts:
        incoming: Incoming = event.raw
        posted = incoming.posted
        where = self.where(posted)
        message = self.what(incoming)
        extras = None
        if posted.content.msgtype in ("m.emote", "m.location"):
            extras = {"msgtype": posted.content.msgtype, "geo_uri": posted.content.geo_uri}
        is_locked = posted.event.type == ENCRYPTED
        return Facts(
            sender=self.who(posted.event),
            conversation=where,
            reply=self.plan(posted, where),
            message=message,
            media=posted.media,
            admission=self._undecrypted(posted, where, message) if is_locked else None,
            channel_context=extras,
        )

    def who(self, event: RoomEvent) -> Sender:
        return shared_sender(
            id=event.sender,
            name=self.display_names.get((event.room_id, event.sender)),
            username=wire.localpart(event.sender),
            is_bot=event.sender in self.bots or event.content.get(AUTOMATED) is True,
            is_self=event.sender == self.bot_id,
        )

    def where(self, posted: Posted) -> Conversation:
        """An upgraded room keeps its first id, and so its policy, routing and sessions."""
        room = posted.event.room_id
        replaced = self.state.lineage(room)[1:]
        return shared_conversation(
            kind="direct" if self.state.partner(room) else "group",
            id=replaced[-1] if replaced else room,
            native_channel_id=room if replaced else None,
            former_ids=tuple(replaced[:-1]),
            label=self.room_names.get(room),
            thread_id=posted.relation.thread_id,
        )

    def plan(self, posted: Posted, where: Conversation) -> ReplyPlan:
        room = posted.event.room_id
        id = posted.event.event_id
        thread = posted.relation.thread_id
        mode = self.reply_mode
        if mode == "none":
            return ReplyPlan(to=room, source_reply_delivery_mode=mode)
        if mode == "direct" and where.kind != "direct":
            user = posted.event.sender
            return ReplyPlan(to=user, originating_to=room, source_reply_delivery_mode=mode)
        if thread:
            mode = "reply" if posted.relation.reply_to else "thread"
        elif mode == "thread" and where.kind != "direct" and not posted.relation.rel_type:
            thread = id  # An event that has a relation of its own cannot be a root.
        elif mode == "channel":
            return ReplyPlan(to=room)
        else:
            mode = "reply"
        return ReplyPlan(
            to=room, reply_to_id=id, message_thread_id=thread, source_reply_delivery_mode=mode
        )

    def what(self, incoming: Incoming) -> Message:
        posted = incoming.posted
        to = incoming.address
        room = posted.event.room_id
        quoted = self.messages.author(room, posted.relation.reply_to)
        mentioned = to.mentioned
        others = to.others
        implicit: list[ImplicitMention] = []
        # Clients add the quoted author to m.mentions unasked, so that alone is no mention.
        if quoted == self.bot_id:
            mentioned = to.in_text
            # "Bob: look" in reply to us is about our message, and not for us.
            if first_named(posted.text, posted.html) not in others:
                implicit.append("reply_to_bot")
        elif others and self.messages.author(room, posted.relation.in_reply_to) == self.bot_id:
            mentioned = to.in_text  # Some do so for a thread's last message too.
        elif quoted and quoted not in written_ids(posted.text, posted.html):
            others -= {quoted}
        if self.messages.author(room, posted.relation.thread_id) == self.bot_id:
            implicit.append("bot_thread_participant")
        return Message(
            raw_body=posted.text,
            body_for_agent=to.text,
            command_body="" if posted.content.msgtype == "m.emote" else to.text,
            mentioned=mentioned,
            mentions_others=bool(others),
            implicit_mentions=tuple(implicit),
            reacted_to=posted.relation.event_id if posted.event.type == "m.reaction" else None,
            can_detect_mention=posted.event.type != ENCRYPTED,
            unread=posted.unread,
        )

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        return await self.outbound.deliver(payload, info)

    def split(self, text: Styled, info: DeliveryInfo) -> list[Styled]:
        return list(chunk(text, LIMIT, json_bytes))

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str:
        content = self._content(piece) | features.relation(info.reply)
        return await self._put(await self._room(info), content, key)

    async def call(self, method: str, body: Json) -> Json:
        return wire.check(await self.api.call(method, body))

    # The optional hooks, and the calls behind them.

    def preflight(self, event: Event) -> MaybeAsync[Preflight | Admission | None]:
        posted: Posted = event.raw.posted
        if posted.event.sender == self.bot_id:
            return own_echo(self.who(posted.event), self.where(posted))
        if self.state.is_backlog(posted.event):
            return Admission.drop("backlog")
        return self._with_context(event.raw)

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        return await self.outbound.preview(text, info)

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        await self.outbound.delete(message_id, info)

    async def show_choice(self, offer: Offer, info: DeliveryInfo) -> None:
        await self.outbound.show_choice(offer, info)

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        target = _target(info)
        room = self.state.room_with(target) if target.startswith("@") else target
        if room:
            body = {"typing": True, "timeout": TYPING_MS} if on else {"typing": False}
            await self.call(f"PUT {room_path(room)}/typing/{segment(self.bot_id)}", body)

    def finalize(self, result: Result) -> None:
        """Warn of a failed look-up even after a drop: it may have hidden a reply to the bot."""
        if failure := getattr(result.event and result.event.raw, "failure", None):
            result.warn("fetching an earlier message", failure)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        room = await self._room(info)
        if (room, id) not in self._sent:  # It is from before a restart.
            with unseen("fetching the draft"):
                await self.messages.fetch(room, id)
        if (room, id) in self.messages.redacted:  # The server would take the edit and show nothing.
            raise GoneError("the message was redacted")
        await self._put(room, features.as_edit(id, self._content(piece)), key)

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        room = await self._room(info)
        transaction = sha256(id.encode()).hexdigest()[:32]  # The same for every attempt.
        await self._ask(f"PUT {room_path(room)}/redact/{segment(id)}/{transaction}", {}, "event_id")
        self.messages.redact(room, id)

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str:
        """The transport needs the room: for an encrypted one it encrypts, and gives the keys."""
        file = await to_upload(media)
        room = await self._room(info)
        method = f"POST /_matrix/media/v3/upload?{urlencode({'filename': file.name})}"
        with unseen("the upload"):
            body = {"file": file.path, "content_type": file.content_type, "room_id": room}
            stored = await self.call(method, body)
            url = stored["content_uri"]
        content = features.file_content(
            file.name, url, file.content_type, file.size, stored.get("keys")
        )
        return await self._put(room, content | OURS | features.relation(info.reply), key)

    async def _put(self, room: str, content: Json, key: str) -> str:
        """The key is the transaction id, so a repeat shows nothing twice."""
        method = f"PUT {room_path(room)}/send/m.room.message/{key}"
        id = await self._ask(method, content, "event_id")
        self._sent.put((room, id), True)
        # Somebody may reply to it before its echo has come.
        self.messages.origins.put((room, id), wire.Origin(self.bot_id, "m.room.message"))
        return id

    def _content(self, piece: Styled) -> Json:
        return {"msgtype": self.msgtype, **render(piece)} | OURS

    async def _room(self, info: DeliveryInfo) -> str:
        """The room to send to. A user stands for the direct room with them, made if need be."""
        target = _target(info)
        if not target.startswith("@"):
            return target
        async with self._creating_room:
            if not (room := self.state.room_with(target)):
                body = {"is_direct": True, "invite": [target], "preset": "trusted_private_chat"}
                with unseen("creating a direct room"):
                    room = await self._ask(f"POST {wire.CLIENT}/createRoom", body, "room_id")
                self.state.rooms[room] = RoomState(membership="join", partner=target)
        return room

    async def _ask(self, method: str, body: Json, field: str) -> str:
        value = (await self.call(method, body)).get(field)
        if not isinstance(value, str):
            raise InDoubtError(f"the homeserver's answer has no {field}")
        return value

    def _ingest_other(self, event: RoomEvent) -> Event:
        room = event.room_id
        self.state.learn(event, self.bot_id)
        if event.type == "m.room.member" and event.state_key:
            name = wire.Member.read(event.content).displayname
            self.display_names.put((room, event.state_key), name)
        elif event.type == "m.room.name" and event.state_key == "":
            name = event.content.get("name")
            self.room_names.put(room, name if isinstance(name, str) else None)
        sort = wire.BY_TYPE.get(event.type, UNKNOWN) if event.state_key is None else LIFECYCLE
        if event.deletes:
            sort = LIFECYCLE.replace(retracts=self.messages.redact(room, event.deletes))
        id = event.event_id or " ".join(filter(None, (event.type, room, event.state_key)))
        return Event(
            id=id, timestamp=event.origin_server_ts, conversation_id=room or None, raw=sort
        )

    async def _with_context(self, incoming: Incoming) -> Preflight | None:
        """A quote is fetched now, since its author may be the bot. The rest waits for a turn."""
        posted = incoming.posted
        quote = thread = None
        if quoted_id := posted.relation.reply_to:
            quote = await self.messages.quote(incoming, quoted_id, posted.fallback)
        if root := posted.relation.thread_id:
            thread = partial(self.messages.thread, incoming, root)
        return lazy_files(
            self.download,
            posted.media,
            quote.media if quote else (),
            supplemental=quote and Supplemental(quote=quote),
            thread=thread,
        )

    def _undecrypted(self, posted: Posted, where: Conversation, message: Message) -> Admission:
        """In a group it may not be for the bot, so its sender is told once for each missing key."""
        key = posted.event.sender, posted.content.session_id
        is_for_bot = where.kind == "direct" or message.implicit_mentions
        notice = UNDECRYPTED if is_for_bot or key not in self._missing_keys else None
        self._missing_keys.put(key, True)
        return Admission.drop("encrypted", record_history=True, notice=notice)


def _target(info: DeliveryInfo) -> str:
    reply = info.reply
    if reply.mode == "direct" and info.context.conversation.kind != "direct":
        return reply.target if reply.target.startswith("@") else info.context.sender.id
    return reply.target


def _checked_bots(bots: Iterable[str]) -> frozenset[str]:
    """An id of the wrong form would match no sender, and that bot could start a loop."""
    ids = frozenset([bots] if isinstance(bots, str) else bots)
    for id in ids:
        if not re.fullmatch(_USER_ID, id):
            raise ValueError(f"a bot's id is a full user id such as @bot:example.org, not {id!r}")
    return ids
