"""Random finite-difference schemes and their gradients: margins, shifts and writes to interiors."""

from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.types import replace_axis

# The last side is around the edges of vectors. The longest are enough for several threads.
_SIDES = [1, 2, 3, 4, 6, 9, 12, 19]
_LAST_SIDES = [2, 5, 15, 16, 17, 18, 20, 31, 32, 33, 34, 47, 48, 50, 65, 130]


def scheme(g, size):
    """A few fields on one grid, each made from those before it."""
    shape = (*[g.pick(_SIDES) for _ in range(g.pick([0, 1, 1, 2]))], g.pick(_LAST_SIDES))
    if len(shape) < 3 and g.chance(0.2):
        shape = (g.pick([70, 301]), *shape[1:])
    dtype = g.any_dtype() if g.chance(0.15) else g.dtype
    fields = [g.as_number(g.fresh(shape, dtype)) for _ in range(2)]
    inputs = list(fields)
    for _ in range(size):
        fields.append(g.pick(_UPDATES)(g, g.pick(fields[-2:]), g.pick(fields)))
    results = [fields[-1], *(x for x in fields[2:-1] if g.chance(0.2))]
    results[:0] = [interior for interior in g.values if g.chance(0.3)]
    for _ in range(g.pick([0, 1, 1, 2]) if fields[0].is_float else 0):
        results += filter(None, gradients([g.summary(results[-1])], inputs))
    if g.chance(0.3):
        axes = tuple(axis for axis in range(results[0].ndim) if g.chance(0.6))
        results[0] = g.pick([prim.sum_, prim.max_])(results[0], axes=axes)
    return results


def _part(x, axis, start, length, step=1):
    return prim.slice_(x, axis=axis, step=step, sizes=(start, length))


def _with_margins(g, x, axis, width):
    size = x.shape[axis]
    mode = g.pick(["zeros", "zeros", "fill", "repeat", *["wrap", "mirror"] * (width < size)])
    if mode == "zeros":
        return prim.unslice(x, axis=axis, step=1, sizes=(width, size + 2 * width))
    if mode == "wrap":
        margins = _part(x, axis, size - width, width), _part(x, axis, 0, width)
    elif mode == "mirror":
        margins = _part(x, axis, width, width, -1), _part(x, axis, size - 2, width, -1)
    else:
        ends = [
            _part(x, axis, at, 1) if mode == "repeat" else g.fresh((), x.dtype)
            for at in (0, size - 1)
        ]
        margins = [prim.broadcast(y, sizes=replace_axis(x.shape, axis, width)) for y in ends]
    return prim.concat(margins[0], x, margins[1], axis=axis)


def _neighbours(g, wide, widths):
    """A combination of windows of `wide`, each shorter by twice the width along each axis."""
    total = None
    for _ in range(g.random.randint(1, 5)):
        x = wide
        for axis, width in widths.items():
            x = _part(x, axis, g.random.randint(0, 2 * width), x.shape[axis] - 2 * width)
        total = x if total is None else g.pick([prim.add, prim.add, prim.sub, prim.mul])(total, x)
    return total


def _padded(g, x, other):
    widths = {axis: g.pick([1, 1, 2]) for axis in range(x.ndim) if g.chance(0.8)}
    for axis, width in widths.items():
        x = _with_margins(g, x, axis, width)
    return _neighbours(g, x, widths) - other


def _rolled(g, x, other):
    for axis in (g.random.randrange(x.ndim) for _ in range(g.pick([1, 1, 2]))):
        size = x.shape[axis]
        cut = g.pick([1, -1, 2, -3, size // 2]) % size
        if cut:
            x = prim.concat(_part(x, axis, cut, size - cut), _part(x, axis, 0, cut), axis=axis)
    return g.pick([prim.add, prim.sub, prim.mul, prim.maximum])(x, other)


def _with_interior(g, x, other):
    """`other`, with its interior replaced by a stencil of `x`."""
    widths = {axis: 1 for axis in range(x.ndim) if x.shape[axis] > 2 and g.chance(0.8)}
    wholes = [other]
    for axis in widths:
        wholes.append(_part(wholes[-1], axis, 1, x.shape[axis] - 2))
    part = _neighbours(g, x, widths) + wholes.pop()
    if part.is_float and g.chance(0.3):
        part = prim.tanh(part / (1 + part * part))
    g.values.append(part)
    for axis, whole in reversed(list(zip(widths, wholes))):
        first, last = (_part(whole, axis, at, 1) for at in (0, x.shape[axis] - 1))
        part = prim.concat(first, part, last, axis=axis)
    return part


def _pointwise(g, x, other):
    x = x * g.as_number(g.like(x.shape, x.dtype, broadcasts=True))
    return prim.sin(x) + other if x.is_float else x


def _flipped(g, x, _):
    axis = g.random.randrange(x.ndim)
    return _part(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


_UPDATES = [*[_padded, _rolled, _with_interior] * 3, _pointwise, _pointwise, _flipped]
