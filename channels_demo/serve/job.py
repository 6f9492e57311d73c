"""One stored event while this process works on it.

An event that was running during several crashes is a suspect: it may be their cause. It then runs
apart from the others, and if the crashes go on, it is set aside.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from channels_demo.serve.channel import Channel
from channels_demo.serve.tables import INBOX, Stored
from kernel import Facts, Place, Result, StoreError
from kernel.keys import claim_key

SUSPECT_DEATHS = 3
MAX_DEATHS = 6


@dataclass(eq=False)
class Job:
    event: Stored
    channel: Channel
    is_resumed: bool = False  # An earlier process stored it.
    is_at_work: bool = False  # As the store has it.
    result: Result | None = None  # Of its latest run, from when that is admitted or has ended.
    start: Place | None = None  # Its place among its channel's events that wait to start.
    held: AsyncExitStack = field(default_factory=AsyncExitStack)  # Until its attempt ends.
    free_slot: Callable[[], None] = lambda: None
    messages: int = 0  # How many it counts for in its sender's share.
    has_answer: bool = False  # Its agent has finished, and only sending is left.
    retries: int = 0
    trouble: str | None = None  # Why it is being tried again.
    outage_seconds: float = 0
    goes_without_context: bool = False

    @property
    def facts(self) -> Facts | None:
        return self.result.facts if self.result else None

    @property
    def is_suspect(self) -> bool:
        return self.event.deaths >= SUSPECT_DEATHS

    @property
    def is_hopeless(self) -> bool:
        return self.event.deaths >= MAX_DEATHS

    @cached_property
    def size(self) -> int:
        return len(self.event.payload.encode())

    def note_answer(self) -> None:
        """Free the agent's slot at once, because sending may have to wait out a rate limit."""
        self.has_answer = True
        self.free_slot()

    def note(self, result: Result) -> None:
        """Remember what the kernel has found out about the event."""
        self.result = result
        self.event.session = result.session_key
        if result.event:
            self.event.claim = claim_key(result.channel, result.account, result.event.id)

    async def set_at_work(self, at_work: bool) -> None:
        """Store whether the event is running now, so that the next process can count crashes.

        A process that dies can write nothing. So the crash is added to the stored count beforehand,
        and taken off again when the event starts to wait.
        """
        if at_work != self.is_at_work:
            self.is_at_work = at_work
            await self.save(wait=self.is_resumed)  # A new event shares its reply's commit.

    async def save(self, wait: bool = True) -> None:
        event = replace(self.event, deaths=self.event.deaths + self.is_at_work)
        with suppress(StoreError):  # The run meets the same error, and is then retried.
            await self.channel.inbound.store.put(INBOX, event.key, event, wait)
