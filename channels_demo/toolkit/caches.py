"""Bounded memory for adapters."""

from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar, cast

from kernel import Conversation, Sender
from kernel.model import M, unchecked

K = TypeVar("K")
V = TypeVar("V")
P = ParamSpec("P")


def shared(build: Callable[P, M]) -> Callable[P, M]:
    """The same people and rooms come up again and again. Facts are frozen, so events share them."""

    @lru_cache(8192)
    @wraps(build, updated=())
    def lean(*args: P.args, **options: P.kwargs) -> M:
        fact = build(*args, **options)
        return unchecked(type(fact), vars(fact))  # One object to keep, where pydantic makes two.

    return cast(Callable[P, M], lean)


shared_conversation = shared(Conversation)


@shared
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
