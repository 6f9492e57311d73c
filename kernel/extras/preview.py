"""Signs of life while the agent works: the typing indicator, and a draft that grows in place.

Both are courtesies. When one fails, the result carries a warning and the reply still goes out.
"""

import asyncio
import re
from typing import Any

from kernel.calls import Warn, call, finish, notify
from kernel.delivery.contract import Delivered, DeliveryInfo, Payload
from kernel.errors import NotDispatchedError
from kernel.extras.blocks import Blocks
from kernel.extras.durable import Outbox
from kernel.extras.limits import mend
from kernel.extras.speech import is_silence
from kernel.result import Result

MAX_TYPING_SECONDS = 120
ONE_MESSAGE = 1000  # Characters that fit in one message wherever there are drafts.
FIRST_DRAFT = 30  # Characters. A whole sentence may be shorter.
_SENTENCE = re.compile(r".{10}(?:[.!?](?:\s|$)|[。！？\n])")


class Typing:
    """Shows typing from when the agent first has to wait, so an instant answer costs no call."""

    def __init__(self, delivery: Any, info: DeliveryInfo, warn: Warn) -> None:
        self._hook = None if info.context.is_silent else getattr(delivery, "typing", None)
        self._interval = getattr(delivery, "typing_interval", 4.0)
        self._info = info
        self._warn = warn
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> None:
        self._soon = asyncio.get_running_loop().call_soon(self._start)

    async def __aexit__(self, *error: object) -> None:
        self._soon.cancel()
        if self._task:
            self._task.cancel()
            await finish(asyncio.wait([self._task]))

    def _start(self) -> None:
        if self._hook:
            self._task = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        clock = self._info.clock
        deadline = clock.now() + MAX_TYPING_SECONDS
        try:
            while clock.now() < deadline:
                await notify("typing", self._warn, self._hook, True, self._info)
                await clock.idle(self._interval)
        finally:
            await finish(notify("typing", self._warn, self._hook, False, self._info))


class Draft:
    """The message that shows the current block while it streams. It is kept in `result.draft`."""

    def __init__(self, delivery: Any, result: Result, outbox: Outbox | None) -> None:
        self._show = getattr(delivery, "preview", None)
        if self._show and outbox:
            self._show = outbox.preview
        self._interval = getattr(delivery, "preview_interval", 1.0)
        self._minimum = getattr(delivery, "preview_minimum", FIRST_DRAFT)
        self._delete = None if outbox else getattr(delivery, "delete", None)  # An outbox does so.
        self._result = result
        self._due = float("-inf")

    async def update(self, blocks: Blocks, info: DeliveryInfo) -> None:
        """Show the text so far, unless the platform's rate says it is too soon."""
        if not self._show or info.context.is_silent or info.clock.now() < self._due:
            return
        result = self._result
        text = mend(blocks.text)
        before = result.draft
        # People are notified of a draft's first text and not of its edits: "The" tells nothing.
        is_worth_showing = before or len(text.strip()) >= self._minimum or _SENTENCE.search(text)
        if not (is_worth_showing and text.strip()):
            return
        if before and text.rstrip() == (before.content or "").rstrip():
            return  # Some platforms refuse an edit that changes nothing.
        info.preview_id = before.message_ids[0] if before else None
        result.draft = before or Delivered(content=text)  # From here on it may be visible.
        try:
            id = await call(self._show, text, info)
            result.draft = Delivered(content=text, message_ids=(id,)) if id else before
        except Exception as error:
            result.warn("preview", error)
            self._show = None
            if isinstance(error, NotDispatchedError):
                result.draft = before
        self._due = info.clock.now() + self._interval

    async def remove_unless(self, text: str, info: DeliveryInfo) -> None:
        """A draft may turn out to have been reasoning, with no text to take its place."""
        if (not text or is_silence(text)) and (draft := self._result.take_draft()):
            for id in draft.message_ids:
                await notify("deleting the draft", self._result.warn, self._delete, id, info)


def holds_all_of(draft: Delivered, payload: Payload) -> bool:
    """Did a draft whose post got no answer hold this whole reply? Sending it might double it."""
    if draft.message_ids or payload.media or len(payload.text) > ONE_MESSAGE:
        return False
    return (draft.content or "").strip() == payload.text.strip()
