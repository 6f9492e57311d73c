"""One stored event while this process works on it."""

from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace

from channels_demo.serve.channel import Channel
from channels_demo.serve.tables import INBOX, Stored
from kernel import Place, Result, StoreError
from kernel.keys import claim_key

SUSPECT_DEATHS = 2


@dataclass(eq=False)
class Job:
    event: Stored
    channel: Channel
    is_resumed: bool = False  # An earlier process stored it.
    is_at_work: bool = False  # As the store has it.
    retries: int = 0
    id: str | None = None  # The event's id, once the adapter has read it.
    start: Place | None = None  # Its place among its channel's events that wait to start.
    held: AsyncExitStack = field(default_factory=AsyncExitStack)  # Until its attempt ends.

    @property
    def is_suspect(self) -> bool:
        """The process has died so often while this event ran that it may be the cause."""
        return self.event.deaths >= SUSPECT_DEATHS

    def note(self, result: Result) -> None:
        """Remember what the kernel has found out about the event."""
        self.event.session = result.session_key
        if result.event:
            self.id = result.event.id
            self.event.claim = claim_key(result.channel, result.account, self.id)

    async def set_at_work(self, at_work: bool) -> None:
        """Store whether the event is running now, so that the next process can count crashes.

        A process that dies can write nothing. So the crash is added to the stored count beforehand,
        and taken off again when the event starts to wait.
        """
        if at_work == self.is_at_work:
            return
        self.is_at_work = at_work
        event = replace(self.event, deaths=self.event.deaths + at_work)
        with suppress(StoreError):  # The run meets the same error, and is then retried.
            # A new event's note can share the commit of its record stage.
            await self.channel.inbound.store.put(INBOX, event.key, event, wait=self.is_resumed)
