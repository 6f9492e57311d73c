"""IRC lines in, one PRIVMSG per line out.

`api.call(command, {"params": [...], "tags": {...}})` writes one line. It returns the server's
answer to it as `{"command", "params", "tags"}`, or `{}`: a plain server says nothing on success.
"""

import re
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count
from secrets import token_hex
from typing import Any

from irctokens.line import Line

from channels_demo.irc.markup import strip_codes, to_lines
from channels_demo.irc.wire import ADDRESS, MAX_LINE, NICK, Network, read_line, sender_id, sent_at
from channels_demo.toolkit.markdown import parse_markdown
from channels_demo.toolkit.packaged import Api, Json, PackagedAdapter
from kernel import (
    Admission,
    Conversation,
    Delivered,
    DeliveryInfo,
    Event,
    EventClass,
    Facts,
    Message,
    NotDispatchedError,
    Part,
    Payload,
    Peer,
    Preflight,
    RateLimitedError,
    ReplyPlan,
    Sender,
    Styled,
    utf8_bytes,
)
from kernel.facts import ReplyMode

MESSAGE = EventClass(kind="message", can_start_agent_turn=True)
NOTICE = EventClass(kind="message", can_start_agent_turn=False, reason="notice")
CTCP = EventClass(kind="interaction", can_start_agent_turn=False)
REACTION = EventClass(kind="reaction", can_start_agent_turn=False)
LIFECYCLE = EventClass(kind="lifecycle", can_start_agent_turn=False)
UNKNOWN = EventClass(kind="unknown", can_start_agent_turn=False)

_LIFECYCLE = re.compile(
    r"\d{3}|JOIN|PART|QUIT|KICK|NICK|MODE|TOPIC|INVITE|AWAY|ACCOUNT|CHGHOST|SETNAME|REDACT"
    r"|PING|PONG|CAP|AUTHENTICATE|BATCH|ERROR|TAGMSG"
)
_ACTION = re.compile(r"\x01ACTION(?: |\x01|$)", re.IGNORECASE)
_ONE_TARGET = re.compile(r"[^\x00\r\n ,:][^\x00\r\n ,]*")
_TRY_AGAIN = ("263", "439", "707")
_DEFAULT_WAIT = 30  # Those numerics give no time in a form that programs can read.

_sender = lru_cache(4096)(Sender)  # Facts are frozen, so events can share them.
_conversation = lru_cache(4096)(Conversation)


@dataclass(slots=True)
class Said:
    """A PRIVMSG, read under the nick and the rules that held when it arrived."""

    sender: Sender
    conversation: Conversation
    reply: ReplyPlan
    message: Message


class IrcAdapter(PackagedAdapter):
    """`bot_id` is the nick that the bot asked for. Feed it every line: it learns from them.

    With `reply_mode` "reply" or "thread", an answer is tagged with the line that it answers.
    """

    channel = "irc"
    limit = MAX_LINE

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode = "channel",
    ) -> None:
        super().__init__(api, bot_id=bot_id, bot_name=bot_name, account=account)
        ReplyPlan(to="anyone", source_reply_delivery_mode=reply_mode)  # Refuses a wrong mode now.
        self.reply_mode = reply_mode
        self.network = Network(self.bot_id)
        # A store outlives the process, so a bare count would make new lines look like old ones.
        # A simulator names its connections itself, to be the same on every run.
        self._connection = getattr(api, "name_connection", partial(token_hex, 8))()
        self._lines = count(1)

    def ingest(self, raw: Any) -> Event | None:
        line = read_line(raw) if isinstance(raw, bytes | bytearray | str) else None
        if line is None:
            return None
        self.network.learn(line)
        tags = line.tags or {}
        # Without a msgid nothing is a repeat: people do say "ok" twice.
        id = tags.get("msgid") or f"{self._connection}-{next(self._lines)}"
        if (sort := self._sort(line)) is not MESSAGE:
            return Event(id=id, timestamp=sent_at(tags), raw=sort)
        said = self._read(line, tags)
        return Event(
            id=id,
            timestamp=sent_at(tags),
            raw_text=line.params[-1],
            text_for_agent=said.message.body_for_agent,
            text_for_commands=said.message.command_body,
            conversation_id=said.conversation.id,
            raw=said,
        )

    def classify(self, event: Event) -> EventClass:
        return event.raw if isinstance(event.raw, EventClass) else MESSAGE

    def preflight(self, event: Event) -> Preflight | None:
        said: Said = event.raw
        joined_at = self.network.joined_at.get(said.conversation.id, 0)
        # Some servers replay a channel's last lines to whoever joins, old commands included.
        is_old = event.timestamp is not None and event.timestamp < joined_at
        if not (said.sender.is_self or is_old):
            return None
        drop = Admission.drop("self" if said.sender.is_self else "backlog")
        return Preflight(admission=drop, sender=said.sender, conversation=said.conversation)

    def resolve(self, event: Event) -> Facts:
        said: Said = event.raw
        return Facts(
            sender=said.sender,
            conversation=said.conversation,
            reply=said.reply,
            message=said.message,
        )

    def _sort(self, line: Line) -> EventClass:
        if line.command != "PRIVMSG":
            if line.command in ("NOTICE", "WALLOPS"):
                return NOTICE
            if line.command == "TAGMSG" and {"+react", "+draft/react"} & set(line.tags or ()):
                return REACTION
            return LIFECYCLE if _LIFECYCLE.fullmatch(line.command) else UNKNOWN
        if not line.source or len(line.params) != 2:
            raise ValueError("a PRIVMSG needs a source, a target and a text")
        target, text = line.params
        if text.startswith("\x01") and not _ACTION.match(text):
            return CTCP
        to_us = self.network.channel_of(target) or NICK.fullmatch(target)
        # Otherwise it is from a server, or from an operator to everybody on one ("$*.net").
        return MESSAGE if to_us and NICK.fullmatch(line.hostmask.nickname) else NOTICE

    def _read(self, line: Line, tags: dict[str, str]) -> Said:
        network, nick, (target, text) = self.network, line.hostmask.nickname, line.params
        is_self = network.is_me(nick)
        is_bot = is_self or "bot" in tags or "draft/bot" in tags
        sender = _sender(
            id=sender_id(line), name=nick, username=nick, is_bot=is_bot, is_self=is_self
        )
        if place := network.channel_of(target):
            status, name = place
            # "@#room" reaches the operators only, so it has its own session, history and answer.
            where = _conversation(
                kind="channel",
                id=network.fold(name),
                label=name,
                thread_id=status or None,
                is_topic=bool(status),
            )
            to = status + where.id
        else:
            to = network.fold(target if is_self else nick)
            # The session follows the person, not whoever holds the nick today.
            where = Conversation(kind="direct", id=to, route_peer=Peer(kind="direct", id=sender.id))
        reply = ReplyPlan(
            to=to,
            reply_target=network.fold(nick) if self.reply_mode == "direct" else None,
            reply_to_id=tags.get("msgid"),
            source_reply_delivery_mode=self.reply_mode,
        )
        return Said(sender, where, reply, self._message(nick, text))

    def _message(self, nick: str, raw: str) -> Message:
        action = _ACTION.match(raw)
        text = strip_codes(raw[action.end() :] if action else raw).strip()
        cleaned, mentions = self.network.mention().subn(_unless_possessive, text)
        cleaned = cleaned.strip()
        return Message(
            raw_body=text,
            body_for_agent=f"* {nick} {cleaned}".rstrip() if action else cleaned,
            command_body="" if action else cleaned,
            mentioned=mentions > 0,
            mentions_others=ADDRESS.match(cleaned) is not None,
        )

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        """Unlike elsewhere, how much fits in a message depends on where it goes."""
        if not all(media.url for media in payload.media):
            raise NotDispatchedError("irc cannot upload files; give the media a url")
        room = self.network.room_for_text(self._target(info))
        if room < 32:
            raise NotDispatchedError("the target's name leaves no room for text in an IRC line")
        texts = [parse_markdown(payload.text), *(Styled(m.url or "") for m in payload.media)]
        parts = [
            Part(strip_codes(line), partial(self.post, Styled(line), info, info.key))
            for text in texts
            for line in to_lines(text, room)
        ]
        return await self.pacer.send(parts, info)

    def size(self, piece: Styled) -> int:
        return utf8_bytes(piece)

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        body: Json = {"params": [self._target(info), piece.text]}
        plan = info.reply
        if plan.mode in ("reply", "thread") and plan.reply_to_id and self._takes_tags(info):
            body["tags"] = {"+draft/reply": plan.reply_to_id}
        id: str | None = ((await self._call("PRIVMSG", body)).get("tags") or {}).get("msgid")
        return id

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        if self._takes_tags(info):
            tags = {"+typing": "active" if on else "done"}
            await self._call("TAGMSG", {"params": [self._target(info)], "tags": tags})

    def _takes_tags(self, info: DeliveryInfo) -> bool:
        if (capabilities := self.network.capabilities) is None:
            return info.reply.reply_to_id is not None  # A msgid comes only with message-tags.
        return "message-tags" in capabilities

    def _target(self, info: DeliveryInfo) -> str:
        target = info.reply.target
        if info.reply.mode == "direct" and self.network.channel_of(target):
            target = info.context.sender.username or ""
        if not _ONE_TARGET.fullmatch(target):
            raise NotDispatchedError(f"{target!r} is not one IRC nick or channel")
        return target

    async def _call(self, command: str, body: Json) -> Json:
        response = await self.api.call(command, body)
        answer = str(response.get("command", ""))
        if answer in _TRY_AGAIN:
            raise RateLimitedError(float(response.get("retry_after", _DEFAULT_WAIT)))
        if answer == "FAIL" or answer.startswith(("4", "5", "716", "9")):
            reason = (response.get("params") or [""])[-1]
            raise NotDispatchedError(f"{command} was refused: {answer} {reason}")
        if answer == "ERROR":
            raise ConnectionError("the server closed the connection")
        return response


def _unless_possessive(mention: re.Match[str]) -> str:
    """In "the bot's idea" the nick is part of the sentence."""
    is_possessive = mention.string.startswith(("'s", "’s"), mention.end())
    return mention[0] if is_possessive else ""
