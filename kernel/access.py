"""The yes-or-no answers that the gates read, and the pure rules behind two of them."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from pydantic import Field

from kernel.extras.settings import SortedSet
from kernel.model import Model

ImplicitMention = Literal["reply_to_bot", "quoted_bot", "bot_thread_participant", "native"]
DmDecision = Literal["allow", "pairing", "deny"]
GroupPolicy = Literal["allowlist", "open", "disabled"]


class DmAccess(Model):
    """May this person write to the bot directly?"""

    decision: DmDecision = Field(description="Yes, once paired, or no.")
    allow_from: SortedSet = Field(SortedSet(), description="The list that was consulted.")


class GroupAccess(Model):
    """May this person talk to the bot in this group?"""

    sender_allowed: bool = Field(description="The sender passes the group's policy.")
    route_allowed: bool = Field(True, description="The bot is on in this conversation.")
    policy: GroupPolicy = Field("allowlist", description="The policy in force here.")
    allow_from: SortedSet = Field(SortedSet(), description="The list that was consulted.")
    require_mention: bool = Field(True, description="Only messages to the bot start a turn.")


class Authorizer(NamedTuple):
    """One list that can permit control commands."""

    configured: bool
    allowed: bool


class CommandAccess(Model):
    """Is this a control command, and may the sender use one?"""

    authorized: bool = Field(description="Some configured authorizer allows the sender.")
    is_command: bool = Field(False, description="The text is a control command.")
    should_block: bool = Field(False, description="A command from someone who may not use it.")


class MentionDecision(Model):
    """Was the bot addressed, and does that matter?"""

    should_skip: bool = Field(description="A mention is needed and there is none.")
    can_detect_mention: bool = Field(True, description="The platform lets mentions be seen.")
    was_mentioned: bool = Field(False, description="The bot was named.")
    implicit_kinds: tuple[ImplicitMention, ...] = Field((), description="Other ways that count.")
    should_bypass_mention: bool = Field(False, description="An allowed command needs no mention.")
    effective_was_mentioned: bool = Field(False, description="Any of the three above.")


class Access(Model):
    """An adapter with identity rules of its own fills in parts; the policy supplies the others."""

    dm: DmAccess | None = Field(None, description="For a direct message.")
    group: GroupAccess | None = Field(None, description="For a group or channel.")
    commands: CommandAccess | None = Field(None, description="Control commands.")
    mentions: MentionDecision | None = Field(None, description="The mention rule's answer.")
    bot_resting: bool = Field(False, description="The loop guard has paused this sender.")


def decide_command(
    authorizers: Iterable[Authorizer],
    *,
    has_control_command: bool,
    allow_text_commands: bool = True,
) -> CommandAccess:
    """An empty list authorizes nobody, so commands are safe before anything is configured."""
    authorized = any(configured and allowed for configured, allowed in authorizers)
    is_command = allow_text_commands and has_control_command
    return CommandAccess(
        authorized=authorized, is_command=is_command, should_block=is_command and not authorized
    )


def decide_mention(
    *,
    was_mentioned: bool,
    can_detect_mention: bool = True,
    has_any_mention: bool = False,  # It names somebody else.
    implicit_kinds: Iterable[ImplicitMention] = (),
    allowed_implicit_kinds: Collection[ImplicitMention] | None = None,
    is_group: bool = True,
    require_mention: bool = True,
    allow_text_commands: bool = True,
    has_control_command: bool = False,
    command_authorized: bool = False,
) -> MentionDecision:
    """A name, an implicit mention or an allowed command each address the bot."""
    implicit = tuple(
        kind
        for kind in dict.fromkeys(implicit_kinds)
        if allowed_implicit_kinds is None or kind in allowed_implicit_kinds
    )
    command = allow_text_commands and has_control_command and command_authorized
    # A command that names somebody else is meant for them.
    bypass = command and is_group and require_mention and not (was_mentioned or has_any_mention)
    addressed = was_mentioned or bool(implicit) or bypass
    return MentionDecision(
        should_skip=require_mention and can_detect_mention and not addressed,
        can_detect_mention=can_detect_mention,
        was_mentioned=was_mentioned,
        implicit_kinds=implicit,
        should_bypass_mention=bypass,
        effective_was_mentioned=addressed,
    )
