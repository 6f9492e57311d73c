"""The notebook lab: run a message through the kernel and see what happened."""

from IPython.core.getipython import get_ipython

from channels_demo.lab.comparison import side_by_side
from channels_demo.lab.details import calls, concepts, payload, prompt, show
from channels_demo.lab.diagram import path, pipeline
from channels_demo.lab.durations import timing
from channels_demo.lab.exercises import exercise
from channels_demo.lab.explanation import explain
from channels_demo.lab.explorer import explore
from channels_demo.lab.inspection import Inspector
from channels_demo.lab.lab import Lab
from channels_demo.lab.results import Results, register, stages
from channels_demo.lab.watching import watch

__all__ = [
    "Inspector",
    "Lab",
    "Results",
    "calls",
    "concepts",
    "exercise",
    "explain",
    "explore",
    "path",
    "payload",
    "pipeline",
    "prompt",
    "show",
    "side_by_side",
    "stages",
    "timing",
    "watch",
]

if shell := get_ipython():
    register(shell)
