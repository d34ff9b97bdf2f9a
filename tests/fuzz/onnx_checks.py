"""Random graphs in onnxruntime, with its default optimizations on, against the interpreter."""

import warnings

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from dy2stat.program import primitives as prim
from dy2stat.program.location import ConversionError
from tests.fuzz.agreement import Reference
from tests.fuzz.graph_checks import generate
from tests.program.test_onnx import exported


def _grown(g, size):
    """A graph whose results pass through the numbers that an optimizer takes for 0 or 1."""
    g.grow(size)
    return [prim.neg(_nudged(g, x)) if x.dtype == np.float64 else x for x in g.results()]


def _nudged(g, x):
    return g.pick([lambda: x, lambda: x * (1 + 1e-9), lambda: prim.floor(x) + 1e-60])()


def check_onnx(seed, size):
    g, program = generate(seed, size, _grown)
    reference = Reference(program, g.arrays, absolute=[prim.sin, prim.cos])  # in onnxruntime
    if reference.fails:
        return "fails, and a runtime need not"
    if not program.outputs:
        return "has nothing to export"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*exported in float32")
            run = exported(program)
    except (ConversionError, UserWarning):
        return "refused"
    except Fail as error:
        if "Integer division by zero" not in str(error):
            raise
        return "divides by a constant 0 on some path, which onnxruntime refuses to load"
    reference.check("onnxruntime", run(*g.arrays))
    return "agrees"
