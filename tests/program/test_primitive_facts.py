"""What a primitive states of itself, the passes believe. Here each claim meets numbers."""

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter, run_kernel
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import emit, literal
from dy2stat.program.primitive import PRIMITIVES, listed
from tests.program.support import build
from tests.program.test_primitives import DIFFERENTIABLE, SAMPLES, operands

each_sample = pytest.mark.parametrize(("primitive", "sample"), SAMPLES)


def op_of(primitive, sample, arrays):
    return build(lambda *values: emit(primitive, values, sample.attrs), *arrays).body.ops[-1]


def replaced(arrays, positions, change):
    return [np.asarray(change(x), x.dtype) if i in positions else x for i, x in enumerate(arrays)]


def is_linear_in(op, arrays, group):
    rng = np.random.default_rng(2)
    other = replaced(arrays, group, lambda x: x + rng.uniform(-3, 3, x.shape))
    mixed = [
        np.asarray(1.5 * x - 2.25 * y) if i in group else x
        for i, (x, y) in enumerate(zip(arrays, other))
    ]
    try:
        (at_mixed,), (first,), (second,) = (run_kernel(op, x) for x in (mixed, arrays, other))
    except ValueError:
        return False
    return np.allclose(at_mixed, 1.5 * first - 2.25 * second, 1e-5, 1e-5)


@each_sample
def test_an_op_is_linear_where_it_says(primitive, sample):
    arrays = operands(primitive, sample)
    op = op_of(primitive, sample, arrays)
    assert all(is_linear_in(op, arrays, group) for group in op.linear_groups)


@pytest.mark.parametrize("primitive", [prim.mul, prim.div, prim.maximum, prim.recurrence])
def test_the_check_of_linearity_can_fail(primitive):
    arrays = operands(primitive, primitive.samples[0])
    assert not is_linear_in(op_of(primitive, primitive.samples[0], arrays), arrays, [0, 1])


def keeps_rows_apart(op, arrays, axis, positions):
    """Whether the results follow when the last row takes the place of the first."""

    def with_last_row_first(x):
        return np.take(x, [-1, *range(1, x.shape[axis])], axis)

    moved = run_kernel(op, replaced(arrays, positions, with_last_row_first))
    expected = map(with_last_row_first, run_kernel(op, arrays))
    return all(np.allclose(a, b, 1e-12, 0) for a, b in zip(moved, expected))


@each_sample
def test_rows_are_independent_where_an_op_says(primitive, sample):
    arrays = operands(primitive, sample)
    if primitive.elementwise:
        arrays = list(np.broadcast_arrays(*arrays))
    op = op_of(primitive, sample, arrays)
    axes, positions = (op.result.ndim, range(len(arrays))) if primitive.elementwise else op.rows
    assert all(keeps_rows_apart(op, arrays, axis, positions) for axis in range(axes))


def test_the_check_of_rows_can_fail():
    along_rows = prim.cumsum.samples[0]
    arrays = operands(prim.cumsum, along_rows)
    assert not keeps_rows_apart(op_of(prim.cumsum, along_rows, arrays), arrays, 0, [0])


def awkward_operands(arrays):
    """The arrays with one of them all zeros, far out of range or not a number, and its position."""
    for position, array in enumerate(arrays):
        fills = [0, -1, 99] + [np.nan, np.inf] * (array.dtype.kind == "f")
        for fill in fills:
            yield position, replaced(arrays, [position], lambda x, v=fill: np.full(x.shape, v))


def error_of(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    return None


@each_sample
def test_an_op_raises_what_it_says_and_nothing_else(primitive, sample):
    arrays = operands(primitive, sample)
    op = op_of(primitive, sample, arrays)
    errors = [(i, error_of(run_kernel, op, awkward)) for i, awkward in awkward_operands(arrays)]
    errors = [(position, error) for position, error in errors if error]
    if op.raises is None or primitive.raises.operand is None:
        assert not errors
    else:
        assert {position for position, _ in errors} == {primitive.raises.operand}
        assert all(isinstance(error, op.raises) for _, error in errors)


@pytest.mark.parametrize("primitive", [prim.slice_, prim.unslice])
def test_a_window_raises_by_its_sizes(primitive):
    with pytest.raises(primitive.raises.error):
        primitive(np.zeros(3), axis=0, step=1, sizes=(2, 3))


@pytest.mark.parametrize(
    ("primitive", "sample"),
    [
        pytest.param(p, s, id=name)
        for name, p in PRIMITIVES.items()
        for s in p.samples
        if p.decomposition
    ],
)
def test_a_decomposition_gives_the_kernels_results(primitive, sample):
    arrays = operands(primitive, sample)
    program = build(lambda *values: primitive.decomposition(*values, **sample.attrs), *arrays)
    expected = listed(primitive.numpy(*arrays, **sample.attrs))
    for result, reference in zip(Interpreter(program)(*arrays), expected, strict=True):
        np.testing.assert_allclose(result, reference, 1e-10, 1e-12)


@pytest.mark.parametrize(("primitive", "sample"), DIFFERENTIABLE)
def test_a_rule_raises_only_where_its_op_does(primitive, sample):
    def slopes(*values):
        results = [literal(y) for y in listed(primitive(*values, **sample.attrs))]
        grads = gradients([y for y in results if y.is_float], [x for x in values if x.is_float])
        return list(filter(None, grads))

    arrays = operands(primitive, sample)
    op, backward = op_of(primitive, sample, arrays), Interpreter(build(slopes, *arrays))
    for _, awkward in awkward_operands(arrays):
        if error_of(run_kernel, op, awkward) is None:
            backward(*awkward)
