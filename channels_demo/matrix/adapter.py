"""Matrix events, as facts. The sending half is in `outbound`."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct, structs

from channels_demo.matrix.outbound import MatrixOutbound
from channels_demo.matrix.reading import (
    MESSAGE_TYPES,
    Address,
    MatrixState,
    Memory,
    Posted,
    address,
    edited,
    localpart,
    may_edit,
    with_new_content,
)
from channels_demo.matrix.wire import AUTOMATED, Member, RoomEvent, check, read_event, segment
from channels_demo.toolkit.caches import shared_conversation, shared_sender
from channels_demo.toolkit.event_classes import EDIT, LIFECYCLE, MESSAGE, NOTICE, REACTION, UNKNOWN
from channels_demo.toolkit.mistakes import Failures, checked_id, warn_of_failures
from channels_demo.toolkit.packaged import Api, Download, Json, own_echo, unseen
from kernel import (
    Admission,
    Conversation,
    Event,
    EventClass,
    Excerpt,
    Facts,
    Message,
    Preflight,
    RefusedError,
    ReplyPlan,
    Sender,
    Supplemental,
)
from kernel.access import ImplicitMention
from kernel.calls import MaybeAsync
from kernel.facts import ReplyMode

THREAD_LIMIT = 50
_USER_ID = r"@\S+:\S+"

ENCRYPTED = EDIT.replace(reason="encrypted")

_BY_TYPE = {
    "m.room.encrypted": ENCRYPTED,
    "m.reaction": REACTION,
    **dict.fromkeys(("m.direct", "m.room.redaction", "m.typing", "m.receipt"), LIFECYCLE),
    **dict.fromkeys(MESSAGE_TYPES, LIFECYCLE),  # What is left of a redacted message.
}
_BY_MSGTYPE: dict[str | None, EventClass] = {
    "m.notice": NOTICE,
    "m.server_notice": NOTICE,
    "m.key.verification.request": UNKNOWN,
}


class Incoming(Struct):
    """A message on its way from one hook to the next."""

    posted: Posted
    address: Address
    sort: EventClass
    quote: Excerpt | None = None
    failures: Failures = []
    edit: Posted | None = None  # An m.replace as it came. `posted` then has its new content.


class MatrixAdapter(MatrixOutbound):
    """`raw` is one event with its `room_id`; `sync_events` makes those from a sync response.

    `reply_mode` says how a message outside a thread is answered. With `notices`, replies are
    m.notice, which other bots leave alone. `download` gives an attachment a local `path`.
    Matrix does not mark bots, so `bots` lists the user ids of those that are known.
    """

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
        bot_id = checked_id(bot_id, _USER_ID, "a full user id such as @bot:example.org")
        self.bots = frozenset([bots] if isinstance(bots, str) else bots)
        for id in self.bots:
            if not re.fullmatch(_USER_ID, id):  # It would match no sender, and a bot could loop.
                raise ValueError(
                    f"a bot's id is a full user id such as @bot:example.org, not {id!r}"
                )
        super().__init__(api, bot_id, bot_name, account, reply_mode, download)
        self.msgtype = "m.notice" if notices else "m.text"
        self.state, self.memory = MatrixState(), Memory()
        self._creating_room = asyncio.Lock()

    def ingest(self, raw: bytes | str | Json) -> Event:
        """Also learns from each event, since only this hook sees them all, and in order."""
        event = read_event(raw)
        room, time = event.room_id, event.origin_server_ts
        if event.type not in MESSAGE_TYPES or event.state_key is not None or not event.content:
            self._learn(event)
            id = event.event_id or " ".join(filter(None, (event.type, room, event.state_key)))
            sort = _BY_TYPE.get(event.type, UNKNOWN) if event.state_key is None else LIFECYCLE
            if deleted := event.deletes:
                self.memory.redact(room, deleted)
                # A deleted edit takes its words with it, and the kernel has no earlier ones.
                target = self.memory.forget_edit(room, deleted) or deleted
                sort = LIFECYCLE.replace(retracts=target)
            return Event(id=id, timestamp=time, conversation_id=room or None, raw=sort)
        if not (event.event_id and room and event.sender):
            raise ValueError("a message needs event_id, sender and room_id; see sync_events()")
        posted = Posted.of(event)
        self.memory.keep(posted)
        sort = self._sort(posted)
        edit = None
        if sort is EDIT and event.sender != self.bot_id:
            with suppress(ValueError):  # Clients ignore an edit that has no new content.
                rewritten = with_new_content(event, event)
                edit = posted
                posted = rewritten
        name_here = self.memory.display_names.get((room, self.bot_id))
        to = address(posted, self.bot_id, self.bot_name, name_here)
        return Event(
            id=event.event_id,
            timestamp=time,
            raw_text=posted.text,
            text_for_agent=to.text,
            conversation_id=room,
            raw=Incoming(posted, to, sort, edit=edit),
        )

    def classify(self, event: Event) -> Any:
        """An `EventClass`. It must be awaited for an edit of a message that is not in memory."""
        incoming = event.raw
        if type(incoming) is EventClass:
            return incoming
        edit = incoming.edit
        if not (edit and edit.replaces):
            return incoming.sort
        if (edit.event.room_id, edit.replaces) in self.memory.messages:
            return self._sort_edit(edit, edit.replaces)
        return self._sort_edit_after_fetch(edit, edit.replaces)

    def preflight(self, event: Event) -> MaybeAsync[Preflight | Admission | None]:
        posted: Posted = event.raw.posted
        if posted.event.sender == self.bot_id:
            return own_echo(self._sender(posted.event), self._conversation(posted))
        if self.state.is_backlog(posted.event):
            return Admission.drop("backlog")
        if posted.reply_to or posted.thread_id or (posted.media and self.download):
            return self._hydrate(event.raw)
        return None

    def resolve(self, event: Event) -> Facts:
        incoming: Incoming = event.raw
        posted, to, quote = incoming.posted, incoming.address, incoming.quote
        where, content = self._conversation(posted), posted.content
        command = "" if content.msgtype == "m.emote" else to.text
        if to.mentioned or to.others or content.relation:
            said = self._addressed(incoming, command)
        else:
            said = Message(raw_body=posted.text, body_for_agent=to.text, command_body=command)
        extras = None
        if content.msgtype in ("m.emote", "m.location"):
            extras = {"msgtype": content.msgtype, "geo_uri": content.geo_uri}
        return Facts(
            sender=self._sender(posted.event),
            conversation=where,
            reply=self._plan(posted, where),
            message=said,
            media=posted.media,
            supplemental=Supplemental(quote=quote) if quote else None,
            channel_context=extras,
        )

    finalize = staticmethod(warn_of_failures)

    def _addressed(self, incoming: Incoming, command: str) -> Message:
        """A message that names somebody, or follows another."""
        posted, to, quote = incoming.posted, incoming.address, incoming.quote
        quoted = quote.sender.id if quote and quote.sender else None
        if posted.reply_to and self._is_ours(posted.event.room_id, posted.reply_to):
            quoted = self.bot_id  # Even if it could not be fetched.
        implicit: tuple[ImplicitMention, ...] = ("reply_to_bot",) if quoted == self.bot_id else ()
        # Clients list the quoted author in m.mentions by themselves. That is the reply, again.
        mentioned = to.in_text if implicit else to.mentioned
        if posted.thread_id and self._is_ours(posted.event.room_id, posted.thread_id):
            implicit += ("bot_thread_participant",)
        return Message(
            raw_body=posted.text,
            body_for_agent=to.text,
            command_body=command,
            mentioned=mentioned,
            mentions_others=bool(to.others) and to.others != (quoted,),
            implicit_mentions=implicit,
        )

    def _sort(self, posted: Posted) -> EventClass:
        if posted.rel_type == "m.replace":
            return EDIT
        if posted.event.sender == self.bot_id:  # Even a notice: preflight notes its thread.
            return MESSAGE
        return _BY_MSGTYPE.get(posted.content.msgtype, MESSAGE)

    def _sort_edit(self, edit: Posted, target: str) -> EventClass:
        original = self.memory.messages.get((edit.event.room_id, target))
        if original and may_edit(edit.event, original.event):
            return EDIT.replace(edits=target)
        return EDIT

    async def _sort_edit_after_fetch(self, edit: Posted, target: str) -> EventClass:
        """In an outage this raises, so that the edit is tried again and not lost."""
        with suppress(RefusedError), unseen("fetching the edited message"):
            await self._remember(edit.event.room_id, target)
        self.memory.keep(edit)  # The server may not have bundled this edit with the message.
        return self._sort_edit(edit, target)

    def _learn(self, event: RoomEvent) -> None:
        match event.type, event.state_key:
            case "m.direct", None if not event.sender:  # With one, a member made it up.
                self.state.read_direct(event)
            case "m.room.member", str(user) if event.room_id:
                member = Member.read(event.content)
                self.memory.display_names.put((event.room_id, user), member.displayname)
                if user == self.bot_id:
                    self.state.read_own_membership(event, member)
                else:
                    self.state.read_other_membership(event, member)
            case "m.room.name", "":
                name = event.content.get("name")
                self.memory.room_names.put(event.room_id, name if isinstance(name, str) else None)

    def _sender(self, event: RoomEvent) -> Sender:
        id = event.sender
        name = self.memory.display_names.get((event.room_id, id))
        return shared_sender(
            id=id,
            name=name,
            username=localpart(id),
            is_bot=id in self.bots or event.content.get(AUTOMATED) is True,
            is_self=id == self.bot_id,
        )

    def _conversation(self, posted: Posted) -> Conversation:
        room = posted.event.room_id
        kind = "group" if self.state.partner(room) is None else "direct"
        label = self.memory.room_names.get(room)
        return shared_conversation(kind=kind, id=room, label=label, thread_id=posted.thread_id)

    def _is_ours(self, room: str, id: str) -> bool:
        known = self.memory.messages.get((room, id))
        return known.event.sender == self.bot_id if known else (room, id) in self.memory.sent

    def _plan(self, posted: Posted, where: Conversation) -> ReplyPlan:
        mode, id, thread = self.reply_mode, posted.event.event_id, posted.thread_id
        if mode == "none":
            return ReplyPlan(to=where.id, source_reply_delivery_mode=mode)
        if mode == "direct" and where.kind != "direct":
            user = posted.event.sender
            return ReplyPlan(to=user, originating_to=where.id, source_reply_delivery_mode=mode)
        if thread:
            mode = "reply" if posted.reply_to else "thread"
        elif mode == "thread" and where.kind != "direct" and not posted.rel_type:
            thread = id  # An event that has a relation of its own cannot be a root.
        elif mode == "channel":
            return ReplyPlan(to=where.id)
        else:
            mode = "reply"
        return ReplyPlan(
            to=where.id, reply_to_id=id, message_thread_id=thread, source_reply_delivery_mode=mode
        )

    # Context that may have to be fetched

    async def _hydrate(self, incoming: Incoming) -> Preflight:
        """The quote is needed now, to tell a reply to the bot. The rest can wait for a turn."""
        posted = incoming.posted
        if posted.reply_to:
            incoming.quote = await self._look_up(posted.reply_to, incoming)
            if incoming.quote is None and posted.fallback:  # Anybody can type any author there.
                incoming.quote = Excerpt(id=posted.reply_to, body=posted.fallback)
        return Preflight(
            media=self.loader(posted.media) or (),
            images=self.image_loader(posted.media),
            quote_media=self.loader(incoming.quote.media) if incoming.quote else None,
            thread=partial(self._thread, incoming) if posted.thread_id else None,
        )

    async def _look_up(self, id: str, incoming: Incoming) -> Excerpt | None:
        room = incoming.posted.event.room_id
        if (room, id) not in self.memory.messages and (room, id) not in self.memory.redacted:
            try:
                await self._remember(room, id)
            except Exception as error:  # A missing quote is no reason to lose the message.
                incoming.failures.append(("fetching an earlier message", error))
        if (room, id) in self.memory.redacted:  # A reply's fallback must not stand in for it.
            return Excerpt(id=id)
        known = self.memory.messages.get((room, id))
        return self._excerpt(known) if known else None

    async def _remember(self, room: str, id: str) -> None:
        """Fetch a message into memory, or learn that it was redacted."""
        raw = await self._fetch_event(room, id)
        if fetched := _read(raw, room):
            self.memory.keep(fetched)
        elif raw.get("content") == {}:
            self.memory.redact(room, id)

    async def _thread(self, incoming: Incoming) -> list[Excerpt]:
        """The root, then the latest replies that came before this message."""
        posted = incoming.posted
        room, root = posted.event.room_id, posted.thread_id or ""
        path = f"/_matrix/client/v1/rooms/{segment(room)}/relations/{segment(root)}/m.thread"
        response = check(await self.api.call(f"GET {path}?dir=b&limit={THREAD_LIMIT}", {}))
        earlier: list[Excerpt | None] = []
        for raw in reversed(response.get("chunk", [])[:THREAD_LIMIT]):
            if reply := _read(raw, room):
                if reply.event.event_id == posted.event.event_id:
                    break
                earlier.append(self._excerpt(reply))
        return list(filter(None, [await self._look_up(root, incoming), *earlier]))

    def _excerpt(self, posted: Posted) -> Excerpt:
        event = posted.event
        return Excerpt(
            id=event.event_id,
            sender=self._sender(event),
            body=posted.text,
            media=posted.media,
            timestamp=event.origin_server_ts,
        )


def _read(raw: Json, room: str) -> Posted | None:
    """A fetched message with its latest edit applied; None if it is anything else."""
    with suppress(ValueError):
        event = RoomEvent.read(raw)
        event = structs.replace(event, room_id=event.room_id or room)
        if event.type in MESSAGE_TYPES and event.sender and event.room_id == room:
            posted = Posted.of(event)
            bundled = (event.unsigned and event.unsigned.relations) or {}
            with suppress(ValueError, KeyError):  # Older servers bundle only an edit's id.
                posted = edited(posted, RoomEvent.read(bundled["m.replace"]))
            return posted
    return None
