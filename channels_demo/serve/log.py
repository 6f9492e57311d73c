"""The bot's log, and keeping tokens out of every log in the process."""

import logging
import re
import traceback
from collections.abc import Iterator
from urllib.parse import quote

from channels_demo.serve.payloads import leaves
from channels_demo.serve.tables import Stored
from channels_demo.toolkit.failures import without_words
from kernel import Admission, Result, Sender, Supplemental
from kernel.extras.safe_text import describe

log = logging.getLogger("channel_kit")
log.addHandler(logging.NullHandler())

ROUTINE = ("self", "lifecycle", "reaction", "not_an_event")
PRIVATE_KEYS: set[str] = set()  # Of every channel's platform. An error may quote their values.
_secrets: set[str] = set()
_ERROR_TYPE = re.compile(r"(?:[^:]* failed: )?\w+")


def keep_secret(value: str) -> None:
    """Mask a value from now on, whoever logs it: libraries log addresses with tokens in them."""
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
    """An error in one line that can be logged and stored. With a result, people's words go too."""
    return without_peoples_words(describe(error), result)


def is_routine(result: Result) -> bool:
    """Was it no message from anybody, and did nothing go wrong with it?"""
    return result.admission.reason in ROUTINE and not (result.error or result.warnings)


def sender_in(result: Result) -> Sender | None:
    known = result.resolved or result.preflight
    return known.sender if known else None


def admission_of(result: Result) -> Admission:
    """The detail of `malformed` is an adapter's error, which may quote the event."""
    admission = result.admission
    if admission.reason == "malformed" and admission.detail:
        return admission.replace(detail=without_peoples_words(admission.detail, result))
    return admission


def summary_of(event: Stored, result: Result) -> str:
    """A result's summary, as it can be logged and stored."""
    summary = result.summary.replace(result.admission.why, admission_of(result).why)
    if result.error:
        summary = summary.replace(describe(result.error).rstrip("."), explain(result.error, result))
    return without_peoples_words(f"{summary} Set aside." if event.error else summary, None)


def log_outcome(event: Stored, result: Result, summary: str) -> None:
    """One line, with each id as a policy spells it."""
    level = (
        logging.WARNING if event.error else logging.DEBUG if is_routine(result) else logging.INFO
    )
    if not log.isEnabledFor(level):
        return
    sender = sender_in(result)
    room = result.event and result.event.conversation_id
    room = result.resolved.conversation.id if result.resolved else room
    fields = {
        "event": event.number,
        "channel": event.channel,
        "id": event.claim and event.claim.split(":", 2)[2],
        "admission": result.admission.kind,
        "reason": result.admission.reason,
        "session": result.session_key,
        "sender": sender and f"{result.channel}:{sender.id}",
        "room": room and f"{result.channel}:{room}",
    }
    known = " ".join(f"{name}={value}" for name, value in fields.items() if value)
    warnings = (f" Warning: {without_peoples_words(each, result)}." for each in result.warnings)
    log.log(level, "outcome %s | %s%s", known, summary, "".join(warnings))


def without_peoples_words(text: str, result: Result | None) -> str:
    """Mask secrets. After the error's type, also whatever the agent was given or has said."""
    text = hide(text)
    if result:
        start = _ERROR_TYPE.match(text)
        end = start.end() if start else 0
        text = text[:end] + without_words(text[end:], _peoples_words(result.merged_into or result))
    return text.encode(errors="replace").decode()


def _peoples_words(result: Result) -> Iterator[str]:
    # Until an event has been read, any of its values may be somebody's words.
    yield from (text for key, text in leaves(result.raw) if key in PRIVATE_KEYS or not result.event)
    if result.event:
        yield result.event.raw_text
    if facts := result.context or result.resolved:
        extra = facts.supplemental or Supplemental()
        excerpts = [*facts.message.inbound_history, *extra.thread, extra.quote, extra.forwarded]
        for each in filter(None, excerpts):
            yield each.body
            yield (each.sender and each.sender.name) or ""
        yield from (item.name or "" for item in facts.media)
        yield facts.sender.name or ""
        yield from (facts.message.raw_body, facts.message.text)
    yield from (each.payload.text for each in result.deliveries)


def _masked(record: logging.LogRecord) -> logging.LogRecord:
    try:
        message = record.getMessage()
    except Exception:  # The arguments do not fit the format; logging reports that by itself.
        return record
    if (safe := hide(message)) != message:
        record.msg = safe
        record.args = ()
    if record.exc_info and record.exc_info[1]:
        story = "".join(traceback.format_exception(record.exc_info[1]))
        if (safe := hide(story)) != story:
            record.exc_info = None
            record.exc_text = safe
    return record
