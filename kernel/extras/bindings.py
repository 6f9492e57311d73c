"""Bindings: which of several agents takes a message."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from kernel.extras.settings import AnyCase, Settings, SortedSet
from kernel.facts import ConversationKind, Facts
from kernel.model import Id

TIERS = ("conversation", "parent", "kind", "roles", "space", "account", "channel")


class Binding(Settings):
    """Gives an agent the messages that match everything the binding names."""

    agent: Id = Field(description="The agent to use.")
    channel: Id = Field(description="The platform's name.")
    account: str | None = Field(None, description="One bot account.")
    kind: Annotated[ConversationKind, AnyCase] | None = Field(
        None, description="One kind of conversation; group and channel match each other."
    )
    conversation: str | None = Field(None, description="One conversation of that kind.")
    space: str | None = Field(None, description="One workspace or server.")
    roles: SortedSet = Field(SortedSet(), description="The sender has any of these roles.")
    observers: tuple[Id, ...] = Field((), description="Further agents that watch in silence.")

    @model_validator(mode="after")
    def _conversation_needs_kind(self) -> Self:
        if self.conversation and not self.kind:
            raise ValueError('a conversation needs its kind too, such as kind = "channel"')
        return self

    def tier(self, facts: Facts) -> str | None:
        """How closely this binding matches, as one of TIERS, or None if it does not."""
        where = facts.conversation
        peer = where.route_peer or where
        if (
            self.channel.lower() != facts.channel.lower()
            or self.account not in (None, facts.account)
            or self.space not in (None, where.space_id)
            or (self.kind and (self.kind == "direct") != (peer.kind == "direct"))
            or (self.roles and self.roles.isdisjoint(facts.sender.roles))
        ):
            return None
        if self.conversation is None:
            return next(tier for tier in TIERS[2:] if getattr(self, tier))
        names = {self.conversation, self.conversation.lower(), self.conversation.upper()}
        if not names.isdisjoint((peer.id, where.id, where.native_channel_id)):
            return "conversation"
        return "parent" if where.parent_id in names else None


def check_links(links: dict[str, SortedSet], owner: str | None) -> None:
    """Each address must name one person, and the owner must be somebody."""
    seen = set()
    for address in (address for addresses in links.values() for address in addresses):
        if ":" not in address or address in seen:
            raise ValueError(f"links: {address!r} must be `channel:id`, under one name only")
        seen.add(address)
    if owner and ":" not in owner and owner not in links:
        raise ValueError(f"owner: {owner!r} must be `channel:id` or a name in links")
