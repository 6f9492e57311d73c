"""Mistakes in sending a reply."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from channels_demo.checks.gallery.index import caught_by
from channels_demo.checks.gallery.receiving import spoil
from channels_demo.feishu import FeishuAdapter
from channels_demo.irc import IrcAdapter
from channels_demo.slack import SlackAdapter
from channels_demo.telegram import TelegramAdapter
from kernel import (
    DeliveryInfo,
    Event,
    NotDispatchedError,
    PartialDeliveryError,
    Payload,
    RateLimitedError,
    ReplyPlan,
    Styled,
    characters,
    chunk,
)


@caught_by("answers_in_the_thread")
class AnswersInGeneral(TelegramAdapter):
    """Sends with the chat's id alone."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return facts.replace(reply=ReplyPlan(to=facts.reply.to))


@caught_by("a_reply_is_no_thread")
class TakesRootIdForATopic(FeishuAdapter):
    """Plain replies have a `root_id` too."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return spoil(facts, "reply", message_thread_id=event.raw.message.root_id or None)


@caught_by("a_failure_keeps_the_audience")
class FallsBackToADm(TelegramAdapter):
    """When the group refuses, writes to the sender."""

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        try:
            return await super().deliver(payload, info)
        except NotDispatchedError:
            private = info.context.replace(reply=ReplyPlan(to=info.context.sender.id))
            return await super().deliver(payload, replace(info, context=private))


@caught_by("a_long_reply_arrives_whole")
class CountsCharacters(TelegramAdapter):
    """Telegram counts an emoji as two."""

    def __init__(self, api: Any, bot_id: str) -> None:
        super().__init__(api, bot_id=bot_id)
        self.outbound.split = lambda text, info: list(chunk(text, 4096, characters))


@caught_by("a_rate_limit_is_waited_out")
class RetriesTooSoon(TelegramAdapter):
    """Waits a moment of its own choosing, whatever `retry_after` says."""

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        try:
            return await super().send(piece, info, key)
        except RateLimitedError:
            raise RateLimitedError(0.01) from None


@caught_by("a_reply_pings_no_room")
class DoesNotEscape(SlackAdapter):
    """Posts the agent's text as it is."""

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> None:
        await self.api.call("chat.postMessage", {"channel": info.reply.target, "text": piece.text})


@caught_by("text_stays_text")
class WritesLineBreaks(IrcAdapter):
    """Whatever follows a line break is a command to the server."""

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        await self.api.call("PRIVMSG", {"params": [info.reply.target, payload.text]})


@caught_by("a_refusal_is_reported")
class IgnoresTheResponse(SlackAdapter):
    """Slack says `"ok": false` with HTTP 200."""

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        with suppress(NotDispatchedError):
            return await super().send(piece, info, key)
        return None


@caught_by("a_timeout_is_not_resent")
class RetriesBlindly(TelegramAdapter):
    """Repeats a send that may have arrived, on a platform with no idempotency key."""

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        try:
            return await super().send(piece, info, key)
        except TimeoutError:
            return await super().send(piece, info, key)


@caught_by("half_a_reply_is_reported")
class HidesWhatWasSent(TelegramAdapter):
    """Reports "not sent" with half the reply on screen, so a redelivery doubles it."""

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        try:
            return await super().deliver(payload, info)
        except PartialDeliveryError as error:
            raise NotDispatchedError("the reply failed") from error
