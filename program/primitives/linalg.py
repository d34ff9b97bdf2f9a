"""Linear algebra on the last two axes. A factorisation stacks its parts into one result."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.checks import common_dtype
from dy2stat.program.primitives.elementwise import and_, eq, le, lt, or_, where
from dy2stat.program.primitives.indexing import take
from dy2stat.program.primitives.matmuls import matmul
from dy2stat.program.primitives.shapes import (
    broadcast,
    iota,
    reshape,
    shape_of,
    size_of,
    slice_,
    transpose,
)
from dy2stat.program.types import FLOAT32, FLOAT64, Array, TensorType, format_shape, may_equal

_SQUARE = np.array([[4.0, 1.0, -1.0], [1.0, 3.0, 0.5], [-1.0, 0.5, 2.0]])
_BATCH = np.stack([_SQUARE, _SQUARE + np.tri(3)])

# Types


def _check_matrices(*operands: TensorType) -> None:
    dtype = common_dtype(*operands)
    if dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"needs float32 or float64, not {dtype.name}")
    for x in operands:
        if x.ndim < 2:
            raise ValueError(f"needs matrices, not shape {format_shape(x.shape)}")


def _square_type(a: TensorType) -> TensorType:
    _check_matrices(a)
    if not may_equal(a.shape[-1:], a.shape[-2:-1]):
        raise ValueError(f"needs square matrices, not shape {format_shape(a.shape)}")
    return a


def _solution_type(a: TensorType, b: TensorType) -> TensorType:
    _check_matrices(a, b)
    if not may_equal(_square_type(a).shape[:-1], b.shape[:-1]):
        raise ValueError(f"shapes {format_shape(a.shape)} and {format_shape(b.shape)} do not fit")
    return b


def _stacked_type(a: TensorType, blocks: int, extra_rows: int) -> TensorType:
    """A matrix as wide as `a`, with the rows of `a`, that many square blocks and further rows."""
    _check_matrices(a)
    *batch, rows, columns = a.shape
    if rows is None or columns is None:
        return TensorType(a.dtype, (*batch, None, columns))
    if rows < columns:
        raise ValueError(f"needs at least as many rows as columns, not {format_shape(a.shape)}")
    return TensorType(a.dtype, (*batch, rows + blocks * columns + extra_rows, columns))


def _failing_with(message: str) -> Callable[[Callable[..., Any]], Callable[..., Array]]:
    def decorate(kernel: Callable[..., Any]) -> Callable[..., Array]:
        @functools.wraps(kernel)
        def checked(*arrays: Array, **attrs: Any) -> Array:
            try:
                return np.asarray(kernel(*arrays, **attrs))
            except np.linalg.LinAlgError:
                raise ValueError(message) from None

        return checked

    return decorate


_needs_regular = _failing_with("the matrix is singular")
_needs_finite = _failing_with("the matrix cannot be factorised; does it hold NaN or infinity?")

# The vocabulary of the rules


def _transposed(x: Operand) -> Operand:
    last = len(x.shape) - 1
    return transpose(x, perm=(*range(last - 1), last, last - 1))


def _times(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Operand:
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def _coordinates(square: Operand) -> tuple[Operand, Operand]:
    """The row and the column of each element."""
    side = size_of(square, len(square.shape) - 1)
    columns = iota(sizes=(side,))
    return reshape(columns, sizes=(side, 1)), columns


def _on_diagonal(square: Operand) -> Operand:
    return eq(*_coordinates(square))


def _triangle(square: Operand, lower: bool) -> Operand:
    rows, columns = _coordinates(square)
    return where(le(columns, rows) if lower else le(rows, columns), square, 0)


def _rows(x: Operand, start: Operand, count: Operand) -> Operand:
    return slice_(x, axis=len(x.shape) - 2, step=1, sizes=(start, count))


def _over_gaps(numerator: Operand, row: Operand) -> Operand:
    """Element (i, j) divided by `row[j] - row[i]`, and 0 on the diagonal.

    Where a gap is 0 and so is the numerator, the result does not depend on the choice of basis.
    """
    gaps, diagonal = row - _transposed(row), _on_diagonal(numerator)
    is_moot = or_(diagonal, and_(eq(gaps, 0), eq(numerator, 0)))
    return where(diagonal, 0, numerator / where(is_moot, 1, gaps))


# Systems of equations


def _solve_matrix_vjp(grad: Operand, out: Operand, a: Operand, _b: Operand) -> Operand:
    return -_times(solve(_transposed(a), grad), out, transpose_b=True)


# The x for which `a @ x == b`. Both have the same sizes before their last two axes.
solve: Primitive = Primitive(
    "solve",
    _solution_type,
    _needs_regular(np.linalg.solve),
    vjp=[_solve_matrix_vjp, lambda grad, _, a, _b: solve(_transposed(a), grad)],
    can_fail=True,
    samples=[sample(_BATCH, (2, 3, 2))],
)


def _solve_triangular_type(a: TensorType, b: TensorType, *, lower: bool) -> TensorType:
    return _solution_type(a, b)


@_needs_regular
def _solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    if not lower:
        return _solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], lower=True)[..., ::-1, :]
    if not np.all(a.diagonal(0, -2, -1)):
        raise np.linalg.LinAlgError
    return _substituted(a, b)


def _substituted(lower: Array, b: Array) -> Array:
    """Forward substitution by halves, so that most of the work is in large products."""
    half = lower.shape[-1] // 2
    if half == 0:
        return b / lower if b.size else b
    top = _substituted(lower[..., :half, :half], b[..., :half, :])
    rest = b[..., half:, :] - lower[..., half:, :half] @ top
    return np.concatenate([top, _substituted(lower[..., half:, half:], rest)], -2)


def _triangular_right_vjp(grad: Operand, _: Operand, a: Operand, _b: Any, lower: bool) -> Operand:
    return solve_triangular(_transposed(a), grad, lower=not lower)


def _triangular_left_vjp(grad: Operand, out: Operand, a: Operand, _b: Any, lower: bool) -> Operand:
    right = _triangular_right_vjp(grad, out, a, _b, lower)
    return _triangle(-_times(right, out, transpose_b=True), lower)


# Like `solve`, but reads only one triangle of `a`.
solve_triangular: Primitive = Primitive(
    "solve_triangular",
    _solve_triangular_type,
    _solve_triangular,
    vjp=[_triangular_left_vjp, _triangular_right_vjp],
    can_fail=True,
    samples=[sample(_BATCH, (2, 3, 2), lower=lower) for lower in (True, False)],
)

# Determinants


def _log_det_vjp(grad: Operand, a: Operand) -> Operand:
    shape = shape_of(a)
    scaled = where(_on_diagonal(a), reshape(grad, sizes=(*shape[:-2], 1, 1)), 0)
    return solve(_transposed(a), broadcast(scaled, sizes=shape))


det = Primitive(
    "det",
    lambda a: TensorType(_square_type(a).dtype, a.shape[:-2]),
    np.linalg.det,
    vjp=[lambda grad, out, a: _log_det_vjp(grad * out, a)],
    samples=[sample(_SQUARE / 3)],
)

# The sign of the determinant, stacked on the logarithm of its absolute value.
slogdet = Primitive(
    "slogdet",
    lambda a: TensorType(_square_type(a).dtype, (2, *a.shape[:-2])),
    lambda a: np.stack(np.linalg.slogdet(a)),
    vjp=[lambda grad, _, a: _log_det_vjp(take(grad, np.int64(1), axis=0), a)],
    samples=[sample(-_BATCH)],
)

# Factorisations


def _symmetric(x: Operand) -> Operand:
    return (x + _transposed(x)) / 2


def _cholesky_vjp(grad: Operand, out: Operand, _a: Operand) -> Operand:
    inner = _times(out, grad, transpose_a=True)
    inner = where(_on_diagonal(inner), inner / 2, _triangle(inner, lower=True))
    upper = _transposed(out)
    half_way = solve_triangular(upper, inner, lower=False)
    return _symmetric(solve_triangular(upper, _transposed(half_way), lower=False))


@_failing_with("the matrix is not positive definite")
def _cholesky(a: Array) -> Array:
    return np.linalg.cholesky(_symmetric(a))


# The lower factor of the symmetric part of a matrix.
cholesky = Primitive(
    "cholesky",
    _square_type,
    _cholesky,
    vjp=[_cholesky_vjp],
    can_fail=True,
    samples=[sample(_BATCH)],
)


@_needs_finite
def _eigh(a: Array) -> Array:
    values, vectors = np.linalg.eigh(_symmetric(a))
    return np.concatenate([vectors, values[..., None, :]], -2)


def _eigh_vjp(grad: Operand, out: Operand, _a: Operand) -> Operand:
    side = size_of(out, len(out.shape) - 1)
    vectors, values = _rows(out, 0, side), _rows(out, side, 1)
    turns = _times(vectors, _rows(grad, 0, side), transpose_a=True)
    inner = _over_gaps((turns - _transposed(turns)) / 2, values)
    inner = where(_on_diagonal(inner), _rows(grad, side, 1), inner)
    return _times(_times(vectors, inner), vectors, transpose_b=True)


# The eigenvectors of the symmetric part as columns, each above its eigenvalue. These ascend.
eigh = Primitive(
    "eigh",
    lambda a: _stacked_type(_square_type(a), blocks=0, extra_rows=1),
    _eigh,
    vjp=[_eigh_vjp],
    can_fail=True,
    samples=[sample(_BATCH)],
)


def _qr_vjp(grad: Operand, out: Operand, a_type: Operand) -> Operand:
    rows, columns = shape_of(a_type)[-2:]
    (q, r), (grad_q, grad_r) = ((_rows(x, 0, rows), _rows(x, rows, columns)) for x in (out, grad))
    inner = _times(r, grad_r, transpose_b=True) - _times(grad_q, q, transpose_a=True)
    row, column = _coordinates(inner)
    mirrored = where(lt(row, column), _transposed(inner), inner)
    return _transposed(solve_triangular(r, _transposed(grad_q + _times(q, mirrored)), lower=False))


# Q above R, for a matrix that is no wider than high.
qr = Primitive(
    "qr",
    lambda a: _stacked_type(a, blocks=1, extra_rows=0),
    _needs_finite(lambda a: np.concatenate(np.linalg.qr(a), -2)),
    vjp=[_qr_vjp],
    can_fail=True,
    samples=[sample(_BATCH[..., :2])],
)


@_needs_finite
def _svd(a: Array) -> Array:
    left, values, right = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([left, right.mT, values[..., None, :]], -2)


def _svd_vjp(grad: Operand, out: Operand, a_type: Operand) -> Operand:
    rows, columns = shape_of(a_type)[-2:]
    spans = [(0, rows), (rows, columns), (rows + columns, 1)]
    (u, v, s), (grad_u, grad_v, grad_s) = ([_rows(x, *at) for at in spans] for x in (out, grad))
    turns_u, turns_v = _times(u, grad_u, transpose_a=True), _times(v, grad_v, transpose_a=True)
    skew = (turns_u - _transposed(turns_u)) * s + _transposed(s) * (turns_v - _transposed(turns_v))
    inner = where(_on_diagonal(skew), grad_s, _over_gaps(skew, s * s))
    outside = grad_u - _times(u, turns_u)  # the part that leaves the span of U
    outside = outside / where(and_(eq(s, 0), eq(outside, 0)), 1, s)
    return _times(_times(u, inner) + outside, v, transpose_b=True)


# U above V above the singular values, which descend, for a matrix that is no wider than high.
svd = Primitive(
    "svd",
    lambda a: _stacked_type(a, blocks=1, extra_rows=1),
    _svd,
    vjp=[_svd_vjp],
    can_fail=True,
    samples=[sample(_BATCH[..., :2])],
)
