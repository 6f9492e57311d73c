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
MAX_WAIT_SECONDS = 15 * 60


@dataclass(slots=True)
class Part:
    """One native message of a reply."""

    content: str
    send: Callable[[], Awaitable[str | None]]  # Makes the call and returns the message's id.
    idempotent: bool = False  # The platform ignores a repeat, so one is safe after a timeout.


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
        self, send: Callable[[], Awaitable[T]], info: DeliveryInfo, *, idempotent: bool = False
    ) -> T:
        """Make one call. It is repeated only if it surely failed, or if repeating is harmless."""
        doubt: Exception | None = None  # An attempt that may have arrived.
        failure: Exception
        earlier = info.may_have_sent = bool(info.may_have_sent)
        for attempt in range(MAX_ATTEMPTS):
            if doubt or self._until:
                await self._rest(info, attempt, doubt)
            try:
                info.may_have_sent = True
                return await send()
            except RateLimitedError as error:
                info.may_have_sent = earlier or doubt is not None
                self.cool_down(info.reply.target, error.retry_after, info.clock)
                failure = error
            except NotDispatchedError as error:
                failure = error
                break
            except Exception as error:
                if not idempotent:
                    raise
                failure = doubt = error
        raise doubt or failure

    async def _rest(self, info: DeliveryInfo, attempt: int, doubt: Exception | None) -> None:
        """Wait out the conversation's cool-down or, with none, back off after a failure."""
        target, clock = info.reply.target, info.clock
        if doubt and not self.wait_left(target, clock):
            await clock.sleep(2 ** (attempt - 1))
        while 0 < (wait := self.wait_left(target, clock)) <= MAX_WAIT_SECONDS:
            await clock.sleep(wait)
        if wait:
            raise doubt or RateLimitedError(wait)

    async def send(self, parts: Sequence[Part], info: DeliveryInfo) -> Delivered:
        """Send every part. A failure after the first says which are visible."""
        ids: list[str] = []
        shown: list[str] = []
        sent, reply, failure = 0, info.reply, None
        try:
            for part in parts:
                send = part.send
                if info.send_part:
                    send = partial(info.send_part, part, sent, len(parts), info)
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
            receipt={"to": reply.target, "parts": len(parts), "sent": sent},
            thread_id=reply.message_thread_id,
            reply_to_id=reply.reply_to_id,
            visible_reply_sent=sent > 0,
        )
        if failure:
            raise PartialDeliveryError(failure, delivered) from failure
        return delivered
