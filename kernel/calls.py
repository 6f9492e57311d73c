"""Calling users' code, which may be plain or async."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
MaybeAsync: TypeAlias = T | Awaitable[T]
Warn = Callable[[str, BaseException], None]  # Takes what was tried, and how it failed.

# All of users' async code is awaited through this, so that a server can set it to a time limit.
AROUND: ContextVar[Callable[[Awaitable[Any]], Awaitable[Any]]] = ContextVar(
    "around", default=lambda work: work
)


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function and, if it is async, wait for it. The caller checks what comes back."""
    return await awaited(function(*args))


async def awaited(value: MaybeAsync[Any]) -> Any:
    return await AROUND.get()(value) if isinstance(value, Awaitable) else value


async def notify(name: str, warn: Warn, listener: Callable[..., Any] | None, *news: Any) -> None:
    """Call a listener, if there is one. Its failure is only a warning."""
    try:
        if listener:
            await call(listener, *news)
    except Exception as error:
        warn(name, error)


async def finish(work: Awaitable[Any]) -> None:
    """Let clean-up run to its end before a cancellation goes on. A second one interrupts it."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
