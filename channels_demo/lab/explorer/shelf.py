"""A long list of replayed rows, compressed. As objects they take five times the memory."""

import pickle
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from io import BytesIO
from types import FunctionType, MethodType
from typing import Any

from channels_demo.replay import Row
from kernel import Admission, Policy, Routing

PAGE = 100
# These are shared between rows, or would not survive being copied.
_BY_REFERENCE = (Policy, Routing, Admission, BaseException, FunctionType, MethodType, partial)


class Shelf:
    """Each full page is pickled and compressed. Those bytes never leave this object."""

    def __init__(self) -> None:
        self._pages: list[bytes | list[Row]] = []
        self._last: list[Row] = []
        self._shared: dict[int, object] = {}

    def __len__(self) -> int:
        return len(self._pages) * PAGE + len(self._last)

    def __getitem__(self, index: int) -> Row:
        page, place = divmod(range(len(self))[index], PAGE)
        return self._open(page)[place]

    def append(self, row: Row) -> None:
        self._last.append(replace(row, sent=[]) if row.sent else row)  # Calls hold a simulator.
        if len(self._last) == PAGE:
            self._pages.append(self._pack(self._last))
            self._last = []

    def _pack(self, rows: list[Row]) -> bytes | list[Row]:
        with suppress(pickle.PicklingError, TypeError, AttributeError, RecursionError):
            _Packer(packed := BytesIO(), self._shared).dump(rows)
            return zlib.compress(packed.getvalue(), 1)
        return rows  # An adapter may put anything in an event.

    def _open(self, number: int) -> list[Row]:
        page = self._pages[number] if number < len(self._pages) else self._last
        if isinstance(page, list):
            return page
        rows: list[Row] = _Unpacker(BytesIO(zlib.decompress(page)), self._shared).load()
        return rows


class _Reference(int):
    """Stands for a shared object in a pickle."""


class _Packer(pickle.Pickler):
    def __init__(self, file: BytesIO, shared: dict[int, object]) -> None:
        super().__init__(file)
        self.shared = shared
        self.kinds: dict[type, bool] = {}  # isinstance is slow on pydantic's classes.

    def reducer_override(self, value: Any) -> Any:
        if (kind := type(value)) not in self.kinds:
            self.kinds[kind] = issubclass(kind, _BY_REFERENCE)
        if not self.kinds[kind]:
            return NotImplemented
        self.shared[id(value)] = value
        return _Reference, (id(value),)


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: BytesIO, shared: dict[int, object]) -> None:
        super().__init__(file)
        self.shared = shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.shared.__getitem__ if found is _Reference else found
