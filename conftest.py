"""Settings shared by the tests and the notebooks."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parent.parent / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference vectors and public payloads, which lives beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the reference data is not beside this checkout, in ../shared")
    return SHARED


def pytest_collectstart(collector):
    # Fonts change a diagram's SVG. Its DOT source is the text/plain, which nbval still compares.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("image/svg+xml",)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CHANNEL_KIT_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


def pytest_configure(config):
    """Notebook kernels and servers are killed, so their temporary files go where we can sweep."""
    folder = TemporaryDirectory(prefix="pytest-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["TMPDIR"] = folder.name  # This process has read it already, and keeps the old one.
