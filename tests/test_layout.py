"""Imports point one way, and each heavy library has one home."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from channels_demo.platforms import PLATFORMS

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    {"kernel"},
    {"toolkit"},
    set(PLATFORMS),
    {"platforms", "llm"},
    {"agents", "why"},
    {"rig"},
    {"checks", "replay", "serve"},
    {"lab"},
    {"cli"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
NOTEBOOK_LIBRARIES = {
    "pandas",
    "graphviz",
    "pygraphviz",
    "ipywidgets",
    "matplotlib",
    "IPython",
    "anywidget",
    "traitlets",
}


def home(module):
    top, *rest = module.split(".")
    return rest[0] if top == "channels_demo" and rest else top


def imports(part):
    folder = ROOT / "kernel" if part == "kernel" else ROOT / "channels_demo" / part
    found = set()
    for file in folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found |= {home(alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found |= {home(f"{node.module}.{alias.name}") for alias in node.names}
    return found - {part}


def test_every_part_has_a_layer():
    parts = {path.stem for path in (ROOT / "channels_demo").glob("[a-z]*") if path.stem != "py"}
    assert parts == HEIGHT.keys() - {"kernel"}


@pytest.mark.parametrize("part", sorted(HEIGHT))
def test_a_part_imports_only_from_lower_layers(part):
    used = imports(part)
    assert {name for name in used if HEIGHT.get(name, -1) >= HEIGHT[part]} == set()
    assert part == "lab" or not used & NOTEBOOK_LIBRARIES


def test_the_kernel_needs_only_pydantic_and_names_no_platform():
    assert imports("kernel") - sys.stdlib_module_names == {"pydantic", "pydantic_core"}
    source = " ".join(file.read_text("utf-8") for file in (ROOT / "kernel").rglob("*.py"))
    assert re.findall(rf"(?i)\b(?:{'|'.join(PLATFORMS)})\b", source) == []


def test_the_readmes_adapter_is_at_most_25_lines():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    [example] = [block for block in blocks if "def ingest" in block]
    assert len(example.splitlines()) <= 25


def kernel_imports():
    """For each of the kernel's modules, the others that it imports, under TYPE_CHECKING too."""
    files = (ROOT / "kernel").rglob("[a-z]*.py")
    names = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in files}
    graph = {name: set() for name in names}
    for name, file in names.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                found = {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
                graph[name] |= found & names.keys()
    return graph


def test_the_kernel_has_no_import_circle_and_nothing_in_it_imports_the_stages():
    graph = kernel_imports()
    assert list(TopologicalSorter(graph).static_order())  # A circle raises CycleError.
    assert [name for name, used in graph.items() if "kernel.inbound" in used] == []
