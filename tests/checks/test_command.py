import subprocess
import sys
from functools import partial

import pytest

MODULE = """
from channels_demo.slack import SlackAdapter, SlackSimulator

class Good(SlackAdapter): ...

class Deaf(SlackAdapter):
    def ingest(self, raw): return None

class Misspelt(SlackAdapter):
    def finalise(self, result): ...
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)

    def run(*arguments):
        command = [sys.executable, "-m", "channels_demo.cli", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    return run


@pytest.fixture
def check(run):
    return partial(run, "check")


@pytest.mark.parametrize(
    "arguments",
    [
        ["Telegram"],
        ["mine:Good", "--platform", "slack", "--upto", "sessions"],
        ["mine:Good", "--platform", "mine:SlackSimulator", "--only", "edits"],
    ],
)
def test_good_adapter_exits_zero(check, arguments):
    done = check(*arguments)
    assert done.returncode == 0, done.stderr
    assert " 0 failed" in done.stdout.splitlines()[-1]


def test_failure_exits_one_and_says_why(check):
    done = check("mine:Deaf", "--platform", "slack", "--upto", "basics")
    assert done.returncode == 1
    assert "Dropped at ingest: not an event" in done.stdout
    assert done.stdout.endswith("Deaf on slack: 0 passed, 2 failed, 0 not applicable.\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["slak"], "did you mean 'slack'"),
        (["mine:Nope", "--platform", "slack"], "cannot load mine:Nope"),
        (["mine.py:Good"], "drop the .py and write mine:Good"),
        (["mine.py"], "mine:MyAdapter"),
        (["mine:Misspelt"], "finalise would never be called"),
        (["mine:Good", "--platform", "mine:Good"], "inherits from Simulator"),
    ],
)
def test_mistake_is_one_line_without_a_traceback(check, arguments, words):
    done = check(*arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr


def test_hunt_exits_zero_or_shows_the_shortest_story(run):
    clean = run("hunt", "irc", "--stories", "20", "--seed", "5")
    assert (clean.returncode, clean.stdout) == (
        0,
        "IrcAdapter on irc: nothing found in 20 stories.\n",
    )
    found = run("hunt", "mine:Deaf", "--platform", "slack")
    assert found.returncode == 1
    assert "Say('ada', '@bot M1')," in found.stdout
