"""Holds the direction of imports, and keeps `import dy2stat` light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ALLOWED = {"program": ("dy2stat.program",), "executor": ("dy2stat.program", "dy2stat.executor")}


def modules(folder):
    """Each module's name and syntax tree. The walk does not follow the package's symlinks."""
    for path in (ROOT / folder).rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        parts = parts if folder == "dy2stat" else ("dy2stat", *parts)
        yield ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_text("utf-8"))


def imported(statements):
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", ALLOWED)
def test_lower_layers_do_not_import_higher_ones(folder):
    ours = {
        (name, target)
        for name, tree in modules(folder)
        for target in imported(ast.walk(tree))
        if target.startswith("dy2stat")
    }
    assert ours
    assert [pair for pair in ours if not pair[1].startswith(ALLOWED[folder])] == []


def test_no_import_cycles():
    trees = dict(pair for folder in ("dy2stat", *ALLOWED) for pair in modules(folder))
    graph = {
        name: {t if t in trees else t.rpartition(".")[0] for t in imported(tree.body)} - {name}
        for name, tree in trees.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(trees)


def test_heavy_dependencies_wait_until_they_are_needed():
    script = "import sys, dy2stat; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    heavy = {"astor", "gast", "llvmlite", "mpi4py", "onnx", "safetensors", "scipy"}
    assert heavy.isdisjoint(output.split())
