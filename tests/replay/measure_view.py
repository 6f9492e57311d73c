"""CPU time and peak memory of `explore`, and the cost of each click, on Linux.

python tests/replay/measure_view.py 100000
"""

import asyncio
import resource
import sys
from time import process_time

from channels_demo.lab import explore
from channels_demo.replay import generate_workspace


async def main(messages):
    export = generate_workspace(messages)
    started = process_time()

    def lap(name):
        nonlocal started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{name:<14} {process_time() - started:7.3f} s  {peak:4.0f} MB")
        started = process_time()

    async def choose(name, control, value):
        control.value = value
        await view.idle()
        assert not view.problem.value
        lap(name)

    lap("before")
    view = await explore(export, "bot")
    lap("replay")
    for tab in ("Pipeline", "Sessions", "Prompts", "Outcomes", "Events"):
        await choose(tab, view.tabs, tab)
    await choose("filter", view.finder.outcome, ("dispatch",))
    await choose("search", view.finder.search, "forecast")
    await view.finder.open(0)
    lap("open a row")
    await choose("new policy", view.controls.settings["dm"], "disabled")
    await choose("Changes", view.tabs, "Changes")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
