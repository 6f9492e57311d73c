"""Telegram updates, as facts. The sending half is in `outbound`."""

import asyncio
import fnmatch
from dataclasses import dataclass, field

from pydantic import ValidationError

from channels_demo.telegram import wire
from channels_demo.telegram.outbound import TelegramOutbound
from channels_demo.telegram.reading import Body, Reading, TelegramState, body_of, read
from channels_demo.toolkit.caches import shared_conversation, shared_sender
from channels_demo.toolkit.mistakes import Failures, checked_id, warn_of_failures
from channels_demo.toolkit.packaged import Api, Download, Json, own_echo
from channels_demo.toolkit.sorts import EDIT, INTERACTION, LIFECYCLE, MESSAGE, REACTION, UNKNOWN
from kernel import (
    Conversation,
    Event,
    EventClass,
    Excerpt,
    Facts,
    Media,
    Message,
    Preflight,
    ReplyPlan,
    Result,
    Sender,
    Supplemental,
)
from kernel.calls import MaybeAsync
from kernel.facts import ConversationKind, ReplyMode

# These come from chats that are not the bot's own. An ordinary answer would go to another chat
# with the same id, or speak in somebody else's name.
BUSINESS = EDIT.replace(reason="business_message")
GUEST = EDIT.replace(reason="guest_message")
CHANNEL_INBOX = EDIT.replace(reason="channel_direct_message")

_UPDATES_WITH_MESSAGE = {
    "channel_post": MESSAGE,
    "edited_message": EDIT,
    "edited_channel_post": EDIT,
    "edited_business_message": EDIT,
    "business_message": BUSINESS,
    "guest_message": GUEST,
}
# For every other update, and for a message with nothing to read, a field's name tells its sort.
_SORTS = {
    REACTION: "message_reaction*",
    INTERACTION: "*_query *_shared chosen_inline_result poll_answer web_app_data passport_data",
    LIFECYCLE: """*chat_* *forum_topic_* *_changed boost_added giveaway_* *gift* *_payment poll
        poll_option_* checklist_tasks_* suggested_post_* managed_bot* business_connection deleted_*
        purchased_* subscription pinned_message connected_website write_access_* proximity_*""",
}
_KINDS: dict[str, ConversationKind] = {"private": "direct", "channel": "channel"}


@dataclass(slots=True)
class Incoming:
    """A message that can start a turn. It is the `raw` of its event."""

    message: wire.Message
    reading: Reading
    media: tuple[Media, ...]
    supplemental: Supplemental | None
    unread: Body | None = None  # It has an @name, and the bot does not know its own yet.
    failures: Failures = field(default_factory=list)


class TelegramAdapter(TelegramOutbound):
    """`bot_name` is the bot's username; without it, getMe is asked. A raw event is one Update.

    `reply_mode` is how to answer; by default with a quote in groups and without one in DMs.
    `album_wait` is the seconds to wait for an album's next file. `download` gives a file its
    `path`, and is called only for messages that are answered or kept. `link_previews` lets
    Telegram fetch the addresses that an agent writes.
    """

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str | int,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode | None = None,
        album_wait: float = 1.0,
        download: Download | None = None,
        link_previews: bool = False,
    ) -> None:
        bot_id = checked_id(bot_id, r"[0-9]+", "the number before the colon in the bot's token")
        super().__init__(api, bot_id, bot_name, account, reply_mode, download)
        self.album_wait, self.link_previews = album_wait, link_previews
        self.state = TelegramState()
        self._asking, self._asked = asyncio.Lock(), False

    def ingest(self, raw: bytes | str | Json) -> Event:
        try:
            update = wire.Update.read(raw)
        except ValidationError:
            if isinstance(raw, list) or isinstance(wire.Batch.read(raw).result, list):
                raise ValueError("a whole getUpdates response; run each update in it") from None
            raise
        message, sort = update.message, MESSAGE
        if message is None:
            fields = {name: value for name, value in (update.model_extra or {}).items() if value}
            name = next((name for name in fields if name in _UPDATES_WITH_MESSAGE), None)
            if name is None:
                return Event(id=f"update:{update.update_id}", raw=_sort_by_name(*fields))
            message, sort = wire.Message.model_validate(fields[name]), _UPDATES_WITH_MESSAGE[name]

        # Not the update's id, which starts again at random after a quiet week.
        id = f"{message.chat.id}:{message.message_id}"
        body, when = body_of(message, id), message.date * 1000
        if sort is MESSAGE:
            sort = self._sort(message, body)
        chat = self._chat_id(message.chat)
        if sort is not MESSAGE:
            id = f"{id}:{sort.reason or sort.kind}:{update.update_id}"
            return Event(id=id, timestamp=when, raw_text=body.text, conversation_id=chat, raw=sort)

        unread = None
        if message.forward_origin:  # Somebody else's words: they neither call nor command the bot.
            reading = Reading(read(body).text, may_be_command=False)
        else:
            reading = read(body, self.bot_id, self.bot_name)
            unread = body if reading.mentions_others and not self.bot_name else None
        return Event(
            id=id,
            timestamp=when,
            raw_text=body.text,
            text_for_agent=reading.text,
            text_for_commands=reading.command,
            conversation_id=chat,
            raw=Incoming(message, reading, body.media, self._supplemental(message), unread),
        )

    def preflight(self, event: Event) -> MaybeAsync[Preflight | None]:
        return self._early_with_name(event) if event.raw.unread else self._early(event)

    def _early(self, event: Event) -> Preflight | None:
        message, media, extra = event.raw.message, event.raw.media, event.raw.supplemental
        if self._is_ours(message):
            return own_echo(self._author(message), self._conversation(message))
        if not (media or extra):
            return None
        return Preflight(
            media=self.loader(media) or (),
            quote_media=self.loader(extra.quote.media) if extra and extra.quote else None,
            # An album is one update per file, and nothing marks the last.
            debounce_key=message.media_group_id,
            debounce=self.album_wait if message.media_group_id else None,
        )

    async def _early_with_name(self, event: Event) -> Preflight | None:
        incoming = event.raw
        async with self._asking:
            try:
                if not (self.bot_name or self._asked):
                    self.bot_name, self._asked = await self._username(), True
            except Exception as error:  # The message goes on, and the next one asks again.
                incoming.failures.append(("asking getMe for bot_name", error))
        incoming.reading = read(incoming.unread, self.bot_id, self.bot_name)
        return self._early(event)

    async def _username(self) -> str | None:
        me = wire.Response.read(await self.api.call("getMe", {}))
        if not me.ok:
            raise ConnectionError(f"{me.error_code} {me.description}")
        name = me.result.get("username") if isinstance(me.result, dict) else None
        return name if isinstance(name, str) else None

    def resolve(self, event: Event) -> Facts:
        incoming: Incoming = event.raw
        message, reading = incoming.message, incoming.reading
        chat, sender, replied = message.chat, self._author(message), _replied_to(message)
        where = self._conversation(message)
        # "/warn@otherbot" in reply to us is about our message, and not for us.
        for_other = not reading.may_be_command and reading.text.startswith("/")
        to_bot = replied and self._is_ours(replied) and not (message.forward_origin or for_other)
        return Facts(
            sender=sender,
            conversation=where,
            reply=self._plan(message, where, sender),
            message=Message(
                raw_body=event.raw_text,
                body_for_agent=reading.text,
                command_body=reading.command,
                mentioned=reading.mentioned,
                mentions_others=reading.mentions_others,
                implicit_mentions=("reply_to_bot",) if to_bot else (),
            ),
            media=incoming.media,
            supplemental=incoming.supplemental,
            channel_context=_forum_details(message) if chat.is_forum else None,
        )

    def finalize(self, result: Result) -> None:
        warn_of_failures(result)

    def _sort(self, message: wire.Message, body: Body) -> EventClass:
        chat = message.chat
        if chat.is_direct_messages:
            return CHANNEL_INBOX
        if not message.message_id:  # Only scheduled. It comes again when it is sent.
            return LIFECYCLE
        if body.text or body.media:
            return MESSAGE
        if message.migrate_to_chat_id and chat.type == "group":
            self.state.note_migration(chat.id, message.migrate_to_chat_id)
        if message.migrate_from_chat_id and chat.type == "supergroup":
            self.state.note_migration(message.migrate_from_chat_id, chat.id)
        return _sort_by_name(*message.model_fields_set)

    def _conversation(self, message: wire.Message) -> Conversation:
        chat = message.chat
        # A reply in General has a thread id too, but is in no topic.
        topic = message.message_thread_id if message.is_topic_message else None
        id, native = self._chat_id(chat), str(chat.id)
        return shared_conversation(
            kind=_KINDS.get(chat.type, "group"),
            id=id,
            label=chat.title,
            thread_id=topic,
            is_topic=topic is not None,
            native_channel_id=None if native == id else native,
        )

    def _chat_id(self, chat: wire.Chat) -> str:
        """A group keeps its first id, and with it its policy, session and history."""
        id = str(chat.id)
        return self.state.old_ids.get(id, id)

    def _plan(self, message: wire.Message, where: Conversation, sender: Sender) -> ReplyPlan:
        mode = self.reply_mode
        quotes = mode == "reply" or (mode is None and where.kind != "direct")
        if mode == "direct" and where.kind != "direct":
            return ReplyPlan(to=where.id, reply_target=sender.id, source_reply_delivery_mode=mode)
        return ReplyPlan(
            to=where.id,
            native_channel_id=where.native_channel_id,
            reply_to_id=str(message.message_id) if quotes else None,
            message_thread_id=None if mode == "channel" else where.thread_id,
            source_reply_delivery_mode=mode,
        )

    def _is_ours(self, message: wire.Message) -> bool:
        return message.user is not None and str(message.user.id) == self.bot_id

    def _author(self, message: wire.Message) -> Sender:
        # Beside a `sender_chat`, `from` is a stand-in bot that every anonymous admin shares.
        return self._person(message.sender_chat or message.user or message.chat)

    def _person(self, who: wire.User | wire.Chat) -> Sender:
        id = str(who.id)
        if isinstance(who, wire.Chat):
            return shared_sender(id=id, name=who.title, username=who.username)
        return shared_sender(
            id=id,
            name=f"{who.first_name} {who.last_name}".strip() or None,
            username=who.username,
            is_bot=who.is_bot,
            is_self=id == self.bot_id,
        )

    def _origin(self, origin: wire.Origin) -> Sender:
        if who := origin.sender_user or origin.sender_chat or origin.chat:
            return self._person(who)
        return Sender(id="hidden", name=origin.sender_user_name)  # They keep their account private.

    def _supplemental(self, message: wire.Message) -> Supplemental | None:
        quote, forwarded = self._quote(message), None
        if origin := message.forward_origin:
            # An album's files can differ by a second, and merge only if their context is equal.
            when = None if message.media_group_id else origin.date * 1000
            forwarded = Excerpt(sender=self._origin(origin), timestamp=when)
        return Supplemental(quote=quote, forwarded=forwarded) if quote or forwarded else None

    def _quote(self, message: wire.Message) -> Excerpt | None:
        source: wire.Message | wire.ExternalReply
        if external := message.external_reply:  # In another chat or topic.
            source, author, date = external, self._origin(external.origin), external.origin.date
        elif replied := _replied_to(message):
            origin = replied.forward_origin  # The words are not the forwarder's.
            author = self._origin(origin) if origin else self._author(replied)
            source, date = replied, replied.date
        else:
            return None
        id = f"{source.chat.id}:{source.message_id}" if source.chat and source.message_id else None
        body = body_of(source, id)
        text = read(body_of(message.quote, id) if message.quote else body).text
        if not (text or body.media):
            return None
        return Excerpt(id=id, sender=author, body=text, media=body.media, timestamp=date * 1000)


def _replied_to(message: wire.Message) -> wire.Message | None:
    """In a topic, a message that answers nothing "replies" to the notice of its creation."""
    replied = message.reply_to_message
    return replied if replied and not replied.forum_topic_created else None


def _forum_details(message: wire.Message) -> Json:
    topic = message.reply_to_message and message.reply_to_message.forum_topic_created
    return {"is_forum": True, "topic_name": topic.name} if topic else {"is_forum": True}


def _sort_by_name(*names: str) -> EventClass:
    for sort, patterns in _SORTS.items():
        if any(fnmatch.filter(names, pattern) for pattern in patterns.split()):
            return sort
    return UNKNOWN
