"""Debounce: several quick messages from one sender become one turn, led by the first."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernel.admission import Admission
from kernel.clock import Clock
from kernel.errors import InboundError
from kernel.facts import Facts
from kernel.limits import MAX_ATTACHMENTS

if TYPE_CHECKING:
    from kernel.run import Run

MAX_WINDOWS = 10  # Someone who never pauses is still answered.
MAX_EVENTS = 100


class Burst:
    """The runs that will share a turn."""

    def __init__(self, leader: Run, wait: float) -> None:
        self.leader, self.wait = leader, wait
        self.parts = {leader: leader.facts}
        self.latest = leader.now
        self.closed = asyncio.Event()
        self.finished = asyncio.Event()

    def accept(self, run: Run, wait: float) -> bool:
        """Add a run, unless it comes too late or something of it would be lost."""
        parts = [*self.parts.values(), run.facts]
        if (
            run.now > self.latest + self.wait
            or len(parts) > MAX_EVENTS
            or sum(len(part.media) for part in parts) > MAX_ATTACHMENTS
            or len({part.supplemental for part in parts} - {None}) > 1
            or len({bool(p.supplemental and p.supplemental.forwarded) for p in parts}) > 1
        ):
            self.closed.set()
        if self.closed.is_set():
            return False
        self.parts = dict(sorted(zip([*self.parts, run], parts, strict=True), key=_arrival))
        self.latest, self.wait = max(self.latest, run.now), max(self.wait, wait)
        return True

    async def close_when_quiet(self, clock: Clock) -> None:
        cutoff = self.leader.now + self.wait * MAX_WINDOWS
        while (left := min(self.latest + self.wait, cutoff) - clock.now()) > 0:
            await clock.sleep(left)
        self.closed.set()


async def debounce(run: Run) -> Admission | None:
    """Lead a burst, join one, or do neither. Only a run that joins one gets a verdict."""
    facts, policy, bursts = run.facts, run.result.policy, run.inbound.bursts
    wait = policy.debounce
    if run.early.debounce is not None:
        wait = run.early.debounce and max(run.early.debounce, wait)
    if facts.message.first_word in policy.commands:
        for burst in bursts.values():
            if burst.leader.lane == run.lane:  # The command is behind them, and must not wait.
                burst.closed.set()
        return None
    if not wait or facts.sender.is_bot or facts.sender.is_self:
        return None

    batch = None if policy.debounce else run.early.debounce_key
    key = (run.lane, run.history_key(), facts.sender.id, run.intent, batch)
    if key in bursts and bursts[key].accept(run, wait):
        return await _follow(run, bursts[key])

    burst = run.burst = bursts[key] = Burst(run, wait)
    timer = asyncio.create_task(burst.close_when_quiet(run.inbound.clock))
    try:
        await burst.closed.wait()
    finally:
        timer.cancel()
        if bursts.get(key) is burst:
            del bursts[key]
    if len(burst.parts) > 1:
        run.facts = run.result.given = merge(list(burst.parts.values()))
    return None


async def _follow(run: Run, burst: Burst) -> Admission:
    """Hand the message and its claim to the leader, and share the leader's fate."""
    result, leader = run.result, burst.leader.result
    result.admission, result.merged_into = Admission.handled("merged"), leader
    burst.leader.claims += run.claims
    run.claims = ()
    if run.arrival:
        run.arrival.leave()
    await burst.finished.wait()
    result.retryable = leader.retryable
    if leader.error:
        raise InboundError(leader)
    return result.admission


def _arrival(part: tuple[Run, Facts]) -> int:
    return part[0].number


def merge(parts: Sequence[Facts]) -> Facts:
    """One message from several. A mention in any part addresses them all."""
    messages = [part.message for part in parts]
    message = messages[0].replace(
        raw_body="\n".join(m.raw_body for m in messages if m.raw_body),
        body_for_agent="\n".join(m.text for m in messages if m.text),
        command_body="",  # Commands are never merged, so merging must not make one.
        body=None,
        mentioned=any(m.mentioned for m in messages),
        mentions_others=any(m.mentions_others for m in messages),
        implicit_mentions=tuple(kind for m in messages for kind in m.implicit_mentions),
    )
    decided = [part.access for part in parts if part.access.mentions]
    return parts[0].replace(
        message=message,
        reply=next((part.reply for part in parts if part.message.mentioned), parts[0].reply),
        media=tuple(item for part in parts for item in part.media),
        supplemental=next((part.supplemental for part in parts if part.supplemental), None),
        access=next(
            (a for a in decided if a.mentions and not a.mentions.should_skip), parts[0].access
        ),
    )
