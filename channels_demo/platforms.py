"""The packaged platforms by name. Each is imported only when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from channels_demo.toolkit.transport import build
from kernel.errors import ContractError
from kernel.extras.safe_text import did_you_mean

if TYPE_CHECKING:
    from channels_demo.toolkit.simulator import Simulator

PLATFORMS = ("slack", "telegram", "matrix", "irc", "feishu")


def adapter_class(platform: str) -> Any:
    return _load(platform, "Adapter")


def simulator_class(platform: str) -> "type[Simulator]":
    cls: type[Simulator] = _load(platform, "Simulator")
    return cls


def build_adapter(make: Any, simulator: "Simulator") -> Any:
    """An adapter of that class, for the simulator's bot."""
    if not callable(make):
        raise ContractError("pass the adapter's class, so that it can be built on the simulator")
    return build(make, simulator, bot_id=simulator.bot.id, bot_name=simulator.bot.name)


def _load(platform: str, part: str) -> Any:
    name = platform.strip().lower()
    if name not in PLATFORMS:
        hint = did_you_mean(name, PLATFORMS)
        raise LookupError(f"no platform {platform!r}{hint}; there are: {', '.join(PLATFORMS)}")
    return getattr(import_module(f"channels_demo.{name}"), name.title() + part)
