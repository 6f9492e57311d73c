"""The work behind `check` and each of the lab's views, for any size."""

from IPython.core.formatters import DisplayFormatter

from channels_demo.checks import check_adapter
from channels_demo.lab import Lab, explain, explore, path, pipeline, side_by_side
from channels_demo.lab.views import drawing
from channels_demo.replay import generate_workspace
from channels_demo.slack import SlackAdapter, SlackSimulator
from kernel import Payload, Policy
from tests.lab.user import User

_FORMATTER = DisplayFormatter()


def _shown(view):
    """Render it as a notebook would, and give the text form."""
    if hasattr(view, "widget"):  # A live view is displayed as a static form and a widget.
        assert view.widget and view._repr_html_()
        return repr(view)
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
    drawing.draw.cache_clear()


async def _explain(listed):
    lab = Lab("slack", policy=Policy(allow_from=[f"U{n}" for n in range(listed)]))
    result = await lab.say("bob", "@bot will it rain?")

    async def work():
        assert "Allow Bob" in _shown(await explain(result))

    return work


def _grid(senders):
    lab = Lab("slack")
    names = [lab.sim.add_person(f"guest{n}").name for n in range(senders)]

    async def work():
        _shown(grid := await lab.grid(names))
        assert sum(map(bool, grid.steps.values())) == 15 * senders

    return work


def _sweep(parts):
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
    User(playground)
    await playground.idle()

    async def work():
        before = len(lab.steps)
        await playground.chat.send("@bot will it rain?")
        await playground.idle()
        assert lab.steps[before].answers and not playground.notice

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
    """The suite's longest replies are sized by the simulator's `limit`."""
    simulator = type("Simulator", (SlackSimulator,), {"limit": limit})

    async def work():
        report = await check_adapter(SlackAdapter, simulator)
        assert report and len(report.verdicts) > 10

    return work


# The small size, what it counts, and what makes the work for a size.
VIEWS = {
    "`check`, Slack": (4000, "characters to a message", _check),
    "`explain`": (200, "listed senders", _explain),
    "`lab.grid()`": (3, "senders", _grid),
    "`lab.sweep()`": (5, "parts in the reply", _sweep),
    "`path` of each result": (20, "results", _paths),
    "`pipeline` with counts": (500, "results", _pipeline),
    "`lab.results`": (200, "messages", _results),
    "A send in the playground": (200, "messages", _send),
    "`side_by_side`": (1000, "characters", _side_by_side),
    "`explore`, Slack export": (1000, "messages", _explore),
}
