"""The Telegram adapter: from an update to facts, and from a reply to Bot API calls."""

import asyncio
from dataclasses import dataclass

from channels_demo.telegram import features, markup, wire
from channels_demo.telegram.content import Body, Name
from channels_demo.toolkit.api import Api, Json, checked_id, checked_mode
from channels_demo.toolkit.caches import shared_conversation
from channels_demo.toolkit.draft_rate import DraftRate
from channels_demo.toolkit.events import EDIT, MESSAGE, OWN_EDIT, PRESS, Pastes, own_echo
from channels_demo.toolkit.files import Download, lazy_files, to_upload
from channels_demo.toolkit.mentions import without_address
from channels_demo.toolkit.outbound import Outbound
from kernel import (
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
    RateLimitedError,
    RefusedError,
    ReplyPlan,
    Result,
    Sender,
    Styled,
    Supplemental,
    chunk,
    is_button,
    utf16_units,
)
from kernel.facts import ReplyMode


@dataclass(slots=True)
class Said:
    """A message that can start a turn. It is the `raw` of its event."""

    note: wire.Note
    body: Body
    sender: Sender
    conversation: Conversation
    supplemental: Supplemental | None


class TelegramAdapter:
    """A raw event is one Update. `bot_name` is the bot's username; without it, getMe is asked.

    `reply_mode` is how to answer; by default with a quote in groups and without one in DMs.
    `album_wait` is the seconds to wait for the next part of an album or of a long text.
    `download` gives a file its `path`, and is called only for messages that are answered or kept.
    `link_previews` lets Telegram fetch the addresses that an agent writes.
    """

    channel = "telegram"
    durable = True
    has_buttons = True
    preview_interval = 4.0  # A chat takes 20 sends and edits a minute.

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
        self.api = api
        self.bot_id = checked_id(bot_id, "[0-9]+", "the number before the colon in the bot's token")
        self.bot_name = bot_name and bot_name.removeprefix("@")
        self.account = account
        self.reply_mode = checked_mode(reply_mode)
        self.album_wait = album_wait
        self.download = download
        self.link_previews = link_previews
        self.state = features.TelegramState()
        self.outbound = Outbound(
            split=self.split,
            post=self.send,
            edit=self.edit,
            upload=self.upload,
            remove=self.remove,
            rate=DraftRate(per_chat=self.preview_interval),
        )
        self.pacer = self.outbound.pacer
        # Telegram Desktop cuts at its best break past half of 4,096, and trims what is there.
        self._pastes = Pastes(part=2000, whole=4000)
        self._asking_name = asyncio.Lock()

    def ingest(self, raw: bytes | str | Json) -> Event:
        update = wire.read_update(raw)
        if (press := update.press) and press.message and is_button(press.data):
            chat = self.state.first_id(press.message.chat)
            return Event(id=f"press:{press.id}", conversation_id=chat, raw=press)
        note = update.new or update.edited
        if note is None:
            return Event(id=f"update:{update.update_id}", raw=wire.sort_update(update))
        body = Body(note.id, note)
        sort = EDIT if update.edited else wire.sort_note(note, has_content=bool(body))
        if sort is not MESSAGE:
            return self._other_event(update, note, body, sort)
        if not body:
            body.unread.append("a kind of message that the bot does not know")
        extra = features.supplemental(note, self.bot_id)
        said = Said(note, body, self.who(note), self.where(note), extra)
        return Event(
            id=note.id,  # Not the update's id, which starts again at random after a quiet week.
            timestamp=note.date * 1000,
            raw_text=body.raw,
            conversation_id=said.conversation.id,
            raw=said,
        )

    def classify(self, event: Event) -> EventClass:
        if isinstance(event.raw, EventClass):
            return event.raw
        return PRESS if isinstance(event.raw, wire.Press) else MESSAGE

    def resolve(self, event: Event) -> Facts:
        if isinstance(event.raw, wire.Press):
            return self._press_facts(event.raw)
        said: Said = event.raw
        note = said.note
        return Facts(
            sender=said.sender,
            conversation=said.conversation,
            reply=self.plan(said),
            message=self.what(note, said.body),
            media=tuple(said.body.media),
            supplemental=said.supplemental,
            admission=None if self.state.take_turn(note) else features.CHANNEL_COPY,
            channel_context=_forum_details(note) if note.chat.is_forum else None,
        )

    def who(self, note: wire.Note) -> Sender:
        return features.author_of(note, self.bot_id)

    def where(self, note: wire.Note) -> Conversation:
        id = self.state.first_id(note.chat)
        topic = note.topic
        return shared_conversation(
            kind=wire.KINDS.get(note.chat.type, "group"),
            id=id,
            label=note.chat.title,
            thread_id=topic,
            is_topic=topic is not None,
            native_channel_id=None if id == str(note.chat.id) else str(note.chat.id),
        )

    def plan(self, said: Said) -> ReplyPlan:
        where = said.conversation
        mode = self.reply_mode
        if mode == "direct" and where.kind != "direct":
            person = said.sender.id
            return ReplyPlan(to=where.id, reply_target=person, source_reply_delivery_mode=mode)
        quotes = mode == "reply" or (mode is None and where.kind != "direct")
        return ReplyPlan(
            to=where.id,
            native_channel_id=where.native_channel_id,
            reply_to_id=str(said.note.message_id) if quotes else None,
            message_thread_id=None if mode == "channel" else where.thread_id,
            source_reply_delivery_mode=mode,
        )

    def what(self, note: wire.Note, body: Body) -> Message:
        unread = tuple(body.unread)
        if note.origin:  # Somebody else's words neither call nor command the bot.
            return Message(
                raw_body=body.raw, body_for_agent=body.text, command_body="", unread=unread
            )
        names = [each for each in body.words if isinstance(each, Name) and each.is_mention]
        ours = [name for name in names if self._names_us(name)]
        # "@bob look" and "/warn@otherbot" in reply to us are about our message, and not for us.
        calls_other = bool(names) and not ours and body.text.startswith(names[0].text)
        answers_us = note.replied_to and self._is_ours(note.replied_to) and not calls_other
        return Message(
            raw_body=body.raw,
            body_for_agent=self.without_name(body) if ours else body.text,
            mentioned=bool(ours),
            mentions_others=len(names) > len(ours),
            implicit_mentions=("reply_to_bot",) if answers_us else (),
            unread=unread,
        )

    def without_name(self, body: Body) -> str:
        """Our name goes from the end of a command, and from where it only calls us."""
        parts: list[list[str]] = [[]]  # Other words and our name in turn.
        for each in body.words:
            if isinstance(each, str):
                parts[-1].append(each)
            elif not self._names_us(each):
                parts[-1].append(each.text)
            elif each.text.startswith("/"):
                parts[-1].append(each.text.partition("@")[0])
            else:
                parts += [[each.text], []]
        return without_address(["".join(part) for part in parts])

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        return await self.outbound.deliver(payload, info)

    def split(self, text: Styled, info: DeliveryInfo) -> list[Styled]:
        return list(chunk(markup.adapt(text), markup.MAX_UNITS, markup.size))

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        return await self._post("sendMessage", self._text(piece, info), info)

    def place(self, info: DeliveryInfo) -> Json:
        """The fields that say where a call goes. Text, drafts and files all take them from here."""
        plan = info.reply
        mode = plan.source_reply_delivery_mode
        if mode == "direct" and info.context.conversation.kind != "direct":
            person = plan.delivery_target or plan.reply_target or info.context.sender.id
            if person.startswith("-"):  # Sending there would show a private answer to everybody.
                raise RefusedError("the sender wrote as a group or channel, which has no DM")
            return {"chat_id": wire.native_id(person)}
        place: Json = {"chat_id": wire.native_id(plan.target)}
        if mode == "channel":
            return place
        if plan.message_thread_id and (topic := int(plan.message_thread_id)) != wire.GENERAL:
            place["message_thread_id"] = topic
        if plan.reply_to_id:
            # Every part quotes it: under a channel's post, only a reply is among the comments.
            quoted = {"message_id": int(plan.reply_to_id), "allow_sending_without_reply": True}
            place["reply_parameters"] = quoted
        return place

    # The optional hooks, and the calls behind them.

    async def preflight(self, event: Event) -> Preflight | None:
        if isinstance(event.raw, wire.Press):
            return None
        said: Said = event.raw
        note = said.note
        if self._is_ours(note):
            return own_echo(said.sender, said.conversation)
        if not self.bot_name and "@" in said.body.text:
            await self._ask_name(said.body)
        # An album is one update per file, and a long text one per part. Nothing marks the last.
        writer = note.chat.id, note.topic, said.sender.id
        is_paste = self._pastes.may_be_part(writer, utf16_units(Styled(note.text)))
        key = note.media_group_id or ("text" if is_paste else None)
        if key and note.origin:
            said.supplemental = features.supplemental(note, self.bot_id, is_part=True)
        quote = said.supplemental and said.supplemental.quote
        return lazy_files(
            self.download,
            said.body.media,
            quote.media if quote else (),
            debounce_key=key,
            debounce=self.album_wait if key else None,
        )

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        return await self.outbound.preview(text, info)

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        await self.outbound.delete(message_id, info)

    async def show_choice(self, offer: Offer, info: DeliveryInfo) -> None:
        await self.outbound.show_choice(offer, info)

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        """There is no call to stop it: it lapses in five seconds, or when the bot posts."""
        context = info.context
        target = info.reply.target
        if not on or context.conversation.kind == "channel":
            return
        if self.pacer.wait_left(target, info.clock):
            return
        body = self.place(info) | {"action": "typing"}
        body.pop("reply_parameters", None)
        if (context.channel_context or {}).get("is_forum") and info.reply.mode != "direct":
            body.setdefault("message_thread_id", wire.GENERAL)  # Only typing wants General's id.
        try:
            await self._call("sendChatAction", body)
        except RateLimitedError as error:
            self.pacer.cool_down(target, error.retry_after, info.clock)

    def finalize(self, result: Result) -> None:
        said = result.event and result.event.raw
        verdict = (result.merged_into or result).admission
        if isinstance(said, Said) and verdict.kind == "drop" and verdict.reason != "duplicate":
            self.state.give_turn_back(said.note)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        try:
            await self._call("editMessageText", self._locate(id, info) | self._text(piece, info))
        except wire.TelegramRefusedError as error:
            if "message is not modified" not in str(error):  # It says so already.
                raise

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        await self._call("deleteMessage", self._locate(id, info))

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        file = await to_upload(media)
        name = {"filename": media.name} if media.name else {}
        if media.kind != "document" and (field := wire.SHOWN_AS.get(file.content_type)):
            try:
                return await self._post(f"send{field.title()}", {field: file.path, **name}, info)
            except wire.TelegramRefusedError as error:
                if error.code not in (400, 413):  # Too big or too thin for a photo is still a file.
                    raise
        return await self._post("sendDocument", {"document": file.path, **name}, info)

    def _other_event(
        self, update: wire.Update, note: wire.Note, body: Body, sort: EventClass
    ) -> Event:
        """An edit or a notice. It has an id of its own, so that it is no repeat of the message."""
        self.state.learn(note)
        if sort is EDIT:
            sort = OWN_EDIT if self._is_ours(note) else EDIT.replace(edits=note.id)
        message = self.what(note, body)
        return Event(
            id=f"{note.id}:{sort.reason or sort.kind}:{update.update_id}",
            timestamp=(note.edit_date or note.date) * 1000,
            raw_text=message.raw_body,
            text_for_agent=message.text,
            conversation_id=self.state.first_id(note.chat),
            raw=sort,
        )

    def _press_facts(self, press: wire.Press) -> Facts:
        """The kernel finds the offer, and with it the session and where the answer goes."""
        assert press.message
        where = self.where(press.message)
        return Facts(
            sender=features.sender_of(press.user, self.bot_id),
            conversation=where,
            reply=ReplyPlan(
                to=where.id,
                native_channel_id=where.native_channel_id,
                message_thread_id=where.thread_id,
            ),
            message=Message(raw_body="", pressed=press.data),
        )

    def _is_ours(self, note: wire.Note) -> bool:
        return note.user is not None and str(note.user.id) == self.bot_id

    def _names_us(self, name: Name) -> bool:
        if name.user_id:
            return name.user_id == self.bot_id
        return bool(self.bot_name) and name.text.lower().endswith(f"@{self.bot_name}".lower())

    async def _ask_name(self, body: Body) -> None:
        async with self._asking_name:
            try:
                self.bot_name = self.bot_name or str((await self._call("getMe", {}))["username"])
            except Exception:  # The message goes on, and the next one asks again.
                body.unread.append("whether it names the bot, since getMe failed")

    def _text(self, piece: Styled, info: DeliveryInfo) -> Json:
        body = markup.render(piece)
        if info.buttons:  # An edit without them removes those that were there.
            body["reply_markup"] = markup.keyboard(info.buttons)
        if not self.link_previews:
            body["link_preview_options"] = {"is_disabled": True}
        return body

    def _locate(self, id: str, info: DeliveryInfo) -> Json:
        """The fields that name one of our messages. Its id names a chat only after a migration."""
        chat, _, number = id.rpartition(":")
        chat_id = wire.native_id(chat) or self.place(info)["chat_id"]
        return {"chat_id": chat_id, "message_id": int(number)}

    async def _post(self, method: str, content: Json, info: DeliveryInfo) -> str | None:
        place = self.place(info)
        try:
            id = (await self._call(method, place | content)).get("message_id")
        except wire.TelegramRefusedError as error:
            if not (supergroup := error.moved_to):
                raise
            # The same people under a new id. Messages are numbered afresh there, so the one that
            # we answer cannot be quoted, and our own id must say which chat it counts in.
            self.state.note_migration(place["chat_id"], supergroup)
            id = (await self._call(method, {"chat_id": supergroup} | content)).get("message_id")
            return f"{supergroup}:{id}" if id else None
        if info.context.conversation.kind == "channel":
            self.state.note_own_post(f"{place['chat_id']}:{id}")
        return str(id) if id else None

    async def _call(self, method: str, body: Json) -> Json:
        return wire.result_of(method, await self.api.call(method, body))


def _forum_details(note: wire.Note) -> Json:
    topic = note.reply_to_message and note.reply_to_message.forum_topic_created
    return {"is_forum": True, "topic_name": topic.name} if topic else {"is_forum": True}
