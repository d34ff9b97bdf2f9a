"""Simple ops where a size is known only at run time, as on the tape of a loop."""

import math
from collections.abc import Callable, Sequence

from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.math import emit_elementwise
from dy2stat.executor.native.ops.iteration import (
    each_index,
    each_vector,
    offset_of,
    row_major_strides,
)
from dy2stat.executor.native.ops.reducers import REDUCTIONS, Reduction
from dy2stat.executor.native.site import Buffer, Site, Size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.types import FLOAT64, DType

_LARGEST_SUM = 4096  # elements; numpy adds more faster, and more exactly, than a plain loop


def elementwise(site: Site, op: Op) -> None:
    f, operands = site.f, [site.buffer(value) for value in op.operands]
    shape = [f.const(1)] * op.result.ndim
    for operand in operands:
        for axis, size in enumerate(operand.shape(), len(shape) - operand.type.ndim):
            shape[axis] = f.select(shape[axis] == 1, size, shape[axis])

    def compute(values: list[Numeric]) -> Numeric:
        return emit_elementwise(f, op.primitive, op.attrs, values, site.flag_lanes)

    _map(site, op, operands, shape, compute)


def broadcast(site: Site, op: Op) -> None:
    _map(site, op, [site.buffer(op.operands[0])], site.sizes(op), lambda values: values[0])


def transpose(site: Site, op: Op) -> None:
    x, perm = site.buffer(op.operands[0]), op.attrs["perm"]
    shape, strides = (
        [each[axis] for axis in perm] for each in (x.shape(), row_major_strides(x.shape()))
    )
    source, goal = x.data(), site.buffer(op.result).allocate(shape)
    with each_index(site.f, shape) as index:
        goal[offset_of(index, row_major_strides(shape))] = source[offset_of(index, strides)]


def sum_to(site: Site, op: Op) -> None:
    shape = site.sizes(op)
    _reduce(site, op, shape, shape)


def reduction(site: Site, op: Op) -> None:
    sizes, axes = list(enumerate(site.buffer(op.operands[0]).shape())), op.attrs["axes"]
    kept = [1 if axis in axes else size for axis, size in sizes]
    for axis in axes if op.primitive in (prim.max_, prim.min_) else ():
        site.fault_if(sizes[axis][1] == 0)
    _reduce(site, op, kept, [size for axis, size in sizes if axis not in axes])


def _stretched_strides(site: Site, small: Sequence[Size], large: Sequence[Size]) -> list[Size]:
    """The strides by which an index of `large` finds its element of `small`."""
    f, added = site.f, len(large) - len(small)
    strides: list[Size] = [0] * added
    for size, extent, stride in zip(small, large[added:], row_major_strides(small)):
        site.fault_if((size != 1) & (size != extent))
        strides.append(f.select(f.const(1) == size, f.const(0), stride))
    return strides


def _map(
    site: Site,
    op: Op,
    operands: Sequence[Buffer],
    shape: Sequence[Size],
    compute: Callable[[list[Numeric]], Numeric],
) -> None:
    f = site.f
    strides = [_stretched_strides(site, operand.shape(), shape) for operand in operands]
    goal, size = site.buffer(op.result).allocate(shape), f.const(1) * math.prod(shape)
    sources = [(operand.data(), operand.type.size == 1) for operand in operands]
    is_flat = f.const(True, "bool")
    for operand in operands:
        is_flat &= operand.type.size == 1 or size == math.prod(operand.shape())
    branch = f.branch(is_flat)
    with branch.then():
        for offset, lanes in each_vector(f, size, f.target.lanes("float64")):
            values = [p[0].splat(lanes) if one else (p + offset).load(lanes) for p, one in sources]
            (goal + offset).store(compute(values))
    with branch.otherwise(), each_index(f, shape) as index:
        values = [source[offset_of(index, each)] for (source, _), each in zip(sources, strides)]
        goal[offset_of(index, row_major_strides(shape))] = compute(values)


def total_dtype(op: Op) -> DType:
    """Floats are accumulated in float64, since a plain loop would lose many digits of a float32."""
    return FLOAT64 if op.result.is_float else op.result.dtype


def _reduce(site: Site, op: Op, kept: Sequence[Size], shape: Sequence[Size]) -> None:
    """Reduce down to `kept`, which has the same elements as the result's `shape`."""
    f, x = site.f, site.buffer(op.operands[0])
    large, source = x.shape(), x.data()
    kept = [*[1] * (len(large) - len(kept)), *kept]
    for size, extent in zip(kept, large):
        site.fault_if((size != 1) & (size != extent))
    goal, size = site.buffer(op.result).allocate(shape), f.const(1) * math.prod(large)
    operation = "max" if goal.dtype.kind == "b" else "add"
    reducer = Reduction(REDUCTIONS.get(op.primitive, operation), total_dtype(op))
    branch = f.branch(size == math.prod(shape))
    with branch.then():
        f.copy(goal, source, size)
    with branch.otherwise():
        site.fault_if(not f.module.is_standalone and size > _LARGEST_SUM)
        spans = [
            f.select(f.const(1) == n, f.const(0) + extent, 1) for n, extent in zip(kept, large)
        ]
        total, strides = f.stack(reducer.dtype), row_major_strides(large)
        with each_index(f, kept) as index:
            total.store(reducer.neutral)
            first = source + offset_of(index, strides)
            with f.when(size > 0), each_index(f, spans) as term:
                total.store(reducer.combine(f, total.load(), first[offset_of(term, strides)]))
            goal[offset_of(index, row_major_strides(kept))] = total.load().cast(goal.dtype)
