"""Live views, which answer clicks for as long as the kernel runs."""
