"""Functions that rearrange or repeat the elements of one tensor.

Those that only rearrange give views: a write to the result shows in the argument, and back.
"""

import functools
from collections.abc import Sequence
from typing import Any

from dy2stat._core import writes
from dy2stat._core.dispatch import apply, bind, sizes
from dy2stat._core.promotion import as_tensor
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import (
    Axes,
    ShapeLike,
    as_axes,
    as_axis,
    as_ints,
    as_shape,
    as_sizes,
    check_ndim,
    common_shape,
    invalid,
    shown,
)
from dy2stat._ops.calling import method, public, spread_sizes
from dy2stat._ops.extents import (
    Size,
    are_same,
    choose,
    decide,
    greatest,
    is_exactly,
    known,
    least,
    product,
)
from dy2stat._ops.rearranging import distinct, flattened, positions, reshaped, swapped_perm, window
from dy2stat.program import primitives as prim
from dy2stat.program.types import replace_axis

__all__ = [
    "broadcast_shape", "broadcast_tensors", "broadcast_to", "expand", "expand_as", "flatten",
    "flip", "matrix_transpose", "meshgrid", "moveaxis", "permute", "reshape", "roll", "squeeze",
    "swapaxes", "t", "tile", "transpose", "unflatten", "unsqueeze",
]  # fmt: skip


def _reshaped_view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    attrs = {"sizes": tuple(shape)}
    return writes.view(x, lambda base: bind(prim.reshape, (base,), attrs))


def _permuted_view(x: Tensor, perm: Sequence[int]) -> Tensor:
    attrs = {"perm": tuple(perm)}
    return writes.view(x, lambda base: bind(prim.transpose, (base,), attrs))


def _completed(wanted: Sequence[Size], old: Sequence[Size]) -> Sequence[Size]:
    """`wanted` with its -1 replaced, so that it has as many elements as `old`."""
    pattern = known(wanted)
    if -1 not in pattern:
        return wanted
    if pattern.count(-1) > 1:
        raise invalid(f"only one size of {shown(wanted)} can be -1")
    hole = pattern.index(-1)
    above, below = list(old), []
    for size in (*wanted[:hole], *wanted[hole + 1 :]):
        # Cancelling equal sizes keeps the quotient known, and defined when they are 0.
        twin = next((i for i, other in enumerate(above) if are_same(size, other)), None)
        if twin is None:
            below.append(size)
        else:
            del above[twin]
    total, divisor = product(above), product(below)
    if isinstance(divisor, int) and (divisor <= 0 or (isinstance(total, int) and total % divisor)):
        raise invalid(f"cannot reshape {shown(old)} to {shown(wanted)}")
    return replace_axis(tuple(wanted), hole, total if is_exactly(divisor, 1) else total // divisor)


@method
@spread_sizes(1)
def reshape(x: Tensor, shape: ShapeLike) -> Tensor:
    """The elements in another shape, where -1 is whatever is left and 0 keeps that axis's size."""
    x = as_tensor(x)
    resolve = _resolved_before if state.trace is None else _resolved
    return _reshaped_view(x, resolve(as_sizes(shape), sizes(x)))


def _resolved(wanted: tuple[Size, ...], old: tuple[Size, ...]) -> Sequence[Size]:
    if 0 in known(wanted) and 0 not in known(old):
        wanted = tuple(
            _kept_size(old, axis) if is_exactly(size, 0) and axis < len(old) else size
            for axis, size in enumerate(wanted)
        )
    return _completed(wanted, old)


def _kept_size(old: tuple[Size, ...], axis: int) -> Size:
    """What a 0 stands for: that axis's size, unless there are no elements."""
    return choose(product(replace_axis(old, axis)) == 0, 0, old[axis])


_resolved_before = functools.lru_cache(maxsize=1024)(_resolved)
tensor_method(reshape, "view")


@method
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """The elements in the shape of `other`."""
    return _reshaped_view(x, sizes(other))


@method
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """The axes from `start_axis` to `stop_axis`, both included, as one."""
    x = as_tensor(x)
    shape = sizes(x)
    start, end = as_axis(start_axis, x.ndim), as_axis(stop_axis, x.ndim) + 1
    if start >= end:
        raise invalid(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return _reshaped_view(x, (*shape[:start], product(shape[start:end]), *shape[end:]))


@method
def unflatten(x: Tensor, axis: int, shape: ShapeLike) -> Tensor:
    """One axis as several, of which one size may be -1."""
    x = as_tensor(x)
    axis, old = as_axis(axis, x.ndim), sizes(x)
    parts = _completed(as_sizes(shape), old[axis : axis + 1])
    return _reshaped_view(x, replace_axis(old, axis, *parts))


@method
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """`x` without those of the axes that have size 1. By default, all axes are looked at."""
    x = as_tensor(x)
    shape = sizes(x)
    axes = as_axes(axis, x.ndim) or range(x.ndim)
    what = f"what squeeze does to shape {shown(x)}"
    kept = [n for i, n in enumerate(shape) if i not in axes or not decide(n == 1, what)]
    return _reshaped_view(x, kept)


@method
def unsqueeze(x: Tensor, axis: Axes) -> Tensor:
    """`x` with a new axis of size 1 at each position, one after another."""
    x = as_tensor(x)
    shape = list(sizes(x))
    for each in [axis] if type(axis) is int else as_ints(axis):
        shape.insert(as_axis(each, len(shape) + 1), 1)
    return _reshaped_view(x, shape)


@method
def transpose(x: Tensor, perm: Sequence[int] | int | None, axis: int | None = None) -> Tensor:
    """The axes in the order `perm`, or reversed for None. Given two integers, it swaps those."""
    x = as_tensor(x)
    perm = list(range(x.ndim))[::-1] if perm is None else perm
    if axis is not None:
        first, second = as_axis(perm, x.ndim), as_axis(axis, x.ndim)
        return _permuted_view(x, swapped_perm(x.ndim, first, second) if x.ndim else ())
    order = as_axes(perm, x.ndim)
    if len(order) != x.ndim:
        raise invalid(f"{as_ints(perm)} is no permutation of the axes of shape {shown(x)}")
    return _permuted_view(x, order)


swapaxes = tensor_method(transpose, "swapaxes")


@method
@spread_sizes(1)
def permute(x: Tensor, perm: Sequence[int]) -> Tensor:
    """The axes in the order `perm`."""
    return transpose(x, perm)


@method
def moveaxis(x: Tensor, source: Axes, destination: Axes) -> Tensor:
    """`x` with some axes moved, and the others left in their order."""
    x = as_tensor(x)
    sources, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise invalid(f"cannot move axes {list(sources)} to {list(places)}")
    perm = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        perm.insert(place, axis)
    return _permuted_view(x, perm)


def _reversed_axes(x: Tensor) -> Tensor:
    """The tensor with its axes in reverse order."""
    return _permuted_view(x, range(x.ndim)[::-1])


@method
def t(x: Tensor) -> Tensor:
    """The transpose of a matrix. A vector or a scalar stays as it is."""
    x = as_tensor(x)
    check_ndim(x, 0, 2)
    return _reversed_axes(x)


@method
def matrix_transpose(x: Tensor) -> Tensor:
    """The tensor with its last two axes swapped."""
    x = as_tensor(x)
    check_ndim(x, 2)
    return _permuted_view(x, swapped_perm(x.ndim, -2, -1))


Tensor.T = property(_reversed_axes)
Tensor.mT = property(matrix_transpose)


@method
@spread_sizes(1)
def expand(x: Tensor, shape: ShapeLike) -> Tensor:
    """`x` repeated along new leading axes and those of size 1. A size of -1 keeps that axis."""
    x = as_tensor(x)
    old, wanted = sizes(x), as_sizes(shape)
    added = len(wanted) - len(old)
    if added < 0:
        raise invalid(f"cannot broadcast {shown(x)} to {shown(wanted)}")
    kept = [was if is_exactly(size, -1) else size for was, size in zip(old, wanted[added:])]
    return apply(prim.broadcast, x, sizes=(*wanted[:added], *kept))


@method
def broadcast_to(x: Tensor, shape: ShapeLike) -> Tensor:
    """The same as `expand`."""
    return expand(x, shape)


@method
def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """`x` broadcast to the shape of `y`."""
    return expand(x, sizes(as_tensor(y)))


def broadcast_shape(x_shape: ShapeLike, y_shape: ShapeLike) -> list[int]:
    """The shape that two shapes broadcast to."""
    return list(common_shape(as_sizes(x_shape), as_sizes(y_shape)))


@public
def broadcast_tensors(input: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, broadcast to one shape."""
    tensors = [as_tensor(x) for x in input]
    shape = common_shape((), *map(sizes, tensors))
    return [expand(x, shape) for x in tensors]


@public
def meshgrid(*args: Any, indexing: str = "ij") -> list[Tensor]:
    """The coordinates of the grid that vectors span. With "xy", the first two axes swap."""
    if indexing not in ("ij", "xy"):
        raise invalid(f'indexing must be "ij" or "xy", not {indexing!r}')
    given = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    count = len(given)
    axes = swapped_perm(count, 0, 1) if indexing == "xy" and count > 1 else range(count)
    lines = []
    for axis, line in zip(axes, map(as_tensor, given)):
        check_ndim(line, 0, 1)
        lines.append(reshaped(line, replace_axis((1,) * count, axis, product(sizes(line)))))
    return broadcast_tensors(lines)


@method
@spread_sizes(1)
def tile(x: Tensor, repeat_times: ShapeLike) -> Tensor:
    """The whole of `x` repeated along each axis. The counts line up with the last axes."""
    x = as_tensor(x)
    counts, shape = as_shape(repeat_times), sizes(x)
    pairs = list(
        zip((1,) * (len(shape) - len(counts)) + counts, (1,) * (len(counts) - len(shape)) + shape)
    )
    spaced: list[Size] = []
    repeated: list[Size] = []
    for count, size in pairs:
        is_plain = is_exactly(count, 1) or is_exactly(size, 1)
        spaced += [size] if is_plain else [1, size]
        repeated += [product((count, size))] if is_plain else [count, size]
    copies = apply(prim.broadcast, reshaped(x, spaced), sizes=tuple(repeated))
    return reshaped(copies, [product(pair) for pair in pairs])


tensor_method(tile, "repeat")


@method
def flip(x: Tensor, axis: Axes) -> Tensor:
    """`x` in reverse order along the axes."""
    result = as_tensor(x)
    for each in as_axes(axis, result.ndim):
        size = sizes(result)[each]
        result = window(result, each, size - 1, size, step=-1)
    return distinct(result, x)


@method
def roll(x: Tensor, shifts: ShapeLike, axis: Axes = None) -> Tensor:
    """The elements moved along the axes, wrapping around; if none, in the flattened tensor."""
    x = as_tensor(x)
    if axis is None:
        return reshaped(roll(flattened(x), shifts, 0), sizes(x))
    steps, axes = as_sizes(shifts), [as_axis(each, x.ndim) for each in as_ints(axis)]
    if len(steps) != len(axes):
        raise invalid(f"{len(steps)} shifts do not match {len(axes)} axes")
    result = x
    for shift, each in zip(steps, axes):
        result = _rolled(result, shift, each)
    return distinct(result, x)


def _rolled(x: Tensor, shift: Size, axis: int) -> Tensor:
    size = sizes(x)[axis]
    if isinstance(size, int) and isinstance(shift, int):
        cut = -shift % max(size, 1)
    elif is_exactly(shift, 1) or is_exactly(shift, -1):
        cut = least(size, 1) if shift < 0 else size - least(size, 1)
    elif isinstance(shift, int):
        cut = -shift % greatest(size, 1)
    else:  # pieces would lose the size
        return apply(prim.take, x, (positions(size) - shift) % greatest(size, 1), axis=axis)
    return apply(prim.concat, window(x, axis, cut, size - cut), window(x, axis, 0, cut), axis=axis)
