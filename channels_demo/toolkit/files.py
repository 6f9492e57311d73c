"""An adapter's files: those that people send are fetched late, and its own are checked early."""

import asyncio
import mimetypes
import os
import stat
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kernel import Media, Preflight, RefusedError

Download = Callable[[Media], Awaitable[Media]]  # Returns a copy with its `path` set.


def lazy_files(
    download: Download | None,
    media: Sequence[Media],
    /,
    quoted: Sequence[Media] = (),
    forwarded: Sequence[Media] = (),
    **more: Any,
) -> Preflight | None:
    """A `Preflight` that downloads the files of a message, its quote or its forward if needed.

    `more` are its other fields. If it would say nothing at all, there is none.
    """
    if download and media:
        more["media"] = partial(download_all, download, media)
        more["images"] = partial(_download_images, download, media)
    if download and quoted:
        more["quote_media"] = partial(download_all, download, quoted)
    if download and forwarded:
        more["forwarded_media"] = partial(download_all, download, forwarded)
    return Preflight(**more) if any(more.values()) else None


async def download_all(download: Download, media: Sequence[Media]) -> list[Any]:
    """Download every file. One that fails leaves its error in its place, and the rest go on."""

    async def fetch(item: Media) -> Media:
        return await download(item) if (item.id or item.url) and not item.error else item

    return await asyncio.gather(*map(fetch, media), return_exceptions=True)


async def _download_images(download: Download, media: Sequence[Media], most: int) -> list[Any]:
    # A file that has neither a kind nor a name has yet to be looked up, and may be an image.
    wanted = [m for m in media if m.category == "image" or (m.category == "unknown" and not m.name)]
    del wanted[most:]
    loaded = dict(zip(wanted, await download_all(download, wanted), strict=True))
    return [loaded.get(item, item) for item in media]


class Upload(NamedTuple):
    path: Path
    name: str
    content_type: str
    size: int


async def to_upload(media: Media) -> Upload:
    """A local file's details. One that cannot be read is refused, so it is known not to be sent."""
    path = Path(media.path or "")
    size = await asyncio.to_thread(_readable_size, path)
    name = media.name or path.name
    content_type = media.content_type or mimetypes.guess_type(name)[0]
    return Upload(path, name, content_type or "application/octet-stream", size)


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
