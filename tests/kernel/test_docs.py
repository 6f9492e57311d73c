"""The manual names every reason and hook, and the models describe their own fields."""

import re
from pathlib import Path

import pytest

import kernel
from kernel import REASONS
from kernel.adapter import HOOKS
from kernel.model import Model

ROOT = Path(__file__).parents[2]
EXPORTS = [getattr(kernel, name) for name in kernel.__all__]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_every_reason_is_documented():
    listed = page("policy.md").partition("## Reasons")[2]
    assert set(re.findall(r"`(\w+)`", listed)) == set(REASONS)


def test_every_reason_that_the_kernel_gives_is_a_known_one():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "kernel").rglob("*.py"))
    given = set(re.findall(r'Admission\.\w+\(\s*"(\w+)"', source))
    assert "duplicate" in given and given <= set(REASONS)


@pytest.mark.parametrize("model", [e for e in EXPORTS if isinstance(e, type(Model))])
def test_every_field_is_described(model):
    assert all(field.description for field in model.model_fields.values())


@pytest.mark.parametrize("hook", HOOKS)
def test_every_hook_is_documented(hook):
    assert re.search(rf"`{hook}\b", page("adapters.md") + page("delivery.md"))
