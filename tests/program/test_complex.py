"""Walks the primitives that take or give complex numbers, through real views of both."""

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.run import Executable, run_program
from dy2stat.program import primitives as prim
from dy2stat.program.ir import literal
from dy2stat.program.planar.arithmetic import FORMULAS
from dy2stat.program.primitive import PRIMITIVES
from tests.program.support import build, check_derivatives, run, unknown
from tests.program.test_onnx import check as check_in_onnxruntime
from tests.program.test_primitives import ON_COMPLEX, SAMPLES, operands

CASES = [
    case
    for case in SAMPLES
    if case.values[0].takes_complex or case.values[0] in ON_COMPLEX
    if any(isinstance(x, tuple) or x.dtype.kind == "c" for x in case.values[1].operands)
    if case.values[0] not in (prim.cast, prim.dim, prim.detach, prim.eq, prim.ne)
]


def through_real_views(primitive, sample):
    """The op as a function of real arrays, and such arrays. Its floats are made complex."""
    rng, arrays = np.random.default_rng(4), operands(primitive, sample)
    if primitive not in ON_COMPLEX:
        arrays = [
            x + 1j * rng.uniform(-1, 1, x.shape) if x.dtype.kind == "f" else x for x in arrays
        ]
    is_complex = [x.dtype.kind == "c" for x in arrays]

    def function(*views):
        values = [prim.as_complex(x) if flag else x for x, flag in zip(views, is_complex)]
        result = literal(primitive(*values, **sample.attrs))
        return prim.as_real(result) if result.is_complex else result

    return function, [prim.as_real(x) if flag else x for x, flag in zip(arrays, is_complex)]


@pytest.mark.parametrize(("primitive", "sample"), CASES)
def test_derivatives_are_those_of_the_real_function(primitive, sample):
    """So the cotangent of z is dL/dx + i dL/dy, which is PyTorch's convention."""
    function, views = through_real_views(primitive, sample)
    check_derivatives(function, *views, order=2, backends=())


def test_lowered_ops_agree_with_their_kernels_in_native_code_and_onnx():
    functions, groups = zip(*[through_real_views(*case.values) for case in CASES])
    arrays = [x for group in groups for x in group]

    def all_cases(*values):
        remaining = iter(values)
        return [f(*[next(remaining) for _ in group]) for f, group in zip(functions, groups)]

    run(build(all_cases, *arrays), *arrays)
    check_in_onnxruntime(build(all_cases, *map(unknown, arrays)), arrays, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 2e-5), ("complex128", 1e-13)])
def test_formulas_on_branch_cuts_and_at_extreme_sizes(dtype, tolerance):
    steps = np.array([0.0, -0.0, 1e-25, 0.3, -0.7, 1.5, -3, 30])
    z = prim.complex_(steps[:, None], steps).astype(dtype).ravel()
    large = np.array([3e25 + 4e25j, -1e30 + 2j, 2e-30 - 1e-30j], dtype)
    unary = [p for p in FORMULAS if p.elementwise and len(p.vjp) == 1 and p is not prim.integer_pow]

    def results(z, large):
        powers = [prim.pow_(z, 0.5 + 0.25j), prim.pow_(z, 0), prim.integer_pow(z, exponent=17)]
        return [f(z) for f in unary] + powers + [prim.sqrt(large), prim.log(large), 2j / large]

    program = build(results, z, large)
    compiled = run_program(Executable(program), [z, large])
    for got, wanted in zip(compiled, Interpreter(program)(z, large), strict=True):
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(np.isfinite(got), is_finite)
        np.testing.assert_allclose(got[is_finite], wanted[is_finite], tolerance, 1e-24)


def test_each_primitive_that_takes_complex_numbers_can_be_split():
    mixing = {p for p in PRIMITIVES.values() if p.takes_complex and not (p.is_linear or p.effect)}
    assert mixing - FORMULAS.keys() == {prim.dim, prim.cond, prim.loop, prim.custom_vjp}
