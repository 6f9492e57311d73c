"""An agent that yields: its text goes out block by block, with a draft while a block grows."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass

from kernel.delivery.contract import DeliveryInfo, Payload
from kernel.errors import wrong_return
from kernel.extras.blocks import each_item
from kernel.extras.durable import Outbox
from kernel.extras.limits import mend
from kernel.extras.preview import Draft
from kernel.extras.speech import Speech


@dataclass
class Streamer:
    send: Callable[[Payload], Awaitable[None]]
    next_info: Callable[[str], DeliveryInfo]  # For the next payload, given its kind.
    draft: Draft
    outbox: Outbox | None

    async def run(self, stream: object) -> str | None:
        """Send a stream, and return the text that is left at its end."""
        if not isinstance(stream, AsyncIterable | Iterator):
            raise wrong_return("agent", stream, "text, a Payload or None, or yield them")
        async with aclosing(each_item(stream)) as items:
            if self.outbox and not self.outbox.reply.complete:
                return await self.outbox.write_ahead(items, self._send_items)
            return await self._send_items(items)

    async def _send_items(self, items: AsyncIterable[str | Payload]) -> str | None:
        speech = Speech()
        async for item in items:
            if isinstance(item, Payload):
                if text := await self._end_block(speech):
                    await self._send_block(text)
                await self.send(speech.go_on(item) if item.kind == "block" else item)
                continue
            for text in speech.add(item):
                await self._send_block(text)
            await self.draft.update(speech.blocks, self.next_info("block"))
        return await self._end_block(speech) or None

    async def _end_block(self, speech: Speech) -> str:
        text = speech.flush()
        await self.draft.remove_unless(text, self.next_info("block"))
        return text

    async def _send_block(self, text: str) -> None:
        await self.send(Payload(text=mend(text), kind="block"))
