import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.sign import NotebookNotary
from typer.testing import CliRunner

from channels_demo.cli import app, lab


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), path)


def is_trusted(path):
    with NotebookNotary() as notary:
        return notary.check_signature(nbformat.read(path, as_version=4))


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs the command from a package at kit/channels_demo, and gives Jupyter's command line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setattr(lab, "PACKAGE", tmp_path / "kit/channels_demo")
    lab.PACKAGE.mkdir(parents=True)
    launched = []
    monkeypatch.setattr(lab, "launch", launched.append)

    def start(*arguments):
        CliRunner().invoke(app, ["lab", *arguments], catch_exceptions=False)
        return launched.pop()

    return start


def test_an_installed_course_is_copied_and_nothing_is_overwritten_or_wrongly_trusted(start):
    for name in ("00-start", "01-next", ".ipynb_checkpoints/00-start"):
        write(lab.PACKAGE / f"notebooks/{name}.ipynb", name)
    write(Path("mine/01-next.ipynb"), "my work")
    write(Path("mine/0.ipynb"), "a download")
    command = start("mine")
    assert "my work" in Path("mine/01-next.ipynb").read_text()
    trust = {path.stem: is_trusted(path) for path in Path("mine").iterdir()}
    assert trust == {"00-start": True, "01-next": False, "0": False}
    assert command[0] == sys.executable
    assert "--LabApp.default_url=/lab/tree/00-start.ipynb" in command


def test_options_reach_jupyter_once_and_are_not_taken_for_the_folder(start):
    write(lab.PACKAGE / "notebooks/01-next.ipynb", "")
    command = start("--ip", "127.0.0.1", "--no-browser", "--port", "0", "--allow-root")
    assert command[-5:] == ["--ip", "127.0.0.1", "--allow-root", "--no-browser", "--port=0"]
    assert command.count("--allow-root") == 1
    assert Path("channel-kit-course/01-next.ipynb").is_file()


def test_a_checkout_opens_in_place_and_trusts_only_what_is_committed(start):
    root = lab.PACKAGE.parent
    (root / "pyproject.toml").touch()
    write(root / "notebooks/00.ipynb", "ours")
    write(root / "notebooks/01.ipynb", "ours too")
    for step in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m a"):
        subprocess.run(["git", *step.split()], cwd=root, check=True, capture_output=True)
    write(root / "notebooks/01.ipynb", "changed")
    write(root / "notebooks/02.ipynb", "a download")
    assert f"--ServerApp.root_dir={root / 'notebooks'}" in start()
    assert [is_trusted(path) for path in sorted(root.glob("notebooks/*"))] == [True, False, False]
