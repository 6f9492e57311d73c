"""Print the tables of docs/performance.md: python -m tests.bench [SECTION...]"""

import asyncio
import platform
import sys
from time import perf_counter

from tests.bench import events, features, replays, serving

SECTIONS = {
    section.__name__: section
    for section in (
        events.peers,
        events.stages,
        events.sqlite,
        serving.serve,
        events.sessions,
        events.memory,
        features.startup,
        features.views,
        replays.readers,
        replays.commands,
        replays.long_replay,
        features.notebooks,
    )
}


async def main(names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"no section {', '.join(unknown)}; there are: {', '.join(SECTIONS)}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in names:
        print(f"\n{name}: {SECTIONS[name].__doc__}\n")
        started = perf_counter()
        heading, *rows = [row async for row in SECTIONS[name]()]
        for row in (heading, ["---"] * len(heading), *rows):
            print(f"| {' | '.join(row)} |", flush=True)
        print(f"\n({name} took {perf_counter() - started:.0f} s)", file=sys.stderr)


asyncio.run(main(sys.argv[1:] or list(SECTIONS)))
