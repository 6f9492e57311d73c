"""Observers: further agents that get an admitted message after its turn, and show nothing."""

import asyncio
from collections.abc import Awaitable, Callable

from kernel.admission import Admission
from kernel.context import Context
from kernel.extras.assembled import NoDelivery
from kernel.result import InboundError, Result

DispatchReply = Callable[[Context, NoDelivery], Awaitable[Result]]
Watching = asyncio.Future[list[Result | BaseException]]


def start(result: Result, dispatch_reply: DispatchReply) -> Watching | None:
    """Start a turn's observers, unless it is unfinished or was not for an agent."""
    context = result.context
    if not (context and context.route.observers and result.admission.runs_agent):
        return None
    if result.retryable or result.cancellation or context.command == "/stop":
        return None

    async def observe(agent: str) -> Result:
        route = result.routing.route_to(agent, context, "observer")
        silent = context.replace(route=route, admission=Admission.observe_only())
        try:
            return await dispatch_reply(silent, NoDelivery())
        except InboundError as error:
            result.warn(f"observer {agent}", error.__cause__ or error)
            return error.result

    return asyncio.gather(*map(observe, context.route.observers), return_exceptions=True)


async def collect(result: Result, watching: Watching) -> list[Result]:
    if result.cancellation:
        watching.cancel()
    return [each for each in await watching if isinstance(each, Result)]
