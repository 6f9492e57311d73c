"""The IRC adapter: from a line to facts, and from a reply to one PRIVMSG per line.

`api.call(command, {"params": [...], "tags": {...}})` writes one line. It returns the server's
answer to it as `{"command", "params", "tags"}`, or `{}`: a plain server says nothing on success.
"""

from functools import partial
from itertools import count
from secrets import token_hex

from irctokens.line import Line

from channels_demo.irc import markup, wire
from channels_demo.toolkit.api import Api, Json, checked_id, checked_mode
from channels_demo.toolkit.caches import shared_conversation, shared_sender
from channels_demo.toolkit.events import MESSAGE, Pastes, own_echo
from channels_demo.toolkit.mentions import split_mentions, without_address
from channels_demo.toolkit.outbound import Outbound
from kernel import (
    Admission,
    Conversation,
    Delivered,
    DeliveryInfo,
    Event,
    EventClass,
    Facts,
    Message,
    Payload,
    Peer,
    Preflight,
    RefusedError,
    ReplyPlan,
    Sender,
    Styled,
)
from kernel.facts import ReplyMode

PASTE_WAIT = 2.5  # Against flood limits, some clients send a line only every two seconds.


class IrcAdapter:
    """`bot_id` is the nick that the bot asked for. Feed it every line: it learns from them.

    With `reply_mode` "reply" or "thread", an answer is tagged with the line that it answers.
    """

    channel = "irc"
    durable = True

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode = "channel",
    ) -> None:
        self.api = api
        self.bot_id = checked_id(bot_id, rf"{wire.NICK.pattern}(?:[!@]\S+)?", "the bot's nick")
        self.bot_name = bot_name
        self.account = account
        self.reply_mode = checked_mode(reply_mode)
        self.network = wire.Network(self.bot_id)
        self.outbound = Outbound(
            split=self.split,
            post=self.send,
            shown=lambda piece: markup.strip_codes(piece.text),
        )
        self.pacer = self.outbound.pacer
        self._pastes = Pastes(part=330, whole=345)  # The most careful clients cut at 350 bytes.
        # A store outlives the process, so a bare count would make new lines look like old ones.
        # A simulator names its connections itself, to be the same on every run.
        self._connection = getattr(api, "name_connection", partial(token_hex, 8))()
        self._lines = count(1)

    def ingest(self, raw: object) -> Event | None:
        line = wire.read_line(raw) if isinstance(raw, bytes | bytearray | str) else None
        if line is None:
            return None
        self.network.learn(line)
        tags = line.tags or {}
        # Without a msgid nothing is a repeat: people do say "ok" twice.
        id = tags.get("msgid") or f"{self._connection}-{next(self._lines)}"
        time = wire.sent_at(tags)
        sort = wire.sort(line, self.network)
        if sort is not MESSAGE:
            room = self.where(line).id if sort.retracts else None
            return Event(id=id, timestamp=time, conversation_id=room, raw=sort)
        where = self.where(line)
        is_backlog = self.network.is_playback(where.id, time) and wire.HEARD_AS not in tags
        # A later line can change the bot's nick or the server's rules, so the facts are read now.
        facts = Facts(
            sender=self.who(line),
            conversation=where,
            reply=self.plan(line, where),
            message=self.what(line),
            admission=Admission.drop("backlog") if is_backlog else None,
        )
        return Event(
            id=id,
            timestamp=time,
            raw_text=line.params[-1],
            text_for_agent=facts.message.text,
            conversation_id=where.id,
            raw=facts,
        )

    def classify(self, event: Event) -> EventClass:
        return event.raw if isinstance(event.raw, EventClass) else MESSAGE

    def resolve(self, event: Event) -> Facts:
        facts: Facts = event.raw
        return facts

    def who(self, line: Line) -> Sender:
        nick = line.hostmask.nickname
        is_self = self.network.is_me(nick)
        is_bot = is_self or wire.is_from_bot(line)
        return shared_sender(
            id=wire.sender_id(line), name=nick, username=nick, is_bot=is_bot, is_self=is_self
        )

    def where(self, line: Line) -> Conversation:
        network = self.network
        target = line.params[0]
        if place := network.channel_of(target):
            status, name = place
            # "@#room" reaches the operators only, so it has its own session, history and answer.
            return shared_conversation(
                kind="channel",
                id=network.fold(name),
                label=name,
                thread_id=status or None,
                is_topic=bool(status),
            )
        nick = line.hostmask.nickname
        # The session follows the person, not whoever holds the nick today.
        person = Peer(kind="direct", id=wire.sender_id(line))
        id = network.fold(target if network.is_me(nick) else nick)
        return Conversation(kind="direct", id=id, route_peer=person)

    def plan(self, line: Line, where: Conversation) -> ReplyPlan:
        is_private = self.reply_mode == "direct"
        return ReplyPlan(
            to=(where.thread_id or "") + where.id,
            reply_target=self.network.fold(line.hostmask.nickname) if is_private else None,
            reply_to_id=(line.tags or {}).get("msgid"),
            source_reply_delivery_mode=self.reply_mode,
        )

    def what(self, line: Line) -> Message:
        raw = line.params[-1]
        action = wire.ACTION.match(raw)
        text = markup.as_read(raw[action.end() :] if action else raw)
        parts = split_mentions(self.network.mention(), text)
        mentioned = len(parts) > 1
        cleaned = without_address(parts, bare=parts[1][0] != "@") if mentioned else text
        return Message(
            raw_body=text,
            body_for_agent=f"* {line.hostmask.nickname} {cleaned}".rstrip() if action else cleaned,
            command_body="" if action else cleaned,
            mentioned=mentioned,
            mentions_others=wire.ADDRESS.match(cleaned) is not None,
        )

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        return await self.outbound.deliver(payload, info)

    def split(self, text: Styled, info: DeliveryInfo) -> list[Styled]:
        """Unlike elsewhere, how much fits in a message depends on where it goes."""
        room = self.network.room_for_text(self.place(info))
        if room < 32:
            raise RefusedError("the target's name leaves no room for text in an IRC line")
        return [Styled(line) for line in markup.to_lines(text, room)]

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        body: Json = {"params": [self.place(info), piece.text]}
        plan = info.reply
        if plan.mode in ("reply", "thread") and plan.reply_to_id and self._takes_tags(info):
            # A server or a client may know only one of the tag's two names.
            body["tags"] = {"+reply": plan.reply_to_id, "+draft/reply": plan.reply_to_id}
        return (await self._call("PRIVMSG", body)).get("msgid")

    def place(self, info: DeliveryInfo) -> str:
        target = info.reply.target
        if info.reply.mode == "direct" and self.network.channel_of(target):
            target = info.context.sender.username or ""
        if not wire.ONE_TARGET.fullmatch(target):
            raise RefusedError(f"{target!r} is not one IRC nick or channel")
        return target

    # The optional hooks, and the calls behind them.

    def preflight(self, event: Event) -> Preflight | None:
        facts: Facts = event.raw
        who = facts.sender
        where = facts.conversation
        if who.is_self:
            return own_echo(who, where)
        if facts.admission:
            return Preflight(admission=facts.admission, sender=who, conversation=where)
        if self._pastes.may_be_part((where.id, who.id), len(event.raw_text.encode())):
            return Preflight(debounce_key="text", debounce=PASTE_WAIT)
        return None

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        if self._takes_tags(info):
            tags = {"+typing": "active" if on else "done"}
            await self._call("TAGMSG", {"params": [self.place(info)], "tags": tags})

    def _takes_tags(self, info: DeliveryInfo) -> bool:
        if (capabilities := self.network.capabilities) is None:
            return info.reply.reply_to_id is not None  # A msgid comes only with message-tags.
        return "message-tags" in capabilities

    async def _call(self, command: str, body: Json) -> dict[str, str]:
        return wire.tags_of(command, await self.api.call(command, body))
