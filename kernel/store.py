"""What outlasts one run. A store holds values and knows no rules; one `Inbound` uses it."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from kernel.facts import Excerpt

K = TypeVar("K")
T = TypeVar("T")


@dataclass(frozen=True)
class Table(Generic[T]):
    """A named map from strings to immutable values of one type."""

    name: str
    type: type[T]
    capacity: int | None = None  # Rows kept in memory; the least recently written go first.
    keep_days: float | None = None  # How long a row stays on disk after its last write.


class Store(Protocol):
    """A write that has been called takes effect even if its caller is then cancelled.

    A write returns when it is safe from a crash. With `wait=False` it returns at once, and is
    committed with the write that follows it directly: both are stored, or that one raises.
    A read sees every write that was called before it.
    """

    persistent: bool  # It outlives the process, so an outbox is worth keeping in it.

    async def get(self, table: Table[T], key: str) -> T | None: ...

    async def put(self, table: Table[T], key: str, value: T, wait: bool = True) -> None: ...

    async def delete(self, table: Table[T], key: str, wait: bool = True) -> None: ...

    async def items(self, table: Table[T]) -> list[tuple[str, T]]:
        """Every row, least recently written first."""

    async def append_history(self, key: str, entry: Excerpt, limit: int, wait: bool = True) -> None:
        """Add an entry, replacing any with the same id, and keep the newest `limit`."""

    async def read_history(self, key: str) -> list[Excerpt]:
        """The pending entries, oldest first."""

    async def clear_history(self, key: str, ids: Collection[str | None], wait: bool = True) -> None:
        """Remove the entries that have these ids, and no others."""

    async def retract_history(self, prefix: str, id: str) -> None:
        """Remove an entry from each window whose key is `prefix` or starts with `prefix:`."""

    async def edit_history(self, prefix: str, id: str, body: str) -> None:
        """Give one entry a new text, in the same windows."""


class MemoryStore:
    """The default store: bounded, and gone when the process ends.

    It keeps pending history for the `conversations` most recently active rooms and threads.
    """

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
