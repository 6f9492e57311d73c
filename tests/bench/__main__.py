"""Print the tables of docs/performance.md: python -m tests.bench [SECTION...]"""

import asyncio
import platform
import sys

from tests.bench import events, features

SECTIONS = {
    section.__name__: section
    for section in (
        events.peers,
        events.stages,
        events.sqlite,
        events.sessions,
        events.memory,
        features.startup,
        features.views,
        features.readers,
        features.notebooks,
    )
}


async def main(names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"no section {', '.join(unknown)}; there are: {', '.join(SECTIONS)}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in names:
        print(f"\n{name}: {SECTIONS[name].__doc__}\n")
        heading, *rows = [row async for row in SECTIONS[name]()]
        for row in (heading, ["---"] * len(heading), *rows):
            print(f"| {' | '.join(row)} |", flush=True)


asyncio.run(main(sys.argv[1:] or list(SECTIONS)))
