"""What must hold after any story, judged from the simulator's record and what the agent got."""

from channels_demo.checks.rules import answer, context, errors, message, place, reports, turns
from channels_demo.checks.rules.rule import Fault, Rule
from channels_demo.checks.trial import Trial

# A hook's own error comes first, since it explains whatever else went wrong.
RULES = (
    errors.hooks_work,
    turns.one_turn,
    turns.one_choice,
    message.told_truly,
    context.true_context,
    place.right_place,
    answer.read_truly,
    reports.reported_truly,
    place.well_mannered,
)


def judge(trial: Trial) -> tuple[Rule, Fault] | None:
    """The first rule that a story broke, and how."""
    return next(((rule, fault) for rule in RULES for fault in rule.faults(trial)), None)
