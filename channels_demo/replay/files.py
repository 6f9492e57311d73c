"""Files on disk, in a zip or in an upload, behind one small class. Nothing is unpacked."""

from __future__ import annotations

import io
import json
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any
from unicodedata import normalize

from kernel import ConfigError
from kernel.extras.limits import MAX_DEPTH

MAX_EXPORT_BYTES = 1024**3
MAX_SYNC_BYTES = 32 * 1024**2  # Also the longest line, since a sync response can be one.
MAX_NAME = 1024  # Of a file in a zip. Every message's position repeats it.

# A small file must not be able to fill the memory. Real exports unpack to about 10 times their size
# and spend 15 bytes or more on a JSON value, so these limits leave them a wide margin.
FREE_BYTES = 32 * 1024**2
MAX_UNPACKING_RATIO = 100
FREE_VALUES = 1_000_000  # A parsed value takes up to 250 bytes, however short its text is.
MIN_BYTES_PER_VALUE = 8
MAX_VALUES_PER_PACKED_BYTE = 3

_BAD_BYTE = re.compile("[\udc80-\udcff]")
_SPACE = re.compile(r"\s*")
_LAST_WORD = re.compile(r"[\w\\.-]*\s*")
_DAMAGED = "the zip is damaged or incomplete; download it again"
_UNPACK = "if you trust it, unpack it and give the folder"


class RecordingError(ConfigError):
    """A recording cannot be replayed. The message names the file, the cause and what to do."""


@dataclass(frozen=True, eq=False)
class File:
    """Something that can be read any number of times, also by two readers at once."""

    name: str  # For messages. A file in a zip is `export.zip/general/2026-01-05.json`.
    size: int
    opener: Callable[[], IO[bytes]]
    packed_size: int | None = None  # If it is in a zip.

    @cached_property
    def path(self) -> PurePosixPath:
        # macOS decomposes the accents in file names, which then no longer match a channel's name.
        return PurePosixPath(normalize("NFC", self.name).replace("\\", "/"))

    def error(self, problem: str) -> RecordingError:
        return RecordingError(f"{self.name}: {problem}")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                yield stream
        except OSError as error:
            raise self.error(error.strerror or str(error)) from None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise self.error(_DAMAGED) from None

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def lines(self, errors: str = "replace") -> Iterator[tuple[str, str]]:
        """The lines that are not blank, with their positions. An endless one is cut short."""
        with self.open() as stream:
            # IRC has no encoding, so one stray byte must not cost the whole log.
            text = io.TextIOWrapper(stream, "utf-8", errors)
            read = partial(text.readline, MAX_SYNC_BYTES + 1)
            for number, line in enumerate(iter(read, ""), 1):
                rest = line
                while rest and rest[-1] != "\n":
                    rest = read()
                line = line.rstrip("\n").lstrip("\ufeff")  # After `cat`, any line can have a mark.
                if line and not line.isspace():
                    yield f"{self.name}:{number}", line

    def encoding_notes(self) -> list[str]:
        """A note if `lines` has to replace any letters."""
        for position, line in self.lines("surrogateescape"):
            if not line.isascii() and _BAD_BYTE.search(line):
                where = f"first in line {position.rpartition(':')[2]}"
                advice = "such letters are read as \ufffd; save the file as UTF-8"
                return [f"{self.name} is not UTF-8, {where}: {advice}."]
        return []

    def documents(self) -> list[Any]:
        """The file as JSON: one value, or several in a row, as `jq` prints them."""
        try:
            text = self.head(self.size).decode("utf-8-sig")
            values = []
            at = 0
            decoder = json.JSONDecoder(strict=False)
            while (space := _SPACE.match(text, at)) and space.end() < len(text):
                value, at = decoder.raw_decode(text, space.end())
                values.append(value)
            return values
        except UnicodeDecodeError as error:
            cut = error.reason == "unexpected end of data"
            problem = "" if cut else "not UTF-8 text; save it as UTF-8"
        except json.JSONDecodeError as error:
            cut = "Unterminated" in error.msg or bool(_LAST_WORD.fullmatch(text, error.pos))
            where = f"line {error.lineno}, column {error.colno}"
            problem = "" if cut else f"not valid JSON at {where} ({error.msg}); fix or export again"
        except RecursionError:
            problem = f"JSON may nest at most {MAX_DEPTH} deep"
        except MemoryError:
            problem = "too large for this machine's memory; export a shorter period or fewer chats"
        except RecordingError:
            raise
        except ValueError:
            problem = "it holds a number too long to read; fix or export again"
        raise self.error(problem or "the JSON is truncated; download or export it again")


class ValueBudget:
    """How many more JSON values one source may hold. Its files share it, as they share memory."""

    def __init__(self) -> None:
        self.left = FREE_VALUES

    def charge(self, file: File) -> None:
        """Count a file's values without parsing it, and refuse it if they are too many."""
        allowed = file.size // MIN_BYTES_PER_VALUE
        limit = f"one for every {MIN_BYTES_PER_VALUE} bytes"
        advice = "no chat export is that dense"
        if file.packed_size is not None and file.packed_size * MAX_VALUES_PER_PACKED_BYTE < allowed:
            allowed = file.packed_size * MAX_VALUES_PER_PACKED_BYTE
            limit = f"{MAX_VALUES_PER_PACKED_BYTE} for every packed byte"
            advice = _UNPACK
        self.left += allowed
        with file.open() as stream:
            while block := stream.read(1024**2):
                # One of these marks comes before every value in an array or an object.
                self.left -= block.count(b",") + block.count(b"[") + block.count(b"{")
                if self.left < 0:
                    problem = f"more JSON values than the limit of {FREE_VALUES:,} plus {limit}"
                    raise file.error(f"{problem}; {advice}")


def find_files(source: Any) -> tuple[str, list[File], bool]:
    """A source's name, its files, and whether it is a folder or zip of them."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            found = (p for p in path.rglob("*") if _is_content(p.relative_to(path).as_posix()))
            return str(path), [_on_disk(p) for p in found if p.is_file()], True
        if not path.exists():
            raise RecordingError(f"{path}: no such file or folder")
        if path.is_file():
            file = _on_disk(path)
        else:
            with path.open("rb") as pipe:
                file = _spool(str(path), pipe)
    elif isinstance(source, Mapping) and "content" in source:  # An item of FileUpload.value.
        file = _in_memory(source.get("name", "upload"), source["content"])
    elif isinstance(source, bytes | bytearray | memoryview):
        file = _in_memory("upload", source)
    elif isinstance(source, io.BufferedIOBase | io.RawIOBase):
        file = _spool(str(getattr(source, "name", "upload")), source)
    else:
        wanted = "a path, bytes, a binary file or an upload"
        raise RecordingError(f"a recording is {wanted}, not {type(source).__name__}")
    zipped = file.head(4) in (b"PK\x03\x04", b"PK\x05\x06")
    return file.name, _members(file) if zipped else [file], zipped


def check_size(name: str, files: list[File]) -> None:
    """Before any is read. A zip's member cannot unpack to more than it declares."""
    unpacked = sum(file.size for file in files)
    if unpacked > MAX_EXPORT_BYTES:
        advice = "export a shorter period or fewer chats"
        raise RecordingError(f"{name}: more than the limit of 1 GiB unpacked; {advice}")
    packed = sum(file.size if file.packed_size is None else file.packed_size for file in files)
    if unpacked > FREE_BYTES + MAX_UNPACKING_RATIO * packed:
        limit = f"32 MiB plus {MAX_UNPACKING_RATIO} times its size"
        raise RecordingError(f"{name}: it unpacks to more than the limit of {limit}; {_UNPACK}")


def _on_disk(path: Path) -> File:
    place = path.absolute()  # A notebook can change its folder between two replays.
    name = os.fsencode(path).decode(errors="replace")  # A room's folder is UTF-8 in any locale.
    return File(name, path.stat().st_size, lambda: place.open("rb"))


def _in_memory(name: str, content: bytes | bytearray | memoryview) -> File:
    data = bytes(content)
    return File(name, len(data), partial(io.BytesIO, data))


def _spool(name: str, stream: Any) -> File:
    """A pipe can be read only once, so it goes to a private folder that lasts as long as it."""
    folder = tempfile.TemporaryDirectory()
    with Path(folder.name, "copy").open("wb") as copy:
        while copy.tell() <= MAX_EXPORT_BYTES and (block := stream.read(1024**2)):
            copy.write(block)
        file = File(name, copy.tell(), lambda: Path(folder.name, "copy").open("rb"))  # noqa: SIM115
    check_size(name, [file])
    return file


def _members(file: File) -> list[File]:
    try:
        # Slack writes UTF-8 names without the flag that says so.
        archive = zipfile.ZipFile(_reopenable(file), metadata_encoding="utf-8")
    except (zipfile.BadZipFile, NotImplementedError):
        raise file.error(_DAMAGED) from None
    except UnicodeDecodeError:
        raise file.error("its file names are not UTF-8; unpack it and give the folder") from None

    members = archive.infolist()
    if sum(info.compress_size for info in members) > file.size:  # The limits rely on these sizes.
        raise file.error(_DAMAGED)
    if any(len(info.filename) > MAX_NAME for info in members):
        raise file.error(f"a name in it is over the limit of {MAX_NAME:,} characters")

    def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
        # zipfile unpacks bzip2 and LZMA with no bound on memory, whatever size a member declares.
        if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with suppress(RuntimeError):
                return archive.open(info)
        advice = "unpack it and give the folder"
        raise file.error(f"it has a password or an unusual compression; {advice}")

    return [
        File(
            f"{file.name}/{info.filename}",
            info.file_size,
            partial(open_member, info),
            info.compress_size,
        )
        for info in members
        if not info.is_dir() and _is_content(info.filename)
    ]


def _reopenable(file: File) -> IO[bytes] | str:
    """By name where there is one, because a ZipFile closes only what it opened itself."""
    stream = file.opener()
    if isinstance(stream, io.BytesIO):
        return stream
    with stream:
        return stream.name


def _is_content(name: str) -> bool:
    """macOS adds a hidden twin of every file."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    return not any(part.startswith((".", "__MACOSX")) for part in parts)
