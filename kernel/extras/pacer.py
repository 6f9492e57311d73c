"""For adapters: send a reply's parts in order, through rate limits, without ever doubling one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from kernel.clock import Clock
from kernel.delivery.contract import Delivered, DeliveryInfo, PartialDeliveryError
from kernel.errors import NotDispatchedError, RateLimitedError

T = TypeVar("T")

MAX_ATTEMPTS = 5
MIN_WAIT = 0.1
MAX_WAIT_SECONDS = 15 * 60  # For one call, in all.
DEFAULT_KEY_SECONDS = 120  # How long a platform is trusted to remember a key, unless it says.


def may_repeat(idempotent: bool | float, age: float) -> bool:
    """Would the platform still ignore a repeat of a call that was made `age` seconds ago?"""
    return max(age, 0) < (DEFAULT_KEY_SECONDS if idempotent is True else idempotent)


@dataclass(slots=True)
class Part:
    """One native message of a reply."""

    content: str
    send: Callable[[], Awaitable[str | None]]  # Makes the call and returns the message's id.
    idempotent: bool | float = False  # For how many seconds the platform ignores a repeat.


class Pacer:
    """One cool-down per conversation, shared by its sends and edits."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def wait_left(self, target: str, clock: Clock) -> float:
        """Seconds until the platform takes calls for this conversation again."""
        return max(self._until[target] - clock.now(), 0) if target in self._until else 0

    def cool_down(self, target: str, seconds: float, clock: Clock) -> None:
        now = clock.now()
        self._until = {key: until for key, until in self._until.items() if until > now}
        self._until[target] = max(now + seconds, self._until.get(target, now))

    async def attempt(
        self,
        send: Callable[[], Awaitable[T]],
        info: DeliveryInfo,
        *,
        idempotent: bool | float = False,
    ) -> T:
        """Make one call. It is repeated only if it surely failed, or if repeating is harmless."""
        doubts: list[Exception] = []  # Of the attempts that may have arrived.
        waited = 0.0
        first_try = 0.0  # When the first of those was made.
        earlier = info.may_have_sent = bool(info.may_have_sent)
        while True:
            while wait := self.wait_left(info.reply.target, info.clock):
                waited += max(wait, 1)
                if waited > MAX_WAIT_SECONDS:
                    raise doubts[-1] if doubts else RateLimitedError(wait)
                await info.clock.sleep(wait)
            if not doubts:
                first_try = info.clock.now()
            elif not may_repeat(idempotent, info.clock.now() - first_try):
                raise doubts[-1]
            try:
                info.may_have_sent = True
                return await send()
            except RateLimitedError as error:  # The platform asked for this wait: it is no attempt.
                info.may_have_sent = earlier or bool(doubts)
                self.cool_down(info.reply.target, max(error.retry_after, MIN_WAIT), info.clock)
            except NotDispatchedError as error:
                raise (doubts[-1] if doubts else error) from error.__cause__
            except Exception as error:
                doubts.append(error)
                if not idempotent or len(doubts) == MAX_ATTEMPTS:
                    raise
                await info.clock.sleep(2 ** (len(doubts) - 1))

    async def send(self, parts: Sequence[Part], info: DeliveryInfo) -> Delivered:
        """Send every part. A failure after the first says which are visible."""
        ids: list[str] = []
        shown: list[str] = []
        sent = 0
        failure = None
        try:
            for part in parts:
                info.has_parts_left = True
                send = partial(_send_part, part, sent, len(parts), info)
                if id := await self.attempt(send, info, idempotent=part.idempotent):
                    ids.append(str(id))
                if part.content:
                    shown.append(part.content)
                sent += 1
        except Exception as error:
            if not sent:
                raise
            failure = error
        delivered = Delivered(
            content="\n".join(shown),
            message_ids=tuple(ids),
            receipt={"to": info.reply.target, "parts": len(parts), "sent": sent},
            thread_id=info.reply.message_thread_id,
            reply_to_id=info.reply.reply_to_id,
            visible_reply_sent=sent > 0,
        )
        if failure:
            raise PartialDeliveryError(failure, delivered) from failure
        return delivered


async def _send_part(part: Part, number: int, of: int, info: DeliveryInfo) -> str | None:
    """One try at a part, through the outbox if there is one."""
    info.has_parts_left = number + 1 < of
    try:
        return await (info.send_part(part, number, of, info) if info.send_part else part.send())
    except NotDispatchedError:
        info.has_parts_left = True
        raise
