"""Run a finished event again, on a fresh kernel that knows only what the first one knew."""

from __future__ import annotations

from dataclasses import dataclass

from channels_demo.toolkit.clock import SimClock
from kernel import Admission, Event, Facts, Inbound, NoDelivery, Policy, Result
from kernel.keys import sender_key, thread_key
from kernel.pairing import APPROVED
from kernel.rules import Prior
from kernel.sessions import JOINED_THREADS


@dataclass(frozen=True)
class Case:
    """All that the gates' verdict depends on."""

    facts: Facts
    policy: Policy
    prior: Prior


class _Recorded(NoDelivery):
    """Stands in for the adapter: it repeats what that one said, and sends nothing."""

    def __init__(self, result: Result, facts: Facts) -> None:
        self.channel, self.account = result.channel, result.account
        self.early, self.facts = result.preflight, facts

    def ingest(self, raw: object) -> Event:
        return Event(id=self.facts.message_id or "event")

    def preflight(self, event: Event) -> Admission | None:
        return self.early.admission if self.early else None

    def resolve(self, event: Event) -> Facts:
        return self.facts


async def rerun(result: Result, case: Case) -> Result:
    """What would have become of a result's event in this case. No agent of the user's runs."""
    facts, policy, clock = case.facts, case.policy.replace(debounce=0), SimClock()
    inbound = Inbound(lambda _: None, policy=policy, routing=result.routing, clock=clock)
    sender = sender_key(facts.channel, facts.account, facts.sender.id)
    where, now = facts.conversation, clock.now()
    if case.prior.approved:
        await inbound.store.put(APPROVED, sender, now)
    thread = thread_key(facts.channel, facts.account, where, where.thread_id)
    if case.prior.thread_joined and thread:
        await inbound.store.put(JOINED_THREADS, thread, now)
    if case.prior.bot_resting:
        hasty = policy.replace(bot_loop_events=1)
        for _ in range(2):
            inbound.loop_guard.is_resting(sender, now, hasty)
    return await inbound.run(_Recorded(result, facts), None)
