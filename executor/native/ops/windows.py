"""Ops that copy runs of elements."""

import itertools
import math

from dy2stat.executor.native.ops.iteration import around_axis, in_shares, work_by_blocks
from dy2stat.executor.native.runtime.frame import LARGEST_BYTES
from dy2stat.executor.native.site import Site, Size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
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
    axis = op.attrs["axis"]
    alike = itertools.groupby(op.operands, lambda x: x.type if x.type.is_static else x)
    groups = [list(group) for _, group in alike]
    shapes = [tuple(site.buffer(group[0]).shape()) for group in groups]
    for shape in shapes[1:]:
        site.require_equal(replace_axis(shape, axis), replace_axis(shapes[0], axis))
    lengths = [shape[axis] * site.count(len(group)) for shape, group in zip(shapes, groups)]
    site.buffer(op.result).allocate(replace_axis(shapes[0], axis, sum(lengths)))
    with in_shares(site, work_by_blocks(op.result, axis)) as share:
        goal = site.address(op.result)
        outer, total, inner = around_axis(site.buffer(op.result).shape(), axis)
        for group in groups:
            run = site.buffer(group[0]).shape()[axis] * inner
            with site.each_address(group) as (piece, source), share.loop(outer) as row:
                place = row.index * (total * inner) + piece * run
                site.f.copy(goal + place, source + row.index * run, run)
            goal += run * site.count(len(group))


def slice_(site: Site, op: Op) -> None:
    x, axis = site.buffer(op.operands[0]), op.attrs["axis"]
    shape, (start, length) = tuple(x.shape()), _start_and_size(site, op)
    _check_window(site, op, start, length, shape[axis])
    site.buffer(op.result).allocate(replace_axis(shape, axis, length))
    _copy_window(site, op, op.operands[0], op.result)


def unslice(site: Site, op: Op) -> None:
    x, axis = site.buffer(op.operands[0]), op.attrs["axis"]
    shape, (start, total) = tuple(x.shape()), _start_and_size(site, op)
    _check_window(site, op, start, shape[axis], total)
    site.buffer(op.result).allocate(replace_axis(shape, axis, total))
    _copy_window(site, op, op.result, op.operands[0])


def _start_and_size(site: Site, op: Op) -> tuple[Size, Size]:
    """The start is always data, so that the windows of an unrolled loop share their code."""
    start, size = site.sizes(op)
    return site.number(start) if isinstance(start, int) else start, size


def _check_window(site: Site, op: Op, start: Size, length: Size, total: Size) -> None:
    step = op.attrs["step"]
    room = total - 1 - start if step > 0 else start
    overruns = room // min(abs(step), LARGEST_BYTES) < length - 1
    site.fault_if((length < 0) | (length > 0) & ((start < 0) | (start >= total) | overruns))


def _copy_window(site: Site, op: Op, whole: Value, window: Value) -> None:
    """Copy out of the whole array for a slice, and into its zeros for an unslice."""
    axis, step, is_slice = op.attrs["axis"], op.attrs["step"], op.primitive is prim.slice_
    with in_shares(site, work_by_blocks(op.result, axis)) as share:
        f, (start, _) = site.f, _start_and_size(site, op)
        outer, total, inner = around_axis(site.buffer(whole).shape(), axis)
        length, lines, pieces = (
            site.buffer(window).shape()[axis],
            *map(site.address, (whole, window)),
        )
        runs, run = (1, length * inner) if step == 1 else (length, inner)
        if not is_slice:
            first, last = share.bounds(outer)
            f.zero(lines + first * total * inner, (last - first) * total * inner)
        with share.loop(outer) as row, f.loop(runs) as item:
            spread = lines + (row.index * total + start + item.index * step) * inner
            packed = pieces + (row.index * length + item.index) * inner
            f.copy(*((packed, spread) if is_slice else (spread, packed)), run)
