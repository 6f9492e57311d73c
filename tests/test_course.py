"""The rules of the course that nbval cannot hold. It compares the outputs; these do the rest."""

import re
from pathlib import Path
from shutil import copy
from urllib.parse import unquote

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook

from tests.refresh_notebooks import COURSE, run

NAMES = sorted(path.name for path in COURSE.glob("*.ipynb"))
START = "00-start.ipynb"
each_notebook = pytest.mark.parametrize("name", NAMES)

MACHINE_PATH = re.compile(
    r"(?<![\w.])/(?:home|Users|root|tmp|work|var/folders)/|site-packages|[A-Z]:\\Users"
)
TOKEN = re.compile(r"\bx(?:ox[abp]|app)-[\w-]{16,}|\d{8,}:[\w-]{35}|\b(?:syt_|sk-|ghp_)[\w-]{20,}")
# A task reports an exception that nobody took only when it is collected.
COLLECT = "get_ipython().reset(new_session=False)\n__import__('gc').collect();"
BREAKS = {
    "mention gate": """
from kernel import gates
gates.GATES = tuple(gate for gate in gates.GATES if gate is not gates.mention_gate)""",
    # The session is still freed, or the notebook would fail by hanging.
    "finalize": """
from kernel import inbound
async def nothing(run): pass
inbound._settle_history = inbound._settle_claims = nothing""",
    "dedupe": """
from kernel import order
async def always(*args): return True
order.Dedupe.claim = always""",
}


def read(name):
    return nbformat.read(COURSE / name, as_version=4).cells


def code(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def tagged(cells, tag):
    return [cell for cell in cells if tag in cell.metadata.get("tags", ())]


def prose(name):
    return "\n".join(cell.source for cell in read(name) if cell.cell_type == "markdown")


def links(name):
    text = re.sub(r"```.*?```|`[^`]*`", "", prose(name), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text)
    return {unquote(target) for target in targets}


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


def complaints(cells):
    return [
        output.get("text") or output.evalue
        for cell in code(cells)
        for output in cell.outputs
        if output.output_type == "error" or output.get("name") == "stderr"
    ]


def solution_code(cell):
    (source,) = re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL)
    return source


def solved(cells):
    """The cells, with each solution in place of its starter."""
    for starter, solution in zip(tagged(cells, "starter"), tagged(cells, "solution"), strict=True):
        starter.source = solution_code(solution)
    return cells


def execute(cells, folder):
    fresh = [new_code_cell(cell.source, metadata=cell.metadata) for cell in code(cells)]
    return run(new_notebook(cells=[*fresh, new_code_cell(COLLECT)]), folder).cells


@each_notebook
def test_a_notebook_is_stored_after_one_clean_run(name):
    cells = code(read(name))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any(cell.outputs for cell in cells[:3])
    assert complaints(cells) == []


@each_notebook
def test_a_notebook_holds_no_machine_path_or_token(name):
    stored = (COURSE / name).read_text(encoding="utf-8")
    stored = re.sub(r'base64,[\w+/=]+|"image/png": "[^"]*"', "", stored)
    assert MACHINE_PATH.findall(stored) + TOKEN.findall(stored) == []


@each_notebook
def test_nbval_ignores_nothing_but_timings(name):
    for cell in code(read(name)):
        marks = " ".join([cell.source, *cell.metadata.get("tags", ())]).lower().replace("-", "_")
        assert not re.search(r"nbval_skip|raises_exception|skip_execution", marks), cell.source
        if re.search(r"nbval_ignore|validate_ignore", marks):
            assert re.search(r"timing|timeit|perf_counter|process_time", marks), cell.source


def test_nbval_is_strict(pytestconfig):
    options = pytestconfig.getini("addopts")
    assert "--nbval" in options and not re.search("lax|sanitize", " ".join(options))
    assert COURSE.name in pytestconfig.getini("testpaths")


@each_notebook
def test_links_stay_in_the_course_and_named_docs_exist(name):
    # An installed course has no docs folder beside it, so a page is named and not linked.
    assert links(name) <= set(NAMES)
    pages = re.findall(r"\bdocs/[\w/-]+\.md", prose(name))
    assert [page for page in pages if not (COURSE.parent / page).is_file()] == []


def test_the_start_page_lists_every_notebook_and_each_leads_to_the_next():
    assert links(START) == set(NAMES) - {START}
    for name, following in zip(NAMES[1:], [*NAMES[2:], START], strict=True):
        assert f"({following})" in read(name)[-1].source, name


@each_notebook
def test_a_lesson_has_two_exercises_with_folded_solutions(name):
    cells = read(name)
    tags = [tag for cell in cells for tag in cell.metadata.get("tags", ())]
    parts = [tag for tag in tags if tag in ("starter", "check", "solution")]
    assert parts == ["starter", "check", "solution"] * (0 if name == START else 2)
    assert all(cell.source.startswith("<details>") for cell in tagged(cells, "solution"))


@each_notebook
def test_run_all_twice_unsolved_then_solved_leaves_nothing_behind(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    course = sorted(Path(copy(COURSE / each, tmp_path)) for each in NAMES)
    again = [cell for cell in solved(read(name)) if not tagged([cell], "slow")]
    cells = execute(read(name) + again, tmp_path)
    assert complaints(cells) == []
    verdicts = [printed(cell).splitlines() for cell in tagged(cells, "check")]
    half = len(verdicts) // 2
    assert all(any(line.startswith("Not yet") for line in each) for each in verdicts[:half])
    assert [each[-1] for each in verdicts[half:]] == ["Solved."] * half
    assert sorted(tmp_path.iterdir()) == course


def test_an_exception_in_a_forgotten_task_is_noticed(tmp_path):
    cell = """
import asyncio
async def fail(): raise ValueError("unheard")
task = asyncio.create_task(fail())
await asyncio.wait([task]);"""
    assert "unheard" in "".join(complaints(execute([new_code_cell(cell)], tmp_path)))


@pytest.mark.parametrize("part", BREAKS)
def test_breaking_the_kernel_fails_the_first_lesson(part, tmp_path):
    with pytest.raises(CellExecutionError) as failure:
        execute([new_code_cell(BREAKS[part]), *read(NAMES[1])], tmp_path)
    assert failure.value.ename == "ExpectationError"
