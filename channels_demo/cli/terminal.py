"""What the commands share: safe printing, progress, and errors in one line."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn, TextIO

# Controls, which can repaint a terminal; line separators; and overrides of the writing direction.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """One line, with anything that a terminal would act on written as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    """Say something to the person, and not to whatever reads the output."""
    print(printable(message), file=sys.stderr)


def fail(message: str) -> NoReturn:
    tell(f"Error: {message}")
    raise SystemExit(2)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a problem with the user's files or settings into one line and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has every emoji.
    try:
        yield
    except Exception as error:
        from kernel import ConfigError, ContractError, StoreError

        if isinstance(error, ModuleNotFoundError):  # A server install has no notebook libraries.
            fail(f"{error.name} is missing; for the full kit, run in the checkout: pip install .")
        if isinstance(error, OSError):
            fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        if isinstance(error, ConfigError | ContractError | StoreError):
            fail(str(error))
        raise


@contextmanager
def own_stdout() -> Iterator[TextIO]:
    """The real stdout. Whatever an agent prints goes to stderr, and a closed pipe ends quietly."""
    out = sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            yield out
        out.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # Python flushes again at exit.
        raise SystemExit(141) from None  # What a shell reports for SIGPIPE.


def print_lines(lines: Iterable[str]) -> None:
    with own_stdout() as out:
        out.writelines(f"{printable(line)}\n" for line in lines)


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[int, int], None] | None]:
    """A callback that draws a bar on stderr, or None if that is no terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Replaying", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def load_platform(name: str | None) -> Any:
    """The platform with that name or entry point, or whatever `MODULE:NAME` names."""
    from channels_demo.platforms import find_platform

    if not name:
        return None
    return load_object(name) if ":" in name else _load(find_platform, name)


def load_object(target: str) -> Any:
    """What `MODULE:NAME` names. As with `python -m`, the module may be in the current folder."""
    from channels_demo.agents import load

    module, _, name = target.rpartition(":")
    if module.endswith(".py"):
        advice = f"drop the .py and write {Path(module).stem}:{name}, from the file's folder"
        fail(f"{target} names a file, not a module; {advice}")
    sys.path.insert(0, "")
    return _load(load, target)


def _load(find: Callable[[str], Any], target: str) -> Any:
    from kernel.extras.safe_text import describe

    try:
        return find(target)
    except Exception as error:  # Importing runs the user's code, which can fail in any way.
        own = type(error) is LookupError
        fail(str(error) if own else f"cannot load {target}: {describe(error)}")
