"""The authorize stage: pure checks in a fixed order. The first that objects ends the run."""

from functools import lru_cache

from kernel.admission import Admission
from kernel.rules import Standing


def self_gate(standing: Standing) -> Admission | None:
    """Never answer our own messages."""
    return Admission.drop("self") if standing.is_self else None


def bot_gate(standing: Standing) -> Admission | None:
    """Ignore other bots unless they are allowed, and then stop a runaway exchange."""
    if standing.is_bot and not standing.policy.allow_bots:
        return Admission.drop("bot")
    return Admission.drop("bot_loop") if standing.access.bot_resting else None


def dm_gate(standing: Standing) -> Admission | None:
    """Let only allowed or paired people write to the bot directly."""
    dm = standing.access.dm
    if dm and standing.policy.dm == "disabled":
        return Admission.drop("dm_disabled")
    if dm and dm.decision != "allow":
        return Admission.drop("pairing_required" if dm.decision == "pairing" else "dm_not_allowed")
    return None


def group_gate(standing: Standing) -> Admission | None:
    """Listen only in groups where the bot is on, and only to allowed senders."""
    group = standing.access.group
    if group is None:
        return None
    # No adapter's own access rules can turn the bot on where the policy has turned it off.
    if not group.route_allowed or standing.policy.groups == "disabled":
        return Admission.drop("group_disabled")
    if not group.sender_allowed:
        visible = standing.policy.context_visibility == "all"
        return Admission.drop("sender_not_allowed", record_history=visible)
    return None


def command_gate(standing: Standing) -> Admission | None:
    """Keep control commands for the people who are listed."""
    commands = standing.access.commands
    return Admission.drop("command_not_allowed") if commands and commands.should_block else None


def mention_gate(standing: Standing) -> Admission | None:
    """Remember group talk that is not for the bot, without answering it."""
    mentions = standing.access.mentions
    if mentions and mentions.should_skip:
        return Admission.drop("missing_mention", record_history=True)
    return None


GATES = (self_gate, bot_gate, dm_gate, group_gate, command_gate, mention_gate)


@lru_cache(maxsize=4096)  # The gates are pure, and many messages have the same standing.
def judge(standing: Standing) -> tuple[Admission, str | None]:
    """The verdict, and the name of the gate that objected, if one did."""
    for gate in GATES:
        if objection := gate(standing):
            return objection, gate.__name__
    return _admit(standing), None


def _admit(standing: Standing) -> Admission:
    """Say why a message that passed every gate gets its turn."""
    commands, mentions = standing.access.commands, standing.access.mentions
    if commands and commands.is_command:
        return Admission.dispatch("command")
    if standing.is_direct:
        return Admission.dispatch("direct_message")
    if mentions and mentions.was_mentioned:
        return Admission.dispatch("mentioned")
    if mentions and mentions.implicit_kinds:
        return Admission.dispatch(mentions.implicit_kinds[0])
    return Admission.dispatch("mention_not_required")
