"""Putting choices to a person: store the offer, show it, and later show what was chosen."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

from kernel.calls import Warn, notify
from kernel.clock import Clock
from kernel.context import Context
from kernel.delivery.contract import DeliveryInfo, Payload, Settlement
from kernel.extras.offer import MAX_DAYS, Offer
from kernel.facts import Facts
from kernel.keys import join_key
from kernel.store import Store, Table

QUESTION = "Please choose."  # For a payload that has choices and no text.
OFFERS = Table("offers", Offer, capacity=10_000, keep_days=MAX_DAYS + 1)
# A typed answer names no offer. These lead to one, from a room, a thread, a person or a message.
POINTERS = Table("offer_pointers", str, capacity=100_000, keep_days=MAX_DAYS + 1)


def room_key(facts: Facts, is_direct: bool) -> str:
    """A DM goes by its person, since a reply that is sent there does not learn the DM's id."""
    where = ("direct", facts.sender.id) if is_direct else ("group", facts.conversation.id)
    return join_key(facts.channel, facts.account, *where)


def pointer(room: str, *parts: str | None) -> str:
    return f"{room} {join_key(*(part or '' for part in parts))}"


@dataclass
class Offering:
    """One payload with choices, on its way out."""

    store: Store
    payload: Payload
    info: DeliveryInfo

    @cached_property
    def id(self) -> str:
        """The same for each attempt to send it, and for no other question."""
        return sha256(f"{self.info.key} {self.payload.model_dump_json()}".encode()).hexdigest()[:20]

    async def open(self, adapter: object) -> Payload:
        """Store the offer. Returns the payload to send, and gives `info` any buttons."""
        payload = self.payload
        has_buttons = getattr(adapter, "has_buttons", False)
        text = payload.text.strip() or QUESTION
        # Beside a label such as "2", a number would be ambiguous.
        is_numbered = not (has_buttons or any(each.strip().isdigit() for each in payload.choices))
        if await self.store.get(OFFERS, self.id) is None:
            await self._store(text, is_numbered)
        if has_buttons:
            labels = enumerate(payload.choices, 1)
            self.info.buttons = {label: f"choice:{self.id}:{n}" for n, label in labels}
            return payload.replace(text=text)
        return payload.replace(text=_with_list(text, payload.choices, is_numbered))

    async def _store(self, text: str, is_numbered: bool) -> None:
        context = self.info.context
        reply = context.reply
        goes_to_dm = reply.mode == "direct"
        room = room_key(context, goes_to_dm or context.conversation.kind == "direct")
        thread = reply.message_thread_id or (None if goes_to_dm else context.conversation.thread_id)
        offer = Offer(
            id=self.id,
            text=text,
            choices=self.payload.choices,
            reference=self.payload.reference,
            is_numbered=is_numbered,
            expires_at=self.info.clock.now() + self.payload.valid_for,
            asked=context.sender.id,
            room=room,
            route=context.route,
            reply=reply,
            event_id=context.message_id,
            timestamp=context.timestamp,
        )
        for key in (room, pointer(room, "in", thread), pointer(room, "in", thread, offer.asked)):
            await self.store.put(POINTERS, key, offer.id, False)
        await self.store.put(OFFERS, offer.id, offer)

    async def settle(self, settlement: Settlement) -> None:
        """Note which messages show the offer. It stays open only if all of it may be on screen."""
        offer = await self.store.get(OFFERS, self.id)
        is_whole = settlement.outcome in ("sent", "unknown") and not self.info.has_parts_left
        if offer and not (is_whole or offer.choice):
            await self.store.delete(OFFERS, offer.id)  # A further attempt stores it again.
        elif offer and settlement.message_ids:
            for id in settlement.message_ids:
                await self.store.put(POINTERS, pointer(offer.room, "message", id), offer.id, False)
            offer = offer.replace(message_ids=settlement.message_ids)
            await self.store.put(OFFERS, offer.id, offer, False)


async def show_choice(adapter: Any, context: Context, clock: Clock, warn: Warn) -> None:
    """Let an adapter that can edit its messages mark the offer as answered."""
    offer = context.offer
    if offer and offer.message_ids:
        # Without its list, a text of several messages might be cut in other places than it was.
        if len(offer.message_ids) > 1 and not getattr(adapter, "has_buttons", False):
            offer = offer.replace(text=_with_list(offer.text, offer.choices, offer.is_numbered))
        info = DeliveryInfo(context, clock, f"{offer.id} chosen")
        await notify("show_choice", warn, getattr(adapter, "show_choice", None), offer, info)


def _with_list(text: str, choices: tuple[str, ...], is_numbered: bool) -> str:
    lines = [f"{n}. {label}" if is_numbered else f"- {label}" for n, label in enumerate(choices, 1)]
    hint = "Answer with a number or its words." if is_numbered else "Answer with one of these."
    return "\n\n".join([text, "\n".join(lines), hint])
