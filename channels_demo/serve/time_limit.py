"""A time limit for agents, so that one that hangs does not hold its session for ever."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from contextlib import aclosing
from typing import Any

from kernel import Agent, Context, Inbound
from kernel.delivery.dispatcher import each_item

TURN_SECONDS = 15 * 60.0
_END = object()


class TurnTimeoutError(Exception):
    """The agent took too long. Trying again would hold the session as long again."""


class TimedInbound(Inbound):
    """The kernel, with a limit on whichever agent it has at the time."""

    turn_seconds = TURN_SECONDS

    def agent_for(self, agent_id: str) -> Agent:
        agent = super().agent_for(agent_id)

        def timed(context: Context) -> Any:
            reply, budget = agent(context), Budget(self.turn_seconds)
            return budget.answer(reply) if isinstance(reply, Awaitable) else budget.stream(reply)

        return timed


class Budget:
    """Runs down only while we wait for the agent: not while its words are sent or rate limited."""

    def __init__(self, seconds: float) -> None:
        self.seconds = self.left = seconds

    async def answer(self, reply: Awaitable[Any]) -> Any:
        return self.stream(await self._spend(reply))

    def stream(self, reply: Any) -> Any:
        return self._items(reply) if isinstance(reply, AsyncIterable) else reply

    async def _items(self, reply: Any) -> AsyncIterator[Any]:
        async with aclosing(each_item(reply)) as items:
            while (item := await self._spend(anext(items, _END))) is not _END:
                yield item

    async def _spend(self, work: Awaitable[Any]) -> Any:
        now = asyncio.get_running_loop().time
        deadline = now() + self.left
        try:
            async with asyncio.timeout_at(deadline) as timer:
                return await work
        except TimeoutError:
            if not timer.expired():  # It is the agent's own.
                raise
            raise TurnTimeoutError(
                f"the agent took over {self.seconds:g} s; if it needs longer, raise turn_seconds"
            ) from None
        finally:
            self.left = deadline - now()
