"""The moves that grow a graph. Between them they use every primitive on real numbers."""

import math
from functools import partial

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import literal
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.primitives.convolution import ConvGeometry
from dy2stat.program.types import BOOL, FLOAT64, INT64, replace_axis
from tests.fuzz.graphs import DEEPEST, MOST_ELEMENTS, SIZES
from tests.program.support import total
from tests.program.test_primitives import ON_COMPLEX

MOVES = []


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def _elementwise(arity):
    """Those without attrs, from the table, so that a new one is fuzzed unasked."""
    candidates = [p for p in PRIMITIVES.values() if p.elementwise and p.samples]
    candidates = [p for p in candidates if p not in ON_COMPLEX]  # `spectra.py` has those
    return [p for p in candidates if len(p.vjp) == arity and not p.samples[0].attrs]


UNARY, BINARY = _elementwise(1), _elementwise(2)


def _accepts(primitive, *operands):
    try:
        primitive.infer(*[x.type for x in operands])
    except TypeError:
        return False
    return True


def _in_domain(g, primitive, x):
    """Mostly keep to where the function is defined, or NaN would soon be all there is."""
    low, high = primitive.domain
    if not x.is_float or (low, high) == (-2, 2) or (g.wild and g.chance(0.5)):
        return x
    return low + (high - low) * prim.sigmoid(x)


def _axis(g, x):
    return g.random.randrange(x.ndim)


def _size(g, size):
    """A size that, by chance, is known only at run time."""
    return g.given(np.int64(size), constant=0) if g.chance(0.1) else size


# Elementwise


@move(10)
def unary(g, x):
    primitive = g.pick(UNARY)
    if _accepts(primitive, x) and not (g.smooth and primitive is prim.detach):
        return primitive(_in_domain(g, primitive, x))


@move(10)
def arithmetic(g, x):
    x = g.as_number(x)
    operands = [x, g.like(x.shape, x.dtype, broadcasts=True)][:: g.pick([1, -1])]
    if g.chance(0.15):
        operands[0] = -operands[0]
    return g.pick([prim.add, prim.sub, prim.mul, prim.mul])(*operands)


@move(6)
def binary(g, x):
    primitive = g.pick(BINARY)
    x, y = [x, g.like(x.shape, x.dtype, broadcasts=True)][:: g.pick([1, -1])]
    if not _accepts(primitive, x, y):
        return None
    if primitive.raises and not x.is_float:
        if g.takes_fault():
            g.faults.append(primitive(x, y))
        y = prim.where(prim.eq(y, 0), 3, y)
    return primitive(_in_domain(g, primitive, x), _in_domain(g, primitive, y))


@move(2)
def power(g, x):
    x = g.as_number(x)
    if x.is_float and g.chance(0.25):
        primitive = g.pick([prim.polygamma, prim.bessel_i, prim.bessel_ie])
        return primitive(_in_domain(g, primitive, x), order=g.pick([0, 1]))
    return prim.integer_pow(x, exponent=g.pick([0, 1, 2, 2, 3, 4, 5, *[-1, -2] * x.is_float]))


@move(3)
def select(g, x):
    sides = [x, g.like(x.shape, x.dtype, broadcasts=True)][:: g.pick([1, -1])]
    condition = x < g.like(x.shape, x.dtype, broadcasts=True)
    choose = g.pick([prim.where, prim.select])
    return choose(condition if g.chance(0.6) else g.like(x.shape, BOOL, True), *sides)


@move(2)
def cast(g, x):
    return g.cast(x, g.any_dtype())


@move(1)
def draw(g, x):
    x = g.as_float(x)
    return x * prim.random(g.given(g.rng.integers(-(2**62), 2**62)), sizes=x.shape, dtype=x.dtype)


# Shapes


@move(3)
def reshape(g, x):
    sizes = list(x.shape)
    if len(sizes) > 1 and g.chance(0.5):
        at = g.random.randrange(len(sizes) - 1)
        sizes[at : at + 2] = g.pick([[sizes[at] * sizes[at + 1]], [sizes[at + 1], sizes[at]]])
    elif 0 < len(sizes) < 4:
        at = _axis(g, x)
        factor = g.pick([n for n in range(1, 9) if sizes[at] % n == 0])
        sizes[at : at + 1] = [factor, sizes[at] // factor][:: g.pick([1, -1])]
    elif not sizes:
        sizes = [1] * g.pick([1, 2])
    return prim.reshape(x, sizes=tuple(sizes))


@move(2)
def broadcast(g, x):
    added = [g.pick(SIZES)] * (x.ndim < 4 and g.chance(0.6))
    sizes = (*added, *[g.pick(SIZES) if size == 1 else size for size in x.shape])
    if math.prod(sizes) < MOST_ELEMENTS:
        return prim.broadcast(x, sizes=sizes)


@move(3)
def transpose(g, x):
    if x.ndim > 1:
        return prim.transpose(x, perm=tuple(g.random.sample(range(x.ndim), x.ndim)))


@move(3)
def concat(g, x):
    if x.ndim:
        axis = _axis(g, x)
        lengths = [g.pick([x.shape[axis], 0, 1, 2, 5]) for _ in range(g.pick([0, 1, 1, 1, 2]))]
        pieces = [x, *[g.like(replace_axis(x.shape, axis, n), x.dtype) for n in lengths]]
        return prim.concat(*g.random.sample(pieces, len(pieces)), axis=axis)


@move(4)
def window(g, x):
    if not x.ndim:
        return None
    axis, step = _axis(g, x), g.pick([1, 1, 1, 1, 2, 3, -1, -2])
    size = x.shape[axis]
    if g.chance(0.3):
        span, before = max((size - 1) * abs(step) + 1, 0), g.pick([0, 0, 1, 3])
        sizes = _size(g, before + (span - 1 if step < 0 else 0)), before + span + g.pick([0, 1, 4])
        return prim.unslice(x, axis=axis, step=step, sizes=sizes)
    start = g.pick([0 if step > 0 else size - 1, g.random.randrange(size)]) if size else 0
    most = len(range(start, size if step > 0 else -1, step)) if size else 0
    if x.type.size and g.takes_fault():  # a sum of nothing would not keep it alive
        g.faults.append(prim.slice_(x, axis=axis, step=step, sizes=(_size(g, start), most + 1)))
    length = g.pick([most, min(most, 1), g.random.randint(min(most, 1), most)])
    return prim.slice_(x, axis=axis, step=step, sizes=(_size(g, start), _size(g, length)))


# Reductions and scans


@move(7)
def reduce(g, x):
    """Half the time it is combined with its operand, as in centring by a batch mean."""
    axes = tuple(axis for axis in range(x.ndim) if g.chance(0.5))
    primitive = g.pick([*[prim.sum_] * 4, prim.max_, prim.min_, prim.logsumexp, prim.prod])
    count = math.prod(x.shape[axis] for axis in axes)
    if not count and primitive in (prim.max_, prim.min_):
        return None
    if primitive is prim.logsumexp or x.dtype == np.float16:
        x = g.as_float(x)
    elif primitive is prim.prod and x.is_float and count > 4:  # overflow depends on the order
        x = 1 + prim.sin(x) * count**-0.5
    x = x if primitive in (prim.max_, prim.min_) else g.as_number(x)
    reduced = primitive(x, axes=axes)
    if g.chance(0.5) or not x.is_float:
        return reduced
    return x - prim.keep_axes(reduced, x, axes) / (count if primitive is prim.sum_ else 1)


@move(1)
def sum_to(g, x):
    kept = x.shape[g.random.randint(0, x.ndim) :]
    return prim.sum_to(g.as_float(x), sizes=tuple(g.pick([1, size]) for size in kept))


@move(2)
def scan(g, x):
    if x.ndim and x.dtype != np.float16:
        x = g.as_number(x)
        if g.chance(0.7):
            return g.pick([*[prim.cumsum] * 3, prim.cumsum if g.smooth else prim.cummax])(
                x, axis=_axis(g, x)
            )
        x = g.as_float(x)
        factor, term = prim.sin(g.like(x.shape, x.dtype)), prim.tanh(x)
        return prim.recurrence(factor, term, axis=_axis(g, x))


@move(2)
def rank(g, x):
    if x.type.size and x.ndim:
        axis = _axis(g, x)
        if g.chance(0.25):
            k = _size(g, g.random.randint(1, x.shape[axis]))
            return prim.argtopk(x, axis=axis, largest=g.chance(0.5), sizes=(k,))
        index = g.pick([prim.argmax, prim.argmin, prim.argsort])(x, axis=axis)
        return prim.take(x, index, axis=axis) if x.type.size < 200 and x.ndim < 3 else index


@move(1)
def search(g, x):
    if x.type.size and x.ndim and not g.smooth:
        bounds = prim.cummax(g.like((*x.shape[:-1], 5), x.dtype), axis=x.ndim - 1)
        return prim.searchsorted(bounds, x, right=g.chance(0.5))


@move(2)
def length(g, x):
    x, axes = g.as_float(x), tuple(axis for axis in range(x.ndim) if g.chance(0.5))
    if x.dtype != np.float16:
        norm, *ports = prim.norm(x, axes=axes)
        return norm if g.chance(0.7) else x + prim.norm_probe(norm < 0, norm, *ports)


# Indexing


def indexed(g, shape, size, use):
    """`use(index)` for an index into an axis of that size."""
    array = np.asarray(g.rng.integers(-size, size, shape))
    if array.size and g.takes_fault():
        wrong = array.copy()
        wrong.flat[g.pick([0, -1, array.size // 2])] = g.pick([size, -size - 1, 2**40, -(2**63)])
        g.faults.append(use(g.given(wrong)))
    index = g.given(array)
    if g.chance(0.2):
        counting = prim.iota(sizes=(g.given(np.int64(array.size), constant=0.7),))
        index = (index + prim.reshape(counting, sizes=shape)) % size
    return use(prim.wrap_index(index, sizes=(size,)) if g.chance(0.2) else index)


@move(3)
def take(g, x):
    if x.ndim and x.shape[axis := _axis(g, x)]:
        shape = g.pick([(), (g.pick(SIZES),), (x.shape[axis],), (2, 3)[: 5 - x.ndim]])
        return indexed(g, shape, x.shape[axis], lambda index: prim.take(x, index, axis=axis))


@move(1)
def embed(g, x):
    if 0 < x.ndim < 4:
        table = g.fresh((g.pick([1, 5, 40]), *x.shape[1:]), g.as_number(x).dtype)
        rows = indexed(g, x.shape[:1], table.shape[0], lambda i: prim.take(table, i, axis=0))
        return g.as_number(x) * rows


@move(2)
def scatter(g, x):
    x, axis, size = g.as_float(x), g.random.randint(0, x.ndim), g.pick(SIZES) or 1
    shape = x.shape[axis : axis + g.pick([0, 1, 1, 2])]
    if not shape and x.ndim >= 4:
        return None
    if g.smooth or g.chance(0.75):
        return indexed(g, shape, size, lambda i: prim.scatter_add(x, i, axis=axis, sizes=(size,)))
    largest = partial(prim.scatter_max, prim.detach(x), axis=axis, sizes=(size,))
    return prim.maximum(indexed(g, shape, size, largest), -3)


@move(2)
def put(g, x):
    if x.ndim and x.shape[axis := _axis(g, x)]:
        shape = g.pick([(), (g.pick([0, 1, 3, 8]),)])
        updates = g.like(replace_axis(x.shape, axis, *shape), x.dtype)
        return indexed(g, shape, x.shape[axis], lambda i: prim.put(x, i, updates, axis=axis))


@move(1)
def mask(g, x):
    if x.ndim:
        x, axis = g.as_float(x), _axis(g, x)
        index = prim.nonzero(g.like((x.shape[axis],), BOOL))
        chosen = prim.tanh(prim.take(x, index, axis=axis))
        chosen = chosen * g.cast(literal(prim.size_of(chosen, axis)), x.dtype)
        return prim.scatter_add(chosen, index, axis=axis, sizes=(x.shape[axis],))


# Products


@move(7)
def matmul(g, x):
    if x.ndim < 2:
        return None
    x = g.as_number(x) if x.dtype != np.float16 else g.as_float(x)
    flip_x, flip_other, is_left = g.chance(0.3), g.chance(0.3), g.chance(0.7)
    inner, outer = x.shape[-2:][:: -1 if is_left != flip_x else 1]
    width = g.pick([*SIZES, inner, outer, 64, 70])
    if max(inner, outer) * width * math.prod(x.shape[:-2]) > MOST_ELEMENTS:
        return None
    plane = (inner, width)[:: 1 if is_left != flip_other else -1]
    other = g.like((*x.shape[:-2], *plane), x.dtype)
    if is_left:
        product = prim.matmul(x, other, transpose_a=flip_x, transpose_b=flip_other)
    else:
        product = prim.matmul(other, x, transpose_a=flip_other, transpose_b=flip_x)
    return product * inner**-0.5 if x.is_float and inner > 4 else product


@move(2)
def convolve(g, x):
    if x.ndim < 3 or not 0 < x.type.size < 5000:
        return None
    x = prim.reshape(g.as_float(x), sizes=(1, *x.shape)[-4:])
    groups = g.pick([n for n in (1, 1, 2, 3, x.shape[1]) if x.shape[1] % n == 0])
    stride, dilation, taps = (
        tuple(g.pick(options) for _ in "hw") for options in ([1, 1, 2, 3], [1, 1, 2], [1, 2, 3])
    )
    geometry = ConvGeometry(stride, tuple(g.pick([0, 0, 1, 2]) for _ in "tblr"), dilation, groups)
    kernel = (groups * g.pick([1, 2, 7]), x.shape[1] // groups, *taps)
    try:
        geometry.output_shape(x.shape, kernel)
    except ValueError:
        return None
    weight, settings = g.like(kernel, x.dtype), geometry._asdict()
    y = prim.conv(x, weight, **settings)
    if g.chance(0.25):
        return prim.conv_input(y, weight, sizes=x.shape, **settings)
    return prim.conv_weight(x, y, sizes=kernel, **settings) if g.chance(0.3) else y


@move(1)
def factorise(g, x):
    """Of a matrix that is well-conditioned, with eigenvalues far apart."""
    if x.ndim < 2 or not x.type.size or x.shape[-2] > 5:
        return None
    x = prim.atan(prim.where(prim.eq(x, x), g.as_float(x), 0))
    side = x.shape[-2]
    gram = prim.matmul(x, x, transpose_a=False, transpose_b=True) * (0.05 / x.shape[-1])
    a = gram + np.diag(np.arange(1, side + 1)).astype(x.dtype)
    solve = partial(prim.solve, transpose=g.chance(0.5), check=True)
    cholesky = partial(prim.cholesky, check=True)
    if g.takes_fault():
        g.faults.append(g.pick([lambda a: cholesky(a)[0], lambda a: solve(a, x)])(a * 0))
    options = {name: g.chance(0.5) for name in ("lower", "transpose", "unit", "check")}
    factors, pivots = prim.lu(a)
    (values, vectors), (u, sizes, v) = prim.eigh(a, oriented=True), prim.svd(a, oriented=True)
    parts = [
        *(solve(a, x), prim.solve_triangular(a, x, **options), factors, cholesky(a)[0]),
        *(prim.det(a), prim.slogdet(a)[1], prim.cofactors(a), prim.matrix_exp(a * 0.5)),
        *(*prim.qr(a), values, vectors, u, sizes, v),
        prim.matrix_exp_slope(a * 0.5, gram),
        prim.cofactors_slope(a, gram),
        prim.swap_rows(x, pivots, reverse=g.chance(0.5)),
        prim.from_eigenvalues(a, values, prim.sin(values), exposed=False),
        prim.from_singular_values(a, sizes, prim.sin(sizes), exposed=False),
        prim.pinv(a, np.zeros((*a.shape[:-2], 1, 1), a.dtype)),
    ]
    part = g.pick(parts)  # the others are dead code
    return prim.integer_pow(part, exponent=2)  # the sign of a vector may be open


# Regions and derivatives


@move(2)
def branch(g, x):
    def arm():
        with g.region(x):
            return [g.fit(g.grow(g.pick([0, 1, 2, 3])), x), g.pick([x, other]), g.witness()]

    if g.depth < DEEPEST:
        other, could_fail = g.like(x.shape, x.dtype), g.may_fail
        predicate = g.summary(x) > 0.1 if g.chance(0.7) else g.fresh((), BOOL)
        result, passed, witness = regions.cond(literal(predicate), arm, arm)
        g.values.append(passed)
        g.faults += [witness] * could_fail
        return result


@move(2)
def repeat(g, x):
    """A loop that may scan a sequence, swap its carries, stop early or run backwards."""
    if g.depth >= DEEPEST or x.type.size > 5000:
        return None
    trips, reverse, could_fail = g.pick([0, 1, 2, 3, 3, 5]), g.chance(0.2), g.may_fail
    is_risky = could_fail and g.chance(0.5)  # It faults on an outer value, but only if it runs.
    trips = g.pick([0, trips]) if is_risky else trips
    sequences = [g.like((trips, *x.shape), x.dtype)] if x.ndim < 4 and g.chance(0.4) else []

    def body(carries, items):
        with g.region(*items, *carries[::-1]):
            if is_risky:
                g.pick([take, put, window, factorise])(g, x)
            result = g.fit(g.grow(g.pick([1, 2, 3])), x)
            result = prim.tanh(result) if result.is_float else result
            again = np.True_ if reverse or g.chance(0.6) else g.summary(result) < 0.7
            following = [result, g.pick([*carries, result, x, *items])][:: g.pick([1, 1, -1])]
            return again, following, [g.pick([result, *carries]), g.witness()]

    initial = [x, g.like(x.shape, x.dtype)]
    limit = g.given(np.int64(trips), constant=0.5)
    _, carries, (stacked, witness) = regions.loop(
        body, initial, sequences, limit=limit, reverse=reverse
    )
    g.faults += [witness] * could_fail
    if g.chance(0.5):
        g.values += [carries[1], prim.sum_(g.as_float(stacked), axes=(0,))]
    return carries[0]


@move(1)
def accumulate(g, x):
    """A loop whose carry grows on every trip."""
    if g.depth >= DEEPEST or not 0 < x.type.size < 200 or not x.ndim:
        return None
    x, axis = g.as_float(x), _axis(g, x)

    def body(carries, _):
        longer = prim.concat(prim.sin(carries[0]), x, axis=axis)
        return np.True_, [longer], [longer]

    _, (grown,), (stacked,) = regions.loop(body, [x], limit=g.given(np.int64(g.pick([0, 1, 3]))))
    return x * g.cast(g.summary(grown) + g.summary(stacked), x.dtype)


@move(3)
def differentiate(g, x):
    """The gradient of a few further moves, which may be inside a region."""
    if not x.is_float or x.dtype == np.float16 or g.depth >= DEEPEST:
        return None
    target, may_fail, g.may_fail = prim.copy(x), g.may_fail, False
    with g.region(target):
        output = g.summary(g.grow(g.pick([1, 2, 3])))
    g.may_fail = may_fail
    return gradients([output], [target])[0]


@move(1)
def override_gradient(g, x):
    if x.is_float and not g.smooth:
        return regions.custom_vjp([prim.sin(x)], [x], lambda out, grad: [grad[0] * out[0] + x])[0]


@move(1)
def require(g, x):
    if g.takes_fault():
        count = total(prim.cast(g.fresh(x.shape, BOOL), dtype=INT64))
        message = {"texts": ("counted ", ""), "styles": ("number",)}
        prim.raise_(count % 2 > 0, count, kind="ValueError", site="", **message)
        return prim.cast(count, dtype=FLOAT64)
