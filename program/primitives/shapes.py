"""Primitives that make, rearrange or repeat elements, and helpers for unknown dimensions."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2stat.program.primitive import (
    JOINTLY,
    Operand,
    Primitive,
    Raises,
    Rows,
    all_before_axis,
    before_axis,
    sample,
)
from dy2stat.program.primitives.checks import NUMBERS, check_axes, check_sizes, common_dtype
from dy2stat.program.types import (
    COUNT,
    DIFFERENTIABLE,
    INT64,
    Array,
    Shape,
    TensorType,
    format_shape,
    may_equal,
    may_stretch,
    replace_axis,
    type_of,
)

_LONGEST_PLAIN_SUM = 4096  # elements


def size_of(x: Operand, axis: int) -> Operand:
    """An int where the size is known, and otherwise a run-time scalar."""
    size = x.shape[axis]
    return dim(x, axis=axis) if size is None else size


def shape_of(x: Operand) -> tuple[Operand, ...]:
    return tuple(size_of(x, axis) for axis in range(len(x.shape)))


def full_like(x: Operand, value: float) -> Operand:
    return broadcast(np.asarray(value, x.dtype), sizes=shape_of(x))


def sum_like(grad: Operand, x: Operand) -> Operand:
    """Undo the broadcasting of `x`. An unknown dimension may have been 1, so it counts too."""
    shape = tuple(x.shape)
    if tuple(grad.shape) == shape and None not in shape:
        return grad
    return sum_to(grad, sizes=shape_of(x))


def _constant_type(*, value: np.ndarray) -> TensorType:
    return type_of(value)


constant = Primitive("constant", _constant_type, lambda *, value: value)


def _dim_type(x: TensorType, *, axis: int) -> TensorType:
    check_axes(x, axis)
    return COUNT


dim = Primitive(
    "dim",
    _dim_type,
    lambda x, *, axis: np.asarray(x.shape[axis], INT64),
    takes_complex=True,
    samples=[sample((2, 3), axis=1)],
)


def _iota_type(*, sizes: Shape) -> TensorType:
    check_sizes(sizes, 1)
    return TensorType(INT64, sizes)


def _iota(*, sizes: tuple[int]) -> Array:
    check_sizes(sizes)
    return np.arange(sizes[0], dtype=INT64)


iota = Primitive("iota", _iota_type, _iota, samples=[sample(sizes=(5,))])


def _reshape_type(x: TensorType, *, sizes: Shape) -> TensorType:
    check_sizes(sizes)
    result = TensorType(x.dtype, sizes)
    if not may_equal((x.size,), (result.size,)):
        raise ValueError(f"cannot reshape {format_shape(x.shape)} to {format_shape(sizes)}")
    return result


def _reshape(x: Array, *, sizes: tuple[int, ...]) -> Array:
    if sizes and min(sizes) < 0:  # numpy would read it as "whatever is left"
        check_sizes(sizes)
    return x.reshape(sizes)


reshape: Primitive = Primitive(
    "reshape",
    _reshape_type,
    _reshape,
    vjp=[lambda grad, _, x_type, sizes: reshape(grad, sizes=shape_of(x_type))],
    linear=[0],
    takes_complex=True,
    samples=[sample((2, 3), sizes=(3, 1, 2))],
)


def _check_stretches(small: Shape, large: Shape) -> None:
    aligned = zip(reversed(small), reversed(large))
    if len(small) > len(large) or not all(may_stretch(a, b) for a, b in aligned):
        raise ValueError(f"cannot broadcast {format_shape(small)} to {format_shape(large)}")


def _broadcast_type(x: TensorType, *, sizes: Shape) -> TensorType:
    check_sizes(sizes)
    _check_stretches(x.shape, sizes)
    return TensorType(x.dtype, sizes)


def _broadcast(x: Array, *, sizes: tuple[int, ...]) -> Array:
    return np.broadcast_to(x, sizes)


broadcast = Primitive(
    "broadcast",
    _broadcast_type,
    _broadcast,
    vjp=[lambda grad, _, x_type, sizes: sum_like(grad, x_type)],
    linear=[0],
    takes_complex=True,
    samples=[sample((3, 1), sizes=(2, 3, 4))],
)


def stretched_axes(small: Shape, large: Shape) -> tuple[int, ...]:
    """The axes of `large` along which broadcasting repeats a value of shape `small`."""
    added = len(large) - len(small)
    return tuple(i for i, size in enumerate(large) if i < added or small[i - added] != size)


def _sum_to_type(x: TensorType, *, sizes: Shape) -> TensorType:
    check_sizes(sizes)
    _check_stretches(sizes, x.shape)
    return TensorType(common_dtype(x, kinds=NUMBERS), sizes)


def _sum_to(x: Array, *, sizes: tuple[int, ...]) -> Array:
    _check_stretches(sizes, x.shape)
    return sum_axes(x, stretched_axes(sizes, x.shape)).reshape(sizes)


def sum_axes(x: Array, axes: tuple[int, ...]) -> Array:
    # Off the last axis numpy adds one row at a time, which loses digits over many rows.
    is_long = x.size > _LONGEST_PLAIN_SUM and x.dtype.kind in DIFFERENTIABLE
    is_long = is_long and any(axis != x.ndim - 1 for axis in axes)
    total = np.add.reduce(x, axes, np.promote_types(x.dtype, np.float64) if is_long else x.dtype)
    return np.asarray(total, x.dtype)


sum_to = Primitive(
    "sum_to",
    _sum_to_type,
    _sum_to,
    vjp=[lambda grad, _, x_type, sizes: broadcast(grad, sizes=shape_of(x_type))],
    linear=[0],
    takes_complex=True,
    samples=[sample((2, 3, 4), sizes=(3, 1))],
)


def _transpose_type(x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"{list(perm)} is no permutation of the axes of {format_shape(x.shape)}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


def _unmoved_axes(x: TensorType, *, perm: tuple[int, ...]) -> Rows:
    return Rows(next((axis for axis, source in enumerate(perm) if source != axis), x.ndim))


transpose: Primitive = Primitive(
    "transpose",
    _transpose_type,
    lambda x, *, perm: x.transpose(perm),
    vjp=[lambda grad, _, _x, perm: transpose(grad, perm=tuple(map(perm.index, sorted(perm))))],
    linear=[0],
    rows=_unmoved_axes,
    takes_complex=True,
    samples=[sample((2, 3, 4), perm=(1, 2, 0)), sample((2, 3, 4), perm=(0, 2, 1))],
)


def _concat_type(*pieces: TensorType, axis: int) -> TensorType:
    dtype = common_dtype(*pieces)
    check_axes(pieces[0], axis)
    shape = replace_axis(pieces[0].shape, axis, None)
    for piece in pieces:
        if not may_equal(shape, piece.shape):
            listed = " and ".join(format_shape(p.shape) for p in (pieces[0], piece))
            raise ValueError(f"shapes {listed} differ outside axis {axis}")
        shape = tuple(b if a is None else a for a, b in zip(shape, piece.shape))
        shape = replace_axis(shape, axis, None)
    lengths: list[Any] = [piece.shape[axis] for piece in pieces]
    return TensorType(dtype, replace_axis(shape, axis, None if None in lengths else sum(lengths)))


def _concat_vjp(grad: Operand, _: Operand, *pieces_type: Operand, axis: int) -> list[Operand]:
    lengths = [size_of(piece, axis) for piece in pieces_type]
    starts = itertools.accumulate(lengths, initial=0)
    return [slice_(grad, axis=axis, step=1, sizes=span) for span in zip(starts, lengths)]


concat = Primitive(
    "concat",
    _concat_type,
    lambda *pieces, axis: np.concatenate(pieces, axis),
    vjp=_concat_vjp,
    linear=JOINTLY,
    rows=all_before_axis,
    takes_complex=True,
    samples=[sample((2, 1), (2, 3), axis=1), sample((1, 2), (3, 2), (2, 2), axis=0)],
)


def _window(total: int, axis: int, step: int, start: int, length: int) -> tuple[slice, ...]:
    last = start + (length - 1) * step
    if length < 0 or (length and not (0 <= start < total and 0 <= last < total)):
        raise IndexError(f"{length} items from {start} do not fit axis {axis} of size {total}")
    stop = last + step if last + step >= 0 else None
    return (slice(None),) * axis + (slice(start, stop, step) if length else slice(0),)


def _window_type(x: TensorType, *, axis: int, step: int, sizes: Shape) -> TensorType:
    check_axes(x, axis)
    check_sizes(sizes[1:], 1)
    if step == 0:
        raise ValueError("a step cannot be zero")
    return TensorType(x.dtype, replace_axis(x.shape, axis, sizes[1]))


def _unslice(x: Array, *, axis: int, step: int, sizes: Sequence[int]) -> Array:
    start, total = sizes
    result = np.zeros(replace_axis(x.shape, axis, total), x.dtype)
    result[_window(total, axis, step, start, x.shape[axis])] = x
    return result


# sizes = (start, length): that many items along `axis`, `step` apart, all of them in range.
slice_: Primitive = Primitive(
    "slice",
    _window_type,
    lambda x, *, axis, step, sizes: x[_window(x.shape[axis], axis, step, *sizes)],
    vjp=[
        lambda grad, _, x_type, axis, step, sizes: unslice(
            grad, axis=axis, step=step, sizes=(sizes[0], size_of(x_type, axis))
        )
    ],
    linear=[0],
    rows=before_axis,
    raises=Raises(IndexError),
    takes_complex=True,
    samples=[
        sample((3, 5), axis=1, step=1, sizes=(1, 3)),
        sample((5, 2), axis=0, step=-2, sizes=(4, 3)),
    ],
)

# sizes = (start, total): zeros with `total` items along `axis`, and `x` where `slice` would read.
unslice: Primitive = Primitive(
    "unslice",
    _window_type,
    _unslice,
    vjp=[
        lambda grad, _, x_type, axis, step, sizes: slice_(
            grad, axis=axis, step=step, sizes=(sizes[0], size_of(x_type, axis))
        )
    ],
    linear=[0],
    rows=before_axis,
    raises=Raises(IndexError),
    takes_complex=True,
    samples=[
        sample((3, 2), axis=1, step=1, sizes=(1, 5)),
        sample((3, 2), axis=0, step=-2, sizes=(4, 6)),
    ],
)
