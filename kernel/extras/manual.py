"""Plain words for learners: a short `help(Sender)`, and errors that say what to write."""

from inspect import cleandoc
from typing import TYPE_CHECKING

from pydantic import BaseModel

from kernel.errors import ContractError

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

_PYDANTICS = frozenset(dir(BaseModel))


class ShortHelp(ModelMetaclass):
    """`help` shows what `dir` lists, and pydantic's own members would fill 450 lines."""

    def __dir__(cls) -> list[str]:
        return [name for name in type.__dir__(cls) if name not in _PYDANTICS and name[0] != "_"]


def with_fields(cls: type[BaseModel]) -> str:
    """A model's docstring, followed by a line for each field."""
    lines = [f"{name}: {field.description or ''}" for name, field in cls.model_fields.items()]
    return "\n".join([cleandoc(cls.__doc__ or ""), "", *lines]).strip()


def needs_names(cls: type[BaseModel], count: int) -> ContractError:
    """The error for values that were given without the names of their fields."""
    fields = cls.model_fields
    names = [name for n, name in enumerate(fields) if n < count or fields[name].is_required()]
    call = f"{cls.__name__}({', '.join(f'{name}=...' for name in names)})"
    return ContractError(f"{cls.__name__} takes its values by name; write {call}")


def wrong_return(name: str, value: object, instead: str) -> ContractError:
    """The error for a hook that returned the wrong kind of thing."""
    found = "None" if value is None else f"a value of type {type(value).__name__}"
    return ContractError(f"{name}() returned {found}; return {instead}")
