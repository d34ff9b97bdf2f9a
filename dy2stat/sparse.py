"""Sparse tensors, and their products with dense ones in time and memory that follow the values."""

from collections.abc import Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    ShapeLike,
    TensorLike,
    as_index,
    as_shape,
    as_size,
    check_ndim,
    fits,
    invalid,
    require,
    shown,
    within,
)
from dy2stat._ops.extents import Size, product
from dy2stat._ops.rearranging import flattened, positions, reshaped
from dy2stat._ops.sparse_tensor import SparseTensor
from dy2stat.device import check_cpu

__all__ = [
    "SparseTensor", "coalesce", "matmul", "mv", "sparse_coo_tensor", "sparse_csr_tensor",
    "transpose",
]  # fmt: skip


def sparse_coo_tensor(
    indices: TensorLike,
    values: TensorLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    place: Any = None,
    stop_gradient: bool | None = None,
) -> SparseTensor:
    """`values[k]` at the place `indices[:, k]`. By default the shape just holds them.

    A tensor of values is held as it is, with its gradient, unless `stop_gradient` is True.
    """
    check_cpu(place)
    indices, values = as_index(indices), _as_values(values, dtype, stop_gradient)
    if (
        indices.ndim != 2
        or not sizes(indices)[0]
        or not fits(sizes(indices)[1:], sizes(values)[:1])
    ):
        raise invalid(f"indices {shown(indices)} need a column for each of values {shown(values)}")
    places, row = ops.unbind(indices), sizes(values)[1:]
    full = (*map(_extent, places), *row) if shape is None else as_shape(shape)
    if len(full) < len(places) or not fits(full[len(places) :], row):
        raise invalid(
            f"indices {shown(indices)} and values {shown(values)} do not make {shown(full)}"
        )
    return SparseTensor([*map(within, places, full)], values, full)


def sparse_csr_tensor(
    crows: TensorLike,
    cols: TensorLike,
    values: TensorLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    place: Any = None,
    stop_gradient: bool | None = None,
) -> SparseTensor:
    """Row i has `values[crows[i] : crows[i + 1]]`, in the columns that `cols` has there.

    For a `shape` [batch, rows, columns], each argument lists one matrix after another.
    """
    check_cpu(place)
    crows, cols, values = as_index(crows), as_index(cols), _as_values(values, dtype, stop_gradient)
    for vector in (crows, cols, values):
        check_ndim(vector, 1, 1)
    if not fits(sizes(cols), sizes(values)):
        raise invalid(f"cols {shown(cols)} and values {shown(values)} differ in length")
    full = (sizes(crows)[0] - 1, _extent(cols)) if shape is None else as_shape(shape)
    if len(full) not in (2, 3):
        raise invalid(f"shape {shown(full)} is not that of a matrix or of a batch of them")
    *batch, rows, columns = full
    if not fits(sizes(crows), [product([*batch, rows + 1])]):
        raise invalid(
            f"crows {shown(crows)} needs one more item than rows, in each of {shown(full)}"
        )
    starts = reshaped(crows, (product(batch), rows + 1))
    lengths = flattened(starts[:, 1:] - starts[:, :-1])
    is_sound = (starts[:, 0] == 0).all() & (lengths >= 0).all() & (lengths.sum() == sizes(cols)[0])
    require(is_sound, "crows must start at 0, never fall, and end at the number of values")
    row = ops.searchsorted(lengths.cumsum(0), positions(sizes(cols)[0]), right=True)
    leading = [row // rows, row % rows] if batch else [row]
    return SparseTensor([*leading, within(cols, columns)], values, full, is_csr=True)


def _as_values(values: TensorLike, dtype: DTypeLike | None, stop_gradient: bool | None) -> Tensor:
    if not isinstance(values, Tensor):
        values = ops.to_tensor(values, dtype)
    held: Tensor = values if dtype is None else convert(values, as_dtype(dtype))
    if stop_gradient:
        held = held.detach()
    elif stop_gradient is not None:
        held.stop_gradient = False
    return held


def _extent(index: Tensor) -> Size:
    require(sizes(index)[0] > 0, "a sparse tensor without values needs a shape")
    return as_size(ops.max(index) + 1)


def matmul(x: SparseTensor | Tensor, y: SparseTensor | Tensor, name: str | None = None) -> Tensor:
    """`x @ y`, where one is a sparse matrix or a batch of them, and the other is dense."""
    result: Tensor = x @ y
    return result


def mv(x: SparseTensor, vec: Tensor, name: str | None = None) -> Tensor:
    """A sparse matrix times a dense vector."""
    check_ndim(as_tensor(vec), 1, 1)
    return x @ vec


def transpose(x: SparseTensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """The tensor with its sparse axes in this order."""
    return x.transpose(perm)


def coalesce(x: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same tensor, with its places in order and none twice."""
    return x.coalesce()
