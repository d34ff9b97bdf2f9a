"""The type checks and the vocabulary that the rules of linear algebra share."""

import numpy as np

from dy2stat.program.primitive import Operand, Raises, Rows
from dy2stat.program.primitives.checks import common_dtype
from dy2stat.program.primitives.elementwise import abs_, cast, eq, le, lt, where
from dy2stat.program.primitives.matmuls import matmul
from dy2stat.program.primitives.reductions import max_, sum_
from dy2stat.program.primitives.shapes import (
    broadcast,
    iota,
    reshape,
    shape_of,
    size_of,
    slice_,
    transpose,
    unslice,
)
from dy2stat.program.types import FLOAT32, FLOAT64, TensorType, format_shape, may_equal

Operands = list[Operand]

ON_BAD_MATRIX = Raises(np.linalg.LinAlgError, operand=0)

# For samples: regular matrices whose eigenvalues lie well apart. The second needs pivoting.
_POSITIVE = np.array([[4.0, 1.0, -1.0], [1.0, 3.0, 0.5], [-1.0, 0.5, 2.0]])
DEFINITE = np.stack([_POSITIVE, _POSITIVE + np.diag([1.0, 3.0, 0.5])])
REGULAR = np.stack([_POSITIVE + np.tri(3), _POSITIVE[[1, 2, 0]] * [1, -1, 0.7]])

# Types


def check_matrices(*operands: TensorType) -> None:
    dtype = common_dtype(*operands)
    if dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"needs float32 or float64, not {dtype.name}")
    for x in operands:
        if x.ndim < 2:
            raise ValueError(f"needs matrices, not shape {format_shape(x.shape)}")


def square_type(a: TensorType) -> TensorType:
    check_matrices(a)
    if not may_equal(a.shape[-1:], a.shape[-2:-1]):
        raise ValueError(f"needs square matrices, not shape {format_shape(a.shape)}")
    return a


def tall_type(a: TensorType) -> TensorType:
    check_matrices(a)
    rows, columns = a.shape[-2:]
    if rows is not None and columns is not None and rows < columns:
        raise ValueError(f"needs at least as many rows as columns, not {format_shape(a.shape)}")
    return a


def solution_type(a: TensorType, b: TensorType) -> TensorType:
    check_matrices(a, b)
    if not may_equal(square_type(a).shape[:-1], b.shape[:-1]):
        raise ValueError(f"shapes {format_shape(a.shape)} and {format_shape(b.shape)} do not fit")
    return b


def slope_type(a: TensorType, direction: TensorType) -> TensorType:
    solution_type(a, square_type(direction))
    return a


def per_column(a: TensorType, axes: int = 1) -> TensorType:
    """For each matrix, an array with that many axes, each as long as the matrix is wide."""
    return TensorType(a.dtype, a.shape[:-2] + a.shape[-1:] * axes)


def each_matrix(a: TensorType, *others: TensorType, **_: object) -> Rows:
    return Rows(a.ndim - 2, range(1 + len(others)))


# Vocabulary


def last_axis(x: Operand) -> int:
    return len(x.shape) - 1


def width(x: Operand) -> Operand:
    return size_of(x, last_axis(x))


def transposed(x: Operand) -> Operand:
    last = last_axis(x)
    return transpose(x, perm=(*range(last - 1), last, last - 1))


def times(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Operand:
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def symmetric_part(x: Operand) -> Operand:
    return (x + transposed(x)) * 0.5


def coordinates(square: Operand) -> tuple[Operand, Operand]:
    """The row and the column of each element."""
    columns = iota(sizes=(width(square),))
    return reshape(columns, sizes=(width(square), 1)), columns


def on_diagonal(square: Operand) -> Operand:
    return eq(*coordinates(square))


def identity_like(square: Operand) -> Operand:
    return broadcast(cast(on_diagonal(square), dtype=square.dtype), sizes=shape_of(square))


def triangle(square: Operand, lower: bool, strict: bool = False) -> Operand:
    rows, columns = coordinates(square)[:: 1 if lower else -1]
    return where((lt if strict else le)(columns, rows), square, 0)


def diagonal(square: Operand) -> Operand:
    *batch, _, side = shape_of(square)
    if not isinstance(side, int):  # a step has to be known
        return sum_(where(on_diagonal(square), square, 0), axes=(last_axis(square),))
    flat = reshape(square, sizes=(*batch, side * side))
    return slice_(flat, axis=len(batch), step=side + 1, sizes=(0, side))


def row_range(x: Operand, start: Operand, count: Operand) -> Operand:
    return slice_(x, axis=last_axis(x) - 1, step=1, sizes=(start, count))


def as_row(vectors: Operand) -> Operand:
    *batch, length = shape_of(vectors)
    return reshape(vectors, sizes=(*batch, 1, length))


def per_matrix(scalars: Operand) -> Operand:
    """One number for each matrix, shaped to broadcast with the matrices."""
    return reshape(scalars, sizes=(*shape_of(scalars), 1, 1))


def largest_magnitude(x: Operand) -> Operand:
    """The largest absolute value in each matrix, or 0 in an empty one, shaped by `per_matrix`."""
    x, axes = abs_(x), (last_axis(x) - 1, last_axis(x))
    for axis in axes:
        if not x.shape[axis]:
            x = unslice(x, axis=axis, step=1, sizes=(0, size_of(x, axis) + 1))
    return per_matrix(max_(x, axes=axes))


def count(mask: Operand, like: Operand, axes: int) -> Operand:
    """How many elements hold along that many last axes, as floats, which tiles can add."""
    rank = len(mask.shape)
    return sum_(cast(mask, dtype=like.dtype), axes=tuple(range(rank - axes, rank)))


def undefined_where(mask: Operand, grad: Operand) -> Operand:
    """The gradient with NaN where it does not exist, and so with NaN in its own derivatives."""
    return grad * where(mask, np.asarray(np.nan, grad.dtype), np.asarray(1, grad.dtype))
