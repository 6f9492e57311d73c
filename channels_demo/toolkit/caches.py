"""Bounded memory for adapters."""

from collections import OrderedDict
from functools import lru_cache
from typing import TypeVar

from kernel import Conversation, Sender

K = TypeVar("K")
V = TypeVar("V")

# The same few people and rooms come up again and again, and facts are frozen, so events share them.
shared_conversation = lru_cache(8192)(Conversation)


@lru_cache(8192)
def shared_sender(
    id: str,
    name: str | None = None,
    username: str | None = None,
    is_bot: bool = False,
    is_self: bool = False,
) -> Sender:
    """Positional arguments are the quickest to look up."""
    return Sender(id=id, name=name, username=username, is_bot=is_bot, is_self=is_self)


class Recent(OrderedDict[K, V]):
    """Keeps what was put in last."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self.limit:
            self.popitem(last=False)
