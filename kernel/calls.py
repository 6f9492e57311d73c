"""Calling users' code, which may be plain or async, and checking what it returns."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from kernel.errors import ContractError

T = TypeVar("T")
MaybeAsync: TypeAlias = T | Awaitable[T]


# Asked several times for every event, and an abstract class is slow to answer.
is_awaitable: Callable[[type], bool] = lru_cache(lambda cls: issubclass(cls, Awaitable))


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function and, if it is async, wait for it. The caller checks what comes back."""
    value = function(*args)
    return await value if is_awaitable(type(value)) else value


async def expect(value: Any, kinds: Any, hook: str, instead: str) -> Any:
    """What a hook returned, once that is awaited and found to be of one of the right `kinds`."""
    if is_awaitable(type(value)):
        value = await value
    if not isinstance(value, kinds):
        raise wrong_return(hook, value, instead)
    return value


async def finish(work: Awaitable[T]) -> T:
    """Let clean-up run to its end before a cancellation goes on. A second one interrupts it."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


def wrong_return(name: str, value: object, instead: str) -> ContractError:
    """The error for a hook that returned the wrong kind of thing."""
    found = "None" if value is None else f"a value of type {type(value).__name__}"
    return ContractError(f"{name}() returned {found}; return {instead}")
