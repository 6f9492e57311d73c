"""A stand-in for Slack: what people do as native events, and the Web API, quirks included."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from html import escape, unescape
from itertools import count
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import quote

from channels_demo.toolkit.scene import File, Json, Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator

TEAM = "T0DRIZZLE"
APP = "A0DRIZZLE"
MAX_POST = 40_000
MAX_EDIT = 4000
MAX_SECTION = 3000
EDITS_A_MINUTE = 50  # In the whole workspace.
_SENDS = ("chat.postMessage", "chat.update", "chat.delete", "files.completeUploadExternal")
_EMOJI = {"👍": "+1", "👎": "-1", "❤️": "heart", "🎉": "tada", "👀": "eyes", "🚀": "rocket"}
_URL = re.compile(r"https?://[^\s<>|]*[^\s<>|.,;:!?)]")


class _RefusedError(Exception):
    """Holds Slack's error code."""


class SlackSimulator(Simulator):
    """Slack has no reply apart from threads, so `reply_to` shares the message that it answers."""

    platform = "slack"
    limit = 4000
    features = Simulator.features.union(
        ("threads", "subthreads", "replies", "forwards", "files", "albums"),
        ("bots", "echoes", "broadcasts", "typing", "thread_typing", "code", "whole_events"),
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # What only some workspaces or apps meet with. A test may switch it on.
        self.through_app: set[str] = set()  # People who post through another company's app.
        self.connected: set[str] = set()  # Rooms that are shared with another organisation.
        self.commands: set[str] = set()  # The slash commands in the app's manifest.
        self.unavailable: set[str] = set()  # Methods that are retired, or not for this app.
        self.mentions_lack_files = False
        self.page_size = 1000  # Of a thread. Some apps get 15.
        # What the bot has brought about, besides its posts.
        self.statuses: dict[str, str] = {}  # What it shows under a thread, by the root's ts.
        self.unfurled: list[str] = []  # The addresses that Slack fetched to preview them.
        self._event_numbers = count(1)
        self._sent: dict[str, Json] = {}  # Its messages' text and blocks as it sent them, by ts.
        self._edit_times: deque[float] = deque(maxlen=EDITS_A_MINUTE)
        self._uploads: dict[str, File] = {}
        self._filled: set[str] = set()

    def person_id(self, name: str, number: int) -> str:
        return "U0" + _word(name, number)

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        letter, word = ("D", partner.name) if partner else ("C", name)
        return letter + "0" + _word(word, number).rjust(7, "0")

    def post_id(self, room: Room) -> str:
        seconds, micros = divmod(next(self.serial), 1_000_000)
        return f"{int(self.clock.now()) + seconds}.{micros:06}"

    def styles_of(self, post: Post) -> set[tuple[str, str]]:
        text = self._sent.get(post.id, {}).get("text", "")
        found = [("link", label) for _, label in _TOKEN.findall(text)]
        found += [("code", inline) for _, inline in _CODE.findall(text)]
        styles = {"*": "bold", "_": "italic", "~": "strike"}
        found += [(styles[mark], words) for mark, words in _STYLE.findall(_CODE.sub("", text))]
        return {(style, display(words, {}, styled=False)[0]) for style, words in found}

    # Events.

    def message_events(self, post: Post) -> list[Json]:
        command, _, rest = post.text.partition(" ")
        if command in self.commands and not post.thread and not post.author.is_bot:
            slash = {"command": command, "text": self._encode(rest), "trigger_id": post.id}
            who = {"user_id": post.author.id, "user_name": post.author.name, "team_id": TEAM}
            return [slash | who | {"channel_id": post.room.id, "api_app_id": APP}]
        message = self._message(post) | {"channel": post.room.id, "event_ts": post.id}
        subtype = {"subtype": "file_share"} if post.files else {}
        event = message | subtype | {"channel_type": _channel_type(post.room)}
        return [self._wrap(event), *self._twin(post, message)]

    def edit_events(self, post: Post, old_text: str) -> list[Json]:
        ts = self.post_id(post.room)
        message = self._message(post) | {"edited": {"user": post.author.id, "ts": ts}}
        event = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": ts}
        event |= {"message": message, "previous_message": self._message(post, old_text)}
        where = {"channel": post.room.id, "event_ts": ts}
        changed = self._wrap(event | where | {"channel_type": _channel_type(post.room)})
        was_mention = f"<@{self.bot.id}>" in self._encode(old_text)
        return [changed, *([] if was_mention else self._twin(post, message | where))]

    def deletion_events(self, post: Post) -> list[Json]:
        ts = self.post_id(post.room)
        event = {"type": "message", "hidden": True, "ts": ts, "event_ts": ts}
        event |= {"channel": post.room.id, "channel_type": _channel_type(post.room)}
        event["previous_message"] = self._message(post)
        if self._replies_to(post):
            event |= {"subtype": "message_changed", "message": _tombstone(post)}
        else:
            event |= {"subtype": "message_deleted", "deleted_ts": post.id}
        return [self._wrap(event)]

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Json]:
        event = {
            "type": "reaction_added",
            "user": who.id,
            "reaction": _EMOJI.get(emoji, emoji.strip(":")),
            "item": {"type": "message", "channel": post.room.id, "ts": post.id},
            "item_user": post.author.id,
            "event_ts": self.post_id(post.room),
        }
        return [self._wrap(event)]

    def press_events(self, post: Post, who: Person, value: str) -> list[Json]:
        ts = self.post_id(post.room)
        container = {"type": "message", "message_ts": post.id, "channel_id": post.room.id}
        press = {
            "type": "block_actions",
            "api_app_id": APP,
            "trigger_id": f"{ts}.press",
            "team": {"id": TEAM},
            "user": {"id": who.id, "username": who.name, "team_id": TEAM},
            "channel": {"id": post.room.id, "name": post.room.name},
            "container": container | ({"thread_ts": post.thread.id} if post.thread else {}),
            "message": self._message(post),
            "actions": [{"type": "button", "action_id": value, "value": value, "action_ts": ts}],
        }
        return [press]

    def join_events(self, who: Person, room: Room) -> list[Json]:
        ts = self.add_post(room, who, f"@{who.name} has joined the channel").id  # A real message.
        both = {"user": who.id, "channel": room.id, "team": TEAM, "event_ts": ts}
        notice = {"type": "message", "subtype": "channel_join", "channel_type": "channel", "ts": ts}
        return [
            self._wrap({"type": "member_joined_channel", "channel_type": "C"} | both),
            self._wrap(notice | both | {"text": f"<@{who.id}> has joined the channel"}),
        ]

    def _replies_to(self, root: Post) -> list[Post]:
        return [post for post in self.posts.values() if post.thread is root and not post.deleted]

    def _twin(self, post: Post, message: Json) -> list[Json]:
        """Outside DMs, a mention is reported a second time, with less detail."""
        if post.room.partner or f"<@{self.bot.id}>" not in message["text"]:
            return []
        twin = message | {"type": "app_mention"}
        if self.mentions_lack_files:
            twin.pop("files", None)
        return [self._wrap(twin)]

    def _wrap(self, event: Json) -> Json:
        room = self.find_room(event.get("channel"))
        return {
            "token": "unused",
            "team_id": "T0PARTNER" if room and room.name in self.connected else TEAM,
            "api_app_id": APP,
            "type": "event_callback",
            "event_id": f"Ev{next(self._event_numbers):08}",
            "event_time": int(self.clock.now()),
            "event": event,
            "authorizations": [{"team_id": TEAM, "user_id": self.bot.id, "is_bot": True}],
        }

    def _message(self, post: Post, old_text: str | None = None) -> Json:
        author = post.author
        typed = post.text if old_text is None else old_text
        sent = self._sent.get(post.id, {}) if old_text is None else {}
        text = sent.get("text") or self._encode(typed)
        message: Json = {"type": "message", "user": author.id, "ts": post.id, "team": TEAM}
        message["text"] = "" if post.forwarded_from else text
        message |= self._author_fields(author)
        if sent.get("blocks"):
            message["blocks"] = sent["blocks"]
        if message["text"] and not author.is_bot:
            section = {"type": "rich_text_section", "elements": self._elements(typed)}
            message["blocks"] = [{"type": "rich_text", "elements": [section]}]
        if post.thread:
            message |= {"thread_ts": post.thread.id, "parent_user_id": post.thread.author.id}
        if post.files:
            message["files"] = [self._file_in(post.room, file) for file in post.files]
        if post.forwarded_from:
            message["attachments"] = [_share(post.forwarded_from, "C0ELSEWHERE", post.id, text)]
        if (quoted := post.reply_to) and not quoted.deleted:
            words = self._sent.get(quoted.id, {}).get("text") or self._encode(quoted.text)
            share = _share(quoted.forwarded_from or quoted.author, quoted.room.id, quoted.id, words)
            if quoted.files:
                share["files"] = [self._file_in(post.room, file) for file in quoted.files]
            message.setdefault("attachments", []).append(share)
        return message

    def _author_fields(self, author: Person) -> Json:
        """Whatever goes through an app is stamped with it, whether a bot or a person wrote it."""
        if author.is_bot:
            id = "B" + author.id[1:].rjust(8, "0")
            profile = {"id": id, "name": author.display_name, "user_id": author.id}
            return {"bot_id": id, "bot_profile": profile}
        if author.name in self.through_app:
            profile = {"id": "B0RELAY", "name": "Relay", "app_id": "A0RELAY"}
            return {"bot_id": "B0RELAY", "app_id": "A0RELAY", "bot_profile": profile}
        return {"user_profile": _profile_object(author) | {"name": author.name}}

    def _file_in(self, room: Room, file: File) -> Json:
        whole = _file_object(file)
        if room.name in self.connected:
            return {"id": whole["id"], "mode": "file_access", "file_access": "check_file_info"}
        return whole

    def _encode(self, typed: str) -> str:
        """What Slack makes of the words that a person types."""
        # The client takes a leading slash for a command. To send it as text, one types a space.
        return " " * typed.startswith("/") + "".join(
            _URL.sub(r"<\g<0>>", escape(part, quote=False))
            if isinstance(part, str)
            else ("<!channel>" if part is EVERYONE else f"<@{part.id}>")
            for part in self.split_mentions(typed)
        )

    def _elements(self, typed: str) -> list[Json]:
        everyone = {"type": "broadcast", "range": "channel"}
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else (everyone if part is EVERYONE else {"type": "user", "user_id": part.id})
            for part in self.split_mentions(typed)
        ]

    # The Web API.

    def is_send(self, method: str) -> bool:
        return method in _SENDS

    def target_of(self, method: str, body: Json) -> str | None:
        return str(body.get("channel") or body.get("channel_id"))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return {"ok": False, "error": "not_in_channel"}
        return {"ok": False, "error": "ratelimited", "retry_after": ceil(retry_after)}

    def token_refusal(self) -> Json:
        return {"ok": False, "error": "invalid_auth"}

    def server_error(self) -> Json:
        return {"ok": False, "error": "internal_error"}

    def answer(self, method: str, body: Json) -> Json:
        methods: dict[str, Callable[[Json], Json]] = {
            "auth.test": self._identify,
            "chat.postMessage": self._post_message,
            "chat.update": self._update,
            "chat.delete": self._delete,
            "conversations.open": self._open,
            "conversations.replies": self._replies,
            "users.info": self._user_info,
            "agents.sessions.setStatus": self._set_session_status,
            "assistant.threads.setStatus": self._set_thread_status,
            "files.info": self._file_info,
            "files.getUploadURLExternal": self._start_upload,
            "upload": self._receive_upload,
            "files.completeUploadExternal": self._complete_upload,
        }
        try:
            if method not in methods or method in self.unavailable:
                raise _RefusedError("unknown_method")
            return {"ok": True} | methods[method](body)
        except _RefusedError as error:
            return {"ok": False, "error": str(error)}

    def _identify(self, body: Json) -> Json:
        team = {"url": "https://drizzle.slack.com/", "team": "Drizzle", "team_id": TEAM}
        return team | {"user": self.bot.name, "user_id": self.bot.id}

    def _post_message(self, body: Json) -> Json:
        channel = str(body.get("channel"))
        room = self._room(self._dm(channel).id if channel[:1] in ("U", "W") else channel)
        text = _text(body)
        post = self._publish(room, body, text[:MAX_POST])
        cut = {"response_metadata": {"warnings": ["message_truncated"]}} if text[MAX_POST:] else {}
        return {"channel": room.id, "ts": post.id, "message": self._message(post)} | cut

    def _publish(self, room: Room, body: Json, text: str, **details: Any) -> Post:
        root = None
        if body.get("thread_ts"):
            parent = self._root(room, body["thread_ts"], "invalid_thread_ts")
            root = parent.thread or parent
        shown, pings = self._display(text, body)
        details |= {"thread": root, "pings_room": pings, "buttons": _buttons(body)}
        if root and self.statuses.get(root.id) != "processing":  # A reply clears any other.
            self._show_status(room, root, "", 0)
        if body.get("unfurl_links") is not False or body.get("unfurl_media") is not False:
            self.unfurled += _URL.findall(text)
        ts = self.post_id(room)
        self._sent[ts] = {"text": text, "blocks": body.get("blocks")}
        return self.publish(room, shown, id=ts, **details)

    def _update(self, body: Json) -> Json:
        now = self.clock.now()
        if len(self._edit_times) == EDITS_A_MINUTE and (wait := self._edit_times[0] + 60 - now) > 0:
            return self.refusal(wait)
        self._edit_times.append(now)
        room = self._room(body.get("channel"))
        text = _text(body)
        post = self._post(room, body.get("ts"), "message_not_found")
        if post.author is not self.bot:
            raise _RefusedError("cant_update_message")
        if len(text.encode(errors="replace")) > MAX_EDIT:
            raise _RefusedError("msg_too_long")
        shown, pings = self._display(text, body)
        self._sent[post.id] = {"text": text, "blocks": body.get("blocks")}
        post.buttons = _buttons(body)
        post.pings_room |= pings
        self.revise(post, shown)
        return {"channel": room.id, "ts": post.id, "text": text, "message": self._message(post)}

    def _delete(self, body: Json) -> Json:
        room = self._room(body.get("channel"))
        post = self._post(room, body.get("ts"), "message_not_found")
        if post.author is not self.bot:
            raise _RefusedError("cant_delete_message")
        self.withdraw(post)
        return {"channel": room.id, "ts": post.id}

    def _display(self, text: str, body: Json) -> tuple[str, bool]:
        names = {each.id: each.name for each in self.people.values()}
        names |= {each.id: each.name for each in self.rooms.values()}
        links_names = bool(body.get("link_names")) or body.get("parse") == "full"
        if blocks := body.get("blocks"):  # The text is then only for notifications.
            sections = [block["text"] for block in blocks if block.get("type") == "section"]
            if not all(0 < len(each["text"]) <= MAX_SECTION for each in sections):
                raise _RefusedError("invalid_blocks")
            text = "\n".join(each["text"] for each in sections)
            links_names = not all(each.get("verbatim") for each in sections)
        return display(text, names, styled=body.get("mrkdwn", True), links_names=links_names)

    def _open(self, body: Json) -> Json:
        return {"channel": {"id": self._dm(str(body.get("users"))).id}}

    def _replies(self, body: Json) -> Json:
        room = self._room(body.get("channel"))
        root = self._root(room, body.get("ts"), "thread_not_found")
        if (room.id, root.id) not in self.posts:  # Only taken to exist: nothing is known of it.
            return {"messages": [], "has_more": False}
        oldest = float(body.get("oldest") or 0)
        latest = float(body.get("latest") or "inf")
        ends = (body.get("oldest"), body.get("latest")) if body.get("inclusive") else ()
        replies = self._replies_to(root)
        posts = [post for post in replies if oldest < float(post.id) < latest or post.id in ends]
        start = int(body.get("cursor") or 0)
        end = start + min(int(body.get("limit") or 1000), self.page_size)
        more = {"response_metadata": {"next_cursor": str(end)}} if posts[end:] else {}
        first = _tombstone(root) if root.deleted else self._message(root) | {"thread_ts": root.id}
        messages = [first, *map(self._message, posts[start:end])]
        return {"messages": messages, "has_more": bool(more)} | more

    def _user_info(self, body: Json) -> Json:
        who = self._person(body.get("user"))
        user = {"id": who.id, "name": who.name, "is_bot": who.is_bot}
        return {"user": user | {"profile": _profile_object(who)}}

    def _set_session_status(self, body: Json) -> Json:
        if body.get("status") not in ("processing", "active", "suspended", "closed"):
            raise _RefusedError("invalid_arguments")
        return self._set_status(body, "processing" if body["status"] == "processing" else "", 3600)

    def _set_thread_status(self, body: Json) -> Json:
        return self._set_status(body, body.get("status") or "", 120)

    def _set_status(self, body: Json, status: str, seconds: float) -> Json:
        room = self._room(body.get("channel_id"))
        root = self._root(room, body.get("thread_ts"), "invalid_thread_ts")
        self._show_status(room, root, status, seconds if status else 0)
        return {}

    def _show_status(self, room: Room, root: Post, status: str, seconds: float) -> None:
        self.statuses.pop(root.id, None)
        if status:
            self.statuses[root.id] = status
        self.show_typing(room, root, seconds)

    def _file_info(self, body: Json) -> Json:
        files = (_file_object(file) for post in self.posts.values() for file in post.files)
        if found := next((each for each in files if each["id"] == body.get("file")), None):
            return {"file": found}
        raise _RefusedError("file_not_found")

    def _start_upload(self, body: Json) -> Json:
        if not (body.get("filename") and body.get("length")):
            raise _RefusedError("invalid_arguments")
        file = File(body["filename"], str(next(self.serial)))
        id = _file_object(file)["id"]
        self._uploads[id] = file
        return {"file_id": id, "upload_url": f"https://files.slack.com/upload/v1/{id}"}

    def _receive_upload(self, body: Json) -> Json:
        id = str(body.get("url")).rpartition("/")[2]
        if id not in self._uploads or not isinstance(body.get("file"), Path):
            raise _RefusedError("invalid_arguments")
        self._filled.add(id)
        return {}

    def _complete_upload(self, body: Json) -> Json:
        room = self._room(body.get("channel_id"))
        ids = [each.get("id") for each in body.get("files") or ()]
        if not ids or not self._filled.issuperset(ids):
            raise _RefusedError("file_not_found")
        files = [self._uploads[id] for id in ids]
        self._publish(room, body, body.get("initial_comment", ""), files=files)
        self._filled.difference_update(ids)  # An upload can be completed only once.
        return {"files": body["files"]}

    def _room(self, id: object) -> Room:
        if room := self.find_room(id):
            return room
        raise _RefusedError("channel_not_found")

    def _post(self, room: Room, ts: object, error: str) -> Post:
        if post := isinstance(ts, str) and self.find_post(room, ts):
            return post
        raise _RefusedError(error)

    def _root(self, room: Room, ts: object, error: str) -> Post:
        """A thread goes on under a deleted message for as long as it has replies."""
        post = self.posts.get((room.id, str(ts)))
        if post and post.deleted and self._replies_to(post):
            return post
        return self._post(room, ts, error)

    def _person(self, id: object) -> Person:
        if person := self.find_person(id):
            return person
        raise _RefusedError("user_not_found")

    def _dm(self, user: str) -> Room:
        if self.accept_any and not self.find_person(user):
            return Room(f"dm-{user}", "D" + user[1:])
        return self.room("dm", self._person(user))


def _word(name: str, number: int) -> str:
    """Ids that a learner can read, where the name allows it."""
    return name.upper() if re.fullmatch("[a-z]+", name) else str(number)


def _channel_type(room: Room) -> str:
    return "im" if room.partner else "channel"


def _tombstone(root: Post) -> Json:
    """What stands in for a deleted message that has replies."""
    message = {"type": "message", "subtype": "tombstone", "user": "USLACKBOT", "hidden": True}
    return message | {"text": "This message was deleted.", "ts": root.id, "thread_ts": root.id}


def _profile_object(person: Person) -> Json:
    return {"display_name": person.display_name, "real_name": person.display_name}


def _file_object(file: File) -> Json:
    id = "F" + file.id.rjust(8, "0")
    folder = f"https://files.slack.com/files-pri/{TEAM}-{id}"
    return {
        "id": id,
        "name": file.name,
        "mimetype": file.content_type,
        "url_private": f"{folder}/{quote(file.name)}",
        "url_private_download": f"{folder}/download/{quote(file.name)}",
    }


def _share(author: Person, channel: str, ts: str, text: str) -> Json:
    origin = {"author_id": author.id, "author_name": author.display_name, "channel_id": channel}
    return {"is_msg_unfurl": True, "is_share": True, "ts": ts, "text": text} | origin


def _buttons(body: Json) -> dict[str, str]:
    rows = (block["elements"] for block in body.get("blocks") or () if block["type"] == "actions")
    return {each["text"]["text"]: each.get("value", "") for row in rows for each in row}


def _text(body: Json) -> str:
    text = body.get("text")
    if not isinstance(text, str) or not text.strip():
        raise _RefusedError("no_text")
    return text


# Mrkdwn as Slack's client shows it. The adapter's own reader could share a mistake with its writer.

# Each pattern starts with its mark and then looks behind, so that a search skips plain text.
_CODE = re.compile(r"`(?:``\n?(.+?)\n?```|(?<![\w\xad]`)([^`\n]+)`(?![\w\xad]))", re.DOTALL)
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_STYLE = re.compile(r"([*_~])(?<![^\W_].)(?<!\xad.)(?=\S)([^\n]{0,4000}?\S)\1(?![^\W_]|\xad)")
_QUOTE = re.compile(r"(?:>(?<![^\n]>)|&gt;(?<![^\n]&gt;)) ?")
_BROADCAST = re.compile(r"<!(?:channel|here|everyone|group)(?:\|[^<>]*)?>")
_TYPED_BROADCAST = re.compile(r"(?<!\w)@(?:channel|here|everyone)\b")
_ENTITY = re.compile("&(?:amp|lt|gt);")
_HELD = re.compile("\0([0-9]+)\0")


def display(
    mrkdwn: str, names: Mapping[str, str], *, styled: bool = True, links_names: bool = False
) -> tuple[str, bool]:
    """The words that people read, and whether the whole room is notified."""
    pings = _BROADCAST.search(mrkdwn) or (links_names and _TYPED_BROADCAST.search(mrkdwn))
    held: list[str] = []

    def hold(text: str) -> str:
        """Set code and links aside, since marks inside them are not formatting."""
        held.append(text)
        return f"\0{len(held) - 1}\0"

    def spell(token: re.Match[str]) -> str:
        sigil, id = token[1][0], token[1][1:]
        if sigil in "@#!":
            return sigil.replace("!", "@") + names.get(id, id)
        return token[2] or token[1]

    text = _TOKEN.sub(lambda token: hold(spell(token)), mrkdwn.replace("\0", ""))
    if styled:
        text = _QUOTE.sub("", _CODE.sub(lambda code: hold(code[1] or code[2]), text))
        for _ in "*_~":  # Styles nest.
            text, found = _STYLE.subn(lambda style: style[2], text)
            if not found:
                break
    for _ in range(2 if held else 0):  # Code can hold a link.
        text = _HELD.sub(lambda place: held[int(place[1])], text)
    text = _ENTITY.sub(lambda entity: unescape(entity[0]), text)
    return text.replace("\u200b", "").replace("\xad", ""), bool(pings)
