"""Replay in a notebook: its totals, charts and rows."""
