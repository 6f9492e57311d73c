"""The notebook lab: run a message through the kernel and see what happened."""

from IPython.core.getipython import get_ipython

from channels_demo.lab.details import calls, concepts, payload, prompt, show
from channels_demo.lab.diagram import path, pipeline
from channels_demo.lab.exercises import exercise
from channels_demo.lab.lab import Lab
from channels_demo.lab.results import Results, register, stages

__all__ = [
    "Lab",
    "Results",
    "calls",
    "concepts",
    "exercise",
    "path",
    "payload",
    "pipeline",
    "prompt",
    "show",
    "stages",
]

if shell := get_ipython():
    register(shell)
