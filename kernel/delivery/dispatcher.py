"""The buffered block dispatcher: runs an agent and sends what it says, one payload at a time.

G10: every send gets its place from the one frozen context, so no failure can change its audience.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from kernel.calls import finish
from kernel.clock import Clock
from kernel.context import Context
from kernel.delivery.contract import DeliveryInfo, Payload, Settlement
from kernel.delivery.settlement import Send
from kernel.errors import wrong_return
from kernel.extras.blocks import each_item
from kernel.extras.durable import Outbox
from kernel.extras.hooks import Hooks
from kernel.extras.limits import mend
from kernel.extras.preview import Draft, Typing
from kernel.extras.speech import Speech
from kernel.facts import Facts
from kernel.result import Result
from kernel.store import Store

# Returns text, a Payload or None, or yields them. Plain or async.
Agent = Callable[[Context], Any]


@dataclass(eq=False)
class Dispatcher:
    """One run's output. The first failed send ends it: a reply with a hole in it would mislead."""

    result: Result
    delivery: Any
    hooks: Hooks
    clock: Clock
    store: Store | None  # Where offers and the outbox are kept. A notice needs neither.
    is_durable_by_default: bool = False
    outbox: Outbox | None = None

    @property
    def has_spoken(self) -> bool:
        """May people have seen anything?"""
        return any(each.may_be_visible for each in self.result.deliveries)

    @property
    def can_repeat(self) -> bool:
        """After a failure, could it run again without people seeing anything twice?"""
        outbox = self.outbox  # It knows what was sent, even if the run was cut short.
        if outbox and (outbox.can_resume or self.result.cancellation):
            return True
        return not self.has_spoken

    async def open_outbox(self, facts: Facts) -> Outbox | None:
        """The turn's outbox, if the delivery is durable and the store outlives the process."""
        is_durable = getattr(self.delivery, "durable", self.is_durable_by_default)
        if is_durable and self.store and self.store.persistent and not self.outbox:
            self.outbox = await Outbox.open(self.store, self.delivery, facts, self.result.event)
        return self.outbox

    async def run(self, context: Context, agent: Agent) -> None:
        """Send all that the agent says, and raise the first error that kept something back."""
        self.context = context
        self._finalizing: list[asyncio.Task[None]] = []
        # A further reply to one message needs another id, or a platform would take it for a repeat.
        self._turn_id = self.result.event.id if self.result.event else uuid4().hex
        earlier = len(self.result.deliveries)
        outbox = self.outbox
        try:
            reply = outbox.start_attempt(context, agent) if outbox else agent(context)
            if not isinstance(reply, str | Payload | None):
                reply = await self._wait_for(reply)
            last = _as_payload(reply)
            if outbox:
                outbox.note_complete(last)
            if last:
                await self._send(last)
            if outbox:
                await outbox.withdraw(self._info("final"), draft_too=True)
        finally:
            if shown := self.result.take_draft():  # It was cut off in mid-sentence.
                payload = Payload(text=shown.content or "", kind="block")
                self.result.deliveries.append(Settlement(payload, "partial", delivered=shown))
            if self._finalizing:
                await finish(asyncio.gather(*self._finalizing))
        for settlement in self.result.deliveries[earlier:]:
            settlement.raise_if_failed()

    async def _wait_for(self, reply: Any) -> str | Payload | None:
        """See an async or streaming agent through to its last payload, typing meanwhile."""
        async with Typing(self.delivery, self._info("final"), self.result.warn):
            if isinstance(reply, Awaitable):
                reply = await reply
            if isinstance(reply, str | Payload | None):
                return reply
            if isinstance(reply, list | tuple):  # Whole messages, where a stream has fragments.
                reply = map(_as_payload, reply)
            if not isinstance(reply, AsyncIterable | Iterator):
                raise wrong_return("agent", reply, "text, a Payload or None, or yield them")
            async with aclosing(each_item(reply)) as items:
                if self.outbox and not self.outbox.reply.complete:
                    return await self.outbox.write_ahead(items, self._stream)
                return await self._stream(items)

    async def _stream(self, items: AsyncIterable[str | Payload]) -> str | None:
        """Send text block by block, with a draft while one grows. Returns the text that is left."""
        speech = Speech()
        # What a hook may change or cancel is not shown early.
        draft = Draft(None if self.hooks.may_rewrite else self.delivery, self.result, self.outbox)

        async def end_block() -> str:
            text = speech.flush()
            await draft.remove_unless(text, self._info("block"))
            return text

        async for item in items:
            if isinstance(item, str):
                for text in speech.add(item):
                    await self._send(Payload(text=mend(text), kind="block"))
                await draft.update(speech.blocks, self._info("block"))
                continue
            if text := await end_block():
                await self._send(Payload(text=mend(text), kind="block"))
            await self._send(speech.go_on(item) if item.kind == "block" else item)
        return await end_block() or None

    async def _send(self, payload: Payload) -> None:
        settlement = Settlement(payload, "not_sent")
        info = self._info(payload.kind)
        self.result.deliveries.append(settlement)
        warn = self.result.warn
        send = Send(settlement, info, self.delivery, self.hooks, warn, self.outbox, self.store)
        if finalizing := await send.start(self.result.take_draft()):
            self._finalizing.append(finalizing)
        settlement.raise_if_failed()

    def _info(self, kind: str) -> DeliveryInfo:
        index = len(self.result.deliveries)
        return DeliveryInfo(self.context, self.clock, self._turn_id, kind, index)


def _as_payload(said: Any) -> Any:
    return Payload(text=mend(said)) if isinstance(said, str) else said
