"""Signs of life while the agent works: the typing indicator, and a draft that grows in place.

Both are courtesies. When one fails, the result carries a warning and the reply still goes out.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernel.calls import Warn, call, finish
from kernel.delivery.contract import NO_REPLY, Delivered, DeliveryInfo
from kernel.errors import NotDispatchedError
from kernel.extras.blocks import Blocks
from kernel.limits import mend

MAX_TYPING_SECONDS = 120


class Typing:
    """Shows typing from when the agent first has to wait, so an instant answer costs no call."""

    def __init__(self, delivery: Any, info: DeliveryInfo, warn: Warn) -> None:
        self._delivery, self._info, self._warn = delivery, info, warn
        self._task: asyncio.Task[None] | None = None
        self._on = False
        self._soon = asyncio.get_running_loop().call_soon(self._start)

    def _start(self) -> None:
        self._task = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        interval = getattr(self._delivery, "typing_interval", 4.0)
        deadline = self._info.clock.now() + MAX_TYPING_SECONDS
        while self._info.clock.now() < deadline:
            await self._show(True)
            await self._info.clock.idle(interval)
        await self._show(False)

    async def _show(self, on: bool) -> None:
        self._on = True  # Until a stop has really gone through.
        try:
            await call(self._delivery.typing, on, self._info)
        except Exception as error:
            self._warn("typing", error)
        self._on = on

    async def stop(self) -> None:
        self._soon.cancel()
        if task := self._task:
            self._task = None
            await finish(self._end(task))

    async def _end(self, task: asyncio.Task[None]) -> None:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        if self._on:
            await self._show(False)


class Draft:
    """The message that shows the current block while it streams."""

    def __init__(self, show: Callable[..., Any], interval: float, warn: Warn) -> None:
        self._show, self._interval, self._warn = show, interval, warn
        self._due = float("-inf")
        self._broken = False
        self._shown: Delivered | None = None

    async def update(self, blocks: Blocks, info: DeliveryInfo) -> None:
        """Show the text so far, unless the platform's rate says it is too soon."""
        if self._broken or info.clock.now() < self._due:
            return
        text, before = mend(blocks.text), self._shown
        if NO_REPLY.startswith(text.strip()):  # It may yet turn out to be silence.
            return
        if before and text.rstrip() == (before.content or "").rstrip():
            return  # Some platforms refuse an edit that changes nothing.
        info.preview_id = before.message_ids[0] if before else None
        self._shown = before or Delivered(content=text)  # From here on it may be visible.
        try:
            id = await call(self._show, text, info)
            self._shown = Delivered(content=text, message_ids=(id,)) if id else before
        except Exception as error:
            self._warn("preview", error)
            self._broken = True
            if isinstance(error, NotDispatchedError):
                self._shown = before
        self._due = info.clock.now() + self._interval

    def hand_over(self) -> Delivered | None:
        """What may be on screen, for the payload that replaces it. The next block starts afresh."""
        shown, self._shown = self._shown, None
        return shown
