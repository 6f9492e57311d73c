"""Who may talk to the bot, and how that turns facts into the answers that the gates read."""

from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, TypeVar, get_args

from pydantic import AfterValidator, Field

from kernel.access import (
    Access,
    Authorizer,
    CommandAccess,
    DmAccess,
    DmDecision,
    GroupAccess,
    GroupPolicy,
    ImplicitMention,
    MentionDecision,
    decide_command,
    decide_mention,
)
from kernel.facts import Conversation, Facts, Sender
from kernel.model import AnyCase, Settings, SortedSet

T = TypeVar("T")
Visibility = Literal["all", "allowlist", "allowlist_quote"]


def _exact(senders: SortedSet) -> SortedSet:
    if "*" in senders:
        raise ValueError('ids match exactly; to admit everyone, set dm or groups to "open"')
    if any(", " in sender for sender in senders):
        raise ValueError('give each id its own quotes, as in ["U1", "U2"]')
    return senders


def _prefixed(commands: SortedSet) -> SortedSet:
    for name in commands:
        if name[:1].isalnum():  # It would never match, and the real command would go ungated.
            raise ValueError(f'write a command as people type it, such as "/{name}"')
    return SortedSet(map(str.lower, commands))


Senders = Annotated[SortedSet, AfterValidator(_exact)]
Commands = Annotated[SortedSet, AfterValidator(_prefixed)]


class Override(Settings):
    """Group settings for one conversation. Each that is left out comes from the policy."""

    groups: Annotated[GroupPolicy, AnyCase] | None = Field(None, description="Who may talk here.")
    group_allow_from: Senders | None = Field(None, description="The senders allowed here.")
    group_allow_roles: SortedSet | None = Field(None, description="The roles allowed here.")
    require_mention: bool | None = Field(None, description="Whether a mention is needed here.")

    def mode(self, elsewhere: GroupPolicy) -> GroupPolicy:
        """A room with a list of its own is closed to others, even where other rooms are open."""
        has_list = self.group_allow_from is not None or self.group_allow_roles is not None
        return self.groups or ("allowlist" if has_list and elsewhere == "open" else elsewhere)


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
        if self.dm == "open" or (
            self.dm != "disabled" and _listed(channel, sender, self.allow_from)
        ):
            return _dm("allow", self.allow_from)
        if self.dm == "pairing":
            return _dm("allow" if approved else "pairing", self.allow_from)
        return _dm("deny", self.allow_from)

    def group_access(self, channel: str, sender: Sender, where: Conversation) -> GroupAccess:
        groups, roles, mention = self.groups, self.group_allow_roles, self.require_mention
        senders = self.allow_from if self.group_allow_from is None else self.group_allow_from
        if here := self._override(channel, where):
            groups = here.mode(groups)
            senders = _first(here.group_allow_from, senders)
            roles = _first(here.group_allow_roles, roles)
            mention = _first(here.require_mention, mention)
        allowed = (
            groups == "open"
            or _listed(channel, sender, senders)
            or not roles.isdisjoint(sender.roles)
        )
        return _group(groups, allowed, senders, mention)

    def is_off(self, channel: str, where: Conversation) -> bool:
        """Is the bot disabled in this group? No adapter's own access rules can undo that."""
        return self._groups(channel, where) == "disabled"

    def is_open(self, channel: str, where: Conversation) -> bool:
        """Would anybody at all be let into this conversation?"""
        if where.kind == "direct":
            return self.dm == "open"
        return self._groups(channel, where) == "open"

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

        operators = self.command_allow_from
        if operators is None:
            may_command = _listed(channel, sender, self.allow_from)
            may_command |= group is not None and _listed(channel, sender, group.allow_from)
        else:
            may_command = _listed(channel, sender, operators)
        implicit = message.implicit_mentions
        if prior.thread_joined:
            implicit += ("bot_thread_participant",)
        return _access(
            dm,
            group,
            given.commands or _commands(may_command, message.first_word in self.commands),
            given.mentions,
            (message.mentioned, message.mentions_others, message.can_detect_mention),
            # Two bots in one thread would otherwise answer each other for ever.
            () if sender.is_bot else implicit,
            self.implicit_mentions,
            given.bot_resting or prior.bot_resting,
        )

    def _groups(self, channel: str, where: Conversation) -> GroupPolicy:
        here = self._override(channel, where)
        return here.mode(self.groups) if here else self.groups

    def _override(self, channel: str, where: Conversation) -> Override | None:
        if self.conversations:
            keys = _spellings(tuple(self.conversations), channel)
            for id in (where.native_channel_id, where.id, where.parent_id):
                if id and id in keys:
                    return self.conversations[keys[id]]
        return None


@lru_cache
def _spellings(keys: tuple[str, ...], channel: str) -> dict[str, str]:
    """The override for each id. An id that is all in one case also matches a key that is not."""
    ids = {key.strip(): key for key in keys}
    for key in keys:  # One that names the platform wins.
        platform, _, id = key.strip().partition(":")
        if id and platform.lower() == channel.lower():
            ids[id] = key
    loose = {fold(id): key for id, key in ids.items() for fold in (str.lower, str.upper)}
    return {**loose, **ids}


def _listed(channel: str, sender: Sender, ids: SortedSet) -> bool:
    if not ids or sender.id in ids:
        return bool(ids)
    return f"{channel}:{sender.id}" in ids or f"{channel.title()}:{sender.id}" in ids


def _first(special: T | None, general: T) -> T:
    """An empty list and False are settings too, so `or` will not do."""
    return general if special is None else special


# These answers are frozen and have few distinct values, so events share them.


@lru_cache
def _dm(decision: DmDecision, allow_from: SortedSet) -> DmAccess:
    return DmAccess(decision=decision, allow_from=allow_from)


@lru_cache
def _group(policy: GroupPolicy, allowed: bool, senders: SortedSet, mention: bool) -> GroupAccess:
    return GroupAccess(
        policy=policy,
        route_allowed=policy != "disabled",
        sender_allowed=allowed,
        allow_from=senders,
        require_mention=mention,
    )


@lru_cache
def _commands(allowed: bool, is_command: bool) -> CommandAccess:
    return decide_command([Authorizer(True, allowed)], has_control_command=is_command)


@lru_cache(maxsize=1024)
def _access(
    dm: DmAccess | None,
    group: GroupAccess | None,
    commands: CommandAccess,
    mentions: MentionDecision | None,
    naming: tuple[bool, bool, bool],
    implicit: tuple[ImplicitMention, ...],
    implicit_allowed: tuple[ImplicitMention, ...],
    resting: bool,
) -> Access:
    names_bot, names_others, can_tell = naming
    mentions = mentions or decide_mention(
        was_mentioned=names_bot,
        has_any_mention=names_others,
        can_detect_mention=can_tell,
        implicit_kinds=implicit,
        allowed_implicit_kinds=implicit_allowed,
        is_group=group is not None,
        require_mention=group is not None and group.require_mention,
        has_control_command=commands.is_command,
        command_authorized=commands.authorized,
    )
    return Access(dm=dm, group=group, commands=commands, mentions=mentions, bot_resting=resting)
