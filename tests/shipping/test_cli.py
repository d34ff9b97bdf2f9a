"""The command line."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dy2stat as ds
from dy2stat._cli import main
from dy2stat.static import InputSpec
from tests.autograd.support import Slope, X, check, slope
from tests.program.test_onnx import session


def curvature(x, steps):
    y = x
    for _ in range(steps):
        y = ds.sin(y)
    (first,) = ds.grad(y, x, create_graph=True)
    assert steps < 100, "too many steps"
    return {"first": first, "file": ds.grad(first, x)[0]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds.jit.save(Slope(), "slope", input_spec=[InputSpec([None, 3])])
    ds.jit.save(curvature, "curve", [InputSpec([None], "float64"), InputSpec([], "int32")])
    np.save("x.npy", X)
    np.save("row.npy", X[0])
    np.save("one.npy", 1)


def test_inspect_shows_the_signature_the_parameters_and_the_program(capsys):
    assert main(["inspect", "slope"]) == 0
    text = capsys.readouterr().out
    for part in ("x  float32[?, 3]", "(8 elements)", "fc.weight  float32[3, 2]", "= tanh("):
        assert part in text


def test_inspect_gives_the_version_of_the_file(capsys):
    assert main(["inspect", str(Path(__file__).parent / "version1/forces")]) == 0
    assert "format version 1," in capsys.readouterr().out


def test_the_picture_tells_the_orders_apart(capsys):
    assert main(["inspect", "curve.dy2stat", "--dot"]) == 0
    lines = capsys.readouterr().out.splitlines()
    legend = {line.split('"')[1]: line.split('"')[3] for line in lines if "  order" in line}
    assert list(legend) == ["forward", "backward, order 1", "backward, order 2"]
    assert len(set(legend.values())) == 3
    assert all(any(c in line and "tooltip" in line for line in lines) for c in legend.values())
    assert sum(line.endswith("{") for line in lines) == sum(line.endswith("}") for line in lines)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), X.astype("float16")])
def test_run_takes_arrays_however_numpy_stored_them(array):
    np.save("in.npy", array)
    np.savez_compressed("in.npz", points=array)
    for source in ("in.npy", "in.npz", "x=in.npy"):
        assert main(["run", "slope", source, "-o", "new/out.npy"]) == 0
        check(np.load("new/out.npy"), slope())


@pytest.mark.parametrize(
    "sources", ["row.npy one.npy", "steps=one.npy row.npy", "named.npz", "ordered.npz"]
)
def test_run_with_several_inputs_and_outputs(sources):
    np.savez("named.npz", steps=1, x=X[0])
    np.savez("ordered.npz", X[0], 1)
    assert main(["run", "curve", *sources.split(), "-o", "out.npz"]) == 0
    with np.load("out.npz") as outputs:
        check(outputs["first"], np.cos(X[0]))
        check(outputs["file"], -np.sin(X[0]))


def test_export_writes_beside_the_model():
    assert main(["export", "slope.dy2stat"]) == 0
    check(session("slope.onnx").run(None, {"x": X.astype("float32")})[0], slope())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("inspect absent", "no such file"),
        ("inspect x.npy", "a numpy array"),
        ("inspect old", "pickle"),
        ("run slope", "`x` is missing"),
        ("run slope x.npy x.npy", "got 2 inputs"),
        ("run slope y=x.npy", "`y` is not an input"),
        ("run slope row.npy", "must be float32[?, 3]"),
        ("run slope absent.npy", "cannot read absent.npy"),
        ("run slope table.csv", "numpy.save"),
        ("run slope cut.npy", "damaged"),
        ("run slope objects.npy", "Python objects"),
        ("run slope x.npy -o out.txt", ".npy or .npz"),
        ("run curve row.npy one.npy -o out.npy", "2 outputs"),
        ("run curve row.npy huge.npy", "`steps` must be int32[]"),
        ("run curve row.npy many.npy", "AssertionError: too many steps"),
        ("export gamma", "test_cli.py, line"),
    ],
)
def test_a_mistake_gets_one_line(capsys, command, cause):
    Path("old.pdmodel").write_bytes(pickle.dumps({}))
    Path("table.csv").write_text("1;2;3\r\n")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    np.save("objects.npy", np.array([{}]))
    np.save("huge.npy", 2**40)
    np.save("many.npy", 100)
    ds.jit.save(lambda x: ds.linalg.eigvalsh(ds.diag(x)), "gamma", input_spec=[InputSpec([1])])
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dy2stat: error: ")
    assert cause in line


def test_as_a_module(tmp_path, monkeypatch):
    monkeypatch.undo()

    def call(*words):
        command = [sys.executable, "-m", "dy2stat", *words]
        return subprocess.run(command, capture_output=True, text=True)

    done = call("run", tmp_path / "slope", tmp_path / "x.npy")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "output: float32[2, 3]")
    done = call("frobnicate")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
