"""Who is let in. Everything here is pure, so the same question can be asked again later.

`decide_access` works out the answers from the facts and the policy. The gates then read them in a
fixed order, and the first gate that objects ends the run, with a verdict and not an error (G1).
"""

from functools import lru_cache
from typing import NamedTuple

from kernel.access import (
    Access,
    Authorizer,
    CommandAccess,
    DmAccess,
    GroupAccess,
    ImplicitMention,
    decide_command,
    decide_mention,
)
from kernel.admission import Admission
from kernel.facts import Facts
from kernel.policy import Policy, is_listed

# Most messages get one of a few answers, so those are made once.
_decide_command = lru_cache(decide_command)
_decide_mention = lru_cache(decide_mention)
_make_group_access = lru_cache(GroupAccess)


class Prior(NamedTuple):
    """What the kernel remembered when an event arrived. With the facts, it settles the gates."""

    approved: bool = False  # The sender's pairing code was approved.
    thread_joined: bool = False  # The bot takes part in the message's thread.
    affects_only_sender: bool = False  # Its command touches nobody else's turn or session.
    bot_resting: bool = False  # The sender is a bot that the loop guard has paused.


def decide_access(facts: Facts, policy: Policy, prior: Prior) -> Access:
    """Complete the parts of `facts.access` that the adapter left out."""
    given = facts.access
    message = facts.message
    dm = group = None
    if facts.conversation.kind == "direct":
        dm = given.dm or _dm_access(facts, policy, prior)
    else:
        group = _group_access(facts, policy)
    commands = given.commands or _command_access(facts, policy, prior, group)

    mentions = given.mentions or _decide_mention(
        was_mentioned=message.mentioned,
        has_any_mention=message.mentions_others,
        can_detect_mention=message.can_detect_mention,
        implicit_kinds=implicit_mentions(facts, prior),
        allowed_implicit_kinds=policy.implicit_mentions,
        is_group=group is not None,
        require_mention=group is not None and group.require_mention,
        has_control_command=commands.is_command,
        command_authorized=commands.authorized,
    )
    resting = given.bot_resting or prior.bot_resting
    return Access(dm=dm, group=group, commands=commands, mentions=mentions, bot_resting=resting)


def implicit_mentions(facts: Facts, prior: Prior) -> tuple[ImplicitMention, ...]:
    """The ways in which a message addresses the bot without naming it."""
    if facts.sender.is_bot:  # Two bots in one thread would answer each other for ever.
        return ()
    kinds = facts.message.implicit_mentions
    if prior.thread_joined:
        kinds += ("bot_thread_participant",)
    is_in_thread = facts.conversation.thread_id and not facts.conversation.is_topic
    if is_in_thread and facts.message.is_for_others:  # People talk to each other there too.
        return tuple(kind for kind in kinds if kind in ("quoted_bot", "native"))
    return kinds


def _dm_access(facts: Facts, policy: Policy, prior: Prior) -> DmAccess:
    is_allowed = policy.allows(facts.channel, facts.conversation, facts.sender)
    is_paired = policy.dm == "pairing" and prior.approved
    if policy.dm != "disabled" and (is_allowed or is_paired):
        return DmAccess(decision="allow", allow_from=policy.allow_from)
    may_pair = policy.dm == "pairing"
    return DmAccess(decision="pairing" if may_pair else "deny", allow_from=policy.allow_from)


def _group_access(facts: Facts, policy: Policy) -> GroupAccess:
    here = policy.in_conversation(facts.channel, facts.conversation)
    group = facts.access.group or _make_group_access(
        policy=here.groups,
        sender_allowed=policy.allows(facts.channel, facts.conversation, facts.sender),
        allow_from=here.allowlist(facts.conversation),
        require_mention=here.require_mention,
    )
    # No adapter's own rules can turn the bot on where the policy has turned it off.
    return group.replace(route_allowed=False) if here.groups == "disabled" else group


def _command_access(
    facts: Facts, policy: Policy, prior: Prior, group: GroupAccess | None
) -> CommandAccess:
    if policy.command_allow_from is not None:
        is_operator = is_listed(facts.channel, facts.sender, policy.command_allow_from)
    else:
        is_operator = is_listed(facts.channel, facts.sender, policy.allow_from)
        is_operator |= group is not None and is_listed(
            facts.channel, facts.sender, group.allow_from
        )
    return _decide_command(
        (Authorizer(True, is_operator or prior.affects_only_sender),),
        has_control_command=facts.message.first_word in policy.commands,
    )


def self_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Never answer our own messages."""
    return Admission.drop("self") if facts.sender.is_self else None


def bot_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Ignore other bots unless they are allowed, and then stop a runaway exchange."""
    if facts.sender.is_bot and not policy.allow_bots:
        return Admission.drop("bot")
    return Admission.drop("bot_loop") if facts.access.bot_resting else None


def dm_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Let only allowed or paired people write to the bot directly."""
    dm = facts.access.dm
    if dm and policy.dm == "disabled":
        return Admission.drop("dm_disabled")
    if dm and dm.decision != "allow":
        return Admission.drop("pairing_required" if dm.decision == "pairing" else "dm_not_allowed")
    return None


def group_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Listen only in groups where the bot is on, and only to allowed senders."""
    group = facts.access.group
    if group and not group.route_allowed:
        return Admission.drop("group_disabled")
    if group and not group.sender_allowed:
        is_visible = policy.context_visibility == "all"
        return Admission.drop("sender_not_allowed", record_history=is_visible)
    return None


def command_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Keep control commands for listed people, unless one concerns only its sender."""
    commands = facts.access.commands
    return Admission.drop("command_not_allowed") if commands and commands.should_block else None


def mention_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Remember group talk that is not for the bot, without answering it."""
    mentions = facts.access.mentions
    if mentions and mentions.should_skip:
        return Admission.drop("missing_mention", record_history=True)
    return None


SENDER_GATES = (self_gate, bot_gate, dm_gate, group_gate)  # These refuse whatever the sender says.
GATES = (*SENDER_GATES, command_gate, mention_gate)


def judge(facts: Facts, policy: Policy) -> tuple[Admission, str | None]:
    """The verdict on facts that have their access, and the gate that objected, if one did."""
    for gate in GATES:
        if objection := gate(facts, policy):
            return objection, gate.__name__
    return facts.admission or Admission.dispatch(_why_admitted(facts)), None


def _why_admitted(facts: Facts) -> str:
    mentions = facts.access.mentions
    if facts.is_command:
        return "command"
    if facts.conversation.kind == "direct":
        return "direct_message"
    if mentions and mentions.was_mentioned:
        return "mentioned"
    if mentions and mentions.implicit_kinds:
        return mentions.implicit_kinds[0]
    return "mention_not_required"
