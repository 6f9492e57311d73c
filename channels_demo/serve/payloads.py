"""An event as one line of JSON, without the credentials that its platform puts in it."""

import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from kernel.extras.limits import mend_json


def to_payload(event: object, secret_keys: Collection[str] = ()) -> str:
    """What the inbox stores. The secret keys are left out, at any depth."""

    def without_secrets(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if key not in secret_keys}

    payload = _encode(without_secrets(event) if isinstance(event, dict) else event)
    if _has_any(payload, secret_keys):  # Most events have none below the top.
        return _encode(json.loads(payload, object_hook=without_secrets))
    return payload


def for_reading(payload: str, private_keys: Collection[str]) -> str:
    """What a recording or an operator gets. A private key stays, so that a replay can parse it."""

    def masked(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: "***" if key in private_keys else value for key, value in fields.items()}

    if _has_any(payload, private_keys):
        return _encode(json.loads(payload, object_hook=masked))
    return payload


def append_lines(path: Path, lines: Iterable[str]) -> None:
    """Add to a recording, which only its owner can read."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write("".join(f"{line}\n" for line in lines))


def _has_any(payload: str, keys: Collection[str]) -> bool:
    return any(f'"{key}":' in payload for key in keys)


def _encode(event: object) -> str:
    try:
        return to_json(event).decode()
    except PydanticSerializationError as error:
        if "UnicodeEncodeError" in str(error):
            return _encode(mend_json(event))
        if "depth exceeded" in str(error):
            return "null"  # It still gets an outcome, and the events around it are not refused.
        raise
