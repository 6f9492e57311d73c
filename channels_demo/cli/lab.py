"""`channel-kit lab`: put the course somewhere writable and open it in JupyterLab."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from channels_demo.cli.terminal import fail, tell

PACKAGE = Path(__file__).resolve().parent.parent
DEFAULT_FOLDER = Path("channel-kit-course")
QUIET = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def lab(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[DIR] [JUPYTER OPTIONS]", show_default=False)
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The port to use.")] = None,
) -> None:
    """Open the course in JupyterLab.

    The notebooks are copied to DIR first, and nothing there is overwritten. Without DIR, a
    checkout's notebooks/ is opened in place, and an installed kit uses ./channel-kit-course.
    Other options go to Jupyter; put them after DIR.
    """
    options = list(arguments or ())
    given = None
    if options and not options[0].startswith("-"):
        given = Path(options.pop(0))
        with suppress(RuntimeError):  # As in a shell, ~name stays if there is no such user.
            given = given.expanduser()
    if no_browser:
        options.append("--no-browser")
    if port is not None:
        options.append(f"--port={port}")

    course = shipped_course()
    folder = (given or checkout_course() or DEFAULT_FOLDER).resolve()
    if folder.exists() and not folder.is_dir():
        fail(f"{folder} is a file; give a folder for the notebooks")
    if (given or not checkout_course()) and (copied := copy_course(course, folder)):
        tell(f"Copied {copied} files to {folder}.")
    trust_unchanged(course, folder)
    launch(jupyter_command(course, folder, options))


def shipped_course() -> Path:
    """In a wheel the notebooks are inside the package; in a checkout they are beside it."""
    inside = PACKAGE / "notebooks"
    return inside if inside.is_dir() else PACKAGE.parent / "notebooks"


def checkout_course() -> Path | None:
    """The notebooks of the checkout that the kit runs from, or that we are standing in."""
    for root in (PACKAGE.parent, Path.cwd()):
        if all((root / name).exists() for name in ("pyproject.toml", PACKAGE.name, "notebooks")):
            return root / "notebooks"
    return None


def copy_course(course: Path, folder: Path) -> int:
    """Copy the files that are missing, and count them."""
    folder.mkdir(parents=True, exist_ok=True)
    copied = 0
    for source in sorted(course.rglob("*")):
        name = source.relative_to(course)
        litter = any(part.startswith((".", "__pycache__")) for part in name.parts)
        if source.is_file() and not litter and not os.path.lexists(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)  # Not its mode: an install can be read-only.
            copied += 1
    return copied


def trust_unchanged(course: Path, folder: Path) -> None:
    """Jupyter hides an unsigned notebook's HTML and SVG. Vouch for ours, and for nobody else's."""
    import nbformat
    from nbformat.sign import NotebookNotary

    with NotebookNotary() as notary:  # type: ignore[no-untyped-call]
        for original in _originals(course):
            copy = folder / original.name
            content = original.read_bytes()
            if copy.is_file() and copy.read_bytes() == content:
                notary.sign(nbformat.reads(content.decode(), as_version=4))  # type: ignore[no-untyped-call]


def _originals(course: Path) -> list[Path]:
    """The notebooks as we shipped them. In a checkout, only git knows which those are."""
    notebooks = sorted(course.glob("*.ipynb"))
    if course.parent == PACKAGE:
        return notebooks

    def git(*arguments: str) -> set[str]:
        done = subprocess.run(["git", *arguments], cwd=course, capture_output=True, check=True)
        return set(os.fsdecode(done.stdout).split("\0"))

    try:
        unchanged = git("ls-files", "-z") - git("diff", "-z", "--name-only", "--relative", "HEAD")
    except (OSError, subprocess.CalledProcessError):
        return []
    return [path for path in notebooks if path.name in unchanged]


def jupyter_command(course: Path, folder: Path, options: list[str]) -> list[str]:
    # The course's own first notebook, even if the folder has others that sort before it.
    names = [path.name for place in (course, folder) for path in sorted(place.glob("*.ipynb"))]
    first = next((name for name in names if (folder / name).is_file()), None)
    ours = [f"--ServerApp.root_dir={folder}", *QUIET]
    if first:
        ours.append(f"--LabApp.default_url=/lab/tree/{quote(first)}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        ours.append("--allow-root")
    taken = {option.partition("=")[0] for option in options}  # Jupyter refuses a repeated option.
    ours = [option for option in ours if option.partition("=")[0] not in taken]
    return [sys.executable, "-P", "-m", "jupyterlab", *ours, *options]


def launch(command: list[str]) -> None:
    """Become Jupyter, so that Ctrl-C and signals reach it."""
    # The news prompt has no option; it is turned off by a file in this folder.
    config = [os.environ.get("JUPYTER_CONFIG_PATH"), str(Path(__file__).with_name("jupyter"))]
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, config))
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")  # Our kernel, not another "python3".
    if os.name == "nt":  # There, exec gives the prompt back while Jupyter still runs.
        raise SystemExit(subprocess.call(command))
    os.execv(command[0], command)
