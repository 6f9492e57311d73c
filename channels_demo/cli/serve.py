"""`channel-kit serve`: run a bot until it is told to stop."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from channels_demo.cli.terminal import fail, printable

if TYPE_CHECKING:
    from channels_demo.serve import Bot

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="The bot's settings.")]

EXIT_SECONDS = 3
GC_THRESHOLD = 20_000
HAS_SIGHUP = hasattr(signal, "SIGHUP")  # Windows has none.


def serve(
    config: ConfigFile,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Also log echoes, reactions and room news.")
    ] = False,
) -> None:
    """Run a bot on real platforms, with one line on stderr for each message.

    SIGTERM or Ctrl-C lets the turns at work finish; a second one stops at once. What is left runs
    at the next start. SIGHUP reloads the policy and routing.

    Exit status: 0 after a stop, 2 if it could not start or go on.
    """
    if HAS_SIGHUP:  # Loading an agent takes seconds, in which the signal would end the process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    import asyncio

    from channels_demo.serve.config import Config, bot_from_file, reload
    from channels_demo.serve.log import log
    from channels_demo.toolkit.transport import FatalError

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])  # Below WARNING, libraries log whole messages.
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    sys.path.insert(0, "")

    async def run() -> None:
        started_with = Config.read(config)
        bot = bot_from_file(config, keep=0)  # Nothing here reads `bot.results`.
        await _until_signalled(bot, lambda: reload(bot, config, started_with))

    try:
        asyncio.run(run())
    except FatalError as error:
        fail(str(error))


async def _until_signalled(bot: Bot, reload: Callable[[], None]) -> None:
    import asyncio
    import threading

    from channels_demo.serve.log import log

    loop = asyncio.get_running_loop()
    starting = asyncio.create_task(bot.start())
    stops: list[asyncio.Task[None]] = []

    def stop() -> None:
        log.info("stopping at once" if stops else "draining; signal again to stop at once")
        stops.append(asyncio.create_task(bot.stop(now=bool(stops))))

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    if HAS_SIGHUP:
        loop.add_signal_handler(signal.SIGHUP, reload)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    await starting
    # What is loaded by now stays, and a burst of events makes many objects but few cycles.
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    if not stops:
        log.info("ready")
    elif bot.running:  # The signal came before there was anything to stop.
        await bot.stop()
    try:
        await bot.wait()
    finally:
        # The store is closed. An agent's stuck thread or task must not keep the process alive.
        last_resort = threading.Timer(EXIT_SECONDS, os._exit, [2 if bot.error else 0])
        last_resort.daemon = True
        last_resort.start()


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if record.name != "channel_kit":
            from kernel.extras.safe_text import describe, redact

            error = record.exc_info and record.exc_info[1]
            text = redact(f"{record.name}: {text}") + (f" ({describe(error)})" if error else "")
        return printable(f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%S')} {text}")
