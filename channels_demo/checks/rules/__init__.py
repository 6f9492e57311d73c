"""What must hold after any story, judged from the simulator's record and what the agent got."""

from channels_demo.checks.rules import context, errors, message, seen, turns
from channels_demo.checks.rules.rule import Fault, Rule
from channels_demo.checks.trial import Trial

# A hook's own error comes first, since it explains whatever else went wrong.
RULES = tuple(
    each
    for module in (errors, turns, message, context, seen)
    for each in vars(module).values()
    if isinstance(each, Rule)
)


def judge(trial: Trial) -> tuple[Rule, Fault] | None:
    """The first rule that a story broke, and how."""
    return next(((rule, fault) for rule in RULES for fault in rule.faults(trial)), None)
