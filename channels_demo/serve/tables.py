"""What a bot keeps in its store, beside the kernel's own tables."""

import json
from dataclasses import dataclass, field

from kernel import Table
from kernel.delivery.outbox import UnknownSend

# Slack and Feishu put credentials in their events. No adapter needs them.
SECRET_KEYS = {"token", "response_url", "response_urls", "bot_access_token", "interactor_secret"}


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
        clean = json.loads(
            json.dumps(event),
            object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k not in SECRET_KEYS},
        )
        return json.dumps(clean, separators=(",", ":"))
    except RecursionError:  # It still gets an outcome, and the events around it are not refused.
        return "null"
