"""How a bot is doing: what it tells `/status`, and leaves in its store for `channel-kit status`."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from channels_demo.serve.job import Job
from channels_demo.serve.tables import HEARD, INBOX, SET_ASIDE
from kernel import Facts, SqliteStore, Table
from kernel.delivery.outbox import UNKNOWN_SENDS

BEAT_SECONDS = 20
FROZEN_SECONDS = 3 * BEAT_SECONDS
MAX_LISTED = 10


@dataclass
class Heartbeat:
    """What only the running process knows. Two are equal if nothing but time has passed."""

    deaf: dict[str, str | None]  # By channel: why it does not hear, or None if it does.
    retrying: list[str]
    time: float = field(compare=False)


HEARTBEAT = Table("heartbeat", Heartbeat)


@dataclass
class Status:
    lines: list[str]
    hears: bool  # The bot runs, and each of its channels hears.
    has_trouble: bool  # Something is being retried, or waits for the operator.


async def read_status(store: SqliteStore) -> Status:
    """For a guest of the store."""
    beat = await store.get(HEARTBEAT, "bot") if store.has_owner else None
    waiting = [event.received for _, event in await store.items(INBOX)]
    set_aside = len(await store.items(SET_ASIDE))
    unknown = len(await store.items(UNKNOWN_SENDS))
    retrying = beat.retrying if beat else []

    hears = False
    if beat is None:
        lines = ["The bot is not running."]
    elif time.time() - beat.time > FROZEN_SECONDS:
        lines = [f"The bot has been frozen for {_since(beat.time)}: is a hook or agent blocking?"]
    else:
        lines = ["The bot is running."]
        for name, why_deaf in beat.deaf.items():
            lines.append(_channel_line(name, why_deaf, await store.get(HEARD, name)))
        hears = not any(beat.deaf.values())
    oldest = f", the oldest for {_since(min(waiting))}" if waiting else ""
    lines += [f"Waiting or at work: {len(waiting)}{oldest}", f"Retrying: {len(retrying)}"]
    lines += [f"  {line}" for line in retrying[:MAX_LISTED]]
    lines += [f"Set aside: {set_aside}", f"Unknown sends: {unknown}"]
    return Status(lines, hears, bool(retrying or set_aside or unknown))


def is_status_command(facts: Facts) -> bool:
    return facts.is_command and facts.message.first_word == "/status"


def answer_status(facts: Facts, agent_id: str, jobs: Iterable[Job]) -> str:
    """It says nothing of other conversations, because everybody in this one can read it."""
    here = [job for job in jobs if job.event.session == facts.session_key]
    retrying = sum(job.trouble is not None for job in here)
    lines = [f"I am running, and the agent here is `{agent_id}`."]
    if (others := len(here) - 1) > 0:
        lines.append(f"Messages that I am still working on: {others}. Being retried: {retrying}.")
    lines.append(f"Your id is `{facts.channel}:{facts.sender.id}`")
    if facts.conversation.kind != "direct":
        lines.append(f"This room's id is `{facts.channel}:{facts.conversation.id}`")
    return "\n".join(lines)


def _channel_line(name: str, why_deaf: str | None, heard: float | None) -> str:
    state = f"does not hear ({why_deaf})" if why_deaf else "hears"
    last = f"last heard {_since(heard)} ago" if heard else "nothing yet"
    return f"{name} {state}; {last}"


def _since(then: float) -> str:
    seconds = max(time.time() - then, 0)
    for unit, length in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
