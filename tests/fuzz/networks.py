"""Random training steps on a batch of rows: what row tiling and forward mode are made for."""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from tests.fuzz.arrays import random_array
from tests.fuzz.graphs import ROWS
from tests.program.support import total

WIDTHS = [1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 16, 17, 20, 25]
ACTIVATIONS = [
    *[prim.tanh, prim.tanh, prim.sin, prim.sigmoid, prim.softplus],
    lambda z: prim.maximum(z, 0),
    lambda z: z * prim.sigmoid(z),
    lambda z: 0.5 * z * (1 + prim.erf(z * 0.7)),
    lambda z: prim.where(z > 0, z, prim.expm1(z)),
    lambda z: prim.exp(-prim.integer_pow(z, exponent=2)),
    lambda z: z / prim.sqrt(1 + prim.keep_axes(prim.sum_(z * z, axes=(1,)), z, (1,))),
    lambda z: prim.exp(z - prim.keep_axes(prim.logsumexp(z, axes=(1,)), z, (1,))),
    lambda z: prim.tanh(z - prim.sum_(z, axes=(0,)) / z.shape[0]),
]


def training_step(g, size):
    """The results of a step with up to `size` layers and derivatives in all."""
    is_wide = g.chance(0.05)  # enough for the dense kernels
    rows = g.pick(ROWS[:-2] if is_wide else ROWS)
    widths = [64, 65, 100, 130, 300] if is_wide else WIDTHS
    columns = g.pick([[1], [1, 1], [2], [3], [2, 1], [g.pick(widths)]])
    points = [g.given(random_array(g.rng, (rows, n), g.dtype, g.wild), 0) for n in columns]
    weights = []
    order = g.random.randint(0, min(size // 2, 3))
    hidden = prim.concat(*points, axis=1)
    for _ in range(g.random.randint(1, min(size - order, 3))):
        hidden = g.pick(ACTIVATIONS)(_linear(g, hidden, g.pick(widths), weights))
        g.values.append(hidden)
        if g.chance(0.4):
            hidden = _varied(g, hidden)
    field = _linear(g, hidden, g.pick([1, 1, 2, 3]), weights)
    residual = field
    for _ in range(order):
        field = _derivative(g, field, g.pick(points))
        residual = residual * g.pick([0.5, field]) + field if g.chance(0.5) else field
    loss = total(residual * residual) / rows
    wanted = [x for x in (*weights, *points) if g.chance(0.7)]
    grads = gradients([loss], wanted) if wanted and g.chance(0.7) else []
    extras = [x for x in (residual, hidden) if g.chance(0.3)]
    return [loss, *filter(None, grads), *extras, *g.faults]


def _linear(g, x, width, weights):
    is_flipped = g.chance(0.15)
    shape = (x.shape[1], width)[:: -1 if is_flipped else 1]
    weights.append(g.given(g.rng.normal(0, x.shape[1] ** -0.5, shape).astype(g.dtype), 0))
    product = prim.matmul(x, weights[-1], transpose_a=False, transpose_b=is_flipped)
    if g.chance(0.2):
        return product
    weights.append(g.given(random_array(g.rng, (width,), g.dtype), 0))
    return product + weights[-1]


def _varied(g, hidden):
    """`hidden` after any move at all, brought back to the same rows."""
    moved = g.cast(g.step(hidden), g.dtype)
    rows, size = hidden.shape[0], moved.type.size
    if 0 < size <= 64 * rows and size % rows == 0:
        return prim.reshape(moved, sizes=(rows, size // rows))
    return g.fit(moved, hidden)


def _derivative(g, field, point):
    output = total(field) if g.chance(0.5) else field
    cotangent = g.fresh(output.shape, g.dtype) if g.chance(0.1) else None
    (grad,) = gradients([output], [point], [cotangent])
    column = int(g.rng.integers(point.shape[1]))
    return prim.slice_(grad or point * np.zeros((), g.dtype), axis=1, step=1, sizes=(column, 1))
