"""Ops that read or write at positions which are data."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.math.arithmetic import maximum
from dy2stat.executor.native.ops.iteration import around_axis, each_index, each_vector
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.site import Buffer, Site, Size
from dy2stat.program.ir import Op
from dy2stat.program.primitives import lowest
from dy2stat.program.types import replace_axis


def take(site: Site, op: Op) -> None:
    (x, index), axis = map(site.buffer, op.operands), op.attrs["axis"]
    shape, source = tuple(x.shape()), x.data()
    outer, length, inner = around_axis(shape, axis)
    check_range(site, index, length)
    goal = site.buffer(op.result).allocate(replace_axis(shape, axis, *index.shape()))
    with _each_row(site, index, outer, length, inner) as (indexed, listed):
        site.f.copy(goal + listed, source + indexed, inner)


def put(site: Site, op: Op) -> None:
    with _each_updated_row(site, op) as (goal, source, length):
        site.f.copy(goal, source, length)


def add_at(site: Site, op: Op) -> None:
    with _each_updated_row(site, op) as (goal, source, length):
        _add_row(site.f, goal, source, length)


@contextmanager
def _each_updated_row(site: Site, op: Op) -> Iterator[tuple[Pointer, Pointer, Size]]:
    """The result starts as the first operand, which is copied unless it is in the same place."""
    f, (x, index, updates), axis = site.f, map(site.buffer, op.operands), op.attrs["axis"]
    shape = tuple(x.shape())
    outer, length, inner = around_axis(shape, axis)
    site.require_equal(updates.shape(), replace_axis(shape, axis, *index.shape()))
    check_range(site, index, length)
    goal, source = site.buffer(op.result).allocate(shape), updates.data()
    with f.when(goal.address() != x.data().address()):
        f.copy(goal, x.data(), math.prod(shape))
    with _each_row(site, index, outer, length, inner) as (indexed, listed):
        yield goal + indexed, source + listed, inner


def scatter_add(site: Site, op: Op) -> None:
    with _each_scattered_row(site, op, site.f.zero) as (goal, source, length):
        _add_row(site.f, goal, source, length)


def scatter_max(site: Site, op: Op) -> None:
    f, dtype = site.f, op.result.dtype

    def fill(goal: Pointer, count: Size) -> None:
        for offset, lanes in each_vector(f, count, f.target.lanes(dtype)):
            (goal + offset).store(f.const(lowest(dtype).item(), dtype).splat(lanes))

    with _each_scattered_row(site, op, fill) as (goal, source, length):
        for offset, lanes in each_vector(f, length, f.target.lanes(dtype)):
            old, new = (goal + offset).load(lanes), (source + offset).load(lanes)
            (goal + offset).store(maximum(f, old, new))


@contextmanager
def _each_scattered_row(
    site: Site, op: Op, fill: Callable[[Pointer, Size], None]
) -> Iterator[tuple[Pointer, Pointer, Size]]:
    (updates, index), axis = map(site.buffer, op.operands[:2]), op.attrs["axis"]
    given, (length,) = updates.shape(), site.sizes(op)
    site.require_equal(given[axis : axis + index.type.ndim], index.shape())
    check_range(site, index, length)
    shape = [*given[:axis], length, *given[axis + index.type.ndim :]]
    goal, source = site.buffer(op.result).allocate(shape), updates.data()
    fill(goal, math.prod(shape))
    outer, _, inner = around_axis(shape, axis)
    with _each_row(site, index, outer, length, inner) as (indexed, listed):
        yield goal + indexed, source + listed, inner


def _add_row(f: Function, goal: Pointer, source: Pointer, length: Size) -> None:
    for offset, lanes in each_vector(f, length, f.target.lanes(goal.dtype)):
        old, new = (goal + offset).load(lanes), (source + offset).load(lanes)
        (goal + offset).store(old | new if goal.dtype.kind == "b" else old + new)


def nonzero(site: Site, op: Op) -> None:
    f, mask, result = site.f, site.buffer(op.operands[0]), site.buffer(op.result)
    (length,), flags = mask.shape(), mask.data()
    positions = result.allocate([length])
    with f.loop(length, carry=[f.const(0)]) as each:
        (found,) = each.carried
        positions[found] = each.index
        each.next(found + flags[each.index].cast("int64"))
    result.set_shape(each.results)


def iota(site: Site, op: Op) -> None:
    (length,) = site.sizes(op)
    positions = site.buffer(op.result).allocate([length])
    with site.f.loop(length) as each:
        positions[each.index] = each.index


def check_range(site: Site, index: Buffer, length: Size) -> None:
    positions = index.data()
    for offset, lanes in each_vector(site.f, math.prod(index.shape()), 4):
        some = (positions + offset).load(lanes)
        with site.f.when(((some < -length) | (some >= length)).reduce("or"), rare=True):
            lowest = some.reduce("min")
            wrong = site.f.select(lowest < -length, lowest, some.reduce("max"))
            site.fault(Cause.INDEX, details=[wrong, length])


@contextmanager
def _each_row(
    site: Site, index: Buffer, outer: Size, length: Size, inner: Size
) -> Iterator[tuple[Numeric, Numeric]]:
    """Yields a row's offset in the array that is indexed, and in the one that lists the rows."""
    f, positions, count = site.f, index.data(), math.prod(index.shape())
    with each_index(f, [outer, count]) as (block, entry):
        position = positions[entry]
        position = f.select(position < 0, position + length, position)
        # Another thread may have written to the index since it was checked.
        position = f.minimum(position.bitcast("uint64"), (f.const(-1) + length).bitcast("uint64"))
        yield (block * length + position.bitcast("int64")) * inner, (block * count + entry) * inner
