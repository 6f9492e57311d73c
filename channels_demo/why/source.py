"""Settings as Python source."""

import json
from typing import Any

from kernel import Policy
from kernel.extras.settings import Settings

_quoted = json.JSONEncoder(ensure_ascii=False).encode


def literal(value: object) -> str:
    """Python source for plain data, with the double quotes that formatters prefer."""
    if isinstance(value, str) and value.replace("\n", "").isprintable():
        return _quoted(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value)


def arguments(named: dict[str, Any], *first: object) -> str:
    pairs = (f"{name}={literal(value)}" for name, value in named.items())
    return ", ".join([*map(literal, first), *pairs])


def constructor(settings: Settings) -> str:
    """A call that builds these settings."""
    return f"{type(settings).__name__}({arguments(settings.model_dump(exclude_defaults=True))})"


def difference(old: Policy, new: Policy) -> dict[str, Any]:
    """What to pass to `old.replace` to get `new`."""
    values = new.model_dump() | new.model_dump(exclude_defaults=True)
    return {name: values[name] for name in values if getattr(old, name) != getattr(new, name)}


def approval(inbound: str, sender_id: str) -> list[str]:
    """Lines that approve a sender's pairing request."""
    return [
        f"for request in await {inbound}.pairing.pending():",
        f"    if request.sender_id == {literal(sender_id)}:",
        f"        await {inbound}.pairing.approve(request.code)",
    ]
