"""Plain agents run in a thread, so that one that blocks freezes nobody else's chat."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any

from kernel import Agent, Context, PermanentError
from kernel.extras.safe_text import describe

INSTANT_SECONDS = 0.005  # An answer that comes this soon is not worth a typing indicator.
_END = object()


def is_async(agent: Agent) -> bool:
    checks = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    return any(check(each) for each in (agent, type(agent).__call__) for check in checks)


def run_in_thread(agent: Agent, context: Context) -> Any:
    """The agent's reply, or an awaitable of it. A generator goes on in the same thread."""
    worker = Worker()
    first = worker.submit(agent, context)
    if not wait([first], INSTANT_SECONDS).done:
        return _later(first, worker)
    return _reply(first, worker)


class Worker:
    """One thread for one turn. Unlike an executor's, it cannot keep the process alive."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        Thread(target=copy_context().run, args=[self._work], name="agent", daemon=True).start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, lambda: function(*arguments)))
        return future

    def close(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        for future, call in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    # An event loop would take SystemExit and its like for a signal of its own.
                    is_signal = isinstance(error, StopIteration) or not isinstance(error, Exception)
                    plain = PermanentError(f"the agent raised {describe(error)}")
                    future.set_exception(plain if is_signal else error)


def _reply(first: Future[Any], worker: Worker) -> Any:
    if not first.exception() and isinstance(first.result(), Iterator):
        return _stream(first.result(), worker)
    worker.close()
    return first.result()


async def _later(first: Future[Any], worker: Worker) -> Any:
    try:
        await asyncio.wrap_future(first)
    except BaseException:
        worker.close()
        raise
    reply = _reply(first, worker)
    return await reply if inspect.isawaitable(reply) else reply


async def _stream(items: Iterator[Any], worker: Worker) -> AsyncIterator[Any]:
    try:
        while (item := await asyncio.wrap_future(worker.submit(next, items, _END))) is not _END:
            yield item
    finally:
        if isinstance(items, Generator):
            worker.submit(items.close)
        worker.close()
