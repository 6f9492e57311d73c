"""Saved answers to a platform's call for history, which come in pages and newest first."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from channels_demo.replay.files import File
from channels_demo.replay.readers.base import ODD_SHAPE, Reader
from channels_demo.replay.readers.element import MatrixRoom
from channels_demo.replay.readers.native import JsonDocuments
from channels_demo.replay.readers.slack import SlackMessages, unlisted_room
from channels_demo.toolkit.scene import Json


class Page(NamedTuple):
    file: File
    name: str  # For positions.
    platform: str
    document: Json

    @property
    def room_name(self) -> str:
        """For a room that the response does not name: the file's name, without its page number."""
        stem = self.file.path.stem
        return re.sub(r"[-_. ]+(?:page[-_ ]?)?\d+$|(?<=[a-z])\d+$|^\d+$", "", stem) or "room"


def platform_of_page(document: Any) -> str | None:
    if not isinstance(document, dict):
        return None
    if isinstance(document.get("chunk"), list) or {"events_before", "events_after"} & {*document}:
        return "matrix"  # /messages, /relations or /context.
    if isinstance(document.get("messages"), list) and {"ok", "has_more"} & {*document}:
        return "slack"  # conversations.history or conversations.replies.
    if isinstance(data := document.get("data"), dict) and "has_more" in data:
        return "feishu"  # im/v1/messages.
    return None


def refusal_in(document: Any) -> str | None:
    """The code of an error that was saved in place of an answer."""
    if isinstance(document, dict) and (document.get("ok") is False or "errcode" in document):
        return str(document.get("errcode") or document.get("error") or document.get("error_code"))
    return None


def read_pages(pages: list[Page]) -> list[Reader]:
    """All the pages of a source are merged by time."""
    by_platform: defaultdict[str, list[Page]] = defaultdict(list)
    for page in pages:
        by_platform[page.platform].append(page)
    return [reader for name, own in by_platform.items() for reader in _READERS[name](own)]


def _matrix_rooms(pages: list[Page]) -> list[Reader]:
    messages: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    state: defaultdict[str, list[Any]] = defaultdict(list)
    names: dict[str, str] = {}
    for page in pages:
        document = page.document
        centre = [document["event"]] if "event" in document else []
        events = [*_list(document, "events_before"), *centre, *_list(document, "events_after")]
        events += _list(document, "chunk")
        ids = (
            event["room_id"] for event in events if isinstance(event, dict) and "room_id" in event
        )
        room = str(next(ids, page.room_name))
        names.setdefault(room, page.room_name)
        messages[room] += [(f"{page.name}, item {n}", each) for n, each in enumerate(events, 1)]
        state[room] += _list(document, "state")
    kind = "saved Matrix history"
    return [MatrixRoom(kind, names[room], messages[room], state[room]) for room in messages]


def _slack_rooms(pages: list[Page]) -> list[Reader]:
    reader = SlackMessages("saved Slack history")
    for page in pages:
        given = page.document.get("channel")
        room = unlisted_room(given if isinstance(given, str) else page.room_name)
        reader.add(room, page.name, page.document["messages"].copy)
    return [reader]


def _feishu_chats(pages: list[Page]) -> list[Reader]:
    items = (item for page in pages for item in _list(page.document["data"], "items"))
    events = sorted(map(_feishu_event, items), key=lambda event: event[0])
    return [JsonDocuments(pages[0].file, [[event for _, event in events]], "feishu")]


def _feishu_event(item: Any) -> tuple[int, Any]:
    """A listed message's time, and the event that it would have been in a group."""
    try:
        time = int(item["create_time"])
        header = {"event_id": item["message_id"], "event_type": "im.message.receive_v1"}
        content = {"message_type": item["msg_type"], "content": item["body"]["content"]}
        sender = item["sender"] | {"sender_id": {"open_id": item["sender"]["id"]}}
        event = {"sender": sender, "message": {"chat_type": "group"} | item | content}
    except ODD_SHAPE:
        return 0, item  # The adapter reports it.
    return time, {"schema": "2.0", "header": header | {"create_time": time}, "event": event}


def _list(document: Json, key: str) -> list[Any]:
    value = document.get(key)
    return value if isinstance(value, list) else []


_READERS = {"matrix": _matrix_rooms, "slack": _slack_rooms, "feishu": _feishu_chats}
