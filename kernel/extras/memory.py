"""The default store: bounded, and gone when the process ends."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection
from typing import Any, TypeVar

from kernel.facts import Excerpt
from kernel.store import T, Table

K = TypeVar("K")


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
        put_newest(self._tables[table.name], key, value, table.capacity)

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None:
        self._tables[table.name].pop(key, None)

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        return list(self._tables[table.name].items())

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        window = self._history.get(key, {})
        window[entry.id] = entry
        while len(window) > limit:
            del window[next(iter(window))]
        put_newest(self._history, key, window, self.conversations)

    async def read_history(self, key: str) -> list[Excerpt]:
        return list(self._history.get(key, {}).values())

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        window = self._history.get(key, {})
        for id in ids:
            window.pop(id, None)
        if not window:
            self._history.pop(key, None)

    async def retract_history(self, prefix: str, id: str) -> None:
        for window in self._windows_with(prefix, id):
            del window[id]

    async def edit_history(self, prefix: str, id: str, body: str) -> None:
        for window in self._windows_with(prefix, id):
            window[id] = window[id].replace(body=body)

    def _windows_with(self, prefix: str, id: str) -> list[dict[str | None, Excerpt]]:
        found = [key for key, window in self._history.items() if id in window]
        return [self._history[key] for key in found if f"{key}:".startswith(f"{prefix}:")]


def put_newest(rows: OrderedDict[K, T], key: K, value: T, capacity: int | None) -> None:
    """Write a row. Past `capacity`, the least recently written one goes."""
    rows[key] = value
    rows.move_to_end(key)
    if capacity is not None and len(rows) > capacity:
        rows.popitem(last=False)
