"""Durable delivery: each part of a reply is noted before and after it is sent.

When an unfinished event runs again, what was sent is skipped and the rest goes out. A part that was
in flight is repeated only if the platform ignores repeats; otherwise it is kept for the operator.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from kernel.calls import call
from kernel.context import Context
from kernel.delivery.contract import DeliveryInfo, Payload
from kernel.delivery.outbox import OUTBOX, UNKNOWN_SENDS, Entry, Turn, UnknownSend
from kernel.errors import NotDispatchedError, describe
from kernel.extras.pacer import MAX_ATTEMPTS, Part
from kernel.history import Loan
from kernel.keys import claim_key
from kernel.result import Result
from kernel.store import Store


class Outbox:
    """One turn's row in the store."""

    entry: Entry  # The payload that is being sent.

    def __init__(self, store: Store, key: str, turn: Turn) -> None:
        self.store, self.key, self.turn = store, key, turn
        self._earlier = list(turn.entries)  # From before a restart, and not met again yet.
        self._stored = bool(turn.entries or turn.draft_id or turn.draft_in_flight)

    async def close(self, wait: bool) -> None:
        if self._stored:
            await self.store.delete(OUTBOX, self.key, wait)

    @property
    def is_owed(self) -> bool:
        """The whole reply is known, and some of it has not gone out."""
        return self.turn.complete and any(len(e.ids) < e.parts for e in self.turn.entries)

    def recall(self, said: Payload, info: DeliveryInfo) -> Payload | None:
        """If this payload was begun before, take it up again. Its hooks have had their say."""
        for entry in self._earlier:
            if entry.payload is said or entry.digest == _digest(said):
                self._earlier.remove(entry)
                self._take_up(entry, info)
                return entry.payload
        return None

    def begin(self, said: Payload, payload: Payload, info: DeliveryInfo) -> None:
        entry = Entry(_digest(said), payload, info.index, info.preview_id or self.turn.draft_id)
        self.turn.entries.append(entry)
        self.turn.draft_id = None
        self._take_up(entry, info)

    def _take_up(self, entry: Entry, info: DeliveryInfo) -> None:
        # With the digest in its key, a platform cannot mistake a different answer for a repeat.
        self.entry, info.turn_id = entry, f"{info.turn_id} {entry.digest}"
        info.index, info.preview_id = entry.index, entry.preview_id

    async def preview(self, delivery: Any, text: str, info: DeliveryInfo) -> str | None:
        """Show a draft: the same one as before a restart, and none of what is already sent."""
        if self._earlier:
            return None
        turn, show = self.turn, delivery.preview
        info.preview_id = turn.draft_id
        if turn.draft_id:
            id: str | None = await call(show, text, info)
        elif turn.draft_in_flight is None:
            id = await self._post_draft(show, text, info)
        else:
            id = await _find_draft(delivery, text, info)
        if id and id != turn.draft_id:
            turn.draft_id, turn.draft_in_flight = id, None
            await self._save()
        return id

    async def _post_draft(self, show: Callable[..., Any], text: str, info: DeliveryInfo) -> Any:
        """A draft is a message like any other, so it too is noted before it is posted."""
        self.turn.draft_in_flight = text
        try:
            await self._announce()
            id = await call(show, text, info)
        except Exception:
            self.turn.draft_in_flight = None
            raise
        if not id:
            self.turn.draft_in_flight = None
            await self._save()
        return id

    async def send(self, part: Part, number: int, parts: int, info: DeliveryInfo) -> str | None:
        """Send a part of the current payload, unless that was done or might have been."""
        entry = self.entry
        if number < len(entry.ids):
            return entry.ids[number]
        repeatable = part.idempotent or (number == 0 and entry.preview_id is not None)
        if (draft := self.turn.draft_in_flight) is not None:  # A crash has cost us its id.
            if draft.strip() == entry.payload.text.strip():
                entry.in_flight, repeatable = True, False  # It said all that this part would.
            else:
                await self._tell_operator("draft", draft, info)
            self.turn.draft_in_flight = None
        if entry.in_flight and not repeatable:
            await self._leave_in_doubt(part, info)
            return None

        entry.parts, entry.in_flight = parts, True
        try:
            await self._announce()
        except NotDispatchedError:
            entry.in_flight = False
            raise
        try:
            entry.ids.append(await part.send())
        except NotDispatchedError:
            entry.in_flight = False  # A wait may follow, and a crash then loses nothing.
            await self._save()
            raise
        except Exception:
            if not repeatable:
                await self._leave_in_doubt(part, info)
            raise
        entry.in_flight = False
        await self._save(wait=False)  # If this is lost, the part is in doubt, but never doubled.
        return entry.ids[-1]

    async def send_whole(self, deliver: Callable[..., Any], info: DeliveryInfo) -> Any:
        """For a delivery that has no pacer, and so no parts: all of `deliver` is one."""
        payload, answers = self.entry.payload, []

        async def send() -> None:
            answers.append(await call(deliver, payload, info))

        await self.send(Part(payload.text, send), 0, 1, info)
        return answers[0] if answers else None

    async def _leave_in_doubt(self, part: Part, info: DeliveryInfo) -> None:
        entry = self.entry
        await self._tell_operator(len(entry.ids), part.content, info)
        entry.ids.append(None)
        entry.in_flight, entry.in_doubt = False, True
        await self._save()

    async def _tell_operator(self, name: object, content: str, info: DeliveryInfo) -> None:
        context = info.context
        doubt = UnknownSend(
            channel=context.channel,
            account=context.account,
            sender=context.sender,
            conversation=context.conversation,
            reply=info.reply,
            event_id=context.message_id,
            content=content,
            at=info.clock.now(),
        )
        await self.store.put(UNKNOWN_SENDS, f"{info.key}-{name}", doubt)

    async def _announce(self) -> None:
        """Save before a send. What cannot be noted is not sent."""
        try:
            await self._save()
        except Exception as error:
            raise NotDispatchedError(f"the outbox failed ({describe(error)})") from error

    async def _save(self, wait: bool = True) -> None:
        self._stored = True
        await self.store.put(OUTBOX, self.key, self.turn, wait)


async def _find_draft(delivery: Any, text: str, info: DeliveryInfo) -> Any:
    """An `idempotent` adapter can post a draft again to learn its id. No other can know it."""
    if getattr(delivery, "idempotent", False):
        for attempt in range(MAX_ATTEMPTS):
            if id := await call(delivery.preview, text, info):
                return id
            await info.clock.sleep(2**attempt)  # A draft is skipped during a rate limit.
    return None


def _digest(payload: Payload) -> str:
    return sha256(payload.model_dump_json().encode()).hexdigest()[:16]


async def open_outbox(store: Store, result: Result, context: Context, loan: Loan | None) -> Outbox:
    """The outbox of a turn: the one that an earlier attempt left, or else a new one."""
    if result.event:
        key = claim_key(result.channel, result.account, result.event.id)
    else:  # A context that the caller assembled is known again by what it says, and where.
        what = f"{context.message_id} {context.reply.model_dump_json()} {context.prompt}"
        key = f"{context.session_key} {sha256(what.encode(errors='replace')).hexdigest()}"
    turn = await store.get(OUTBOX, key) or Turn([])
    if not turn.complete:
        turn.history = loan.ids if loan else []
    return Outbox(store, key, turn)
