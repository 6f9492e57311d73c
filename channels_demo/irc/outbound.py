"""The sending half of the IRC adapter: one PRIVMSG per line.

`api.call(command, {"params": [...], "tags": {...}})` writes one line. It returns the server's
answer to it as `{"command", "params", "tags"}`, or `{}`: a plain server says nothing on success.
"""

import re

from channels_demo.irc.markup import strip_codes, to_lines
from channels_demo.irc.wire import MAX_LINE, Network
from channels_demo.toolkit.packaged import Json, PackagedAdapter
from kernel import DeliveryInfo, NotDispatchedError, RateLimitedError, RefusedError, Styled

_ONE_TARGET = re.compile(r"[^\x00\r\n ,:][^\x00\r\n ,]*")
_TRY_AGAIN = ("263", "439", "707")
_DEFAULT_WAIT = 30  # Those numerics give no time in a form that programs can read.
# These numerics and FAIL codes are about the login or the server, and not about the message.
_MAY_PASS = {"400", "437", "451", "464", "465", "INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE"}


class IrcOutbound(PackagedAdapter):
    channel = "irc"
    limit = MAX_LINE
    uploads = False
    network: Network

    def pieces(self, whole: Styled, info: DeliveryInfo) -> list[Styled]:
        """Unlike elsewhere, how much fits in a message depends on where it goes."""
        room = self.network.room_for_text(self._target(info))
        if room < 32:
            raise RefusedError("the target's name leaves no room for text in an IRC line")
        return [Styled(line) for line in to_lines(whole, room)]

    def shown(self, piece: Styled) -> str:
        return strip_codes(piece.text)

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        body: Json = {"params": [self._target(info), piece.text]}
        plan = info.reply
        if plan.mode in ("reply", "thread") and plan.reply_to_id and self._takes_tags(info):
            body["tags"] = dict.fromkeys(("+reply", "+draft/reply"), plan.reply_to_id)
        id: str | None = ((await self._call("PRIVMSG", body)).get("tags") or {}).get("msgid")
        return id

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        if self._takes_tags(info):
            tags = {"+typing": "active" if on else "done"}
            await self._call("TAGMSG", {"params": [self._target(info)], "tags": tags})

    def _takes_tags(self, info: DeliveryInfo) -> bool:
        if (capabilities := self.network.capabilities) is None:
            return info.reply.reply_to_id is not None  # A msgid comes only with message-tags.
        return "message-tags" in capabilities

    def _target(self, info: DeliveryInfo) -> str:
        target = info.reply.target
        if info.reply.mode == "direct" and self.network.channel_of(target):
            target = info.context.sender.username or ""
        if not _ONE_TARGET.fullmatch(target):
            raise RefusedError(f"{target!r} is not one IRC nick or channel")
        return target

    async def _call(self, command: str, body: Json) -> Json:
        response = await self.api.call(command, body)
        answer = str(response.get("command", ""))
        if answer in _TRY_AGAIN:
            raise RateLimitedError(float(response.get("retry_after", _DEFAULT_WAIT)))
        if answer == "FAIL" or answer.startswith(("4", "5", "716", "9")):
            params = response.get("params") or [""]
            problem = f"{command} was refused: {answer} {params[-1]}"
            code = params[1] if answer == "FAIL" and len(params) > 1 else answer
            if code in _MAY_PASS:
                raise NotDispatchedError(problem)
            raise RefusedError(problem)
        if answer == "ERROR":
            raise ConnectionError("the server closed the connection")
        return response
