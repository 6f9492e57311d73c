"""Why an event ended as it did, and the smallest changes that would have ended it otherwise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from inspect import getdoc

from channels_demo.why import source
from channels_demo.why.advice import advice
from channels_demo.why.case import Case
from channels_demo.why.changes import Change, Reach, closings, openings
from channels_demo.why.text import kind_of, label, scrub, short
from kernel import GATES, STAGES, Admission, Policy, Result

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
    reach: Reach
    code: str  # To paste; empty if there is only something to do.
    policy: Policy
    policy_is_enough: bool  # The same message gets this admission under `policy`.
    admission: Admission

    def __repr__(self) -> str:
        outcome = label(self.admission.kind, self.admission.reason)
        return f"{self.words} ({self.reach.words}) → {outcome}"


class Explanation:
    """What decided, and what would change it. The gates themselves prove each suggestion.

    `on` is what the suggested code calls your `Inbound`, or your lab if it ends in "lab".
    """

    def __init__(self, result: Result, *, on: str = "lab") -> None:
        self.result = result
        self.decided = _decided(result)  # By which stage and gate.
        self.read = _read(result)
        self.suggestions: list[Suggestion] = []
        if result.resolved and result.prior and (result.gate or result.admission.runs_agent):
            start = Case(result.resolved, result.policy, result.prior)
            found = _search(start)[:MAX_SUGGESTIONS]
            self.suggestions = [_suggest(result, start, *each, on) for each in found]
        self.note = _note(result, self.suggestions)

    def text(self) -> str:
        lines = [label(kind_of(self.result), self.result.summary), self.decided]
        lines += [f"  {name} = {value}" for name, value in self.read.items()]
        lines.append(self.note)
        for number, each in enumerate(self.suggestions, 1):
            lines += [f"  {number}. {each!r}", *(f"     {line}" for line in each.code.splitlines())]
        return "\n".join(lines)


def _search(start: Case) -> list[tuple[list[Change], Admission]]:
    """Try each change; where another objection comes up, try each change to that one too."""
    was_admitted = start.admission.runs_agent
    guesses = closings if was_admitted else openings
    found: list[tuple[list[Change], Admission]] = []

    def extend(made: list[Change], case: Case) -> None:
        for change in guesses(case):
            after = change.case
            if after.admission.runs_agent != was_admitted:
                found.append(([*made, change], after.admission))
            elif after.admission.reason != case.admission.reason and len(made) + 1 < MAX_CHANGES:
                extend([*made, change], after)

    extend([], start)
    words = [{change.words for change in changes} for changes, _ in found]
    needed = [
        each for each, own in zip(found, words, strict=True) if not any(w < own for w in words)
    ]
    return sorted(needed, key=lambda each: sorted((c.reach for c in each[0]), reverse=True))


def _suggest(
    result: Result, start: Case, changes: list[Change], admission: Admission, on: str
) -> Suggestion:
    end, code = changes[-1].case, []
    if settings := source.difference(start.policy, end.policy):
        code.append(f"{on}.policy = {on}.policy.replace({source.arguments(settings)})")
    if end.prior.approved and not start.prior.approved:
        code += source.approval(f"{on}.inbound" if on.endswith("lab") else on, end.facts.sender.id)
    if end.facts.message.mentioned and not start.facts.message.mentioned:
        text = short(scrub(start.facts.message.text))
        still_a_command = end.facts.message.command_body != ""
        code.append(f"# Say: @bot {text if still_a_command else text.lstrip('/')}")
    words = ", and ".join(change.words for change in changes)
    reach = max(change.reach for change in changes)
    words, enough = words[0].upper() + words[1:], end == replace(start, policy=end.policy)
    return Suggestion(words, reach, "\n".join(code), end.policy, enough, admission)


def _decided(result: Result) -> str:
    if not result.is_decided:
        return f"The {result.stage} stage failed before there was a verdict."
    if result.admission.runs_agent:
        passed = "authorize" in result.trace.stages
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
            read[name] = short(scrub(source.literal(value)), MAX_VALUE)
    return read


def _note(result: Result, suggestions: list[Suggestion]) -> str:
    if suggestions:
        goal = "kept the bot quiet" if result.admission.runs_agent else "let it in"
        return f"What would have {goal}, narrowest first:"
    return advice(result)
