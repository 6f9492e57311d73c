"""A transport with a simulator at its far end, to run a whole bot with no network."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any
from weakref import finalize

from channels_demo.platforms import PlatformLike, find_platform
from channels_demo.toolkit.scene import Json, Post
from channels_demo.toolkit.simulator import Simulator
from channels_demo.toolkit.transport import ChannelOptions, Intake, Transport


class SimulatedTransport(Transport):
    """Like a platform, it outlives a bot, and offers each event until that is acknowledged."""

    Options = ChannelOptions

    def __init__(
        self,
        platform: PlatformLike | Simulator = "slack",
        *,
        adapter: Callable[..., Any] | None = None,
        account: str = "default",
    ) -> None:
        self.platform = find_platform(
            type(platform) if isinstance(platform, Simulator) else platform
        )
        self.sim = platform if isinstance(platform, Simulator) else self.platform.simulate()
        options = ChannelOptions(platform=self.sim.platform, account=account)
        super().__init__(options, Path(), self.platform.named(adapter))
        self.secret_keys = self.platform.secret_keys
        self.private_keys = self.platform.private_keys
        self.clock = self.sim.clock
        # Every simulator counts its messages from the start, so it needs a store of its own.
        self.store = Path(mkdtemp(prefix="channel-kit-"), "state.db")
        finalize(self, rmtree, self.store.parent, ignore_errors=True)
        self.pending: list[Any] = []  # Not acknowledged yet.
        self.acknowledged = 0
        self.caught_up = asyncio.Event()
        self._news = asyncio.Event()
        self._trouble: Exception | None = None

    def say(self, who: str, text: str = "", **where: Any) -> Post:
        """Somebody posts a message, whether or not a bot is listening. See `Simulator.say`."""
        post = self.sim.say(who, text, **where)
        self.push(*post.events)
        return post

    def push(self, *events: Any) -> None:
        """Offer native events. `push(*post.events)` delivers a message again."""
        if events:
            self.pending += events
            self.caught_up.clear()
            self._news.set()

    def disconnect(self, error: Exception | None = None) -> None:
        """Cut the connection, once."""
        self._trouble = error or ConnectionError("the connection was lost")
        self._news.set()

    async def connect(self) -> Any:
        bot = self.sim.bot
        make = self.adapter_class or self.platform.adapter
        return self.adapter_for(make, bot_id=bot.id, bot_name=bot.name)

    async def listen(self, intake: Intake) -> None:
        me = self.store.parent.name
        owner, _, stored = (intake.cursor or "").partition(" ")
        if owner == me:  # The cursor may have been stored, and the answer lost.
            self._acknowledge(max(int(stored) - self.acknowledged, 0))
        while True:
            self._news.clear()
            if trouble := self._trouble:
                self._trouble = None
                raise trouble
            batch = self.pending[:100]
            await intake.accept(batch, f"{me} {self.acknowledged + len(batch)}")
            self._acknowledge(len(batch))
            if not self.pending:
                await self._news.wait()

    async def call(self, method: str, body: Json) -> Json:
        try:
            return await self.sim.call(method, body)
        finally:
            self.push(*self.sim.take_echoes())

    async def close(self) -> None:
        self._adapter = None  # The next bot starts with nothing in memory, as a process would.

    def _acknowledge(self, count: int) -> None:
        del self.pending[:count]
        self.acknowledged += count
        if not self.pending:
            self.caught_up.set()
