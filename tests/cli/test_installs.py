"""The server install is the default one without the notebook's libraries. .ci/server builds it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
NOT_ON_A_SERVER = [
    *("IPython", "ipywidgets", "anywidget", "jupyterlab", "nbformat", "pandas", "matplotlib"),
    *("graphviz", "pygraphviz", "hypothesis", "pytest"),
]


def on_a_server(code):
    hide = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_SERVER}))\n"
    return subprocess.run([sys.executable, "-c", hide + code], capture_output=True, text=True)


def test_the_server_group_has_every_platform_and_the_same_versions():
    server = set(PROJECT["dependency-groups"]["server"])
    extras = PROJECT["project"]["optional-dependencies"]
    wanted = {each for name in ("slack", "telegram", "matrix", "llm") for each in extras[name]}
    assert wanted <= server <= wanted | set(PROJECT["project"]["dependencies"])


def test_serving_replaying_and_why_need_no_notebook_library():
    done = on_a_server(
        "import channels_demo.cli, channels_demo.serve, channels_demo.replay, channels_demo.why\n"
        "from channels_demo.platforms import PACKAGED\n"
        "[(platform.adapter, platform.transport) for platform in PACKAGED.values()]"
    )
    assert done.stderr == ""


@pytest.mark.parametrize("command", [["lab"], ["hunt", "irc"]])
def test_a_command_that_needs_the_full_install_says_so(command):
    done = on_a_server(f"from channels_demo.cli import main; sys.argv[1:] = {command}; main()")
    assert done.returncode == 2 and "pip install ." in done.stderr
