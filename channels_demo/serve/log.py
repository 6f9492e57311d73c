"""The bot's log, and keeping tokens out of every log in the process."""

import logging
import traceback
from typing import Any
from urllib.parse import quote

from channels_demo.serve.tables import Stored
from kernel import Result
from kernel.errors import describe

log = logging.getLogger("channel_kit")
log.addHandler(logging.NullHandler())

_secrets: set[str] = set()


def keep_secret(value: str) -> None:
    """Mask a value from now on, whoever logs it: SDKs log addresses that have tokens in them."""
    if len(value := value.strip()) < 6:  # Masking so little would garble the log, and hide nothing.
        return
    if not _secrets:
        make = logging.getLogRecordFactory()
        logging.setLogRecordFactory(lambda *args, **more: _masked(make(*args, **more)))
    _secrets.update((value, quote(value, safe="")))


def hide(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def explain(error: BaseException, result: Result | None = None) -> str:
    """An error in one line that can be logged and stored."""
    return _safe(describe(error), result)


def outcome_line(event: Stored, id: str | None, result: Result | None) -> str:
    """What became of an event. There is no result if it ended the process."""
    fields: dict[str, Any] = {"event": event.number, "channel": event.channel, "id": id}
    words = []
    if result:
        fields["id"] = result.event and result.event.id
        fields |= {"admission": result.admission.kind, "reason": result.admission.reason}
        fields["session"] = result.session_key
        words += [result.summary, *(f"Warning: {each}." for each in result.warnings)]
    if event.error:
        words.append("Set aside." if result else f"Set aside: {event.error}.")
    named = " ".join(f"{name}={value}" for name, value in fields.items() if value)
    return f"outcome {named} | {_safe(' '.join(words), result)}"


def _safe(text: str, result: Result | None) -> str:
    said = result.context.text if result and result.context else ""
    if len(said) > 7 and result and (result.error or result.warnings):  # Errors quote their input.
        text = text.replace(said, "…").replace(repr(said)[1:-1], "…")
    return hide(text).encode(errors="replace").decode()


def _masked(record: logging.LogRecord) -> logging.LogRecord:
    try:
        message = record.getMessage()
    except Exception:  # The arguments do not fit the format; logging reports that by itself.
        return record
    if (safe := hide(message)) != message:
        record.msg, record.args = safe, ()
    if record.exc_info and record.exc_info[1]:
        story = "".join(traceback.format_exception(record.exc_info[1]))
        if (safe := hide(story)) != story:
            record.exc_info, record.exc_text = None, safe
    return record
