"""Telegram Desktop's result.json, of one chat or a whole account, as Bot API updates."""

import heapq
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from channels_demo.replay.files import File
from channels_demo.replay.readers.base import (
    NOT_A_MEMBER,
    ODD_SHAPE,
    UNREADABLE,
    Entry,
    Participant,
    Reader,
    Skipped,
    counted,
    seconds,
)
from channels_demo.replay.readers.telegram_content import read_content
from channels_demo.toolkit.scene import Json

# The service messages that a bot is told of, and the field that tells it.
_ACTIONS = {
    "create_group": "group_chat_created",
    "create_channel": "channel_chat_created",
    "edit_group_title": "new_chat_title",
    "edit_group_photo": "new_chat_photo",
    "delete_group_photo": "delete_chat_photo",
    "invite_members": "new_chat_members",
    "join_group_by_link": "new_chat_members",
    "join_group_by_request": "new_chat_members",
    "remove_members": "left_chat_member",
    "pin_message": "pinned_message",
    "group_call": "video_chat_started",
    "topic_created": "forum_topic_created",
    "topic_edit": "forum_topic_edited",
}
_IN_ALBUMS = {"photo", "video", "document", "audio"}
NOT_FOR_BOTS = "service messages that are not replayed"
UNSUPPORTED = "of a kind that Telegram Desktop could not export"


def is_export(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    if "messages" in document:
        return "type" in document and "id" in document
    return bool({"chats", "left_chats", "personal_information"} & {*document})


class TelegramExport(Reader):
    kind = "a Telegram Desktop export"
    platform = "telegram"

    def __init__(self, file: File, documents: list[Any]) -> None:
        self.chats: list[Chat] = []
        self.owner: Participant | None = None
        try:
            for document in documents:
                sections = (document.get(name) or {} for name in ("chats", "left_chats"))
                listed = [chat for section in sections for chat in section.get("list", ())]
                for chat in [document] if "messages" in document else listed:
                    # The oldest exports have no ids.
                    self.chats.append(Chat(file.name, {"id": len(self.chats) + 1} | chat))
                if me := document.get("personal_information"):
                    name = f"{me.get('first_name', '')} {me.get('last_name', '')}".strip()
                    username = (me.get("username") or "").removeprefix("@")
                    self.owner = Participant.of(me["user_id"], name, username)
        except ODD_SHAPE:
            raise file.error("its chats are not as Telegram writes them; export again") from None
        if not self.chats:
            raise file.error("this Telegram export has no chats; export again with some ticked")
        self.total = sum(len(chat.messages) for chat in self.chats)

    def people(self) -> Iterator[Participant]:
        if self.owner:
            yield self.owner
        for chat in self.chats:
            yield from (who for who in chat.people() if not self.owner or who.id != self.owner.id)

    def notes(self, bot: Participant) -> list[str]:
        return [note for chat in self.chats for note in chat.notes()]

    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        # A chat that was exported alone is the one that is asked about, whoever the bot is.
        everywhere = len(self.chats) == 1 or (self.owner is not None and self.owner.id == bot.id)
        streams = (chat.entries(bot, everywhere) for chat in self.chats)
        merged = heapq.merge(*streams, key=lambda timed: timed[0])
        for number, (_, entry) in enumerate(merged, 1):
            if isinstance(entry, Entry):
                entry.raw["update_id"] = number
            yield entry


class Chat:
    def __init__(self, file_name: str, exported: Json) -> None:
        type = str(exported.get("type"))
        id = abs(int(exported["id"]))
        self.name = str(exported.get("name") or type.replace("_", " "))
        self.where = f"{file_name}, {self.name}"
        self.is_with_bot = type == "bot_chat"
        # The export has bare ids. The Bot API marks a group's with a minus, and a channel's more.
        if type.endswith(("supergroup", "channel")):
            self.id = _channel_id(id)
            self.type = type.rpartition("_")[2]
        elif type.endswith("group"):
            self.id = -id
            self.type = "group"
        else:
            self.id = id
            self.type = "private"
        numbered = enumerate(exported.get("messages") or (), 1)
        self.messages = sorted((_time(message), n, message) for n, message in numbered)

    def people(self) -> Iterator[Participant]:
        seen = set()
        for _, _, message in self.messages:
            with suppress(*ODD_SHAPE):
                id, name = _author(message)
                if id > 0 and id not in seen and self.type != "channel":
                    seen.add(id)
                    # Usernames are not exported. A bot's name is often its username too.
                    username = name if re.fullmatch(r"(?ai)\w+bot", name) else None
                    yield Participant.of(id, name, username, self.is_bot(name))

    def entries(
        self, bot: Participant, everywhere: bool
    ) -> Iterator[tuple[float, Entry | Skipped]]:
        parties = [int(who.id) for who in self.people()] if self.type == "private" else []
        is_member = self.type != "private" or everywhere or int(bot.id) in (self.id, *parties)
        partner = next((id for id in parties if id != int(bot.id)), self.id)
        converter = Converter(self, int(bot.id), partner)
        for time, number, message in self.messages:
            position = f"{self.where}, item {number}"
            try:
                if reason := _reason_to_skip(message) if is_member else NOT_A_MEMBER:
                    yield time, Skipped(position, reason)
                    continue
                native = converter.convert(message, int(seconds(time or "none")))
                update = {"channel_post" if self.type == "channel" else "message": native}
                yield time, Entry(update, position, time, self.name, _author(message)[1] or None)
            except (*ODD_SHAPE, RecursionError):
                yield time, Skipped(position, UNREADABLE)

    def notes(self) -> Iterator[str]:
        messages = [message for _, _, message in self.messages if isinstance(message, dict)]
        if messages and not _time(messages[0]):
            date = str(messages[0].get("date"))[:40]
            yield f"{self.where} has the date {date!r}, where Telegram writes 2026-01-31T09:00:00."
        elif messages and "date_unixtime" not in messages[0]:
            yield "This export's dates have no time zone, so they are read as UTC."
        parents = {str(id) for id in map(_parent, messages) if id is not None}
        if missing := len(parents - {str(message.get("id")) for message in messages}):
            lack = f"{self.name} lacks {counted(missing, 'message')} that others reply to."
            # A message in a topic is exported as a reply to the topic's first, and says no more.
            topics = " If any began a topic, it is merged into General; export from the start."
            yield lack + topics if self.type == "supergroup" else lack

    def is_bot(self, name: str) -> bool:
        return self.is_with_bot and name == self.name


class Converter:
    """One pass over one chat. It remembers messages, which later ones name only by id."""

    def __init__(self, chat: Chat, bot: int, partner: int) -> None:
        self.chat = chat
        self.bot = bot
        self.partner = partner
        self.earlier: dict[int, tuple[Json, int, int | None]] = {}  # With its date and its topic.
        self.album: tuple[object, str] = None, ""

    def convert(self, message: Json, date: int) -> Json:
        id = message["id"]
        topic = None
        native = self._plain(message, date)
        if (replied_id := _parent(message)) in self.earlier:
            replied, replied_date, topic = self.earlier[replied_id]
            native["reply_to_message"] = self._plain(replied, replied_date)
        if message.get("action") == "topic_created":
            topic = id  # A message in a topic is exported as a reply to this one.
        if topic:
            native |= {"message_thread_id": topic, "is_topic_message": True}
            native["chat"]["is_forum"] = True
        self.earlier[id] = message, date, topic

        # Albums are not marked. Files that one person sent in one second are taken for one.
        key = (_author(message), date, topic) if native.keys() & _IN_ALBUMS else None
        if key is None or key != self.album[0]:
            self.album = key, f"{self.chat.id}:{id}"
        return native | {"media_group_id": self.album[1]} if key else native

    def _plain(self, message: Json, date: int) -> Json:
        chat = self.chat
        id, name = _author(message)
        where: Json = {"id": chat.id, "type": chat.type, "title": chat.name}
        if chat.type == "private":  # To a bot, a private chat has the id of the other person.
            where = {"id": self.partner if id == self.bot else id or chat.id, "type": "private"}
        native: Json = {"message_id": message["id"], "date": date, "chat": where}
        if chat.type == "channel" or not id:
            native["sender_chat"] = where
        elif id < 0:
            native["sender_chat"] = {"id": id, "type": "channel", "title": name}
        else:
            is_bot = id == self.bot or chat.is_bot(name)
            native["from"] = {"id": id, "is_bot": is_bot, "first_name": name}
        if message.get("type") == "service":
            return native | {_ACTIONS[message["action"]]: {"name": message.get("title") or ""}}
        if "forwarded_from" in message:
            origin = {"type": "hidden_user", "sender_user_name": message["forwarded_from"]}
            native["forward_origin"] = origin | {"date": date}
        return native | read_content(message, f"{chat.id}:{message['id']}")


def _reason_to_skip(message: Json) -> str | None:
    if message.get("type") == "service":
        return None if message.get("action") in _ACTIONS else NOT_FOR_BOTS
    return UNSUPPORTED if message.get("type") == "unsupported" else None


def _parent(message: Json) -> Any:
    """A reply into another chat names an id that means something else in this one."""
    return None if "reply_to_peer_id" in message else message.get("reply_to_message_id")


def _time(message: Any) -> float:
    try:
        if "date_unixtime" in message:
            return seconds(message["date_unixtime"])
        date = datetime.fromisoformat(message["date"])
        return seconds(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    except ODD_SHAPE:
        return 0


def _channel_id(bare: int) -> int:
    return -(10**12 + bare)


def _author(message: Json) -> tuple[int, str]:
    """Old exports have a number for an id, new ones `user123`. A deleted account has no name."""
    role = "actor" if "actor_id" in message else "from"
    peer = str(message.get(f"{role}_id") or 0)
    kind = peer.rstrip("0123456789")
    bare = int(peer.removeprefix(kind))
    id = _channel_id(bare) if kind == "channel" else -bare if kind == "chat" else bare
    return id, str(message.get(role) or "")
