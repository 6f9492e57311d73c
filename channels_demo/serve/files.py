"""The files that a bot writes beside its store. Only their owner can read them."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from channels_demo.serve.log import log

KEEP_DOWNLOADS_SECONDS = 7 * 24 * 60 * 60


def downloads_beside(store: Path) -> Path:
    return store.with_name(f"{store.name}-downloads")


def prune_downloads(folder: Path) -> None:
    """Delete what is old. The transports keep the folder's size in bounds as they download."""
    oldest = time.time() - KEEP_DOWNLOADS_SECONDS
    for path in folder.glob("*"):
        with suppress(OSError):  # A transport may have deleted it first.
            if path.stat().st_mtime < oldest:
                path.unlink()


def open_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def append_lines(path: Path, lines: Sequence[str]) -> None:
    """A recording is a convenience, so trouble with it must not stop the bot."""
    try:
        with os.fdopen(open_private(path), "w", encoding="utf-8") as file:
            file.write("".join(f"{line}\n" for line in lines))
    except OSError as error:
        log.warning("cannot record to %s: %s", path, error.strerror)
