"""The loop guard: a bot that addresses ours too often is ignored for a while."""

from collections import OrderedDict

from kernel.clock import Clock
from kernel.facts import Facts
from kernel.gates import Prior, decide_access
from kernel.keys import join_key
from kernel.policy import Policy
from kernel.store import put_newest

MAX_BOTS = 10_000


class LoopGuard:
    """Remembers, for each bot, the times of its recent messages and when its rest ends."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._bots: OrderedDict[str, tuple[list[float], float]] = OrderedDict()

    def count(self, facts: Facts, policy: Policy, prior: Prior) -> Prior:
        """Count a bot's message if it would be answered. `prior` learns if it is one too many."""
        if not (facts.sender.is_bot and policy.allow_bots) or facts.sender.is_self:
            return prior
        mentions = decide_access(facts, policy, prior).mentions
        if mentions and mentions.should_skip:
            return prior
        key = join_key(facts.channel, facts.account, facts.sender.id)
        now = self.clock.now()
        times, rest_until = self._bots.get(key, ([], now))
        if now >= rest_until:
            times = [time for time in times if now - time < policy.bot_loop_window] + [now]
            if len(times) > policy.bot_loop_events:
                times = []
                rest_until = now + policy.bot_loop_rest
        put_newest(self._bots, key, (times, rest_until), MAX_BOTS)
        return prior._replace(bot_resting=now < rest_until)
