"""Ops that copy runs of elements."""

import itertools
import math

from dy2stat.executor.native.llvm import Pointer
from dy2stat.executor.native.ops.iteration import around_axis, each_index
from dy2stat.executor.native.runtime.frame import LARGEST_BYTES
from dy2stat.executor.native.site import Site, Size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.types import replace_axis


def dim(site: Site, op: Op) -> None:
    site.address(op.result).store(site.buffer(op.operands[0]).shape()[op.attrs["axis"]])


def reshape(site: Site, op: Op) -> None:
    x, shape = site.buffer(op.operands[0]), site.sizes(op)
    size = math.prod(x.shape())
    site.fault_if(size != math.prod(shape))
    site.f.copy(site.buffer(op.result).allocate(shape), x.data(), size)


def concat(site: Site, op: Op) -> None:
    """Neighbours of one type, as a stack has them, are copied by one loop."""
    f, axis = site.f, op.attrs["axis"]
    alike = itertools.groupby(op.operands, lambda x: x.type if x.type.is_static else x)
    groups = [list(group) for _, group in alike]
    shapes = [tuple(site.buffer(group[0]).shape()) for group in groups]
    for shape in shapes[1:]:
        site.require_equal(replace_axis(shape, axis), replace_axis(shapes[0], axis))
    lengths = [shape[axis] * site.count(len(group)) for shape, group in zip(shapes, groups)]
    joined = replace_axis(shapes[0], axis, sum(lengths))
    goal = site.buffer(op.result).allocate(joined)
    outer, total, inner = around_axis(joined, axis)
    for group, shape, length in zip(groups, shapes, lengths):
        run = shape[axis] * inner
        with site.each_address(group) as (piece, source), f.loop(outer) as row:
            f.copy(
                goal + (row.index * (total * inner) + piece * run), source + row.index * run, run
            )
        goal += length * inner


def slice_(site: Site, op: Op) -> None:
    x, axis = site.buffer(op.operands[0]), op.attrs["axis"]
    shape, (start, length) = tuple(x.shape()), _start_and_size(site, op)
    _check_window(site, op, start, length, shape[axis])
    window = site.buffer(op.result).allocate(replace_axis(shape, axis, length))
    _copy_window(site, op, x.data(), shape, window, start, length)


def unslice(site: Site, op: Op) -> None:
    x, axis = site.buffer(op.operands[0]), op.attrs["axis"]
    shape, (start, total) = tuple(x.shape()), _start_and_size(site, op)
    _check_window(site, op, start, shape[axis], total)
    padded = replace_axis(shape, axis, total)
    whole = site.buffer(op.result).allocate(padded)
    site.f.zero(whole, math.prod(padded))
    _copy_window(site, op, whole, padded, x.data(), start, shape[axis])


def _start_and_size(site: Site, op: Op) -> tuple[Size, Size]:
    """The start is always data, so that the windows of an unrolled loop share their code."""
    start, size = site.sizes(op)
    return site.number(start) if isinstance(start, int) else start, size


def _check_window(site: Site, op: Op, start: Size, length: Size, total: Size) -> None:
    step = op.attrs["step"]
    room = total - 1 - start if step > 0 else start
    overruns = room // min(abs(step), LARGEST_BYTES) < length - 1
    site.fault_if((length < 0) | (length > 0) & ((start < 0) | (start >= total) | overruns))


def _copy_window(
    site: Site,
    op: Op,
    whole: Pointer,
    shape: tuple[Size, ...],
    window: Pointer,
    start: Size,
    length: Size,
) -> None:
    """Copy out of the whole array for a slice, and into it for an unslice."""
    f, step = site.f, op.attrs["step"]
    outer, total, inner = around_axis(shape, op.attrs["axis"])
    runs, run = (1, length * inner) if step == 1 else (length, inner)
    with each_index(f, [outer, runs]) as (row, item):
        spread = whole + (row * total + start + item * step) * inner
        packed = window + (row * length + item) * inner
        goal, source = (packed, spread) if op.primitive is prim.slice_ else (spread, packed)
        f.copy(goal, source, run)
