"""Which agent takes a message, and in which session."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kernel.extras.settings import AnyCase, Settings, SortedSet
from kernel.facts import ConversationKind, Facts, Route
from kernel.keys import join_key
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
        if not names.isdisjoint((peer.id, *where.ids)):
            return "conversation"
        return "parent" if where.parent_id in names else None


class Routing(Settings):
    """By default one agent, and a session per room, thread and person."""

    bindings: tuple[Binding, ...] = Field((), description="The best tier wins, then list order.")
    default_agent: Id = Field("main", description="Takes what no binding matches.")
    observers: tuple[Id, ...] = Field((), description="Agents that watch every admitted message.")
    dm_scope: Annotated[Literal["separate", "shared"], AnyCase] = Field(
        "separate", description="A DM session per person, or one for everybody."
    )
    links: dict[Id, SortedSet] = Field({}, description="A person's name and `channel:id` entries.")
    owner: str | None = Field(None, description="Who moves a shared session's last route.")
    thread_sessions: bool = Field(True, description="A group thread has its own session.")
    dm_thread_sessions: bool = Field(False, description="A thread in a DM has one too.")

    @model_validator(mode="after")
    def _links_are_clear(self) -> Self:
        """Each address must name one person, and the owner must be somebody."""
        addresses = [address for known in self.links.values() for address in known]
        for address, count in Counter(addresses).items():
            if ":" not in address or count > 1:
                raise ValueError(f"links: {address!r} must be `channel:id`, under one name only")
        if self.owner and ":" not in self.owner and self.owner not in self.links:
            raise ValueError(f"owner: {self.owner!r} must be `channel:id` or a name in links")
        return self

    @property
    def agent_ids(self) -> set[str]:
        """Every agent that this routing can choose."""
        bound = (name for b in self.bindings for name in (b.agent, *b.observers))
        return {self.default_agent, *self.observers, *bound}

    def person(self, address: str) -> str:
        """The name that a `channel:id` is linked to, or else that address itself."""
        return next((name for name, known in self.links.items() if address in known), address)

    def route(self, facts: Facts) -> Route:
        """The agent and session for a message."""
        matches = [(tier, each) for each in self.bindings if (tier := each.tier(facts))]
        if not matches:
            return self.route_to(self.default_agent, facts, "default", self.observers)
        tier, best = min(matches, key=lambda match: TIERS.index(match[0]))
        return self.route_to(best.agent, facts, tier, self.observers + best.observers)

    def route_to(
        self, agent: str, facts: Facts, tier: str, observers: tuple[str, ...] = ()
    ) -> Route:
        """G7: the session that an agent has for a message. Only the user can make two share one."""
        where = facts.conversation
        peer = where.route_peer or where
        is_direct = peer.kind == "direct"
        key = join_key("agent", agent, facts.channel, facts.account, peer.kind, peer.id)
        main = None
        if is_direct:
            address = f"{facts.channel}:{facts.sender.id}"
            if self.dm_scope == "shared":
                key = main = join_key("agent", agent, "main")
            elif (person := self.person(address)) != address:
                key = main = join_key("agent", agent, "linked", person)
            elif peer.id != facts.sender.id:
                # A "direct" room can hold more than two people, and one person can have several.
                key += ":" + join_key("with", facts.sender.id)

        # A message that opens a thread already belongs to that thread's session.
        parent = None
        if thread := where.thread_id or facts.reply.message_thread_id:
            split = self.dm_thread_sessions if is_direct else self.thread_sessions
            if split or (where.is_topic and is_direct and not main):
                parent = key
                key += ":" + join_key("thread", thread)
        return Route(
            agent_id=agent,
            route_session_key=key,
            parent_session_key=parent,
            main_session_key=main,
            matched_by=tier,
            observers=tuple(name for name in dict.fromkeys(observers) if name != agent),
        )
