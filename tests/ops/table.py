"""A call of every function that computes on tensors, with what numpy or scipy gives for it."""

import functools

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.spatial
import scipy.special

import dy2stat as ds
from dy2stat import linalg
from tests.ops.harness import Case

POSITIVE, INSIDE_ONE = (0.3, 2.5), (-0.8, 0.8)
VECTOR, MATRIX, CUBE = (3,), (2, 3), (2, 3, 4)
ROWS = np.array([2, 0, -1, 1])
ALONG = np.array([[2, 0, 2, 1], [1, 1, 0, 1]])
COORDINATES = np.array([[1, 2], [0, -1], [1, 2]])
MASK = np.array([[True, False, True], [False, False, True]])
COUNTS = np.array([3, 1, 0, 3, 3, 1])
NOISE = np.random.default_rng(1).uniform(-1, 1, (2, 4, 4))
REGULAR = NOISE + 3 * np.eye(4)


def like(name, reference, *inputs, args=(), **options):
    """The function of this name and the reference, called alike."""
    function = getattr(ds, name, None) or getattr(linalg, name)
    return Case(
        name,
        lambda *xs: function(*xs, *args),
        lambda *xs: reference(*xs, *args),
        *inputs,
        **options,
    )


# As numpy 1.26 has them.
NUMPY_NAMES = {f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()}  # noqa: SIM905
NUMPY_NAMES["pow"] = "power"


def like_numpy(names, *inputs, **options):
    return [
        like(name, getattr(np, NUMPY_NAMES.get(name, name)), *inputs, **options)
        for name in names.split()
    ]


def solve(a, b):
    """numpy 1.26 takes a `b` with one axis fewer than `a` for a stack of vectors."""
    return np.linalg.inv(a) @ b


def on_both(name, function, *inputs, **options):
    """One expression, with dy2stat or numpy as its first argument."""
    return Case(
        name, lambda *xs: function(ds, *xs), lambda *xs: function(np, *xs), *inputs, **options
    )


def written(x, key, values, combine=None):
    result = x.copy()
    if combine:
        combine.at(result, key, values)
    else:
        result[key] = values
    return result


def with_nan(xp, x):
    return xp.where(x > 1, np.nan, x)


def running(choose, x, axis):
    places = np.stack(
        [choose(x.take(range(n + 1), axis), axis) for n in range(x.shape[axis])], axis
    )
    return np.take_along_axis(x, places, axis), places


def gram(x):
    return x @ x.swapaxes(-1, -2)


ELEMENTWISE = [
    *like_numpy("abs sign square floor ceil round trunc exp expm1 deg2rad rad2deg", MATRIX),
    *like_numpy("sin cos sinh cosh tanh atan asinh", MATRIX),
    *like_numpy("log log1p log2 log10 sqrt reciprocal", MATRIX, domain=POSITIVE),
    *like_numpy("tan asin acos atanh", MATRIX, domain=INSIDE_ONE),
    *like_numpy("acosh", MATRIX, domain=(1.3, 3)),
    *like_numpy("add subtract multiply maximum minimum fmax fmin", MATRIX, VECTOR),
    *like_numpy("atan2 hypot logaddexp heaviside", MATRIX, VECTOR),
    *like_numpy("divide pow floor_divide remainder mod", MATRIX, VECTOR, domain=POSITIVE),
    *like_numpy("clip", MATRIX, args=(-1, 1)),
    *like_numpy("round", MATRIX, args=(1,)),
    like("clip", np.clip, MATRIX, [-1.0, 0.0, 1.0], [1.0, 0.5, 1.5]),
    like("clamp", np.clip, MATRIX, args=(None, 1)),
    like("sub", np.subtract, MATRIX, args=(1,)),
    like("mul", np.multiply, MATRIX, ROWS[:3]),
    like("div", np.divide, ROWS[:3], MATRIX, domain=POSITIVE),
    Case("increment", lambda x: ds.increment(x * x), lambda x: x * x + 1, (1,)),
    like("neg", np.negative, MATRIX),
    like("frac", lambda x: np.modf(x)[0], MATRIX),
    like("rsqrt", lambda x: x**-0.5, MATRIX, domain=POSITIVE),
    like("sigmoid", scipy.special.expit, MATRIX),
    like("logit", scipy.special.logit, MATRIX, domain=(0.2, 0.8)),
    like("erf", scipy.special.erf, MATRIX),
    like("erfc", scipy.special.erfc, MATRIX),
    like("erfinv", scipy.special.erfinv, MATRIX, domain=INSIDE_ONE),
    *[like(name, getattr(scipy.special, name), MATRIX) for name in ("i0", "i1", "i0e", "i1e")],
    like("lgamma", scipy.special.gammaln, MATRIX, domain=POSITIVE),
    like("digamma", scipy.special.digamma, MATRIX, domain=POSITIVE),
    like("polygamma", lambda x, n: scipy.special.polygamma(n, x), MATRIX, args=(1,), domain=(1, 3)),
    like("lerp", lambda x, y, t: (1 - t) * x + t * y, MATRIX, VECTOR, (2, 1)),
    like("scale", lambda x, a, b: x * a + b, MATRIX, args=(3.0, 0.5)),
    like("cast", np.ndarray.astype, MATRIX, args=("float64",)),
    like("clone", np.copy, MATRIX),
    like("assign", np.copy, MATRIX),
    Case("add_n", lambda x, y: ds.add_n([x, y, x]), lambda x, y: 2 * x + y, MATRIX, MATRIX),
    on_both("nan_to_num", lambda xp, x: xp.nan_to_num(with_nan(xp, x), nan=2.0), MATRIX),
]

LOGIC = [
    *like_numpy("equal not_equal less_equal greater_equal isclose allclose", ROWS, ROWS[::-1] + 1),
    *like_numpy("logical_and logical_or logical_xor", ROWS, ROWS[::-1]),
    *like_numpy("bitwise_and bitwise_or bitwise_xor", ROWS, ROWS + 3),
    like("bitwise_left_shift", np.left_shift, ROWS - 2, ROWS),
    like("bitwise_right_shift", np.right_shift, 9 - 20 * ROWS, ROWS),
    *like_numpy("logical_not bitwise_not", ROWS),
    on_both("isnan", lambda xp, x: xp.isnan(with_nan(xp, x)), CUBE),
    on_both("isinf", lambda xp, x: xp.isinf(with_nan(xp, x) * np.inf), CUBE),
    on_both("isfinite", lambda xp, x: xp.isfinite(xp.where(x < 0, np.inf, with_nan(xp, x))), CUBE),
    like("less_than", np.less, MATRIX, VECTOR),
    like("greater_than", np.greater, MATRIX, VECTOR),
    like("equal_all", np.array_equal, ROWS, ROWS),
    like("equal_all", np.array_equal, ROWS, ROWS[:2]),
    *like_numpy("any all count_nonzero", MASK, args=(0,)),
]

REDUCTIONS = [
    *like_numpy("sum mean prod max min argmax cumsum", MATRIX),
    *like_numpy("sum mean prod amax amin", CUBE, args=((2, 0),), domain=(-1.2, 1.2)),
    *like_numpy("cumsum cumprod argmax argmin sort argsort median", CUBE, args=(-1,)),
    like("logsumexp", scipy.special.logsumexp, CUBE, args=(1,)),
    like("var", lambda x, axis: x.var(axis, ddof=1), CUBE, args=(1,)),
    like("std", lambda x: x.std(ddof=1), CUBE),
    on_both("max", lambda xp, x: xp.max(x, 1, keepdims=True), CUBE),
    on_both("nansum", lambda xp, x: xp.nansum(with_nan(xp, x), 1), CUBE),
    on_both("nanmean", lambda xp, x: xp.nanmean(with_nan(xp, x), 2), CUBE),
    like("cummax", functools.partial(running, np.argmax), CUBE, args=(1,)),
    like("cummin", functools.partial(running, np.argmin), CUBE, args=(1,)),
    like("logcumsumexp", np.logaddexp.accumulate, CUBE, args=(1,)),
    like("topk", lambda x, k: (-np.sort(-x)[..., :k], np.argsort(-x)[..., :k]), CUBE, args=(2,)),
    like("unique", np.unique, COUNTS, args=(True, True, True)),
    like("searchsorted", np.searchsorted, np.sort(COUNTS), ALONG),
    like("bucketize", lambda x, bounds: np.searchsorted(bounds, x), MATRIX, [-1.0, 0.0, 1.0]),
    like("bincount", np.bincount, COUNTS, (6,)),
    like("diff", np.diff, CUBE, args=(2,)),
    like("trapezoid", lambda y, x: scipy.integrate.trapezoid(y + 0 * x, x), MATRIX, VECTOR),
    like("cumulative_trapezoid", scipy.integrate.cumulative_trapezoid, MATRIX, VECTOR),
]

SHAPES = [
    *like_numpy("reshape", CUBE, args=((4, -1),)),
    *like_numpy("transpose", CUBE, args=((1, -1, 0),)),
    *like_numpy("swapaxes moveaxis", CUBE, args=(0, -1)),
    like("matrix_transpose", lambda x: x.swapaxes(-1, -2), CUBE),
    *like_numpy("squeeze", (2, 1, 3), args=(1,), known=[1]),
    *like_numpy("broadcast_to", (3, 1), args=((2, 3, 4),)),
    *like_numpy("tile", (2, 1, 3), args=((2, 1, 3, 2),)),
    *like_numpy("flip", CUBE, args=((0, 2),)),
    *like_numpy("roll", CUBE, args=((1, -5), (1, 2))),
    *like_numpy("roll", MATRIX, args=(2,)),
    *like_numpy("split", CUBE, args=(2, 2)),
    like("meshgrid", lambda x, y: np.meshgrid(x, y, indexing="ij"), VECTOR, (2,)),
    like("permute", np.transpose, CUBE, args=((2, 0, 1),)),
    like("t", np.transpose, MATRIX),
    like("flatten", lambda x, start: x.reshape(2, 12), CUBE, args=(1,)),
    like("unflatten", lambda x, *_: x.reshape(2, 3, 2, 2), CUBE, args=(2, (-1, 2))),
    like("unsqueeze", np.expand_dims, MATRIX, args=((0, 2),)),
    like("expand", lambda x, _: np.broadcast_to(x, CUBE), (3, 1), args=((2, -1, 4),)),
    like("expand_as", lambda x, y: np.broadcast_to(x, y.shape), VECTOR, MASK),
    like("chunk", np.split, CUBE, args=(3, 1)),
    like("split", lambda x, _, axis: np.split(x, [1, 3], axis), CUBE, args=([1, -1, 1], 2)),
    like("unbind", lambda x, _: list(x.swapaxes(0, 1)), CUBE, args=(1,), known=[1]),
    like("unstack", lambda x, *_: list(x), CUBE, args=(0, 2)),
    like("slice", lambda x, *_: x[1:, :, -3:3], CUBE, args=([0, 2], [1, -3], [9, 3])),
    like("strided_slice", lambda x, *_: x[..., 3:0:-2], CUBE, args=([2], [3], [0], [-2])),
    like("narrow", lambda x, *_: x[..., -3:-1], CUBE, args=(2, -3, 2)),
    Case(
        "concat",
        lambda x, y: ds.concat([x, y, x], axis=-1),
        lambda x, y: np.hstack([x, y, x]),
        MATRIX,
        (2, 1),
    ),
    Case("cat", lambda *xs: ds.cat(xs, dim=1), lambda *xs: np.hstack(xs), MATRIX, (2, 1)),
    on_both("stack", lambda xp, x, y: xp.stack([x, y], 1), MATRIX, MATRIX),
    on_both("hstack", lambda xp, x, y: xp.hstack([x, y]), MATRIX, (2, 1)),
    on_both("vstack", lambda xp, x, y: xp.vstack([x, y]), MATRIX, VECTOR),
    Case(
        "broadcast_tensors", lambda *xs: ds.broadcast_tensors(xs), np.broadcast_arrays, (2, 1), (3,)
    ),
    *like_numpy("tril triu", CUBE, args=(1,)),
    like("tril_indices", lambda *_: np.array(np.tril_indices(3, 1, 4)), args=(3, 4, 1)),
    like("triu_indices", lambda *_: np.array(np.triu_indices(3, 1, 4)), args=(3, 4, 1)),
    *like_numpy("diagonal trace", CUBE, args=(-1, 2, 1)),
    *like_numpy("diag diagflat", VECTOR, args=(-1,)),
    *like_numpy("diag", MATRIX, args=(1,)),
    like("diag_embed", lambda x, k: np.stack([np.diag(row, k) for row in x]), MATRIX, args=(1,)),
]


def put_along(reduce, combine):
    return like(
        "put_along_axis",
        lambda x, i, v, *_: written(x, (np.arange(2)[:, None], i), v, combine),
        *(MATRIX, ALONG, (2, 4)),
        args=(1, reduce),
    )


POSITIONS = [
    like("gather", np.take, CUBE, ROWS, args=(1,)),
    like("index_select", np.take, CUBE, ROWS, args=(-1,)),
    like("take", np.take, MATRIX, ALONG),
    like("take_along_axis", np.take_along_axis, MATRIX, ALONG, args=(1,)),
    like("take_along_axis", np.take_along_axis, MATRIX, ALONG[:1], args=(1,)),
    like("index_sample", lambda x, i: np.take_along_axis(x, i, 1), MATRIX, ALONG),
    like("gather_nd", lambda x, i: x[tuple(i.T)], CUBE, COORDINATES, known=[-1]),
    like("scatter", written, (3, 2), ROWS, (4, 2)),
    like(
        "scatter",
        lambda x, i, v, _: written(written(x, i, 0), i, v, np.add),
        *((4, 2), np.array([2, 0, 2]), (3, 2)),
        args=(False,),
    ),
    like(
        "scatter_nd_add",
        lambda x, i, v: written(x, tuple(i.T), v, np.add),
        *(CUBE, COORDINATES, (3, 4)),
        known=[-1],
    ),
    like(
        "scatter_nd",
        lambda i, v, shape: written(np.zeros(shape), tuple(i.T), v, np.add),
        *(COORDINATES, VECTOR),
        args=(MATRIX,),
        known=[-1],
    ),
    Case(
        "index_add",
        lambda x, i, v: ds.index_add(x, i, 1, v),
        lambda x, i, v: written(x, (..., i), v, np.add),
        *(MATRIX, ROWS, (2, 4)),
    ),
    Case(
        "index_put",
        lambda x, i, v: ds.index_put(x, [i, i], v, accumulate=True),
        lambda x, i, v: written(x, (i, i), v, np.add),
        *((3, 3), ROWS, (4,)),
    ),
    Case(
        "scatter_add",
        lambda x, i, v: ds.scatter_add(x, 1, i, v),
        lambda x, i, v: written(x, (0, i), v[:1, :4], np.add),
        *(MATRIX, ALONG[:1], (2, 5)),
    ),
    put_along("assign", None),
    put_along("add", np.add),
    put_along("mul", np.multiply),
    put_along("amax", np.maximum),
    put_along("amin", np.minimum),
    like("where", np.where, MASK, MATRIX, VECTOR),
    like("masked_fill", lambda x, mask, v: np.where(mask, v, x), MATRIX, MASK, ()),
    like("masked_select", lambda x, mask: x[mask], MATRIX, MASK),
    like("nonzero", np.argwhere, MASK),
    like("repeat_interleave", np.repeat, MATRIX, args=(2, 1)),
    like("repeat_interleave", np.repeat, MATRIX, COUNTS),
]

PRODUCTS = [
    *[
        like("matmul", np.matmul, *shapes)
        for shapes in [
            (MATRIX, (3, 4)),
            (VECTOR, VECTOR),
            (VECTOR, CUBE),
            (CUBE, (4,)),
            (CUBE, (4, 2)),
            ((2, 1, 2, 3), CUBE),
        ]
    ],
    like(
        "matmul",
        lambda x, y, *_: x.swapaxes(-1, -2) @ y.swapaxes(-1, -2),
        CUBE,
        MATRIX,
        args=(True, True),
    ),
    like("mm", np.matmul, MATRIX, (3, 4)),
    like("bmm", np.matmul, CUBE, (2, 4, 2)),
    like("mv", np.matmul, MATRIX, VECTOR),
    like("addmm", lambda z, x, y, b, a: b * z + a * x @ y, (4,), MATRIX, (3, 4), args=(2, 0.5)),
    like("dot", lambda x, y: (x * y).sum(-1), MATRIX, MATRIX),
    *like_numpy("inner outer kron cross", MATRIX, VECTOR),
    *like_numpy("tensordot", CUBE, (4, 2, 2), args=([[2, 0], [0, 1]],)),
    *[
        on_both("einsum", lambda xp, *xs, text=text: xp.einsum(text, *xs), *shapes)
        for text, *shapes in [
            ("bij,bkj->kbi", CUBE, (2, 2, 4)),
            ("ij,ij->i", MATRIX, (1, 3)),
            ("iij", (3, 3, 2)),
            ("...j,j,k", CUBE, (4,), (2,)),
            ("ij,kl,jk->li", MATRIX, (4, 2), (3, 4)),
        ]
    ],
]


def factors(name, function, *inputs, **options):
    """Where the signs of the results are a matter of choice, their squares are compared."""
    return on_both(name, lambda xp, x: [y * y for y in function(xp.linalg, x)], *inputs, **options)


def packed_lu(x):
    factors, swaps = scipy.linalg.lu_factor(x)
    return factors, swaps + 1


def least_squares(a, b):
    solution, residuals, rank, values = np.linalg.lstsq(a, b, rcond=None)
    return solution, residuals, np.int32(rank), values


FINE = np.zeros(len(REGULAR), "int32")
LINEAR_ALGEBRA = [
    like("inv", np.linalg.inv, REGULAR),
    like("inverse", np.linalg.inv, REGULAR[0]),
    *[like("det", np.linalg.det, NOISE[:, :n, :n]) for n in (1, 2, 3, 4)],
    like("slogdet", lambda x: np.stack(np.linalg.slogdet(x)), -REGULAR[:, :3, :3]),
    like("solve", solve, REGULAR, (4, 3), known=[-1]),
    like("solve", solve, REGULAR, (4,)),
    like("triangular_solve", scipy.linalg.solve_triangular, REGULAR[0], (4, 2)),
    like(
        "triangular_solve",
        lambda a, b, *_: scipy.linalg.solve_triangular(a, b, "T", True, True),
        *(NOISE[0], (4, 2)),
        args=(False, True, True),
    ),
    like("cholesky_solve", lambda b, a: scipy.linalg.cho_solve((a, True), b), (4, 2), REGULAR[0]),
    *[like("matrix_power", np.linalg.matrix_power, REGULAR / 3, args=(n,)) for n in (0, 5, -2)],
    on_both("cholesky", lambda xp, x: xp.linalg.cholesky(gram(x)), REGULAR),
    on_both("eigvalsh", lambda xp, x: xp.linalg.eigvalsh(gram(x), "U"), NOISE),
    factors("eigh", lambda la, x: la.eigh(gram(x)), NOISE),
    *[factors("qr", lambda la, x: la.qr(x), x, known=[-2, -1]) for x in (CUBE, (3, 2))],
    *[factors("svd", lambda la, x: la.svd(x, False), x, known=[-2, -1]) for x in (CUBE, (3, 2))],
    like("svdvals", lambda x: np.linalg.svd(x, compute_uv=False), CUBE, known=[-2, -1]),
    like("pinv", np.linalg.pinv, CUBE, known=[-2, -1]),
    like("pinv", np.linalg.pinv, NOISE[0], args=(0.4,), known=[-2, -1]),
    like("matrix_exp", scipy.linalg.expm, NOISE[:, :2, :2]),
    like("inv_ex", lambda x: (np.linalg.inv(x), FINE), REGULAR),
    like("solve_ex", lambda a, b: (solve(a, b), FINE), REGULAR, (4,)),
    like("solve", np.linalg.solve, REGULAR[0], (2, 4, 3)),
    like("solve", lambda a, b, _: np.linalg.solve(a.T, b.T).T, REGULAR[0], (2, 4), args=(False,)),
    Case(
        "cholesky_ex",
        lambda x: linalg.cholesky_ex(gram(x)),
        lambda x: (np.linalg.cholesky(gram(x)), FINE),
        REGULAR,
    ),
    *[like("lu", packed_lu, shape, known=[-2, -1]) for shape in ((3, 3), (4, 2), (2, 3))],
    Case("lu_unpack", lambda x: linalg.lu_unpack(*x.lu()), scipy.linalg.lu, (4, 3), known=[0, 1]),
    like("lstsq", least_squares, (4, 2), (4, 3), known=[0, 1]),
    *[
        Case(
            "lstsq",
            lambda a, b: linalg.lstsq(a, b, driver="gels")[0],
            lambda a, b: np.linalg.lstsq(a, b, rcond=None)[0],
            *shapes,
            known=[0, 1],
        )
        for shapes in ([(4, 2), (4,)], [(2, 3), (2, 2)])
    ],
    like("norm", np.linalg.norm, CUBE),
    *[like("norm", np.linalg.norm, CUBE, args=(p, 1)) for p in (0, 1, 2, 3, 1.5, np.inf, -np.inf)],
    *[like("norm", np.linalg.norm, CUBE, args=(p, (2, 1)), known=[1, 2]) for p in (1, 2, "nuc")],
    like("vector_norm", lambda x, p: np.linalg.norm(x.ravel(), p), CUBE, args=(4,)),
    like("matrix_norm", lambda x, p: np.linalg.norm(x, p, (-2, -1)), CUBE, args=(-np.inf,)),
    like("dist", lambda x, y: np.linalg.norm(x - y), MATRIX, VECTOR),
    like("cdist", scipy.spatial.distance.cdist, MATRIX, (4, 3)),
]

CASES = ELEMENTWISE + LOGIC + REDUCTIONS + SHAPES + POSITIONS + PRODUCTS + LINEAR_ALGEBRA
