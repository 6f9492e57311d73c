"""Settings as Python source, and a policy carried from one platform to another."""

import json
from typing import Any

from channels_demo.toolkit.simulator import Simulator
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


def arguments(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in values.items())


def source(settings: Settings) -> str:
    """A call that builds these settings."""
    return f"{type(settings).__name__}({arguments(settings.model_dump(exclude_defaults=True))})"


def difference(old: Policy, new: Policy) -> dict[str, Any]:
    """What to pass to `old.replace` to get `new`."""
    values = new.model_dump() | new.model_dump(exclude_defaults=True)
    return {name: values[name] for name in values if getattr(old, name) != getattr(new, name)}


def translate(policy: Policy, old: Simulator, new: Simulator) -> Policy:
    """The same policy, with the ids that the same people and rooms have on another platform."""
    pairs = [(each, new.people.get(name)) for name, each in old.people.items()]
    ids = {mine.id: theirs.id for mine, theirs in pairs if theirs}
    ids |= {room.id: new.rooms[name].id for name, room in old.rooms.items() if name in new.rooms}
    ids |= {f"{old.platform}:{id}": f"{new.platform}:{other}" for id, other in ids.items()}

    def swap(values: dict[str, Any]) -> dict[str, Any]:
        lists = {k: v for k, v in values.items() if k.endswith("allow_from") and v}
        return values | {k: [ids.get(id, id) for id in v] for k, v in lists.items()}

    values = swap(policy.model_dump(exclude_defaults=True))
    rooms = {ids.get(id, id): swap(own) for id, own in values.pop("conversations", {}).items()}
    return Policy(**values, conversations=rooms)


def approval(inbound: str, sender_id: str) -> list[str]:
    """Lines that approve a sender's pairing request."""
    return [
        f"for request in await {inbound}.pairing.pending():",
        f"    if request.sender_id == {literal(sender_id)}:",
        f"        await {inbound}.pairing.approve(request.code)",
    ]
