"""What outlasts one run. A store holds values and knows no rules; one `Inbound` uses it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from kernel.facts import Excerpt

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
