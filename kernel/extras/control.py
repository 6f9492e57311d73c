"""Calling a turn off: by `/stop`, or by deleting the message that asked for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence

from kernel.admission import Admission
from kernel.errors import ContractError
from kernel.facts import Facts
from kernel.order import Place, Queues
from kernel.result import Result
from kernel.routing import Routing

STOPPED = Admission.handled("stopped")
DELETED = Admission.drop("deleted")


class Turn(Place):
    """A place in a session's queue, through which its turn can be called off."""

    def __init__(self, queues: Queues, facts: Facts, claims: Sequence[str]) -> None:
        super().__init__(queues, ("session", facts.session_key))
        self.sender = facts.channel, facts.sender.id
        self.claims = set(claims)  # The messages that ask for the turn, and still exist.
        quote = facts.supplemental and facts.supplemental.quote
        self.quoted_id = quote.id if quote else None
        self.own_answer: str | None = None  # For a /stop, what is said in the agent's place.
        self._verdict: Admission | None = None
        self._scope: asyncio.Timeout | None = None
        self._task = asyncio.current_task()

    async def wait(self) -> None:
        first = running_turn(self.queues, self.key[1])
        if first and first is not self and first._task is self._task:
            raise ContractError(
                "a run inside a run would wait for itself; "
                "yield a Payload instead, or start it with asyncio.create_task(...)"
            )
        await super().wait()

    async def unless_called_off(self, result: Result, work: Callable[[], Awaitable[None]]) -> None:
        """Do the turn's work. If it is called off, cancel that, and put why in the result."""
        try:
            # A timeout that is made to expire cancels this block, and not the caller's whole task.
            async with asyncio.timeout(None) as scope:
                if not self._verdict:
                    self._scope = scope
                    return await work()
        except TimeoutError:
            if not scope.expired():  # It is the agent's own.
                raise
        finally:
            self._scope = None
        result.error = result.cancellation = None
        return result.end(
            result.trace[-1].stage if result.trace else "record", self._verdict or STOPPED
        )

    def call_off(self, verdict: Admission) -> None:
        if self._scope and not self._verdict:
            self._scope.reschedule(0)
        self._verdict = self._verdict or verdict

    def withdraw(self, claim: str) -> None:
        """A message was deleted. If it was the last one that asked for this turn, call that off."""
        if claim in self.claims:
            self.claims.remove(claim)
            if not self.claims:
                self.call_off(DELETED)

    def stop_running_turn(self, only_own: bool) -> None:
        """Make this turn a /stop's: it calls off the running one, and answers directly after it."""
        self.own_answer = "There is nothing to stop here."
        running = running_turn(self.queues, self.key[1])
        if running is None or running is self:
            return
        self.queues[self.key].remove(self)
        self.queues[self.key].insert(1, self)
        # G13: the turn may have passed to somebody else since the gates looked.
        if not running.own_answer and (running.sender == self.sender or not only_own):
            running.call_off(STOPPED)
            self.own_answer = "Stopped."


def running_turn(queues: Queues, session: object) -> Turn | None:
    first = next(iter(queues.get(("session", session), ())), None)
    return first if isinstance(first, Turn) else None


def concerns_only_sender(facts: Facts, routing: Routing, queues: Queues) -> bool:
    """Anybody may stop their own turn, and reset a DM session that is theirs alone."""
    if facts.message.first_word == "/stop":
        running = running_turn(queues, (facts.route or routing.route(facts)).session_key)
        return running is None or running.sender == (facts.channel, facts.sender.id)
    is_direct = (facts.conversation.route_peer or facts.conversation).kind == "direct"
    is_alone = is_direct and routing.dm_scope == "separate" and facts.route is None
    return is_alone and facts.message.first_word in ("/new", "/reset")


def all_turns(queues: Queues) -> Iterator[Turn]:
    return (place for queue in queues.values() for place in queue if isinstance(place, Turn))
