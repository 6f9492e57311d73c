"""Feishu's events and responses, what sort of event each is, and what its errors mean.

No model has a field for the verification token, so nothing that holds one can print it.
"""

from urllib.parse import quote

from channels_demo.toolkit.api import GoneError, InDoubtError, Json
from channels_demo.toolkit.events import HANDSHAKE, INTERACTION, LIFECYCLE, REACTION, UNKNOWN
from channels_demo.toolkit.files import Upload
from channels_demo.toolkit.parsing import Id, Maybe, Spare, Wire, at
from kernel import EventClass, NotDispatchedError, RateLimitedError, RefusedError

MESSAGES = "/open-apis/im/v1/messages"
RECEIVE = "im.message.receive_v1"
UPDATE = "im.message.updated_v1"
RECALL = "im.message.recalled_v1"
MAX_POST_BYTES = 30_000  # Of the whole request.
MAX_EDITS = 20

THROTTLED = (99991400, 230020)  # The app's limit, and one chat's.
RECALLED = (230011, 230110, 231003)
STILL_SENDING = 230049
MISSING_SCOPE = 99991672

_SORTS = {  # By the start of the event's type.
    "im.message.reaction.": REACTION,
    "im.message.message_read": LIFECYCLE,
    "im.chat.": LIFECYCLE,
    "card.action.": INTERACTION,
    "application.bot.menu": INTERACTION,
}
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
_MAX_PICTURE_BYTES = 10_000_000


class Header(Wire):
    event_id: Id
    event_type: str
    app_id: str | None = None
    tenant_key: str | None = None


class Envelope(Wire):
    header: Header | None = None
    event: Json | None = None
    type: str | None = None  # Only on the URL check and on version 1 events.
    encrypt: str | None = None


class Mention(Wire):
    key: Id
    name: str | None = None
    # An event has an object of several ids here, and a response has the one.
    open_id: Maybe[str] = at("id/open_id", "id")

    def __str__(self) -> str:
        return f"@{self.name or 'someone'}"


class Native(Wire):
    """A message. Events and responses name some of its fields differently."""

    message_id: Id
    kind: str = at("message_type", "msg_type", default=...)
    content: str = at("content", "body/content", default=...)
    create_time: int | None = None
    update_time: int | None = None
    root_id: str | None = None
    parent_id: str | None = None
    thread_id: str | None = None
    mentions: Maybe[tuple[Spare[Mention], ...]] = None

    @property
    def is_card(self) -> bool:
        return self.kind == "interactive"


class Changed(Native):
    chat_id: Id


class Incoming(Changed):
    chat_type: str


class Received(Wire):
    """The `event` of im.message.receive_v1."""

    message: Incoming
    sender_id: Id = at("sender/sender_id/open_id", default=...)
    sender_type: str = at("sender/sender_type", default=...)


class Updated(Wire):
    """The `event` of im.message.updated_v1. It may have no sender."""

    message: Changed
    sender_id: Maybe[str] = at("sender/sender_id/open_id")


class Recall(Wire):
    """The `event` of im.message.recalled_v1."""

    message_id: str | None = None
    chat_id: str | None = None


class Fetched(Native):
    """A message from the API."""

    sender_id: Id = at("sender/id", default=...)  # A bot's is its app id, not its open id.
    sender_type: str = at("sender/sender_type", default=...)
    deleted: bool = False


class Page(Wire):
    items: tuple[Spare[Fetched], ...] = ()
    has_more: bool = False


class Element(Wire, extra="allow"):
    """A message's `content`, which is JSON inside a string, or one node of the tree in it."""

    tag: str = "text"
    url: Maybe[str] = at("href", "url", "default_url")
    pc_url: Maybe[str] = None
    link: "Maybe[Element]" = at("multi_url", "card_link")
    behaviors: "Maybe[tuple[Spare[Element], ...]]" = None
    # These hold the addresses of links that are written as [label]($name).
    variables: "Maybe[dict[str, Spare[Element]]]" = at("href")
    checked: Maybe[bool] = None
    user_id: Maybe[str] = None
    user_name: Maybe[str] = None
    language: Maybe[str] = None
    emoji_type: Maybe[str] = None
    image_key: Maybe[str] = at("image_key", "img_key")
    file_key: Maybe[str] = None
    file_name: Maybe[str] = None

    @property
    def rest(self) -> Json:
        """Its words and the nodes below it, for which each type of message has its own names."""
        return self.model_extra or {}

    @property
    def urls(self) -> list[str]:
        links = (self, self.link, *(self.behaviors or ()), *(self.variables or {}).values())
        return list(
            dict.fromkeys(url for each in links if each and (url := each.url or each.pc_url))
        )

    @property
    def is_code(self) -> bool:
        return "code" in str(self.rest.get("style"))


class Column(Wire):
    name: str
    display_name: str = ""


class Table(Wire):
    columns: tuple[Column, ...] = ()
    rows: tuple[Json, ...] = ()  # Each has its cells under the columns' names.


def sort(header: Header) -> EventClass:
    """The sort of an event that is about no message's content."""
    sorts = (sort for start, sort in _SORTS.items() if header.event_type.startswith(start))
    return next(sorts, UNKNOWN)


def sort_bare(envelope: Envelope) -> EventClass | None:
    """The sort of a body that has no header, if it is Feishu's at all."""
    if envelope.encrypt:
        return UNKNOWN.replace(reason="encrypted")
    return {"url_verification": HANDSHAKE, "event_callback": UNKNOWN}.get(envelope.type or "")


def upload_form(file: Upload) -> tuple[str, Json]:
    """Whether a file goes as an "image" or as a "file", and the form that uploads it."""
    if file.name.lower().endswith(_PICTURES) and file.size <= _MAX_PICTURE_BYTES:
        return "image", {"image_type": "message", "image": file.path}
    return "file", {"file_type": "stream", "file_name": file.name, "file": file.path}


def message_path(message_id: str) -> str:
    return f"{MESSAGES}/{quote(message_id, safe='')}"


def data_of(response: Json) -> Json:
    """A response's `data`, or the error that it stands for."""
    code = response.get("code")
    message = str(response.get("msg"))
    if code == 0:
        return response.get("data") or {}
    if code in THROTTLED:  # A chat's limit gives no time, but it counts per second.
        raise RateLimitedError(float(response.get("retry_after") or 1))
    problem = f"Feishu answered {code}: {message}"
    if code in RECALLED:
        raise GoneError(problem)
    # 23xxxx is the messaging service saying no, and 9999xxxx the gateway in front of it.
    if not isinstance(code, int) or code // 10_000 not in (23, 9999):
        raise InDoubtError(problem)
    if code == STILL_SENDING or "internal error" in message.lower():
        raise InDoubtError(problem)
    # 99991xxx is mostly about the token or the app, so the same message may be accepted later.
    if code // 1000 == 99991 and code != MISSING_SCOPE:
        raise NotDispatchedError(problem)
    raise RefusedError(problem)
