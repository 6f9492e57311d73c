"""The simulator's second half: an IRC server, with what it accepts and refuses."""

import re
from math import ceil

from irctokens.line import Line, tokenise

from channels_demo.irc.events import IrcEvents, mask_of
from channels_demo.irc.markup import strip_codes
from channels_demo.irc.reading import Network
from channels_demo.irc.wire import MAX_LINE, write_line
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import Room


class IrcSimulator(IrcEvents):
    """A server with the IRCv3 tags. Everybody is logged in to an account, except Eve."""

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
        return {} if line.command == "TAGMSG" else self._relay(line, room)

    def _relay(self, line: Line, room: Room) -> Json:
        target, text = [*line.params, ""][:2]
        if not text:
            return self._numeric("412", "No text to send")
        # The line is cut, without a word, where our prefix pushes it past the limit.
        fits = Network(mask_of(self.bot.name)).room_for_text(target)
        text = text.encode(errors="replace")[:fits].decode(errors="replace")
        if text.startswith("\x01ACTION "):
            text = text.replace("\x01ACTION", f"* {self.bot.name}", 1)
        elif text.startswith("\x01"):  # Other people's clients act on it, and show nothing.
            return {}
        quoted = self.find_post(room, (line.tags or {}).get("+draft/reply"))
        post = self.publish(room, strip_codes(text), reply_to=quoted)
        return {"command": line.command, "params": [target, text], "tags": {"msgid": post.id}}

    def _room_at(self, target: str) -> Room | None:
        fold, place = self.network.fold, self.network.channel_of(target)
        name = fold(place[1] if place else target)
        for person in self.people.values():
            if fold(person.name) == name:
                return self.room("dm", person)
        return next((r for r in self.rooms.values() if fold(r.id) == name), self.find_room(name))

    def _numeric(self, code: str, reason: str) -> Json:
        return {"command": code, "params": [self.bot.name, reason]}
