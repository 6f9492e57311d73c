"""What settings need so that people can write them by hand, in Python or in TOML."""

import json
import re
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

    @classmethod
    def _refuse_unknown(cls, names: Iterable[str]) -> None:
        """Left to the validator below, which also sees what is read from a file."""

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

    def to_toml(self, path: str | PathLike[str]) -> None:
        """Write a file that `from_toml` reads back. What was never set keeps to the defaults."""
        text = format_toml(self.model_dump(exclude_unset=True, exclude_none=True))
        try:
            Path(path).write_bytes(text.encode())
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None


def format_toml(data: dict[str, Any], table: str = "") -> str:
    """Settings as TOML, under the header `table` if there is one."""
    tables = {key: value for key, value in data.items() if isinstance(value, dict) and value}
    lines = [_toml_pair(key, value) for key, value in data.items() if key not in tables]
    sections = ["\n".join([f"[{table}]", *lines] if table else lines) + "\n"] if lines else []
    for key, value in tables.items():
        sections.append(format_toml(value, f"{table}.{_toml_key(key)}".removeprefix(".")))
    return "\n".join(sections)


def _toml_pair(key: str, value: object) -> str:
    return f"{_toml_key(key)} = {_toml_value(value)}"


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml_value(key)


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_toml_pair(*pair) for pair in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    if isinstance(value, str):  # TOML escapes as JSON does, and the delete character too.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value).lower()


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
