"""The parts of the Bot API's payloads that the adapter reads."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, field

from channels_demo.toolkit.wire import Wire

NonNegativeInt = Annotated[int, Meta(ge=0)]


class User(Wire):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str | None = None


class Chat(Wire):
    id: int
    type: str
    title: str | None = None
    username: str | None = None
    is_forum: bool = False
    is_direct_messages: bool = False


class Entity(Wire):
    """A range of a text, counted in UTF-16 units."""

    type: str
    offset: NonNegativeInt
    length: NonNegativeInt
    url: str | None = None
    user: User | None = None


class File(Wire):
    file_id: str
    file_name: str | None = None
    mime_type: str | None = None
    width: int = 0
    emoji: str = ""


class Photo(Wire):
    sizes: tuple[File, ...]


class Card(Wire):
    """A contact, place, poll, checklist, die, game, invoice, giveaway or story."""

    title: str = ""
    question: str = ""
    text: str = ""
    description: str = ""
    prize_description: str = ""
    first_name: str = ""
    last_name: str = ""
    phone_number: str = ""
    address: str = ""
    emoji: str = ""
    value: int | None = None
    latitude: float | None = None
    longitude: float | None = None
    location: Card | None = None
    options: tuple[Card, ...] = ()
    tasks: tuple[Card, ...] = ()


class Origin(Wire):
    """Who first wrote a forward, or a message quoted from another chat."""

    date: int = 0
    sender_user: User | None = None
    sender_user_name: str | None = None
    sender_chat: Chat | None = None
    chat: Chat | None = None


class Content(Wire):
    """A text or a caption, and whatever else a message can show."""

    text: str = ""
    caption: str = ""
    entities: tuple[Entity, ...] = ()
    caption_entities: tuple[Entity, ...] = ()
    # These are looked into only where there is no text, and only the first that is there.
    rich_message: Any = None
    photo: Any = None
    live_photo: Any = None
    animation: Any = None
    video: Any = None
    video_note: Any = None
    audio: Any = None
    voice: Any = None
    voice_note: Any = None
    sticker: Any = None
    document: Any = None
    contact: Any = None
    venue: Any = None
    location: Any = None
    poll: Any = None
    checklist: Any = None
    dice: Any = None
    game: Any = None
    invoice: Any = None
    giveaway: Any = None
    story: Any = None
    paid_media: Any = None


class ExternalReply(Content, kw_only=True):
    origin: Origin
    chat: Chat | None = None
    message_id: int | None = None


class Topic(Wire):
    name: str = ""


class Message(Content, kw_only=True):
    message_id: int
    date: int
    chat: Chat
    edit_date: int | None = None
    user: User | None = field(default=None, name="from")
    sender_chat: Chat | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    media_group_id: str | None = None
    forward_origin: Origin | None = None
    reply_to_message: Message | None = None
    external_reply: ExternalReply | None = None
    quote: Content | None = None
    forum_topic_created: Topic | None = None
    migrate_to_chat_id: int | None = None
    migrate_from_chat_id: int | None = None


class Update(Wire):
    """An id and one more field, whose name says what happened."""

    update_id: int
    message: Message | None = None


class Parameters(Wire):
    retry_after: float | None = None
    migrate_to_chat_id: int | None = None


class Response(Wire):
    ok: bool
    result: Any = None
    error_code: int = 0
    description: str = ""
    parameters: Parameters | None = None
    retry_after: float | None = None  # From the HTTP header.


def native_id(id: str) -> int | str:
    """Chats and people are named by a number, or by an @username."""
    return int(id) if id.removeprefix("-").isdecimal() else id
