"""A model's call from C, beside the same call from Python and in onnxruntime. It needs `cc`.

Name some of the models to run only those.
"""

import ctypes
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import dy2stat as ds
from dy2stat import nn
from dy2stat.static import InputSpec

RNG = np.random.default_rng(0)
ROUNDS, SECONDS = 7, 0.04  # the contestants take turns, and each one's best round counts

FACTORISATIONS = ("lu", "qr", "eigh", "svd")
REPEAT = """
#include <stdlib.h>
#include "model.h"
void repeat(model_context *context, const model_array *inputs, int count) {
    model_array outputs[model_OUTPUTS];
    while (count--)
        if (model_run(context, inputs, outputs)) abort();
}
"""


class CArray(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", ctypes.c_int64 * 8))


def mlp(*widths):
    layers = [x for pair in itertools.pairwise(widths) for x in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def forces(atoms):
    """A pair potential on a neighbour list with 40 pairs for each atom."""
    net = mlp(1, 32, 32, 1)

    def model(positions, first, second):
        positions.stop_gradient = False
        squares = ((positions[first] - positions[second]) ** 2).sum(-1, keepdim=True)
        energy = net(ds.sqrt(squares + 0.1)).sum()
        return energy, -ds.grad(energy, positions)[0]

    specs = [InputSpec(["atoms", 3]), *[InputSpec(["pairs"], "int64")] * 2]
    return model, specs, [normal(atoms, 3), *RNG.integers(0, atoms, (2, 40 * atoms))]


def laplacian(points):
    net = mlp(2, 32, 32, 32, 1)

    def model(x):
        x.stop_gradient = False
        (slope,) = ds.grad(net(x).sum(), x, create_graph=True)
        return sum(ds.grad(slope[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(2))

    return model, [InputSpec([None, 2])], [normal(points, 2)]


def wide(rows):
    return mlp(512, 512, 512, 10), [InputSpec([None, 512])], [normal(rows, 512)]


def newton(rows):
    """A `while` around a gradient and a batch of small systems."""

    def model(a, b):
        x, system = ds.zeros_like(b), a @ a.transpose([0, 2, 1]) + 4 * ds.eye(4)
        while (residual := system @ x + ds.tanh(x) - b).abs().max() > 1e-4:
            x = x - ds.linalg.solve(system, residual)
        return x

    specs = [InputSpec(["n", 4, 4]), InputSpec(["n", 4, 1])]
    return model, specs, [normal(rows, 4, 4), normal(rows, 4, 1)]


def factorisation(name):
    def of_side(side):
        spec, function = InputSpec(["n", "n"], "float64"), getattr(ds.linalg, name)
        return lambda a: tuple(function(a)), [spec], [RNG.normal(size=(side, side))]

    return of_side


MODELS = {
    "forces": (forces, [8, 200, 5000]),
    "laplacian": (laplacian, [1, 40, 10_000]),
    "wide": (wide, [1, 256]),
    "newton": (newton, [1000]),
    **{name: (factorisation(name), [30, 200, 800]) for name in FACTORISATIONS},
}


def from_c(folder):
    _, code, _ = ds.jit.compile_library(folder / "model", folder / "model")
    source, shared = folder / "repeat.c", folder / "repeat.so"
    source.write_text(REPEAT)
    subprocess.run(["cc", "-shared", "-fPIC", source, code, "-lm", "-o", shared], check=True)
    library = ctypes.CDLL(str(shared))
    library.model_create.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.model_create(ds.get_num_threads()))

    def on(arrays):
        inputs = (CArray * len(arrays))(*[(x.ctypes.data, x.ndim, x.shape) for x in arrays])
        return lambda count: library.repeat(context, inputs, count)

    return on


def repeated(function, *arguments):
    def repeat(count):
        for _ in range(count):
            function(*arguments)

    return repeat


def from_python(folder, arrays):
    """Loaded anew, so that it plans for just these sizes."""
    return ds.no_grad()(repeated(ds.jit.load(folder / "model"), *map(ds.to_tensor, arrays)))


def from_onnxruntime(folder, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = ds.get_num_threads(), 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return repeated(session.run, None, {x.name: a for x, a in zip(session.get_inputs(), arrays)})


def seconds_per_call(repeat, count):
    start = time.perf_counter()
    repeat(count)
    return (time.perf_counter() - start) / count


def best_times(contestants):
    counts = [1 + int(SECONDS / min(seconds_per_call(x, 1) for _ in range(3))) for x in contestants]
    rounds = [list(map(seconds_per_call, contestants, counts)) for _ in range(ROUNDS)]
    return np.min(rounds, axis=0)


def report(name, folder):
    make, sizes = MODELS[name]
    model, specs, _ = make(1)
    ds.jit.save(model, folder / "model", specs)
    in_c, has_onnx = from_c(folder), name not in FACTORISATIONS
    if has_onnx:
        ds.onnx.export(model, folder / "model", specs)
    for size in sizes:
        arrays = make(size)[2]
        c, python = 1e6 * best_times([in_c(arrays), from_python(folder, arrays)])
        # By itself, since its threads spin for long after a call.
        onnx = f"{1e6 * best_times([from_onnxruntime(folder, arrays)])[0]:,.0f}" if has_onnx else ""
        print(f"| {name} | {size:,} | {c:,.1f} | {python:,.1f} | {c / python:.2f} | {onnx} |")


if __name__ == "__main__":
    print("| Model | Size | From C, µs | From Python, µs | Ratio | onnxruntime, µs |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            report(name, Path(folder))
