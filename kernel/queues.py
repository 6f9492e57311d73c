"""First come, first served, per key. A place is taken at once, and waited for later."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from kernel.errors import ContractError


class Queues:
    """Any number of queues, each of which exists only while someone is in it."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, OrderedDict[Ticket, None]] = {}

    def join(self, key: Hashable) -> Ticket:
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = OrderedDict()
        ticket = Ticket(self._lines, key, line, asyncio.Event() if line else None)
        line[ticket] = None
        return ticket

    def length(self, key: Hashable) -> int:
        return len(self._lines.get(key, ()))


@dataclass(slots=True, eq=False)
class Ticket:
    """One place in a queue."""

    _lines: dict[Hashable, OrderedDict[Ticket, None]]
    _key: Hashable
    _line: OrderedDict[Ticket, None]
    _called: asyncio.Event | None  # None if nobody was ahead.
    task: object = None  # Set by a holder that runs users' code, which could join behind it.

    async def wait(self) -> None:
        """Until everyone who joined earlier has left."""
        if self._called and not self._called.is_set():
            if next(iter(self._line)).task is asyncio.current_task():
                raise ContractError(
                    "a run inside a run would wait for itself; "
                    "yield a Payload instead, or start it with asyncio.create_task(...)"
                )
            await self._called.wait()

    def leave(self) -> None:
        """From any place in the queue. Leaving twice does no harm."""
        if self not in self._line:
            return
        del self._line[self]
        if not self._line:
            del self._lines[self._key]
        elif called := next(iter(self._line))._called:
            called.set()
