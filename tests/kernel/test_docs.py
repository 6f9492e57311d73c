"""The reference pages list everything that the kernel has."""

import re
from pathlib import Path

import pytest

import kernel
from kernel import REASONS, Binding, Override, Policy, Routing
from kernel.adapter import HOOKS

ROOT = Path(__file__).parents[2]
FACTS = """Event EventClass Preflight HistoryOptions Facts Sender Conversation Route ReplyPlan
Message Supplemental Excerpt Media Access"""


def rows(page, heading):
    """The names in the first column of the table under a heading."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = re.split(r"\n##+ ", text.partition(f"# {heading}\n")[2])[0]
    return set(re.findall(r"^\| `(\w+)", section, re.MULTILINE))


def test_every_reason_is_documented():
    assert rows("policy.md", "Reasons") == set(REASONS)


def test_every_reason_that_the_kernel_gives_is_a_known_one():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "kernel").rglob("*.py"))
    given = set(re.findall(r'Admission\.\w+\(\s*"(\w+)"', source))
    assert "duplicate" in given and given <= set(REASONS)


@pytest.mark.parametrize("model", [Policy, Override, Routing, Binding])
def test_every_setting_is_documented(model):
    assert rows("policy.md", f"`{model.__name__}`") == set(model.model_fields)


@pytest.mark.parametrize("name", FACTS.split())
def test_every_fact_is_described(name):
    fields = getattr(kernel, name).model_fields
    assert all(field.description for field in fields.values())


def test_every_hook_is_documented():
    assert rows("adapters.md", "Hooks") == set(HOOKS)
