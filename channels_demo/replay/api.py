"""What the adapter calls during a replay: a simulator, and the recording for what that knows."""

from functools import partial
from typing import Any

from channels_demo.platforms import Platform
from channels_demo.replay.pacing import JOB
from channels_demo.replay.readers.base import Participant
from channels_demo.toolkit.scene import Json
from kernel import Clock

MAX_CALLS = 20  # What lives longer brings on full garbage collections, which walk a whole export.


class ReplayApi:
    """The simulator's echoes are never taken: the recording has what the bot really said."""

    def __init__(self, platform: Platform, bot: Participant, clock: Clock) -> None:
        options: dict[str, Any] = {"bot_id": bot.id, "bot_name": bot.username, "clock": clock}
        self._make = partial(platform.simulate, accept_any=True, **options)
        self._simulator = self._make()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    async def call(self, method: str, body: Json) -> Json:
        job = JOB.get(None)
        recorded = job.entry.answer(method, body) if job and job.entry.answer else None
        return recorded or await self._simulator.call(method, body)

    def forget(self) -> None:
        """Between turns. A simulator keeps all that it is sent, so it is replaced now and then."""
        if len(self._simulator.calls) > MAX_CALLS:
            serial = self._simulator.serial
            self._simulator = self._make()
            self._simulator.serial = serial
