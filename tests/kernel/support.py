"""A tiny platform whose events are dicts, and a kernel that is open to everyone."""

import asyncio
import inspect

import pytest

from channels_demo.toolkit.clock import SimClock
from kernel import (
    Conversation,
    Delivered,
    Event,
    Facts,
    Inbound,
    InboundError,
    MemoryStore,
    Message,
    Policy,
    ReplyPlan,
    Sender,
)

OPEN = Policy(dm="open", groups="open")


def facts(text="@bot hi", who="ada", room="general", thread=None, bot=False, **more):
    """A room that is named after its sender is a DM."""
    kind = "direct" if room == who else "group"
    essentials = {
        "sender": Sender(id=who, is_bot=bot, is_self=who == "me"),
        "conversation": Conversation(kind=kind, id=room, thread_id=thread),
        "reply": ReplyPlan(to=room, message_thread_id=thread),
        "message": Message(raw_body=text, mentioned="@bot" in text),
        "channel": "chat",
    }
    return Facts(**essentials | more)


def event(id, text="@bot hi", **more):
    return {"id": id, "text": text, **more}


class Chat:
    """Keyword arguments add hooks and options, or replace them."""

    def __init__(self, **hooks):
        self.sent, self.finalized = [], []
        vars(self).update(hooks)

    def ingest(self, raw):
        room = raw.get("room", "general")
        return Event(id=raw["id"], raw_text=raw["text"], conversation_id=room, raw=raw)

    def resolve(self, event):
        return facts(**{key: value for key, value in event.raw.items() if key != "id"})

    def deliver(self, payload, info):
        self.sent.append(payload.text)
        return Delivered(message_ids=[f"m{len(self.sent)}"])

    def finalize(self, result):
        self.finalized.append((result, result.error))


def echo(context):
    return context.text


def make(agent=echo, policy=OPEN, **options):
    return Inbound(agent, policy=policy, **{"clock": SimClock()} | options)


def raising(error):
    def fail(*_):
        raise error

    return fail


async def failure(run):
    """The result of a run that must fail."""
    with pytest.raises(InboundError) as caught:
        await run
    assert caught.value.__cause__ is caught.value.result.error
    return caught.value.result


def run_all(inbound, chat, *events):
    """Side by side, as a transport does."""
    return asyncio.gather(*(inbound.run(chat, each) for each in events))


def reasons(results):
    return [result.admission.reason for result in results]


def history(result):
    return [entry.body for entry in result.context.history]


async def pause(turns=1):
    for _ in range(turns):
        await asyncio.sleep(0)


class Held:
    """An agent or hook that waits to be let go."""

    def __init__(self, then=echo):
        self.then, self.entered, self.go = then, asyncio.Event(), asyncio.Event()

    async def __call__(self, *arguments):
        self.entered.set()
        await self.go.wait()
        return self.then(*arguments)


class SlowStore:
    """Really suspends. As the protocol asks, a call takes effect even if it is then cancelled."""

    persistent = False

    def __init__(self, before=lambda name: None, delay=lambda: 1):
        self.inner, self.before, self.delay = MemoryStore(), before, delay

    def __getattr__(self, name):
        async def method(*arguments):
            self.before(name)
            answer = await getattr(self.inner, name)(*arguments)
            await pause(self.delay())
            return answer

        return method


def slowly(function, before=lambda: None, delay=lambda: 1):
    """The same function, made async and really suspending."""

    async def slow(*arguments):
        await pause(delay())
        before()
        answer = function(*arguments)
        return await answer if inspect.isawaitable(answer) else answer

    return slow


def assert_nothing_held(inbound):
    assert not inbound.queues and not inbound.history._queues
    assert not inbound.dedupe._claimed
    assert not inbound.history._borrowed
    assert not inbound.bursts.open
