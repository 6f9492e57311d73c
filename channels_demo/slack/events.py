"""The simulator's first half: what people do, as Slack's events, quirks included."""

import re
from html import escape
from itertools import count
from typing import Any
from urllib.parse import quote

from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import File, Person, Post, Room
from channels_demo.toolkit.simulator import EVERYONE, Simulator

TEAM, APP = "T0DRIZZLE", "A0DRIZZLE"
_EMOJI = {"👍": "+1", "👎": "-1", "❤️": "heart", "🎉": "tada", "👀": "eyes", "🚀": "rocket"}
_URL = re.compile(r"https?://[^\s<>|]*[^\s<>|.,;:!?)]")


class SlackEvents(Simulator):
    """People, rooms and events. `SlackSimulator` adds the Web API."""

    platform = "slack"
    limit = 4000
    features = Simulator.features.union(
        ("threads", "subthreads", "replies", "forwards", "files", "albums"),
        ("bots", "echoes", "broadcasts"),
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._event_numbers = count(1)
        self._mrkdwn: dict[str, str] = {}  # The bot's messages as it sent them, by ts.

    def person_id(self, name: str, number: int) -> str:
        return "U0" + _word(name, number)

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        letter, word = ("D", partner.name) if partner else ("C", name)
        return letter + "0" + _word(word, number).rjust(7, "0")

    def post_id(self, room: Room) -> str:
        seconds, micros = divmod(next(self.serial), 1_000_000)
        return f"{int(self.clock.now()) + seconds}.{micros:06}"

    def message_events(self, post: Post) -> list[Json]:
        message = self._message(post) | {"channel": post.room.id, "event_ts": post.id}
        subtype = {"subtype": "file_share"} if post.files else {}
        event = message | subtype | {"channel_type": _channel_type(post.room)}
        return [self._wrap(event), *self._twin(post, message)]

    def edit_events(self, post: Post, old_text: str) -> list[Json]:
        ts, before = self.post_id(post.room), self._encode(old_text)
        message = self._message(post) | {"edited": {"user": post.author.id, "ts": ts}}
        event = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": ts}
        event |= {"message": message, "previous_message": self._message(post, old_text)}
        where = {"channel": post.room.id, "event_ts": ts}
        changed = self._wrap(event | where | {"channel_type": _channel_type(post.room)})
        was_mention = f"<@{self.bot.id}>" in before
        return [changed, *([] if was_mention else self._twin(post, message | where))]

    def deletion_events(self, post: Post) -> list[Json]:
        ts = self.post_id(post.room)
        event = {"type": "message", "hidden": True, "ts": ts, "event_ts": ts}
        event |= {"channel": post.room.id, "channel_type": _channel_type(post.room)}
        event["previous_message"] = self._message(post)
        if self._replies_to(post):
            event |= {"subtype": "message_changed", "message": tombstone(post)}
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
        return [self._wrap(message | {"type": "app_mention"})]

    def _wrap(self, event: Json) -> Json:
        return {
            "token": "unused",
            "team_id": TEAM,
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
        text = (old_text is None and self._mrkdwn.get(post.id)) or self._encode(typed)
        message: Json = {"type": "message", "user": author.id, "ts": post.id, "team": TEAM}
        message["text"] = "" if post.forwarded_from else text
        if author.is_bot:
            message["bot_id"] = "B" + author.id[1:].rjust(8, "0")
            message["bot_profile"] = {"id": message["bot_id"], "name": author.display_name}
        else:
            message["user_profile"] = profile_object(author) | {"name": author.name}
        if message["text"] and not author.is_bot:
            section = {"type": "rich_text_section", "elements": self._elements(typed)}
            message["blocks"] = [{"type": "rich_text", "elements": [section]}]
        if post.thread:
            message |= {"thread_ts": post.thread.id, "parent_user_id": post.thread.author.id}
        if post.files:
            message["files"] = [file_object(file) for file in post.files]
        if post.forwarded_from:
            message["attachments"] = [_share(post.forwarded_from, "C0ELSEWHERE", post.id, text)]
        if (quoted := post.reply_to) and not quoted.deleted:
            words = self._mrkdwn.get(quoted.id) or self._encode(quoted.text)
            share = _share(quoted.author, quoted.room.id, quoted.id, words)
            share |= {"files": [file_object(file) for file in quoted.files]} if quoted.files else {}
            message.setdefault("attachments", []).append(share)
        return message

    def _encode(self, typed: str) -> str:
        """What Slack makes of the words that a person types."""
        return "".join(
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


def _word(name: str, number: int) -> str:
    """Ids that a learner can read, where the name allows it."""
    return name.upper() if re.fullmatch("[a-z]+", name) else str(number)


def _channel_type(room: Room) -> str:
    return "im" if room.partner else "channel"


def tombstone(root: Post) -> Json:
    """What stands in for a deleted message that has replies."""
    message = {"type": "message", "subtype": "tombstone", "user": "USLACKBOT", "hidden": True}
    return message | {"text": "This message was deleted.", "ts": root.id, "thread_ts": root.id}


def profile_object(person: Person) -> Json:
    return {"display_name": person.display_name, "real_name": person.display_name}


def file_object(file: File) -> Json:
    id = "F" + file.id.rjust(8, "0")
    url = f"https://files.slack.com/files-pri/{TEAM}-{id}/{quote(file.name)}"
    return {"id": id, "name": file.name, "mimetype": file.content_type, "url_private": url}


def _share(author: Person, channel: str, ts: str, text: str) -> Json:
    origin = {"author_id": author.id, "author_name": author.display_name, "channel_id": channel}
    return {"is_msg_unfurl": True, "is_share": True, "ts": ts, "text": text} | origin
