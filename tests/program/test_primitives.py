"""Walks the table, so that a new primitive is checked unasked."""

import numpy as np
import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import emit
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.primitives.linalg.matrices import symmetric_part
from dy2stat.program.types import type_of
from tests.program.support import build, check_derivatives, run, total, unknown

SAMPLES = [
    pytest.param(primitive, sample, id=f"{name}-{number}")
    for name, primitive in PRIMITIVES.items()
    for number, sample in enumerate(primitive.samples)
]
# These take or give complex numbers, and `test_complex.py` checks their derivatives.
ON_COMPLEX = {
    prim.complex_,
    prim.real,
    prim.imag,
    prim.conj,
    prim.as_real,
    prim.as_complex,
    prim.fourier,
}
DIFFERENTIABLE = [
    case
    for case in SAMPLES
    if case.values[0] not in ON_COMPLEX
    if case.values[0].rule(0) or case.values[0].rule(1)
    if case.values[0] is not prim.cast
    if any(np.asarray(x).dtype.kind == "f" or isinstance(x, tuple) for x in case.values[1].operands)
]


def operands(primitive, sample, dtype="float64"):
    rng = np.random.default_rng(1)
    arrays = [
        rng.uniform(*primitive.domain, x) if isinstance(x, tuple) else x for x in sample.operands
    ]
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def as_function(primitive, sample):
    def function(first, *others):
        first = symmetric_part(first) if primitive.symmetric else first
        return primitive(first, *others, **sample.attrs)

    return function


def test_every_primitive_with_a_kernel_has_samples():
    lacking = {p for p in PRIMITIVES.values() if not p.samples and not p.effect}
    assert lacking == {prim.constant, prim.cond, prim.loop, prim.custom_vjp}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("primitive", "sample"), SAMPLES)
def test_type_rule_and_both_back_ends_agree_with_the_kernel(primitive, sample, dtype):
    arrays = operands(primitive, sample, dtype)
    program = build(lambda *values: emit(primitive, values, sample.attrs), *arrays)
    for value, result in zip(program.outputs, run(program, *arrays), strict=True):
        assert value.type.admits(type_of(result))


@pytest.mark.parametrize(("primitive", "sample"), DIFFERENTIABLE)
def test_derivatives_to_third_order(primitive, sample):
    check_derivatives(as_function(primitive, sample), *operands(primitive, sample))


@pytest.mark.parametrize(("primitive", "sample"), DIFFERENTIABLE)
def test_derivatives_with_unknown_dimensions(primitive, sample):
    arrays = operands(primitive, sample)
    types = [unknown(array) for array in arrays]
    check_derivatives(as_function(primitive, sample), *arrays, order=2, types=types)


def test_a_cast_gives_its_gradient_the_operands_dtype():
    x = np.float32([1, 2])
    program = build(lambda v: gradients([3 * prim.cast(v, dtype=np.dtype("float64"))], [v]), x)
    np.testing.assert_array_equal(run(program, x)[0], np.float32([3, 3]), strict=True)


@pytest.mark.parametrize(
    "square", [lambda x: prim.integer_pow(x, exponent=2), lambda x: prim.pow_(x, 2)]
)
def test_powers_have_finite_derivatives_at_zero(square):
    def derivatives(x):
        results = [square(x)]
        for _ in range(4):
            results += gradients(results[-1:], [x])
        return results

    assert run(build(derivatives, np.array(0.0)), np.array(0.0)) == [0, 0, 2, 0, 0]


def test_a_product_with_zeros_has_the_right_hessian():
    def hessian_times_ones(x):
        return gradients([total(gradients([prim.prod(x, axes=(0,))], [x])[0])], [x])

    x = np.array([0.0, 0.0, 3.0])
    np.testing.assert_array_equal(run(build(hessian_times_ones, x), x)[0], [3, 3, 0])
