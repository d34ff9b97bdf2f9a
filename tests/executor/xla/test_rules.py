"""Walks the table of primitives, so that one which XLA cannot run is noticed."""

import numpy as np
import pytest

from dy2stat.executor import xla
from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.run import Executable, run_program
from dy2stat.program import primitives as prim
from dy2stat.program.ir import emit
from dy2stat.program.primitive import PRIMITIVES, listed, sample
from tests.program.support import build
from tests.program.test_primitives import ON_COMPLEX, operands

REMOVED_BY_SIMPLIFY = {prim.copy, prim.detach, prim.custom_vjp, *ON_COMPLEX}
LOWERED = [(p, each) for p in PRIMITIVES.values() if xla.is_lowered(p) for each in p.samples]
EDGES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -3.5, 49.0, 700.0])


def check(function, arrays):
    """One computation for many ops, since compiling is what takes time."""
    program = build(function, *arrays)
    executable = Executable(program, "xla")
    results = run_program(executable, arrays)
    assert "one XLA computation" in executable.latest.explain()
    for value, *pair in zip(program.outputs, results, Interpreter(program)(*arrays), strict=True):
        tolerance = 1e-5 if value.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(*pair, tolerance, 1e-14, err_msg=repr(value), strict=True)
    return results


def check_samples(samples, prepare=lambda x, zero: x):
    groups = [operands(*each) for each in samples]

    def function(zero, *inputs):
        unread, results = iter(inputs), []
        for (primitive, each), group in zip(samples, groups):
            values = [prepare(next(unread), zero) for _ in group]
            results += listed(emit(primitive, values, each.attrs))
        return results

    check(function, [np.array(0), *(x for group in groups for x in group)])


def test_every_primitive_has_a_rule_or_a_decomposition():
    lacking = {p for p in PRIMITIVES.values() if not xla.is_lowered(p) and not p.decomposition}
    assert lacking - REMOVED_BY_SIMPLIFY == {prim.print_}


def test_the_rules_agree_with_the_kernels():
    higher = [(p, sample(EDGES * 20, order=5)) for p in (prim.bessel_i, prim.bessel_ie)]
    transforms = [(prim.fourier, each) for each in prim.fourier.samples]
    check_samples([*dict(LOWERED).items(), *higher, *transforms])


def test_no_rule_reads_the_padding():
    def padded(x, zero):
        """The same values, with a size that data decides and a poisonous item after them."""
        for axis, size in enumerate(x.shape):
            poison = np.nan if x.is_float else 99
            sizes = [1 if i == axis else prim.size_of(x, i) for i in range(x.ndim)]
            end = prim.broadcast(np.asarray(poison).astype(x.dtype), sizes=tuple(sizes))
            x = prim.concat(x, end, axis=axis)
            x = prim.slice_(x, axis=axis, step=1, sizes=(0, zero + size))
        return x

    def takes_padding(primitive):
        module = xla.lowering.RULES[primitive].__module__
        is_plain = module.endswith("elementwise") and primitive not in (prim.where, prim.mod)
        return primitive is prim.matmul or not (is_plain or module.endswith("dense"))

    check_samples([(p, each) for p, each in dict(LOWERED).items() if takes_padding(p)], padded)


def test_edge_values_are_kept():
    def function(x):
        column = prim.reshape(x, sizes=(len(EDGES), 1))
        pairs = [p(column, x) for p in (prim.floor_div, prim.mod, prim.maximum, prim.pow_)]
        orders = [p(x, axis=0) for p in (prim.argsort, prim.argmax, prim.cummax)]
        return [x / 49.0, prim.log(prim.exp(x * 2.0)), prim.max_(x, axes=(0,)), *pairs, *orders]

    assert check(function, [EDGES])[0][9] == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_numbers_are_the_same_bit_for_bit(dtype):
    attrs, key = {"sizes": (5, 7), "dtype": np.dtype(dtype)}, np.array(-(2**62) + 5)
    (drawn,) = check(lambda key: prim.random(key, **attrs), [key])
    np.testing.assert_array_equal(drawn, prim.random(key, **attrs))


def test_polygamma_far_below_zero():
    x = np.array([-1e-10, -0.3, -8.6, -12.25, -40.9, -2788.51, 0.2, 30.0])
    check(lambda x: [prim.polygamma(x, order=order) for order in (1, 2, 3)], [x])
