"""Changes that might turn a verdict around. They are only guesses: `explain` tries each one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple, cast

from channels_demo.platforms import PLATFORMS
from channels_demo.why import source
from channels_demo.why.case import Case
from channels_demo.why.edits import allow, has_fixed_operators, override, spellings, unlist
from channels_demo.why.text import short
from kernel import Policy
from kernel.extras.overrides import Overrides
from kernel.gates import implicit_mentions


class Reach(IntEnum):
    """How much a change affects."""

    MESSAGE = 0
    SENDER_HERE = 1
    SENDER = 2
    LISTED = 3
    CONVERSATION = 4
    EVERYONE = 5

    @property
    def words(self) -> str:
        narrow = "this message", "one sender, here", "one sender"
        return (*narrow, "listed people", "this room", "everyone")[self]


class Change(NamedTuple):
    reach: Reach
    words: str
    case: Case  # With the change made.
    edit: str = ""  # What changes the policy: "replace", or a function of `edits`.
    arguments: str = ""  # As source.


def openings(case: Case) -> Iterator[Change]:
    """What might get past the objection that a case meets."""
    policy = case.policy
    id = _spelt(case, case.facts.sender.id)
    who = _name(case)
    too = "" if has_fixed_operators(policy) else ", commands included"
    match case.admission.reason:
        case "bot":
            yield _set(case, Reach.EVERYONE, "let other bots in", allow_bots=True)
        case "bot_loop":
            words = f"wait out the bot's rest of {policy.bot_loop_rest:g} s"
            yield _remember(case, Reach.MESSAGE, words, bot_resting=False)
        case "dm_disabled":
            yield _set(case, Reach.LISTED, "take DMs from listed people", dm="allowlist")
            yield _set(case, Reach.EVERYONE, "take DMs from anyone", dm="open")
        case "pairing_required" | "dm_not_allowed":
            yield _remember(case, Reach.SENDER_HERE, f"approve {who}'s pairing code", approved=True)
            yield _edit(case, Reach.SENDER, f"allow {who}{too}", allow, id)
            yield _set(case, Reach.EVERYONE, "take DMs from anyone", dm="open")
        case "group_disabled":
            words = "turn the bot on here for listed people"
            yield _set_here(case, Reach.LISTED, words, groups="allowlist")
            yield _set_here(case, Reach.CONVERSATION, "open this room to anyone", groups="open")
        case "sender_not_allowed":
            words = f"allow {who} here{too}"
            yield _edit(case, Reach.SENDER_HERE, words, allow, id, room=_room(case))
            words = f"allow {who} in every group{too}"
            yield _edit(case, Reach.SENDER, words, allow, id, to="groups")
            yield _set_here(case, Reach.CONVERSATION, "open this room to anyone", groups="open")
            yield _set(case, Reach.EVERYONE, "open every group to anyone", groups="open")
        case "command_not_allowed":
            command = case.facts.message.first_word
            yield _say(case, f"do not start with {command}", command_body="")
            words = f"list {who} for commands, DMs and groups" if too else f"let {who} command"
            yield _edit(case, Reach.SENDER, words, allow, id, to="commands")
            others = sorted(policy.commands - {command})
            yield _set(case, Reach.EVERYONE, f"treat {command} as plain text", commands=others)
        case "missing_mention":
            yield _say(case, "mention the bot", mentioned=True)
            words = "stop requiring a mention"
            yield _set_here(case, Reach.CONVERSATION, f"{words} here", require_mention=False)
            for kind in implicit_mentions(case.facts, case.prior):
                counted = list(dict.fromkeys([*policy.implicit_mentions, kind]))
                count = f"count {kind} as a mention"
                yield _set(case, Reach.EVERYONE, count, implicit_mentions=counted)
            yield _set(case, Reach.EVERYONE, f"{words} anywhere", require_mention=False)


def closings(case: Case) -> Iterator[Change]:
    """What might have kept the bot quiet."""
    policy = case.policy
    facts = case.facts
    who = _name(case)
    names = spellings(facts.channel, facts.sender.id)
    group = case.access.group
    reason = case.admission.reason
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
        listed = sorted(names & policy.allow_from)
        yield _edit(case, Reach.SENDER, f"take {who} off every list", unlist, *listed)
        yield _set(case, Reach.EVERYONE, "take DMs from listed people only", dm="allowlist")
        yield _set(case, Reach.EVERYONE, "turn DMs off", dm="disabled")
    else:
        if group.policy == "allowlist":  # A list would close an open room to everybody else.
            words = f"take {who} off this room's list"
            listed = sorted(names & group.allow_from)
            yield _edit(case, Reach.SENDER_HERE, words, unlist, *listed, room=_room(case))
        words = "admit only listed people here"
        yield _set_here(case, Reach.CONVERSATION, words, groups="allowlist")
        yield _set_here(case, Reach.CONVERSATION, "turn the bot off here", groups="disabled")


def _name(case: Case) -> str:
    return short(case.facts.sender.name or case.facts.sender.id, 30)


def _spelt(case: Case, id: str) -> str:
    """A policy that names platforms serves several, and there a bare id would match on all."""
    policy = case.policy
    prefix = f"{case.facts.channel}:"
    named = (*policy.allow_from, *(policy.group_allow_from or ()), *policy.conversations)
    platforms = {case.facts.channel, *PLATFORMS}
    return prefix + id if any(name.partition(":")[0] in platforms for name in named) else id


def _room(case: Case) -> str:
    """The key of the override that holds here: a second one would hide it, or be hidden."""
    known = cast(Overrides, case.policy.conversations)
    found = known.find(case.facts.channel, case.facts.conversation)
    new = _spelt(case, case.facts.conversation.id)
    return next((key for key, each in known.items() if each is found), new)


def _say(case: Case, words: str, **changes: Any) -> Change:
    facts = case.facts.model_copy(update={"message": case.facts.message.replace(**changes)})
    return Change(Reach.MESSAGE, words, replace(case, facts=facts))


def _remember(case: Case, reach: Reach, words: str, **changes: bool) -> Change:
    return Change(reach, words, replace(case, prior=case.prior._replace(**changes)))


def _set(case: Case, reach: Reach, words: str, **settings: Any) -> Change:
    after = replace(case, policy=case.policy.replace(**settings))
    return Change(reach, words, after, "replace", source.arguments(settings))


def _set_here(case: Case, reach: Reach, words: str, **settings: Any) -> Change:
    return _edit(case, reach, words, override, _room(case), **settings)


def _edit(
    case: Case, reach: Reach, words: str, edit: Callable[..., Policy], *ids: str, **options: Any
) -> Change:
    after = replace(case, policy=edit(case.policy, *ids, **options))
    return Change(reach, words, after, edit.__name__, source.arguments(options, *ids))
