"""What settings need so that people can write them by hand, in Python or in TOML."""

import tomllib
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ValidationError, model_validator
from pydantic_core import core_schema

from kernel.errors import ConfigError
from kernel.extras.safe_text import did_you_mean, list_problems
from kernel.model import Id, Model

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(Model):
    """A model whose errors name the file and the key."""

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


def _exact(senders: SortedSet) -> SortedSet:
    if "*" in senders:
        raise ValueError('ids match exactly; to admit everyone, set dm or groups to "open"')
    if any(", " in sender for sender in senders):
        raise ValueError('give each id its own quotes, as in ["U1", "U2"]')
    return senders


def _prefixed(commands: SortedSet) -> SortedSet:
    for name in commands:
        if name[:1].isalnum():  # It would never match, and the real command would go ungated.
            raise ValueError(f'write a command as people type it, such as "/{name}"')
    return SortedSet(map(str.lower, commands))


Senders = Annotated[SortedSet, AfterValidator(_exact)]
Commands = Annotated[SortedSet, AfterValidator(_prefixed)]
