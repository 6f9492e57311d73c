"""The default store: bounded, and gone when the process ends."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection
from typing import Any

from kernel.facts import Excerpt
from kernel.store.protocol import T, Table


class MemoryStore:
    """Keeps pending history for the `conversations` most recently active rooms and threads."""

    persistent = False

    def __init__(self, conversations: int = 1000) -> None:
        self.conversations = conversations
        self._tables: defaultdict[str, OrderedDict[str, Any]] = defaultdict(OrderedDict)
        self._history: OrderedDict[str, dict[str | None, Excerpt]] = OrderedDict()

    async def get(self, table: Table[T], key: str) -> T | None:
        return self._tables[table.name].get(key)

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None:
        _write(self._tables[table.name], key, value, table.capacity)

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None:
        self._tables[table.name].pop(key, None)

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        return list(self._tables[table.name].items())

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        entries = self._history.get(key, {})
        entries[entry.id] = entry
        while len(entries) > limit:
            del entries[next(iter(entries))]
        _write(self._history, key, entries, self.conversations)

    async def read_history(self, key: str) -> list[Excerpt]:
        return list(self._history.get(key, {}).values())

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        entries = self._history.get(key, {})
        for id in ids:
            entries.pop(id, None)
        if not entries:
            self._history.pop(key, None)

    async def retract_history(self, room: str, id: str) -> None:
        for key in [key for key in self._history if f"{key}:".startswith(f"{room}:")]:
            await self.clear_history(key, [id])


def _write(rows: OrderedDict[str, T], key: str, value: T, capacity: int | None) -> None:
    rows[key] = value
    rows.move_to_end(key)
    if capacity is not None and len(rows) > capacity:
        rows.popitem(last=False)
