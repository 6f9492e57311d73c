"""Adapters, simulators and the notebook lab, built on `kernel`."""
