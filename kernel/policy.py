"""Who may talk to the bot, as people write it down. `gates.py` puts it to work."""

from typing import Annotated, Literal, Self, cast, get_args

from pydantic import AfterValidator, Field

from kernel.access import GroupPolicy, ImplicitMention
from kernel.extras.overrides import Override, Overrides
from kernel.extras.settings import AnyCase, Commands, Senders, Settings, SortedSet
from kernel.facts import Conversation, Sender

Visibility = Literal["all", "allowlist", "allowlist_quote"]


class Policy(Settings):
    """Closed until opened. A sender is listed by id, or as `channel:id` for one platform only."""

    dm: Annotated[Literal["pairing", "allowlist", "open", "disabled"], AnyCase] = Field(
        "pairing", description="Who may send direct messages."
    )
    groups: Annotated[GroupPolicy, AnyCase] = Field("allowlist", description="Who may in groups.")
    allow_from: Senders = Field(SortedSet(), description="The allowed senders.")
    group_allow_from: Senders | None = Field(None, description="Replaces allow_from in groups.")
    group_allow_roles: SortedSet = Field(SortedSet(), description="Roles allowed in groups.")
    require_mention: bool = Field(True, description="In groups, answer only when addressed.")
    implicit_mentions: tuple[Annotated[ImplicitMention, AnyCase], ...] = Field(
        get_args(ImplicitMention), description="What counts as a mention besides the name."
    )
    conversations: Annotated[dict[str, Override], AfterValidator(Overrides)] = Field(
        Overrides(), description="Overrides by conversation id."
    )
    commands: Commands = Field(
        SortedSet({"/new", "/reset", "/status", "/stop"}), description="The control commands."
    )
    command_allow_from: Senders | None = Field(None, description="Replaces the lists for commands.")
    approvers: Senders | None = Field(
        None, description="Who may make others' choices; by default, command_allow_from."
    )
    allow_bots: bool = Field(False, description="Let other bots through, under the loop guard.")
    bot_loop_events: int = Field(20, ge=1, description="Events that one bot may send per window.")
    bot_loop_window: float = Field(60, gt=0, description="That window, in seconds.")
    bot_loop_rest: float = Field(60, gt=0, description="Seconds that it is then ignored for.")
    context_visibility: Annotated[Visibility, AnyCase] = Field(
        "allowlist_quote", description="Whose words may reach the agent as context."
    )
    history_limit: int = Field(50, ge=0, description="Pending messages kept per conversation.")
    history_media_limit: int = Field(4, ge=0, description="Local images kept per message.")
    debounce: float = Field(0, ge=0, le=60, description="Seconds to wait for more from a sender.")

    @property
    def choosers_for_others(self) -> SortedSet:
        """Only those who are named: to be allowed to talk is no right to approve for others."""
        named = self.command_allow_from if self.approvers is None else self.approvers
        return named or SortedSet()

    def in_conversation(self, channel: str, where: Conversation) -> Self:
        """This policy with the conversation's override applied, if it has one."""
        if not self.conversations or where.kind == "direct":
            return self
        override = cast(Overrides, self.conversations).find(channel, where)
        return self.copy_with(**override.changes(self.groups)) if override else self

    def allowlist(self, where: Conversation) -> SortedSet:
        """The list of senders that holds in this kind of conversation."""
        if where.kind == "direct" or self.group_allow_from is None:
            return self.allow_from
        return self.group_allow_from

    def allows(self, channel: str, where: Conversation, sender: Sender | None) -> bool:
        """Is this sender let in without pairing? It also decides whose words are context."""
        policy = self.in_conversation(channel, where)
        if (policy.dm if where.kind == "direct" else policy.groups) == "open":
            return True
        if sender is None:
            return False
        has_role = where.kind != "direct" and not policy.group_allow_roles.isdisjoint(sender.roles)
        return has_role or is_listed(channel, sender, policy.allowlist(where))


def is_listed(channel: str, sender: Sender, senders: SortedSet) -> bool:
    """Does a list name this sender, as `id`, `channel:id` or `Channel:id`?"""
    if not senders:
        return False
    id = sender.id
    return id in senders or f"{channel}:{id}" in senders or f"{channel.title()}:{id}" in senders
