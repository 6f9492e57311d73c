"""G12: what was deleted or edited out before its turn began does not reach the agent.

A correction is applied to pending history at once. If the message, or one that shows it, is still
waiting, the correction is stored too: after a restart, that one is read again as it first came.
G13: a correction reaches only its own conversation, so it is no use to name an id from another.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace

from kernel.extras.bursts import Received, merge
from kernel.extras.control import turns_beside
from kernel.facts import Event, EventClass, Excerpt, Facts, Supplemental
from kernel.keys import claim_key, join_key
from kernel.order import SEEN, Dedupe, Queues
from kernel.result import Result
from kernel.store import Store, Table


@dataclass(frozen=True, slots=True)
class Correction:
    """What has become of a message. A row that says nothing yet waits for a correction."""

    text: str | None = None
    is_deleted: bool = False
    window: str | None = None  # Where history keeps the message, if not under its room.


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
        own_claim = claim_key(result.channel, result.account, f"{event.id} as a correction")
        if not await self.dedupe.claim(own_claim):  # A redelivery would undo any later edit.
            return None
        claims.append(own_claim)
        id = change.retracts or change.edits or ""
        claim = claim_key(result.channel, result.account, id)
        text = None if change.retracts else event.text
        if await self.store.get(SEEN, claim) is None:
            await self._note(result, id, text, is_needed=True)

        await wait_for_earlier_events()  # The message may still be on its way in.
        turns = turns_beside(self.queues, result)
        is_shown = any(each.id == id for turn in turns for each in _excerpts(turn.facts))
        window = await self._note(result, id, text, is_shown) or _room(result)
        if text is not None:
            return await self.store.edit_history(window, id, text)
        for turn in turns:
            turn.withdraw(claim)
        return await self.store.retract_history(window, id)

    async def watch(self, result: Result, id: str | None, window: str | None = None) -> None:
        """Store later corrections for a message that is done with, or kept in an unusual place."""
        if window is None or not f"{window}:".startswith(f"{_room(result)}:"):
            old = await self.store.get(CORRECTIONS, _key(result, id)) or Correction()
            await self.store.put(CORRECTIONS, _key(result, id), replace(old, window=window))

    async def bring_up_to_date(
        self, admitted: Facts, messages: list[Received], result: Result
    ) -> Received | None:
        """A turn's message, made anew from its corrected parts. None if all were deleted."""
        if not (messages := await self.apply(result, messages)):
            return None
        facts, early, _ = merge(messages, result)
        facts = facts.copy_with(  # What the gates decided stays.
            route=admitted.route,
            access=admitted.access,
            reply=admitted.reply,
            admission=result.admission,
        )
        return Received(facts, early)

    async def apply(self, result: Result, messages: list[Received]) -> list[Received]:
        """Messages and their context as they stand now: edited, or gone."""
        current = []
        for facts, early, number in messages:
            if facts.supplemental or facts.message.inbound_history:
                facts = await self._correct_context(result, facts)
            change = await self.store.get(CORRECTIONS, _key(result, facts.message_id))
            if change and change.text is not None:
                message = facts.message.replace(
                    raw_body=change.text,
                    body_for_agent=change.text,
                    command_body=facts.message.first_word,  # The gates have judged that word.
                    body=None,
                    preview=None,
                )
                facts = facts.replace(message=message)
            if not (change and change.is_deleted):
                current.append(Received(facts, early, number))
        return current

    async def _note(self, result: Result, id: str, text: str | None, is_needed: bool) -> str | None:
        """Store a correction if a turn may need it. Returns the message's window, if known."""
        old = await self.store.get(CORRECTIONS, _key(result, id))
        new = Correction(text, text is None, old.window if old else None)
        if (old or is_needed) and old != new and not (old and old.is_deleted):
            await self.store.put(CORRECTIONS, _key(result, id), new)
        return new.window

    async def _correct_context(self, result: Result, facts: Facts) -> Facts:
        async def corrected(excerpts: Iterable[Excerpt | None]) -> list[Excerpt]:
            left = []
            for each in filter(None, excerpts):
                change = await self.store.get(CORRECTIONS, _key(result, each.id)) or Correction()
                if not change.is_deleted:
                    left.append(each if change.text is None else each.replace(body=change.text))
            return left

        message = facts.message.replace(
            inbound_history=await corrected(facts.message.inbound_history)
        )
        if extra := facts.supplemental:
            quote = next(iter(await corrected([extra.quote])), None)
            extra = extra.replace(quote=quote, thread=await corrected(extra.thread))
        return facts.replace(supplemental=extra, message=message)


def _room(result: Result) -> str:
    """What the keys of a conversation's history windows start with."""
    if result.event and result.event.conversation_id:
        return join_key(result.channel, result.account, "group", result.event.conversation_id)
    return join_key(result.channel, result.account)


def _key(result: Result, id: str | None) -> str:
    return f"{_room(result)} {id}"


def _excerpts(facts: Facts) -> Iterable[Excerpt]:
    """A forward is left out: it is a copy, which its original's author cannot change."""
    extra = facts.supplemental or Supplemental()
    return filter(None, [extra.quote, *extra.thread, *facts.message.inbound_history])
