import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_lab_has_no_import_circle():
    files = [
        *ROOT.glob("channels_demo/lab/**/[a-z]*.py"),
        *ROOT.glob("channels_demo/why/[a-z]*.py"),
    ]
    graph = {}
    for file in files:
        imports = re.findall(r"from (channels_demo\S*) import (.*)", file.read_text("utf-8"))
        used = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        graph[name] = used | {module for module, _ in imports}
    assert "channels_demo.lab.base" in graph["channels_demo.lab.lab"]
    TopologicalSorter(graph).prepare()  # A circle raises CycleError.
