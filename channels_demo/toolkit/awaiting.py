"""A forgotten `await` in a cell, told in plain words."""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, NoReturn, ParamSpec, TypeVar

from kernel import ContractError

P = ParamSpec("P")
T = TypeVar("T")


def needs_await(
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """A plain coroutine is true, so `assert check_adapter(...)` would pass with nothing checked."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return _Pending(function(*args, **kwargs), function.__name__)

    return call


class _Pending(Coroutine[Any, Any, T]):
    def __init__(self, work: Coroutine[Any, Any, T], name: str) -> None:
        self._work = work
        self._advice = f"{name}(...) has not run yet; put await in front of the call"

    def __await__(self) -> Generator[Any, None, T]:
        return self._work.__await__()

    def send(self, value: Any, /) -> Any:
        return self._work.send(value)

    def throw(self, *error: Any) -> Any:
        return self._work.throw(*error)

    def close(self) -> None:
        self._work.close()

    def __bool__(self) -> NoReturn:
        self.close()  # Python would add a warning that says less.
        raise ContractError(self._advice)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self._advice)

    def __repr__(self) -> str:
        return f"<{self._advice}>"
