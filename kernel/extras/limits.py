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

_TOO_LONG = Admission.drop("too_large", detail="an event may have at most 1 MiB")
_TOO_DEEP = Admission.drop("too_large", detail=f"JSON may nest at most {MAX_DEPTH} deep")
TOO_MANY_FILES = Admission.drop("too_large", detail=f"at most {MAX_ATTACHMENTS} attachments")

_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^][{}"]+', re.DOTALL)


def mend(text: str) -> str:
    """A model's stream or a platform's excerpt can hold half an emoji, which no store takes."""
    try:
        return text.encode().decode()  # A plain `str`, even from an enum or other subclass.
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mend_json(value: Any) -> Any:
    """The same for every string in a JSON value."""
    return json.loads(mend(json.dumps(value, ensure_ascii=False, default=str)))


def check_event(raw: object) -> tuple[object, Admission | None]:
    """A raw event with its text mended, and a refusal if it is too long or too deep to parse."""
    if isinstance(raw, dict | list):
        try:
            return raw, _check_size(to_json(raw, fallback=lambda _: None, bytes_mode="base64"))
        except PydanticSerializationError as error:
            if "UnicodeEncodeError" in str(error):
                return check_event(mend_json(raw))
            return raw, _TOO_DEEP
    data = raw.encode(errors="replace") if isinstance(raw, str) else raw
    return raw, _check_size(data) if isinstance(data, bytes | bytearray) else None


def _check_size(data: bytes | bytearray) -> Admission | None:
    if len(data) > MAX_EVENT_BYTES:
        return _TOO_LONG
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and data.lstrip()[:1] in b"[{":
        steps = (1 if bracket in b"[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", data))
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            return _TOO_DEEP
    return None
