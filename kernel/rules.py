"""A policy at work: its rules in one conversation, and where a message stands under them.

Few things about a message matter to the gates, so there are few standings. Each is worked out once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

from kernel.access import (
    NO_ACCESS,
    Access,
    Authorizer,
    DmAccess,
    DmDecision,
    GroupAccess,
    ImplicitMention,
    decide_command,
    decide_mention,
)
from kernel.facts import Conversation, Facts, Sender
from kernel.model import SortedSet
from kernel.policy import Policy


class Prior(NamedTuple):
    """What the kernel remembered when an event arrived. With the facts, it settles the gates."""

    approved: bool = False
    thread_joined: bool = False
    bot_resting: bool = False


@dataclass(slots=True, eq=False)
class Standing:
    """All that the gates know of a message."""

    policy: Policy  # With the conversation's override applied.
    access: Access
    is_direct: bool
    is_self: bool
    is_bot: bool


class Rulebook:
    """Finds the rules for a conversation."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._overrides = tuple(policy.conversations)
        self._spellings = cache(partial(_spellings, self._overrides))
        self._rules: dict[tuple[str, str, str | None], Rules] = {}

    def rules(self, channel: str, where: Conversation) -> Rules:
        override = self._override(channel, where) if self._overrides else None
        key = channel, where.kind, override
        return self._rules.get(key) or self._rules.setdefault(key, Rules(self.policy, *key))

    def _override(self, channel: str, where: Conversation) -> str | None:
        keys = self._spellings(channel)
        ids = (where.native_channel_id, where.id, where.parent_id)
        return next((keys[id] for id in ids if id and id in keys), None)


class Rules:
    """The policy for one kind of conversation on one platform, with any override applied."""

    def __init__(self, policy: Policy, channel: str, kind: str, override: str | None) -> None:
        self.channel, self.is_direct = channel, kind == "direct"
        if override is not None and not self.is_direct:
            policy = policy.overridden(override)
        self.policy, self.commands = policy, policy.commands
        self.mode = policy.dm if self.is_direct else policy.groups
        self.allow_from = policy.allow_from
        if not self.is_direct and policy.group_allow_from is not None:
            self.allow_from = policy.group_allow_from
        self._listed = _ids(channel, self.allow_from)
        self._roles = SortedSet() if self.is_direct else policy.group_allow_roles
        self._operators = self._operators_among(self.allow_from)

    def allows(self, sender: Sender) -> bool:
        """Is this sender let in without pairing? It also decides whose words are context."""
        return (
            self.mode == "open"
            or sender.id in self._listed
            or not self._roles.isdisjoint(sender.roles)
        )

    def standing(self, facts: Facts, prior: Prior) -> Standing:
        """Complete the parts of `facts.access` that the adapter left out."""
        sender, message, operators = facts.sender, facts.message, self._operators
        given = None if facts.access is NO_ACCESS else facts.access
        if given and given.group and not self.is_direct:
            operators = self._operators_among(given.group.allow_from)
        return _standing(
            self,
            given,
            prior,
            self.allows(sender),
            sender.id in operators,
            sender.is_self,
            sender.is_bot,
            message.first_word in self.commands,
            message.mentioned,
            message.mentions_others,
            message.can_detect_mention,
            message.implicit_mentions,
        )

    def _operators_among(self, listed: SortedSet) -> frozenset[str]:
        if self.policy.command_allow_from is not None:
            return _ids(self.channel, self.policy.command_allow_from)
        return _ids(self.channel, self.policy.allow_from, listed)


@lru_cache(maxsize=4096)
def _standing(
    rules: Rules,
    given: Access | None,
    prior: Prior,
    is_allowed: bool,
    may_command: bool,
    is_self: bool,
    is_bot: bool,
    is_command: bool,
    names_bot: bool,
    names_others: bool,
    can_tell: bool,
    implicit: tuple[ImplicitMention, ...],
) -> Standing:
    policy, given = rules.policy, given or NO_ACCESS
    dm = group = None
    if rules.is_direct:
        dm = given.dm or DmAccess(
            decision=_dm_decision(policy, is_allowed, prior.approved), allow_from=rules.allow_from
        )
    else:
        group = given.group or GroupAccess(
            policy=policy.groups,
            route_allowed=policy.groups != "disabled",
            sender_allowed=is_allowed,
            allow_from=rules.allow_from,
            require_mention=policy.require_mention,
        )
    commands = given.commands or decide_command(
        [Authorizer(True, may_command)], has_control_command=is_command
    )
    if prior.thread_joined:
        implicit += ("bot_thread_participant",)
    mentions = given.mentions or decide_mention(
        was_mentioned=names_bot,
        has_any_mention=names_others,
        can_detect_mention=can_tell,
        # Two bots in one thread would otherwise answer each other for ever.
        implicit_kinds=() if is_bot else implicit,
        allowed_implicit_kinds=policy.implicit_mentions,
        is_group=group is not None,
        require_mention=group is not None and group.require_mention,
        has_control_command=commands.is_command,
        command_authorized=commands.authorized,
    )
    resting = given.bot_resting or prior.bot_resting
    access = Access(dm=dm, group=group, commands=commands, mentions=mentions, bot_resting=resting)
    return Standing(policy, access, rules.is_direct, is_self, is_bot)


def _dm_decision(policy: Policy, is_allowed: bool, approved: bool) -> DmDecision:
    if policy.dm == "pairing":
        return "allow" if is_allowed or approved else "pairing"
    return "allow" if is_allowed and policy.dm != "disabled" else "deny"


@lru_cache
def _ids(channel: str, *lists: SortedSet) -> frozenset[str]:
    """The senders that some lists name on one platform, by id alone or as `channel:id`."""
    ids = frozenset[str]().union(*lists)
    prefixes = (f"{channel}:", f"{channel.title()}:")
    return ids.union(id[len(prefixes[0]) :] for id in ids if id.startswith(prefixes))


def _spellings(keys: tuple[str, ...], channel: str) -> dict[str, str]:
    """The override for each id. An id that is all in one case also matches a key that is not."""
    ids = {key.strip(): key for key in keys}
    for key in keys:  # One that names the platform wins.
        platform, _, id = key.strip().partition(":")
        if id and platform.lower() == channel.lower():
            ids[id] = key
    loose = {fold(id): key for id, key in ids.items() for fold in (str.lower, str.upper)}
    return {**loose, **ids}
