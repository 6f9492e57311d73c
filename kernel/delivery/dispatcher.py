"""The buffered block dispatcher: runs an agent and sends what it says, one payload at a time.

G10: every send gets its place from the one frozen context, so no failure can change its audience.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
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


@dataclass
class Dispatcher:
    """One turn's output. The first failed send ends it: a reply with a hole in it would mislead."""

    result: Result
    context: Context
    delivery: Any
    hooks: Hooks
    clock: Clock
    outbox: Outbox | None = None
    finalizing: list[asyncio.Task[None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A further reply to one message needs another id, or a platform would take it for a repeat.
        self.turn_id = self.result.event.id if self.result.event else uuid4().hex

    async def run(self, agent: Agent) -> None:
        """Send all that the agent says, and raise the first error that kept something back."""
        earlier = len(self.result.deliveries)
        outbox = self.outbox
        if outbox:
            outbox.reached = 0
        try:
            is_stored = outbox and outbox.turn.complete
            reply = outbox.stored_reply() if outbox and is_stored else agent(self.context)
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
            if self.finalizing:
                await finish(asyncio.gather(*self.finalizing))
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
                if self.outbox and not self.outbox.turn.complete:
                    return await self.outbox.write_ahead(items, self._send_blocks)
                return await self._send_blocks(items)

    async def _send_blocks(self, items: AsyncIterable[str | Payload]) -> str | None:
        """Send a stream block by block, and return the text that is left at its end."""
        draft = Draft(self.delivery, self.result, self.outbox)
        blocks = Blocks()
        async for item in items:
            if isinstance(item, Payload):
                if text := blocks.flush():
                    await self._send(_as_payload(text, "block"))
                await self._send(item)
                continue
            for text in blocks.add(item):
                await self._send(_as_payload(text, "block"))
            if not self.hooks.may_rewrite:  # What a hook may change or cancel is not shown early.
                await draft.update(blocks, self._info("block"))
        return blocks.flush() or None

    async def _send(self, payload: Payload) -> None:
        settlement = Settlement(payload, "not_sent")
        info = self._info(payload.kind)
        self.result.deliveries.append(settlement)
        send = Send(settlement, info, self.delivery, self.hooks, self.result.warn, self.outbox)
        if finalizing := await send.start(self.result.take_draft()):
            self.finalizing.append(finalizing)
        settlement.raise_if_failed()

    def _info(self, kind: str) -> DeliveryInfo:
        index = len(self.result.deliveries)
        return DeliveryInfo(self.context, self.clock, self.turn_id, kind, index)


def _as_payload(said: Any, kind: Any = "final") -> Any:
    return Payload(text=mend(said), kind=kind) if isinstance(said, str) else said


async def each_item(stream: Any) -> AsyncGenerator[str | Payload, None]:
    """A plain or async stream as an async one. Closing it runs the agent's own clean-up."""
    items = aiter(stream) if isinstance(stream, AsyncIterable) else _as_async(stream)
    try:
        async for item in items:
            if isinstance(item, str | Payload):
                yield item
            elif item is not None:
                raise wrong_return("agent", item, "text or a Payload from each yield")
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
        if isinstance(stream, Generator):
            stream.close()


async def _as_async(stream: Iterator[Any]) -> AsyncGenerator[Any, None]:
    for item in stream:
        yield item
