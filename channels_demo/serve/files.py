"""The files that a bot writes beside its store. Only their owner can read them."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from channels_demo.serve.log import log

KEEP_DOWNLOADS_SECONDS = 7 * 24 * 60 * 60
MAX_DOWNLOADS_BYTES = 1024**3


def downloads_beside(store: Path) -> Path:
    return store.with_name(f"{store.name}-downloads")


def prune_downloads(folder: Path) -> None:
    """Delete what is old, and then the oldest until the rest fits."""
    files = []
    for path in folder.rglob("*"):
        with suppress(OSError):  # A download may be renamed while we look.
            if path.is_file():
                files.append((path.stat(), path))
    total, oldest = 0, time.time() - KEEP_DOWNLOADS_SECONDS
    for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += facts.st_size
        if total > MAX_DOWNLOADS_BYTES or facts.st_mtime < oldest:
            with suppress(OSError):
                path.unlink()
                if path.parent != folder:
                    path.parent.rmdir()


def open_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def append_lines(path: Path, lines: Sequence[str]) -> None:
    """A recording is a convenience, so trouble with it must not stop the bot."""
    try:
        with os.fdopen(open_private(path), "w") as file:
            file.write("".join(f"{line}\n" for line in lines))
    except OSError as error:
        log.warning("cannot record to %s: %s", path, error.strerror)
