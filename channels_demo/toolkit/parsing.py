"""Native payloads as pydantic models, which check at the door all that later hooks rely on."""

import json
from contextlib import suppress
from typing import Annotated, Any, Self, TypeAlias, TypeVar

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    OnErrorOmit,
)
from pydantic_core import core_schema, from_json

from kernel.extras.limits import mend_json

T = TypeVar("T")

_JSON_TEXT = (bytes, str, bytearray)
_NONE_ON_ERROR = GetPydanticSchema(
    lambda kind, schema_of: core_schema.with_default_schema(
        schema_of(kind), default=None, on_error="default"
    )
)

# An odd detail must not cost the whole message. If it has the wrong shape, a `Maybe` field is None
# and a `Spare` item is left out of its list, tuple or dict.
Maybe: TypeAlias = Annotated[T | None, _NONE_ON_ERROR]
Spare: TypeAlias = OnErrorOmit[T]
Id = Annotated[str, Field(min_length=1)]


def at(*paths: str, default: Any = None) -> Any:
    """A field whose value is at the first of these paths, such as "actions/0/value", that exists.

    With `default=...` the field is required.
    """
    choices = []
    for path in paths:
        first, *rest = path.split("/")
        choices.append(AliasPath(first, *(int(step) if step.isdigit() else step for step in rest)))
    return Field(default, validation_alias=AliasChoices(*choices))


class Wire(BaseModel):
    """The part of a native payload that an adapter reads. Platforms add fields all the time."""

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,  # The input may be a private message.
        defer_build=True,
    )

    @classmethod
    def read(cls, raw: object) -> Self:
        """From JSON, parsed or not. A ValueError names the field at fault, never its value."""
        return cls.model_validate(parsed(raw))


def parsed(raw: object) -> Any:
    """A payload as plain values, with any half of an emoji mended."""
    if not isinstance(raw, _JSON_TEXT):
        return raw
    with suppress(ValueError, TypeError):
        return from_json(raw)
    try:
        return mend_json(json.loads(raw))  # Half an emoji is JSON that pydantic refuses.
    except ValueError as error:
        raise ValueError(f"invalid JSON: {error}") from None
    except RecursionError:
        raise ValueError("JSON is nested too deep") from None
