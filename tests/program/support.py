"""Builds and runs programs straight on the IR."""

import os

import numpy as np

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.run import BACKENDS, Executable, run_program
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import Builder, Program, literal
from dy2stat.program.primitive import listed
from dy2stat.program.simplify import simplify
from dy2stat.program.types import TensorType, type_of
from dy2stat.program.verifier import verify

EXHAUSTIVE = bool(os.environ.get("DY2STAT_TEST_ALL"))
# XLA is slow to compile, and has quick tests of its own.
TESTED_BACKENDS = [name for name in BACKENDS if EXHAUSTIVE or name != "xla"]


def build(function, *examples):
    """The program of `function`, which takes Values like these arrays or types."""
    with Builder() as builder:
        types = [x if isinstance(x, TensorType) else type_of(x) for x in examples]
        results = function(*[builder.block.add_param(type) for type in types])
        results = results if isinstance(results, list | tuple) else [results]
        builder.block.results = [literal(result) for result in results]
    program = Program(builder.block)
    verify(program)
    return program


def unknown(array):
    return TensorType(array.dtype, (None,) * array.ndim)


def run(program, *arrays, backends=TESTED_BACKENDS):
    """The program's results, after checking that simplifying and native code change nothing."""
    expected = Interpreter(program)(*arrays)
    verify(simplify(program))
    verify(simplify(program, [type_of(array) for array in arrays]))
    for backend in backends:
        results = run_program(Executable(program, backend), arrays)
        for result, reference in zip(results, expected, strict=True):
            tolerance = 1e-4 if result.dtype in (np.float32, np.complex64) else 1e-9
            np.testing.assert_allclose(
                result, reference, rtol=tolerance, atol=tolerance / 10, strict=True
            )
    return expected


def total(x):
    return prim.sum_(x, axes=tuple(range(x.ndim)))


def check_derivatives(function, *arrays, order=3, types=None, backends=TESTED_BACKENDS):
    """Compare each directional derivative with central differences of the one before."""
    rng = np.random.default_rng(0)
    moves = [rng.normal(size=a.shape) if a.dtype.kind == "f" else None for a in arrays]

    def derivatives(*values):
        floats = [(x, move) for x, move in zip(values, moves) if move is not None]
        outputs = [literal(y) for y in listed(function(*values))]
        results = [sum(total(prim.sin(y)) for y in outputs if y.is_float)]
        for _ in range(order):
            grads = gradients([results[-1]], [x for x, _ in floats])
            terms = [total(grad * move) for grad, (_, move) in zip(grads, floats) if grad]
            results.append(sum(terms, literal(0.0)))
        return results

    program = build(derivatives, *(types or arrays))

    def at(step):
        moved = [a if m is None else np.asarray(a + step * m) for a, m in zip(arrays, moves)]
        return np.array(Interpreter(program)(*moved))

    step = 1e-6
    differences = (at(step) - at(-step)) / (2 * step)
    results = run(program, *arrays, backends=backends)
    np.testing.assert_allclose(results[1:], differences[:-1], rtol=2e-5, atol=1e-6)
