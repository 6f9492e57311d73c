"""A platform is an adapter, a simulator and perhaps a transport, under one name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from channels_demo.toolkit.simulator import Simulator
from channels_demo.toolkit.transport import Transport, build
from kernel import ConfigError, ContractError
from kernel.extras.safe_text import did_you_mean

ENTRY_POINTS = "channel_kit.platforms"


class Platform:
    """Goes wherever a platform's name does. A part is a class, or "module:Class" to import later.

    `secret_keys` are keys of its events that hold a credential which the adapter does not need: a
    bot never stores them. `private_keys` hold one that it needs, so only the inbox keeps those.
    """

    def __init__(
        self,
        name: str,
        *,
        adapter: Callable[..., Any] | str | None,
        simulator: type[Simulator] | str,
        transport: type[Transport] | str | None = None,
        secret_keys: Iterable[str] = (),
        private_keys: Iterable[str] = ("token",),
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
            raise ContractError(f'a platform is named by a lower-case word, as "pigeon": {name!r}')
        self.name = name
        self.secret_keys = _keys(secret_keys)
        self.private_keys = _keys(private_keys) - self.secret_keys
        self._adapter = adapter
        self._simulator = simulator
        self._transport = transport

    @cached_property
    def adapter(self) -> Any:
        if self._adapter is None:
            raise ContractError(f"{self.name} has no adapter of its own; pass one as adapter=")
        return self.named(_load(self._adapter))

    @cached_property
    def simulator(self) -> type[Simulator]:
        simulator: type[Simulator] = _subclass(_load(self._simulator), Simulator)
        return simulator

    @cached_property
    def transport(self) -> type[Transport] | None:
        """None for a platform that is offline only."""
        if self._transport is None:
            return None
        try:
            transport: type[Transport] = _subclass(_load(self._transport), Transport)
        except LookupError as error:
            if self.name not in PACKAGED or not isinstance(error.__cause__, ModuleNotFoundError):
                raise
            command = f'pip install ".[{self.name}]"'
            missing = error.__cause__.name
            raise ConfigError(f"{missing} is missing; in the checkout, run: {command}") from None
        return transport

    def simulate(self, **options: Any) -> Simulator:
        """A new simulator, under this platform's name."""
        simulator = self.simulator(**options)
        simulator.platform = self.name
        return simulator

    def named(self, adapter: Any) -> Any:
        """An adapter class whose `channel` is this platform's name, as policies will expect."""
        is_own = self._adapter is not None and self.name not in PACKAGED
        if is_own and isinstance(adapter, type) and not hasattr(adapter, "channel"):
            same = {"__module__": adapter.__module__, "__doc__": adapter.__doc__}
            if adapter.__name__.removesuffix("Adapter").lower() != self.name:
                return type(adapter.__name__, (adapter,), same | {"channel": self.name})
        return adapter

    def __repr__(self) -> str:
        return f"<Platform {self.name}>"


PlatformLike = Platform | str | type[Simulator]


def find_platform(platform: PlatformLike) -> Platform:
    """The platform that a name, "module:NAME", an entry point or a simulator class stands for."""
    found = _by_name(platform.strip()) if isinstance(platform, str) else platform
    if isinstance(found, Platform):
        return found
    if isinstance(found, type) and issubclass(found, Simulator):
        return _around(found)
    raise ContractError("a platform is a name, a Platform, or a class that inherits from Simulator")


def platform_names() -> list[str]:
    """The packaged platforms, and those that installed packages offer."""
    return [*PACKAGED, *sorted(_installed().keys() - PACKAGED.keys())]


def adapter_class(platform: PlatformLike) -> Any:
    return find_platform(platform).adapter


def simulator_class(platform: PlatformLike) -> type[Simulator]:
    return find_platform(platform).simulator


def build_adapter(make: Any, simulator: Simulator, **offered: Any) -> Any:
    """An adapter of that class, for the simulator's bot."""
    if not callable(make):
        raise ContractError("pass the adapter's class, so that it can be built on the simulator")
    return build(make, simulator, bot_id=simulator.bot.id, bot_name=simulator.bot.name, **offered)


def _around(simulator: type[Simulator]) -> Platform:
    """A simulator alone: one that extends a packaged platform's brings that adapter along."""
    known = PACKAGED.get(simulator.platform)
    if known is None:
        name = re.sub(r"[^a-z0-9_-]", "-", simulator.platform.lower())
        return Platform(name, adapter=None, simulator=simulator)
    if known.simulator is simulator:
        return known
    keys = known.secret_keys
    return Platform(known.name, adapter=known.adapter, simulator=simulator, secret_keys=keys)


def _by_name(name: str) -> Any:
    if ":" in name:
        return _load(name)
    name = name.lower()
    if name in PACKAGED:
        return PACKAGED[name]
    if target := _installed().get(name):
        return _load(target)
    known = platform_names()
    raise LookupError(
        f"no platform {name!r}{did_you_mean(name, known)}; there are: {', '.join(known)}. "
        'Name one of your own as "module:NAME"'
    )


def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    return {entry.name.lower(): entry.value for entry in entry_points(group=ENTRY_POINTS)}


def _load(part: Any) -> Any:
    if not isinstance(part, str):
        return part
    try:
        return resolve_name(part)
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise LookupError(f"cannot load {part}: {error}") from error


def _subclass(part: Any, base: type) -> Any:
    if not (isinstance(part, type) and issubclass(part, base)):
        kind = base.__name__
        raise ContractError(f"a platform's {kind.lower()} is a class that inherits from {kind}")
    return part


def _keys(keys: Iterable[str]) -> frozenset[str]:
    return frozenset([keys] if isinstance(keys, str) else keys)


PACKAGED = {
    platform.name: platform
    for platform in (
        Platform(
            "slack",
            adapter="channels_demo.slack:SlackAdapter",
            simulator="channels_demo.slack:SlackSimulator",
            transport="channels_demo.slack.live:SlackTransport",
            secret_keys=[
                "token",
                "response_url",
                "response_urls",
                "bot_access_token",
                "interactor_secret",
            ],
        ),
        Platform(
            "telegram",
            adapter="channels_demo.telegram:TelegramAdapter",
            simulator="channels_demo.telegram:TelegramSimulator",
            transport="channels_demo.telegram.live:TelegramTransport",
        ),
        Platform(
            "matrix",
            adapter="channels_demo.matrix:MatrixAdapter",
            simulator="channels_demo.matrix:MatrixSimulator",
            transport="channels_demo.matrix.live:MatrixTransport",
        ),
        Platform(
            "irc",
            adapter="channels_demo.irc:IrcAdapter",
            simulator="channels_demo.irc:IrcSimulator",
            transport="channels_demo.irc.live:IrcTransport",
        ),
        Platform(
            "feishu",
            adapter="channels_demo.feishu:FeishuAdapter",
            simulator="channels_demo.feishu:FeishuSimulator",
            secret_keys=["token"],
        ),
    )
}
PLATFORMS = tuple(PACKAGED)
