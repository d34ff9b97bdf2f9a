"""Functions that read and write at positions which tensors give."""

from collections.abc import Sequence
from typing import Any

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    Scalar,
    ShapeLike,
    TensorLike,
    alike,
    as_axis,
    as_index,
    as_mask,
    as_shape,
    as_values,
    check_ndim,
    common_shape,
    fits,
    invalid,
    is_integer,
    require,
    shown,
)
from dy2stat._ops.calling import method, public
from dy2stat._ops.collisions import combined
from dy2stat._ops.concat_split import known_length, stack, unbind
from dy2stat._ops.creation import filled
from dy2stat._ops.extents import Size, are_same, known, least, may_match, product
from dy2stat._ops.rearranging import flattened, positions, reshaped, stretched, window, with_axis
from dy2stat._ops.reductions import along, sum
from dy2stat._ops.selection import entries_of, flat_places, select
from dy2stat._ops.subscripts import spread, with_items
from dy2stat.program import primitives as prim
from dy2stat.program.types import BOOL, INT64, replace_axis

__all__ = [
    "gather", "gather_nd", "index_add", "index_put", "index_sample", "index_select", "masked_fill",
    "masked_select", "nonzero", "put_along_axis", "repeat_interleave", "scatter", "scatter_add",
    "scatter_nd", "scatter_nd_add", "take", "take_along_axis", "where",
]  # fmt: skip


def _index_list(index: TensorLike) -> Tensor:
    """A 0-d or 1-d index. A single column counts as a vector."""
    index = as_index(index)
    if index.ndim == 2 and may_match(sizes(index)[1:], [1]):
        return reshaped(index, sizes(index)[:1])
    check_ndim(index, 0, 1)
    return index


def _is_pytorch_order(second: object, third: object) -> bool:
    """Whether an axis stands where the index belongs, and the index after it."""
    return type(second) is int and isinstance(third, Tensor)


def _exactly(updates: TensorLike, x: Tensor, shape: Sequence[Size]) -> Tensor:
    values = as_values(updates, x.dtype)
    if not fits(sizes(values), shape):
        raise invalid(f"the updates must have shape {shown(shape)}, not {shown(values)}")
    return reshaped(values, shape)


def _summed_at(updates: Tensor, index: Tensor, length: Size, axis: int = 0) -> Tensor:
    return apply(prim.scatter_add, updates, index, axis=axis, sizes=(length,))


@method
def gather(x: Tensor, index: TensorLike, axis: Any = None, *, dim: int | None = None) -> Tensor:
    """The whole slices at the listed positions along `axis`, which by default is the first.

    Called in PyTorch's way, as `gather(x, dim, index)`, it picks single elements as that does.
    """
    if _is_pytorch_order(index, axis):
        dim, index = index, axis
    if dim is not None:
        return take_along_axis(x, index, dim, broadcast=False)
    x = as_tensor(x)
    check_ndim(x, 1)
    axis = 0 if axis is None else as_axis(axis, x.ndim)
    return apply(prim.take, x, _index_list(index), axis=axis)


@method
def index_select(x: Tensor, index: TensorLike, axis: Any = 0) -> Tensor:
    """The whole slices at the listed positions along `axis`."""
    if _is_pytorch_order(index, axis):
        index, axis = axis, index
    return gather(x, flattened(_index_list(index)), axis)


@method
def take(x: Tensor, index: TensorLike, mode: str = "raise") -> Tensor:
    """Elements of the flattened tensor. Positions out of range may "wrap" around or "clip"."""
    x, index = flattened(as_tensor(x)), as_index(index)
    if mode == "wrap":
        index = index % sizes(x)[0]
    elif mode == "clip":
        index = index.clip(0, sizes(x)[0] - 1)
    elif mode != "raise":
        raise invalid(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    return apply(prim.take, x, index, axis=0)


@method
def index_add(x: Tensor, index: TensorLike, axis: Any, value: Tensor, alpha: Scalar = 1) -> Tensor:
    """`x` with `alpha * value` added to the slices at `index`. Repeats add up."""
    if _is_pytorch_order(index, axis):
        index, axis = axis, index
    x, index = as_tensor(x), flattened(_index_list(index))
    check_ndim(x, 1)
    axis, shape = as_axis(axis, x.ndim), sizes(x)
    value = _exactly(value, x, replace_axis(shape, axis, *sizes(index)))
    return x.add(_summed_at(value, index, shape[axis], axis), alpha=alpha)


@method
def scatter(x: Tensor, index: TensorLike, updates: Tensor, overwrite: Any = True) -> Tensor:
    """`x` with the rows at `index` replaced: by the last update for each, or by their sum.

    Called in PyTorch's way, as `scatter(x, dim, index, src)`, it writes single elements.
    """
    if _is_pytorch_order(index, updates) and not isinstance(overwrite, bool):
        return put_along_axis(x, updates, overwrite, index, broadcast=False)
    x, index = as_tensor(x), _index_list(index)
    check_ndim(x, 1)
    shape, updates = (*sizes(index), *sizes(x)[1:]), as_values(updates, x.dtype)
    if index.ndim and updates.ndim and not are_same(sizes(updates)[0], shape[0]):
        updates = window(updates, 0, 0, least(shape[0], sizes(updates)[0]))
    updates = _exactly(updates, x, shape)
    if overwrite:
        return apply(prim.put, x, index, updates, axis=0)
    cleared = apply(prim.put, x, index, filled(shape, 0, x.dtype), axis=0)
    return cleared + _summed_at(updates, index, sizes(x)[0])


def _merged_rows(shape: Sequence[Size], index: Tensor) -> tuple[tuple[Size, ...], Tensor]:
    """The shape with the axes that coordinates cover made one, and the positions along it."""
    check_ndim(index, 1)
    depth = known_length(index, index.ndim - 1, "a list of coordinates")
    if depth > len(shape):
        raise invalid(f"{depth} coordinates are too many for shape {shown(shape)}")
    coordinates = unbind(index, -1) or [filled(sizes(index)[:-1], 0, INT64)]
    return (product(shape[:depth]), *shape[depth:]), flat_places(coordinates, shape)


@method
def gather_nd(x: Tensor, index: TensorLike) -> Tensor:
    """The elements or slices at the coordinates along the last axis of `index`."""
    x = as_tensor(x)
    shape, places = _merged_rows(sizes(x), as_index(index))
    return apply(prim.take, reshaped(x, shape), places, axis=0)


@public
def scatter_nd(index: TensorLike, updates: Tensor, shape: ShapeLike) -> Tensor:
    """Zeros with the updates added at the coordinates along the last axis of `index`."""
    updates, whole = as_tensor(updates), as_shape(shape)
    (rows, *rest), places = _merged_rows(whole, as_index(index))
    updates = _exactly(updates, updates, (*sizes(places), *rest))
    return reshaped(_summed_at(updates, places, rows), whole)


@method
def scatter_nd_add(x: Tensor, index: TensorLike, updates: Tensor) -> Tensor:
    """`x` with the updates added at the coordinates along the last axis of `index`."""
    x = as_tensor(x)
    return x + scatter_nd(index, as_values(updates, x.dtype), sizes(x))


def _places_along(x: Tensor, indices: TensorLike, axis: int, broadcast: bool) -> Tensor:
    """The positions in the flattened tensor of those along one axis."""
    index, shape = as_index(indices), sizes(x)
    if index.ndim != x.ndim or x.ndim == 0:
        raise invalid(f"indices of shape {shown(index)} do not fit shape {shown(x)}")
    axis = as_axis(axis, x.ndim)
    if broadcast:
        common_shape(replace_axis(shape, axis, 1), sizes(index))
    lengths = shape if broadcast else sizes(index)
    coordinates = [
        index if each == axis else positions(length, x.ndim - 1 - each)
        for each, length in enumerate(lengths)
    ]
    return flat_places(coordinates, shape)


@method
def take_along_axis(arr: Tensor, indices: TensorLike, axis: int, broadcast: bool = True) -> Tensor:
    """For each element of `indices`, the element of `arr` at that position along `axis`."""
    arr = as_tensor(arr)
    return apply(prim.take, flattened(arr), _places_along(arr, indices, axis, broadcast), axis=0)


@method
def index_sample(x: Tensor, index: TensorLike) -> Tensor:
    """From each row of a matrix, the elements that the same row of `index` lists."""
    return take_along_axis(x, index, 1)


@method
def put_along_axis(
    arr: Tensor,
    indices: TensorLike,
    values: TensorLike,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`arr` with values written where `take_along_axis` would read.

    `reduce` combines those that meet: "assign", "add", "mul", "mean", "amax" or "amin". The
    element that was there takes part if `include_self`.
    """
    arr = as_tensor(arr)
    places, values = _places_along(arr, indices, axis, broadcast), as_values(values, arr.dtype)
    if not broadcast and values.ndim == places.ndim:
        values = values[tuple(slice(size) for size in sizes(places))]
    old, places, values = (
        flattened(arr),
        flattened(places),
        flattened(spread(values, sizes(places))),
    )
    if reduce == "assign":
        return reshaped(prim.put(old, places, values, axis=0), sizes(arr))
    return reshaped(combined(old, places, values, reduce, include_self), sizes(arr))


@method
def scatter_add(x: Tensor, dim: int, index: TensorLike, src: Tensor) -> Tensor:
    """`x` with each element of `src` added at the position along `dim` that `index` gives it."""
    return put_along_axis(x, index, src, dim, "add", broadcast=False)


@method
def index_put(
    x: Tensor, indices: Sequence[Tensor], value: TensorLike, accumulate: bool = False
) -> Tensor:
    """`x` as `x[indices] = value` would leave it. With `accumulate`, the values are added."""
    x = as_tensor(x)
    entries, value = entries_of(tuple(indices)), as_values(value, x.dtype)
    if not accumulate:
        return with_items(x, entries, value)
    selection, count = select(x, tuple(entries)), product(sizes(x))
    places = selection.read(reshaped(positions(count), sizes(x)))
    return x + reshaped(_summed_at(spread(value, selection.shape), places, count), sizes(x))


@method
def where(condition: TensorLike, x: TensorLike = None, y: TensorLike = None) -> TensorLike:
    """`x` where the condition holds and `y` elsewhere. Without them, the places where it holds.

    What is not selected adds nothing to any derivative, even if it is NaN or has no slope.
    """
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise invalid("give both x and y, or neither")
    condition = as_tensor(condition)
    if condition.dtype != BOOL:
        raise invalid(f"the condition must be bool, not {condition.dtype}", TypeError)
    return apply(prim.select, condition, *alike(x, y))


@method
def masked_fill(x: Tensor, mask: TensorLike, value: Scalar) -> Tensor:
    """`x` with `value` where the mask holds."""
    x = as_tensor(x)
    return apply(prim.select, as_mask(mask), as_values(value, x.dtype), x)


@method
def masked_select(x: Tensor, mask: TensorLike) -> Tensor:
    """A vector of the elements where the mask holds."""
    x, mask = as_tensor(x), as_mask(mask)
    shape = common_shape(sizes(x), sizes(mask))
    return flattened(stretched(x, shape))[flattened(stretched(mask, shape))]


@method
def nonzero(x: Tensor, as_tuple: bool = False) -> TensorLike:
    """The coordinates of the nonzero elements: one row for each, or one vector per axis."""
    mask = as_mask(x)
    places, coordinates = apply(prim.nonzero, flattened(mask)), []
    for size in reversed(sizes(mask)[1:]):
        coordinates.append(places % size)
        places = places // size
    coordinates = [places, *reversed(coordinates)]
    if as_tuple:
        return tuple(coordinates)
    return stack(coordinates, 1) if mask.ndim else with_axis(places, 1)[:, :0]


@method
def repeat_interleave(
    x: Tensor, repeats: int | Tensor, axis: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each item along `axis` repeated in place: equally often, or as a vector of counts says."""
    x, axis = along(as_tensor(x), axis)
    shape = sizes(x)
    if is_integer(repeats) or known(sizes(as_tensor(repeats))) == (1,):
        (count,) = as_shape(repeats)
        spaced = with_axis(x, axis + 1)
        copies = apply(prim.broadcast, spaced, sizes=replace_axis(shape, axis, shape[axis], count))
        return reshaped(copies, replace_axis(shape, axis, product([shape[axis], count])))
    counts = as_index(repeats)
    if known(sizes(counts)) == (None,):  # it may hold one count for all
        counts = stretched(counts, [shape[axis]])
    if not may_match(sizes(counts), [shape[axis]]):
        raise invalid(f"counts of shape {shown(counts)} do not fit axis {axis} of {shown(x)}")
    require((counts >= 0).all(), "a count cannot be negative")
    (total,) = as_shape(sum(counts))
    ends = _summed_at(filled((shape[axis],), 1, INT64), prim.cumsum(counts, axis=0), total + 1)
    length = total if output_size is None else as_shape(output_size)[0]
    sources = reshaped(window(prim.cumsum(ends, axis=0), 0, 0, total), (length,))
    return apply(prim.take, x, sources, axis=axis)
