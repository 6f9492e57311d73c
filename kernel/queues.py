"""First come, first served, per key. A place is taken at once, and waited for later."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Hashable

from kernel.errors import ContractError


class Queues:
    """Any number of queues, each of which exists only while someone is in it."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, OrderedDict[Ticket, None]] = {}

    def join(self, key: Hashable) -> Ticket:
        return Ticket(self._lines, key)

    def length(self, key: Hashable) -> int:
        return len(self._lines.get(key, ()))


class Ticket:
    """One place in a queue."""

    __slots__ = ("_called", "_key", "_line", "_lines", "_task")

    def __init__(self, lines: dict[Hashable, OrderedDict[Ticket, None]], key: Hashable) -> None:
        line = lines.get(key)
        self._called = asyncio.Event() if line else None
        if line is None:
            line = lines[key] = OrderedDict()
        line[self] = None
        self._lines, self._key, self._line = lines, key, line
        self._task = asyncio.current_task()

    async def wait(self) -> None:
        """Until everyone who joined earlier has left."""
        if self._called and not self._called.is_set():
            if next(iter(self._line))._task is self._task:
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

    async def __aenter__(self) -> None:
        try:
            await self.wait()
        except BaseException:
            self.leave()
            raise

    async def __aexit__(self, *error: object) -> None:
        self.leave()
