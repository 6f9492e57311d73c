"""How the features are timed: CPU time, medians, and an input beside one ten times as large."""

import asyncio
import gc
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple

from kernel.calls import call

ROOT = Path(__file__).resolve().parents[2]
HEADING = "What", "Sizes", "Small", "Large", "Ratio"
FEWEST_ROUNDS, MOST_ROUNDS, ENOUGH_SECONDS = 3, 15, 2

# A child's peak memory starts from its parent's, so a small process stands between them and us.
_LAUNCHER = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(f"\\n{used.ru_utime + used.ru_stime} {used.ru_maxrss / 1024}", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Spent(NamedTuple):
    seconds: float
    peak_mb: float  # Right on Linux only.
    lines: int  # On stdout.
    stderr: str


async def compare(name, small, unit, prepare):
    """A row of HEADING, in ms. `prepare(size)` gives the work, which asserts that it was done."""
    works = [await call(prepare, size) for size in (small, 10 * small)]
    await _seconds(works[0])  # Imports and first-use set-up are not what is measured.
    rounds, enough = [], perf_counter() + ENOUGH_SECONDS
    while len(rounds) < (MOST_ROUNDS if perf_counter() < enough else FEWEST_ROUNDS):
        rounds.append([await _seconds(work) for work in works])
    costs = [median(each) * 1e3 for each in zip(*rounds, strict=True)]
    shown = (f"{cost:,.{int(cost < 100)}f}" for cost in costs)
    return name, f"{small:,} and {10 * small:,} {unit}", *shown, f"{costs[1] / costs[0]:.1f}"


async def _seconds(work):
    gc.collect()
    started = process_time()
    child = await work()
    return child.seconds if child else process_time() - started


@cache
def _bytecode():
    return tempfile.TemporaryDirectory()


def environment():
    """For a child process, as users have it: bytecode is cached and output is buffered."""
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    own = {"PYTHONPYCACHEPREFIX": _bytecode().name, "PYTHONPATH": path}
    return os.environ | own | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": ""}


async def python(*arguments, status=0):
    """Run a new Python, which must end with that status."""
    command = sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)
    with tempfile.TemporaryFile() as out:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=out, stderr=asyncio.subprocess.PIPE, env=environment()
        )
        told = (await process.communicate())[1].decode()
        assert process.returncode == status, told
        out.seek(0)
        *_, seconds, peak = told.split()
        return Spent(float(seconds), float(peak), sum(1 for _ in out), told)


async def channel_kit(*arguments, status=0):
    return await python("-m", "channels_demo.cli", *arguments, status=status)
