"""Plain text that is safe to show: short, printable and without credentials."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from kernel import Result
from kernel.extras.safe_text import redact

SYMBOLS = {"dispatch": "●", "observe_only": "◐", "handled": "◆", "drop": "✕", "failed": "▲"}
_SECRET_KEY = re.compile(r"(token|secret|password|authorization|response_urls?|api_key)$", re.I)
# Whoever has one of Slack's response or webhook addresses can post with it.
_CAPABILITY = re.compile(r"(?<=hooks\.slack\.com)[^\s\"&|>]+|(?<=response_url=)[^\s&]+")


def kind_of(result: Result) -> str:
    """A result's key in SYMBOLS."""
    return "failed" if result.error else result.admission.kind


def reason_of(result: Result) -> str:
    return "failed" if result.error else result.admission.reason


def label(kind: str, words: str | None = None) -> str:
    return f"{SYMBOLS[kind]} {kind if words is None else words}"


def short(value: object, length: int = 60) -> str:
    """One line of at most `length` characters."""
    text = printable(" ".join(str(value)[: 4 * length].split()))
    return text if len(text) <= length else text[: length - 1] + "…"


_CONTROLS = {n: "\ufffd" for n in (*range(32), *range(127, 160)) if chr(n) not in "\n\t"}


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return text.encode(errors="replace").decode().translate(_CONTROLS)


def scrub(text: str) -> str:
    """Text without anything that is shaped like a credential."""
    return redact(_CAPABILITY.sub("/***", text))


def masked(value: Any, key: str = "") -> Any:
    """A copy made of JSON's types, without anything that is named or shaped like a credential."""
    if value and not isinstance(value, bool) and _SECRET_KEY.search(key):
        return "***"
    if isinstance(value, Mapping):
        return {str(k): masked(v, str(k)) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, key) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, BaseModel):
        return masked(value.model_dump(exclude_defaults=True))
    if is_dataclass(value) and not isinstance(value, type):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
        return masked({k: v for k, v in parts.items() if v not in (None, (), "")})
    text = value if isinstance(value, str) else f"<{type(value).__name__}>"
    return text if key.endswith("_id") else scrub(text)  # A long id only looks like a secret.
