"""The parts of Feishu's events and responses that the adapter reads.

No model has a field for the verification token, so nothing that holds one can print it.
"""

from typing import Any
from urllib.parse import quote

from msgspec import field

from channels_demo.toolkit.packaged import GoneError, Json
from channels_demo.toolkit.wire import Id, Maybe, Spare, Wire
from kernel import NotDispatchedError, RateLimitedError, RefusedError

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
    id: Any = None  # An object in an event, a string in a response.

    @property
    def open_id(self) -> Any:
        return self.id.get("open_id") if isinstance(self.id, dict) else self.id


class Native(Wire, kw_only=True):
    """A message. Events and responses name some of its fields differently."""

    message_id: Id
    chat_id: Id
    create_time: int | None = None
    root_id: str | None = None
    parent_id: str | None = None
    thread_id: str | None = None
    mentions: Spare[tuple[Spare[Mention], ...]] = ()


class Incoming(Native):
    chat_type: str
    content: str
    kind: str = field(name="message_type")


class UserIds(Wire):
    open_id: Id


class EventSender(Wire):
    sender_id: UserIds
    sender_type: str


class Received(Wire):
    """The `event` of im.message.receive_v1."""

    message: Incoming
    sender: EventSender


class Changed(Native):
    content: str
    kind: str = field(name="message_type")
    update_time: int | None = None


class Updated(Wire):
    """The `event` of im.message.updated_v1. It may have no sender."""

    message: Changed
    sender: Maybe[EventSender] = None


class Recall(Wire):
    """The `event` of im.message.recalled_v1."""

    message_id: str | None = None
    chat_id: str | None = None


class FetchedSender(Wire):
    id: Id  # A bot's is its app id, not its open id.
    sender_type: str


class Body(Wire):
    content: str


class Fetched(Native):
    """A message from the API."""

    sender: FetchedSender
    body: Body
    kind: str = field(name="msg_type")
    deleted: bool = False

    @property
    def content(self) -> str:
        return self.body.content


class Element(Wire):
    """One node of a rich-text paragraph, or the whole content of a simpler message."""

    tag: str = "text"
    text: str | None = None
    href: str | None = None
    user_id: str | None = None
    user_name: str | None = None
    language: str | None = None
    emoji_type: str | None = None
    image_key: str | None = None
    file_key: str | None = None
    file_name: str | None = None


Paragraphs = Spare[tuple[Spare[tuple[Spare[Element], ...]], ...]]


class Content(Element):
    """A message's `content`, which is JSON inside a string."""

    # Each type of message has its own word for its heading, and for its paragraphs.
    title: Maybe[str] = None
    topic: Maybe[str] = None
    name: Maybe[str] = None
    summary: Maybe[str] = None
    content: Paragraphs = ()
    elements: Paragraphs = ()


class RecalledError(GoneError):
    """The message to reply to, edit or recall has been withdrawn."""


class FeishuError(Exception):
    """A failure that does not say whether the call took effect."""


def message_path(message_id: str) -> str:
    return f"{MESSAGES}/{quote(message_id, safe='')}"


def data_of(response: Json) -> Json:
    """A response's `data`, or the error that it stands for."""
    code, message = response.get("code"), str(response.get("msg"))
    if code == 0:
        return response.get("data") or {}
    if code in THROTTLED:  # A chat's limit gives no time, but it counts per second.
        raise RateLimitedError(float(response.get("retry_after") or 1))
    problem = f"Feishu answered {code}: {message}"
    if code in RECALLED:
        raise RecalledError(problem)
    # 23xxxx is the messaging service saying no, and 9999xxxx the gateway in front of it.
    if not isinstance(code, int) or code // 10_000 not in (23, 9999):
        raise FeishuError(problem)
    if code == STILL_SENDING or "internal error" in message.lower():
        raise FeishuError(problem)
    # 99991xxx is mostly about the token or the app, so the same message may be accepted later.
    if code // 1000 == 99991 and code != MISSING_SCOPE:
        raise NotDispatchedError(problem)
    raise RefusedError(problem)
