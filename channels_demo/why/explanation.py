"""Why an event ended as it did, and the smallest changes that would have ended it otherwise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import getdoc

from channels_demo.why import source
from channels_demo.why.advice import advice
from channels_demo.why.case import Case
from channels_demo.why.changes import Change, Reach, closings, openings
from channels_demo.why.text import kind_of, label, printable, scrub, short
from kernel import GATES, STAGES, Admission, Policy, Result
from kernel.extras.settings import format_toml

MAX_SUGGESTIONS = 5
MAX_VALUE = 200  # Characters of a value that a gate read.
MAX_CHANGES = 4  # A bot that is not listed, in a closed room, without a mention.

# What each gate's verdict rests on, as paths from a Result.
READS = {
    "self_gate": "facts.sender.id facts.sender.is_self",
    "bot_gate": "facts.sender.is_bot policy.allow_bots facts.access.bot_resting",
    "dm_gate": "facts.sender.id policy.dm facts.access.dm.allow_from prior.approved",
    "group_gate": "facts.sender.id facts.conversation.id facts.access.group.policy "
    "facts.access.group.allow_from",
    "command_gate": "facts.message.first_word facts.sender.id policy.allow_from "
    "policy.command_allow_from facts.access.commands.authorized",
    "mention_gate": "facts.access.group.require_mention facts.message.mentioned "
    "facts.message.implicit_mentions prior.thread_joined",
    "classify": "event_class.kind event_class.reason event_class.can_start_agent_turn",
    "preflight": "event.id preflight.admission.reason",
    "resolve": "event.id resolved.admission.reason",
    "authorize": "session_key",
}


@dataclass(frozen=True, repr=False)
class Suggestion:
    """One or more changes, and the admission that the gates give with them."""

    words: str
    reach: Reach  # The widest of its changes.
    scope: str  # Whom they affect, in words.
    code: str  # To paste; empty if there is only something to do.
    toml: str  # The settings that change, as a bot's config file has them.
    policy: Policy
    policy_is_enough: bool  # The same message gets this admission under `policy`.
    needs_approval: bool  # Of the sender's pairing code.
    admission: Admission

    def __repr__(self) -> str:
        outcome = label(self.admission.kind, self.admission.reason)
        return f"{self.words} ({self.scope}) → {outcome}"


class Explanation:
    """What decided, and what would change it. The gates themselves prove each suggestion.

    Suggestions are changes to `policy`, which is by default the one that the event met. `on` is
    what their code calls the object that holds it: an `Inbound`, or a lab if it ends in "lab".
    """

    def __init__(self, result: Result, *, policy: Policy | None = None, on: str = "lab") -> None:
        self.result = result
        self.decided = _decided(result)  # By which stage and gate.
        self.read = _read(result)
        self.suggestions: list[Suggestion] = []
        self.is_outdated = False  # `policy` already gives the opposite verdict.
        self.note = advice(result)
        if result.resolved and result.prior and (result.gate or result.admission.runs_agent):
            self._search(Case(result.resolved, policy or result.policy, result.prior), on)

    def _search(self, today: Case, on: str) -> None:
        was_admitted = self.result.admission.runs_agent
        has_changed = today.policy != self.result.policy
        if has_changed and today.admission.runs_agent != was_admitted:
            self.is_outdated = True
            verdict = "refused" if was_admitted else "let in"
            self.note = f"The policy has changed, and now it is {verdict}: {today.admission.why}."
        elif found := _search(today)[:MAX_SUGGESTIONS]:
            self.suggestions = [_suggest(today, changes, on) for changes in found]
            goal = "keep the bot quiet" if was_admitted else "let it in"
            since = "The policy has changed since. " if has_changed else ""
            self.note = f"{since}What would {goal}, narrowest first:"

    def text(self, *, toml: bool = False) -> str:
        """With `toml`, a change is given for a bot's config file, and not as Python."""
        lines = [label(kind_of(self.result), self.result.summary), self.decided]
        lines += [f"  {name} = {value}" for name, value in self.read.items()]
        lines.append(self.note)
        for number, each in enumerate(self.suggestions, 1):
            change = each.toml if toml else each.code
            lines.append(f"  {number}. {each!r}")
            lines += [f"     {line}".rstrip() for line in change.splitlines()]
        return printable("\n".join(lines))


def _search(start: Case) -> list[list[Change]]:
    """Try each change; where another objection comes up, try each change to that one too."""
    was_admitted = start.admission.runs_agent
    guesses = closings if was_admitted else openings
    found: list[list[Change]] = []

    def extend(made: list[Change], case: Case) -> None:
        for change in guesses(case):
            after = change.case
            if after.admission.runs_agent != was_admitted:
                found.append([*made, change])
            elif after.admission.reason != case.admission.reason and len(made) + 1 < MAX_CHANGES:
                extend([*made, change], after)

    extend([], start)
    words = [{change.words for change in changes} for changes in found]
    needed = [
        each for each, own in zip(found, words, strict=True) if not any(w < own for w in words)
    ]
    return sorted(needed, key=lambda each: sorted((c.reach for c in each), reverse=True))


def _suggest(start: Case, changes: list[Change], on: str) -> Suggestion:
    end = changes[-1].case
    words = ", and ".join(change.words for change in changes)
    reaches = {change.reach for change in changes}
    reach = max(reaches)
    also_elsewhere = reach == Reach.CONVERSATION and Reach.SENDER in reaches
    settings = source.difference(start.policy, end.policy)
    for room, own in start.policy.conversations.items():  # Each room is a table of its own.
        if "conversations" in settings and end.policy.conversations[room] == own:
            del settings["conversations"][room]
    return Suggestion(
        words=words[0].upper() + words[1:],
        reach=reach,
        scope=reach.words + "; one sender anywhere" * also_elsewhere,
        code="\n".join(_code(start, changes, on)),
        toml=format_toml(settings, "policy"),
        policy=end.policy,
        policy_is_enough=end == replace(start, policy=end.policy),
        needs_approval=end.prior.approved and not start.prior.approved,
        admission=end.admission,
    )


def _code(start: Case, changes: list[Change], on: str) -> Iterator[str]:
    end = changes[-1].case
    if imported := {change.edit for change in changes} - {"", "replace"}:
        yield f"from channels_demo.why import {', '.join(sorted(imported))}"
    for change in changes:
        if change.edit == "replace":
            yield f"{on}.policy = {on}.policy.replace({change.arguments})"
        elif change.edit:
            yield f"{on}.policy = {change.edit}({on}.policy, {change.arguments})"
    if end.prior.approved and not start.prior.approved:
        inbound = f"{on}.inbound" if on.endswith("lab") else on
        yield from source.approval(inbound, end.facts.sender.id)
    if end.facts.message.mentioned and not start.facts.message.mentioned:
        text = short(scrub(start.facts.message.text))
        still_a_command = end.facts.message.command_body != ""
        yield f"# Say: @bot {text if still_a_command else text.lstrip('/')}"


def _decided(result: Result) -> str:
    if not result.is_decided:
        return f"The {result.stage} stage failed before there was a verdict."
    if result.admission.runs_agent:
        passed = result.prior is not None
        return "No gate of the authorize stage objected." if passed else "The caller admitted it."
    if gate := next((gate for gate in GATES if gate.__name__ == result.gate), None):
        return f"Decided at authorize, by {result.gate}: {getdoc(gate)}"
    purpose = next(stage.purpose for stage in STAGES if stage.name == result.stage)
    return f"Decided at {result.stage}: {purpose}"


def _read(result: Result) -> dict[str, str]:
    deciders = [result.gate or result.stage]
    if result.admission.runs_agent and result.facts:
        direct = result.facts.conversation.kind == "direct"
        deciders = ["dm_gate"] if direct else ["group_gate", "mention_gate"]
        deciders += ["command_gate"] * (result.admission.reason == "command")
    read = {}
    for path in (path for name in deciders for path in READS.get(name, "").split()):
        value: object = result
        for name in path.split("."):
            value = getattr(value, name, None)
        if value is not None:
            if isinstance(value, frozenset):
                value = sorted(value)[:MAX_VALUE]  # More would not be seen.
            name = path.removeprefix("facts.").removeprefix("access.")
            text = source.literal(value)
            is_id = name.endswith(("id", "allow_from", "_key"))  # It only looks like a secret.
            read[name] = short(text if is_id else scrub(text), MAX_VALUE)
    return read
