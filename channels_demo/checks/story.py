"""A story is a list of steps. Each prints as the code that makes it.

Messages are numbered from 1, in the order of their `Say` steps.
"""

from collections.abc import Callable, Set
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from typing import Literal

from channels_demo.toolkit.scene import Json, Post
from channels_demo.toolkit.simulator import Failure, RareFailure, Simulator

Manner = Literal[
    "at once", "slowly", "streamed", "hastily", "dripping", "in blocks", "cut off", "without words"
]
CHOICES = ("Yes", "No <&>")
Wording = Callable[[Json], None]


class _AsCode:
    def __repr__(self) -> str:
        parts = []
        for each in sorted(fields(self), key=lambda each: each.name == "after"):  # type: ignore[arg-type]
            value = getattr(self, each.name)
            if each.default is MISSING:
                parts.append(repr(value))
            elif value != each.default:
                parts.append(f"{each.name}={value!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, repr=False)
class Answer(_AsCode):
    """What the agent says: numbered marks, such as `A1.2,` in the first turn, and these extras."""

    how: Manner = "at once"  # An answer that is cut off is whole when the agent runs again.
    odd: str = ""  # Markdown to put between the marks.
    filler: str = ""  # Repeated until the answer needs several messages.
    file: str = ""  # The names of files to send with it, between spaces.
    choices: bool = False
    length: float = 0  # The filler then ends at about so many times the platform's limit.

    @property
    def is_streamed(self) -> bool:
        return self.how in ("streamed", "hastily", "dripping", "cut off")

    @property
    def sentence(self) -> str:
        parts = [f"The agent will answer {self.how}"]
        parts += [f"with {self.odd!r}"] if self.odd else []
        parts += [f"at length, with {self.filler!r} over and over"] if self.filler else []
        parts += [f"with {self.file}"] if self.file else []
        parts += ["with choices"] if self.choices else []
        return ", ".join(parts) + "."


SLOW = Answer("slowly")
STREAM = Answer("streamed")
LONG = Answer(filler="rain ")


@dataclass(frozen=True, repr=False)
class Beat(_AsCode):
    """`after` is the seconds since the step before. With None, the bot finishes its work first."""

    _: KW_ONLY
    after: float | None = None


@dataclass(frozen=True, repr=False)
class Say(Beat):
    """A mark such as `M1` in the text lets the rules follow the message into a prompt."""

    who: str
    text: str
    room: str = "general"
    thread: str | int | None = None  # A name, or the message to continue or start a thread at.
    reply_to: int | None = None
    at_answer: bool = False  # Those numbers mean the bot's answer to that message.
    attach: tuple[str, ...] = ()
    forward_from: str | None = None
    length: float = 0  # Words are added until it is so many times the platform's limit.
    heard: bool = True  # If not, it is on the platform, and the bot was never told.
    answer: Answer = Answer()


@dataclass(frozen=True, repr=False)
class Edit(Beat):
    message: int
    text: str


@dataclass(frozen=True, repr=False)
class Delete(Beat):
    message: int


@dataclass(frozen=True, repr=False)
class DeleteDraft(Beat):
    """A moderator removes the draft of the answer to that message."""

    message: int


@dataclass(frozen=True, repr=False)
class Redeliver(Beat):
    message: int


@dataclass(frozen=True, repr=False)
class React(Beat):
    """To the bot's answer to that message, or to the message if it has none."""

    who: str
    message: int


@dataclass(frozen=True, repr=False)
class Join(Beat):
    who: str


@dataclass(frozen=True, repr=False)
class Choose(Beat):
    """Among the choices in the bot's answer to that message."""

    who: str
    message: int
    label: str = CHOICES[0]


@dataclass(frozen=True, repr=False)
class Fail(Beat):
    """After `skip` more sends, one fails. With `sends=False`, a look-up, typing or an upload."""

    how: Failure | RareFailure
    skip: int = 0
    sends: bool = True
    times: int = 1

    @property
    def sentence(self) -> str:
        call = "Send" if self.sends else "Other call"
        more = f", with the {self.times - 1} after it" * (self.times > 1)
        how = self.how.replace("_", " ")
        return f"{call} {self.skip + 1} from here is set to fail{more}: {how}."


def ways_to_fail(can: Set[str]) -> list[Failure | RareFailure]:
    """Those that a simulator with these abilities can act out."""
    ways: list[Failure | RareFailure] = ["rate_limit", "refused"] if "refusals" in can else []
    ways += ["timeout", "lost", "unreachable"]
    ways += ["server_error"] if "server errors" in can else []
    return [*ways, "unauthorized"] if "token refusals" in can else ways


@dataclass(frozen=True, repr=False)
class Configure(Beat):
    """The adapter is built with this `reply_mode`, wherever in the story the step stands."""

    reply_mode: str


@dataclass(frozen=True, repr=False)
class Reword(Beat):
    """From here on, each event of a new message is changed in place by this function."""

    wording: Wording


@dataclass(frozen=True, repr=False)
class Notice(Beat):
    """The platform sends the events that this function makes about a message."""

    make: Callable[[Simulator, Post], list[Json]]
    message: int


@dataclass(frozen=True, repr=False)
class Restart(Beat):
    """The process is killed, and starts again on the same store with a new adapter."""

    down: float = 1  # Seconds.
