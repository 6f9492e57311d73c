"""The checks and the hunt: does an adapter behave, as the people in the chat would judge it?"""

from channels_demo.checks.finding import Finding
from channels_demo.checks.hunting import hunt
from channels_demo.checks.report import Report, Verdict
from channels_demo.checks.suite import CHECKS, TOPICS, adapter_tests, check_adapter

__all__ = [
    "CHECKS",
    "TOPICS",
    "Finding",
    "Report",
    "Verdict",
    "adapter_tests",
    "check_adapter",
    "hunt",
]
