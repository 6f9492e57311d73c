"""Print the tables of docs/performance.md."""

import asyncio
import os
import platform
import sys
from argparse import ArgumentParser
from functools import partial
from importlib.metadata import version
from time import perf_counter

from tests.bench import inprocess, served, sizes

SECTIONS = {
    "served": served.served,
    "chats": served.chats,
    "sizes": sizes.sizes,
    "inprocess": inprocess.inprocess,
}
LIBRARIES = ["pydantic", "aiohttp", "slack-bolt", "aiogram", "python-telegram-bot", "mautrix"]


async def print_tables(names, against):
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    versions = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{machine}, Python {platform.python_version()}, {versions}.")
    for name in names:
        section = SECTIONS[name]
        print(f"\n{name}: {section.__doc__}\n")
        if name == "inprocess":
            section = partial(section, against)
        started = perf_counter()
        rows = section()
        heading = await anext(rows)
        print(f"| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
        async for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
        print(f"\n({name} took {perf_counter() - started:.0f} s)", file=sys.stderr)


parser = ArgumentParser(prog="python -m tests.bench", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
parser.add_argument("--against", metavar="COMMIT", help="run `inprocess` on that commit too")
parser.add_argument(
    "--profile", nargs=2, metavar=("PLATFORM", "FILE"), help="profile `channel-kit serve` instead"
)
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no section {', '.join(unknown)}; there are: {', '.join(SECTIONS)}")
if options.profile and options.profile[0] not in served.PEERS:
    parser.error(f"the platform is one of {', '.join(served.PEERS)}")
if options.profile:
    asyncio.run(served.profile(*options.profile))
else:
    usual = ["inprocess"] if options.against else list(SECTIONS)
    asyncio.run(print_tables(options.sections or usual, options.against))
