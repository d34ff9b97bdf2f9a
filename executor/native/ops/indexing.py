"""Ops that read or write at positions which are data."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.math.arithmetic import maximum
from dy2stat.executor.native.ops.iteration import (
    Share,
    around_axis,
    each_vector,
    has_blocks,
    in_shares,
)
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.site import Buffer, Site, Size
from dy2stat.program.ir import Op, Value
from dy2stat.program.primitives import lowest
from dy2stat.program.sizes import typical
from dy2stat.program.types import replace_axis

_ROW_WORK = 8  # finding a row takes as long as copying this many elements
_WIDE_ROW = 64  # elements; a shorter row is not worth every thread's look at its position


def take(site: Site, op: Op) -> None:
    (x, index), axis = map(site.buffer, op.operands), op.attrs["axis"]
    shape = tuple(x.shape())
    check_range(site, index, shape[axis])
    site.buffer(op.result).allocate(replace_axis(shape, axis, *index.shape()))
    with _each_row(site, op, op.operands[0], op.result) as (source, goal, length):
        site.f.copy(goal, source, length)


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
    site.require_equal(updates.shape(), replace_axis(shape, axis, *index.shape()))
    check_range(site, index, shape[axis])
    goal = site.buffer(op.result).allocate(shape)
    with f.when(goal.address() != x.data().address()):
        f.copy(goal, x.data(), math.prod(shape))
    with _each_row(site, op, op.result, op.operands[2]) as row:
        yield row


def scatter_add(site: Site, op: Op) -> None:
    with _each_scattered_row(site, op, site.f.zero) as (goal, source, length):
        _add_row(site.f, goal, source, length)


def scatter_max(site: Site, op: Op) -> None:
    f, dtype = site.f, op.result.dtype

    def fill(goal: Pointer, count: Size) -> None:
        for offset, lanes in each_vector(f, count, f.target.lanes(dtype)):
            (goal + offset).store(f.const(lowest(dtype).item(), dtype).splat(lanes))

    with _each_scattered_row(site, op, fill) as (goal, source, length):
        for offset, lanes in each_vector(site.f, length, f.target.lanes(dtype)):
            old, new = (goal + offset).load(lanes), (source + offset).load(lanes)
            (goal + offset).store(maximum(site.f, old, new))


@contextmanager
def _each_scattered_row(
    site: Site, op: Op, fill: Callable[[Pointer, Size], None]
) -> Iterator[tuple[Pointer, Pointer, Size]]:
    (updates, index), axis = map(site.buffer, op.operands[:2]), op.attrs["axis"]
    given, (length,) = updates.shape(), site.sizes(op)
    site.require_equal(given[axis : axis + index.type.ndim], index.shape())
    check_range(site, index, length)
    shape = [*given[:axis], length, *given[axis + index.type.ndim :]]
    fill(site.buffer(op.result).allocate(shape), math.prod(shape))
    with _each_row(site, op, op.result, op.operands[0]) as row:
        yield row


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
    site: Site, op: Op, indexed: Value, listed: Value
) -> Iterator[tuple[Pointer, Pointer, Size]]:
    """Yields a row of the array that is indexed, its place in the list of rows, and its length.

    Threads share the blocks before the axis, or else the entries. Where rows are written, a thread
    takes the entries whose positions lie in its share, so that those of one row keep their order.
    """
    axis, is_written = op.attrs["axis"], indexed is op.result
    by_blocks = has_blocks(listed, axis)
    width = math.prod(indexed.static_shape[axis + 1 :]) if op.is_static else 0
    is_shared = op.is_static and (by_blocks or not is_written or typical(width) >= _WIDE_ROW)
    work = listed.static_size * (1 + _ROW_WORK // max(typical(width), 1)) if is_shared else 0
    with in_shares(site, work) as share:
        f, index, whole = site.f, site.buffer(op.operands[1]), Share(site.f)
        outer, length, inner = around_axis(site.buffer(indexed).shape(), axis)
        rows, entries = site.address(indexed), site.address(listed)
        positions, count = index.data(), math.prod(index.shape())
        by_positions = is_shared and is_written and not by_blocks
        low, high = (share if by_positions else whole).bounds(length)
        with (
            (share if by_blocks else whole).loop(outer) as block,
            (whole if by_blocks or is_written else share).loop(count) as entry,
        ):
            position = _position(f, positions[entry.index], length)
            with f.when((position >= low) & (position < high)) if by_positions else nullcontext():
                row, place = block.index * length + position, block.index * count + entry.index
                yield rows + row * inner, entries + place * inner, inner


def _position(f: Function, given: Numeric, length: Size) -> Numeric:
    """It is clamped, since another thread may have written to the index after it was checked."""
    position = f.select(given < 0, given + length, given).bitcast("uint64")
    return f.minimum(position, (f.const(-1) + length).bitcast("uint64")).bitcast("int64")
