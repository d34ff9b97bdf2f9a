"""Ops that walk along one axis in order."""

from collections.abc import Callable

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.math import arithmetic
from dy2stat.executor.native.ops.iteration import (
    around_axis,
    each_vector,
    has_blocks,
    in_shares,
    work_by_blocks,
)
from dy2stat.executor.native.site import Site, Size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.types import replace_axis

_LINES_AT_ONCE = 4  # along the last axis, where each step of one line waits for the one before
_WORK_PER_ELEMENT = 4


def cumsum(site: Site, op: Op) -> None:
    _scan(site, op, lambda total, term: total + term)


def cummax(site: Site, op: Op) -> None:
    dtype = op.result.dtype
    least = -np.inf if dtype.kind == "f" else dtype.kind == "i" and np.iinfo(dtype).min
    _scan(site, op, lambda peak, item: arithmetic.maximum(site.f, peak, item), least)


def recurrence(site: Site, op: Op) -> None:
    def advance(total: Numeric, factor: Numeric, term: Numeric) -> Numeric:
        product: Numeric = site.f.select(total == 0, total, factor * total)  # even if factor is inf
        return product + term

    _scan(site, op, advance)


def _scan(site: Site, op: Op, advance: Callable[..., Numeric], start: float = -0.0) -> None:
    *others, shape = (site.buffer(value).shape() for value in op.operands)
    for other in others:
        site.require_equal(other, shape)
    site.buffer(op.result).allocate(shape)
    axis = op.attrs["axis"]
    height = _LINES_AT_ONCE if axis == len(shape) - 1 and has_blocks(op.result, axis) else 1
    with in_shares(site, work_by_blocks(op.result, axis, _WORK_PER_ELEMENT)) as share:
        f, (goal, *sources) = site.f, map(site.address, (op.result, *op.operands))
        outer, length, inner = around_axis(site.buffer(op.result).shape(), axis)
        with share.loop(outer, height) as block:
            lines = [
                block.index,
                *(f.minimum(block.index + i, outer - 1) for i in range(1, height)),
            ]
            for offset, lanes in each_vector(f, inner, f.target.lanes(goal.dtype)):
                with f.loop(length, carry=[f.const(start, goal.dtype, lanes)] * height) as item:
                    places = [(line * length + item.index) * inner + offset for line in lines]
                    totals = [
                        advance(total, *((x + place).load(lanes) for x in sources))
                        for total, place in zip(item.carried, places)
                    ]
                    for total, place in zip(totals, places):
                        (goal + place).store(total)
                    item.next(*totals)


def position_of_extreme(site: Site, op: Op) -> None:
    """argmax and argmin: the first of equals, and the first NaN if there is one."""
    (x,), axis = op.operands, op.attrs["axis"]
    shape = tuple(site.buffer(x).shape())
    site.fault_if(shape[axis] == 0)
    site.buffer(op.result).allocate(replace_axis(shape, axis))
    with in_shares(site, work_by_blocks(x, axis, _WORK_PER_ELEMENT)) as share:
        f, source, goal = site.f, site.address(x), site.address(op.result)
        outer, length, inner = around_axis(site.buffer(x).shape(), axis)
        with share.loop(outer) as block, f.loop(inner) as column:
            line = source + (block.index * length * inner + column.index)
            goal[block.index * inner + column.index] = _extreme(f, op, line, length, inner)


def _extreme(f: Function, op: Op, line: Pointer, length: Size, stride: Size) -> Numeric:
    with f.loop(length, start=1, carry=[line.load(), f.const(0)]) as item:
        (best, position), value = item.carried, line[item.index * stride]
        loses = value <= best if op.primitive is prim.argmax else value >= best
        # A new best is rare, and a branch does not wait for the comparison as a select would.
        with f.when(~loses & (best == best), default=[best, position], rare=True) as won:
            won.give(value, item.index)
        item.next(*won.results)
    found: Numeric = item.results[1]
    return found
