"""The whole course, run once as a reader runs it."""

import shutil

import pytest

from tests.browser.jupyter import CLIPPED
from tests.refresh_notebooks import COURSE

expect = pytest.importorskip("playwright.sync_api", reason="needs the test extra").expect
pytestmark = pytest.mark.browser

CODE_CELLS = """jupyterapp.shell.currentWidget.model.toJSON().cells
    .filter(cell => cell.cell_type == 'code')"""
WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.mark.parametrize("path", sorted(COURSE.glob("*.ipynb")), ids=lambda path: path.stem)
def test_run_all_shows_no_error_and_draws_every_widget_within_the_page(open_notebook, server, path):
    shutil.copytree(COURSE, server.folder, dirs_exist_ok=True)  # One lesson reads another's cells.
    notebook = open_notebook(path, width=900)
    notebook.command("notebook:clear-all-cell-outputs")  # Stored outputs must not stand in.
    page = notebook.run_all().page
    cells = page.evaluate(CODE_CELLS)
    assert all(cell["execution_count"] for cell in cells)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [output for output in outputs if output["output_type"] == "error"] == []

    widgets = sum(WIDGET in output.get("data", ()) for output in outputs)
    drawn = page.locator(".ck-app:visible, .jp-OutputArea-output > .jupyter-widgets:visible")
    expect(drawn).to_have_count(widgets)
    expect(page.get_by_text("Error displaying widget")).to_have_count(0)
    expect(page.locator(".jupyter-widgets.widget-error, .js-error, .ck-notice")).to_have_count(0)
    assert page.evaluate(CLIPPED) == []
