"""Run notebooks and store their outputs: python tests/refresh_notebooks.py [NOTEBOOK...]"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

COURSE = Path(__file__).resolve().parent.parent / "notebooks"


def run(notebook, folder=COURSE):
    """Execute a notebook in a fresh kernel, keeping nothing that differs between machines."""
    NotebookClient(
        notebook,
        kernel_name="python3",
        timeout=300,  # Seconds for one cell, so that a hang is a failure.
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": folder}},
    ).execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            # A widget dies with its kernel. Without this, its static form is shown instead.
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
    }
    return notebook


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(COURSE.glob("*.ipynb")):
        nbformat.write(run(nbformat.read(path, as_version=4)), path)
        print("refreshed", Path(path).name)
