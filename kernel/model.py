"""The base of every fact and setting: frozen, strict about names, short when printed."""

from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from kernel.errors import ContractError
from kernel.extras.safe_text import FIELDS, did_you_mean

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

Id = Annotated[str, Field(min_length=1)]
_PYDANTICS = frozenset(dir(BaseModel))


class ShortHelp(ModelMetaclass):
    """`help` shows what `dir` lists, and pydantic's own members would fill 450 lines."""

    def __dir__(cls) -> list[str]:
        return [name for name in type.__dir__(cls) if name not in _PYDANTICS and name[0] != "_"]


class Model(BaseModel, metaclass=ShortHelp):
    """Unknown fields are refused, so a typo fails on the line that has it."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,  # Many platforms send ids as numbers.
        hide_input_in_errors=True,  # The input may be a private message.
        defer_build=True,
    )

    def __new__(cls, /, *unnamed: Any, **fields: Any) -> Self:
        if unnamed:
            raise _needs_names(cls, len(unnamed))
        if not fields.keys() <= cls.__pydantic_fields__.keys():
            cls._refuse_unknown(fields)
        return object.__new__(cls)

    @classmethod
    def _refuse_unknown(cls, names: Iterable[str]) -> None:
        """Raise the error that pydantic would, but with the name that was probably meant."""
        problems: list[InitErrorDetails] = []
        for name in names:
            if name not in cls.model_fields:
                hint = {"hint": did_you_mean(name, cls.model_fields)}
                error = PydanticCustomError("extra_forbidden", "no such field{hint}", hint)
                problems.append({"type": error, "loc": (name,), "input": None})
        title = str(cls.model_config["title"])
        raise ValidationError.from_exception_data(title, problems, hide_input=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # An error knows its model only by this title, and an adapter may have an `Event` too.
        title = cls.model_config["title"] = f"{cls.__module__}.{cls.__name__}"
        FIELDS[title] = tuple(cls.model_fields)
        fields = [f"{name}: {field.description or ''}" for name, field in cls.model_fields.items()]
        cls.__doc__ = "\n".join([cleandoc(cls.__doc__ or ""), "", *fields]).strip()

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        given = self.model_fields_set
        return type(self)(**{k: v for k, v in vars(self).items() if k in given} | changes)

    def copy_with(self, **changes: Any) -> Self:
        """An unchecked copy, for values that are known to be valid."""
        return self.model_copy(update=changes)

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if field.repr and value != field.get_default(call_default_factory=True):
                yield name, value


def _needs_names(cls: type[BaseModel], count: int) -> ContractError:
    """The error for values that were given without the names of their fields."""
    fields = cls.model_fields
    names = [name for n, name in enumerate(fields) if n < count or fields[name].is_required()]
    call = f"{cls.__name__}({', '.join(f'{name}=...' for name in names)})"
    return ContractError(f"{cls.__name__} takes its values by name; write {call}")
