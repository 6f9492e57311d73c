"""Where the kernel keeps what must outlast one run."""

from kernel.store.memory import MemoryStore
from kernel.store.protocol import Store, Table

__all__ = ["MemoryStore", "Store", "Table"]
