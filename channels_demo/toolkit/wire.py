"""Native payloads as typed objects. msgspec reads them, several times faster than pydantic."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from types import UnionType
from typing import (
    Annotated,
    Any,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from msgspec import Meta, Struct, ValidationError, convert, field, structs
from msgspec.json import decode
from pydantic import TypeAdapter

from kernel.extras.limits import mend_json

T = TypeVar("T")
_SPARE = object()
_TEXT = (bytes, str, bytearray)

# Such a field or item counts as absent if it has the wrong shape, so the message is still read.
Spare: TypeAlias = Annotated[T, _SPARE]
Maybe: TypeAlias = Spare[T | None]
Id = Annotated[str, Meta(min_length=1)]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))  # Tells mypy of subclasses.
class Wire(Struct, frozen=True, gc=False):
    """The part of a native payload that an adapter reads. Platforms add fields all the time.

    Give no field a `Literal` type: msgspec's error for one repeats the value.
    """

    @classmethod
    def read(cls, raw: object) -> Self:
        """From JSON, parsed or not. A ValueError names the field at fault, never its value."""
        try:
            if isinstance(raw, _TEXT):
                return decode(raw, type=cls, strict=False)
            return convert(raw, cls, strict=False)
        except (ValueError, RecursionError):
            pass
        try:
            return convert(_repaired(parsed(raw), cls), cls, strict=False)
        except ValidationError as error:
            problem, _, path = str(error).replace("`", "").partition(" - at $")
            raise ValueError(f"{cls.__name__.lstrip('_')}{path}: {problem}") from None
        except RecursionError:
            raise ValueError("JSON is nested too deep") from None


def parsed(raw: object) -> Any:
    """A payload as plain values, for the parts that few events need."""
    if not isinstance(raw, _TEXT):
        return raw
    with suppress(ValueError, RecursionError):
        return decode(raw)
    try:
        return mend_json(json.loads(raw))  # Half a surrogate pair is JSON that msgspec refuses.
    except ValueError as error:
        raise ValueError(f"invalid JSON: {error}") from None
    except RecursionError:
        raise ValueError("JSON is nested too deep") from None


def _repaired(value: Any, kind: Any) -> Any:
    """`value` without the spare parts that do not fit `kind`."""
    origin = get_origin(kind)
    inner = get_args(kind)
    if origin in (Annotated, Union, UnionType):
        return _repaired(value, inner[0])
    if origin in (list, tuple) and isinstance(value, list | tuple):
        return list(_fitting((at, item, inner[0]) for at, item in enumerate(value)).values())
    if origin is dict and isinstance(value, dict):
        return _fitting((key, item, inner[1]) for key, item in value.items())
    if isinstance(kind, type) and issubclass(kind, Wire) and isinstance(value, dict):
        return _fitting((key, value[key], part) for key, part in _fields(kind) if key in value)
    if kind in (bool, int, float):  # pydantic knows more spellings, such as "yes" and " 1".
        with suppress(ValueError):
            return _lax(kind).validate_python(value)
    return value


def _fitting(parts: Iterable[tuple[Any, Any, Any]]) -> dict[Any, Any]:
    """Keys, values and types, as a dict of the values that are needed or that fit."""
    kept = {}
    for key, value, kind in parts:
        value = _repaired(value, kind)
        with suppress(ValidationError):
            kept[key] = convert(value, kind, strict=False) if _SPARE in get_args(kind) else value
    return kept


@cache
def _fields(cls: type[Wire]) -> list[tuple[str, Any]]:
    return [(each.encode_name, each.type) for each in structs.fields(cls)]


_lax = cache(TypeAdapter)
