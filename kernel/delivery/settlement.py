"""One payload's way out: hooks, the send, its finalization, and one honest outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kernel.calls import Warn, call, wrong_return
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

ONE_MESSAGE = 1000  # Characters that fit in one message wherever there are drafts.


def _leave_it(payload: Payload, info: DeliveryInfo) -> None:
    raise TimeoutError("the draft held the whole reply, and got no answer")


class Send:
    """Fills in a settlement as it goes, so that even a cancelled run tells the truth."""

    def __init__(
        self,
        payload: Payload,
        info: DeliveryInfo,
        delivery: Any,
        hooks: Hooks,
        warn: Warn,
        draft: Delivered | None = None,
    ) -> None:
        self.info, self.delivery, self.hooks, self.warn = info, delivery, hooks, warn
        self.draft = draft  # What people can see of this payload already.
        self.settlement = Settlement(payload, "not_sent")

    async def start(self, silenced: str | None, outbox: Outbox | None) -> asyncio.Task[None] | None:
        """Send. If a finalization is still under way, returns the task that will settle it."""
        settlement = self.settlement
        if self._skip_if_blank():
            return None
        if silenced:
            settlement.outcome, settlement.reason = "suppressed", silenced
            return None
        said = settlement.payload
        if begun := outbox and outbox.recall(said, self.info):
            settlement.payload = begun
        elif self.hooks.may_rewrite:
            if not await self._rewrite():
                await self._report()
                return None
            if self._skip_if_blank():
                return None

        if outbox and not begun:
            outbox.begin(said, settlement.payload, self.info)

        settlement.outcome = "unknown"
        try:
            self._settle(await self._deliver(outbox))
        except Exception as error:
            self._fail(error)
        except asyncio.CancelledError:
            if self.info.may_have_sent is False and not self.draft:
                settlement.outcome = "not_sent"
            raise
        if outbox and outbox.entry.in_doubt and not settlement.error:
            settlement.outcome = "unknown"

        first = settlement.delivered
        if first and first.finalization and not settlement.error:
            # An answer with nothing but a finalization leaves the whole send to that.
            if first.visible_reply_sent and first.model_fields_set != {"finalization"}:
                self.draft = first
            settlement.outcome = "unknown"
            return asyncio.create_task(self._finalize(first.finalization))
        await self._report()
        return None

    def _deliver(self, outbox: Outbox | None) -> Awaitable[Any]:
        """The send itself, through the outbox if there is one."""
        deliver = self.delivery.deliver
        if self.draft and self._may_be_shown_already(self.draft):
            deliver, self.draft = _leave_it, None
        if outbox and (deliver is _leave_it or not hasattr(self.delivery, "pacer")):
            return outbox.send_whole(deliver, self.info)
        self.info.send_part = outbox.send if outbox else None
        return call(deliver, self.settlement.payload, self.info)

    def _may_be_shown_already(self, draft: Delivered) -> bool:
        """A draft got no answer, and held this whole short reply. A longer one is still owed."""
        payload = self.settlement.payload
        if draft.message_ids or payload.media or len(payload.text) > ONE_MESSAGE:
            return False
        return (draft.content or "").strip() == payload.text.strip()

    def _skip_if_blank(self) -> bool:
        settlement, payload = self.settlement, self.settlement.payload
        text = payload.text.strip()
        if text and text != NO_REPLY:
            return False
        if payload.media:
            settlement.payload = payload.replace(text="")
            return False
        settlement.outcome, settlement.reason = "skipped", "no_reply" if text else "empty"
        return True

    async def _rewrite(self) -> bool:
        """Run both chains of hooks. False if one cancelled or failed."""
        settlement, info = self.settlement, self.info
        chain: list[tuple[Any, type]] = [(h, Payload) for h in self.hooks.reply_payload_sending]
        chain += [(hook, str) for hook in self.hooks.message_sending]
        try:
            for hook, kind in chain:
                payload = settlement.payload
                new = await call(hook, payload.text if kind is str else payload, info)
                if new is CANCEL:
                    settlement.outcome, settlement.reason = "suppressed", "hook_cancelled"
                    return False
                if isinstance(new, kind):
                    settlement.payload = (
                        new if isinstance(new, Payload) else payload.replace(text=new)
                    )
                elif new is not None:
                    name = getattr(hook, "__name__", "hook")
                    raise wrong_return(name, new, f"a {kind.__name__}, None or CANCEL")
        except Exception as error:
            # Sending anyway would leak what a broken redaction hook was there to hide.
            settlement.outcome, settlement.reason = "suppressed", "hook_failed"
            settlement.error = error
            self.warn("a sending hook", error)
            return False
        return True

    async def _finalize(self, finalization: Awaitable[Any]) -> None:
        try:
            self._settle(await finalization)
        except Exception as error:
            self._fail(error)
        await self._report()

    def _settle(self, answer: object) -> None:
        """The settlement table, for a send or a finalization that returned."""
        settlement = self.settlement
        if not (answer is None or isinstance(answer, Delivered)):
            raise wrong_return("deliver", answer, "Delivered(message_ids=[...]) or nothing")
        if first := settlement.delivered:  # A finalization states only what changed.
            names = answer.model_fields_set | {"visible_reply_sent"} if answer else set()
            news = {name: getattr(answer, name) for name in names}
            answer = first.replace(**news | {"finalization": None})
        settlement.delivered = answer = answer or Delivered()
        if answer.visible_reply_sent or self.draft:
            settlement.outcome = "sent"
        elif not answer.finalization:
            settlement.outcome, settlement.reason = "suppressed", "not_visible"

    def _fail(self, error: Exception) -> None:
        """The same for one that raised. Unless more is known, the outcome stays unknown."""
        settlement = self.settlement
        settlement.error = error
        if isinstance(error, PartialDeliveryError):
            settlement.outcome, settlement.delivered = "partial", error.delivered
        elif self.draft:
            settlement.outcome, settlement.delivered = "partial", self.draft
        elif isinstance(error, NotDispatchedError):
            settlement.outcome = "not_sent"

    async def _report(self) -> None:
        """Tell the listeners. They come after the fact, so their failures change nothing."""
        settlement, delivery = self.settlement, self.delivery
        if self.hooks.message_sent and settlement.may_be_visible and _is_observed(delivery):
            for hook in self.hooks.message_sent:
                await self._tell("message_sent", hook, settlement)
        name = "on_error" if settlement.error else "on_delivered"
        if listener := getattr(delivery, name, None):
            await self._tell(name, listener, settlement.error or settlement)

    async def _tell(self, name: str, listener: Callable[..., Any], news: object) -> None:
        try:
            await call(listener, news, self.info)
        except Exception as error:
            self.warn(name, error)


def _is_observed(delivery: Any) -> bool:
    return getattr(delivery, "observe_message_sent", False) or getattr(delivery, "durable", False)
