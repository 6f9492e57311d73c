"""Calling a turn off: by `/stop`, or by deleting the message that asked for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from kernel.admission import Admission
from kernel.facts import Facts
from kernel.order import Place
from kernel.routing import Routing

STOPPED = Admission.handled("stopped")
DELETED = Admission.drop("deleted")


class Control:
    """The handle on one turn. It is the `holder` of the turn's place in its session's queue."""

    def __init__(self, facts: Facts, claims: Iterable[str]) -> None:
        self.sender = facts.channel, facts.sender.id
        self.claims = set(claims)  # The messages that ask for the turn, and still exist.
        self.verdict: Admission | None = None
        self._scope: asyncio.Timeout | None = None

    async def guard(self, turn: Callable[[], Awaitable[None]]) -> Admission | None:
        """Run the turn. If it is called off, cancel it and return why."""
        if self.verdict:
            return self.verdict
        try:
            # A timeout that is made to expire cancels this block, and not the caller's whole task.
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                await turn()
        except TimeoutError:
            if not scope.expired():  # It is the agent's own.
                raise
        finally:
            self._scope = None
        return self.verdict if scope.expired() else None

    def call_off(self, verdict: Admission) -> None:
        if self.verdict is None and self._scope:
            self._scope.reschedule(0)
        self.verdict = self.verdict or verdict

    def delete(self, claim: str) -> None:
        """One of its messages was deleted. With the last of them, the turn goes too."""
        self.claims.discard(claim)
        if not self.claims:
            self.call_off(DELETED)


def concerns_only_sender(facts: Facts, routing: Routing, running: Place | None) -> bool:
    """Anybody may stop their own turn, and reset a DM session that is theirs alone."""
    if facts.message.first_word == "/stop":
        control = running.holder if running else None
        return control is None or control.sender == (facts.channel, facts.sender.id)
    is_direct = (facts.conversation.route_peer or facts.conversation).kind == "direct"
    is_alone = is_direct and routing.dm_scope == "separate" and facts.route is None
    return is_alone and facts.message.first_word in ("/new", "/reset")


def stop(facts: Facts, running: Place | None, only_own: bool) -> str:
    """Carry out a /stop, and return what to answer."""
    control = running.holder if running else None
    # G13: the turn may have passed to somebody else since the gates looked.
    if control is None or (only_own and control.sender != (facts.channel, facts.sender.id)):
        return "There is nothing to stop here."
    control.call_off(STOPPED)
    return "Stopped."
