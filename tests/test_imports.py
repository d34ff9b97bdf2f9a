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


def test_the_transpiler_knows_only_syntax():
    ours = {
        target
        for name, tree in modules("dy2stat")
        if name.startswith("dy2stat._transpiler")
        for target in imported(ast.walk(tree))
        if target.startswith("dy2stat")
    }
    assert ours
    assert [target for target in ours if not target.startswith("dy2stat._transpiler")] == []


def test_no_import_cycles():
    """Imports inside functions and under TYPE_CHECKING count too."""
    trees = dict(pair for folder in ("dy2stat", *ALLOWED) for pair in modules(folder))
    graph = {
        name: {t if t in trees else t.rpartition(".")[0] for t in imported(ast.walk(tree))} - {name}
        for name, tree in trees.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(trees)


def run(script):
    return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()


def loaded_by(script):
    names = run(f"import sys, dy2stat as ds; {script}; print(*sys.modules)")
    return {name.removeprefix("dy2stat.") for name in names}


def test_eager_mode_loads_no_compiler_and_no_heavy_dependency():
    loaded = loaded_by("x = ds.ones([2]); x.stop_gradient = False; x.softmax().norm().backward()")
    assert not loaded & {"astor", "gast", "llvmlite", "mpi4py", "onnx", "safetensors", "scipy"}
    assert not loaded & {"_tracer", "executor.run", "nn", "program.file", "program.gradients"}


def test_a_compiled_call_loads_nothing_for_files_or_layers():
    loaded = loaded_by("ds.to_static(ds.tanh, full_graph=True)(ds.ones([2]))")
    assert "_transpiler" in loaded
    assert not loaded & {"nn", "onnx", "optimizer", "program.file", "program.onnx", "safetensors"}
    assert "jax" not in loaded


@pytest.mark.parametrize("package", ["dy2stat", "dy2stat.autograd", "dy2stat.jit"])
def test_deferred_names_behave_as_others_do(package):
    script = f"""
import {package} as package
print(set(package.__all__) <= set(dir(package)), hasattr(package, "absent"))
from {package} import *
print(set(package.__all__) <= set(globals()))
"""
    assert run(script) == ["True", "False", "True"]


def test_a_later_import_adds_no_tensor_method_and_runs_no_op():
    """It may happen in the middle of a trace."""
    script = """
import dy2stat as ds
methods = set(dir(ds.Tensor))
ds._core.state.state.trace = object()
for package in (ds, ds.autograd, ds.jit):
    [getattr(package, name) for name in package.__all__]
print(*set(dir(ds.Tensor)) - methods)
"""
    assert run(script) == []


def test_a_subpackage_may_first_be_used_in_compiled_code(tmp_path):
    source = """
import dy2stat as ds
f = ds.to_static(lambda x: ds.nn.functional.relu(x), full_graph=True)
print(float(f(ds.to_tensor(-1.0))), float(f(ds.to_tensor(2.0))))
"""
    (tmp_path / "script.py").write_text(source)
    assert run(f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r})") == ["0.0", "2.0"]
