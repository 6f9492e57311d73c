"""Calling a turn off: by `/stop`, or by deleting the message that asked for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from kernel.admission import Admission
from kernel.errors import ContractError
from kernel.facts import Facts
from kernel.gates import Prior
from kernel.keys import thread_key
from kernel.order import Dedupe, Place, Queues
from kernel.result import Result
from kernel.routing import Routing

STOPPED = Admission.handled("stopped")
DELETED = Admission.drop("deleted")


class Turn(Place):
    """A place in a session's queue, through which its turn can be called off."""

    def __init__(self, queues: Queues, facts: Facts, claims: list[str], result: Result) -> None:
        super().__init__(queues, ("session", facts.session_key))
        self.facts = facts
        self._result = result
        self.claims = claims  # The run's own list, which finalize stores.
        self._asking = set(claims)  # The messages that ask for the turn, and still exist.
        self.stop_reply: str | None = None  # For a /stop, what is said in the agent's place.
        self._scope: asyncio.Timeout | None = None
        self._has_ended = False
        self._task = asyncio.current_task()
        # It is also listed in its room, for `turns_beside`, and in the thread that it answers in.
        self._listings = [Place(queues, _room(result), owner=self)]
        if not facts.is_silent and (thread := thread_key(facts, facts.reply.message_thread_id)):
            self._listings.append(queues.join("thread", thread))

    async def wait(self) -> None:
        first = self.queues[self.key][0]
        if isinstance(first, Turn) and first is not self and first._task is self._task:
            raise ContractError(
                "a run inside a run would wait for itself; "
                "yield a Payload instead, or start it with asyncio.create_task(...)"
            )
        await super().wait()

    def leave(self) -> None:
        super().leave()
        while self._listings:
            self._listings.pop().leave()

    async def unless_called_off(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do the turn's work. If it is called off, cancel that, and put why in the result."""
        result = self._result
        try:
            # A timeout that is made to expire cancels this block, and not the caller's whole task.
            async with asyncio.timeout(None) as scope:
                if not result.called_off:
                    self._scope = scope
                    return await work()
        except TimeoutError:
            if not scope.expired():  # It is the agent's own.
                raise
        finally:
            self._scope = None
            self._has_ended = True
        result.error = result.cancellation = None  # An earlier attempt may have failed.
        stage = result.trace[-1].stage if result.trace else "record"
        return result.end(stage, result.called_off or STOPPED)

    @property
    def can_be_stopped(self) -> bool:
        return self.is_first and not (self.stop_reply or self._result.called_off or self._has_ended)

    def call_off(self, verdict: Admission) -> None:
        if not (self._result.called_off or self._has_ended):
            self._result.called_off = verdict
            if self._scope:
                self._scope.reschedule(0)

    def withdraw(self, claim: str) -> None:
        """A message was deleted. If it was the last one that asked for this turn, call that off."""
        if claim in self._asking:
            self._asking.remove(claim)
            if not self._asking:
                self.call_off(DELETED)

    async def stop_running_turn(self, dedupe: Dedupe, prior: Prior | None) -> None:
        """Make this turn a /stop's: it calls off the running one, and answers directly after it."""
        self.stop_reply = "Stopped."
        # Stored with the stopped turn's claim, this keeps a /stop from acting again after a crash.
        claim = f"{self.claims[-1]} as a stop"
        is_new = await dedupe.claim(claim)
        running = turn_to_stop(self.queues, self.facts)
        # G13: the turn may have passed to somebody else since the gates looked.
        if (
            is_new
            and running
            and (_is_from(running, self.facts) or not (prior and prior.affects_only_sender))
        ):
            running.claims.append(claim)
            running.call_off(STOPPED)
        elif is_new:
            self.claims.append(claim)
            self.stop_reply = "There is nothing to stop here."
        if not self.is_first:
            self.queues[self.key].remove(self)
            self.queues[self.key].insert(1, self)


def _room(result: Result) -> tuple[str | None, ...]:
    conversation = result.event.conversation_id if result.event else None
    return "room", result.channel, result.account, conversation


def turns_beside(queues: Queues, result: Result) -> list[Turn]:
    """The turns, running or waiting, in the conversation of this result's event."""
    return [place.owner for place in queues.get(_room(result), [])]


def turn_to_stop(queues: Queues, facts: Facts) -> Turn | None:
    """The session's running turn. In an idle session, the sender's latest in this conversation.

    Where each answer opens a thread, and so a session, people still write /stop in the room.
    """
    for place in queues.get(("session", facts.session_key), [])[:1]:
        if isinstance(place, Turn) and place.facts is not facts:
            return place if place.can_be_stopped else None
    room = facts.account, facts.conversation.id
    own = (turn for turn in _all_turns(queues) if _is_from(turn, facts) and turn.can_be_stopped)
    here = [turn for turn in own if (turn.facts.account, turn.facts.conversation.id) == room]
    return here[-1] if here else None


def _is_from(turn: Turn, facts: Facts) -> bool:
    return (turn.facts.channel, turn.facts.sender.id) == (facts.channel, facts.sender.id)


def concerns_only_sender(facts: Facts, routing: Routing, queues: Queues) -> bool:
    """Anybody may stop their own turn, and reset a DM session that is theirs alone."""
    if facts.message.first_word == "/stop":
        running = turn_to_stop(queues, facts.copy_with(route=facts.route or routing.route(facts)))
        return running is None or _is_from(running, facts)
    is_direct = (facts.conversation.route_peer or facts.conversation).kind == "direct"
    is_alone = is_direct and routing.dm_scope == "separate" and facts.route is None
    return is_alone and facts.message.first_word in ("/new", "/reset")


def _all_turns(queues: Queues) -> Iterator[Turn]:
    return (place for queue in queues.values() for place in queue if isinstance(place, Turn))
