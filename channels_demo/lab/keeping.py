"""What happened, as a test: a lab's whole conversation, or the gates' verdict on one event."""

from os import PathLike
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

from channels_demo.lab.base import BaseLab
from channels_demo.lab.script import Code, Script
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, Shown
from channels_demo.why import source
from channels_demo.why.case import Case
from channels_demo.why.source import literal
from channels_demo.why.text import masked
from kernel import Result

_READ_BY_GATES: dict[str, Any] = {
    "channel": True,
    "sender": {"id", "is_bot", "is_self", "roles"},
    "conversation": True,
    "reply": {"to"},
    "message": {"mentioned", "mentions_others", "implicit_mentions", "can_detect_mention"},
    "access": True,
    "admission": True,
}


class Kept(Shown):
    """`source` is exact. What it shows has anything masked that looks like a credential."""

    def __init__(self, exact: Code, safe: Code, name: str | None, default_name: str) -> None:
        self.source = exact.file(name)
        self.test = exact.file(name or default_name)  # The same as a pytest file.
        self.problems = exact.problems  # Why that file would not pass.
        self.shown = safe.file(name)
        if self.shown != self.source:
            note = "# Masked here. .source, .save() and .to_cell() have the exact text."
            self.shown = f"{note}\n{self.shown}"

    def to_cell(self) -> None:
        """Put the code in a new cell under this one."""
        if (shell := get_ipython()) is None:
            raise RuntimeError("there is no notebook here; use .source or .save(path)")
        shell.set_next_input(self.source)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write it as a pytest file. One that holds something else is left alone."""
        file = Path(path)
        content = self.test.encode()
        differs = file.exists() and file.read_bytes().splitlines() != content.splitlines()
        if differs and not overwrite:
            raise FileExistsError(f"{file} holds other code; overwrite=True replaces it")
        file.write_bytes(content)

    def html(self) -> Html:
        warnings = (look.card("failed", each) for each in self.problems)
        return look.join([*warnings, look.code(*self.shown.splitlines(keepends=True))])

    def text(self) -> str:
        return self.shown


def keep(what: BaseLab | Result, test: str | None = None) -> Kept:
    """A lab's conversation, or the gates' verdict on one result, as a cell or as a named test."""
    if test is not None and not test.isidentifier():
        raise ValueError(f"{test!r} cannot be a function's name; try 'test_launch_chat'")
    if isinstance(what, Result):
        return Kept(code := _verdict(what), code, test, "test_verdict")
    if not isinstance(what, BaseLab):
        raise TypeError("keep() takes a lab or a result")
    return Kept(Script(what, lambda value: value), Script(what, masked), test, "test_chat")


def _verdict(result: Result) -> Code:
    """The test has the facts that the gates read, and nothing that anybody wrote."""
    facts = result.resolved
    prior = result.prior
    admission = result.admission
    if not (facts and prior and Case(facts, result.policy, prior).admission == admission):
        raise ValueError(f"the gates did not decide this one ({admission.why})")
    values = facts.model_dump(include=_READ_BY_GATES, exclude_defaults=True, mode="json")
    word = facts.message.first_word
    values.setdefault("message", {})["raw_body"] = word if word in result.policy.commands else ""
    remembered = {name: True for name, value in prior._asdict().items() if value}
    expected = source.arguments({}, admission.kind, admission.reason)
    body = [
        "# To test your own, write Policy.from_toml(path), and assert what should have happened.",
        f"policy = {source.constructor(result.policy)}",
        "facts = Facts(",
        *(f"    {name}={literal(value)}," for name, value in values.items()),
        ")",
        f"access = decide_access(facts, policy, Prior({source.arguments(remembered)}))",
        "admission, _ = judge(facts.replace(access=access), policy)",
        f"assert (admission.kind, admission.reason) == ({expected})",
    ]
    return Code({"from kernel import Facts, Policy, Prior, decide_access, judge"}, body)
