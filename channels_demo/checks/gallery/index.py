"""The gallery's catalogue."""

from collections.abc import Callable
from typing import TypeVar

from kernel.extras.safe_text import did_you_mean

A = TypeVar("A", bound=type)
GALLERY: dict[type, str] = {}


def caught_by(check: str) -> Callable[[A], A]:
    def enter(adapter: A) -> A:
        GALLERY[adapter] = check
        return adapter

    return enter


def broken(name: str) -> type:
    """A broken adapter by its class name."""
    adapters = {adapter.__name__: adapter for adapter in GALLERY}
    if name not in adapters:
        raise LookupError(f"the gallery has no {name!r}{did_you_mean(name, adapters)}")
    return adapters[name]
