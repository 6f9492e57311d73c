"""The base of every fact and setting: frozen, strict about names, short when printed."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import core_schema

from kernel.errors import FIELDS, ConfigError, did_you_mean, list_problems

Id = Annotated[str, Field(min_length=1)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Model(BaseModel):
    """Unknown fields are refused, so a typo fails on the line that has it."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,  # Many platforms send ids as numbers.
        hide_input_in_errors=True,  # The input may be a private message.
        defer_build=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # An error knows its model only by this title, and an adapter may have an `Event` too.
        title = cls.model_config["title"] = f"{cls.__module__}.{cls.__name__}"
        FIELDS[title] = tuple(cls.model_fields)

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        given = self.model_fields_set
        return type(self)(**{k: v for k, v in vars(self).items() if k in given} | changes)

    def with_(self, **changes: Any) -> Self:
        """The same without the check, for values that are known to be valid."""
        return self.model_copy(update=changes)

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if field.repr and value != field.get_default(call_default_factory=True):
                yield name, value


class Settings(Model):
    """A model that people write by hand, in Python or in TOML."""

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}{did_you_mean(str(key), cls.model_fields)}")
        return data

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Self:
        """Read a file whose keys are this model's fields."""
        try:
            data = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            title = cls.__name__.lower()  # As a table copied from a larger file has.
            return cls.model_validate(data[title] if list(data) == [title] else data)
        except OSError as error:
            problem = str(error.strerror)
        except UnicodeDecodeError:
            problem = "not UTF-8 text; save it as UTF-8"
        except tomllib.TOMLDecodeError as error:
            problem = f"not valid TOML: {error}"
        except ValidationError as error:
            problem = list_problems(error)
        raise ConfigError(f"{path}: {problem}")


class SortedSet(frozenset[str]):
    """A set of names that prints and iterates the same way in every process."""

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(super().__iter__()))

    def __repr__(self) -> str:
        return repr(list(self))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        def build(value: Iterable[str], check: Any) -> SortedSet:
            value = [value] if isinstance(value, str) else value
            return value if isinstance(value, cls) else cls(name.strip() for name in check(value))

        return core_schema.no_info_wrap_validator_function(
            build,
            handler(list[Id]),
            serialization=core_schema.plain_serializer_function_ser_schema(list),
        )
