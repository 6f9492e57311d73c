"""Debounce: several quick messages from one sender become one turn, led by the first."""

import asyncio
from bisect import insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kernel.adapter import Preflight
from kernel.admission import Admission
from kernel.clock import Clock
from kernel.extras.limits import MAX_ATTACHMENTS
from kernel.extras.supplements import load_media
from kernel.facts import Facts
from kernel.gates import SENDER_GATES, Prior, decide_access
from kernel.keys import history_key
from kernel.media import Media
from kernel.order import Place
from kernel.policy import Policy
from kernel.result import InboundError, Result

MAX_WAITS = 10  # Someone who never pauses is still answered.
MAX_EVENTS = 100


class Received(NamedTuple):
    """A message as its adapter gave it, alone or as one of a burst."""

    facts: Facts
    early: Preflight
    number: int = 0  # A later arrival has a higher one.


@dataclass(eq=False)
class Burst:
    """The messages that will share a turn. The leader's run takes it, and settles every claim."""

    key: tuple[Hashable, ...]  # It starts with the queue that the leader holds up.
    members: list[Received]
    leader: Result
    claims: list[str]  # The leader's own list, which followers add to.
    wait: float
    latest: float  # When its newest message came.
    closed: asyncio.Event = field(default_factory=asyncio.Event)  # It takes no more messages.
    finished: asyncio.Event = field(default_factory=asyncio.Event)  # The leader's run has ended.

    def has_room_for(self, facts: Facts, now: float) -> bool:
        """False if a message comes too late, or if merging would lose something of it."""
        parts = [*(member.facts for member in self.members), facts]
        return not (
            now > self.latest + self.wait
            or len(parts) > MAX_EVENTS
            or sum(len(part.media) for part in parts) > MAX_ATTACHMENTS
            or len({part.supplemental for part in parts} - {None}) > 1
            or len({bool(p.supplemental and p.supplemental.forwarded) for p in parts}) > 1
        )

    async def close_when_quiet(self, clock: Clock, opened: float) -> None:
        cutoff = opened + self.wait * MAX_WAITS
        while (left := min(self.latest + self.wait, cutoff) - clock.now()) > 0:
            await clock.sleep(left)
        self.closed.set()

    def leave(self) -> None:
        self.finished.set()

    async def follow(self, result: Result) -> Admission:
        """Wait for the leader's run, and fail if that does."""
        result.admission = Admission.handled("merged")
        result.merged_into = self.leader
        await self.finished.wait()
        result.retryable = self.leader.retryable
        if self.leader.error:
            raise InboundError(self.leader)
        return result.admission


class Bursts:
    """The bursts that are open."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.open: dict[Hashable, Burst] = {}

    def may_concern(self, early: Preflight, policy: Policy) -> bool:
        """False if a message can neither join a burst nor close one, as with most bots."""
        return bool(early.debounce or policy.debounce or self.open)

    def join(
        self, member: Received, prior: Prior, arrival: Place, result: Result, claims: list[str]
    ) -> Burst | None:
        """Lead a burst or follow one. A follower hands over its claim, and leaves its place."""
        facts, early, _ = member
        policy = result.policy
        if _is_refused(facts, policy, prior):  # G13: a burst holds up the room for a moment.
            return None
        if facts.message.first_word in policy.commands:
            self.close_before(arrival)
            return None
        # An adapter's zero turns the policy's wait off. Otherwise the longer wait holds.
        wait = 0 if early.debounce == 0 else max(early.debounce or 0, policy.debounce)
        if not wait or facts.sender.is_bot:
            return None

        album = None if policy.debounce else early.debounce_key
        window = history_key(facts, early.history.key)
        key = arrival.key, window, facts.sender.id, facts.admission, album
        now = self.clock.now()
        burst = self.open.get(key)
        if burst and not burst.closed.is_set() and burst.has_room_for(facts, now):
            insort(burst.members, member, key=lambda each: each.number)
            burst.latest = now
            burst.wait = max(burst.wait, wait)
            burst.claims += claims
            claims.clear()
            arrival.leave()
            return burst
        if burst:
            burst.closed.set()
        burst = self.open[key] = Burst(key, [member], result, claims, wait, now)
        return burst

    def close_before(self, arrival: Place) -> None:
        """A command or a choice waits for no burst, and a later message must not pass it."""
        for burst in self.open.values():
            if burst.key[0] == arrival.key:
                burst.closed.set()

    async def gather(self, burst: Burst) -> list[Received]:
        """For the leader: all the messages, once the sender has paused."""
        timer = asyncio.create_task(burst.close_when_quiet(self.clock, burst.latest))
        try:
            await burst.closed.wait()
        finally:
            timer.cancel()
            if self.open.get(burst.key) is burst:
                del self.open[burst.key]
        return burst.members


def _is_refused(facts: Facts, policy: Policy, prior: Prior) -> bool:
    """Would the sender be refused here, whatever they had said?"""
    facts = facts.copy_with(access=decide_access(facts, policy, prior))
    return any(gate(facts, policy) for gate in SENDER_GATES)


def merge(members: list[Received], result: Result) -> Received:
    """One message from several. A mention in any part addresses them all."""
    if len(members) == 1:
        return members[0]
    parts = [member.facts for member in members]
    messages = [part.message for part in parts]
    message = messages[0].replace(
        raw_body="\n".join(m.raw_body for m in messages if m.raw_body),
        body_for_agent="\n".join(m.text for m in messages if m.text),
        command_body="",  # Commands are never merged, so merging must not make one.
        body=None,
        mentioned=any(m.mentioned for m in messages),
        mentions_others=any(m.mentions_others for m in messages),
        implicit_mentions=tuple(kind for m in messages for kind in m.implicit_mentions),
        unread=tuple(what for m in messages for what in m.unread),
    )
    addressed = (p.access for p in parts if p.access.mentions and not p.access.mentions.should_skip)
    facts = parts[0].replace(
        message=message,
        reply=next((part.reply for part in parts if part.message.mentioned), parts[0].reply),
        media=tuple(item for part in parts for item in part.media),
        supplemental=next((part.supplemental for part in parts if part.supplemental), None),
        access=next(addressed, parts[0].access),
    )
    early = members[0].early.replace(
        media=partial(_load_media, members, result),
        quote_media=next(filter(None, (member.early.quote_media for member in members)), None),
        forwarded_media=next(filter(None, (each.early.forwarded_media for each in members)), None),
    )
    return Received(facts, early)


async def _load_media(members: list[Received], result: Result) -> list[Media]:
    media: list[Media] = []
    for facts, early, _ in members:
        if callable(early.media):
            media += await load_media(early.media, facts.media, result)
        else:
            media += facts.media
    return media
