"""Small changes to a policy. Each builds on the policy that it is given, so they add up."""

from collections.abc import Collection
from typing import Any, Literal

from kernel import Conversation, Policy
from kernel.extras.overrides import Override

SENDER_LISTS = ("allow_from", "group_allow_from", "command_allow_from", "approvers")


def override(policy: Policy, room: str, **settings: Any) -> Policy:
    """Change settings for one conversation, and keep the others that it has."""
    own = policy.conversations.get(room, Override()).replace(**settings)
    return policy.replace(conversations={**policy.conversations, room: own})


def allow(
    policy: Policy,
    sender: str,
    *,
    room: str | None = None,
    to: Literal["talk", "groups", "commands"] = "talk",
) -> Policy:
    """List a sender: in one room, in every group, for commands, or else wherever lists are read.

    Being listed permits commands too. Where it can, this keeps them to those who have them now.
    """
    if room is not None and _is_open(policy, room):  # A list would close it to everybody else.
        return policy
    if policy.command_allow_from is None and has_fixed_operators(policy):
        policy = _with_commands_for(policy, policy.allow_from)
    if room is not None:
        return override(policy, room, group_allow_from=[*_listed_in(policy, room), sender])
    if to == "groups":
        return policy.replace(group_allow_from=[*_listed_in(policy, None), sender])
    if to == "commands" and policy.command_allow_from is not None:
        return _with_commands_for(policy, [*policy.command_allow_from, sender])
    return policy.replace(allow_from=[*policy.allow_from, sender])


def unlist(policy: Policy, *senders: str, room: str | None = None) -> Policy:
    """Take senders off one room's list or, without a room, off every list."""
    gone = set(senders)
    if room is not None:
        return override(policy, room, group_allow_from=sorted(_listed_in(policy, room) - gone))
    for name in SENDER_LISTS:
        if gone & (listed := getattr(policy, name) or set()):
            policy = policy.replace(**{name: sorted(listed - gone)})
    for key, own in policy.conversations.items():
        if gone & (own.group_allow_from or set()):
            policy = unlist(policy, *senders, room=key)
    return policy


def spellings(channel: str, id: str) -> set[str]:
    """The ways in which a list can name a sender."""
    return {id, f"{channel}:{id}", f"{channel.title()}:{id}"}


def has_fixed_operators(policy: Policy) -> bool:
    """Can one list say who may use commands? Not if a group's own list permits somebody there."""
    if policy.command_allow_from is not None:
        return True
    in_rooms = (each.group_allow_from for each in policy.conversations.values())
    lists = [policy.group_allow_from, *in_rooms]
    return all(listed <= policy.allow_from for listed in lists if listed)


def _with_commands_for(policy: Policy, senders: Collection[str]) -> Policy:
    """By default that list also says who may choose for others, which must not change here."""
    if policy.choosers_for_others.symmetric_difference(senders):
        policy = policy.replace(approvers=policy.choosers_for_others)
    return policy.replace(command_allow_from=senders)


def _is_open(policy: Policy, room: str) -> bool:
    return policy.in_conversation("", Conversation(kind="group", id=room)).groups == "open"


def _listed_in(policy: Policy, room: str | None) -> frozenset[str]:
    own = policy.conversations.get(room or "", Override()).group_allow_from
    lists = own, policy.group_allow_from, policy.allow_from
    return next(listed for listed in lists if listed is not None)
