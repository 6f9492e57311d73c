"""What joins a packaged adapter to the real platform. Each `live.py` holds one `Transport`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, Protocol

from pydantic import Field

from channels_demo.toolkit.scene import Json
from kernel import ConfigError, ContractError
from kernel.extras.settings import Settings
from kernel.model import Id


class ChannelOptions(Settings):
    """One `[[channels]]` table. Each platform adds keys of its own."""

    platform: Id = Field(description="The platform's name.")
    account: Id = Field("default", description="Tells two bots on one platform apart.")


class FatalError(Exception):
    """Trying again cannot help, as with a bad token. The message says what to change."""


class Intake(Protocol):
    """Where a transport hands over what it receives."""

    cursor: str | None  # The last one stored, also from before a restart.

    async def accept(self, events: Sequence[Json | str], cursor: str | None = None) -> None:
        """Store events, then the cursor. Acknowledge them only once this has returned.

        Call it after an empty poll too: that is how the bot knows that it can still hear.
        """

    async def welcomes(self, sender_id: str, room_id: str, *, direct: bool) -> bool:
        """Does the policy let this person invite the bot to this room?"""


class Transport(ABC):
    """A connection to a platform, and the `Api` of its adapter. The bot does all retrying.

    `adapter` is a class to use instead of the packaged one. Attachments are saved in `downloads`.
    """

    Options: ClassVar[type[ChannelOptions]] = ChannelOptions

    # Keys of an event that hold credentials. A `Platform` says which, and sets these.
    secret_keys: frozenset[str] = frozenset()
    private_keys: frozenset[str] = frozenset({"token"})

    def __init__(
        self, options: Any, downloads: Path, adapter: Callable[..., Any] | None = None
    ) -> None:
        self.options = options
        self.downloads = downloads
        self.adapter_class = adapter
        self.own_adapter_class = adapter  # What it goes back to when a bot names no other.
        self._adapter: Any = None

    @abstractmethod
    async def connect(self) -> Any:
        """Learn who the bot is and, once sending works, return its adapter: always the same one."""

    @abstractmethod
    async def listen(self, intake: Intake) -> None:
        """Hand over events until cancelled. Raise when the connection is lost or has gone deaf."""

    @abstractmethod
    async def call(self, method: str, body: Json) -> Json:
        """See `Api`. It keeps working after `listen` is cancelled, so that turns can finish."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of everything. Closing twice, or before connecting, does no harm."""

    def use_adapter(self, adapter: Callable[..., Any] | None) -> None:
        """Build a new adapter at the next connection: of that class, or else of its own."""
        self.adapter_class = adapter or self.own_adapter_class
        self._adapter = None

    def adapter_for(self, default: Callable[..., Any] | None = None, **options: Any) -> Any:
        """The one adapter of this transport, built at the first connection with these options."""
        if self._adapter is None:
            make = self.adapter_class or default
            if make is None:
                raise ContractError("the transport has no adapter; name both in a Platform")
            account = self.options.account
            self._adapter = build(make, self, account=account, **options)
            if account != "default" and getattr(self._adapter, "account", "default") == "default":
                self._adapter.account = account  # Or two bots of one class would share sessions.
        return self._adapter


def build(make: Callable[..., Any], api: object, **offered: Any) -> Any:
    """Build an adapter as the packaged ones are built, leaving out what it does not ask for."""
    shape = signature(make)
    wanted = shape.parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
    options = {name: value for name, value in offered.items() if takes_all or name in wanted}
    try:
        shape.bind(api, **options)
    except TypeError:
        title = getattr(make, "__name__", "the adapter")
        raise ContractError(f"{title} needs def __init__(self, api, bot_id, bot_name)") from None
    return make(api, **options)


def secret(variable: str) -> str:
    """A token from the environment, which is the only place that tokens come from."""
    value = os.environ.get(variable, "").strip()
    if not value:
        # People paste the token itself here, and an error must not repeat it.
        name = variable if variable.isidentifier() and len(variable) < 40 else "named in the config"
        raise ConfigError(f"the environment variable {name} is not set")
    return value
