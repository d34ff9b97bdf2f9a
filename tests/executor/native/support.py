"""Runs programs on the native back end alone."""

import numpy as np

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.run import Executable
from tests.program.support import build


def randoms(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.uniform(-3, 3, shape)).astype(dtype) for shape in shapes]


def compiled(function, *arrays):
    return Executable(build(function, *arrays), "native").runner(arrays)


def agree(function, *arrays, interpreted=False):
    """Check native code against the interpreter, and return the runner."""
    program = build(function, *arrays)
    runner = Executable(program, "native").runner(arrays)
    before = [array.copy() for array in arrays]
    for result, expected in zip(runner(*arrays), Interpreter(program)(*arrays), strict=True):
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(result, expected, strict=True)
            continue
        tolerance = 100 * np.finfo(expected.dtype).eps
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(result, expected, 0, tolerance * scale, strict=True)
    for array, original in zip(arrays, before):
        np.testing.assert_array_equal(array, original)
    assert ("none interpreted" not in runner.explain()) == interpreted, runner.explain()
    return runner
