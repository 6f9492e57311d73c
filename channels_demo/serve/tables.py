"""What a bot keeps in its store, beside the kernel's own tables."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from kernel import Table
from kernel.delivery.outbox import UnknownSend
from kernel.extras.limits import mend_json

# Slack and Feishu put credentials in their events. No adapter needs them.
SECRET_KEYS = {"token", "response_url", "response_urls", "bot_access_token", "interactor_secret"}
_SECRET_KEY = re.compile(f'"(?:{"|".join(SECRET_KEYS)})":')


@dataclass(slots=True)
class Stored:
    """One event that has been acknowledged and is not done with."""

    number: int  # Its place in the order of arrival.
    channel: str  # platform:account
    payload: str = field(repr=False)  # JSON.
    received: float
    failures: int = 0
    deaths: int = 0  # How often the process ended while this event was at work.
    session: str | None = None
    claim: str | None = None  # Its key in the kernel's dedupe table.
    error: str | None = None
    notice_id: str | None = None  # The message that says that its answer is on the way.

    @property
    def key(self) -> str:
        return str(self.number)


INBOX = Table("inbox", Stored, keep_days=30)
SET_ASIDE = Table("set_aside", Stored, keep_days=30)
# From the operator to the running bot.
RETRIES = Table("retries", Stored, keep_days=30)
RESENDS = Table("resends", UnknownSend, keep_days=30)
COUNTERS = Table("counters", int)
CURSORS = Table("cursors", str)
STATES = Table("adapter_state", str)


def to_payload(event: object) -> str:
    """An event as one line of JSON, without its credentials."""
    try:
        payload = _encode(_without_secrets(event.items()) if isinstance(event, dict) else event)
        if _SECRET_KEY.search(payload):  # Most events have none below the top.
            payload = _encode(json.loads(payload, object_pairs_hook=_without_secrets))
        return payload
    except UnicodeEncodeError:
        return to_payload(mend_json(event))
    except RecursionError:  # It still gets an outcome, and the events around it are not refused.
        return "null"


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _without_secrets(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    return {key: value for key, value in pairs if key not in SECRET_KEYS}
