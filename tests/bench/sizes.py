"""Replay, `check` and each view, at one size and at ten times that size."""

import tempfile
from functools import partial

from ipywidgets import Widget

from tests.bench.replays import KINDS, comparing, playing
from tests.bench.timing import HEADING, compare
from tests.bench.views import VIEWS

MESSAGES = 1000


async def sizes():
    """CPU ms, rendering included. Medians of interleaved rounds."""
    yield HEADING
    replays = {f"Replay, {name}": partial(playing, kind) for name, kind in KINDS.items()}
    replays["Policy diff, Slack export"] = comparing
    for name, prepare in replays.items():
        with tempfile.TemporaryDirectory() as folder:
            yield await compare(name, MESSAGES, "messages", partial(prepare, folder))
    for name, case in VIEWS.items():
        yield await compare(name, *case)
        Widget.close_all()  # Or all that they hold would slow the later rows' garbage collections.
