"""Who may talk to the bot, and how that turns facts into the answers that the gates read."""

from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, TypeVar, get_args

from pydantic import AfterValidator, Field

from kernel.access import (
    Access,
    Authorizer,
    DmAccess,
    GroupAccess,
    GroupPolicy,
    ImplicitMention,
    decide_command,
    decide_mention,
)
from kernel.facts import Conversation, Facts, Sender
from kernel.model import AnyCase, Settings, SortedSet

T = TypeVar("T")
Visibility = Literal["all", "allowlist", "allowlist_quote"]


def _no_wildcard(senders: SortedSet) -> SortedSet:
    if "*" in senders:
        raise ValueError('ids match exactly; to admit everyone, set dm or groups to "open"')
    return senders


Senders = Annotated[SortedSet, AfterValidator(_no_wildcard)]
Commands = Annotated[SortedSet, AfterValidator(lambda names: SortedSet(map(str.lower, names)))]


class Override(Settings):
    """Group settings for one conversation. Each that is left out comes from the policy."""

    groups: Annotated[GroupPolicy, AnyCase] | None = Field(None, description="Who may talk here.")
    group_allow_from: Senders | None = Field(None, description="The senders allowed here.")
    group_allow_roles: SortedSet | None = Field(None, description="The roles allowed here.")
    require_mention: bool | None = Field(None, description="Whether a mention is needed here.")


class Prior(NamedTuple):
    """What the kernel remembered when an event arrived. With the facts, it settles the gates."""

    approved: bool = False
    thread_joined: bool = False
    bot_resting: bool = False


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
    conversations: dict[str, Override] = Field({}, description="Overrides by conversation id.")
    commands: Commands = Field(
        SortedSet({"/new", "/reset", "/status", "/stop"}), description="The control commands."
    )
    command_allow_from: Senders | None = Field(None, description="Replaces the lists for commands.")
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

    def dm_access(self, channel: str, sender: Sender, approved: bool = False) -> DmAccess:
        listed = _listed(channel, sender, self.allow_from)
        if self.dm == "open" or (self.dm != "disabled" and listed):
            return _dm(decision="allow", allow_from=self.allow_from)
        if self.dm == "pairing":
            return _dm(decision="allow" if approved else "pairing", allow_from=self.allow_from)
        return _dm(decision="deny", allow_from=self.allow_from)

    def group_access(self, channel: str, sender: Sender, where: Conversation) -> GroupAccess:
        here = self._override(channel, where)
        groups = here.groups or self.groups
        senders = _first(here.group_allow_from, _first(self.group_allow_from, self.allow_from))
        roles = _first(here.group_allow_roles, self.group_allow_roles)
        return _group(
            policy=groups,
            route_allowed=groups != "disabled",
            sender_allowed=groups == "open"
            or _listed(channel, sender, senders)
            or not roles.isdisjoint(sender.roles),
            allow_from=senders,
            require_mention=_first(here.require_mention, self.require_mention),
        )

    def is_off(self, channel: str, where: Conversation) -> bool:
        """Is the bot disabled in this group? No adapter's own access rules can undo that."""
        return (self._override(channel, where).groups or self.groups) == "disabled"

    def is_open(self, channel: str, where: Conversation) -> bool:
        """Would anybody at all be let into this conversation?"""
        if where.kind == "direct":
            return self.dm == "open"
        return (self._override(channel, where).groups or self.groups) == "open"

    def allows(self, channel: str, sender: Sender, where: Conversation) -> bool:
        """Would this sender be let into this conversation? Decides what context is visible."""
        if sender.is_self:
            return True
        if where.kind == "direct":
            return self.dm_access(channel, sender).decision == "allow"
        return self.group_access(channel, sender, where).sender_allowed

    def access(self, facts: Facts, prior: Prior) -> Access:
        """Complete the parts of `facts.access` that the adapter left out."""
        given, sender, message, channel = facts.access, facts.sender, facts.message, facts.channel
        dm = group = None
        if facts.conversation.kind == "direct":
            dm = given.dm or self.dm_access(channel, sender, prior.approved)
        else:
            group = given.group or self.group_access(channel, sender, facts.conversation)

        lists = [self.allow_from, group.allow_from] if group else [self.allow_from]
        if self.command_allow_from is not None:
            lists = [self.command_allow_from]
        commands = given.commands or _commands(
            tuple([Authorizer(True, _listed(channel, sender, ids)) for ids in lists if ids]),
            has_control_command=message.first_word in self.commands,
        )

        implicit = message.implicit_mentions
        if prior.thread_joined:
            implicit += ("bot_thread_participant",)
        mentions = given.mentions or _mentions(
            was_mentioned=message.mentioned,
            can_detect_mention=message.can_detect_mention,
            has_any_mention=message.mentions_others,
            # Two bots in one thread would otherwise answer each other for ever.
            implicit_kinds=() if sender.is_bot else implicit,
            allowed_implicit_kinds=self.implicit_mentions,
            is_group=group is not None,
            require_mention=group is not None and group.require_mention,
            has_control_command=commands.is_command,
            command_authorized=commands.authorized,
        )
        resting = given.bot_resting or prior.bot_resting
        return Access(dm=dm, group=group, commands=commands, mentions=mentions, bot_resting=resting)

    def _override(self, channel: str, where: Conversation) -> Override:
        if self.conversations:
            for id in filter(None, (where.native_channel_id, where.id, where.parent_id)):
                for name in (f"{channel}:{id}", id):
                    if name in self.conversations:
                        return self.conversations[name]
        return _NO_OVERRIDE


def _listed(channel: str, sender: Sender, ids: SortedSet) -> bool:
    return sender.id in ids or f"{channel}:{sender.id}" in ids


def _first(special: T | None, general: T) -> T:
    """An empty list and False are settings too, so `or` will not do."""
    return general if special is None else special


_NO_OVERRIDE = Override()

# These answers are frozen and have few distinct values, so events share them.
_dm = lru_cache(DmAccess)
_group = lru_cache(GroupAccess)
_commands = lru_cache(decide_command)
_mentions = lru_cache(decide_mention)
