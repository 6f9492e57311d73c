"""A bot's work between events: acting on what the operator left in the store, and tidying."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from channels_demo.serve.channel import Channel
from channels_demo.serve.inbox import Inbox
from channels_demo.serve.log import log, safe_error
from channels_demo.serve.notices import post
from channels_demo.serve.status import BEAT_SECONDS, HEARTBEAT, Heartbeat
from channels_demo.serve.tables import RESENDS, RETRIES, STRANGERS
from channels_demo.toolkit.markdown import to_markdown
from kernel import DeliveryInfo, Facts, Message, Payload, StoreError, Styled, build_context
from kernel.calls import call
from kernel.delivery.outbox import UNKNOWN_SENDS, UnknownSend
from kernel.extras.pairing import APPROVED, REQUESTS

Chore = Callable[[], Awaitable[None]]
CHORE_SECONDS = 2
PRUNE_SECONDS = 10 * 60
KEEP_DOWNLOADS_SECONDS = 7 * 24 * 60 * 60


def prune_downloads(folder: Path) -> None:
    """Delete what is old. The transports keep the folder's size in bounds as they download."""
    oldest = time.time() - KEEP_DOWNLOADS_SECONDS
    for path in folder.glob("*"):
        with suppress(OSError):  # A transport may have deleted it first.
            if path.stat().st_mtime < oldest:
                path.unlink()


class Chores:
    def __init__(self, inbox: Inbox, channels: list[Channel], downloads: Path) -> None:
        self.inbox = inbox
        self.channels = channels
        self.downloads = downloads
        self.store = inbox.store
        self.clock = inbox.inbound.clock
        self._last_beat: Heartbeat | None = None

    async def run(self) -> None:
        """Until cancelled. Each has a task of its own, so a slow send stops no heartbeat."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.repeat(self.prune, PRUNE_SECONDS))
            for chore in (self.beat, self.retry, self.resend, self.welcome):
                tasks.create_task(self.repeat(chore))

    async def prune(self) -> None:
        await asyncio.to_thread(prune_downloads, self.downloads)

    async def beat(self) -> None:
        """Store a heartbeat after any change, and now and then to show that the bot lives."""
        jobs = self.inbox.turns.jobs.values()
        beat = Heartbeat(
            deaf={channel.name: channel.why_deaf for channel in self.channels},
            retrying=[f"event {job.event.number}: {job.trouble}" for job in jobs if job.trouble],
            time=time.time(),  # Another process reads it, so it is not the bot's own clock.
        )
        if beat != self._last_beat or abs(beat.time - self._last_beat.time) >= BEAT_SECONDS:
            await self.store.put(HEARTBEAT, "bot", beat)
            self._last_beat = beat

    async def retry(self) -> None:
        """Take back, as new arrivals, the events that the operator wants tried again."""
        for key, event in await self.store.items(RETRIES):
            if channel := self._listening(event.channel):
                await self.inbox.add(channel, [event.payload])
                await self.store.delete(RETRIES, key)

    async def resend(self) -> None:
        """One try each. A send stays listed unless it is known to have arrived."""
        for key, send in await self.store.items(RESENDS):
            if channel := self._listening(f"{send.channel}:{send.account}"):
                await self.store.delete(RESENDS, key)
                await self._resend(channel, key, send)

    async def welcome(self) -> None:
        """Tell those who were sent a pairing code that it has been approved."""
        for key, facts in await self.store.items(STRANGERS):
            request = await self.store.get(REQUESTS, key)
            if request and request.expires_at > self.clock.now():
                continue
            if not await self.store.get(APPROVED, key):
                await self.store.delete(STRANGERS, key)
            elif channel := self._listening(f"{facts.channel}:{facts.account}"):
                await self.store.delete(STRANGERS, key)
                await post(channel, facts, self.inbox.turns.notices.approved)

    async def repeat(self, chore: Chore, seconds: float = CHORE_SECONDS) -> None:
        while True:
            with suppress(StoreError):  # The channels report it.
                await chore()
            await self.clock.idle(seconds)

    def _listening(self, name: str) -> Channel | None:
        channel = self.inbox.channels.get(name)
        return channel if channel and channel.health.listening else None

    async def _resend(self, channel: Channel, key: str, send: UnknownSend) -> None:
        text = send.content
        adapter = channel.adapter
        if hasattr(adapter, "outbound"):
            text = to_markdown(Styled(text))  # It reads Markdown, and the stored text is plain.
        place = ("channel", "account", "sender", "conversation", "reply")
        facts = Facts(message=Message(raw_body=""), **{name: getattr(send, name) for name in place})
        info = DeliveryInfo(build_context(facts), self.clock, f"resend {key}")
        try:
            await call(adapter.deliver, Payload(text=text), info)
        except Exception as error:
            log.warning("resend %s failed: %s", key, safe_error(error))
        else:
            await self.store.delete(UNKNOWN_SENDS, key)
            log.info("resend %s arrived", key)
