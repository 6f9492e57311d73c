"""Matrix, live. Encryption begins and ends here, so adapters see the same events in every room."""

from channels_demo.matrix.live.transport import MatrixOptions, MatrixTransport

__all__ = ["MatrixOptions", "MatrixTransport"]
