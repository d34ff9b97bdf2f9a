"""Kernels that sort, select the first k of an order, and search.

All compare *keys*: unsigned integers that are ordered as the elements are.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.llvm import Callee, Function, Module, Numeric, Pointer, pointer
from dy2stat.executor.native.ops.iteration import around_axis, count_parts, each_vector, share_of
from dy2stat.executor.native.site import Site, Size
from dy2stat.program.ir import Op, Value
from dy2stat.program.types import DType, replace_axis

_WORK_PER_ELEMENT = 30  # in light operations, as `count_parts` has them
_RADIX_BITS = 8
_BUCKETS = 1 << _RADIX_BITS
_SPARE_CANDIDATES = 30
_SEARCH_LANES = 16  # more than a register holds, since each probe waits for the one before it


class _Items(NamedTuple):
    """Keys, and the position in its line that each came from."""

    keys: Pointer
    positions: Pointer

    def copy_from(self, f: Function, source: "_Items", count: Size) -> None:
        for goal, array in zip(self, source):
            f.copy(goal, array, count)

    def move(self, index: Numeric, source: "_Items", source_index: Numeric) -> None:
        for goal, array in zip(self, source):
            goal[index] = array[source_index]


class _Room(NamedTuple):
    """What one part sorts in: two `_Items`, which together take `size` bytes."""

    capacity: Numeric
    padded: Numeric  # so that a last vector can be loaded whole
    size: Numeric

    @staticmethod
    def of(site: Site, op: Op) -> "_Room":
        f, x = site.f, site.buffer(op.operands[0])
        length, key = x.shape()[op.attrs["axis"]], _key_dtype(x.type.dtype)
        capacity = f.minimum(f.const(0) + length, 2 * _wanted(site, op) + _SPARE_CANDIDATES)
        padded = capacity + f.target.lanes(key)
        return _Room(capacity, padded, padded * (2 * (8 + key.itemsize)))


def argsort(site: Site, op: Op) -> None:
    """argsort, and argtopk, which stops at the first k positions."""
    x, axis = site.buffer(op.operands[0]), op.attrs["axis"]
    shape, k = tuple(x.shape()), _wanted(site, op)
    site.fault_if(k > shape[axis])
    site.buffer(op.result).allocate(replace_axis(shape, axis, k))
    parts = _count_parts(site, op.operands[0], is_divisible=op.result.ndim > 1)
    site.workspace(site.count(parts) * _Room.of(site, op).size)
    with site.in_parallel(parts) as part:
        _sort_lines(site, op, part, site.count(parts))


def searchsorted(site: Site, op: Op) -> None:
    bounds, values = map(site.buffer, op.operands)
    site.require_equal(bounds.shape()[:-1], values.shape()[:-1])
    site.buffer(op.result).allocate(values.shape())
    parts = _count_parts(site, op.result, is_divisible=True)
    with site.in_parallel(parts) as part:
        f, (bounds, values) = site.f, map(site.buffer, op.operands)
        *batch, count = values.shape()
        rows, length = f.const(1) * math.prod(batch), bounds.shape()[-1]
        shares = site.count(parts)  # of the rows, or of the values of the only row
        first_row, last_row = share_of(f, rows, 1, part, shares if batch else 1)
        start, stop = share_of(f, f.const(0) + count, 1, part, 1 if batch else shares)
        source, goal = values.data(), site.address(op.result)
        with f.loop(last_row, first_row) as row:
            line, first = bounds.data() + row.index * length, row.index * count + start
            for offset, lanes in each_vector(f, stop - start, _SEARCH_LANES):
                keys = _keys(f, (source + (first + offset)).load(lanes))
                (goal + (first + offset)).store(_bisect(f, line, length, keys, op.attrs["right"]))


def _bisect(f: Function, bounds: Pointer, length: Size, keys: Numeric, right: bool) -> Numeric:
    """Every lane takes the same number of steps, and stays inside `bounds` even if unsorted."""
    with f.while_([f.const(0, lanes=keys.lanes), f.const(0) + length]) as search:
        passed, remaining = search.carried
        search.proceed_if(remaining > 0)
        half = (remaining + 1) >> 1
        probes = _keys(f, bounds.gather(passed + (half - 1)))
        is_passed = probes <= keys if right else probes < keys
        search.next(f.select(is_passed, passed + half, passed), remaining - half)
    result: Numeric = search.results[0]
    return result


def _count_parts(site: Site, value: Value, is_divisible: bool) -> int:
    work = _WORK_PER_ELEMENT * (value.type.size or 0)
    return count_parts(work, site.unit.threads) if is_divisible else 1


def _wanted(site: Site, op: Op) -> Size:
    """How many positions of each line's order the op gives."""
    if "sizes" in op.attrs:
        return site.sizes(op)[0]
    return site.buffer(op.operands[0]).shape()[op.attrs["axis"]]


def _key_dtype(dtype: DType) -> DType:
    return np.dtype(f"uint{8 * max(dtype.itemsize, 4)}")


def _keys(f: Function, x: Numeric) -> Numeric:
    unsigned = _key_dtype(x.dtype)
    signed, top = unsigned.name[1:], 8 * unsigned.itemsize - 1
    if x.dtype.kind != "f":
        return (x.cast(signed) ^ 1 << top).bitcast(unsigned)
    bits = (x + 0.0).bitcast(signed)  # the sum turns -0.0 into 0.0
    key: Numeric = f.select(x == x, bits ^ (bits >> top | 1 << top), -1)
    return key.bitcast(unsigned)


def _sort_lines(site: Site, op: Op, part: Size, parts: Size) -> None:
    f, x, k = site.f, site.buffer(op.operands[0]), _wanted(site, op)
    outer, length, inner = around_axis(x.shape(), op.attrs["axis"])
    source, goal, key = x.data(), site.address(op.result), _key_dtype(x.type.dtype)
    capacity, room, size = _Room.of(site, op)
    positions = (site.scratch() + part * size).cast("int64")
    keys = (positions + 2 * room).cast(key)
    found, ordered = _Items(keys, positions), _Items(keys + room, positions + room)

    start, stop = share_of(f, f.const(1) * outer * inner, 1, part, parts)
    with f.loop(stop, start) as line:
        block, column = line.index // inner, line.index % inner
        first = source + (block * length * inner + column)
        is_descending = op.attrs.get("largest", False)
        _select(f, first, inner, length, is_descending, k, capacity, found, ordered)
        with f.loop(k) as rank:
            goal[(block * k + rank.index) * inner + column] = ordered.positions[rank.index]


def _select(
    f: Function,
    line: Pointer,
    stride: Size,
    length: Size,
    is_descending: bool,
    k: Size,
    capacity: Numeric,
    found: _Items,
    ordered: _Items,
) -> None:
    """Leave the first `k` items of the line's order at the start of `ordered`.

    Candidates gather in `found`. Each time that is full it is sorted and cut down to `k`, and the
    last key kept becomes the cutoff for later ones. A whole sort is the case of one such round.
    """
    sort = _sorter(f.module, found.keys.dtype)
    with f.while_([f.const(0), f.const(0), f.const(-1, found.keys.dtype)]) as rounds:
        *progress, cutoff = rounds.carried
        rounds.proceed_if(progress[0] < length)
        with f.when(progress[0] > 0):
            found.copy_from(f, ordered, k)
        with f.while_(progress) as scan:
            position, count = scan.carried
            scan.proceed_if((position < length) & (count < capacity))
            key = _keys(f, line[position * stride])
            found.keys[count] = key = ~key if is_descending else key
            found.positions[count] = position
            scan.next(position + 1, count + (key <= cutoff).cast("int64"))
        f.call(sort, *found, *ordered, scan.results[1])
        rounds.next(scan.results[0], f.const(0) + k, ordered.keys[k - 1])


def _sorter(module: Module, key: DType) -> Callee:
    """A function that sorts `count` items stably into a second place, spoiling the first."""
    f = module.function("sort", [*[pointer(key), pointer("int64")] * 2, "int64"])
    *arrays, count = f.params
    source, goal = _Items(*arrays[:2]), _Items(*arrays[2:])
    longest_short = 4 * f.target.vector_bytes
    branch = f.branch(count <= longest_short)
    with branch.then():
        _rank_sort(f, source, goal, count)
    with branch.otherwise():
        _radix_sort(f, source, goal, count)
    return f.finish()


def _rank_sort(f: Function, source: _Items, goal: _Items, count: Numeric) -> None:
    """Count how many items precede each. That is quadratic, but all in vectors and branch-free."""
    dtype = source.keys.dtype
    lanes = f.target.lanes(dtype)
    ranks = f.stack(dtype, lanes)
    with f.loop(count, step=lanes) as group:
        keys = (source.keys + group.index).load(lanes)
        indices = f.const_vector(range(lanes), dtype) + group.index.cast(dtype)
        end, rank = f.minimum(group.index + lanes, count), f.const(0, dtype, lanes)
        # An equal key precedes if it comes earlier. Outside the group, that is known for all lanes.
        for part, (start, stop) in enumerate(pairwise([f.const(0), group.index, end, count])):
            with f.loop(stop, start, carry=[rank]) as other:
                key, (before,) = source.keys[other.index], other.carried
                precedes = keys >= key if part == 0 else keys > key
                if part == 1:
                    precedes |= (keys == key) & (indices > other.index.cast(dtype))
                other.next(f.select(precedes, before + 1, before))
            (rank,) = other.results
        ranks.store(rank)
        with f.loop(end - group.index) as lane:
            goal.move(ranks[lane.index].cast("int64"), source, group.index + lane.index)


def _radix_sort(f: Function, source: _Items, goal: _Items, count: Numeric) -> None:
    """A counting sort on each byte from the lowest up, except those that all keys share."""
    dtype = source.keys.dtype
    tallies = f.stack("int64", dtype.itemsize * _BUCKETS)
    f.zero(tallies, dtype.itemsize * _BUCKETS)

    def digit(key: Numeric, place: Numeric | int) -> Numeric:
        return key.cast("int64") >> place * _RADIX_BITS & _BUCKETS - 1

    with f.loop(count) as item:
        key = source.keys[item.index]
        for place in range(dtype.itemsize):
            tallies[digit(key, place) + place * _BUCKETS] += 1

    with f.loop(dtype.itemsize, carry=[*source, *goal]) as passes:
        unsorted, spare = _Items(*passes.carried[:2]), _Items(*passes.carried[2:])
        starts = tallies + passes.index * _BUCKETS
        is_needed = starts[digit(unsorted.keys[0], passes.index)] < count
        with f.when(is_needed, default=passes.carried) as swap:
            with f.loop(_BUCKETS, carry=[f.const(0)]) as bucket:
                (total,), tally = bucket.carried, starts[bucket.index]
                starts[bucket.index] = total
                bucket.next(total + tally)
            with f.loop(count) as item:
                start = starts + digit(unsorted.keys[item.index], passes.index)
                index = start.load()
                start.store(index + 1)
                spare.move(index, unsorted, item.index)
            swap.give(*spare, *unsorted)
        passes.next(*swap.results)
    with f.when(passes.results[0].address() != goal.keys.address()):
        goal.copy_from(f, source, count)
