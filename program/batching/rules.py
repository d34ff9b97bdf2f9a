"""How each primitive without regions runs for all lanes. Most follow the rule of their kind."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat.program import primitives as prim
from dy2stat.program.batching.lanes import (
    Count,
    Lanes,
    NotBatchable,
    broadcast,
    merge_axes,
    move_axis,
    reshape,
    split_axis,
    total,
)
from dy2stat.program.ir import Value, literal
from dy2stat.program.primitive import Operand, Primitive
from dy2stat.program.primitives.random import random_from_keys
from dy2stat.program.types import DType

BatchRule = Callable[..., Operand]
"""`rule(primitive, count, *operands, **attrs)` gives batched results. Some operand is batched."""

_RULES: dict[Primitive, BatchRule] = {}


def batch_rule(primitive: Primitive) -> BatchRule:
    return _RULES.get(primitive, _elementwise if primitive.elementwise else by_shifted_axes)


def batches(*primitives: Primitive) -> Callable[[BatchRule], BatchRule]:
    def register(rule: BatchRule) -> BatchRule:
        _RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _elementwise(primitive: Primitive, _: Count, *operands: Lanes, **attrs: Any) -> Operand:
    ndim = max(x.ndim for x in operands)
    return primitive(*[x.with_rank(ndim) for x in operands], **attrs)


@batches(prim.norm_probe)
def _probe(primitive: Primitive, count: Count, *operands: Lanes) -> Operand:
    """Not all of its operands have a say in its shape."""
    return _elementwise(primitive, count, *[Lanes(x.spread(count), True) for x in operands])


def by_shifted_axes(primitive: Primitive, count: Count, *operands: Lanes, **attrs: Any) -> Operand:
    """For an op along its `axis` or `axes`, or on the last axes, to which one more is nothing."""
    if "axis" in attrs:
        attrs["axis"] += 1
    if "axes" in attrs:
        attrs["axes"] = tuple(axis + 1 for axis in attrs["axes"])
    return primitive(*[x.spread(count) for x in operands], **attrs)


# Shapes


@batches(prim.reshape)
def _reshape(_: Primitive, count: Count, x: Lanes, sizes: Sequence[Count]) -> Value:
    return reshape(x.value, count, *sizes)


@batches(prim.broadcast)
def _broadcast(_: Primitive, count: Count, x: Lanes, sizes: Sequence[Count]) -> Value:
    return broadcast(x.with_rank(len(sizes)), count, *sizes)


@batches(prim.sum_to)
def _sum_to(_: Primitive, count: Count, x: Lanes, sizes: Sequence[Count]) -> Value:
    summed = prim.sum_to(x.value, sizes=(count, *[1] * (x.ndim - len(sizes)), *sizes))
    return reshape(summed, count, *sizes)


@batches(prim.transpose)
def _transpose(primitive: Primitive, _: Count, x: Lanes, perm: Sequence[int]) -> Operand:
    return primitive(x.value, perm=(0, *[axis + 1 for axis in perm]))


@batches(prim.nonzero)
def _nonzero(*_: Any) -> Value:
    raise NotBatchable(
        "the size of this result depends on the data, and so would differ from lane to lane",
        hint="keep the size fixed, and select with where()",
    )


@batches(prim.random)
def _random(
    _: Primitive, count: Count, keys: Lanes, sizes: tuple[Count, ...], dtype: DType
) -> Value:
    return reshape(random_from_keys(keys.value, total(sizes), dtype), count, *sizes)


# Matrices. One that all lanes share is not copied: the lanes join the rows or the columns.


@batches(prim.matmul)
def _matmul(
    primitive: Primitive, count: Count, a: Lanes, b: Lanes, transpose_a: bool, transpose_b: bool
) -> Operand:
    if a.is_batched and b.is_batched:
        return primitive(a.value, b.value, transpose_a=transpose_a, transpose_b=transpose_b)
    if b.is_batched:
        flipped = _matmul(primitive, count, b, a, not transpose_b, not transpose_a)
        return _swapped(flipped)
    left, axis = _swapped(a.value) if transpose_a else a.value, a.ndim - 2
    rows = merge_axes(move_axis(left, 0, axis), axis)
    product = primitive(rows, b.value, transpose_a=False, transpose_b=transpose_b)
    return move_axis(split_axis(product, axis, count, prim.size_of(left, axis + 1)), axis, 0)


def _swapped(x: Value) -> Value:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


@batches(prim.solve, prim.solve_triangular)
def _solve(primitive: Primitive, count: Count, a: Lanes, b: Lanes, **attrs: Any) -> Operand:
    if a.is_batched:
        return by_shifted_axes(primitive, count, a, b, **attrs)
    last = b.ndim - 1
    solutions = primitive(a.value, merge_axes(move_axis(b.value, 0, last), last), **attrs)
    return move_axis(split_axis(solutions, last, count, b.sizes[-1]), last, 0)


# Convolutions. Lanes are further images if they share the kernel, and else further groups.


@batches(prim.conv, prim.conv_input)
def _convolve(primitive: Primitive, count: Count, x: Lanes, w: Lanes, **attrs: Any) -> Value:
    axis = int(w.is_batched)
    images = merge_axes(move_axis(x.spread(count), 0, axis), axis)
    if w.is_batched:
        kernel_shape, groups = w.sizes, attrs["groups"]
        attrs["groups"] *= _fixed(count)
        channels = kernel_shape[0] if primitive is prim.conv else kernel_shape[1] * groups
    if "sizes" in attrs:
        attrs["sizes"] = tuple(n * count if i == axis else n for i, n in enumerate(attrs["sizes"]))
    result = primitive(images, merge_axes(w.value, 0) if w.is_batched else w.value, **attrs)
    return move_axis(split_axis(result, axis, count, channels if axis else x.sizes[0]), axis, 0)


@batches(prim.conv_weight)
def _conv_weight(
    primitive: Primitive, count: Count, *operands: Lanes, sizes: tuple[Count, ...], **attrs: Any
) -> Value:
    x, y = (merge_axes(move_axis(each.spread(count), 0, 1), 1) for each in operands)
    attrs["groups"] *= _fixed(count)
    kernels = primitive(x, y, sizes=(sizes[0] * count, *sizes[1:]), **attrs)
    return split_axis(kernels, 0, count, sizes[0])


def _fixed(count: Count) -> int:
    if not isinstance(count, int):
        raise NotBatchable(
            "a convolution with a kernel for each lane needs a fixed number of lanes",
            hint="fix that size in the InputSpec",
        )
    return count


# Positions. Where they differ by lane, the lanes are laid end to end along the indexed axis.


def _places(index: Lanes, count: Count, length: Count) -> Value:
    """Each lane's positions within `count` runs of that length. A bad one raises here."""
    wrapped = prim.wrap_index(index.value, sizes=(length,))
    starts = literal(prim.iota(sizes=(count,))) * length
    places: Value = wrapped + Lanes(starts, True).with_rank(index.ndim)
    return places


def _end_to_end(x: Value, axis: int) -> Value:
    return merge_axes(move_axis(x, 0, axis), axis)


@batches(prim.take)
def _take(primitive: Primitive, count: Count, x: Lanes, index: Lanes, axis: int) -> Operand:
    if not index.is_batched:
        return primitive(x.value, index.value, axis=axis + 1)
    if not x.is_batched:
        return move_axis(primitive(x.value, index.value, axis=axis), axis, 0)
    places = _places(index, count, x.sizes[axis])
    return move_axis(primitive(_end_to_end(x.value, axis), places, axis=axis), axis, 0)


@batches(prim.scatter_add, prim.scatter_max)
def _scatter_add(
    primitive: Primitive, count: Count, updates: Lanes, index: Lanes, axis: int, sizes: tuple[Count]
) -> Operand:
    if not index.is_batched:
        return primitive(updates.value, index.value, axis=axis + 1, sizes=sizes)
    (length,), moved = sizes, move_axis(updates.spread(count), 0, axis)
    sums = primitive(moved, _places(index, count, length), axis=axis, sizes=(count * length,))
    return move_axis(split_axis(sums, axis, count, length), axis, 0)


@batches(prim.put)
def _put(
    primitive: Primitive, count: Count, x: Lanes, index: Lanes, updates: Lanes, axis: int
) -> Operand:
    whole, parts = x.spread(count), updates.spread(count)
    if not index.is_batched:
        return primitive(whole, index.value, parts, axis=axis + 1)
    length, axes = x.sizes[axis], 1 + index.ndim
    places = merge_axes(_places(index, count, length), 0, axes)
    parts = merge_axes(move_axis(parts, 0, axis), axis, axes)
    written = primitive(_end_to_end(whole, axis), places, parts, axis=axis)
    return move_axis(split_axis(written, axis, count, length), axis, 0)


def window_by_lane(
    primitive: Primitive, count: Count, x: Lanes, start: Value, size: Count, axis: int, step: int
) -> Operand:
    """A `slice` or an `unslice` whose start differs by lane."""
    width = size if primitive is prim.slice_ else x.sizes[axis]
    index = Lanes(reshape(start, count, 1) + literal(prim.iota(sizes=(width,))) * step, True)
    if primitive is prim.slice_:
        return _take(prim.take, count, x, index, axis)
    return _scatter_add(prim.scatter_add, count, x, index, axis, (size,))
