"""How much the kernel accepts. Anything larger gets a quick refusal that names the limit."""

import json
import re
from itertools import accumulate
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from kernel.admission import Admission

MAX_EVENT_BYTES = 1024 * 1024
MAX_DEPTH = 100
MAX_ATTACHMENTS = 100
MAX_WAITING_TURNS = 100

_TOO_LONG = Admission.drop("too_large", detail="an event may have at most 1 MiB")
_TOO_DEEP = Admission.drop("too_large", detail=f"JSON may nest at most {MAX_DEPTH} deep")
NOT_TEXT = Admission.drop("malformed", detail="not valid Unicode")
TOO_MANY_FILES = Admission.drop("too_large", detail=f"at most {MAX_ATTACHMENTS} attachments")
QUEUE_FULL = Admission.drop("queue_full", detail=f"at most {MAX_WAITING_TURNS} may wait")

_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^][{}"]+', re.DOTALL)


def mend(text: str) -> str:
    """A model's stream or a platform's excerpt can hold half an emoji, which no store takes."""
    try:
        return text.encode().decode()  # A plain `str`, even from an enum or other subclass.
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mend_json(value: Any) -> Any:
    return json.loads(mend(json.dumps(value, ensure_ascii=False, default=str)))


def check_size(raw: object) -> Admission | None:
    """Refuse a raw event that is too long or too deep, before any adapter parses it."""
    if isinstance(raw, (bytes, bytearray)):
        data = raw
    elif isinstance(raw, str):
        data = raw.encode(errors="replace")
    elif isinstance(raw, (dict, list)):
        try:
            data = to_json(raw, fallback=lambda _: None, bytes_mode="base64")
        except PydanticSerializationError as error:
            return NOT_TEXT if "UnicodeEncodeError" in str(error) else _TOO_DEEP
    else:
        return None
    if len(data) > MAX_EVENT_BYTES:
        return _TOO_LONG
    # Few events have enough brackets to need the exact answer. `count` is four times slower.
    opened = len(data) - len(data.replace(b"{", b"").replace(b"[", b""))
    if opened > MAX_DEPTH and data.lstrip()[:1] in b"[{":
        steps = (1 if bracket in b"[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", data))
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            return _TOO_DEEP
    return None
