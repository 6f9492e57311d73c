"""IRC lines, as facts. The sending half is in `outbound`."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import count
from secrets import token_hex
from typing import Any

from irctokens.line import Line

from channels_demo.irc.outbound import IrcOutbound
from channels_demo.irc.reading import read_message
from channels_demo.irc.wire import ACTION, HEARD_AS, NICK, Network, read_line, sender_id, sent_at
from channels_demo.toolkit.caches import shared_conversation, shared_sender
from channels_demo.toolkit.event_classes import LIFECYCLE, MESSAGE, NOTICE, REACTION, UNKNOWN
from channels_demo.toolkit.mistakes import checked_id
from channels_demo.toolkit.packaged import Api, own_echo
from kernel import (
    Admission,
    Conversation,
    Event,
    EventClass,
    Facts,
    Message,
    Peer,
    Preflight,
    ReplyPlan,
    Sender,
)
from kernel.facts import ReplyMode

CTCP = EventClass(kind="interaction", can_start_agent_turn=False)

_LIFECYCLE = re.compile(
    r"\d{3}|JOIN|PART|QUIT|KICK|NICK|MODE|TOPIC|INVITE|AWAY|ACCOUNT|CHGHOST|SETNAME|REDACT"
    r"|PING|PONG|CAP|AUTHENTICATE|BATCH|ERROR|TAGMSG"
)


@dataclass(slots=True)
class Said:
    """A PRIVMSG, read under the nick and the rules that held when it arrived."""

    sender: Sender
    conversation: Conversation
    reply: ReplyPlan
    message: Message
    heard_live: bool


class IrcAdapter(IrcOutbound):
    """`bot_id` is the nick that the bot asked for. Feed it every line: it learns from them.

    With `reply_mode` "reply" or "thread", an answer is tagged with the line that it answers.
    """

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode = "channel",
    ) -> None:
        bot_id = checked_id(bot_id, rf"{NICK.pattern}(?:[!@]\S+)?", "the bot's nick")
        super().__init__(api, bot_id, bot_name, account, reply_mode)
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
        if line.command == "REDACT" and len(line.params) >= 2:  # A target, then a msgid.
            room = self._room_of(line)
            sort = LIFECYCLE.replace(retracts=line.params[1])
            return Event(id=id, timestamp=sent_at(tags), conversation_id=room, raw=sort)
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

    def preflight(self, event: Event) -> Preflight | None:
        said: Said = event.raw
        if said.sender.is_self:
            return own_echo(said.sender, said.conversation)
        if said.heard_live or not self.network.is_playback(said.conversation.id, event.timestamp):
            return None
        drop = Admission.drop("backlog")
        return Preflight(admission=drop, sender=said.sender, conversation=said.conversation)

    def resolve(self, event: Event) -> Facts:
        said: Said = event.raw
        return Facts(
            sender=said.sender,
            conversation=said.conversation,
            reply=said.reply,
            message=said.message,
        )

    def _room_of(self, line: Line) -> str | None:
        """The conversation that a line is in: its channel, or the other person's nick."""
        target = line.params[0]
        if place := self.network.channel_of(target):
            return self.network.fold(place[1])
        if not line.source:
            return None
        nick = line.hostmask.nickname
        return self.network.fold(target if self.network.is_me(nick) else nick)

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
        if text.startswith("\x01") and not ACTION.match(text):
            return CTCP
        to_us = self.network.channel_of(target) or NICK.fullmatch(target)
        # Otherwise it is from a server, or from an operator to everybody on one ("$*.net").
        return MESSAGE if to_us and NICK.fullmatch(line.hostmask.nickname) else NOTICE

    def _read(self, line: Line, tags: dict[str, str]) -> Said:
        network, nick, (target, text) = self.network, line.hostmask.nickname, line.params
        is_self = network.is_me(nick)
        is_bot = is_self or "bot" in tags or "draft/bot" in tags
        sender = shared_sender(
            id=sender_id(line), name=nick, username=nick, is_bot=is_bot, is_self=is_self
        )
        if place := network.channel_of(target):
            status, name = place
            # "@#room" reaches the operators only, so it has its own session, history and answer.
            where = shared_conversation(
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
        return Said(sender, where, reply, read_message(network, nick, text), HEARD_AS in tags)
