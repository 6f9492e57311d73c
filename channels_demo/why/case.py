"""The gates' question about one message, which can be asked again with something changed."""

from dataclasses import dataclass
from functools import cached_property

from kernel import Access, Admission, Facts, Policy, Prior, decide_access, judge


@dataclass(frozen=True)
class Case:
    """All that the gates' verdict depends on. `facts` are as the adapter gave them."""

    facts: Facts
    policy: Policy
    prior: Prior

    @cached_property
    def access(self) -> Access:
        return decide_access(self.facts, self.policy, self.prior)

    @cached_property
    def admission(self) -> Admission:
        return judge(self.facts.replace(access=self.access), self.policy)[0]
