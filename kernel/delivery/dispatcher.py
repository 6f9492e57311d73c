"""The buffered block dispatcher: runs an agent and sends what it says, one payload at a time."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from types import NoneType
from typing import Any
from uuid import uuid4

from kernel.calls import finish, wrong_return
from kernel.clock import Clock
from kernel.context import Context
from kernel.delivery.contract import DeliveryInfo, Hooks, Payload, Settlement
from kernel.delivery.settlement import Send
from kernel.extras.blocks import Blocks
from kernel.extras.durable import Outbox
from kernel.extras.preview import Draft, Typing
from kernel.limits import mend
from kernel.result import Result

# Returns text, a Payload or None, or yields them. Plain or async.
Agent = Callable[[Context], Any]
_WHOLE = (str, Payload, NoneType)


class Dispatcher:
    """One turn's output. The first failed send ends it: a reply with a hole in it would mislead."""

    def __init__(
        self,
        result: Result,
        context: Context,
        delivery: Any,
        hooks: Hooks,
        clock: Clock,
        outbox: Outbox | None = None,
    ) -> None:
        self.result, self.context, self.delivery = result, context, delivery
        self.hooks, self.clock = hooks, clock
        self.turn_id = result.event.id if result.event else _assembled_turn_id(result, context)
        self.silenced: str | None = None
        if result.admission.kind == "observe_only":
            self.silenced = "observe_only"
        elif context.reply.source_reply_delivery_mode == "none":
            self.silenced = "reply_mode_none"
        self.draft: Draft | None = None
        self.outbox = outbox
        if outbox and not result.event:
            self.turn_id = outbox.turn.id = outbox.turn.id or self.turn_id
        self.finalizing: list[asyncio.Task[None]] = []

    async def run(self, agent: Agent) -> None:
        outbox = self.outbox
        try:
            if outbox and outbox.turn.complete:  # It answered before a restart.
                reply: Any = [entry.payload for entry in outbox.turn.entries]
            else:
                reply = agent(self.context)
            if not isinstance(reply, _WHOLE):
                reply = await self._wait_for(reply)
            if outbox:
                outbox.turn.complete = True
            if reply is not None:
                await self._send(_payload(reply) if isinstance(reply, str) else reply)
        finally:
            if self.draft and (shown := self.draft.hand_over()):  # Cut off in mid-sentence.
                payload = _payload(shown.content or "", "block")
                self.result.deliveries.append(Settlement(payload, "partial", delivered=shown))
            if self.finalizing:
                await finish(asyncio.gather(*self.finalizing))
        if self.finalizing:
            for settlement in self.result.deliveries:
                _raise_if_failed(settlement)

    async def _wait_for(self, reply: Any) -> str | Payload | None:
        """See an async or streaming agent through to its last payload, typing meanwhile."""
        typing = None
        if not self.silenced and getattr(self.delivery, "typing", None):
            typing = Typing(self.delivery, self._info("final"), self.result.warn)
        try:
            if isinstance(reply, Awaitable):
                reply = await reply
            if isinstance(reply, _WHOLE):
                return reply
            if isinstance(reply, list | tuple):  # Whole messages, where a stream has fragments.
                reply = (_payload(each) if isinstance(each, str) else each for each in reply)
            if isinstance(reply, AsyncIterable | Iterator):
                return await self._stream(reply)
            raise wrong_return("agent", reply, "text, a Payload or None, or yield them")
        finally:
            if typing:
                await typing.stop()

    async def _stream(self, stream: Any) -> str | None:
        # A hook may rewrite or cancel the text, so with one registered nothing is shown early.
        show = getattr(self.delivery, "preview", None)
        if show and not (self.silenced or self.hooks.may_rewrite):
            show = partial(self.outbox.preview, self.delivery) if self.outbox else show
            interval = getattr(self.delivery, "preview_interval", 1.0)
            self.draft = Draft(show, interval, self.result.warn)
        blocks = Blocks()
        async with aclosing(each_item(stream)) as items:
            async for item in items:
                if isinstance(item, str):
                    for block in blocks.add(item):
                        await self._send(_payload(block, "block"))
                    if self.draft:
                        await self.draft.update(blocks, self._info("block"))
                elif isinstance(item, Payload):
                    if text := blocks.flush():
                        await self._send(_payload(text, "block"))
                    await self._send(item)
                elif item is not None:
                    raise wrong_return("agent", item, "text or a Payload from each yield")
        return blocks.flush() or None

    async def _send(self, payload: Payload) -> None:
        info = self._info(payload.kind)
        shown = self.draft.hand_over() if self.draft else None
        if shown and shown.message_ids:
            info.preview_id, info.preview_text = shown.message_ids[0], shown.content
        send = Send(payload, info, self.delivery, self.hooks, self.result.warn, shown)
        self.result.deliveries.append(send.settlement)
        if finalizing := await send.start(self.silenced, self.outbox):
            self.finalizing.append(finalizing)
        _raise_if_failed(send.settlement)

    def _info(self, kind: str) -> DeliveryInfo:
        index = len(self.result.deliveries)
        return DeliveryInfo(self.context, self.clock, self.turn_id, kind, index)


def _payload(text: str, kind: Any = "final") -> Payload:
    return Payload(text=mend(text), kind=kind)


def _assembled_turn_id(result: Result, context: Context) -> str:
    """Not equal for a further reply to the same message, which a platform would then ignore."""
    if context.message_id and result.session:
        return f"{context.message_id} {result.session.turns}"
    return uuid4().hex


def _raise_if_failed(settlement: Settlement) -> None:
    if settlement.error and settlement.outcome != "suppressed":
        raise settlement.error


async def each_item(stream: Any) -> AsyncGenerator[Any, None]:
    """A plain or async stream as an async one. Closing it runs the agent's own clean-up."""
    try:
        if isinstance(stream, AsyncIterable):
            async for item in stream:
                yield item
        else:
            for item in stream:
                yield item
    finally:
        if hasattr(stream, "aclose"):
            await stream.aclose()
        elif hasattr(stream, "close"):
            stream.close()
