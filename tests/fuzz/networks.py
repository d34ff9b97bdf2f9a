"""Random training steps on a batch of rows: what row tiling and forward mode are made for."""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients import gradients
from tests.fuzz.arrays import random_array
from tests.fuzz.graphs import ROWS
from tests.fuzz.moves import indexed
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
    is_wide = g.chance(0.1)  # enough for the dense kernels
    rows = g.pick([9, 20, 33, 64, 70, 129] if is_wide else [*ROWS, 256, 300, 515])
    network = _Network(g, [64, 65, 100, 130, 300] if is_wide else WIDTHS)
    columns = g.pick([[1], [1, 1], [2], [3], [2, 1], [g.pick(network.widths)]])
    points = [g.given(random_array(g.rng, (rows, n), g.dtype, g.wild), 0) for n in columns]
    order = g.random.randint(0, min(size // 2, 3))
    layers = [network.plain, network.gated, network.summed] * 2
    if g.chance(0.6):  # most of these rule out forward mode
        layers += [network.varied, network.messages] * 3 + [network.per_row, network.recurrent]
    hidden = network.plain(prim.concat(*points, axis=1))
    for _ in range(g.random.randint(0, min(size - order, 2))):
        hidden = g.pick(layers)(hidden)
    field = network.linear(hidden, g.pick([1, 1, 2, 3]))
    residual = _residual(g, field * g.pick([1, 1, _column(g, points[0])]), points, order)
    loss = total(residual * residual) / rows
    wanted = [x for x in (*network.weights, *points) if g.chance(0.7)]
    grads = gradients([loss], wanted) if wanted and g.chance(0.7) else []
    extras = [x for x in (residual, hidden) if g.chance(0.3)]
    return [loss, *filter(None, grads), *extras, *g.faults]


class _Network:
    def __init__(self, g, widths):
        self.g = g
        self.widths = widths
        self.weights = []

    def weight(self, shape, scale=1.0):
        array = self.g.rng.normal(0, scale, shape).astype(self.g.dtype)
        self.weights.append(self.g.given(array, constant=0))
        return self.weights[-1]

    def linear(self, x, width):
        is_flipped = self.g.chance(0.15)
        weight = self.weight((x.shape[1], width)[:: -1 if is_flipped else 1], x.shape[1] ** -0.5)
        product = prim.matmul(x, weight, transpose_a=False, transpose_b=is_flipped)
        return product if self.g.chance(0.2) else product + self.weight((width,))

    def plain(self, x, width=None):
        activation = self.g.pick(ACTIVATIONS)
        self.g.values.append(activation(self.linear(x, width or self.g.pick(self.widths))))
        return self.g.values[-1]

    def gated(self, x):
        return x * self.plain(x, x.shape[1])

    def summed(self, x):
        width = self.g.pick(self.widths)
        return prim.tanh(self.linear(x, width) - self.linear(prim.sin(x), width))

    def messages(self, x):
        """The rows are the edges of a graph: scatter them to its nodes, and gather from there."""
        g, nodes, edges = self.g, self.g.pick([1, 7, 40, 200]), x.shape[:1]
        sent = self.linear(x, g.pick(self.widths)) if g.chance(0.5) else x
        table = indexed(
            g, edges, nodes, lambda i: prim.scatter_add(sent, i, axis=0, sizes=(nodes,))
        )
        table = prim.tanh(table * min(nodes / x.shape[0], 1))
        return self.plain(indexed(g, edges, nodes, lambda i: prim.take(table, i, axis=0)))

    def per_row(self, x):
        """A small matrix product in each row."""
        rows, side, flips = x.shape[0], self.g.pick([1, 2, 3]), self.g.rng.random(2) < 0.5
        a, b = (prim.reshape(self.plain(x, side**2), sizes=(rows, side, side)) for _ in "ab")
        product = prim.matmul(a, b, transpose_a=bool(flips[0]), transpose_b=bool(flips[1]))
        return prim.reshape(product, sizes=(rows, side**2))

    def recurrent(self, x):
        weight = self.weight((x.shape[1],) * 2, x.shape[1] ** -0.5)

        def body(carries, _):
            product = prim.matmul(carries[0], weight, transpose_a=False, transpose_b=False)
            return np.True_, [prim.tanh(product + x)], []

        return regions.loop(body, [x], limit=self.g.given(np.int64(self.g.pick([0, 3])))).carries[0]

    def varied(self, x):
        """Any move at all, brought back to the same rows."""
        moved = self.g.cast(self.g.step(x), self.g.dtype)
        rows, size = x.shape[0], moved.type.size
        if 0 < size <= 64 * rows and size % rows == 0:
            return prim.reshape(moved, sizes=(rows, size // rows))
        return self.g.fit(moved, x)


def _residual(g, field, points, order):
    """A sum of derivatives up to `order`, with coefficients that are constant or not."""
    terms = [field]
    for _ in range(order):
        sources = terms[-g.pick([1, 2]) :]
        terms += [_derivative(g, g.pick(sources), g.pick(points)) for _ in range(g.pick([1, 2]))]
    residual = terms[-1]
    for term in terms[:-1]:
        if g.chance(0.6):
            residual = g.pick([prim.add, prim.sub])(residual, term * g.pick([1, 1, 0.3, field]))
    return residual


def _derivative(g, field, point):
    output = total(field) if g.chance(0.5) else field
    cotangent = g.fresh(output.shape, g.dtype) if g.chance(0.1) else None
    return _column(g, gradients([output], [point], [cotangent])[0] or point * 0)


def _column(g, x):
    return prim.slice_(x, axis=1, step=1, sizes=(g.random.randrange(x.shape[1]), 1))
