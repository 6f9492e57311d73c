"""Slack's events, as facts. The sending half is in `outbound`."""

from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from channels_demo.slack.outbound import SlackOutbound
from channels_demo.slack.reading import MENTION, Reader, recognise, sort_message
from channels_demo.slack.wire import Page, Posted, Profile, SlashCommand, Stored
from channels_demo.toolkit.caches import shared
from channels_demo.toolkit.event_classes import COMMAND, MESSAGE
from channels_demo.toolkit.mistakes import checked_id
from channels_demo.toolkit.packaged import Api, Download, Json, own_echo
from kernel import (
    Conversation,
    Event,
    Excerpt,
    Facts,
    Message,
    Peer,
    Preflight,
    ReplyPlan,
    Sender,
    Supplemental,
)
from kernel.access import ImplicitMention
from kernel.adapter import HistoryOptions
from kernel.facts import ReplyMode

MAX_THREAD_REPLIES = 50
MAX_THREAD_PAGES = 5
MAX_LOOKUPS = 10  # Names asked for on account of one message.


class SlackAdapter(SlackOutbound):
    """`bot_id` is the bot's user id (U...), as `auth.test` gives it.

    `reply_mode` is how to answer a top-level message; by default in a thread, except in DMs. With
    `look_up_names`, names that events leave out come from `users.info`. `download` returns a copy
    of a `Media` with its `path` set.
    """

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode | None = None,
        look_up_names: bool = False,
        download: Download | None = None,
    ) -> None:
        bot_id = checked_id(bot_id, r"[A-Z][\w-]*", "the bot's user id (U...), from auth.test")
        super().__init__(api, bot_id, bot_name, account, reply_mode, download)
        self.look_up_names = look_up_names
        self.reader = Reader(self.bot_id, self.bot_name)

    def ingest(self, raw: bytes | str | Json) -> Event | None:
        return recognise(raw, self.reader)

    def preflight(self, event: Event) -> Preflight | None:
        parsed = event.raw
        message = parsed.body
        if parsed.sort is COMMAND:  # It neither reads nor joins the room's history.
            return Preflight(history=HistoryOptions(key=_aside(message), limit=0))
        if self.reader.is_self(message):
            sender = self.reader.sender(message)
            where = _conversation(message.channel, parsed.team, sender.id, message.thread)
            return own_echo(sender, where)
        if not (message.thread_ts or self.download):
            return None
        media = message.media(event.id) if self.download else ()
        shares = self.download and self.reader.shares(message)
        quoted = shares.quote.media if shares and shares.quote else ()
        if not (media or quoted or message.thread):
            return None
        return Preflight(
            media=self.loader(media) or (),
            images=self.image_loader(media),
            quote_media=self.loader(quoted),
            thread=partial(self._load_thread, message) if message.thread else None,
        )

    def resolve(self, event: Event) -> Facts | Awaitable[Facts]:
        if event.raw.sort is COMMAND:
            return _command_facts(event, event.raw.body, self.reply_mode)
        return self._facts_with_names(event) if self.look_up_names else self._facts(event)

    def _facts(self, event: Event) -> Facts:
        # Nothing here may depend on the event's type or channel_type: the twins differ in those.
        parsed, source = event.raw, event.raw_text
        message: Posted = parsed.body
        sender, thread = self.reader.sender(message), message.thread
        where = _conversation(message.channel, parsed.team, sender.id, thread)
        shares = self.reader.shares(message) if message.attachments else None
        if "<@" in source or thread or shares:
            said = self._addressed(event, message, shares)
        else:
            said = Message(raw_body=source, body_for_agent=event.text_for_agent)
        return Facts(
            sender=sender,
            conversation=where,
            reply=self._plan(message, where, sender),
            message=said,
            media=message.media(event.id),
            supplemental=shares,
        )

    def _addressed(self, event: Event, message: Posted, shares: Supplemental | None) -> Message:
        """A message that names somebody, or follows another."""
        named = MENTION.findall(event.raw_text)
        ours = named.count(self.bot_id)
        implicit: tuple[ImplicitMention, ...] = ()
        if message.parent_user_id == self.bot_id and message.thread:
            implicit += ("reply_to_bot",)
        if shares and shares.quote and shares.quote.sender and shares.quote.sender.is_self:
            implicit += ("quoted_bot",)
        return Message(
            raw_body=event.raw_text,
            body_for_agent=event.text_for_agent,
            mentioned=ours > 0,
            mentions_others=len(named) > ours,
            implicit_mentions=implicit,
        )

    def _plan(self, message: Posted, where: Conversation, sender: Sender) -> ReplyPlan:
        mode, in_dm = self.reply_mode, where.kind == "direct"
        if mode == "none" or (mode == "direct" and not in_dm):
            target = sender.id if mode == "direct" else None
            return ReplyPlan(to=where.id, reply_target=target, source_reply_delivery_mode=mode)
        root = where.thread_id or (None if in_dm or mode == "channel" else message.ts)
        return ReplyPlan(to=where.id, message_thread_id=root)

    async def _facts_with_names(self, event: Event) -> Facts:
        message: Posted = event.raw.body
        author = None if message.user_profile else message.user
        ids = dict.fromkeys([author, *MENTION.findall(event.raw_text)])
        unknown = [id for id in ids if id and id != self.bot_id and id not in self.reader.names]
        for id in unknown[:MAX_LOOKUPS]:
            with suppress(Exception):  # A name is not worth a message. The next one tries again.
                response = await self.api.call("users.info", {"user": id})
                if response.get("ok"):
                    user = response["user"]
                    self.reader.names.put(id, Profile.read(user["profile"]).shown or user["name"])
                elif response.get("error") in ("user_not_found", "missing_scope"):
                    self.reader.names.put(id, id)
        return self._facts(event.replace(text_for_agent=self.reader.text(event.raw_text)))

    async def _load_thread(self, current: Posted) -> list[Excerpt]:
        """The starter and the latest replies before this one. Slack lists the oldest first."""
        query = {"channel": current.channel, "ts": current.thread, "latest": current.ts}
        starter: list[Excerpt] = []
        replies: deque[Excerpt] = deque(maxlen=MAX_THREAD_REPLIES)
        more: Json = {"limit": 200}
        for _ in range(MAX_THREAD_PAGES):
            try:
                page = Page.read(await self._call("conversations.replies", query | more))
            except Exception:
                if starter or replies:
                    break
                raise  # The kernel shows it as a warning, and the turn goes on.
            for raw in page.messages:
                with suppress(ValueError):
                    message = Stored.read(raw)
                    is_talk = sort_message(message) is MESSAGE
                    if is_talk and float(message.ts) < float(current.ts):
                        excerpt = self.reader.excerpt(current.channel, message, raw)
                        if message.ts == current.thread:  # Every page starts with it.
                            starter = [excerpt]
                        else:
                            replies.append(excerpt)
            if not (cursor := page.response_metadata.next_cursor):
                break
            more["cursor"] = cursor
        return [*starter, *replies]


def _conversation(channel: str, team: str | None, user: str, thread: str | None) -> Conversation:
    """The id's first letter gives the kind, because app_mention has no channel_type."""
    return _place(channel, team, user if channel[0] == "D" else None, thread)


@shared
def _place(channel: str, team: str | None, partner: str | None, thread: str | None) -> Conversation:
    return Conversation(
        kind="direct" if partner else "group" if channel[0] == "G" else "channel",
        id=channel,
        space_id=team,
        thread_id=thread,
        route_peer=Peer(kind="direct", id=partner) if partner else None,
    )


def _aside(slash: SlashCommand) -> str:
    """Names one person's private exchange with the bot in one room."""
    return f"{slash.channel_id}/{slash.user_id}"


def _command_facts(event: Event, slash: SlashCommand, mode: ReplyMode | None) -> Facts:
    """The room never sees a slash command, and the bot may not be in it: the answer is a DM."""
    mode = "none" if mode == "none" else "direct"
    where = _conversation(slash.channel_id, slash.team_id, slash.user_id, None)
    if where.kind != "direct":  # The room's policy and bindings hold, but not its session.
        where = where.replace(route_peer=Peer(kind=where.kind, id=_aside(slash)))
    return Facts(
        sender=Sender(id=slash.user_id, username=slash.user_name),
        conversation=where,
        reply=ReplyPlan(to=slash.user_id, source_reply_delivery_mode=mode),
        message=Message(raw_body=event.raw_text, implicit_mentions=("native",)),
    )
