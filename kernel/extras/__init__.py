"""What a first reading can skip. Each module here has one job, and can be read alone."""
