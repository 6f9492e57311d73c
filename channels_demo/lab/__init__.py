"""The notebook lab: run a message through the kernel and see what happened."""

from channels_demo.lab.exercises import exercise
from channels_demo.lab.lab import Lab

__all__ = ["Lab", "exercise"]
