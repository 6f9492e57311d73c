"""A bot's kernel: users' code is timed, plain agents get a thread, /status is ours."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from channels_demo.serve.status import answer_status, is_status_command
from channels_demo.serve.threads import is_async, run_in_thread
from channels_demo.serve.time_limit import TURN_SECONDS, Budget
from channels_demo.serve.turns import Turns
from kernel import Agent, Context, Inbound, Supplemental, build_context
from kernel.extras.blocks import each_item

_END = object()


class ServedKernel(Inbound):
    """It wraps whichever agent it has at the time, so `agent` can still be replaced."""

    scheduler: Turns
    turn_seconds = TURN_SECONDS

    def limit_hook(self, work: Awaitable[Any]) -> Awaitable[Any]:
        return Budget("a hook", self.turn_seconds).spend(work)

    def agent_for(self, agent_id: str) -> Agent:
        agent = super().agent_for(agent_id)

        def served(context: Context) -> Any:
            if is_status_command(context):
                return answer_status(context, agent_id, self.scheduler.jobs.values())
            job = self.scheduler.current_job()
            if job and job.goes_without_context:
                context = _message_alone(context)
            reply = agent(context) if is_async(agent) else run_in_thread(agent, context)
            done = job.note_answer if job else lambda: None
            return _timed(reply, Budget("the agent", self.turn_seconds), done)

        return served


def _message_alone(context: Context) -> Context:
    """The same without pending history and the thread's past."""
    message = context.message.replace(inbound_history=(), body=None)
    extra = context.supplemental or Supplemental()
    quoted = (extra.quote, extra.forwarded, *(each for each in extra.thread if each.is_quoted))
    quoted_files = sum(len(each.media) for each in quoted if each)
    own_files = context.media[: len(context.media) - quoted_files]
    facts = context.replace(message=message, supplemental=extra.replace(thread=()), media=own_files)
    return build_context(facts, "all", context.offer)  # What is left has been through the policy.


def _timed(reply: Any, budget: Budget, done: Callable[[], None]) -> Any:
    """The same reply, within the budget. `done` is called when the agent has said everything."""
    if isinstance(reply, Awaitable):
        return _timed_answer(reply, budget, done)
    if isinstance(reply, AsyncIterable):
        return _timed_stream(reply, budget, done)
    done()
    return reply


async def _timed_answer(reply: Awaitable[Any], budget: Budget, done: Callable[[], None]) -> Any:
    return _timed(await budget.spend(reply), budget, done)


async def _timed_stream(reply: Any, budget: Budget, done: Callable[[], None]) -> AsyncIterator[Any]:
    async with aclosing(each_item(reply)) as items:
        while (item := await budget.spend(anext(items, _END))) is not _END:
            yield item
    done()
