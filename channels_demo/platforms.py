"""The packaged platforms by name. Each is imported only when it is asked for."""

from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any

from kernel.errors import ContractError, did_you_mean

if TYPE_CHECKING:
    from channels_demo.toolkit.simulator import Simulator

PLATFORMS = ("slack", "telegram", "matrix", "irc", "feishu")


def adapter_class(platform: str) -> Any:
    return _load(platform, "Adapter")


def simulator_class(platform: str) -> "type[Simulator]":
    cls: type[Simulator] = _load(platform, "Simulator")
    return cls


def build_adapter(make: Any, simulator: "Simulator") -> Any:
    """Build an adapter as the packaged ones are built, leaving out what it does not ask for."""
    if not callable(make):
        raise ContractError("pass the adapter's class, so that it can be built on the simulator")
    wanted = signature(make).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
    bot = {"bot_id": simulator.bot.id, "bot_name": simulator.bot.name}
    options = {name: value for name, value in bot.items() if takes_all or name in wanted}
    try:
        signature(make).bind(simulator, **options)
    except TypeError:
        title = getattr(make, "__name__", "the adapter")
        raise ContractError(f"{title} needs def __init__(self, api, bot_id, bot_name)") from None
    return make(simulator, **options)


def _load(platform: str, part: str) -> Any:
    name = platform.strip().lower()
    if name not in PLATFORMS:
        hint = did_you_mean(name, PLATFORMS)
        raise LookupError(f"no platform {platform!r}{hint}; there are: {', '.join(PLATFORMS)}")
    return getattr(import_module(f"channels_demo.{name}"), name.title() + part)
