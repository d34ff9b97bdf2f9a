"""Ops that walk along one axis in order."""

from collections.abc import Callable

import numpy as np

from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.math import arithmetic
from dy2stat.executor.native.ops.iteration import around_axis, each_index, each_vector
from dy2stat.executor.native.site import Site
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.types import replace_axis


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
    f, operands = site.f, [site.buffer(value) for value in op.operands]
    shape, sources = operands[-1].shape(), [operand.data() for operand in operands]
    for operand in operands[:-1]:
        site.require_equal(operand.shape(), shape)
    outer, length, inner = around_axis(shape, op.attrs["axis"])
    goal = site.buffer(op.result).allocate(shape)
    with f.loop(outer) as block:
        for offset, lanes in each_vector(f, inner, f.target.lanes(goal.dtype)):
            with f.loop(length, carry=[f.const(start, goal.dtype, lanes)]) as item:
                position = (block.index * length + item.index) * inner + offset
                total = advance(*item.carried, *((x + position).load(lanes) for x in sources))
                (goal + position).store(total)
                item.next(total)


def position_of_extreme(site: Site, op: Op) -> None:
    """argmax and argmin: the first of equals, and the first NaN if there is one."""
    f, x, axis = site.f, site.buffer(op.operands[0]), op.attrs["axis"]
    shape = tuple(x.shape())
    outer, length, inner = around_axis(shape, axis)
    site.fault_if(length == 0)
    source, goal = x.data(), site.buffer(op.result).allocate(replace_axis(shape, axis))
    with each_index(f, [outer, inner]) as (block, column):
        first = source + (block * length * inner + column)
        with f.loop(length, start=1, carry=[first.load(), f.const(0)]) as item:
            (best, position), value = item.carried, first[item.index * inner]
            loses = value <= best if op.primitive is prim.argmax else value >= best
            # A new best is rare, and a branch does not wait for the comparison as a select would.
            with f.when(~loses & (best == best), default=[best, position], rare=True) as won:
                won.give(value, item.index)
            item.next(*won.results)
        goal[block * inner + column] = item.results[1]
