"""What joins a packaged adapter to the real platform. Each `live.py` holds one `Transport`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from pydantic import Field

from channels_demo.toolkit.packaged import Json
from kernel import ConfigError
from kernel.model import Id, Settings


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
    """A thin wrapper over an SDK, and the `Api` of its adapter. The bot does all retrying.

    `adapter` is a class to use instead of the packaged one. Attachments are saved in `downloads`.
    """

    Options: ClassVar[type[ChannelOptions]]

    def __init__(
        self, options: Any, downloads: Path, adapter: Callable[..., Any] | None = None
    ) -> None:
        self.options, self.downloads, self.adapter_class = options, downloads, adapter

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


def secret(variable: str) -> str:
    """A token from the environment, which is the only place that tokens come from."""
    if not (value := os.environ.get(variable, "").strip()):
        # People paste the token itself here, and an error must not repeat it.
        name = variable if variable.isidentifier() and len(variable) < 40 else "named in the config"
        raise ConfigError(f"the environment variable {name} is not set")
    return value
