"""The check that a damaged event is an outcome, not a crash."""

import json
from collections.abc import Iterator
from typing import Any

from channels_demo.checks.scenario import Scenario, check


@check("malformed", "Validate in ingest, say with a pydantic model: a ValueError there is a drop.")
async def a_damaged_event_raises_nothing(t: Scenario) -> None:
    """An event that is cut short, or lacks any one of its fields, ends in a result."""
    for damage, event in _damaged(t.sim.say("ada", "@bot hello").events[-1]):
        # On a rig of its own, or it would be dropped as a duplicate before the damage is met.
        fresh = t.anew()
        fresh.sends_may_fail = True  # The platform may well refuse an answer to it.
        fresh.sim.say("ada", "@bot hello")
        fresh.scenario.append(f"Ada's mention is to arrive {damage}.")
        await fresh.feed(event)


def _damaged(event: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(event, dict):
        yield "as an empty object", {}
        yield from _holes(event)
        return
    for end in range(0, len(event), 1 + len(event) // 50):
        yield f"cut to {event[:end][-40:]!r}", event[:end]
    if event[:1] in (b"{", "{"):
        for damage, value in _holes(json.loads(event)):
            text = json.dumps(value)
            yield damage, text if isinstance(event, str) else text.encode()


def _holes(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Copies of a JSON value, each with one field missing or null."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"without {path}{key}", {k: v for k, v in value.items() if k != key}
            yield f"with null for {path}{key}", value | {key: None}
            yield from ((why, value | {key: new}) for why, new in _holes(inner, f"{path}{key}."))
    elif isinstance(value, list) and value:
        yield from ((why, [new, *value[1:]]) for why, new in _holes(value[0], f"{path}0."))
