"""The notebook lab: run a message through the kernel and see what happened."""

from IPython.core.getipython import get_ipython

from channels_demo.lab.comparison import side_by_side
from channels_demo.lab.exercises import exercise, expect
from channels_demo.lab.explorer.explorer import explore
from channels_demo.lab.keeping import keep
from channels_demo.lab.lab import Lab
from channels_demo.lab.views.details import calls, concepts, payload, prompt, show
from channels_demo.lab.views.diagram import path, pipeline
from channels_demo.lab.views.durations import timing
from channels_demo.lab.views.explanation import explain
from channels_demo.lab.views.results import Results, register, stages
from channels_demo.lab.views.timeline import timeline
from channels_demo.lab.widgets.inspector import Inspector, watch

__all__ = [
    "Inspector",
    "Lab",
    "Results",
    "calls",
    "concepts",
    "exercise",
    "expect",
    "explain",
    "explore",
    "keep",
    "path",
    "payload",
    "pipeline",
    "prompt",
    "show",
    "side_by_side",
    "stages",
    "timeline",
    "timing",
    "watch",
]

if shell := get_ipython():
    register(shell)
