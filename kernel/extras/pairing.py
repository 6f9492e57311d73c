"""Pairing: a stranger who writes gets a code, and the operator approves that code."""

import asyncio
import random

from pydantic import Field

from kernel.clock import Clock
from kernel.facts import Facts
from kernel.keys import join_key
from kernel.model import Model
from kernel.store import Store, Table

ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # No 0, O, 1 or I: people read these aloud.
CODE_LENGTH = 8
VALID_SECONDS = 60 * 60
MAX_PENDING = 1000  # Past that, the oldest request gives way.


class PairingRequest(Model):
    """A stranger who waits for approval."""

    code: str = Field(description="What the operator approves.")
    channel: str = Field(description="The platform's name.")
    account: str = Field(description="The bot account that they wrote to.")
    sender_id: str = Field(description="Their id.")
    sender_name: str | None = Field(None, description="The name that they chose.")
    expires_at: float = Field(description="Seconds since the epoch.")

    @property
    def key(self) -> str:
        return join_key(self.channel, self.account, self.sender_id)

    @property
    def notice(self) -> str:
        """What the stranger is told."""
        return (
            f"I don't know you yet. Your pairing code is {self.code}. "
            "Ask my owner to approve it within an hour."
        )


REQUESTS = Table("pairing_requests", PairingRequest)
APPROVED = Table("pairing_approved", float)


class Pairing:
    """Pending requests and approved senders."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.random: random.Random = random.SystemRandom()
        self._lock = asyncio.Lock()
        self._waiting: dict[str, PairingRequest] | None = None  # Oldest first. It is listed once.

    async def pending(self) -> list[PairingRequest]:
        """The requests that can still be approved, oldest first."""
        requests = []
        for _, request in await self.store.items(REQUESTS):
            if request.expires_at > self.clock.now():
                requests.append(request)
            else:
                await self.withdraw(request)
        return requests

    async def request(self, facts: Facts) -> PairingRequest | None:
        """A new request, or None if the sender has one already."""
        async with self._lock:
            known = await self.store.get(REQUESTS, _key(facts))
            if known and known.expires_at > self.clock.now():
                return None
            waiting = await self._make_room(_key(facts))
            request = PairingRequest(
                code="".join(self.random.choices(ALPHABET, k=CODE_LENGTH)),
                channel=facts.channel,
                account=facts.account,
                sender_id=facts.sender.id,
                sender_name=facts.sender.name,
                expires_at=self.clock.now() + VALID_SECONDS,
            )
            await self.store.put(REQUESTS, request.key, request)
            waiting[request.key] = request
            return request

    async def _make_room(self, key: str) -> dict[str, PairingRequest]:
        """Remove the expired requests and, if there are still too many, the oldest."""
        if self._waiting is None:
            self._waiting = {request.key: request for request in await self.pending()}
        waiting = self._waiting
        waiting.pop(key, None)
        while oldest := next(iter(waiting.values()), None):
            if oldest.expires_at > self.clock.now() and len(waiting) < MAX_PENDING:
                break
            await self.withdraw(oldest)
        return waiting

    async def approve(self, code: str) -> PairingRequest:
        """Let the holder of a code send direct messages from now on."""
        for request in await self.pending():
            if request.code == code.strip().upper():
                await self.store.put(APPROVED, request.key, self.clock.now())
                await self.withdraw(request)
                return request
        raise LookupError("no pending request has that code; a code is valid for an hour")

    async def withdraw(self, request: PairingRequest) -> None:
        if self._waiting:
            self._waiting.pop(request.key, None)
        await self.store.delete(REQUESTS, request.key)

    async def is_approved(self, facts: Facts) -> bool:
        return await self.store.get(APPROVED, _key(facts)) is not None


def _key(facts: Facts) -> str:
    return join_key(facts.channel, facts.account, facts.sender.id)
