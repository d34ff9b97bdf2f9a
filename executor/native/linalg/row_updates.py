"""Reflections of the contiguous rows of a matrix, with vectors along the rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2stat.executor.native.linalg.blocked import HEIGHT, block_rows, whole_vectors_then_rest
from dy2stat.executor.native.linalg.grids import Loops
from dy2stat.executor.native.linalg.orthogonal import magnitude
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Matrix, call_shared
from dy2stat.executor.native.register_block import dot_products
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.threads import parallel

GROUP = 16  # reflections that a row gets while it is in cache
_WORK_FOR_THREADS = 50_000  # multiply-adds


def share_out(
    f: Function,
    body: Callable[..., None],
    arguments: Sequence[Any],
    parts: Numeric,
    work: Numeric,
    threads: Numeric,
) -> None:
    """Call `body(f, part, *arguments)` for each part, on several threads if that pays."""
    task = f.module.function(body.__name__.strip("_"), ["int64", "int64"])
    body(task, task.params[0], *[task.param(argument.type) for argument in arguments])
    parallel(f, task.finish(), arguments, parts, f.select(work < _WORK_FOR_THREADS, 1, threads))


def _masked_vectors(
    f: Function, like: Pointer, count: Numeric
) -> Iterator[tuple[Numeric, int, Numeric | None]]:
    """Yields an offset, the lanes and a mask."""
    lanes = f.target.lanes(like.dtype)
    for start, stop, mask in whole_vectors_then_rest(f, f.const(0), count, lanes):
        with f.loop(stop, start, lanes) as loop:
            yield loop.index, lanes, mask


def scale(f: Function, goal: Pointer, source: Pointer, factor: Numeric, count: Numeric) -> None:
    for offset, lanes, mask in _masked_vectors(f, goal, count):
        (goal + offset).store((source + offset).load(lanes, mask) * factor, mask)


def multiply(
    f: Function, goal: Pointer, x: Matrix, v: Pointer, rows: Numeric, count: Numeric
) -> None:
    """goal = x v"""
    lanes = f.target.lanes(v.dtype)
    with f.loop(rows, step=HEIGHT) as row:
        height = rows - row.index
        lines = block_rows(f, x.starting_at(row.index, 0), height)
        (sums,) = dot_products(f, [v], lines, count, lanes, is_ragged=True)
        for place, total in zip(block_rows(f, Matrix(goal + row.index, 1), height), sums):
            place.store(total.reduce("add"))


def combine(
    f: Function, goal: Pointer, x: Matrix, weights: Pointer, rows: Numeric, count: Numeric
) -> None:
    """goal = the sum of the rows, each times its weight"""
    f.zero(goal, count)
    with f.loop(rows, step=HEIGHT) as row:
        height = rows - row.index
        lines = block_rows(f, x.starting_at(row.index, 0), height)
        places = enumerate(block_rows(f, Matrix(weights + row.index, 1), height))
        factors = [f.select(height > i, place.load(), 0) for i, place in places]
        for offset, lanes, mask in _masked_vectors(f, goal, count):
            terms = ((line + offset).load(lanes, mask) * w for line, w in zip(lines, factors))
            (goal + offset).store(sum(terms, (goal + offset).load(lanes, mask)), mask)


def subtract_outer(
    f: Function,
    x: Matrix,
    downs: list[Pointer],
    acrosses: list[Pointer],
    rows: Numeric,
    count: Numeric,
) -> None:
    """x -= the outer product of each vector in `downs` with its partner in `acrosses`"""
    with f.loop(rows) as row:
        line, factors = x.at(row.index), [down[row.index] for down in downs]
        for offset, lanes, mask in _masked_vectors(f, line, count):
            rest = (line + offset).load(lanes, mask)
            for factor, across in zip(factors, acrosses):
                rest -= factor * (across + offset).load(lanes, mask)
            (line + offset).store(rest, mask)


def dot(f: Function, x: Pointer, y: Pointer, count: Numeric) -> Numeric:
    result = f.stack(x.dtype)
    call_shared(f, multiply, result, Matrix(x, 0), y, 1, count)
    return result.load()


def make_reflection(f: Function, x: Pointer, head: Pointer, count: Numeric) -> None:
    """Turn `x` into the `v` for which `I - v v^T` maps it to (head, 0, ...), as in `orthogonal`."""
    lanes = f.target.lanes(x.dtype)
    with f.loop(count, step=lanes, carry=[f.const(0, x.dtype, lanes)]) as loop:
        some = (x + loop.index).load(lanes, f.first_lanes(count - loop.index, lanes))
        loop.next(f.maximum(loop.carried[0], abs(some)))
    unit = magnitude(Loops(f, x.dtype, 1, is_unrolled=False), loop.results[0].reduce("max"))
    given = x.load()
    call_shared(f, scale, x, x, 1 / unit, count)
    first, tail = x.load(), dot(f, x + 1, x + 1, count - 1)
    diagonal = -f.intrinsic("copysign", f.intrinsic("sqrt", first * first + tail), first)
    x.store(first - diagonal)
    length = f.intrinsic("sqrt", diagonal * (diagonal - first))
    call_shared(f, scale, x, x, f.select(tail == 0, 0, 1 / length), count)
    head.store(f.select(tail == 0, given, diagonal * unit))


def reflect(f: Function, x: Matrix, v: Pointer, rows: Numeric, count: Numeric) -> None:
    """Multiply each row by `I - v v^T`, a few at a time so that they stay in cache."""
    along = f.stack(v.dtype, HEIGHT)
    with f.loop(rows, step=HEIGHT) as row:
        block, height = x.starting_at(row.index, 0), f.minimum(rows - row.index, HEIGHT)
        call_shared(f, multiply, along, block, v, height, count)
        call_shared(f, subtract_outer, block, [along], [v], height, count)


def reflect_rest(
    f: Function,
    x: Matrix,
    ks: list[Numeric],
    rows: Numeric,
    count: Numeric,
    threads: Numeric,
    step: int,
) -> None:
    """Reflect the rows from `ks[1]` on by those from `ks[0]` to there, in order or backwards.

    Row k holds a `v` from its diagonal on.
    """

    def reflect_block(f: Function, block: Numeric, data: Pointer, *sizes: Numeric) -> None:
        stride, first, end, rows, count = sizes
        x, row = Matrix(data, stride), end + block * HEIGHT
        with f.loop(*((end, first, 1) if step > 0 else (first - 1, end - 1, -1))) as each:
            k, height = each.index, f.minimum(rows - row, HEIGHT)
            call_shared(f, reflect, x.starting_at(row, k), x.at(k) + k, height, count - k)

    first, end = ks
    blocks, work = ceil_div(rows - end, HEIGHT), (rows - end) * (count - first) * (end - first)
    share_out(f, reflect_block, [x.data, x.rows, *ks, rows, count], blocks, work, threads)


def expand_reflections(
    f: Function, x: Matrix, rows: Numeric, count: Numeric, threads: Numeric
) -> None:
    """Row k holds a `v` from its diagonal on. It becomes column k of the reflections' product."""
    with f.loop(rows) as row:
        f.zero(x.at(row.index), row.index)
    with f.loop(0, rows, -GROUP) as group:
        first, end = f.maximum(group.index - GROUP, 0), group.index
        reflect_rest(f, x, [first, end], rows, count, threads, step=-1)
        with f.loop(first - 1, end - 1, -1) as each:
            k = each.index
            v = x.at(k) + k
            call_shared(f, reflect, x.starting_at(k + 1, k), v, end - k - 1, count - k)
            call_shared(f, scale, v, v, -v.load(), count - k)
            v.store(v.load() + 1)
