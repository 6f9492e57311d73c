"""How the features are timed: CPU time, medians, and an input beside one ten times as large."""

import gc
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from kernel.calls import call

ROOT = Path(__file__).resolve().parents[2]
HEADING = "What", "Sizes", "Small", "Large", "Ratio"
FEWEST_ROUNDS = 3
MOST_ROUNDS = 15
ENOUGH_SECONDS = 2


async def compare(name, small, unit, prepare):
    """A row of HEADING, in ms. `prepare(size)` gives the work, which asserts that it was done."""
    works = [await call(prepare, size) for size in (small, 10 * small)]
    await _seconds(works[0])  # Imports and first-use set-up are not what is measured.
    rounds = []
    enough = perf_counter() + ENOUGH_SECONDS
    while len(rounds) < (MOST_ROUNDS if perf_counter() < enough else FEWEST_ROUNDS):
        rounds.append([await _seconds(work) for work in works])
    costs = [median(each) * 1e3 for each in zip(*rounds, strict=True)]
    shown = (f"{cost:,.{int(cost < 100)}f}" for cost in costs)
    return name, f"{small:,} and {10 * small:,} {unit}", *shown, f"{costs[1] / costs[0]:.1f}"


async def _seconds(work):
    gc.collect()
    started = process_time()
    await work()
    return process_time() - started
