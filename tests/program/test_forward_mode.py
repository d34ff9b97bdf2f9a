"""Forward mode must give what nested reverse mode gives, with fewer products."""

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import choose_modes, gradients
from dy2stat.program.simplify import simplify
from dy2stat.program.types import TensorType
from dy2stat.program.verifier import verify
from tests.program.support import build, run, total

ROWS, WIDTH = 37, 24
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(-1, 1, (2, ROWS, 1))
WEIGHTS = [
    RNG.normal(0, 0.4, shape) for shape in [(2, WIDTH), (WIDTH,), (WIDTH, WIDTH), (WIDTH, 1)]
]
ACTIVATIONS = {
    "tanh": prim.tanh,
    "sin": prim.sin,
    "silu": lambda z: z * prim.sigmoid(z),
    "gelu": lambda z: 0.5 * z * (1 + prim.erf(z * 0.7)),
    "elu": lambda z: prim.where(z > 0, z, prim.expm1(z)),
}


def product(a, b):
    return prim.matmul(a, b, transpose_a=False, transpose_b=False)


def network(points, weights, activation=prim.tanh):
    first, bias, second, last = weights
    return product(activation(product(activation(product(points, first) + bias), second)), last)


def laplacian(u, x, y):
    u_x, u_y = gradients([u], [x, y])
    return gradients([u_x], [x])[0] + gradients([u_y], [y])[0]


def column(x, position):
    return prim.slice_(x, axis=1, step=1, sizes=(position, 1))


def products(program):
    return sum(op.primitive is prim.matmul for op in simplify(program).body.ops)


def compare(step, *inputs, types=None):
    """The program in reverse mode and in the cheapest mode, which must agree."""
    reverse = build(step, *(types or inputs), *WEIGHTS)
    chosen = choose_modes(reverse).program
    verify(chosen)
    expected = Interpreter(reverse)(*inputs, *WEIGHTS)
    for result, reference in zip(run(chosen, *inputs, *WEIGHTS), expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-8, atol=1e-9, strict=True)
    return reverse, chosen


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_fourth_derivatives_need_under_half_the_products(activation):
    def step(x, y, *weights):
        u = network(prim.concat(x, y, axis=1), weights, ACTIVATIONS[activation]) * (x * y - 1)
        residual = laplacian(laplacian(u, x, y), x, y)
        return [residual, *gradients([total(residual * residual)], [*weights, x])]

    reverse, chosen = compare(step, X, Y)
    assert products(chosen) < products(reverse) / 2


@pytest.mark.parametrize("rows", [ROWS, None])
def test_columns_of_one_input_with_sums_and_cotangents(rows):
    def step(points, *weights):
        result = network(points, weights)
        for position in (0, 1, 1):
            result = column(gradients([total(result)], [points])[0], position)
        return gradients([result], [points], [prim.sin(column(points, 0))])

    types = [TensorType(X.dtype, (rows, 2))]
    reverse, chosen = compare(step, np.hstack([X, Y]), types=types)
    assert chosen is not reverse


@pytest.mark.parametrize(
    "spoil",
    [
        lambda u, x, y: u - prim.sum_(u, axes=(0,)),
        lambda u, x, y: u * prim.flip(x, 0),
        lambda u, x, y: u * prim.reshape(y, sizes=(ROWS,)),
        lambda u, x, y: u * prim.detach(u) + prim.maximum(x, y) * u,
        lambda u, x, y: u * prim.sqrt(x * x + y * y),
    ],
)
def test_ops_that_mix_rows_or_lack_a_rule_stay_right(spoil):
    def step(x, y, *weights):
        u = spoil(network(prim.concat(x, y, axis=1), weights), x, y)
        return laplacian(laplacian(u, x, y), x, y)

    compare(step, X, Y)


def test_targets_that_depend_on_each_other():
    def step(x, *weights):
        y = prim.sin(x)
        return laplacian(laplacian(network(prim.concat(x, y, axis=1), weights), x, y), x, y)

    compare(step, X)


def test_an_unknown_row_count_may_be_one():
    def step(x, y, *weights):
        u = network(prim.concat(x + y, y, axis=1), weights)
        return laplacian(laplacian(u, x, y) * y, x, y)

    compare(step, X[:1], Y, types=[TensorType(X.dtype, (None, 1))] * 2)


def test_a_first_derivative_stays_in_reverse_mode():
    def step(points, *weights):
        return gradients([network(points, weights)], [points])

    reverse, chosen = compare(step, np.hstack([X, Y]))
    assert chosen is reverse
