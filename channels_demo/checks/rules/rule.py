"""What a rule is, and what excuses an adapter from one."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from channels_demo.checks.record import Said
from channels_demo.checks.trial import Trial
from channels_demo.rig import Lane
from channels_demo.toolkit.scene import Post, Room
from kernel import Result

WAITS = {"rate_limit", "too_soon"}
DOUBTS = {"timeout", "lost", "server_error", "crash"}


class Fault(NamedTuple):
    """Faults with the same `fix` have one cause."""

    happened: str
    fix: str
    result: Result | None = None  # The run to look at.


class Rule(NamedTuple):
    """Made by decorating a function, whose docstring states the rule."""

    faults: Callable[[Trial], Iterator[Fault]]

    @property
    def sentence(self) -> str:
        return self.faults.__doc__ or ""


def troubles(lanes: Iterable[Lane]) -> set[str]:
    """What the story did to these runs: the ways in which calls failed, and "crash"."""
    found: set[str] = set()
    for lane in lanes:
        found |= {call.failure for call in lane.calls if call.failure}
        found |= {"crash"} if lane.result is None else set()
    return found


def is_undermined(said: Said) -> bool:
    """Is the message gone, or one that it hangs on? A platform may then refuse calls about it."""
    post = said.post
    return any(each and each.deleted for each in (post, post.thread, post.reply_to))


def speaker(said: Said) -> Result | None:
    """The last run of a message that tells what became of it, which a twin's does not."""
    results = [lane.result for lane in said.lanes if lane.result]
    telling = [each for each in results if each.admission.reason not in ("duplicate", "lifecycle")]
    turns = [each for each in telling if each.context]
    return next(reversed(turns or telling or results), None)


def place(room: Room, thread: Post | None) -> str:
    return f"{room.name}, in " + (f"the thread {clip(thread.text, 24)}" if thread else "no thread")


def clip(text: str, length: int = 90) -> str:
    """Somebody's text, quoted, with its middle left out if it is long."""
    half = length // 2
    return repr(text if len(text) <= length else f"{text[:half]} … {text[-half:]}")
