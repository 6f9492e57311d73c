"""What the kernel remembers about each session, and about the threads that it has been in."""

from collections.abc import Callable
from dataclasses import dataclass

from kernel.calls import MaybeAsync
from kernel.clock import Clock
from kernel.context import Context
from kernel.facts import Conversation, Facts, ReplyPlan
from kernel.keys import thread_key
from kernel.routing import Routing
from kernel.store import Store, Table


@dataclass(slots=True)
class LastRoute:
    """Where to reach a session unprompted. Replies never use it: they follow their own event."""

    channel: str
    account: str
    reply: ReplyPlan
    sender_id: str | None = None  # Who last wrote there.
    conversation: Conversation | None = None


@dataclass(slots=True)
class Session:
    """One agent's ongoing exchange with a room, thread or person."""

    key: str
    agent_id: str
    conversation: Conversation  # Where its latest message came from.
    turns: int  # How many have started.
    updated_at: float  # When the latest did, in seconds since the epoch.
    parent_key: str | None = None  # The session that it branched from.
    owner: str | None = None  # In a shared DM session, who moves the last route.
    last_route: LastRoute | None = None


@dataclass(frozen=True, slots=True)
class RecordOptions:
    """How the record stage behaves. `on_error` is told of a failure, which still ends the run."""

    create_if_missing: bool = True
    update_last_route: bool = True
    on_error: Callable[[Exception], MaybeAsync[None]] | None = None
    wait: bool = True  # For the disk. Without it, the session shares the turn's next commit.


SESSIONS = Table("sessions", Session, capacity=100_000, keep_days=90)
JOINED_THREADS = Table("joined_threads", float, capacity=100_000, keep_days=90)
READ_THREADS = Table("read_threads", float, capacity=100_000, keep_days=90)


@dataclass
class Sessions:
    """The stored sessions, by key."""

    store: Store
    clock: Clock

    async def get(self, key: str) -> Session | None:
        return await self.store.get(SESSIONS, key)

    async def record(
        self, context: Context, routing: Routing, options: RecordOptions
    ) -> Session | None:
        """Note that a turn starts. None if there is no such session and none may be created."""
        route = context.route
        key = route.persisted_session_key or route.session_key
        old = await self.get(key)
        if old is None and not (options.create_if_missing and route.create_if_missing):
            return None

        owner = person = None
        if route.main_session_key:
            # Without an owner, any stranger's DM would redirect what is meant for that person.
            person = routing.person(f"{context.channel}:{context.sender.id}")
            named = routing.owner if routing.dm_scope == "shared" else None
            owner = routing.person(named or (old and old.owner) or person)
        last_route = old.last_route if old else None
        if options.update_last_route and person == owner:
            account = route.account_id or context.account
            last_route = LastRoute(
                context.channel, account, context.reply, context.sender.id, context.conversation
            )

        session = Session(
            key=key,
            agent_id=route.agent_id,
            conversation=context.conversation,
            turns=old.turns + 1 if old else 1,
            updated_at=self.clock.now(),
            parent_key=route.parent_session_key,
            owner=owner,
            last_route=last_route,
        )
        await self.store.put(SESSIONS, key, session, options.wait)
        return session


@dataclass
class Threads:
    """The threads that the bot has spoken in, and those whose past a session has been given."""

    store: Store
    clock: Clock

    async def note_read(self, context: Context) -> None:
        """A session that has had a turn in a thread need not be given the thread's past again."""
        if key := _reader_key(context):
            await self.store.put(READ_THREADS, key, self.clock.now(), False)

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
