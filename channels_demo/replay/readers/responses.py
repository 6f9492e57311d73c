"""Saved answers to a platform's call for history, which come in pages and newest first."""

import re
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

from channels_demo.replay.files import File, RecordingError
from channels_demo.replay.readers.base import ODD_SHAPE, Reader, numbered
from channels_demo.replay.readers.element import MatrixRoom, time_of
from channels_demo.replay.readers.native import Capture
from channels_demo.replay.readers.slack import SlackMessages, unlisted_room
from channels_demo.toolkit.scene import Json


class Page(NamedTuple):
    file: File
    name: str  # For positions.
    document: Json
    platform: str
    items: list[Any]

    @property
    def room_name(self) -> str:
        """For a room that the response does not name: the file's name, without its page number."""
        stem = self.file.path.stem
        return re.sub(r"[-_. ]+(?:page[-_ ]?)?\d+$|(?<=[a-z])\d+$|^\d+$", "", stem) or "room"


def find_history(document: Any) -> tuple[str, list[Any]] | None:
    """The platform and the messages of a response, if it is one that lists messages."""
    match document:
        case {"chunk": list(events)} | {"messages": {"chunk": list(events)}}:
            return "matrix", events  # /messages, /relations or /initialSync.
        case {"events_before": _} | {"events_after": _}:  # /context.
            centre = [document["event"]] if "event" in document else []
            before = _list(document, "events_before")[::-1]
            return "matrix", before + centre + _list(document, "events_after")
        case {"search_categories": {"room_events": {"results": list(results)}}}:
            return "matrix", [_get(each, "result") for each in results]
        case {"messages": list(messages)} if {"ok", "has_more", "channel_id"} & {*document}:
            return "slack", messages  # conversations.history or conversations.replies.
        case {"messages": [{"ts": _} as first, *_] as messages} if "channel" not in first:
            return "slack", list(messages)  # The same, with only its messages kept.
        case {"messages": {"matches": list(messages)}}:
            return "slack", messages  # search.messages.
        case {"data": {"has_more": _} | {"items": [{"msg_type": _}, *_]} as data}:
            return "feishu", _list(data, "items")  # im/v1/messages.
    return None


def find_pages(file: File, documents: list[Any]) -> list[Page]:
    """A file's responses, which may be in an array. There are none in another kind of file."""
    if len(documents) == 1 and isinstance(documents[0], list):
        documents = documents[0]
    if not (documents and (find_history(documents[0]) or all(map(_error_in, documents)))):
        return []
    pages = []
    for number, document in enumerate(documents, 1):
        name = file.name if len(documents) == 1 else f"{file.name}, page {number}"
        if code := _error_in(document):
            problem = f"the platform answered with the error {code[:80]}, and no messages"
            raise RecordingError(f"{name}: {problem}; fetch it again")
        if not (history := find_history(document)):
            raise RecordingError(f"{name}: this is no page of history, as the first one is")
        pages.append(Page(file, name, document, *history))
    return pages


def merge_pages(pages: list[Page]) -> list[Reader]:
    """All the pages of a source are merged by time."""
    readers: list[Reader] = []
    for platform, merge in ("matrix", _matrix), ("slack", _slack), ("feishu", _feishu):
        if own := [page for page in pages if page.platform == platform]:
            readers += merge(own)
    return readers


def _error_in(document: Any) -> str | None:
    """The code of an error that was saved in place of an answer."""
    match document:
        case {"ok": False}:
            return str(document.get("error") or document.get("error_code"))
        case {"errcode": code} | {"code": code, "msg": _} if code:
            return str(code)
    return None


def _matrix(pages: list[Page]) -> list[Reader]:
    messages: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    state: defaultdict[str, list[Any]] = defaultdict(list)
    names: dict[str, str] = {}
    for page in pages:
        ids = (_get(event, "room_id") for event in page.items)
        usual = str(next(filter(None, ids), page.room_name))
        names.setdefault(usual, page.room_name)
        state[usual] += _list(page.document, "state")
        events = list(numbered(page.name, page.items))
        if events and time_of(page.items[0]) >= time_of(page.items[-1]):
            events.reverse()  # So that events of the same millisecond keep their order too.
        for position, event in events:
            messages[str(_get(event, "room_id") or usual)].append((position, event))
    kind = "saved Matrix history"
    return [MatrixRoom(kind, names.get(id, id), messages[id], state[id]) for id in names | messages]


def _slack(pages: list[Page]) -> list[Reader]:
    """A page of replies does not name its room, so it goes where its first message was seen."""
    reader = SlackMessages("saved Slack history")
    seen_in: dict[str, str] = {}
    for page in sorted(pages, key=lambda page: all(_get(m, "thread_ts") for m in page.items)):
        given = page.document.get("channel") or page.document.get("channel_id")
        root = _get(page.items[0], "thread_ts") if page.items else None
        usual = given if isinstance(given, str) else seen_in.get(str(root), page.room_name)
        rooms: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
        for position, message in numbered(page.name, page.items):
            room = str(_get(_get(message, "channel"), "id") or usual)  # A search says where.
            rooms[room].append((position, message))
            if ts := _get(message, "ts"):
                seen_in[str(ts)] = room
        for room, messages in rooms.items():
            reader.add(unlisted_room(room), messages.copy)
    return [reader]


def _feishu(pages: list[Page]) -> list[Reader]:
    items = [each for page in pages for each in numbered(page.name, page.items)]
    items.sort(key=lambda each: str(_get(each[1], "create_time")))  # All have 13 digits.
    events = [(position, _feishu_event(item)) for position, item in items]
    return [Capture(pages[0].file, "feishu", partial(iter, events))]


def _feishu_event(item: Any) -> Any:
    """The event that a listed message would have been in a group."""
    try:
        header = {"event_id": item["message_id"], "event_type": "im.message.receive_v1"}
        header["create_time"] = int(item["create_time"])
        content = {"message_type": item["msg_type"], "content": item["body"]["content"]}
        sender = item["sender"] | {"sender_id": {"open_id": item["sender"]["id"]}}
        event = {"sender": sender, "message": {"chat_type": "group"} | item | content}
    except ODD_SHAPE:
        return item  # The adapter reports it.
    return {"schema": "2.0", "header": header, "event": event}


def _get(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _list(document: Any, key: str) -> list[Any]:
    value = document.get(key)
    return value if isinstance(value, list) else []
