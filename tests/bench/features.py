"""The cost of everything else that users call, on an input and on one ten times as large."""

import asyncio
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median
from time import perf_counter

import nbformat
from IPython.core.formatters import DisplayFormatter

from channels_demo.checks import check_adapter
from channels_demo.lab import Lab, explain, path, pipeline, side_by_side
from channels_demo.platforms import adapter_class
from channels_demo.replay import diff, generate_workspace, open_recording, replay
from kernel import Policy
from kernel.calls import call
from tests import refresh_notebooks
from tests.bench import workload
from tests.lab.measure import send_cost


async def milliseconds(work, rounds=3):
    times = []
    for _ in range(rounds):
        started = perf_counter()
        await call(work)
        times.append((perf_counter() - started) * 1e3)
    return median(times)


def _cpu(arguments, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e3


async def startup():
    """CPU ms of a new process, with bytecode cached."""
    commands = {
        "Import pydantic and define one model": [
            "-c",
            "import pydantic\nclass A(pydantic.BaseModel): x: int",
        ],
        "`import kernel`": ["-c", "import kernel"],
        "`channel-kit --help`": ["-m", "channels_demo.cli", "--help"],
    }
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        rounds = [[_cpu(each, environment) for each in commands.values()] for _ in range(12)]
    costs = list(map(median, zip(*rounds[1:], strict=True)))
    yield "Command", "ms", "Against the first"
    for name, cost in zip(commands, costs, strict=True):
        yield name, f"{cost:.0f}", f"{cost / costs[0]:.2f}×"


async def _lab_with(messages):
    lab = Lab("slack", policy=Policy(allow_from=[f"U{n}" for n in range(messages)]))
    for number in range(messages):
        result = await lab.say("bob", f"@bot question {number}")
    return lab, result


async def _shown(view):
    forms, _ = DisplayFormatter().format(await call(view))
    assert len(forms) > 1  # More than text.


def _reply(size, markdown):
    prose = " ".join(workload.WORDS) + ".\n\n"
    marked = "## Radar\n\nThe **feed** is `late`, see [the log](https://example.org/log).\n\n"
    marked += "- one\n- two\n\n```py\nrain = 0.8\n```\n\n| day | mm |\n|---|---|\n| Fri | 3 |\n\n"
    unit = prose + marked * markdown
    return unit * (size // len(unit))


async def views():
    """Wall ms, medians of three."""
    yield "What", "Sizes", "Small", "Large"

    async def row(name, sizes, works):
        return name, sizes, *[f"{await milliseconds(work):,.1f}" for work in works]

    labs = [await _lab_with(count) for count in (200, 2000)]
    sizes = "200, 2,000 messages and listed senders"
    for name, view in {
        "`explain`": lambda lab, result: explain(result),
        "`lab.grid()`": lambda lab, result: lab.grid(),
        "`lab.sweep()`": lambda lab, result: lab.twin(policy=Policy(groups="open")).sweep(),
        "`path`": lambda lab, result: path(result),
        "`pipeline` with counts": lambda lab, result: pipeline(lab.results),
        "`lab.results`": lambda lab, result: lab.results,
    }.items():
        yield await row(name, sizes, [partial(_shown, partial(view, *each)) for each in labs])
    sends = [await send_cost(count) for count in (10, 2000)]
    yield "A send in the playground", "10, 2,000 messages", *(f"{s * 1e3:.1f}" for s in sends)

    compare = [partial(side_by_side, "ada", "@bot " + "rain " * n) for n in (80, 800)]
    yield await row(
        "`side_by_side`", "400, 4,000 characters", [partial(_shown, c) for c in compare]
    )
    for platform in ("slack", "matrix"):
        check = partial(check_adapter, adapter_class(platform))
        works = partial(check, upto="basics"), check
        yield await row(f"`check_adapter`, {platform}", "2 checks, all", works)

    for name, markdown in (("plain", False), ("Markdown", True)):
        for platform in ("slack", "telegram", "matrix"):

            def say(text, platform=platform):
                return Lab(platform, agent=lambda context: text).say("ada", "@bot go")

            works = [partial(say, _reply(size, markdown)) for size in (10**5, 10**6)]
            yield await row(f"A {name} reply, {platform}, simulated", "100 kB, 1 MB", works)


def _recordings(count):
    """Each kind of file, and who is the bot in it."""
    said = list(workload.talk(count, (8, 2, 0), conversations=2))
    telegram = [
        {
            "id": each.number + 1,
            "type": "message",
            "date": "2026-01-01T09:00:00",
            "date_unixtime": str(workload.START + each.number),
            "from": f"Person {each.user}",
            "from_id": f"user{each.user + 1}",
            "text": [{"type": "mention", "text": "@bot"}, " "] * (each.kind == "mention")
            + [each.text],
        }
        for each in said
    ]
    (room_id, room), *_ = workload.matrix_sync(said)["rooms"]["join"].items()
    element = [event | {"room_id": room_id} for event in room["timeline"]["events"]]
    irc = (f"[09:00] <nick{s.user}> {'bot: ' * (s.kind == 'mention')}{s.text}\n" for s in said)
    chat = {"name": "Launch", "type": "private_supergroup", "id": 1, "messages": telegram}
    export = {"room_name": "Launch", "export_date": "1/1/2026", "messages": element}
    return {
        "Slack export": (generate_workspace(count), "bot"),
        "Telegram export": (json.dumps(chat).encode(), "7000"),
        "Element export": (json.dumps(export).encode(), workload.MATRIX_BOT),
        "IRC log": ("".join(irc).encode(), "bot"),
        "Native events": (b"\n".join(workload.payloads("slack", said)), workload.SLACK_BOT),
    }


async def readers():
    """Wall seconds to open and replay a recording."""
    yield "Recording", "5,000 messages", "50,000", "Ratio"
    sizes = {count: _recordings(count) for count in (5000, 50_000)}

    def player(name, count):
        data, bot = sizes[count][name]
        return partial(replay, open_recording(io.BytesIO(data)), bot, bot_name="bot")

    async def play(name, count):
        run = player(name, count)()
        assert sum([1 async for _ in run]) + run.summary.skipped.total() == count
        assert run.summary.turns, name

    async def compare(name, count):
        under = player(name, count)
        assert sum([1 async for _ in diff(under(), under(policy=Policy(allow_from=["U0ADA"])))])

    works = {name: partial(play, name) for name in sizes[5000]}
    for name, work in (works | {"Policy diff": partial(compare, "Slack export")}).items():
        small, large = [await milliseconds(partial(work, count), 1) / 1e3 for count in sizes]
        yield name, f"{small:.2f}", f"{large:.1f}", f"{large / small:.1f}"


async def notebooks():
    """Wall seconds from a new kernel to the last cell."""
    yield "Notebook", "Seconds"
    for file in sorted(refresh_notebooks.COURSE.glob("*.ipynb")):
        run = partial(asyncio.to_thread, refresh_notebooks.run, nbformat.read(file, as_version=4))
        yield file.stem, f"{await milliseconds(run, 1) / 1e3:.1f}"
