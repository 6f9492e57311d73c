"""Telegram updates, as facts. The sending half is in `outbound`."""

import asyncio
import fnmatch

from msgspec import Struct

from channels_demo.telegram import wire
from channels_demo.telegram.outbound import TelegramOutbound
from channels_demo.telegram.reading import Body, Reading, TelegramState, body_of, read
from channels_demo.toolkit.caches import shared
from channels_demo.toolkit.event_classes import (
    EDIT,
    INTERACTION,
    LIFECYCLE,
    MESSAGE,
    REACTION,
    UNKNOWN,
)
from channels_demo.toolkit.mistakes import Failures, checked_id, warn_of_failures
from channels_demo.toolkit.packaged import Api, Download, Json, own_echo
from channels_demo.toolkit.wire import parsed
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
# A business chat numbers its messages apart from the bot's own chat with the same id. Its edits and
# deletions name no target, because they could only hit the wrong message.
_OWN_EDITS = ("edited_message", "edited_channel_post")
# For every other update, and for a message with nothing to read, a field's name tells its sort.
_SORTS = {
    REACTION: "message_reaction*",
    INTERACTION: "*_query *_shared chosen_inline_result poll_answer web_app_data passport_data",
    LIFECYCLE: """*chat_* *forum_topic_* *_changed boost_added giveaway_* *gift* *_payment poll
        poll_option_* checklist_tasks_* suggested_post_* managed_bot* business_connection deleted_*
        purchased_* subscription pinned_message connected_website write_access_* proximity_*""",
}
_KINDS: dict[str, ConversationKind] = {"private": "direct", "channel": "channel"}


class Incoming(Struct):
    """A message that can start a turn. It is the `raw` of its event."""

    message: wire.Message
    conversation: Conversation
    reading: Reading
    media: tuple[Media, ...]
    supplemental: Supplemental | None
    unread: Body | None = None  # It has an @name, and the bot does not know its own yet.
    failures: Failures = []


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
        except ValueError:
            match parsed(raw):
                case list() | {"result": list()}:
                    raise ValueError("a whole getUpdates response; run each update in it") from None
            raise
        message, name, sort = update.message, "message", MESSAGE
        if message is None:
            fields = parsed(raw)
            names = list(filter(fields.get, fields))
            name = next(filter(_UPDATES_WITH_MESSAGE.get, names), "")
            if not name:
                return Event(id=f"update:{update.update_id}", raw=_sort_by_name(*names))
            message, sort = wire.Message.read(fields[name]), _UPDATES_WITH_MESSAGE[name]

        # Not the update's id, which starts again at random after a quiet week.
        native = str(message.chat.id)
        id = f"{native}:{message.message_id}"
        body, when = body_of(message, id), message.date * 1000
        if sort is MESSAGE:
            if message.chat.is_direct_messages:
                sort = CHANNEL_INBOX
            elif not message.message_id:  # Only scheduled. It comes again when it is sent.
                sort = LIFECYCLE
            elif not (body.text or body.media):
                self._note_migration(message)
                sort = _sort_by_name(*parsed(raw)[name])
        # A group keeps its first id, and with it its policy, session and history.
        chat = self.state.old_ids.get(native, native)
        if sort is not MESSAGE:
            text = None
            if name in _OWN_EDITS and not self._is_ours(message):
                sort = EDIT.replace(edits=id)
                when = (message.edit_date or message.date) * 1000
                text = self._read(message, body).text
            return Event(
                id=f"{id}:{sort.reason or sort.kind}:{update.update_id}",
                timestamp=when,
                raw_text=body.text,
                text_for_agent=text,
                conversation_id=chat,
                raw=sort,
            )

        unread = extra = None
        reading = self._read(message, body)
        if reading.mentions_others and not self.bot_name:
            unread = body
        if message.reply_to_message or message.external_reply or message.forward_origin:
            extra = self._supplemental(message)
        # A reply in General has a thread id too, but is in no topic.
        topic = message.message_thread_id if message.is_topic_message else None
        where = _conversation(message.chat, chat, topic)
        return Event(
            id=id,
            timestamp=when,
            raw_text=body.text,
            text_for_agent=reading.text,
            conversation_id=chat,
            raw=Incoming(message, where, reading, body.media, extra, unread),
        )

    def _read(self, message: wire.Message, body: Body) -> Reading:
        if message.forward_origin:  # Somebody else's words: they neither call nor command the bot.
            return Reading(read(body).text, may_be_command=False)
        return read(body, self.bot_id, self.bot_name)

    def preflight(self, event: Event) -> MaybeAsync[Preflight | None]:
        incoming: Incoming = event.raw
        if incoming.unread:
            return self._early_with_name(incoming, incoming.unread)
        return self._early(incoming)

    def _early(self, incoming: Incoming) -> Preflight | None:
        message, media, extra = incoming.message, incoming.media, incoming.supplemental
        if self._is_ours(message):
            return own_echo(self._author(message), incoming.conversation)
        if not (media or extra):
            return None
        return Preflight(
            media=self.loader(media) or (),
            images=self.image_loader(media),
            quote_media=self.loader(extra.quote.media) if extra and extra.quote else None,
            # An album is one update per file, and nothing marks the last.
            debounce_key=message.media_group_id,
            debounce=self.album_wait if message.media_group_id else None,
        )

    async def _early_with_name(self, incoming: Incoming, body: Body) -> Preflight | None:
        async with self._asking:
            try:
                if not (self.bot_name or self._asked):
                    self.bot_name, self._asked = await self._username(), True
            except Exception as error:  # The message goes on, and the next one asks again.
                incoming.failures.append(("asking getMe for bot_name", error))
        incoming.reading = read(body, self.bot_id, self.bot_name)
        return self._early(incoming)

    async def _username(self) -> str | None:
        me = wire.Response.read(await self.api.call("getMe", {}))
        if not me.ok:
            raise ConnectionError(f"{me.error_code} {me.description}")
        name = me.result.get("username") if isinstance(me.result, dict) else None
        return name if isinstance(name, str) else None

    def resolve(self, event: Event) -> Facts:
        incoming: Incoming = event.raw
        message, reading, where = incoming.message, incoming.reading, incoming.conversation
        sender = self._author(message)
        answers_us = message.reply_to_message and self._answers_us(message, reading)
        return Facts(
            sender=sender,
            conversation=where,
            reply=self._plan(message, where, sender),
            message=Message(
                raw_body=event.raw_text,
                body_for_agent=reading.text,
                command_body=reading.text if reading.may_be_command else "",
                mentioned=reading.mentioned,
                mentions_others=reading.mentions_others,
                implicit_mentions=("reply_to_bot",) if answers_us else (),
            ),
            media=incoming.media,
            supplemental=incoming.supplemental,
            channel_context=_forum_details(message) if message.chat.is_forum else None,
        )

    finalize = staticmethod(warn_of_failures)

    def _answers_us(self, message: wire.Message, reading: Reading) -> bool:
        replied = _replied_to(message)
        # "/warn@otherbot" in reply to us is about our message, and not for us.
        for_other = not reading.may_be_command and reading.text.startswith("/")
        return bool(replied and self._is_ours(replied)) and not (
            message.forward_origin or for_other
        )

    def _note_migration(self, message: wire.Message) -> None:
        chat = message.chat
        if message.migrate_to_chat_id and chat.type == "group":
            self.state.note_migration(chat.id, message.migrate_to_chat_id)
        if message.migrate_from_chat_id and chat.type == "supergroup":
            self.state.note_migration(message.migrate_from_chat_id, chat.id)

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
        return _person(message.sender_chat or message.user or message.chat, self.bot_id)

    def _origin(self, origin: wire.Origin) -> Sender:
        if who := origin.sender_user or origin.sender_chat or origin.chat:
            return _person(who, self.bot_id)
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


@shared
def _person(who: wire.User | wire.Chat, bot_id: str) -> Sender:
    id = str(who.id)
    if isinstance(who, wire.Chat):
        return Sender(id=id, name=who.title, username=who.username)
    name = f"{who.first_name} {who.last_name}".strip() or None
    return Sender(id=id, name=name, username=who.username, is_bot=who.is_bot, is_self=id == bot_id)


@shared
def _conversation(chat: wire.Chat, id: str, topic: int | None) -> Conversation:
    return Conversation(
        kind=_KINDS.get(chat.type, "group"),
        id=id,
        label=chat.title,
        thread_id=None if topic is None else str(topic),
        is_topic=topic is not None,
        native_channel_id=None if str(chat.id) == id else str(chat.id),
    )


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
