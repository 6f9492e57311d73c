"""The cost of start-up, the lab's views, long replies and the notebooks."""

from functools import partial
from statistics import median
from time import perf_counter

import nbformat
from IPython.core.formatters import DisplayFormatter
from ipywidgets import Widget
from nbclient import NotebookClient

from channels_demo.checks import check_adapter
from channels_demo.lab import Lab, diagram, drawing, explain, explore, path, pipeline, side_by_side
from channels_demo.replay import generate_workspace
from channels_demo.slack import SlackAdapter
from kernel import Payload, Policy
from tests.bench import simulators, workload
from tests.bench.timing import HEADING, compare, environment, python
from tests.refresh_notebooks import COURSE

_FORMATTER = DisplayFormatter()


async def startup():
    """CPU ms of a new process, with bytecode cached. Medians of interleaved rounds."""
    commands = {
        "Import pydantic and define one model": [
            "-c",
            "import pydantic\nclass A(pydantic.BaseModel): x: int",
        ],
        "`import kernel`": ["-c", "import kernel"],
        "`channel-kit --help`": ["-m", "channels_demo.cli", "--help"],
    }
    rounds = [[(await python(*each)).seconds for each in commands.values()] for _ in range(12)]
    costs = list(map(median, zip(*rounds[1:], strict=True)))
    yield "Command", "ms", "Against the first"
    for name, cost in zip(commands, costs, strict=True):
        yield name, f"{cost * 1e3:.0f}", f"{cost / costs[0]:.2f}×"


def _shown(view):
    """Render it as a notebook would, and give the text form."""
    forms, _ = _FORMATTER.format(view)
    assert "text/html" in forms
    return forms["text/plain"]


async def _lab_with(messages):
    lab = Lab("slack")
    for number in range(messages):
        await lab.say("ada", f"@bot question {number}" if number % 2 else f"remark {number}")
    return lab


def _forget_drawings():
    """Or every round but the first would draw nothing."""
    diagram._path.cache_clear()
    drawing.draw.cache_clear()


async def _explain(listed):
    lab = Lab("slack", policy=Policy(allow_from=[f"U{n}" for n in range(listed)]))
    result = await lab.say("bob", "@bot will it rain?")

    async def work():
        assert f'"U{listed - 1}"' in _shown(await explain(result))

    return work


def _grid(senders):
    lab = Lab("slack")
    names = [lab.sim.add_person(f"guest{n}").name for n in range(senders)]

    async def work():
        _shown(grid := await lab.grid(names))
        assert sum(map(bool, grid.steps.values())) == 15 * senders

    return work


def _sweep(parts):
    """Each send is failed in four ways, and each of those runs sends the parts before it."""

    def agent(context):
        return (Payload(text=f"Part {n}.", kind="block") for n in range(parts))

    async def work():
        assert f"send {parts}: timeout" in _shown(await Lab("slack").sweep(agent=agent))

    return work


async def _paths(count):
    results = (await _lab_with(count)).results

    async def work():
        _forget_drawings()
        assert sum("dispatch" in _shown(path(result)) for result in results) == count // 2

    return work


async def _pipeline(count):
    results = list((await _lab_with(count)).results)

    async def work():
        _forget_drawings()
        assert f"{count:,}" in _shown(pipeline(results))

    return work


async def _results(count):
    lab = await _lab_with(count)

    async def work():
        assert f"question {count - 1}" in _shown(lab.results)

    return work


async def _send(count):
    lab = await _lab_with(count)
    playground = lab.playground()
    await playground.idle()

    async def work():
        playground.message.value, before = "@bot will it rain?", len(lab.steps)
        playground.buttons["send"].click()
        await playground.idle()
        assert lab.steps[before].answers and not playground.problem.value

    return work


def _side_by_side(characters):
    async def work():
        view = await side_by_side("ada", "@bot " + "rain " * (characters // 5))
        assert "mentioned" in _shown(view)

    return work


def _explore(count):
    export = generate_workspace(count)

    async def work():
        _forget_drawings()
        assert f"in {count:,} messages" in _shown(await explore(export, "bot"))

    return work


def _check(limit):
    async def work():
        report = await check_adapter(SlackAdapter, getattr(simulators, f"Limit{limit}"))
        assert report and len(report.verdicts) > 10

    return work


def _reply(platform, markdown, kilobytes):
    prose = " ".join(workload.WORDS) + ".\n\n"
    marked = "## Radar\n\nThe **feed** is `late`, see [the log](https://example.org/log).\n\n"
    marked += "- one\n- two\n\n```py\nrain = 0.8\n```\n\n| day | mm |\n|---|---|\n| Fri | 3 |\n\n"
    unit = prose + marked * markdown
    times = 1000 * kilobytes // len(unit)

    async def work():
        lab = Lab(platform, agent=lambda context: unit * times)
        await lab.say("ada", "@bot go")
        assert sum(post.text.count("lisbon") for post in lab.sim.sent) == times

    return work


# The small size, what it counts, and what makes the work for a size.
VIEWS = {
    "`explain`": (200, "listed senders", _explain),
    "`lab.grid()`": (3, "senders", _grid),
    "`lab.sweep()`": (2, "parts in the reply", _sweep),
    "`path` of each result": (20, "results", _paths),
    "`pipeline` with counts": (500, "results", _pipeline),
    "`lab.results`": (200, "messages", _results),
    "A send in the playground": (200, "messages", _send),
    "`side_by_side`": (1000, "characters", _side_by_side),
    "`explore`, Slack export": (1000, "messages", _explore),
    "`check_adapter`, Slack": (4000, "characters to a message", _check),
} | {
    f"A {name} reply, simulated {platform}": (100, "kB", partial(_reply, platform, markdown))
    for name, markdown in (("plain", False), ("Markdown", True))
    for platform in ("slack", "telegram", "matrix")
}


async def views():
    """CPU ms on the Python side, rendering included. Medians of interleaved rounds."""
    yield HEADING
    for name, case in VIEWS.items():
        yield await compare(name, *case)
        Widget.close_all()  # Or all that they hold would slow the later rows' garbage collections.


async def _run_notebook(file):
    ended = []
    client = NotebookClient(
        nbformat.read(file, as_version=4),
        kernel_name="python3",
        resources={"metadata": {"path": COURSE}},
        on_cell_executed=lambda **_: ended.append(perf_counter()),
        shutdown_kernel="immediate",
        extra_arguments=["--IPKernelApp.log_level=ERROR"],
    )
    started = perf_counter()
    await client.async_execute(env=environment())  # A cell that fails raises.
    assert len(ended) == sum(cell.cell_type == "code" for cell in client.nb.cells)
    return ended[-1] - started


async def notebooks():
    """Wall seconds from a new kernel to the end of the last cell. Medians of three."""
    yield "Notebook", "Seconds"
    for file in sorted(COURSE.glob("*.ipynb")):
        yield file.stem, f"{median([await _run_notebook(file) for _ in range(3)]):.1f}"
