"""One payload's way out: hooks, the send, its finalization, and one honest outcome."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from kernel.calls import Warn, awaited, call, finish, notify
from kernel.delivery.contract import Delivered, DeliveryInfo, PartialDeliveryError, Settlement
from kernel.errors import NotDispatchedError, wrong_return
from kernel.extras.choices import Offering
from kernel.extras.durable import Outbox
from kernel.extras.hooks import Hooks
from kernel.extras.preview import holds_all_of
from kernel.extras.speech import is_silence, spoken
from kernel.store import Store


@dataclass
class Send:
    """Fills in a settlement as it goes, so that even a cancelled run tells the truth."""

    settlement: Settlement
    info: DeliveryInfo
    delivery: Any
    hooks: Hooks
    warn: Warn
    outbox: Outbox | None
    offers: Store | None  # Where to keep an offer, if the payload has choices.
    shown: Delivered | None = None  # What people can see of this payload already.
    offering: Offering | None = None

    async def start(self, draft: Delivered | None) -> asyncio.Task[None] | None:
        """Send, in place of any draft. Returns the task of a finalization that is under way."""
        settlement = self.settlement
        self.shown = draft
        if draft and draft.message_ids:
            self.info.preview_id = draft.message_ids[0]
            self.info.preview_text = draft.content
        try:
            if not await self._prepare():
                return None
            await self._open_offer()
            await self._attempt()
        except Exception as error:
            self._fail(error)  # With a draft on screen, it is not true that nothing was sent.
            raise
        except asyncio.CancelledError:
            if self.info.may_have_sent is False and not self.shown:
                settlement.outcome = "not_sent"
            await finish(self._settle_offer())
            raise
        if self.outbox and self.outbox.entry.in_doubt and not settlement.error:
            settlement.outcome = "unknown"

        first = settlement.delivered
        if first and first.finalization and not settlement.error:
            # An answer with nothing but a finalization leaves the whole send to that.
            if first.visible_reply_sent and first.model_fields_set != {"finalization"}:
                self.shown = first
            settlement.outcome = "unknown"
            return asyncio.create_task(self._finalize(first.finalization))
        await self._report()
        return None

    async def _prepare(self) -> bool:
        """Settle what is to be sent. False if that is nothing."""
        settlement = self.settlement
        if self._skip_if_blank():
            return False
        if self.info.context.is_silent:  # G9
            is_muted = self.info.reply.mode == "none"
            settlement.end("suppressed", "reply_mode_none" if is_muted else "observe_only")
            return False
        said = settlement.payload
        if self.outbox and (begun := self.outbox.resume(said, self.info)):
            settlement.payload = begun  # The hooks have had their say in an earlier attempt.
            return True
        settlement.payload = said.with_text(spoken(said.text))
        if self._skip_if_blank():
            return False
        if reason := await self.hooks.rewrite(settlement, self.info, self.warn):
            settlement.end("suppressed", reason)
            await self._report()
            return False
        if self._skip_if_blank():
            return False
        if self.outbox:
            await self.outbox.begin(said, settlement.payload, self.info)
        return True

    def _skip_if_blank(self) -> bool:
        settlement = self.settlement
        text = settlement.payload.text.strip()
        if text and not is_silence(text):
            return False
        if settlement.payload.media or settlement.payload.choices:
            settlement.payload = settlement.payload.with_text("")
            return False
        settlement.end("skipped", "no_reply" if text else "empty")
        return True

    async def _open_offer(self) -> None:
        settlement = self.settlement
        if settlement.payload.choices and self.offers:
            self.offering = Offering(self.offers, settlement.payload, self.info)
            settlement.payload = await self.offering.open(self.delivery)
            if self.outbox:
                self.outbox.entry.offer_id = self.offering.id

    async def _attempt(self) -> None:
        self.settlement.outcome = "unknown"
        try:
            self._settle(await self._deliver())
        except Exception as error:
            self._fail(error)

    async def _deliver(self) -> object:
        if self.outbox:
            return await self.outbox.deliver(self.settlement.payload, self.info)
        if self.shown and holds_all_of(self.shown, self.settlement.payload):
            # The draft's post timed out, so this text may be on screen. Sending could double it.
            self.shown = None
            raise TimeoutError("the draft held the whole reply, and got no answer")
        return await call(self.delivery.deliver, self.settlement.payload, self.info)

    async def _finalize(self, finalization: Awaitable[Any]) -> None:
        try:
            self._settle(await awaited(finalization))
        except Exception as error:
            self._fail(error)
        await self._report()

    async def _settle_offer(self) -> None:
        if self.offering:
            await notify("storing the offer", self.warn, self.offering.settle, self.settlement)

    async def _report(self) -> None:
        await self._settle_offer()
        await self.hooks.report(self.settlement, self.info, self.delivery, self.warn)

    def _settle(self, answer: object) -> None:
        """The outcome of a send or a finalization that returned."""
        settlement = self.settlement
        if not (answer is None or isinstance(answer, Delivered)):
            raise wrong_return("deliver", answer, "Delivered(message_ids=[...]) or nothing")
        if first := settlement.delivered:  # A finalization states only what changed.
            names = answer.model_fields_set | {"visible_reply_sent"} if answer else set()
            news = {name: getattr(answer, name) for name in names}
            answer = first.replace(**news | {"finalization": None})
        settlement.delivered = answer = answer or Delivered()
        if answer.visible_reply_sent or self.shown:
            settlement.outcome = "sent"
        elif not answer.finalization:
            settlement.end("suppressed", "not_visible")

    def _fail(self, error: Exception) -> None:
        """The outcome of one that raised. Unless more is known, it stays unknown."""
        settlement = self.settlement
        settlement.error = error
        if shown := error.delivered if isinstance(error, PartialDeliveryError) else self.shown:
            settlement.outcome = "partial"
            settlement.delivered = shown
        elif isinstance(error, NotDispatchedError):
            settlement.outcome = "not_sent"
