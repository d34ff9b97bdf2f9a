"""Diagonals and triangles."""

import numpy as np

from dy2stat._core.dispatch import apply, constant, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import Scalar, as_axes, as_int, as_shape, as_size, as_values, check_ndim
from dy2stat._ops.calling import method, public
from dy2stat._ops.concat_split import stack
from dy2stat._ops.extents import Size, greatest, least, product
from dy2stat._ops.gathering import nonzero
from dy2stat._ops.rearranging import flattened, permuted, positions, reshaped, window
from dy2stat._ops.reductions import sum
from dy2stat._ops.storage import update
from dy2stat.program import primitives as prim
from dy2stat.program.types import Array

__all__ = [
    "diag", "diag_embed", "diagflat", "diagonal", "trace", "tril", "tril_indices", "triu",
    "triu_indices",
]  # fmt: skip


def _offsets(x: Tensor) -> Tensor:
    """For each element of a matrix, the diagonal that it lies on."""
    check_ndim(x, 2)
    rows, columns = sizes(x)[-2:]
    return positions(columns) - positions(rows, 1)


@method
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """The matrices with zeros above that diagonal. The main one is 0, and higher ones positive."""
    x = as_tensor(x)
    return apply(prim.where, _offsets(x) <= as_size(diagonal), x, 0)


@method
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """The matrices with zeros below that diagonal. The main one is 0, and higher ones positive."""
    x = as_tensor(x)
    return apply(prim.where, _offsets(x) >= as_size(diagonal), x, 0)


@public
def tril_indices(row: int, col: int, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows and the columns of the elements that `tril` keeps, as the two rows of a matrix."""
    return _coordinates(_diagonals(row, col) <= as_size(offset), dtype)


@public
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps, as the two rows of a matrix."""
    return _coordinates(_diagonals(row, row if col is None else col) >= as_size(offset), dtype)


def _diagonals(rows: Size, columns: Size) -> Tensor | Array:
    """The diagonal of each element. For fixed sizes an array, so the result has one too."""
    rows, columns = as_shape([rows, columns])
    if isinstance(rows, int) and isinstance(columns, int):
        return np.arange(columns) - np.arange(rows)[:, None]
    return positions(columns) - positions(rows, 1)


def _coordinates(mask: Tensor | Array, dtype: DTypeLike) -> Tensor:
    if isinstance(mask, Tensor):
        return convert(stack(nonzero(mask, as_tuple=True)), as_dtype(dtype))
    return constant(np.array(mask.nonzero(), as_dtype(dtype)))


@method
def fill_diagonal_(x: Tensor, value: Scalar, offset: int = 0) -> Tensor:
    """Set a diagonal of a matrix to one value."""
    check_ndim(x, 2, 2)
    filler = as_values(value, x.dtype)
    return update(x, lambda old: prim.where(_offsets(old) == offset, filler, old))


def _diagonal_start(offset: int, columns: Size) -> Size:
    return offset if offset >= 0 else -offset * columns


@method
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of the matrices that two axes span, as a new last axis."""
    x, offset = as_tensor(x), as_int(offset)
    check_ndim(x, 2)
    pair = as_axes([axis1, axis2], x.ndim)
    x = permuted(x, [*[axis for axis in range(x.ndim) if axis not in pair], *pair])
    *batch, rows, columns = sizes(x)
    length = greatest(least(rows + min(offset, 0), columns - max(offset, 0)), 0)
    flat, start = reshaped(x, (*batch, product([rows, columns]))), _diagonal_start(offset, columns)
    if isinstance(columns, int):
        return window(flat, len(batch), start, length, columns + 1)
    return apply(prim.take, flat, positions(length) * (columns + 1) + start, axis=len(batch))


@method
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a diagonal of the matrices that two axes span."""
    line = diagonal(x, offset, axis1, axis2)
    return sum(line, -1, line.dtype)


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices, spanned by `dim1` and `dim2`, with the last axis on a diagonal."""
    x, offset = as_tensor(input), as_int(offset)
    check_ndim(x, 1)
    *batch, length = sizes(x)
    side = length + abs(offset)
    places = positions(length) * (side + 1) + _diagonal_start(offset, side)
    flat = apply(prim.scatter_add, x, places, axis=len(batch), sizes=(side * side,))
    pair = as_axes([dim1, dim2], x.ndim + 1)
    order = [*[axis for axis in range(x.ndim + 1) if axis not in pair], *pair]
    return permuted(reshaped(flat, (*batch, side, side)), [*map(order.index, sorted(order))])


@method
def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with all the elements of `x` on a diagonal."""
    return diag_embed(flattened(as_tensor(x)), offset)


@method
def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    """A diagonal of a matrix; or a matrix with a vector there, and `padding_value` elsewhere."""
    x = as_tensor(x)
    check_ndim(x, 1, 2)
    if x.ndim == 2:
        return diagonal(x, offset)
    matrix = diag_embed(x, offset)
    if padding_value == 0:
        return matrix
    return apply(prim.where, _offsets(matrix) == offset, matrix, as_values(padding_value, x.dtype))
