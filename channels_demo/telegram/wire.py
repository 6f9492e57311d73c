"""The Bot API's payloads, what sort of event each is, and what its errors mean."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from pydantic import Field, NonNegativeInt

from channels_demo.toolkit.api import GoneError, Json
from channels_demo.toolkit.events import (
    EDIT,
    INTERACTION,
    LIFECYCLE,
    MESSAGE,
    REACTION,
    UNKNOWN,
)
from channels_demo.toolkit.parsing import Maybe, Spare, Wire, at, parsed
from kernel import EventClass, NotDispatchedError, RateLimitedError, RefusedError
from kernel.facts import ConversationKind

GENERAL = 1  # The id of a forum's first topic.
TELEGRAM = 777000  # The user in whose name a channel's post is copied into its linked group.
KINDS: dict[str, ConversationKind] = {"private": "direct", "channel": "channel"}
# Telegram shows these formats in the chat. Any other goes as a document.
SHOWN_AS = {
    "image/jpeg": "photo",
    "image/png": "photo",
    "image/gif": "animation",
    "video/mp4": "video",
    "audio/mpeg": "audio",
    "audio/mp4": "audio",
}

# An ordinary answer to one of these would go to another chat with the same id, speak in somebody
# else's name, or show everybody what was for one person.
BUSINESS = EDIT.replace(reason="business_message")
GUEST = EDIT.replace(reason="guest_message")
CHANNEL_INBOX = EDIT.replace(reason="channel_direct_message")
EPHEMERAL = EDIT.replace(reason="ephemeral_message")

# The sort of an update, or of a notice in a chat, shows in the name of a field.
_SORTS = {
    BUSINESS: "business_message",
    GUEST: "guest_message",
    # It names no target: a business chat's ids could match a message in the bot's own chat.
    EDIT: "edited_business_message",
    REACTION: "message_reaction*",
    INTERACTION: "*_query *_shared chosen_inline_result poll_answer web_app_data passport_data",
    LIFECYCLE: """*_*ed *chat_* *_topic_* giveaway_* *gift* *_payment poll checklist_tasks_*
        *_paid managed_bot business_connection deleted_* purchased_*
        subscription pinned_message connected_website""",
}
_GONE = ("message to edit not found", "message to delete not found", "MESSAGE_ID_INVALID")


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
    url: str | None = at("url", "email_address", "phone_number")
    user: User | None = None
    language: str | None = None


class File(Wire):
    file_id: str
    file_name: str | None = None
    mime_type: str | None = None
    width: int = 0
    emoji: str | None = None  # A sticker's.
    title: str | None = None  # A song's.
    performer: str | None = None


class Link(Wire):
    url: str
    is_disabled: bool = False


class Button(Wire):
    text: str
    target: str | None = at("url", "web_app/url", "login_url/url", "copy_text/text")

    def __str__(self) -> str:
        return f"{self.text} ({self.target})" if self.target else self.text


class Keyboard(Wire):
    inline_keyboard: tuple[tuple[Spare[Button], ...], ...] = ()


class Open(Wire, extra="allow"):
    """It has one of very many optional fields. Those stay in `rest`, unchecked until needed."""

    @property
    def rest(self) -> Json:
        return self.model_extra or {}


class Content(Open):
    """A text or a caption. Files, polls, places and the like are in `rest`."""

    text: str = ""
    caption: str = ""
    entities: tuple[Spare[Entity], ...] = ()
    caption_entities: tuple[Spare[Entity], ...] = ()
    link_preview_options: Maybe[Link] = None
    reply_markup: Maybe[Keyboard] = None


class Card(Open):
    """A poll, checklist, contact, place, die, game, invoice or giveaway, or an item of one."""

    title: str = ""
    title_entities: tuple[Spare[Entity], ...] = ()
    question: str = ""
    question_entities: tuple[Spare[Entity], ...] = ()
    description: str = at("description", "prize_description", default="")
    description_entities: tuple[Spare[Entity], ...] = ()
    text: str = ""
    text_entities: tuple[Spare[Entity], ...] = ()
    explanation: str = ""
    explanation_entities: tuple[Spare[Entity], ...] = ()
    items: tuple[Card, ...] = at("options", "tasks", default=())
    id: int | str | None = at("persistent_id", "id")
    voter_count: int = 0
    completion_date: int = 0
    first_name: str = ""
    last_name: str = ""
    phone_number: str = ""
    vcard: str = ""
    address: str = ""
    location: Card | None = None
    latitude: float | None = None
    longitude: float | None = None
    emoji: str = ""
    value: int | None = None
    url: str = ""
    media: Open | None = None
    explanation_media: Open | None = None
    paid_media: tuple[Open, ...] = ()


class Origin(Wire):
    """Who first wrote a forward, or a message quoted from another chat."""

    date: int = 0
    sender_user: User | None = None
    sender_user_name: str | None = None
    chat: Chat | None = at("chat", "sender_chat")
    message_id: int | None = None
    author_signature: str | None = None


class ExternalReply(Content):
    origin: Origin
    chat: Chat | None = None
    message_id: int | None = None


class Topic(Wire):
    name: str = ""


class Note(Content):
    """Telegram's Message. The kernel has a class of that name too."""

    message_id: int
    date: int
    chat: Chat
    user: User | None = at("from")
    sender_chat: Chat | None = None
    author_signature: str | None = None
    edit_date: int | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    media_group_id: str | None = None
    forward_origin: Origin | None = None
    is_automatic_forward: bool = False
    reply_to_message: Note | None = None
    external_reply: ExternalReply | None = None
    quote: Content | None = None
    forum_topic_created: Topic | None = None
    migrate_to_chat_id: int | None = None
    migrate_from_chat_id: int | None = None

    @property
    def id(self) -> str:
        """A message's number is unique only in its chat."""
        return f"{self.chat.id}:{self.message_id}"

    @property
    def topic(self) -> str | None:
        """A reply in General has a thread id too, but is in no topic."""
        is_in_topic = self.is_topic_message and self.message_thread_id is not None
        return str(self.message_thread_id) if is_in_topic else None

    @property
    def replied_to(self) -> Note | None:
        """In a topic, a message that answers nothing "replies" to the notice of its creation."""
        replied = self.reply_to_message
        return replied if replied and not replied.forum_topic_created else None

    @property
    def origin(self) -> Origin | None:
        """Where a forward is from. Before Bot API 7, that was spread over the message itself."""
        if self.forward_origin or "forward_date" not in self.rest:
            return self.forward_origin
        return Origin(
            date=self.rest["forward_date"],
            sender_user=self.rest.get("forward_from"),
            sender_user_name=self.rest.get("forward_sender_name"),
            chat=self.rest.get("forward_from_chat"),
            message_id=self.rest.get("forward_from_message_id"),
            author_signature=self.rest.get("forward_signature"),
        )

    @property
    def copied_from(self) -> Chat | None:
        """The channel whose post this is a copy of. Before Bot API 5.5, only the sender told."""
        is_copy = self.is_automatic_forward or (self.user and self.user.id == TELEGRAM)
        origin = self.origin
        return (self.sender_chat or origin.chat) if is_copy and origin else None


class Press(Wire):
    """A CallbackQuery: somebody has pressed a button under one of the bot's messages."""

    id: str
    user: User = Field(alias="from")
    data: str = ""
    message: Note | None = None


class Update(Open):
    """An id and one more field, whose name says what happened."""

    update_id: int
    new: Note | None = at("message", "channel_post")
    edited: Note | None = at("edited_message", "edited_channel_post")
    press: Maybe[Press] = at("callback_query")


def read_update(raw: object) -> Update:
    try:
        return Update.read(raw)
    except ValueError:
        match parsed(raw):
            case list() | {"result": list()}:
                raise ValueError("a whole getUpdates response; run each update in it") from None
        raise


def sort_update(update: Update) -> EventClass:
    """The sort of an update that holds no message for the bot."""
    if "press" in update.model_fields_set:
        return INTERACTION
    return _sort_by_name(*filter(update.rest.get, update.rest)) or UNKNOWN


def sort_note(note: Note, has_content: bool) -> EventClass:
    """A join or a pin comes as a message too. What is no known notice, a person has sent."""
    if note.chat.is_direct_messages:
        return CHANNEL_INBOX
    if not note.message_id:  # Unless it is ephemeral it is only scheduled, and comes again.
        return EPHEMERAL if "ephemeral_message_id" in note.rest else LIFECYCLE
    if has_content or note.origin:
        return MESSAGE
    if note.forum_topic_created or note.migrate_to_chat_id or note.migrate_from_chat_id:
        return LIFECYCLE
    return _sort_by_name(*note.rest) or MESSAGE


def is_notice(note: Note) -> bool:
    return sort_note(note, has_content=False) is not MESSAGE


def _sort_by_name(*names: str) -> EventClass | None:
    for sort, patterns in _SORTS.items():
        if any(fnmatchcase(name, pattern) for name in names for pattern in patterns.split()):
            return sort
    return None


class Parameters(Wire):
    retry_after: float | None = None
    migrate_to_chat_id: int | None = None


class Response(Wire):
    ok: bool
    result: Any = None
    error_code: int = 0
    description: str = ""
    parameters: Parameters = Parameters()
    retry_after: float | None = None  # From the HTTP header.


class TelegramRefusedError(RefusedError):
    """Telegram understood a call, and will never carry it out."""

    def __init__(self, method: str, response: Response) -> None:
        super().__init__(f"Telegram refused {method}: {response.description}")
        self.code = response.error_code
        self.moved_to = response.parameters.migrate_to_chat_id


def result_of(method: str, answer: Json) -> Json:
    """The object that a call returned, if any, or the error that its answer stands for."""
    response = Response.read(answer)
    code = response.error_code
    if response.ok:
        return response.result if isinstance(response.result, dict) else {}
    if code == 429:
        raise RateLimitedError(response.parameters.retry_after or response.retry_after or 5)
    if code == 400 and response.description.endswith(_GONE):
        raise GoneError(f"Telegram refused {method}: {response.description}")
    # A proxy can answer 400 or 403 too, but only Telegram starts a description like this.
    is_telegrams = response.description.startswith(("Bad Request", "Forbidden"))
    if code == 413 or (code in (400, 403) and is_telegrams):
        raise TelegramRefusedError(method, response)
    if 400 <= code < 500:  # A bad token gets 401 or 404.
        raise NotDispatchedError(f"Telegram refused {method}: {response.description}")
    # A gateway can fail after Telegram has posted the message.
    raise ConnectionError(f"{method} got {code} {response.description}")


def native_id(id: str) -> int | str:
    """Chats and people are named by a number, or by an @username."""
    return int(id) if id.removeprefix("-").isdecimal() else id
