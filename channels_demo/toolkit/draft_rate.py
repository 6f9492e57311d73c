"""A platform's rate is shared by all the answers that stream at once, so their drafts take turns.

Only drafts are held back. A reply goes at once, and the drafts after it wait that much longer.
"""

from channels_demo.toolkit.caches import Recent
from kernel import DeliveryInfo

MAX_CHATS = 1000


class DraftRate:
    """The seconds that one call uses up: any call in a chat, and any edit in the whole account."""

    def __init__(self, per_chat: float = 0, per_account: float = 0) -> None:
        self.per_chat = per_chat
        self._chats: Recent[str, _Budget] = Recent(MAX_CHATS)
        self._account = _Budget(per_account)

    def allows(self, info: DeliveryInfo) -> bool:
        """May this draft be shown now? If not, it keeps its place in line by asking again."""
        now = info.clock.now()
        return all(budget.allows(info.key, now) for budget in self._budgets(info))

    def count(self, info: DeliveryInfo, calls: int = 1) -> None:
        """Note calls that are about to be made. Only the first can be an edit, of a draft."""
        now = info.clock.now()
        for budget in self._budgets(info):
            budget.spend(info.key, now, 1 if budget is self._account else calls)

    def _budgets(self, info: DeliveryInfo) -> list["_Budget"]:
        chat = self._chats.get(info.reply.target) or _Budget(self.per_chat)
        self._chats.put(info.reply.target, chat)
        return [chat, self._account] if info.preview_id else [chat]


class _Budget:
    """One call every `interval` seconds, and one more in advance."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self._spent_until = float("-inf")
        # When each draft last asked. The one that has waited longest comes first.
        self._waiting: dict[str, float] = {}

    def allows(self, draft: str, now: float) -> bool:
        self._waiting[draft] = now
        # A draft whose agent has paused, or has failed, must not hold up the others.
        self._waiting = {
            each: asked for each, asked in self._waiting.items() if now - asked <= 2 * self.interval
        }
        ahead = list(self._waiting).index(draft)
        return max(self._spent_until, now) + ahead * self.interval <= now + self.interval

    def spend(self, draft: str, now: float, calls: int) -> None:
        self._waiting.pop(draft, None)
        self._spent_until = max(self._spent_until, now) + calls * self.interval
