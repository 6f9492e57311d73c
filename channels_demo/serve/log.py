"""The bot's log, and keeping tokens and people's words out of it."""

import logging
import re
import traceback
from collections.abc import Iterator
from urllib.parse import quote

from channels_demo.toolkit.failures import without_words
from kernel import Result, Supplemental
from kernel.extras.safe_text import describe

log = logging.getLogger("channel_kit")
log.addHandler(logging.NullHandler())

PRIVATE_KEYS: set[str] = set()  # Of every channel's platform. An error may quote their values.
_secrets: list[str] = []  # Longest first, since one may contain another.
_ERROR_TYPE = re.compile(r"(?:[^:]* failed: )?\w+")


def keep_secret(value: str) -> None:
    """Mask a value from now on, whoever logs it: libraries log addresses with tokens in them."""
    if len(value := value.strip()) < 6:  # Masking so little would garble the log, and hide nothing.
        return
    if not _secrets:
        make = logging.getLogRecordFactory()
        logging.setLogRecordFactory(lambda *args, **more: _masked(make(*args, **more)))
    _secrets[:] = sorted({*_secrets, value, quote(value, safe="")}, key=len, reverse=True)


def safe_error(error: BaseException, result: Result | None = None) -> str:
    """An error in one line that can be logged and stored."""
    return scrub(describe(error), result)


def scrub(text: str, result: Result | None = None) -> str:
    """Mask secrets. With a result, also whatever its agent was given or has said."""
    text = _without_secrets(text)
    if result:
        error_type = _ERROR_TYPE.match(text)  # It stays, even if somebody has typed it.
        end = error_type.end() if error_type else 0
        text = text[:end] + without_words(text[end:], _peoples_words(result.merged_into or result))
    return text.encode(errors="replace").decode()


def _without_secrets(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    return text


def _peoples_words(result: Result) -> Iterator[str]:
    # Until an event has been read, any of its values may be somebody's words.
    for key, text in _leaves(result.raw):
        if key in PRIVATE_KEYS or not result.event:
            yield text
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


def _leaves(event: object) -> Iterator[tuple[str, str]]:
    """Each value that holds no others, as text, with the key that it stands under."""
    unread = [("", event)]
    while unread:
        key, value = unread.pop()
        if isinstance(value, dict):
            unread += value.items()
        elif isinstance(value, list):
            unread += [(key, item) for item in value]
        else:
            yield key, str(value)


def _masked(record: logging.LogRecord) -> logging.LogRecord:
    try:
        message = record.getMessage()
    except Exception:  # The arguments do not fit the format; logging reports that by itself.
        return record
    if (safe := _without_secrets(message)) != message:
        record.msg = safe
        record.args = ()
    if record.exc_info and record.exc_info[1]:
        story = "".join(traceback.format_exception(record.exc_info[1]))
        if (safe := _without_secrets(story)) != story:
            record.exc_info = None
            record.exc_text = safe
    return record
