"""Small agents to try adapters with."""

from importlib import import_module
from typing import Any

from kernel import Context, describe_media


def echo(context: Context) -> str:
    """Say back what was said."""
    said = f"{context.text} {describe_media(context.media)}".strip()
    return f"You said: {said}" if said else "You called?"


def load(target: str) -> Any:
    """The object that `module:name` names."""
    module, _, name = target.partition(":")
    if not module or not name:
        raise LookupError(f"{target!r} is not of the form module:name")
    try:
        return getattr(import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise LookupError(f"cannot load {target}: {error}") from None
