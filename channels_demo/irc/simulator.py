"""An IRC server: what people do as lines, and what it accepts and refuses from the bot."""

import re
from datetime import UTC, datetime
from itertools import count
from math import ceil
from typing import Any

from irctokens.hostmask import hostmask
from irctokens.line import Line, build, tokenise

from channels_demo.irc.markup import strip_codes, to_lines
from channels_demo.irc.wire import MAX_LINE, Network, write_line
from channels_demo.toolkit.scene import Json, Person, Post, Room
from channels_demo.toolkit.simulator import Simulator
from kernel import Styled

SERVER = "irc.drizzle.test"
CAPABILITIES = "account-tag draft/message-redaction echo-message message-tags server-time"


class IrcSimulator(Simulator):
    """A server with the IRCv3 tags. Everybody is logged in to an account, except Eve."""

    platform = "irc"
    # "redelivery", because a bouncer plays lines back.
    features = frozenset({"bots", "code", "echoes", "redelivery", "typing", "whole_events"})
    limit = 400

    def __init__(
        self, *, bot_id: str | None = None, bot_name: str | None = None, **options: Any
    ) -> None:
        nick = hostmask(bot_id or bot_name or "bot").nickname
        super().__init__(bot_id=bot_id or nick, bot_name=nick, **options)
        self.network = Network(nick)
        self.network.support["STATUSMSG"] = "@%+"
        self._connections = count(1)

    def name_connection(self) -> str:
        return f"sim{next(self._connections)}"

    def person_id(self, name: str, number: int) -> str:
        return _mask_of(name) if name == "eve" else f"account:{name}"

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        return (partner.name if partner else f"#{name}").lower()

    def post_id(self, room: Room) -> str:
        return f"m{next(self.serial)}"

    # What people do.

    def welcome(self) -> list[str]:
        """The lines that a client gets as it connects and joins the channels."""
        nick = self.bot.name
        rules = "CASEMAPPING=rfc1459 CHANTYPES=#& STATUSMSG=@%+ BOT=B"
        channels = [room for room in self.rooms.values() if not room.partner]
        return [
            f":{SERVER} CAP * ACK :{CAPABILITIES}",
            f":{SERVER} 001 {nick} :Welcome, {nick}",
            f":{SERVER} 005 {nick} {rules} :are supported by this server",
            *(line for room in channels for line in self.join_events(self.bot, room)),
        ]

    def message_events(self, post: Post) -> list[Any]:
        target = self._target(post.author, post.room)
        if post.author is self.bot:
            texts = [post.text]
        else:  # A person's client sends a long or pasted text as several messages.
            room = _room_for_text(post.author, target) - len("\x01ACTION \x01")
            texts = [
                re.sub(r"^/me (.*)", "\x01ACTION \\1\x01", line)
                for line in to_lines(Styled(self._as_typed(post.text)), room)
            ]
        ids = (f"{post.id}.{number}" if number else post.id for number in count())
        return [
            self._line(post.author, "PRIVMSG", [target, text], {"msgid": id})
            for text, id in zip(texts, ids, strict=False)
        ]

    def deletion_events(self, post: Post) -> list[Any]:
        """A long text went out as several lines, and each is redacted by itself."""
        target = self._target(post.author, post.room)
        ids = [post.id, *(f"{post.id}.{number}" for number in range(1, len(post.events)))]
        return [
            self._line(post.author, "REDACT", [target, id], {"msgid": self.post_id(post.room)})
            for id in ids
        ]

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Any]:
        tags = {"msgid": self.post_id(post.room), "+reply": post.id, "+draft/react": emoji}
        return [self._line(who, "TAGMSG", [self._target(who, post.room)], tags)]

    def join_events(self, who: Person, room: Room) -> list[Any]:
        return [] if room.partner else [self._line(who, "JOIN", [room.id], {})]

    def _as_typed(self, text: str) -> str:
        """IRC has no mentions, only the habit of starting with "nick: "."""
        pieces = self.split_mentions(text)
        words = [piece if isinstance(piece, str) else piece.name for piece in pieces]
        if len(pieces) > 1 and isinstance(pieces[0], Person) and words[1].startswith(" "):
            words[0] += ":"
        return "".join(words)

    def _target(self, author: Person, room: Room) -> str:
        return self.bot.name if room.partner and author is not self.bot else room.id

    def _line(self, who: Person, command: str, params: list[str], tags: dict[str, str]) -> str:
        time = datetime.fromtimestamp(self.clock.now(), UTC).isoformat(timespec="milliseconds")
        tags = tags | {"time": time.replace("+00:00", "Z")}
        if who.id.startswith("account:"):
            tags["account"] = who.name
        if who.is_bot:
            tags["bot"] = ""
        # Somebody who takes another's name gets their nick too, but not their host or account.
        posing = who.display_name.lower()
        mask = _mask_of(who.name)
        if posing in self.people:
            mask = posing + mask.removeprefix(who.name)
        if command != "PRIVMSG":
            return build(command, params, mask, tags).format()
        # Servers put a colon before a text even where it is one word.
        return build(command, [*params[:-1], ""], mask, tags).format() + params[-1]

    # What the bot writes.

    def is_send(self, method: str) -> bool:
        return method.upper() in ("PRIVMSG", "NOTICE")

    def target_of(self, method: str, body: Json) -> str | None:
        return self.network.fold(str((body.get("params") or [""])[0]))

    def refusal(self, retry_after: float | None) -> Json:
        if retry_after is None:
            return self._numeric("404", "Cannot send to channel")
        reason = f"Target change too fast. Please wait {ceil(retry_after)} seconds."
        return self._numeric("439", reason) | {"retry_after": retry_after}

    def token_refusal(self) -> Json:
        return self._numeric("451", "You have not registered")

    def answer(self, method: str, body: Json) -> Json:
        """A server sees only bytes: what follows a line break in a text is the next command."""
        lines = [line for line in re.split(r"[\r\n]", write_line(method, body)) if line.strip()]
        answers = [self._obey(line) for line in lines]
        return next((each for each in answers if each.get("command", "").isdigit()), answers[0])

    def _obey(self, raw: str) -> Json:
        untagged = raw.partition(" ")[2] if raw.startswith("@") else raw
        if len(untagged.encode(errors="replace")) + len("\r\n") > MAX_LINE:
            return self._numeric("417", "Input line was too long")
        try:
            line = tokenise(raw)
        except (ValueError, LookupError):
            return self._numeric("421", "Unknown command")
        if line.command not in ("PRIVMSG", "NOTICE", "TAGMSG"):
            return self._numeric("421", "Unknown command")
        if not line.params:
            return self._numeric("411", "No recipient given")
        if (room := self._room_at(line.params[0])) is None:
            return self._numeric("401", "No such nick/channel")
        if line.command != "TAGMSG":
            return self._relay(line, room)
        if state := (line.tags or {}).get("+typing"):
            self.show_typing(room, None, seconds=6 if state == "active" else 0)
        return {}

    def _relay(self, line: Line, room: Room) -> Json:
        target, text = [*line.params, ""][:2]
        if not text:
            return self._numeric("412", "No text to send")
        # The line is cut, without a word, where our prefix pushes it past the limit.
        fits = _room_for_text(self.bot, target)
        text = text.encode(errors="replace")[:fits].decode(errors="replace")
        if text.startswith("\x01ACTION "):
            text = text.replace("\x01ACTION", f"* {self.bot.name}", 1)
        elif text.startswith("\x01"):  # Other people's clients act on it, and show nothing.
            return {}
        tags = line.tags or {}
        quoted = self.find_post(room, tags.get("+reply") or tags.get("+draft/reply"))
        post = self.publish(room, strip_codes(text), reply_to=quoted)
        return {"command": line.command, "params": [target, text], "tags": {"msgid": post.id}}

    def _room_at(self, target: str) -> Room | None:
        fold = self.network.fold
        place = self.network.channel_of(target)
        name = fold(place[1] if place else target)
        for person in self.people.values():
            if fold(person.name) == name:
                return self.room("dm", person)
        return next((r for r in self.rooms.values() if fold(r.id) == name), self.find_room(name))

    def _numeric(self, code: str, reason: str) -> Json:
        return {"command": code, "params": [self.bot.name, reason]}


def _room_for_text(who: Person, target: str) -> int:
    return MAX_LINE - len(f":{_mask_of(who.name)} PRIVMSG {target} :\r\n".encode())


def _mask_of(nick: str) -> str:
    return f"{nick}!~{nick[:9]}@{nick[:20]}.drizzle.test"
