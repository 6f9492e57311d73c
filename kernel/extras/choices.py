"""Choices: `Offering` puts them to a person, and `Choices` reads the answer.

An answer is a press, a reaction, or a typed label or number. `read` only finds its offer, and the
answer then passes the gates like any message. `take` makes it count. That happens in the offer's
session, which runs one turn at a time, so it happens once.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from kernel.access import MentionDecision
from kernel.admission import Admission
from kernel.calls import Warn, notify
from kernel.clock import Clock
from kernel.context import Context
from kernel.delivery.contract import DeliveryInfo, Payload, Settlement
from kernel.extras.offer import MAX_DAYS, MAX_LABEL, Offer
from kernel.facts import Excerpt, Facts, Message, Sender, Supplemental
from kernel.keys import join_key
from kernel.policy import is_listed
from kernel.result import Result
from kernel.store import Store, Table

QUESTION = "Please choose."  # For a payload that has choices and no text.
OFFERS = Table("offers", Offer, capacity=10_000, keep_days=MAX_DAYS + 1)
# A typed answer names no offer. These lead to one, from a room, a thread, a person or a message.
POINTERS = Table("offer_pointers", str, capacity=100_000, keep_days=MAX_DAYS + 1)

CHOICE = Admission.dispatch("choice")
NO_SUCH_CHOICE = Admission.drop("no_such_choice")
NOT_ASKED = Admission.drop("not_asked")
ALREADY_CHOSEN = Admission.drop("already_chosen")
EXPIRED = Admission.drop("choice_expired", notice="That question has expired. Please ask again.")

_BUTTON = re.compile(r"choice:([0-9a-f]{20}):([1-9]|10)")
_MENTION = re.compile(r"^<?@\S+\s+|\s+<?@\S+$")  # For an adapter that leaves it in the text.
_ADDRESSED = MentionDecision(should_skip=False, effective_was_mentioned=True)
_BOT = Sender(id="bot", is_self=True)


def is_button(value: object) -> bool:
    """Has it the form of the values in `info.buttons`? Other buttons are none of the kernel's."""
    return isinstance(value, str) and _BUTTON.fullmatch(value) is not None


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
        room = _room(context, goes_to_dm)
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
        for key in (room, _pointer(room, "in", thread), _pointer(room, "in", thread, offer.asked)):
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
                await self.store.put(POINTERS, _pointer(offer.room, "message", id), offer.id, False)
            offer = offer.replace(message_ids=settlement.message_ids)
            await self.store.put(OFFERS, offer.id, offer, False)


@dataclass
class Choices:
    """Finds the offer that a message answers, and lets one answer count."""

    store: Store
    clock: Clock

    async def read(self, facts: Facts, result: Result) -> Facts | Admission | None:
        """An answer's facts, with its verdict and the offer's session. None for other messages."""
        message = facts.message
        is_press = message.pressed is not None
        offer = await (self._find_pressed(facts) if is_press else self._find_typed(facts, result))
        verdict = self._judge(offer, facts, result) if offer else NO_SUCH_CHOICE
        if not is_press and verdict is not CHOICE:  # People say "1" and "yes" for many reasons.
            return Admission.handled("reaction") if message.reacted_to else None
        result.offer = offer if verdict is CHOICE else None
        if offer and verdict in (CHOICE, EXPIRED):
            facts = facts.copy_with(route=offer.route, reply=offer.reply)
        result.resolved = facts.copy_with(
            admission=verdict,
            access=facts.access.copy_with(mentions=_ADDRESSED),
            message=message.copy_with(command_body=""),
        )
        return result.resolved

    async def take(self, offer_id: str, facts: Facts, result: Result) -> Facts | Admission:
        """Make the answer count. The same event may do so again, after a failure or a crash."""
        offer = await self.store.get(OFFERS, offer_id)
        label = offer and _label(offer, facts.message)  # A typed one may have been edited since.
        if not (offer and label):
            return NO_SUCH_CHOICE
        if offer.choice is None:
            offer = offer.replace(choice=label, chosen_by=facts.sender, chosen_in=facts.message_id)
            await self.store.put(OFFERS, offer.id, offer)
        if offer.chosen_in != facts.message_id:
            return ALREADY_CHOSEN
        result.offer = offer
        question = Excerpt(sender=_BOT, body=offer.text)
        return facts.copy_with(
            message=facts.message.copy_with(body_for_agent=offer.choice, body=None),
            supplemental=Supplemental(quote=question),
        )

    def _judge(self, offer: Offer, facts: Facts, result: Result) -> Admission:
        if facts.is_silent or not _label(offer, facts.message):
            return NO_SUCH_CHOICE
        is_operator = is_listed(facts.channel, facts.sender, result.policy.choosers_for_others)
        if facts.sender.id != offer.asked and not is_operator:
            return NOT_ASKED
        if offer.choice is not None:
            return CHOICE if offer.chosen_in == facts.message_id else ALREADY_CHOSEN
        return CHOICE if self.clock.now() < offer.expires_at else EXPIRED

    async def _find_pressed(self, facts: Facts) -> Offer | None:
        button = _BUTTON.fullmatch(facts.message.pressed or "")
        offer = await self.store.get(OFFERS, button[1]) if button else None
        return offer if offer and offer.room == _room(facts) else None

    async def _find_typed(self, facts: Facts, result: Result) -> Offer | None:
        if not _may_be_typed_answer(facts, result):
            return None
        room = _room(facts)
        if await self.store.get(POINTERS, room) is None:  # Most rooms never had an offer.
            return None
        # An event that runs again must not answer an offer that was made since its first run.
        first_run = _pointer(room, "answer", facts.message_id)
        if offer := await self._follow(first_run):
            return offer
        offer = await self._find_meant(facts, room)
        if not (offer and _label(offer, facts.message)) or _came_before(facts, offer):
            return None
        await self.store.put(POINTERS, first_run, offer.id)
        return offer

    async def _find_meant(self, facts: Facts, room: str) -> Offer | None:
        """The offer that a message points at, or else the newest where it was written."""
        if facts.message.reacted_to:
            return await self._follow(_pointer(room, "message", facts.message.reacted_to))
        thread = facts.conversation.thread_id
        # One's own offer comes first even when it is answered, or a second "1" would go astray.
        newest = await self._follow(_pointer(room, "in", thread, facts.sender.id))
        if newest is None or newest.expires_at <= self.clock.now():
            anybodys = _pointer(room, "in", thread), _pointer(room, "message", thread)
            newest = await self._follow(*anybodys)
        quote = facts.supplemental and facts.supplemental.quote
        if not quote:
            return newest
        if newest and not newest.message_ids and quote.sender and quote.sender.is_self:
            return newest  # The adapter gives no ids to tell the bot's messages apart by.
        # An event's id is often the message's own, after that of its room.
        ids = quote.id, re.split("[:/]", quote.id or "")[-1]
        return await self._follow(*(_pointer(room, "message", id) for id in ids))

    async def _follow(self, *pointers: str) -> Offer | None:
        for key in pointers:
            if id := await self.store.get(POINTERS, key):
                return await self.store.get(OFFERS, id)
        return None


async def show_choice(adapter: object, context: Context, clock: Clock, warn: Warn) -> None:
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


def _room(facts: Facts, is_direct: bool = False) -> str:
    """A DM goes by its person, since a reply that is sent there does not learn the DM's id."""
    if is_direct or facts.conversation.kind == "direct":
        return join_key(facts.channel, facts.account, "direct", facts.sender.id)
    return join_key(facts.channel, facts.account, "group", facts.conversation.id)


def _pointer(room: str, *parts: str | None) -> str:
    return f"{room} {join_key(*(part or '' for part in parts))}"


def _may_be_typed_answer(facts: Facts, result: Result) -> bool:
    message = facts.message
    if len(message.text) > 2 * MAX_LABEL or facts.sender.is_self or facts.media:
        return False
    is_forward = facts.supplemental and facts.supplemental.forwarded
    return not (is_forward or message.is_for_others or message.first_word in result.policy.commands)


def _came_before(facts: Facts, offer: Offer) -> bool:
    is_older = facts.timestamp and offer.timestamp and facts.timestamp < offer.timestamp
    return bool(is_older) or facts.message_id == offer.event_id


def _label(offer: Offer, message: Message) -> str | None:
    if message.pressed is not None:
        number = int(message.pressed.rpartition(":")[2])
        return offer.choices[number - 1] if number <= len(offer.choices) else None
    label = offer.match(message.text)
    if label is None and message.mentioned:
        return offer.match(_MENTION.sub("", message.text.strip()))
    return label
