"""The default store: bounded, and gone when the process ends."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from kernel.facts import Excerpt
from kernel.store.protocol import T, Table

Window = dict[str | None, Excerpt]  # Pending entries by id, oldest first.


class MemoryStore:
    """Keeps pending history for the `conversations` most recently active rooms and threads."""

    persistent = False

    def __init__(self, conversations: int = 1000) -> None:
        self.conversations = conversations
        self._tables: defaultdict[str, OrderedDict[str, Any]] = defaultdict(OrderedDict)
        self._history: OrderedDict[str, Window] = OrderedDict()

    async def get(self, table: Table[T], key: str) -> T | None:
        return self._tables[table.name].get(key)

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None:
        write_row(self._tables[table.name], key, value, table.capacity)

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None:
        self._tables[table.name].pop(key, None)

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        return list(self._tables[table.name].items())

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        entries = self._history.get(key, {})
        add_entry(entries, entry, limit)
        write_row(self._history, key, entries, self.conversations)

    async def read_history(self, key: str) -> list[Excerpt]:
        return list(self._history.get(key, {}).values())

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        entries = self._history.get(key, {})
        for id in ids:
            entries.pop(id, None)
        if not entries:
            self._history.pop(key, None)

    async def retract_history(self, room: str, id: str) -> None:
        for key in windows_in(room, self._history):
            await self.clear_history(key, [id])


def add_entry(window: Window, entry: Excerpt, limit: int) -> None:
    window[entry.id] = entry
    while len(window) > limit:
        del window[next(iter(window))]


def windows_in(room: str, keys: Iterable[str]) -> list[str]:
    """The keys that name a room or one of its threads."""
    return [key for key in keys if f"{key}:".startswith(f"{room}:")]


def write_row(rows: OrderedDict[str, T], key: str, value: T, capacity: int | None) -> None:
    """Past `capacity`, the least recently written row goes."""
    rows[key] = value
    rows.move_to_end(key)
    if capacity is not None and len(rows) > capacity:
        rows.popitem(last=False)
