"""The agent that `channel-kit serve` runs in the benchmark, and a switch for the profiler."""

import asyncio
import cProfile
import signal
from time import monotonic

from tests.bench.workload import THINKING_SECONDS


async def echo(context):
    if context.text == "stream":
        return _stream()
    return f"You said: {context.text}"


async def _stream():
    """The first sentence says when it was written. All processes share this clock."""
    await asyncio.sleep(THINKING_SECONDS)
    yield f"This sentence was written at {monotonic()} seconds. "
    await asyncio.sleep(THINKING_SECONDS)
    yield "This one ends the answer."


_profile = cProfile.Profile()
signal.signal(signal.SIGUSR1, lambda *_: _profile.enable())
signal.signal(signal.SIGUSR2, lambda *_: _profile.dump_stats("profile"))
