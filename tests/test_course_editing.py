"""The course as a learner uses it: cells run again, slips, and wrong answers.

Cells run in this process, which is much quicker than a Jupyter kernel for each case.
"""

import ast
import gc
import inspect
import io
import linecache
import re
from contextlib import redirect_stdout

import pytest

from channels_demo.lab.views.results import result_view
from kernel import Result
from tests.refresh_notebooks import COURSE
from tests.test_course import NAMES, START, code, read, solution_code, tagged

LESSONS = [name for name in NAMES if name != START]
ADAPTER_LESSONS = [name for name in NAMES if tagged(read(name), "adapter")]

# In a notebook's whole adapter: what is replaced, by what, and words that the card must show.
WRONG_FIELD = ("raw_text=", "text=", "raw_text")
SLIPS = {
    "04": [
        ('"text": escape(text)', '"text": text', "scape"),
        ("is_self=id == self.bot_id, ", "", "is_self"),
        ("answer = await self.api", "answer = self.api", "await"),
    ],
    "05": [
        ('f"{self.chat.id}:{self.message_id}"', "str(self.message_id)", "ids_differ_across_rooms"),
        ("4096, utf16_units", "4096", "too long"),
    ],
    "06": [
        ('"m.mentions": {}, ', "", "notif"),
        ("relation.is_falling_back or ", "", "quoted"),
    ],
    "09": [
        ('{"content": text} | QUIET', '{"content": text}', "notified the whole room"),
        ('f"{info.key[:20]}-{number}"', 'f"{info.key}-{number}"[:25]', "its own key"),
    ],
}

# In a notebook's first adapter: a key that its events do not have.
WRONG_KEYS = {
    "04": ('raw["event"]["text"]', 'raw["text"]', "KeyError"),
    "05": ('raw["message"]', 'raw["msg"]', "KeyError"),
    "06": ('raw["event_id"]', 'raw["id"]', "KeyError"),
    "09": ("model_validate(raw)", 'model_validate(raw["d"])', "KeyError"),
}
NO_MENTION = "never got there: ['Dropped at authorize: no mention"
# Slips that leave a cell waiting for something that never happens.
ENDLESS_WAITS = [
    ("09b", "waiting[read:]", "wating[read:]", "name 'wating' is not defined"),
    ("11", 'thinking("@bot is', 'thinking("is', NO_MENTION),
    ("11", '"@bot the checklist', '"the checklist', NO_MENTION),
    ("13", "self.locks[result.session_key].release()", "pass", "a run is stuck"),
]

# For each exercise, changes that make its solution wrong.
WRONG_ANSWERS = {
    "01": (
        [('"And on', '"@bot And on'), ('"bob"', '"ada"')],
        [('override(chatty.policy, "C00RANDOM", ', "chatty.policy.replace(")],
    ),
    "02": (
        [('"reply_to_bot", "quoted_bot", "native"', ""), ('groups="open"', 'groups="disabled"')],
        [('"allowlist"', '"disabled"'), ('"groups": "open", ', "")],
    ),
    "03": (
        [(', kind="direct"', ""), ('observers=["minutes"],', "")],
        [
            ("notes.get(context.route.parent_session_key, [])", "sum(notes.values(), [])"),
            ("notes[context.session_key]", "notes[context.conversation.id]"),
        ],
    ),
    "04": (
        [
            (", message_thread_id=post.thread_ts", ""),
            ("post.thread_ts", "post.thread_ts and post.ts"),
            ("to=post.channel", 'to="C0GENERAL"'),
        ],
        [
            ("super().clean(", "unescape("),
            (", text))", ", unescape(text)))"),
            (", text))", ", text, count=1))"),
            ("https?://", ""),
        ],
    ),
    "05": (
        [
            ('None if post.chat.type == "private" else ', ""),
            ("int(plan.reply_to_id)", "int(plan.message_thread_id or plan.reply_to_id)"),
        ],
        [("if on:", "if True:"), ("self.place(info.reply)", "{'chat_id': info.reply.to}")],
    ),
    "06": (
        [("content | {", '{"body": content["body"]} | {')],
        [
            (" and post.state_key == self.bot_id", ""),
            ("self.joined.get(event.conversation_id, 0)", "max([0, *self.joined.values()])"),
            ("await super().preflight(event)", "None"),
        ],
    ),
    "07": (
        [
            ("del waiting[: len(borrowed)]", "waiting[:] = set(waiting) - set(borrowed)"),
            (
                "await agent(borrowed)\n    del waiting[: len(borrowed)]",
                "waiting.clear()\n    await agent(borrowed)",
            ),
        ],
        [('"quote" in context.hidden', "not context.supplemental"), ("quote.body", '"It is on."')],
    ),
    "08": (
        [('response["retry_after"]', "1"), (', "fatal_error"', ",")],
        [('context.conversation.kind == "direct" and info.', ""), ('"$3" in text and ', "")],
    ),
    "09": (
        [(" edit {number}", " edit"), ("edit {number}", "{event.text}"), (", edits=original", "")],
        [
            ("if on:", "if True:"),
            ("info.reply.to", "info.context.conversation.id"),
            ("self.show_typing(room, thread, 10)", "pass"),
        ],
    ),
    "09b": (
        [('bulk["ids"]]', 'bulk["ids"][:1]]'), ("super().events_in(frame)", "[frame]")],
        [("await intake.accept([])", "pass"), ('await ack(frame["id"])', "pass")],
    ),
    "10": (
        [('dm="open", ', "")],
        [(', conversation="C0BUILDS"', ""), ('"ci"', '"main"')],
    ),
    "11": (
        [("context.message_id", "context.text"), ("context.message_id", "context.sender.id")],
        [(" or idempotent", ""), ('"tell the operator"', '"skip"')],
    ),
    "12": (
        [('("eve", "hal")', '("eve",)'), ("assert not (", "assert (")],
        [("list(range(1, len(counts) + 1))", "sorted(filter(None, counts))")],
    ),
    "13": (
        [
            ("isinstance(result.error, ConnectionError)", "result.error"),
            ("await super().finalize(result)", "pass"),
        ],
        [
            ("result.session_key", "0"),
            (".discard(result)", ""),
            ("await super().finalize(result)", "pass"),
        ],
    ),
}


class Notebook:
    """A namespace that runs cells, with top-level await, and returns what each shows as text."""

    def __init__(self):
        self.names = {"__name__": "__main__", "display": self.display}

    def display(self, *things):
        for thing in things:
            print(repr(result_view(thing) if isinstance(thing, Result) else thing))

    async def run(self, source, may_fail=False):
        filename = f"<cell {hash(source)}>"
        linecache.cache[filename] = len(source), None, source.splitlines(True), filename
        tree = ast.parse(source)
        if isinstance(last := tree.body[-1], ast.Expr):
            tree.body[-1] = ast.Assign([ast.Name("_shown", ast.Store())], last.value)
        cell = compile(
            ast.fix_missing_locations(tree), filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        )
        with redirect_stdout(io.StringIO()) as output:
            try:
                if inspect.iscoroutine(work := eval(cell, self.names)):
                    await work
            except Exception as error:
                if not may_fail:
                    raise
                print(error)
            if (shown := self.names.pop("_shown", None)) is not None:
                self.display(shown)
        return output.getvalue()


@pytest.fixture(autouse=True)
def in_the_course(monkeypatch):
    monkeypatch.chdir(COURSE)


def number(name):
    return name.split("-")[0]


def named(lesson):
    return next(name for name in NAMES if number(name) == lesson)


def quick_cells(name):
    """A cell tagged "slow" runs pytest or a hunt, and no other cell needs what it defines."""
    cells = code(read(name))
    return [cell.source for cell in cells if cell not in tagged(cells, "slow")]


def replaced(source, old, new):
    assert old in source, f"the notebook no longer has {old!r}"
    return source.replace(old, new)


def with_a_typo_in_each_function(source):
    tree = ast.parse(source)
    kinds = ast.FunctionDef, ast.AsyncFunctionDef
    functions = [node for node in ast.walk(tree) if isinstance(node, kinds)]
    for function in functions:
        function.body.insert(0, ast.parse("misspelt").body[0])
    return ast.unparse(tree) if functions else None


@pytest.mark.parametrize("name", NAMES)
def test_no_assert_fails_without_a_message(name):
    trees = [ast.parse(cell.source) for cell in code(read(name))]
    asserts = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Assert)]
    assert [ast.unparse(each) for each in asserts if each.msg is None] == []


@pytest.mark.parametrize("name", NAMES)
async def test_a_cell_gives_the_same_answer_twice_and_in_reverse_order(name):
    sources = quick_cells(name)
    notebook = Notebook()
    answers = []
    for source in sources:
        answers.append(await notebook.run(source))
        assert await notebook.run(source) == answers[-1], source
    for source, answer in reversed(list(zip(sources, answers, strict=True))):
        assert await notebook.run(source) == answer, source


@pytest.mark.parametrize(
    ("name", "slip"),
    [
        (name, slip)
        for name in ADAPTER_LESSONS
        for slip in (WRONG_FIELD, *SLIPS.get(number(name), ()))
    ],
    ids=lambda value: number(value) if isinstance(value, str) else value[2],
)
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_slip_in_the_whole_adapter_shows_its_diagnosis(name, slip):
    old, new, diagnosis = slip
    cells = code(read(name))
    notebook = Notebook()
    await notebook.run(cells[0].source)
    for simulator in tagged(cells, "simulator"):
        await notebook.run(simulator.source)
    await notebook.run(replaced(tagged(cells, "adapter")[-1].source, old, new))
    shown = await notebook.run(tagged(cells, "card")[-1].source, may_fail=True)
    card, _, complaint = shown.rpartition("Expected the failed checks")
    gc.collect()  # A forgotten await warns when it is collected, so let that be now.
    assert complaint
    assert diagnosis in re.sub(r"(?m)^ *[✓–].*", "", card)


@pytest.mark.parametrize("name", ADAPTER_LESSONS)
@pytest.mark.parametrize("wrong", ["field", "key"])
async def test_a_slip_in_the_first_adapter_shows_its_diagnosis(name, wrong):
    old, new, diagnosis = WRONG_FIELD if wrong == "field" else WRONG_KEYS[number(name)]
    notebook = Notebook()
    for cell in code(read(name)):
        shown = await notebook.run(cell.source.replace(old, new), may_fail=True)
        if "Lab(" in cell.source and "adapter=" in cell.source:
            break
    assert diagnosis in shown


@pytest.mark.parametrize(("lesson", "old", "new", "diagnosis"), ENDLESS_WAITS)
async def test_a_wait_in_vain_ends_with_its_diagnosis(lesson, old, new, diagnosis):
    notebook = Notebook()
    for source in quick_cells(named(lesson)):
        hasty = source.replace("PATIENCE = 20", "PATIENCE = 3").replace("range(2000)", "range(100)")
        if diagnosis in await notebook.run(hasty.replace(old, new), may_fail=True):
            return
    pytest.fail(f"no cell said {diagnosis!r}")


async def test_a_refusal_may_be_answered_with_the_error_that_the_slack_lesson_teaches():
    cells = read(named("08"))
    notebook = Notebook()
    await notebook.run("from channels_demo.lab import exercise, expect\nfrom kernel import *")
    right = solution_code(tagged(cells, "solution")[0])
    await notebook.run(replaced(right, "NotDispatchedError", "RefusedError"))
    assert await notebook.run(tagged(cells, "check")[0].source) == "Solved.\n"


@pytest.mark.parametrize("name", LESSONS)
async def test_an_exercise_rejects_wrong_answers_and_shows_an_exception(name):
    cells = read(name)
    notebook = Notebook()
    for source in quick_cells(name):
        await notebook.run(source)

    async def verdict(answer, check):
        await notebook.run(answer)
        return await notebook.run(check.source)

    exercises = zip(tagged(cells, "solution"), tagged(cells, "check"), strict=True)
    for (solution, check), changes in zip(exercises, WRONG_ANSWERS[number(name)], strict=True):
        right = solution_code(solution)
        assert (await verdict(right, check)).endswith("Solved.\n")
        for old, new in changes:
            assert "Not yet: " in await verdict(replaced(right, old, new), check), (old, new)
        if typo := with_a_typo_in_each_function(right):
            assert "name 'misspelt' is not defined" in await verdict(typo, check)
