"""Walks the table: on finite values, a mask must change no derivative of any primitive."""

import functools

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.primitive import listed
from tests.program.support import build, total, unknown
from tests.program.test_primitives import DIFFERENTIABLE, as_function, operands


def conditions(shape):
    """One that varies along every axis, and one along the first only."""
    rng = np.random.default_rng(0)
    shapes = shape, shape[:1] + (1,) * (len(shape) - 1)
    return [(np.arange(int(np.prod(s))) + rng.integers(2)).reshape(s) % 3 == 1 for s in shapes]


@pytest.mark.parametrize(("sizes", "kinds"), [("known", [0, 1]), ("unknown", [0])])
@pytest.mark.parametrize(("primitive", "sample"), DIFFERENTIABLE)
def test_select_has_the_derivatives_of_where(primitive, sample, sizes, kinds):
    arrays, function = operands(primitive, sample), as_function(primitive, sample)
    shapes = [np.shape(result) for result in listed(function(*arrays))]

    def derivatives(choose, *values):
        floats, found = [x for x in values if x.is_float], []
        for kind in kinds:
            results = zip(listed(function(*values)), shapes)
            latest = [choose(conditions(shape)[kind], y, 0) for y, shape in results if y.is_float]
            for _ in range(2 if latest else 0):
                latest = [
                    *filter(None, gradients([sum(total(prim.sin(y)) for y in latest)], floats))
                ]
                found += latest
        return found

    types = [unknown(array) for array in arrays] if sizes == "unknown" else arrays
    masked, plain = (
        Interpreter(build(functools.partial(derivatives, choose), *types))(*arrays)
        for choose in (prim.select, prim.where)
    )
    for found, expected in zip(masked, plain, strict=True):
        np.testing.assert_allclose(found, expected, 1e-9, 1e-12, strict=True)
