"""How a notebook checks itself: claims that must hold, and exercises that may stay unsolved."""

import linecache
from collections.abc import Callable, Iterator
from traceback import walk_tb
from typing import Any

from channels_demo.why.text import scrub, short
from kernel import InboundError
from kernel.calls import call
from kernel.extras.safe_text import describe

MAX_SHOWN = 600  # Characters of one value.
_UNSET: Any = object()


class ExpectationError(AssertionError):
    """What a notebook says would happen did not."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, which would push the view out of sight."""
        return [str(self), "That is no surprise if you changed the code on purpose."]


def expect(
    what: str, got: Any, wanted: Any = _UNSET, *, has: Any = _UNSET, lacks: Any = _UNSET
) -> None:
    """An assert that says what it saw: `got` equals `wanted`, or `has` a part, or `lacks` one."""
    if wanted is has is lacks is _UNSET:
        raise TypeError("say what to expect: expect(what, got, wanted), has=... or lacks=...")
    if wanted is not _UNSET and got != wanted:
        claim = f"be {_shown(wanted)}"
    elif has is not _UNSET and (got is None or has not in got):
        claim = f"contain {_shown(has)}"
    elif lacks is not _UNSET and (got is None or lacks in got):
        claim = f"be without {_shown(lacks)}"
    else:
        return
    raise ExpectationError(f"Expected {what} to {claim}, but got {_shown(got)}.")


def _shown(value: object) -> str:
    return short(scrub(repr(value)), MAX_SHOWN)


async def exercise(check: Callable[[], object]) -> None:
    """Run a plain or async function of asserts, and say whether it passes."""
    try:
        await call(check)
    except AssertionError as error:
        print(f"Not yet: {error}" if str(error) else "Not yet.")
    except Exception as error:
        # A lab wraps whatever a hook or an agent raises.
        cause = error.__cause__ if isinstance(error, InboundError) and error.__cause__ else error
        print(f"Not yet: {describe(cause)}", *_lines_in_cells(cause), sep="\n")
    else:
        print("Solved.")


def _lines_in_cells(error: BaseException) -> Iterator[str]:
    """The last steps of a traceback that lie in the notebook's own code."""
    steps = walk_tb(error.__traceback__)
    own = [(frame.f_code, n) for frame, n in steps if frame.f_globals.get("__name__") == "__main__"]
    for code, number in own[-3:]:
        line = linecache.getline(code.co_filename, number).strip()
        yield f"  in {code.co_name}, line {number}: {scrub(line)}"
