"""G12: what was deleted or edited out before its turn began does not reach the agent.

A correction is applied to pending history at once. If the message itself is still on its way, the
correction is stored as well, because after a restart that message is read again as it first came.
"""

from dataclasses import dataclass

from kernel.extras.bursts import Member
from kernel.keys import claim_key
from kernel.order import SEEN
from kernel.store import Store, Table


@dataclass(frozen=True, slots=True)
class Correction:
    text: str | None = None  # The new text, or None for a deletion.


CORRECTIONS = Table("corrections", Correction, capacity=10_000, keep_days=30)


async def note(store: Store, key: str, text: str | None) -> None:
    """Store a correction for the event with this claim key, unless that is done with."""
    is_deleted = await store.get(CORRECTIONS, key) == Correction(None)
    if not is_deleted and await store.get(SEEN, key) is None:
        await store.put(CORRECTIONS, key, Correction(text))


async def apply(store: Store, members: list[Member]) -> list[Member]:
    """Messages as they stand now: with their latest text, and without those that were deleted."""
    current = []
    for member in members:
        facts = member.facts
        key = claim_key(facts.channel, facts.account, str(facts.message_id))
        correction = await store.get(CORRECTIONS, key)
        if correction is None:
            current.append(member)
        elif correction.text is not None:
            message = facts.message.replace(
                raw_body=correction.text,
                body_for_agent=correction.text,
                command_body=facts.message.first_word,  # An edit cannot change a gated command.
                body=None,
                preview=None,
            )
            current.append(member._replace(facts=facts.replace(message=message)))
    return current
