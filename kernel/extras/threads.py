"""The threads that the bot has spoken in, and those whose past a session has been given."""

from dataclasses import dataclass

from kernel.clock import Clock
from kernel.context import Context
from kernel.facts import Facts
from kernel.keys import thread_key
from kernel.sessions import JOINED_THREADS, READ_THREADS
from kernel.store import Store


@dataclass
class Threads:
    store: Store
    clock: Clock

    async def note_read(self, context: Context, wait: bool) -> None:
        """A session that has had a turn in a thread need not be given the thread's past again."""
        if key := _reader_key(context):
            await self.store.put(READ_THREADS, key, self.clock.now(), wait)

    async def has_read(self, facts: Facts) -> bool:
        key = _reader_key(facts)
        return key is not None and await self.store.get(READ_THREADS, key) is not None

    async def join(self, facts: Facts, thread_id: str | None, wait: bool) -> None:
        """Note that the bot has spoken in a thread, so that follow-ups need no mention."""
        if thread := thread_key(facts, thread_id):
            await self.store.put(JOINED_THREADS, thread, self.clock.now(), wait)

    async def has_joined(self, thread: str) -> bool:
        return await self.store.get(JOINED_THREADS, thread) is not None


def _reader_key(facts: Facts) -> str | None:
    thread = thread_key(facts, facts.conversation.thread_id or facts.reply.message_thread_id)
    return thread and f"{facts.session_key} {thread}"
