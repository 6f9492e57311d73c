"""One call that starts a bot from a notebook cell, however often that cell is run."""

import asyncio
from inspect import signature
from os import PathLike
from typing import Any

from channels_demo.agents import make_agent
from channels_demo.serve.bot import DEFAULT_STORE, Bot
from channels_demo.serve.config import bot_from_file, make_transport
from channels_demo.toolkit.transport import Transport
from kernel import ConfigError
from kernel.extras.safe_text import did_you_mean

_running: dict[str, tuple[asyncio.AbstractEventLoop, Bot]] = {}


async def start_bot(
    *sources: str | PathLike[str] | Transport,
    adapter: Any = None,
    name: str = "bot",
    **options: Any,
) -> Bot:
    """Start a bot in the background, in place of the one that had this `name`.

    Give a configuration file, or transports, or the keys of one `[[channels]]` table. `adapter` is
    a class to use instead of the packaged one. The other options are those of `Bot`.
    """
    known = signature(Bot).parameters
    table = {key: options.pop(key) for key in list(options) if key not in known}
    if isinstance(options.get("agent"), str):
        options["agent"] = make_agent(options["agent"])
    transports = [source for source in sources if isinstance(source, Transport)]
    if not sources:
        table["adapter"] = adapter
        bot = Bot(make_transport(table, options.get("store") or DEFAULT_STORE), **options)
    elif key := next(iter(table), None):
        raise ConfigError(f"unknown option {key!r}{did_you_mean(key, known)}")
    elif len(transports) == len(sources):
        bot = Bot(*transports, **options)
    elif len(sources) == 1 and isinstance(sources[0], str | PathLike):
        bot = bot_from_file(sources[0], adapter, **options)
    else:
        raise ConfigError("give one configuration file, or transports, or platform=...")

    # Only now, so that a typo in the cell leaves the old bot running.
    loop = asyncio.get_running_loop()
    if name in _running and _running[name][0] is loop:
        await _running[name][1].stop()
    for transport in transports:  # One that is used again gets a new adapter, as after a restart.
        transport.use_adapter(adapter)
    _running[name] = loop, bot
    return await bot.start()
