"""A bot: any number of channels in one process, on one kernel and one store."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from os import PathLike
from pathlib import Path
from typing import Self
from urllib.parse import quote

from channels_demo.agents import echo
from channels_demo.serve.channel import Channel, Health, name_of
from channels_demo.serve.chores import Chores
from channels_demo.serve.inbox import Inbox
from channels_demo.serve.log import log, safe_error
from channels_demo.serve.notices import Notices
from channels_demo.serve.payloads import append_lines
from channels_demo.serve.served_kernel import ServedKernel
from channels_demo.serve.shares import STORED
from channels_demo.serve.simulated import SimulatedTransport
from channels_demo.serve.time_limit import TURN_SECONDS, UncountedClock
from channels_demo.serve.turns import MAX_TURNS, Turns
from channels_demo.toolkit.transport import FatalError, Transport
from kernel import (
    Agent,
    Clock,
    ConfigError,
    Hooks,
    Inbound,
    Payload,
    Policy,
    RecordOptions,
    Result,
    Routing,
    SqliteStore,
    StoreError,
)
from kernel.calls import AROUND

DEFAULT_STORE = "state.db"
DRAIN_SECONDS = 20.0
CONNECT_SECONDS = 10
NOT_RUNNING = "the bot is not running, so nothing is handled; call start_bot again"


def downloads_beside(store: Path) -> Path:
    return store.with_name(f"{store.name}-downloads")


class Bot:
    """Runs in the background between `start` and `stop`, or inside `async with`.

    `results` holds the newest `keep` final results. `record` is a JSON Lines file for `replay`.
    """

    inbound: ServedKernel  # From `start` on. Its policy, routing, agent and log may be replaced.

    def __init__(
        self,
        *transports: Transport,
        agent: Agent | Mapping[str, Agent] = echo,
        policy: Policy | None = None,
        routing: Routing | None = None,
        hooks: Hooks | None = None,
        store: str | PathLike[str] | None = None,
        record: str | PathLike[str] | None = None,
        clock: Clock | None = None,
        keep: int = 1000,
        drain_seconds: float = DRAIN_SECONDS,
        turn_seconds: float = TURN_SECONDS,
        max_turns: int = MAX_TURNS,
        notices: Notices | Mapping[str, str] | None = None,
    ) -> None:
        if not transports:
            raise ConfigError("channels: there is none; add a [[channels]] table")
        names = [name_of(transport) for transport in transports]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ConfigError(f"channels: {twice} is there twice; give one another `account`")
        if not turn_seconds > 0:
            raise ConfigError("turn_seconds: give a number of seconds above 0")
        if not (isinstance(max_turns, int) and max_turns > 0):
            raise ConfigError("max_turns: give a whole number above 0")
        if isinstance(first := transports[0], SimulatedTransport):
            clock = clock or first.clock
            store = store or first.store
        # The real kernel needs the store, which `start` opens. This one checks the settings now.
        self._plan = Inbound(agent, policy=policy, routing=routing, hooks=hooks, clock=clock)
        self._turn_seconds = turn_seconds
        wording = Notices.model_validate(notices or {})
        self._turns = Turns(self._plan.clock, max_turns, wording, self._fail)
        self.transports = transports
        self.keep = keep
        self.drain_seconds = drain_seconds
        self.path = Path(store or DEFAULT_STORE).resolve()
        self.record = Path(record).resolve() if record else None
        self.results: list[Result] = []
        self.error: BaseException | None = None  # What stopped the bot, if it stopped by itself.
        self._channels: list[Channel] = []
        self._listeners: list[Callable[[Result], object]] = []
        self._services: list[asyncio.Task[None]] = []
        self._stopping: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()
        self.stopped = asyncio.Event()  # Set once it has stopped, for whatever reason.

    async def start(self) -> Self:
        """Return once each channel has connected or failed to. A bad token raises `FatalError`."""
        if self._services:
            raise RuntimeError("a bot starts once; make another on the same store")
        is_new = not (self.path.exists() and self.path.stat().st_size)
        self._store = SqliteStore(self.path)
        if is_new:
            log.info("new store %s: no pairings, sessions or waiting events", self.path)
        try:
            await self._assemble()
        except BaseException:
            await self._store.close()
            raise
        listening = (channel.supervise() for channel in self._channels)
        for work in (self._chores.run(), self._turns.waiting_notices.watch(), *listening):
            context = copy_context()  # Every task that a service starts inherits the time limit.
            context.run(AROUND.set, self.inbound.limit_hook)
            self._services.append(task := asyncio.create_task(work, context=context))
            task.add_done_callback(self._stop_if_failed)
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS):
                for channel in self._channels:
                    await channel.tried.wait()
        await asyncio.sleep(0)  # A channel that has just failed is heard first.
        if self.error:
            await self.wait()
        with suppress(StoreError):
            await self._chores.beat()
        return self

    async def stop(self, *, now: bool = False) -> None:
        """Take no more events, and give those at work `drain_seconds`. The rest stay stored."""
        if now:
            self._hurry.set()
        if self._services:
            self._stopping = self._stopping or asyncio.create_task(self._shut_down())
            await asyncio.shield(self._stopping)

    async def crash(self) -> None:
        """Stop as if the process had been killed: nothing more reaches the store."""
        await self._store.close()
        for task in (*self._services, *self._inbox.tasks):
            task.cancel()
        await self.stop(now=True)

    async def wait(self) -> None:
        """Until the bot has stopped. Raises what stopped it, if anything did."""
        await self.stopped.wait()
        if self.error:
            raise self.error

    async def idle(self) -> None:
        """Until every event so far has its outcome, also those that a simulator still holds."""
        simulated = [each for each in self.transports if isinstance(each, SimulatedTransport)]
        while self.running:
            if self._inbox.tasks:
                await self._inbox.idle()
            elif behind := next((each for each in simulated if each.pending), None):
                await _first_of(behind.caught_up.wait(), self.stopped.wait())
            else:
                return await self._inbox.flush()
        if self._services:
            await self.wait()
        raise RuntimeError(NOT_RUNNING)

    async def send(
        self, session_key: str, said: str | Payload, *, key: str | None = None
    ) -> Result:
        """Write to where a session was last heard from, as `Inbound.send` does. It gets one try."""
        if not self._services or self.stopped.is_set():
            raise RuntimeError(NOT_RUNNING)
        session = await self.inbound.sessions.get(session_key)
        if not (session and (route := session.last_route)):
            raise LookupError(f"nobody has written in {session_key!r}; use a result.session_key")
        name = f"{route.channel}:{route.account}"
        if not (channel := self._inbox.channels.get(name)):
            raise LookupError(f"that session is on {name}, which this bot has not connected to")
        return await self._inbox.track(
            self.inbound.send(channel.adapter, session_key, said, key=key)
        )

    def subscribe(self, listener: Callable[[Result], object]) -> Callable[[], None]:
        """Call `listener` with each new result. Returns a function that ends this."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener) if listener in self._listeners else None

    @property
    def health(self) -> dict[str, Health]:
        return {channel.name: channel.health for channel in self._channels}

    @property
    def running(self) -> bool:
        return bool(self._services) and not self._stopping

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *error: object) -> None:
        await self.stop()

    def __repr__(self) -> str:
        if not self.running:
            return f"<Bot stopped: {self.error}>" if self.error else "<Bot not running>"
        states = (
            f"{name} {'listening' if each.listening else f'down ({each.error})'}"
            for name, each in self.health.items()
        )
        return f"<Bot {', '.join(states)}>"

    async def _assemble(self) -> None:
        """Build the parts that need the store, and load what an earlier process left there."""
        plan = self._plan
        self.inbound = ServedKernel(
            plan.agent,
            policy=plan.policy,
            routing=plan.routing,
            hooks=plan.hooks,
            clock=UncountedClock(plan.clock),
            store=self._store,
            scheduler=self._turns,
            record=RecordOptions(wait=False),  # After a crash, the inbox runs the event again.
        )
        self.inbound.turn_seconds = self._turn_seconds
        for agent in plan.agent.values() if isinstance(plan.agent, Mapping) else [plan.agent]:
            if use_store := getattr(agent, "use_store", None):
                use_store(self._store)
        downloads = downloads_beside(self.path)
        downloads.mkdir(0o700, exist_ok=True)
        self._inbox = Inbox(self.inbound, self._turns, self._report)
        self._channels = [Channel(t, self._inbox, self._recording(t)) for t in self.transports]
        self._chores = Chores(self._inbox, self._channels, downloads)
        await self._inbox.load([channel.name for channel in self._channels])

    def _recording(self, transport: Transport) -> Path | None:
        """A recording holds one channel, as `replay` needs it."""
        if path := self.record:
            if len(self.transports) > 1:
                name = quote(name_of(transport).replace(":", "-", 1), safe="")
                path = path.with_stem(f"{path.stem}-{name}")
            try:
                append_lines(path, [])
            except OSError as error:
                raise ConfigError(f"record: cannot write {path}: {error.strerror}") from None
        return path

    def _report(self, result: Result) -> None:
        self.results.append(result)
        del self.results[: max(len(self.results) - self.keep, 0)]
        for listener in list(self._listeners):
            try:
                listener(result)
            except Exception as error:
                log.warning("a subscriber failed: %s", safe_error(error))

    def _stop_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self.error:
            self.error = error
            log.error("stopping: %s", error if isinstance(error, FatalError) else safe_error(error))
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())

    async def _shut_down(self) -> None:
        inbox = self._inbox
        try:
            await _cancel(self._services)
            self._turns.drain()
            beating = self._chores.repeat(self._chores.beat)  # Or `status` would say that it hears.
            await _first_of(inbox.idle(), self._hurry.wait(), beating, seconds=self.drain_seconds)
            await _cancel(list(inbox.tasks))
            for channel in self._channels:
                try:
                    await channel.transport.close()
                except Exception as error:
                    log.warning("closing %s failed: %s", channel.name, safe_error(error))
            log.info("stopped; %d events wait for the next start", inbox.usage.events[STORED])
        finally:
            await self._store.close()
            self.stopped.set()


async def _cancel(tasks: Sequence[asyncio.Task[None]]) -> None:
    """A first cancellation lets a run clean up; a second cuts short a clean-up that hangs.

    Code that swallows a third as well is left behind.
    """
    left = set(tasks)
    for _ in range(3):
        if not left:
            return
        for task in left:
            task.cancel()
        _, left = await asyncio.wait(left, timeout=2)


async def _first_of(*work: Awaitable[object], seconds: float | None = None) -> None:
    """Wait until one has finished or the time is up, and cancel the rest."""
    waits = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
