"""Matrix, through its client-server API."""

from channels_demo.matrix.adapter import MatrixAdapter
from channels_demo.matrix.simulator import MatrixSimulator
from channels_demo.matrix.wire import sync_events

__all__ = ["MatrixAdapter", "MatrixSimulator", "sync_events"]
