"""G12: what was deleted or edited out before its turn began does not reach the agent.

A correction is applied to pending history at once. If the message, or one that quotes it, is still
waiting, the correction is stored too: after a restart, that one is read again as it first came.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from kernel.extras.bursts import Member
from kernel.extras.control import all_turns
from kernel.facts import Event, EventClass, Facts
from kernel.keys import claim_key, join_key
from kernel.order import SEEN, Dedupe, Queues
from kernel.result import Result
from kernel.store import Store, Table


@dataclass(frozen=True, slots=True)
class Correction:
    """With neither field set, it only asks that any later correction be stored."""

    text: str | None = None
    is_deleted: bool = False


CORRECTIONS = Table("corrections", Correction, capacity=10_000, keep_days=30)


@dataclass
class Corrections:
    store: Store
    dedupe: Dedupe
    queues: Queues

    async def make(
        self,
        result: Result,
        event: Event,
        change: EventClass,
        claims: list[str],
        wait_for_earlier_events: Callable[[], Awaitable[None]],
    ) -> None:
        """Edit or delete a message, wherever it is waiting."""
        own_key = claim_key(result.channel, result.account, f"{event.id} as a correction")
        if not await self.dedupe.claim(own_key):  # A redelivery would undo any later edit.
            return None
        claims.append(own_key)
        id = change.retracts or change.edits or ""
        key = claim_key(result.channel, result.account, id)
        text = None if change.retracts else event.text
        await self._note(key, text, is_needed=await self.store.get(SEEN, key) is None)

        await wait_for_earlier_events()  # The message may still be on its way in.
        if any(turn.quotes(id) for turn in all_turns(self.queues)):
            await self._note(key, text, is_needed=True)
        account = join_key(result.channel, result.account)
        if text is not None:
            return await self.store.edit_history(account, id, text)
        for turn in all_turns(self.queues):
            turn.withdraw(key)
        return await self.store.retract_history(account, id)

    async def watch(self, key: str) -> None:
        """Keep corrections for an event that is done with, because it may be run again by hand."""
        if await self.store.get(CORRECTIONS, key) is None:
            await self.store.put(CORRECTIONS, key, Correction())

    async def _note(self, key: str, text: str | None, is_needed: bool) -> None:
        """Text is stored only if a turn may need it, or in place of an older one."""
        old = await self.store.get(CORRECTIONS, key)
        if (is_needed or old) and not (old and old.is_deleted):
            await self.store.put(CORRECTIONS, key, Correction(text, is_deleted=text is None))

    async def apply(self, members: list[Member]) -> list[Member]:
        """Messages and their quotes as they stand now: edited, or gone."""
        current = []
        for facts, early, number in members:
            extra = facts.supplemental
            if extra and extra.quote and (change := await self._find(facts, extra.quote.id)):
                quote = None if change.text is None else extra.quote.replace(body=change.text)
                facts = facts.replace(supplemental=extra.replace(quote=quote))
            if change := await self._find(facts, facts.message_id):
                if change.text is None:
                    continue
                message = facts.message.replace(
                    raw_body=change.text,
                    body_for_agent=change.text,
                    command_body=facts.message.first_word,  # The gates have judged that word.
                    body=None,
                    preview=None,
                )
                facts = facts.replace(message=message)
            current.append(Member(facts, early, number))
        return current

    async def _find(self, facts: Facts, id: str | None) -> Correction | None:
        found = await self.store.get(CORRECTIONS, claim_key(facts.channel, facts.account, id or ""))
        return found if found and (found.is_deleted or found.text is not None) else None
