"""Fixtures that open a notebook in real JupyterLab, in headless Chromium."""

import shutil
from pathlib import Path

import nbformat
import pytest

from tests.browser.jupyter import CHROMIUM_ARGUMENTS, PATIENCE, Notebook, from_cells, serve


@pytest.fixture(scope="session")
def chromium():
    pytest.importorskip("playwright", reason="browser tests need the test extra")
    names = ("chromium", "chromium-browser", "google-chrome")
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    pytest.skip("no Chromium on the PATH")


@pytest.fixture(scope="session")
def server(chromium, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


# Playwright runs an event loop until it stops, so it must not outlive a module: async tests follow.
@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000 / 3)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def open_notebook(browser, server):
    """Opens a notebook, a copy of a file, or cells of code. Nothing may load from outside."""
    opened = []

    def open(first, *more, width=1280):
        if isinstance(first, Path):
            first = nbformat.read(first, as_version=4)
        notebook = from_cells(first, *more) if isinstance(first, str) else first
        clipboard = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(viewport={"width": width, "height": 1000}, permissions=clipboard)
        opened.append(Notebook(page, server, notebook))
        return opened[-1]

    yield open
    for each in opened:
        each.close()
    assert [url for each in opened for url in each.outside] == []
