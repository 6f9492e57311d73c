"""Where the kernel keeps what must outlast one run."""

from kernel.store.memory import MemoryStore
from kernel.store.protocol import Store, Table
from kernel.store.sqlite import SqliteStore

__all__ = ["MemoryStore", "SqliteStore", "Store", "Table"]
