"""Durable delivery: each part of a reply is noted in an outbox before and after it is sent.

When a turn is attempted again, what was sent is skipped and the rest goes out. A part that was in
flight is repeated only while the platform ignores repeats; otherwise it is listed for the operator.
G11: if the agent was cut off and now answers otherwise, what it had said is withdrawn.
"""

import asyncio
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Self, cast
from uuid import uuid4

from kernel.calls import call, finish
from kernel.context import Context
from kernel.delivery.contract import Delivered, DeliveryInfo, Payload
from kernel.delivery.outbox import UNKNOWN_SENDS, UnknownSend
from kernel.errors import NotDispatchedError, PermanentError, causes
from kernel.extras.choices import OFFERS
from kernel.extras.limits import mend
from kernel.extras.pacer import MAX_ATTEMPTS, Part, may_repeat
from kernel.extras.safe_text import describe
from kernel.facts import Event, Facts
from kernel.keys import claim_key
from kernel.store import Store, Table

CUT_OFF = "(The part that began “{}…” was cut off. Please disregard it.)"
WITHDRAWN = "(Withdrawn.)"  # In place of a draft that cannot be deleted.
Stream = AsyncIterable[str | Payload]


@dataclass(slots=True)
class Entry:
    """One payload, as the hooks left it, and how far it got."""

    digest: str  # Of what the agent said, to know it again.
    payload: Payload
    index: int
    preview_id: str | None
    parts: int = 1
    ids: list[str | None] = field(default_factory=list)  # One for each part that is done with.
    in_flight: bool = False
    in_doubt: bool = False
    offer_id: str | None = None  # If it has choices.
    abandoned_draft: str | None = None  # It could not be edited, so a post takes its place.


@dataclass(slots=True)
class Reply:
    """All that one event's turn has tried to show."""

    history: list[str | None]  # The pending entries that the agent was given.
    entries: list[Entry] = field(default_factory=list)
    draft_id: str | None = None
    draft_in_flight: str | None = None  # The text of one that is being posted, and has no id yet.
    complete: bool = False  # The agent has said everything, so it need not run again.
    stream: list[str | Payload] | None = None  # All that it said, if the entries do not hold that.
    withdrawals: int = 0  # Each changes the idempotency keys, so that a repeat is shown again.
    id: str | None = None  # For those keys. A later reply to the same event has another.
    claims: list[str] | None = None  # The events that it answers: more than one for a burst.
    in_flight_since: float = 0  # When the part or draft that is in flight was first sent.


OUTBOX = Table("outbox", Reply, keep_days=31)  # It outlasts an event in a served bot's inbox.


@dataclass
class Outbox:
    """One turn's row in the store. It lasts through all attempts, even if the store is down."""

    store: Store
    delivery: Any
    key: str
    reply: Reply
    reached: int = 0  # How many of the turn's entries this attempt has come to.

    @classmethod
    async def open(cls, store: Store, delivery: Any, context: Facts, event: Event | None) -> Self:
        """The outbox that an earlier run of this turn left, or else a new one."""
        if event:
            key = claim_key(context.channel, context.account, event.id)
        else:  # A context that the caller assembled is known again by what it says, and where.
            what = f"{context.message_id} {context.reply} {context.message.body}"
            key = f"{context.session_key} {_digest(Payload(text=what))}"
        reply = await store.get(OUTBOX, key) or Reply([], id=uuid4().hex)
        return cls(store, delivery, key, reply)

    async def close(self, wait: bool) -> None:
        await self.store.delete(OUTBOX, self.key, wait)

    @property
    def entry(self) -> Entry:
        """The payload that is being sent."""
        return self.reply.entries[self.reached - 1]

    @property
    def can_resume(self) -> bool:
        """Could another attempt still add to what people see?"""
        has_parts_left = any(len(each.ids) < each.parts for each in self.reply.entries)
        return has_parts_left or self.reply.stream is not None or not self.reply.complete

    # The agent's side

    def start_attempt(self, context: Context, agent: Callable[[Context], Any]) -> Any:
        """The agent's reply. One that has finished before is not run again."""
        self.reached = 0
        if not self.reply.complete:
            self.reply.history = [entry.id for entry in context.history]
            return agent(context)
        if self.reply.stream is not None:
            return iter(self.reply.stream)
        return [each.payload for each in self.reply.entries]

    async def write_ahead(
        self, items: Stream, send: Callable[[Stream], Coroutine[Any, Any, str | None]]
    ) -> str | None:
        """Let the agent go on to its end and store what it said, whatever becomes of `send`."""
        unsent: asyncio.Queue[str | Payload | None] = asyncio.Queue()
        said: list[str | Payload] = []
        is_cut_off = False

        async def follow() -> AsyncIterator[str | Payload]:
            while (item := await unsent.get()) is not None and not is_cut_off:
                yield item

        sending = asyncio.create_task(send(follow()))
        try:
            async for item in items:
                if isinstance(item, str) and said and isinstance(said[-1], str):
                    said[-1] += item
                else:
                    said.append(item)
                unsent.put_nowait(item)
                await asyncio.sleep(0)  # The sender gets its turn even if the agent never waits.
                if sending.done() and _is_permanent(sending.exception()):
                    return sending.result()  # Nobody will ever see the rest.
            self.reply.stream = [mend(each) if isinstance(each, str) else each for each in said]
            self.reply.complete = True
            await self._save_soon()
            unsent.put_nowait(None)
            return await sending
        except Exception:
            is_cut_off = True
            unsent.put_nowait(None)
            await asyncio.wait([sending])  # Cancelling a send would leave it in doubt.
            raise
        finally:
            sending.cancel()
            await finish(asyncio.gather(sending, return_exceptions=True))

    def note_claims(self, claims: list[str]) -> None:
        """After a restart, a burst may take in a message that the stored reply does not answer."""
        if self.reply.claims is not None and not set(claims) <= set(self.reply.claims):
            self.give_up(keep_sent=False)
        self.reply.claims = claims

    def note_complete(self, last: Payload | None) -> None:
        """The agent has finished. `last` is what it returned, and is about to get an entry."""
        reply = self.reply
        if reply.entries and not reply.complete:  # Those are an earlier attempt's, not this reply.
            reply.stream = [last] if last else []
        reply.complete = True

    def give_up(self, keep_sent: bool) -> None:
        """Forget the reply, so that a notice or nothing can take its place."""
        reply = self.reply
        if keep_sent:
            self._forget(0)
        reply.complete = False
        reply.stream = None

    # The platform's side

    def resume(self, said: Payload, info: DeliveryInfo) -> Payload | None:
        """Take up the next entry, if an earlier attempt began to send this very payload."""
        for entry in self.reply.entries[self.reached : self.reached + 1]:
            if entry.payload is said or entry.digest == _digest(said):
                self._take_up(entry, info)
                return entry.payload
        return None

    async def begin(self, said: Payload, payload: Payload, info: DeliveryInfo) -> None:
        """Add an entry for what the agent `said`, which the hooks have made into `payload`."""
        reply = self.reply
        if reply.draft_in_flight and self.reached == len(reply.entries):
            await self._find_draft(
                reply.draft_in_flight, replace(info, turn_id=self._turn_id(info))
            )
        await self.withdraw(info, draft_too=False)
        draft_id = info.preview_id or reply.draft_id
        reply.entries.append(Entry(_digest(said), payload, info.index, draft_id))
        reply.draft_id = None
        self._take_up(reply.entries[-1], info)

    def _take_up(self, entry: Entry, info: DeliveryInfo) -> None:
        self.reached += 1
        # With the digest in its key, a platform cannot mistake a different answer for a repeat.
        info.turn_id = f"{self._turn_id(info)} {entry.digest}"
        info.index = entry.index
        info.preview_id = entry.preview_id

    def _turn_id(self, info: DeliveryInfo) -> str:
        id = self.reply.id or info.turn_id
        return f"{id} {self.reply.withdrawals}" if self.reply.withdrawals else id

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> object:
        """Send the current entry: part by part through a durable pacer, or else as one part."""
        delivery = self.delivery
        if getattr(delivery, "durable", False) and hasattr(delivery, "pacer"):
            info.send_part = self._send_part
            left_before = self.entry.abandoned_draft  # The adapter no longer knows of that one.
            delivered = await call(delivery.deliver, payload, info)
            await self._delete(left_before, info)
            return delivered
        answer = None

        async def send_whole() -> str | None:
            nonlocal answer
            answer = await call(delivery.deliver, payload, info)
            ids = answer.message_ids if isinstance(answer, Delivered) else ()
            return ids[0] if len(ids) == 1 else None

        await self._send_part(Part(payload.text, send_whole), 0, 1, info)
        return answer

    async def _send_part(self, part: Part, number: int, of: int, info: DeliveryInfo) -> str | None:
        """Send a part, unless that was done or might have been."""
        entry = self.entry
        if number < len(entry.ids):
            return entry.ids[number]
        entry.parts = of
        if number == 0 and entry.preview_id != info.preview_id:  # The adapter has given it up.
            entry.abandoned_draft = entry.preview_id
            entry.preview_id = info.preview_id
        is_edit = number == 0 and entry.preview_id is not None
        idempotent = math.inf if is_edit else part.idempotent
        if (draft := self.reply.draft_in_flight) is not None:  # We never learnt that draft's id.
            if draft.strip() == entry.payload.text.strip():
                entry.in_flight = True  # It said all that this part would.
                idempotent = False
            else:
                await self._list_for_operator("draft", draft, info)
            self.reply.draft_in_flight = None
        if entry.in_flight and not self._may_repeat(idempotent, info):
            await self._leave_in_doubt(part, info)
            return None

        may_have_arrived = entry.in_flight
        if not may_have_arrived:
            self.reply.in_flight_since = info.clock.now()
        entry.in_flight = True
        try:
            await self._save_before_sending()
            entry.ids.append(await part.send())
        except NotDispatchedError:
            entry.in_flight = may_have_arrived  # A crash in the wait that follows loses nothing.
            await self._save_soon()
            raise
        except Exception:
            if not idempotent:
                await self._leave_in_doubt(part, info)
            raise
        entry.in_flight = False
        await self._save_soon()
        return entry.ids[-1]

    def _may_repeat(self, idempotent: bool | float, info: DeliveryInfo) -> bool:
        return may_repeat(idempotent, info.clock.now() - self.reply.in_flight_since)

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """Show a draft, in the message that an earlier attempt used for one."""
        reply = self.reply
        # While entries are left from before, a draft might repeat what people can see already.
        if reply.complete or reply.draft_in_flight or self.reached < len(reply.entries):
            return None
        info.turn_id = self._turn_id(info)
        info.preview_id = reply.draft_id
        if reply.draft_id:
            return cast(str | None, await call(self.delivery.preview, text, info))
        reply.draft_in_flight = text  # A draft is a message too, and is noted like one.
        reply.in_flight_since = info.clock.now()
        try:
            await self._save_before_sending()
            reply.draft_id = await call(self.delivery.preview, text, info)
        except NotDispatchedError:
            reply.draft_in_flight = None
            raise
        reply.draft_in_flight = None
        await self._save_soon()
        return cast(str | None, reply.draft_id)

    async def _find_draft(self, text: str, info: DeliveryInfo) -> None:
        """An `idempotent` adapter can post a draft again to learn its id. No other can know it."""
        for attempt in range(MAX_ATTEMPTS):
            if not self._may_repeat(getattr(self.delivery, "idempotent", False), info):
                return
            if id := await call(self.delivery.preview, text, info):
                self.reply.draft_id = id
                self.reply.draft_in_flight = None
                return
            await info.clock.sleep(2**attempt)  # An adapter skips a draft during a rate limit.

    async def withdraw(self, info: DeliveryInfo, *, draft_too: bool) -> None:
        """Take back what earlier attempts sent and this one has not said again."""
        reply = self.reply
        stale = reply.entries[self.reached :]
        if not (stale or (draft_too and (reply.draft_id or reply.draft_in_flight))):
            return
        for offer_id in filter(None, (entry.offer_id for entry in stale)):
            await self.store.delete(OFFERS, offer_id)
        for entry in stale:
            await self._delete(entry.abandoned_draft, info)
        shown = [(id, entry.payload.text) for entry in stale for id in entry.ids]
        draft_id = reply.draft_id
        unsure = reply.draft_in_flight  # It may be on screen, and we have no id for it.
        if stale and stale[-1].preview_id and not stale[-1].ids:
            draft_id = stale[-1].preview_id
        elif stale and stale[-1].in_flight:
            unsure = stale[-1].payload.text
        if unsure:
            await self._list_for_operator(f"{reply.withdrawals}-draft", unsure, info)
            shown.append((None, unsure))
        left = [text for id, text in shown if not await self._delete(id, info)]
        if left or (draft_too and draft_id and not await self._delete(draft_id, info)):
            # The mark quotes what it is about, or it could seem to disown a good answer above it.
            text = CUT_OFF.format(" ".join(left[0].split())[:30]) if left else WITHDRAWN
            mark = replace(info, turn_id=f"{self._turn_id(info)} cut off", preview_id=draft_id)
            await call(self.delivery.deliver, Payload(text=text), mark)
            draft_id = None
        reply.draft_in_flight = None
        self._forget(self.reached)
        reply.draft_id = None if draft_too else draft_id
        await self._save()

    async def _delete(self, id: str | None, info: DeliveryInfo) -> bool:
        try:
            if id:
                await call(self.delivery.delete, id, info)
        except Exception:  # The adapter has no such hook, or the platform refused.
            return False
        return bool(id)

    def _forget(self, start: int) -> None:
        del self.reply.entries[start:]
        self.reply.withdrawals += 1

    async def _leave_in_doubt(self, part: Part, info: DeliveryInfo) -> None:
        entry = self.entry
        await self._list_for_operator(len(entry.ids), part.content, info)
        entry.ids.append(None)
        entry.in_flight = False
        entry.in_doubt = True
        await self._save()

    async def _list_for_operator(self, name: object, content: str, info: DeliveryInfo) -> None:
        place = ("channel", "account", "sender", "conversation", "reply")
        doubt = UnknownSend(
            **{each: getattr(info.context, each) for each in place},
            event_id=info.context.message_id,
            content=content,
            at=info.clock.now(),
        )
        await self.store.put(UNKNOWN_SENDS, f"{info.key}-{name}", doubt)

    async def _save_before_sending(self) -> None:
        """What cannot be noted is not sent."""
        try:
            await self._save()
        except Exception as error:
            raise NotDispatchedError(f"the outbox failed ({describe(error)})") from error

    async def _save_soon(self) -> None:
        """If a crash loses this, a part is in doubt or the agent runs again. None is doubled."""
        with suppress(Exception):
            await self.store.put(OUTBOX, self.key, self.reply, False)

    async def _save(self) -> None:
        await self.store.put(OUTBOX, self.key, self.reply)


def _digest(payload: Payload) -> str:
    """Digests are stored, so a field that payloads gain must not change those of the others."""
    newer = () if payload.choices else ("choices", "reference", "valid_for")
    left_out: Any = dict.fromkeys(newer, True) | {"media": {"__all__": {"error"}}}
    data = payload.model_dump_json(exclude=left_out)
    return sha256(data.encode()).hexdigest()[:16]


def _is_permanent(error: BaseException | None) -> bool:
    """Is it a `PermanentError`, or did one cause it?"""
    return any(isinstance(each, PermanentError) for each in causes(error))
