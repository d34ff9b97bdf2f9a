"""Random graphs that are large enough for the rewrites and layouts that small ones never meet."""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients import gradients
from dy2stat.program.primitives.convolution import ConvGeometry
from tests.program.support import total


def _input(g, shape, scale=1.0):
    return g.given(g.rng.normal(0, scale, shape).astype(g.dtype), constant=0)


def _with_gradients(g, results):
    inputs = [x for x in g.block.params if x.is_float and g.chance(0.8)]
    grads = gradients([sum(map(g.summary, results))], inputs) if inputs else []
    return [*results, *filter(None, grads)]


def outer_products(g, size):
    """Per-sample gradients, as they are scaled, squared and summed."""
    batch = g.pick([1, 2, 5, 16, 33])
    rows, columns = g.pick([(16, 16), (16, 17), (33, 8), (5, 70), (1, 256), (300, 1), (15, 17)])

    def fresh():
        sides = _input(g, (batch, rows, 1)), _input(g, (batch, 1, columns))
        return prim.mul(*sides[:: g.pick([1, -1])])

    def number(x):
        shape = g.pick([(), (1,), (batch, *[1] * (x.ndim - 1)), x.shape[-1:]])
        return 2 + prim.sin(_input(g, shape))

    shapes = [(rows * columns,), (rows, columns), (columns, rows), (1, rows, columns)]
    moves = [
        lambda x: x * number(x),
        lambda x: number(x) * x,
        lambda x: x / number(x),
        lambda x: x * x,
        lambda x: x * prim.reshape(fresh(), sizes=x.shape),
        lambda x: prim.reshape(x, sizes=(batch, *g.pick(shapes))),
    ]
    x, results = fresh(), []
    for _ in range(size):
        x = g.pick(moves)(x)
        axes = g.pick([(0,), (0,), tuple(range(1, x.ndim)), tuple(range(1, x.ndim)), (1,)])
        results = [*results[: g.pick([0, 1])], prim.sum_(x, axes=axes)]
    return _with_gradients(g, results) if g.chance(0.3) else results


def convolutions(g, size):
    """A few layers on planes of some hundred pixels, and their gradients."""
    plane = g.pick([(23, 24), (16, 37), (40, 19), (1, 530), (6, 100)])
    x = _input(g, (g.pick([1, 2, 3]), g.pick([1, 2, 4, 8, 9]), *plane))
    for _ in range(1 + size // 3):
        channels, sides = x.shape[1], x.shape[2:]
        groups = g.pick([n for n in (1, 1, 2, channels) if channels % n == 0])
        taps = [g.pick([1, 2, 3, 3, 5]) if side > 9 else 1 for side in sides]
        geometry = ConvGeometry(
            g.pick([(1, 1)] * 6 + [(1, 2), (2, 2)]),
            tuple(g.random.randint(0, n - g.chance(0.9)) for n in taps for _ in "ab"),
            tuple(g.pick([1, 1, 2]) for _ in "hw"),
            groups,
        )
        kernel = (groups * g.pick([1, 2, 8 // groups + 1]), channels // groups, *taps)
        weight = _input(g, kernel, np.prod(kernel[1:]) ** -0.5)
        x = prim.tanh(prim.conv(x, weight, **geometry._asdict()))
    return _with_gradients(g, [x])


def recurrence(g, size):
    """A loop whose trips multiply a few rows by the same matrices, either way round."""
    rows, (width, hidden) = g.pick([1, 1, 1, 2, 9]), g.random.choices([3, 9, 20, 67, 70, 131], k=2)
    flips = [g.chance(0.5) for _ in "ab"]
    matrices = [_input(g, (width, hidden)[:: -1 if flip else 1], 0.1) for flip in flips]

    def product(x, is_back):
        matrix, flip = g.pick([*zip(matrices, flips)])
        if g.chance(0.7):
            return prim.matmul(x, matrix, transpose_a=False, transpose_b=flip != is_back)
        turned = prim.matmul(matrix, x, transpose_a=flip == is_back, transpose_b=True)
        return prim.transpose(turned, perm=(1, 0))

    def body(carries, items):
        x = carries[0] + items[0]
        for _ in range(1 + size // 3):
            inner = product(x, False)
            x = product(prim.tanh(inner), True) + g.pick([0, x])
        return np.True_, [x], [inner]

    inputs = _input(g, (trips := g.pick([1, 3, 6]), rows, width))
    limit = g.given(np.int64(trips), constant=0.5)
    _, carries, stacked = regions.loop(body, [_input(g, (rows, width))], [inputs], limit=limit)
    results = [*carries, *stacked[: g.pick([0, 1])]]
    return _with_gradients(g, results) if g.chance(0.6) else results


def pairs(g, size):
    """An energy of all pairs of points."""
    count, dimensions = g.pick([9, 20, 37]), g.pick([2, 3, 4])
    x = _input(g, (count, dimensions))
    apart = prim.reshape(x, sizes=(count, 1, dimensions)) - prim.reshape(x, sizes=(1, *x.shape))
    for _ in range(size // 2):
        apart = g.pick([prim.sin, prim.tanh])(apart * _input(g, g.pick([(), (dimensions,)])))
    return _with_gradients(g, [prim.exp(-prim.sum_(apart * apart, axes=(2,)))])


def scores(g, size):
    """Ops on a matrix over all pairs, along either axis, as in attention and kernel sums."""
    batch = g.pick([(), (), (1,), (2,), (3,)])
    rows, columns = g.random.choices([5, 6, 7, 12, 13], k=2)

    def kept(reduce, x):
        axes = (g.random.randrange(x.ndim),)
        return prim.keep_axes(reduce(x, axes=axes), x, axes)

    def times(x, width):
        flips = {"transpose_a": g.chance(0.4), "transpose_b": g.chance(0.4)}
        if g.chance(0.3):
            shape = (width, x.shape[-1 if flips["transpose_b"] else -2])
            other = _input(g, batch + shape[:: -1 if flips["transpose_a"] else 1], 0.3)
            return prim.matmul(other, x, **flips)
        shape = (x.shape[-2 if flips["transpose_a"] else -1], width)
        other = _input(g, batch + shape[:: -1 if flips["transpose_b"] else 1], 0.3)
        return prim.matmul(x, other, **flips)

    def turned(x):
        return prim.transpose(x, perm=(*range(len(batch)), x.ndim - 1, x.ndim - 2))

    moves = [
        prim.tanh,
        turned,
        lambda x: x + turned(x) if x.shape[-1] == x.shape[-2] else x * x,
        lambda x: x * _input(g, tuple(g.pick([n, 1]) for n in x.shape)),
        lambda x: prim.exp(x - kept(prim.max_, x)),
        lambda x: x / (1 + kept(prim.sum_, x * x)),
        lambda x: x * prim.cos(total(prim.sin(x))),
        lambda x: prim.cumsum(x, axis=g.random.randrange(x.ndim)) * 0.2,
        lambda x: prim.concat(x, prim.sin(x), axis=x.ndim - g.pick([1, 2])),
        lambda x: times(x, g.pick([6, 13])),
    ]
    x, results = times(_input(g, (*batch, rows, 2)), columns), []
    for _ in range(size):
        x = g.pick(moves)(x)
        ends = [lambda x: times(x, 2), lambda x: kept(prim.sum_, x), prim.neg]
        results = [*results[: g.pick([0, 1])], g.pick(ends)(x)]
    if g.chance(0.3):
        results = [prim.cos(total(results[-1]))]
    return _with_gradients(g, results) if g.chance(0.6) else results


def thin_matmuls(g, size):
    """Each side is short or long, and each operand lies either way round."""
    batch = g.pick([(), (), (1,), (3,)])
    rows, columns = (g.pick([1, 2, 3, 5, 8, 13, 16, 17, 40, 133]) for _ in "mn")
    depth = g.pick([3, 16, 33, 130, 256, 1031])
    flips = {"transpose_a": g.chance(0.3), "transpose_b": g.chance(0.6)}
    shapes = zip([(rows, depth), (depth, columns)], flips.values())
    a, b = (_input(g, batch + shape[:: -1 if flip else 1]) for shape, flip in shapes)
    results = [prim.matmul(a, b, **flips)]
    return _with_gradients(g, results) if size > 2 else results


KINDS = [outer_products, convolutions, recurrence, thin_matmuls, convolutions, recurrence, pairs]
