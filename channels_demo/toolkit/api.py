"""What a packaged adapter is built from: a platform's API, and options that it checks."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar, get_args

from channels_demo.toolkit.scene import Json as Json
from kernel import NotDispatchedError, RefusedError
from kernel.extras.safe_text import describe
from kernel.facts import ReplyMode

Call = Callable[[str, Json], Awaitable[Json]]  # Like `Api.call`, but it raises unless it succeeds.
Mode = TypeVar("Mode", bound=ReplyMode | None)


class Api(Protocol):
    """A simulator or a live client.

    `call` returns the platform's whole parsed response, errors included, with the seconds of a
    Retry-After header added as `retry_after`. A `Path` in a body is a file to upload. It raises
    `NotDispatchedError` if the request never left, and anything else if that is unknown.
    """

    async def call(self, method: str, body: Json) -> Json: ...


class GoneError(RefusedError):
    """The message that a call names has been deleted."""


class InDoubtError(Exception):
    """The platform's answer does not say whether the call took effect."""


@contextmanager
def unseen(what: str) -> Iterator[None]:
    """Around a call that shows nothing, such as an upload: however it fails, nothing was sent."""
    try:
        yield
    except NotDispatchedError:  # It may be a RefusedError or a RateLimitedError, and stays one.
        raise
    except Exception as error:
        raise NotDispatchedError(f"{what} failed ({describe(error)})") from error


def checked_id(bot_id: object, shape: str, wanted: str) -> str:
    """The id as text. The error does not repeat it, because a wrong one is often the token."""
    text = "" if bot_id is None else str(bot_id)
    if text == "None" or not re.fullmatch(shape, text):
        problem = "has the wrong form" if text.strip() else "is empty"
        raise ValueError(f"bot_id {problem}; give {wanted}")
    return text


def checked_mode(reply_mode: Mode) -> Mode:
    """The `reply_mode` option, or an error that lists the modes."""
    if reply_mode not in (None, *get_args(ReplyMode)):
        modes = ", ".join(get_args(ReplyMode))
        raise ValueError(f"reply_mode is one of {modes}; not {reply_mode!r}")
    return reply_mode
