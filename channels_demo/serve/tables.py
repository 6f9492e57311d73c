"""What a bot keeps in its store, beside the kernel's own tables."""

from dataclasses import dataclass, field

from kernel import Facts, Table
from kernel.delivery.outbox import UnknownSend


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
    private_keys: tuple[str, ...] = ()  # Once it is set aside: what not to show of the payload.

    @property
    def key(self) -> str:
        return str(self.number)


INBOX = Table("inbox", Stored, keep_days=30)
SET_ASIDE = Table("set_aside", Stored, keep_days=30)
# From the operator to the running bot.
RETRIES = Table("retries", Stored, keep_days=30)
RESENDS = Table("resends", UnknownSend, keep_days=30)
# Where each person who was sent a pairing code can be told of its approval.
STRANGERS = Table("strangers", Facts, keep_days=30)
COUNTERS = Table("counters", int)
CURSORS = Table("cursors", str)
STATES = Table("adapter_state", str)
HEARD = Table("heard", float, keep_days=30)  # By channel: when it last handed anything over.
