"""Answers to an offer: a press, a reaction, or a label or number that is typed.

`read` only finds the offer, and the answer then passes the gates like any message. `take` makes it
count. That happens in the offer's session, which runs one turn at a time, so it happens once.
"""

import re
from dataclasses import dataclass

from kernel.access import MentionDecision
from kernel.admission import Admission
from kernel.clock import Clock
from kernel.extras.offer import MAX_LABEL, Offer
from kernel.extras.offering import OFFERS, POINTERS, pointer, room_key
from kernel.facts import Excerpt, Facts, Message, Sender, Supplemental
from kernel.gates import Prior, decide_access
from kernel.result import Result
from kernel.store import Store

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
class Choices:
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
        if facts.sender.id != offer.asked and not _is_operator(facts, result):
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
        first_run = pointer(room, "answer", facts.message_id)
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
            return await self._follow(pointer(room, "message", facts.message.reacted_to))
        thread = facts.conversation.thread_id
        # One's own offer comes first even when it is answered, or a second "1" would go astray.
        newest = await self._follow(pointer(room, "in", thread, facts.sender.id))
        if newest is None or newest.expires_at <= self.clock.now():
            anybodys = pointer(room, "in", thread), pointer(room, "message", thread)
            newest = await self._follow(*anybodys)
        quote = facts.supplemental and facts.supplemental.quote
        if not quote:
            return newest
        if newest and not newest.message_ids and quote.sender and quote.sender.is_self:
            return newest  # The adapter gives no ids to tell the bot's messages apart by.
        # An event's id is often the message's own, after that of its room.
        ids = quote.id, re.split("[:/]", quote.id or "")[-1]
        return await self._follow(*(pointer(room, "message", id) for id in ids))

    async def _follow(self, *pointers: str) -> Offer | None:
        for key in pointers:
            if id := await self.store.get(POINTERS, key):
                return await self.store.get(OFFERS, id)
        return None


def _room(facts: Facts) -> str:
    return room_key(facts, facts.conversation.kind == "direct")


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


def _is_operator(facts: Facts, result: Result) -> bool:
    """Only one who is named as such: to be allowed to talk is no right to approve for others."""
    if result.policy.command_allow_from is None:
        return False
    commands = decide_access(facts, result.policy, Prior()).commands
    return commands is not None and commands.authorized
