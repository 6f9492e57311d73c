"""Small things that each packaged adapter needs: its API, its options, its files and echoes."""

import asyncio
import os
import re
import stat
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, get_args

from channels_demo.toolkit.scene import Json as Json
from kernel import (
    Admission,
    Conversation,
    Media,
    NotDispatchedError,
    Preflight,
    RefusedError,
    Sender,
)
from kernel.extras.safe_text import describe
from kernel.facts import ReplyMode

Download = Callable[[Media], Awaitable[Media]]  # Returns a copy with its `path` set.

Mode = TypeVar("Mode", bound=ReplyMode | None)

_SELF = Admission.drop("self")


class GoneError(RefusedError):
    """The message that a call names has been deleted."""


class Api(Protocol):
    """A simulator or a live client.

    `call` returns the platform's whole parsed response, errors included, with the seconds of a
    Retry-After header added as `retry_after`. A `Path` in a body is a file to upload. It raises
    `NotDispatchedError` if the request never left, and anything else if that is unknown.
    """

    async def call(self, method: str, body: Json) -> Json: ...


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


def lazy_files(
    download: Download | None,
    media: Sequence[Media],
    quoted: Sequence[Media] = (),
    forwarded: Sequence[Media] = (),
    **more: Any,
) -> Preflight:
    """A `Preflight` that downloads the files of a message, its quote or its forward if needed."""
    if download and media:
        more["media"] = partial(download_all, download, tuple(media))
        more["images"] = partial(_download_images, download, tuple(media))
    if download and quoted:
        more["quote_media"] = partial(download_all, download, tuple(quoted))
    if download and forwarded:
        more["forwarded_media"] = partial(download_all, download, tuple(forwarded))
    return Preflight(**more)


def own_echo(sender: Sender, conversation: Conversation) -> Preflight:
    """Drops one of the bot's own posts, and tells the kernel which thread it has spoken in."""
    return Preflight(admission=_SELF, sender=sender, conversation=conversation)


@contextmanager
def unseen(what: str) -> Iterator[None]:
    """Around a call that shows nothing, such as an upload: however it fails, nothing was sent."""
    try:
        yield
    except NotDispatchedError:  # It may be a RefusedError or a RateLimitedError, and stays one.
        raise
    except Exception as error:
        raise NotDispatchedError(f"{what} failed ({describe(error)})") from error


async def file_size(path: Path) -> int:
    """The size of a file to upload, or a refusal that names it."""
    return await asyncio.to_thread(_readable_size, path)


def _readable_size(path: Path) -> int:
    try:
        status = path.stat()
    except OSError as error:
        raise RefusedError(f"cannot read {path.name}: {error.strerror}") from None
    except ValueError:
        raise RefusedError(f"cannot read {path.name!r}: no file can have that name") from None
    if not stat.S_ISREG(status.st_mode):
        raise RefusedError(f"cannot read {path.name}: it is not a file")
    if not os.access(path, os.R_OK):
        raise RefusedError(f"cannot read {path.name}: Permission denied")
    return status.st_size


async def download_all(download: Download, media: tuple[Media, ...]) -> list[Any]:
    """Download every file. One that fails leaves its error in its place, and the rest go on."""

    async def fetch(item: Media) -> Media:
        return await download(item) if (item.id or item.url) and not item.error else item

    return await asyncio.gather(*map(fetch, media), return_exceptions=True)


async def _download_images(download: Download, media: tuple[Media, ...], most: int) -> list[Any]:
    # A file that has neither a kind nor a name has yet to be looked up, and may be an image.
    wanted = [m for m in media if m.category == "image" or (m.category == "unknown" and not m.name)]
    del wanted[most:]
    loaded = dict(zip(wanted, await download_all(download, tuple(wanted)), strict=True))
    return [loaded.get(item, item) for item in media]
