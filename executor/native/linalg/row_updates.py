"""Reflections and rotations of the contiguous rows of a matrix, with vectors along the rows."""

from collections.abc import Iterator

from dy2stat.executor.native.dense.matrix import Matrix, call_shared
from dy2stat.executor.native.linalg.blocked import HEIGHT, block_rows, whole_vectors_then_rest
from dy2stat.executor.native.linalg.grids import Loops
from dy2stat.executor.native.linalg.orthogonal import magnitude
from dy2stat.executor.native.llvm import Function, Numeric, Pointer


def _each_vector(
    f: Function, like: Pointer, count: Numeric
) -> Iterator[tuple[Numeric, int, Numeric | None]]:
    """Yields an offset, the lanes and a mask."""
    lanes = f.target.lanes(like.dtype)
    for start, stop, mask in whole_vectors_then_rest(f, f.const(0), count, lanes):
        with f.loop(stop, start, lanes) as loop:
            yield loop.index, lanes, mask


def scale(f: Function, goal: Pointer, source: Pointer, factor: Numeric, count: Numeric) -> None:
    for offset, lanes, mask in _each_vector(f, goal, count):
        (goal + offset).store((source + offset).load(lanes, mask) * factor, mask)


def multiply(
    f: Function, goal: Pointer, x: Matrix, v: Pointer, rows: Numeric, count: Numeric
) -> None:
    """goal = x v"""
    lanes = f.target.lanes(v.dtype)
    with f.loop(rows, step=HEIGHT) as row:
        height = rows - row.index
        lines = block_rows(f, x.starting_at(row.index, 0), height)
        sums = [f.const(0, v.dtype, lanes)] * HEIGHT
        for start, stop, mask in whole_vectors_then_rest(f, f.const(0), count, lanes):
            with f.loop(stop, start, lanes, carry=sums) as loop:
                known = (v + loop.index).load(lanes, mask)
                terms = ((line + loop.index).load(lanes, mask) * known for line in lines)
                loop.next(*(total + term for total, term in zip(loop.carried, terms)))
            sums = loop.results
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
        for offset, lanes, mask in _each_vector(f, goal, count):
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
        for offset, lanes, mask in _each_vector(f, line, count):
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


def expand_reflections(f: Function, x: Matrix, rows: Numeric, count: Numeric) -> None:
    """Row k holds a `v` from its diagonal on. It becomes column k of the reflections' product."""
    with f.loop(-1, rows - 1, -1) as step:
        k = step.index
        v, below = x.at(k) + k, x.starting_at(k + 1, k)
        with f.loop(rows - k - 1) as row:
            below.at(row.index).store(0)
        call_shared(f, reflect, below, v, rows - k - 1, count - k)
        call_shared(f, scale, v, v, -v.load(), count - k)
        v.store(v.load() + 1)


def rotate(
    f: Function, x: Pointer, y: Pointer, cosine: Numeric, sine: Numeric, count: Numeric
) -> None:
    """The rows are padded to whole vectors."""
    lanes = f.target.lanes(x.dtype)
    cosine, sine = (factor.cast(x.dtype).splat(lanes) for factor in (cosine, sine))
    with f.loop(count, step=lanes) as loop:
        a, b = ((row + loop.index).load(lanes) for row in (x, y))
        (x + loop.index).store(cosine * a + sine * b)
        (y + loop.index).store(cosine * b - sine * a)
