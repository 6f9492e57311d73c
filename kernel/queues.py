"""First come, first served, per key. A place is taken at once, and waited for later."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable


class Queues:
    """Any number of queues, each of which exists only while someone is in it."""

    def __init__(self) -> None:
        self.last: dict[Hashable, Ticket] = {}

    def join(self, key: Hashable) -> Ticket:
        return Ticket(self.last, key)

    def line(self, key: Hashable) -> list[Ticket]:
        """Everyone in a queue, from the last to the first."""
        line, ticket = [], self.last.get(key)
        while ticket:
            line.append(ticket)
            ticket = ticket.ahead
        return line


class Ticket:
    """One place in a queue, linked to its neighbours."""

    __slots__ = ("_behind", "_called", "_key", "_last", "ahead", "task")

    task: object  # Set by a holder that runs users' code, which could join behind it.

    def __init__(self, last: dict[Hashable, Ticket], key: Hashable) -> None:
        self._last: dict[Hashable, Ticket] | None = last
        self._key = key
        self._behind: Ticket | None = None
        self.ahead = last.get(key)  # With nobody ahead, there is nothing to wait for.
        last[key] = self
        if self.ahead:
            self.ahead._behind = self
            self._called = asyncio.Event()

    async def wait(self) -> None:
        """Until everyone who joined earlier has left."""
        if self.ahead:
            await self._called.wait()

    def leave(self) -> None:
        """From any place in the queue. Leaving twice does no harm."""
        last, ahead, behind = self._last, self.ahead, self._behind
        if last is None:
            return
        self._last = self.ahead = self._behind = None
        if ahead:
            ahead._behind = behind
        if behind:
            behind.ahead = ahead
            if not ahead:
                behind._called.set()
        elif ahead:
            last[self._key] = ahead
        else:
            del last[self._key]
