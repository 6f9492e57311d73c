"""The object that a notebook talks to."""

from channels_demo.rig import Rig


class Lab(Rig):
    """A simulator, an adapter, the kernel, an echo agent and a small cast."""
