"""What a reader gives: native events, the messages that it passed over, and who took part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

# What a value of the wrong type or a missing field raises. It costs one message, not the file.
ODD_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
UNREADABLE = "unreadable"
NOT_A_MEMBER = "in a direct conversation that the bot is not part of"
LAST_TIME = 32_503_680_000  # The year 3000.
MAX_NAME_LENGTH = 256  # A name is repeated in the label of every room that its owner is in.


class Participant(NamedTuple):
    """Somebody in a recording, who can be cast as the bot."""

    id: str
    name: str | None = None
    username: str | None = None
    is_bot: bool = False
    real_name: str | None = None

    @classmethod
    def of(cls, id: Any, name: Any, username: Any, is_bot: Any = False, real: Any = None) -> Self:
        """From a file's values, which can be of any type."""
        name, username, real = (
            str(each)[:MAX_NAME_LENGTH] if each else None for each in (name, username, real)
        )
        return cls(str(id), name, username, is_bot is True, real)

    def __str__(self) -> str:
        name = self.name or self.username
        return f"{name} ({self.id})" if name and name != self.id else self.id


@dataclass(slots=True)
class Entry:
    """One native event. The names are for people to read, where the file has them."""

    raw: Any
    position: str
    time: float | None = None
    room: str | None = None
    sender: str | None = None
    # Given an API call that reads, such as one for a thread's past: the answer, if it is known.
    answer: Callable[[str, dict[str, Any]], dict[str, Any] | None] | None = None


class Skipped(NamedTuple):
    """A message that no bot would have been sent, or that cannot be read."""

    position: str
    reason: str


class Reader(ABC):
    """One file or export. It can be read again and again, and gives the same each time."""

    kind: str  # What it is, in words.
    platform: str | None  # None if the shape does not tell.
    total: int  # How many items `entries` gives.

    @abstractmethod
    def entries(self, bot: Participant) -> Iterator[Entry | Skipped]:
        """One item per message, oldest first."""

    @abstractmethod
    def people(self) -> Iterator[Participant]:
        """Everyone who took part, possibly more than once."""

    def setup(self, bot: Participant) -> list[Any]:
        """Events that tell the adapter what a live bot would already know. They make no rows."""
        return []

    def notes(self, bot: Participant) -> list[str]:
        """What had to be assumed."""
        return []


def seconds(value: Any, per_second: int = 1) -> float:
    """A timestamp as seconds since the epoch. One that no calendar can show is a ValueError."""
    time = float(value) / per_second
    if not 0 <= time < LAST_TIME:
        raise ValueError("not a time")
    return time


def is_in_seconds(milliseconds: Any) -> bool:
    """Some converters write seconds, which as milliseconds would all fall early in 1970."""
    try:
        return 1e9 <= float(milliseconds) < 1e10
    except ODD_SHAPE:
        return False


def numbered(where: str, items: Iterable[Any], noun: str = "item") -> Iterator[tuple[str, Any]]:
    """Each item with its position."""
    return ((f"{where}, {noun} {number}", item) for number, item in enumerate(items, 1))


def thread_notes(name: str, rootless: int, incomplete: int) -> list[str]:
    """For threads whose first message is missing, and threads that say they have more replies."""
    notes = []
    if rootless:
        notes.append(f"{name} lacks the start of {counted(rootless, 'thread')}.")
    if incomplete:
        notes.append(f"{name} lacks replies in {counted(incomplete, 'thread')}.")
    return notes


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
