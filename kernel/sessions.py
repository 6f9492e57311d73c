"""The record stage: what the kernel remembers about each session."""

from collections.abc import Callable
from dataclasses import dataclass

from kernel.calls import MaybeAsync
from kernel.context import Context
from kernel.facts import Conversation, ReplyPlan
from kernel.routing import Routing
from kernel.store import Store, Table


@dataclass(slots=True)
class LastRoute:
    """Where to reach a session unprompted. Replies never use it: they follow their own event."""

    channel: str
    account: str
    reply: ReplyPlan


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


SESSIONS = Table("sessions", Session, capacity=100_000, keep_days=90)
JOINED_THREADS = Table("joined_threads", float, capacity=100_000, keep_days=90)


async def record_session(
    store: Store, context: Context, routing: Routing, options: RecordOptions, now: float
) -> Session | None:
    """Note that a turn starts. None if there is no such session and none may be created."""
    route = context.route
    key = route.persisted_session_key or route.session_key
    old = await store.get(SESSIONS, key)
    if old is None and not (options.create_if_missing and route.create_if_missing):
        return None

    owner = person = None
    if route.main_session_key:
        # Without the pin, any stranger's DM would redirect what is meant for the owner.
        person = routing.person(f"{context.channel}:{context.sender.id}")
        named = routing.owner if routing.dm_scope == "shared" else None
        owner = routing.person(named or (old and old.owner) or person)
    last_route = old.last_route if old else None
    if options.update_last_route and person == owner:
        latest = LastRoute(context.channel, route.account_id or context.account, context.reply)
        if latest != last_route:  # With many sessions, new objects keep the garbage collector busy.
            last_route = latest

    agent, where, turns = route.agent_id, context.conversation, old.turns + 1 if old else 1
    session = Session(key, agent, where, turns, now, route.parent_session_key, owner, last_route)
    await store.put(SESSIONS, key, session)
    return session
