"""The configuration file, and the transports and agents that it names."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from pydantic import Field, ValidationError, field_validator, model_validator

from channels_demo.agents import load, make_agent
from channels_demo.platforms import Platform, find_platform
from channels_demo.serve.bot import DEFAULT_STORE, DRAIN_SECONDS, Bot, downloads_beside
from channels_demo.serve.log import log, safe_error
from channels_demo.serve.notices import Notices
from channels_demo.serve.time_limit import TURN_SECONDS
from channels_demo.serve.turns import MAX_TURNS
from channels_demo.toolkit.transport import FatalError, Transport
from kernel import Agent, ConfigError, ContractError, Policy, Routing
from kernel.extras.safe_text import list_problems, redact
from kernel.extras.settings import Settings
from kernel.model import Id

RULE_KEYS = ("policy", "routing")
BOT_KEYS = (*RULE_KEYS, "store", "record", "drain_seconds", "turn_seconds", "max_turns", "notices")
PATH_KEYS = ("store", "record", "policy_file", "routing_file")


class Config(Settings):
    """What `channel-kit serve` reads."""

    agent: Id = Field("echo", description='"echo", "module:name" or "llm:<model>".')
    agents: dict[Id, Id] = Field({}, description="Further agents, by the name that routing uses.")
    instructions: str | None = Field(None, description="What an llm agent is told first.")
    store: Id = Field(DEFAULT_STORE, description="The SQLite file.")
    record: Id | None = Field(None, description="A JSON Lines file to append events to.")
    drain_seconds: float = Field(DRAIN_SECONDS, ge=0, le=3600, description="How long a stop waits.")
    turn_seconds: float = Field(
        TURN_SECONDS, gt=0, description="How long an agent or hook may take."
    )
    max_turns: int = Field(MAX_TURNS, ge=1, description="How many turns may run at once.")
    notices: Notices = Field(Notices(), description="What the bot says by itself.")
    policy: Policy = Field(Policy(), description="Who may talk to the bot.")
    routing: Routing = Field(Routing(), description="Which agent answers, in which session.")
    policy_file: Id | None = Field(None, description='From `policy = "FILE"`.')
    routing_file: Id | None = Field(None, description='From `routing = "FILE"`.')
    channels: list[dict[str, Any]] = Field([], repr=False, description="One table per account.")

    @model_validator(mode="before")
    @classmethod
    def _may_name_files(cls, data: dict[str, Any]) -> dict[str, Any]:
        if any(isinstance(data.get(key), dict) and f"{key}_file" in data for key in RULE_KEYS):
            raise ValueError("give the policy or routing as a table or as a file, not both")
        named = [key for key in RULE_KEYS if isinstance(data.get(key), str)]
        return {f"{key}_file" if key in named else key: value for key, value in data.items()}

    @field_validator("channels", mode="before")
    @classmethod
    def _needs_double_brackets(cls, value: Any) -> Any:
        if not isinstance(value, list):
            raise ValueError("start each channel with [[channels]], in double brackets")
        return value

    @property
    def store_path(self) -> Path:
        return Path(self.store)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a file. The paths in it start from its folder."""
        config = cls.from_toml(path)
        folder = Path(path).resolve().parent
        for key in PATH_KEYS:
            if given := getattr(config, key):
                with _blaming(f"{path}: {key}"):  # The user in ~user may not exist.
                    config = config.replace(**{key: str(folder / Path(given).expanduser())})
        if config.policy_file:
            config = config.replace(policy=Policy.from_toml(config.policy_file))
        if config.routing_file:
            config = config.replace(routing=Routing.from_toml(config.routing_file))
        return config


def bot_from_file(path: str | PathLike[str], adapter: Any = None, **overrides: Any) -> Bot:
    """The bot that a file describes. `overrides` are arguments of `Bot`, and win over the file."""
    config = Config.read(path)
    if (folder := str(Path(path).resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)  # As with a script, modules may lie beside it.
    options = {key: getattr(config, key) for key in BOT_KEYS} | overrides
    with _blaming(str(path)):
        transports = []
        for number, table in enumerate(config.channels, 1):
            with _blaming(f"channel {number}"):
                own = {"adapter": adapter} if adapter else {}
                transports.append(make_transport(table | own, options["store"]))
        if "agent" not in options:
            options["agent"] = _routed(_agents(config), config, options["routing"])
        return Bot(*transports, **options)


def reload(bot: Bot, path: str | PathLike[str], started_with: Config) -> None:
    """Give a running bot the file's policy and routing. If the file is wrong, nothing changes."""
    try:
        config = Config.read(path)
        with _blaming(str(path)):
            if not config.channels:  # An editor may be half way through saving it.
                raise ConfigError("channels: there is none")
            agents = _routed(cast(Mapping[str, Agent], bot.inbound.agent), config, config.routing)
    except ConfigError as error:
        log.error("reload failed, so the old policy and routing stay: %s", error)
        return
    bot.inbound.agent = agents
    bot.inbound.policy = config.policy
    bot.inbound.routing = config.routing
    changed = {key for key, value in config if value != getattr(started_with, key)}
    if left := sorted(changed - {"policy", "routing", "policy_file", "routing_file"}):
        log.warning("reload leaves out %s, which only a restart changes", ", ".join(left))
    log.info("reloaded the policy and routing")


def make_transport(table: Mapping[str, Any], store: str | PathLike[str]) -> Transport:
    """The transport for one `[[channels]]` table."""
    keys = dict(table)
    if not isinstance(keys.get("platform"), str | Platform | type):
        raise ConfigError('platform: give its name, such as platform = "telegram"')
    if stray := min(keys.keys() & Config.model_fields.keys(), default=None):
        raise ConfigError(f"{stray!r} belongs at the top of the file, before any table")
    with _blaming("platform"):
        platform = find_platform(keys["platform"])
        keys["platform"] = platform.name
        if platform.transport is None:
            raise ConfigError(f"{platform.name} is offline only: it has no transport")
    with _blaming("adapter"):
        adapter = keys.pop("adapter", None) or platform.adapter
        adapter = load(adapter) if isinstance(adapter, str) else adapter
        if not callable(adapter):
            raise ConfigError('name a class, as in adapter = "module:Class"')
    try:
        options = platform.transport.Options.model_validate(keys)
    except ValidationError as error:
        raise ConfigError(list_problems(error)) from None
    downloads = downloads_beside(Path(store).resolve())
    transport = platform.transport(options, downloads, platform.named(adapter))
    transport.secret_keys = platform.secret_keys
    transport.private_keys = platform.private_keys
    return transport


def _agents(config: Config) -> dict[str, Agent]:
    with _blaming("agent"):
        agents = {"main": make_agent(config.agent, config.instructions)}
    for name, target in config.agents.items():
        with _blaming(f"agents.{name}"):
            agents[name] = make_agent(target, config.instructions)
    return agents


def _routed(loaded: Mapping[str, Agent], config: Config, routing: Routing) -> dict[str, Agent]:
    """The agents by the names that a routing uses. Its default one is `agent`, unless listed."""
    agents = dict(loaded)
    if routing.default_agent not in config.agents:
        agents[routing.default_agent] = agents["main"]
    if missing := min(routing.agent_ids - agents.keys(), default=None):
        advice = "restart to load it" if missing in config.agents else "add it under [agents]"
        raise ConfigError(f"routing: there is no agent {missing!r}; {advice}")
    return agents


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    """Put a key in front of any error. Loading runs the user's code, which can fail in any way."""
    try:
        yield
    except Exception as error:
        own = type(error) in (ConfigError, ContractError, FatalError, LookupError)
        raise ConfigError(f"{key}: {redact(str(error)) if own else safe_error(error)}") from None
