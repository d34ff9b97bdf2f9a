"""Derivatives share their products only where nothing can tell them apart."""

import numpy as np
import pytest

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.simplify import simplify
from dy2stat.program.types import TensorType, type_of
from tests.program.support import total
from tests.program.test_forward_mode import ROWS, WIDTH, X, Y, compare, laplacian, network


def streams(program, *inputs):
    """How many values pass forwards through the square weight."""
    types = [*map(type_of, inputs), *(x.type for x in program.inputs[len(inputs) :])]
    return sum(
        op.primitive is prim.matmul
        and op.operands[1].shape == (WIDTH, WIDTH)
        and not op.attrs["transpose_b"]
        for op in simplify(program, types).body.ops
    )


def derivatives(x, y, weights):
    u = network(prim.concat(x, y, axis=1), weights)
    u_x, u_y = gradients([u], [x, y])
    return u, u_x, u_y, gradients([u_x], [x])[0], gradients([u_y], [y])[0]


@pytest.mark.parametrize("rows", [ROWS, None])
@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (lambda u, u_x, u_y, u_xx, u_yy: [u_xx + u_yy], 4),
        (lambda u, u_x, u_y, u_xx, u_yy: [u_y + u * u_x - u_xx / 100], 3),
        (lambda u, u_x, u_y, u_xx, u_yy: [u * u_xx - 3 * (u * u_yy), u_x], 4),
        (lambda u, u_x, u_y, u_xx, u_yy: [u_xx + u * u_yy], 5),
        (lambda u, u_x, u_y, u_xx, u_yy: [u_xx + u_yy, u_xx], 5),
        (lambda u, u_x, u_y, u_xx, u_yy: [u_xx + u_yy, u_xx - u_yy], 5),
        (lambda u, u_x, u_y, u_xx, u_yy: [u_xx + prim.detach(u_yy)], 5),
        (lambda u, u_x, u_y, u_xx, u_yy: [u_xx * u_yy + u_yy - u_yy], 5),
    ],
)
def test_only_a_fixed_sum_collapses(results, expected, rows):
    def step(x, y, *weights):
        values = results(*derivatives(x, y, weights))
        return [*values, *gradients([total(values[0] * values[0])], weights)]

    _, chosen = compare(step, X, Y, types=[TensorType(X.dtype, (rows, 1))] * 2)
    assert streams(chosen, X, Y) == expected


def test_a_biharmonic_needs_nine_streams():
    def residual(x, y, *weights):
        return laplacian(laplacian(network(prim.concat(x, y, axis=1), weights), x, y), x, y)

    assert streams(compare(residual, X, Y)[1], X, Y) == 9


def test_a_later_gradient_still_reaches_one_term():
    def step(x, y, *weights):
        *_, u_xx, u_yy = derivatives(x, y, weights)
        wide = prim.broadcast(u_yy, sizes=(ROWS, 5))
        loss = total(prim.sin(u_xx + u_yy)) + total(wide * wide)
        return gradients([loss], [u_yy, wide, *weights])

    compare(step, X, Y)


def test_a_row_of_nan_stays_in_its_row():
    def residual(x, y, *weights):
        return laplacian(network(prim.concat(x, y, axis=1), weights), x, y)

    compare(residual, np.where(np.arange(ROWS)[:, None] == 3, np.nan, X), Y)
