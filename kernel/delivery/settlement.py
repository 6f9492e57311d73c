"""One payload's way out: hooks, the send, its finalization, and one honest outcome."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from kernel.calls import Warn, call, notify, wrong_return
from kernel.delivery.contract import (
    CANCEL,
    NO_REPLY,
    Delivered,
    DeliveryInfo,
    Hooks,
    PartialDeliveryError,
    Payload,
    Settlement,
)
from kernel.errors import NotDispatchedError
from kernel.extras.durable import Outbox
from kernel.extras.preview import holds_all_of


@dataclass
class Send:
    """Fills in a settlement as it goes, so that even a cancelled run tells the truth."""

    settlement: Settlement
    info: DeliveryInfo
    delivery: Any
    hooks: Hooks
    warn: Warn
    outbox: Outbox | None
    shown: Delivered | None = None  # What people can see of this payload already.

    async def start(self, draft: Delivered | None) -> asyncio.Task[None] | None:
        """Send, in place of any draft. Returns the task of a finalization that is under way."""
        settlement = self.settlement
        self.shown = draft
        if draft and draft.message_ids:
            self.info.preview_id = draft.message_ids[0]
            self.info.preview_text = draft.content
        if not await self._prepare():
            return None
        settlement.outcome = "unknown"
        try:
            self._settle(await self._deliver())
        except Exception as error:
            self._fail(error)
        except asyncio.CancelledError:
            if self.info.may_have_sent is False and not self.shown:
                settlement.outcome = "not_sent"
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
            settlement.outcome = "suppressed"
            is_muted = self.info.reply.mode == "none"
            settlement.reason = "reply_mode_none" if is_muted else "observe_only"
            return False
        said = settlement.payload
        if self.outbox and (begun := self.outbox.resume(said, self.info)):
            settlement.payload = begun  # The hooks have had their say in an earlier attempt.
            return True
        if self.hooks.may_rewrite and (reason := await self._rewrite()):
            settlement.outcome = "suppressed"
            settlement.reason = reason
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
        if text and text != NO_REPLY:
            return False
        if settlement.payload.media:
            settlement.payload = settlement.payload.replace(text="")
            return False
        settlement.outcome = "skipped"
        settlement.reason = "no_reply" if text else "empty"
        return True

    async def _rewrite(self) -> str | None:
        """Run both chains of hooks. Returns the reason if one of them stops the payload."""
        settlement = self.settlement
        chain: list[tuple[Any, type]] = [(h, Payload) for h in self.hooks.reply_payload_sending]
        chain += [(hook, str) for hook in self.hooks.message_sending]
        try:
            for hook, kind in chain:
                old = settlement.payload
                new = await call(hook, old.text if kind is str else old, self.info)
                if new is CANCEL:
                    return "hook_cancelled"
                if isinstance(new, kind):
                    settlement.payload = new if isinstance(new, Payload) else old.replace(text=new)
                elif new is not None:
                    name = getattr(hook, "__name__", "hook")
                    raise wrong_return(name, new, f"a {kind.__name__}, None or CANCEL")
        except Exception as error:
            # Sending anyway would leak what a broken redaction hook was there to hide.
            settlement.error = error
            self.warn("a sending hook", error)
            return "hook_failed"
        return None

    async def _deliver(self) -> object:
        if self.outbox:
            return await self.outbox.deliver(self.info)
        if self.shown and holds_all_of(self.shown, self.settlement.payload):
            self.shown = None
            raise TimeoutError("the draft held the whole reply, and got no answer")
        return await call(self.delivery.deliver, self.settlement.payload, self.info)

    async def _finalize(self, finalization: Awaitable[Any]) -> None:
        try:
            self._settle(await call(lambda: finalization))
        except Exception as error:
            self._fail(error)
        await self._report()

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
            settlement.outcome = "suppressed"
            settlement.reason = "not_visible"

    def _fail(self, error: Exception) -> None:
        """The outcome of one that raised. Unless more is known, it stays unknown."""
        settlement = self.settlement
        settlement.error = error
        if shown := error.delivered if isinstance(error, PartialDeliveryError) else self.shown:
            settlement.outcome = "partial"
            settlement.delivered = shown
        elif isinstance(error, NotDispatchedError):
            settlement.outcome = "not_sent"

    async def _report(self) -> None:
        """Tell the listeners. They come after the fact, so their failures change nothing."""
        settlement = self.settlement
        for hook in self.hooks.message_sent if settlement.may_be_visible else ():
            if any(getattr(self.delivery, name, 0) for name in ("observe_message_sent", "durable")):
                await notify("message_sent", self.warn, hook, settlement, self.info)
        name = "on_error" if settlement.error else "on_delivered"
        listener = getattr(self.delivery, name, None)
        await notify(name, self.warn, listener, settlement.error or settlement, self.info)
