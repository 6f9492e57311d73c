"""Changes that might turn a verdict around. They are only guesses: `explain` tries each one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

from channels_demo.platforms import PLATFORMS
from channels_demo.why.case import Case
from channels_demo.why.text import short


class Reach(IntEnum):
    """How much a change affects."""

    MESSAGE = 0
    SENDER_HERE = 1
    SENDER = 2
    CONVERSATION = 3
    EVERYONE = 4

    @property
    def words(self) -> str:
        return ("this message", "one sender, here", "one sender", "this room", "everyone")[self]


class Change(NamedTuple):
    reach: Reach
    words: str
    case: Case  # With the change made.


def openings(case: Case) -> Iterator[Change]:
    """What might get past the objection that a case meets."""
    policy, id, who = case.policy, _spelt(case, case.facts.sender.id), _name(case)
    group = case.access.group
    here = [*(group.allow_from if group else ()), id]
    match case.admission.reason:
        case "bot":
            yield _set(case, Reach.EVERYONE, "let other bots in", allow_bots=True)
        case "bot_loop":
            words = f"wait out the bot's rest of {policy.bot_loop_rest:g} s"
            yield _remember(case, Reach.MESSAGE, words, bot_resting=False)
        case "dm_disabled":
            yield _set(case, Reach.SENDER, "take DMs from listed people", dm="allowlist")
            yield _set(case, Reach.EVERYONE, "take DMs from anyone", dm="open")
        case "pairing_required" | "dm_not_allowed":
            yield _remember(case, Reach.SENDER_HERE, f"approve {who}'s pairing code", approved=True)
            yield _set(case, Reach.SENDER, f"allow {who}", allow_from=[*policy.allow_from, id])
            yield _set(case, Reach.EVERYONE, "take DMs from anyone", dm="open")
        case "group_disabled":
            words = "turn the bot on here for listed people"
            yield _set_here(case, Reach.SENDER_HERE, words, groups="allowlist")
            yield _set_here(case, Reach.CONVERSATION, "open this room to anyone", groups="open")
        case "sender_not_allowed":
            listed = (
                policy.allow_from if policy.group_allow_from is None else policy.group_allow_from
            )
            yield _set_here(case, Reach.SENDER_HERE, f"allow {who} here", group_allow_from=here)
            words = f"allow {who} in every group"
            yield _set(case, Reach.SENDER, words, group_allow_from=[*listed, id])
            yield _set_here(case, Reach.CONVERSATION, "open this room to anyone", groups="open")
            yield _set(case, Reach.EVERYONE, "open every group to anyone", groups="open")
        case "command_not_allowed":
            command = case.facts.message.first_word
            yield _say(case, f"do not start with {command}", command_body="")
            if policy.command_allow_from is None:  # Setting it would shut the listed people out.
                words = f"list {who}, which permits commands and DMs"
                yield _set(case, Reach.SENDER, words, allow_from=[*policy.allow_from, id])
            else:
                listed_too = [*policy.command_allow_from, id]
                yield _set(case, Reach.SENDER, f"let {who} command", command_allow_from=listed_too)
            others = sorted(policy.commands - {command})
            yield _set(case, Reach.EVERYONE, f"treat {command} as plain text", commands=others)
        case "missing_mention":
            yield _say(case, "mention the bot", mentioned=True)
            words = "stop requiring a mention"
            yield _set_here(case, Reach.CONVERSATION, f"{words} here", require_mention=False)
            for kind in _implicit(case):
                counted = [*policy.implicit_mentions, kind]
                count = f"count {kind} as a mention"
                yield _set(case, Reach.EVERYONE, count, implicit_mentions=counted)
            yield _set(case, Reach.EVERYONE, f"{words} anywhere", require_mention=False)


def closings(case: Case) -> Iterator[Change]:
    """What might have kept the bot quiet."""
    policy, facts, who = case.policy, case.facts, _name(case)
    names = {facts.sender.id, f"{facts.channel}:{facts.sender.id}"}
    group, reason = case.access.group, case.admission.reason
    if group and reason == "mentioned":
        yield _say(case, "leave out the mention", mentioned=False)
    if group and reason == "command":
        yield _say(case, f"do not start with {facts.message.first_word}", command_body="")
    if reason == "mention_not_required":
        yield _set_here(case, Reach.CONVERSATION, "require a mention here", require_mention=True)
    if reason in policy.implicit_mentions:
        rest = [kind for kind in policy.implicit_mentions if kind != reason]
        yield _set(case, Reach.EVERYONE, f"stop counting {reason}", implicit_mentions=rest)
    if facts.sender.is_bot:
        yield _set(case, Reach.EVERYONE, "keep other bots out", allow_bots=False)
    if group is None:
        rest_of_list = sorted(policy.allow_from - names)
        yield _set(case, Reach.SENDER, f"take {who} off the list", allow_from=rest_of_list)
        yield _set(case, Reach.EVERYONE, "take DMs from listed people only", dm="allowlist")
        yield _set(case, Reach.EVERYONE, "turn DMs off", dm="disabled")
    else:
        words, others = f"take {who} off this room's list", sorted(group.allow_from - names)
        if names & group.allow_from:
            yield _set_here(case, Reach.SENDER_HERE, words, group_allow_from=others)
        words = "admit only listed people here"
        yield _set_here(case, Reach.CONVERSATION, words, groups="allowlist")
        yield _set_here(case, Reach.CONVERSATION, "turn the bot off here", groups="disabled")


def _name(case: Case) -> str:
    return short(case.facts.sender.name or case.facts.sender.id, 30)


def _spelt(case: Case, id: str) -> str:
    """A policy that names platforms serves several, and there a bare id would match on all."""
    policy, prefix = case.policy, f"{case.facts.channel}:"
    named = (*policy.allow_from, *(policy.group_allow_from or ()), *policy.conversations)
    platforms = {case.facts.channel, *PLATFORMS}
    return prefix + id if any(name.partition(":")[0] in platforms for name in named) else id


def _implicit(case: Case) -> list[str]:
    """The ways in which the message addresses the bot that the policy does not count."""
    joined = ["bot_thread_participant"] if case.prior.thread_joined else []
    kinds = [*case.facts.message.implicit_mentions, *joined]
    return [kind for kind in kinds if kind not in case.policy.implicit_mentions]


def _say(case: Case, words: str, **changes: Any) -> Change:
    facts = case.facts.model_copy(update={"message": case.facts.message.replace(**changes)})
    return Change(Reach.MESSAGE, words, replace(case, facts=facts))


def _remember(case: Case, reach: Reach, words: str, **changes: bool) -> Change:
    return Change(reach, words, replace(case, prior=case.prior._replace(**changes)))


def _set(case: Case, reach: Reach, words: str, **changes: Any) -> Change:
    return Change(reach, words, replace(case, policy=case.policy.replace(**changes)))


def _set_here(case: Case, reach: Reach, words: str, **changes: Any) -> Change:
    """Add to the override that already holds here: a second one would hide it, or be hidden."""
    where, known = case.facts.conversation, case.policy.conversations
    ids, prefix = (where.native_channel_id, where.id, where.parent_id), f"{case.facts.channel}:"
    key = next((key for key in known if key.removeprefix(prefix) in ids), _spelt(case, where.id))
    override = known[key].replace(**changes) if key in known else changes
    return _set(case, reach, words, conversations={**known, key: override})
