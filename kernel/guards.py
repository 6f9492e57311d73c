"""Two defences against answering too often: dedupe, and the bot loop guard."""

from collections import OrderedDict
from collections.abc import Sequence

from kernel.policy import Policy
from kernel.store import Store, Table

DEDUPE_SECONDS = 24 * 60 * 60  # Some platforms redeliver for more than seven hours.
MAX_UNSAVED = 1000
SEEN = Table("seen", float, capacity=100_000, keep_days=1)


class Dedupe:
    """Claims live in the process and only finished events in the store, so a crash frees them."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._claimed: set[str] = set()
        self._unsaved: dict[str, float] = {}  # Finished events that the store failed to take.

    async def claim(self, key: str, now: float) -> bool:
        """True for exactly one of any number of deliveries."""
        if key in self._claimed:
            return False
        self._claimed.add(key)  # Before the first await, which is what makes it atomic.
        try:
            seen = self._unsaved.get(key) or await self.store.get(SEEN, key)
        except BaseException:
            self._claimed.remove(key)
            raise
        if seen is None or now - seen >= DEDUPE_SECONDS:
            return True
        self._claimed.remove(key)
        return False

    async def keep(self, keys: Sequence[str], now: float) -> None:
        """These events are done with, and stay so even if the store fails."""
        try:
            for key in keys:  # In one commit, or a burst could be left half done with.
                await self.store.put(SEEN, key, now, key is keys[-1])
        except BaseException:
            newest = list(self._unsaved.items())[-MAX_UNSAVED:]
            self._unsaved = dict(newest) | dict.fromkeys(keys, now)
            raise
        finally:
            self._claimed.difference_update(keys)

    def release(self, keys: Sequence[str]) -> None:
        """Let a redelivery try again."""
        for key in keys:
            self._claimed.discard(key)
            self._unsaved.pop(key, None)


class LoopGuard:
    """Counts each other bot's recent events, and makes one that sends too many take a rest."""

    CAPACITY = 10_000

    def __init__(self) -> None:
        self._bots: OrderedDict[str, tuple[list[float], float]] = OrderedDict()

    def is_resting(self, key: str, now: float, policy: Policy) -> bool:
        """Count one event, and say whether it is one too many."""
        times, rest_until = self._bots.pop(key, ([], now))
        if now >= rest_until or times:
            times = [time for time in times if now - time < policy.bot_loop_window] + [now]
            if len(times) > policy.bot_loop_events:
                times, rest_until = [], now + policy.bot_loop_rest
        self._bots[key] = times, rest_until
        if len(self._bots) > self.CAPACITY:
            self._bots.popitem(last=False)
        return not times
