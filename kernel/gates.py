"""The authorize stage: pure checks in a fixed order. The first that objects ends the run."""

from kernel.admission import Admission
from kernel.facts import Facts
from kernel.policy import Policy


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
    if group is None:
        return None
    if not group.route_allowed or policy.is_off(facts.channel, facts.conversation):
        return Admission.drop("group_disabled")
    if not group.sender_allowed:
        visible = policy.context_visibility == "all"
        return Admission.drop("sender_not_allowed", record_history=visible)
    return None


def command_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Keep control commands for the people who are listed."""
    commands = facts.access.commands
    return Admission.drop("command_not_allowed") if commands and commands.should_block else None


def mention_gate(facts: Facts, policy: Policy) -> Admission | None:
    """Remember group talk that is not for the bot, without answering it."""
    mentions = facts.access.mentions
    if mentions and mentions.should_skip:
        return Admission.drop("missing_mention", record_history=True)
    return None


GATES = (self_gate, bot_gate, dm_gate, group_gate, command_gate, mention_gate)


def admit(facts: Facts) -> Admission:
    """Say why a message that passed every gate gets its turn."""
    commands, mentions = facts.access.commands, facts.access.mentions
    if commands and commands.is_command:
        return Admission.dispatch("command")
    if facts.conversation.kind == "direct":
        return Admission.dispatch("direct_message")
    if mentions and mentions.was_mentioned:
        return Admission.dispatch("mentioned")
    if mentions and mentions.implicit_kinds:
        return Admission.dispatch(mentions.implicit_kinds[0])
    return Admission.dispatch("mention_not_required")
