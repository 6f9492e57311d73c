"""Bounded memory for adapters."""

from collections import OrderedDict
from functools import lru_cache
from typing import TypeVar

from kernel import Conversation, Sender
from kernel.store import put_newest

K = TypeVar("K")
V = TypeVar("V")

# The same people and rooms come up again and again. Facts are frozen, so events can share them.
shared_sender = lru_cache(maxsize=8192)(Sender)
shared_conversation = lru_cache(maxsize=8192)(Conversation)


class Recent(OrderedDict[K, V]):
    """A mapping that drops its oldest entry when it has more than `limit`."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> None:
        put_newest(self, key, value, self.limit)
