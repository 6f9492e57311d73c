"""Reports two faults that would otherwise be silent: a wrong bot id, and a failed look-up."""

import re

from kernel import Result

Failures = list[tuple[str, Exception]]  # What was tried for one message, and how it failed.


def checked_id(bot_id: object, shape: str, wanted: str) -> str:
    """The id as text. The error does not repeat it, because a wrong one is often the token."""
    text = "" if bot_id is None else str(bot_id)
    if text == "None" or not re.fullmatch(shape, text):
        problem = "has the wrong form" if text.strip() else "is empty"
        raise ValueError(f"bot_id {problem}; give {wanted}")
    return text


def warn_of_failures(result: Result) -> None:
    """A `finalize` hook: the `failures` that earlier hooks left in `event.raw` become warnings."""
    for what, error in getattr(result.event and result.event.raw, "failures", ()):
        result.warn(what, error)
