"""QR by reflections, and `eigh` and `svd` by Jacobi's rotations, on grids.

Each scales its numbers by a power of two first, so that no square overflows or vanishes.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.linalg.grids import Grid, Loops, Position
from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.math.floats import bits_of
from dy2stat.executor.native.site import Size
from dy2stat.program.primitives.linalg.spectra import orientation_weight

_MOST_SWEEPS = 40  # a handful do, as the error is squared in each


def magnitude(loops: Loops, largest: Numeric) -> Numeric:
    """The power of two just below `largest`, but a normal number."""
    exponent = (bits_of(largest) & bits_of(largest.like(np.inf))).bitcast(loops.dtype)
    return loops.f.maximum(exponent, float(np.finfo(loops.dtype).tiny))


def survey(loops: Loops, a: Grid, only_lower: bool) -> tuple[Numeric, Numeric]:
    """The matrix's magnitude, and whether it holds NaN or infinity."""

    def row(i: Size, *state: Numeric) -> list[Numeric]:
        def element(j: Size, largest: Numeric, is_finite: Numeric) -> list[Numeric]:
            size = abs(a[i, j])
            return [loops.f.maximum(largest, size), is_finite & (size < np.inf)]

        return [*loops.fold(0, i + 1 if only_lower else a.columns, element, *state)]

    always = loops.f.const(True, "bool", loops.lanes)
    largest, is_finite = loops.fold(0, a.rows, row, loops.number(0), always)
    return magnitude(loops, largest), ~is_finite


# Reflections


def qr(loops: Loops, a: Grid, q: Grid, r: Grid) -> None:
    with loops.in_registers(q) as x:
        loops.copy(x, a)
        for k in loops.each(0, a.columns):
            r[k, k] = _reflect_column(loops, x, k)
            for j in loops.each(k + 1, a.columns):
                r[k, j], r[j, k] = x[k, j], loops.number(0)
        _multiply_reflections(loops, x)


def _reflect_column(loops: Loops, x: Grid, k: Size) -> Numeric:
    """Clear column k below the diagonal by `I - v v^T`, and leave `v` there. Returns the diagonal.

    As in LAPACK, a column that is clear already is not reflected.
    """
    f, head = loops.f, x[k, k]
    (largest,) = loops.fold(k + 1, x.rows, lambda i, m: [f.maximum(m, abs(x[i, k]))], abs(head))
    unit = magnitude(loops, largest)
    scale = 1 / unit
    tail = loops.sum(k + 1, x.rows, lambda i: _square(x[i, k] * scale))
    scaled = head * scale
    diagonal = -f.intrinsic("copysign", f.intrinsic("sqrt", scaled * scaled + tail), scaled)
    length = f.intrinsic("sqrt", diagonal * (diagonal - scaled))
    factor = f.select(tail == 0, 0, 1 / length)
    x[k, k] = (scaled - diagonal) * factor
    for i in loops.each(k + 1, x.rows):
        x[i, k] = x[i, k] * scale * factor
    _reflect_rest(loops, x, k)
    result: Numeric = f.select(tail == 0, head, diagonal * unit)
    return result


def _square(x: Numeric) -> Numeric:
    return x * x


def _reflect_rest(loops: Loops, x: Grid, k: Size) -> None:
    for j in loops.each(k + 1, x.columns):
        along = _dot(loops, x, k, j, first_row=k)
        for i in loops.each(k, x.rows):
            x[i, j] -= along * x[i, k]


def _dot(loops: Loops, x: Grid, p: Size, q: Size, first_row: Size = 0) -> Numeric:
    return loops.sum(first_row, x.rows, lambda i: x[i, p] * x[i, q])


def _multiply_reflections(loops: Loops, x: Grid) -> None:
    """Turn the vectors that `_reflect_column` left into Q, from the last to the first."""
    for k in loops.each(0, x.columns, reverse=True):
        for j in loops.each(k + 1, x.columns):
            x[k, j] = loops.number(0)
        _reflect_rest(loops, x, k)
        head = x[k, k]
        for i in loops.each(k + 1, x.rows):
            x[i, k] = 0 - head * x[i, k]
        x[k, k] = 1 - head * head


# Rotations


class _Rotation(NamedTuple):
    """Makes [[first, cross], [cross, second]] diagonal, moving `shift` from first to second."""

    cosine: Numeric
    sine: Numeric
    shift: Numeric
    is_needed: Numeric

    def apply(self, grid: Grid, p: Position, q: Position) -> None:
        x, y = grid[p], grid[q]
        grid[p], grid[q] = self.cosine * x - self.sine * y, self.sine * x + self.cosine * y

    def turn_columns(self, loops: Loops, grid: Grid, p: Size, q: Size) -> None:
        for i in loops.each(0, grid.rows):
            self.apply(grid, (i, p), (i, q))


def _sweeps(
    loops: Loops, side: Size, entries: Callable[[Size, Size], list[Numeric]], tolerance: float
) -> Iterator[tuple[Size, Size, _Rotation]]:
    """Yields each pair p < q that needs a rotation, until none does.

    `entries` gives a pair's first, second and cross. A lane that is done rotates by nothing.
    """
    f, sweeps_left = loops.f, loops.f.stack("int64")
    sweeps_left[0] = 1
    with f.while_([f.const(_MOST_SWEEPS)]) as sweep:
        sweep.proceed_if(sweeps_left[0] > 0)
        sweeps_left[0] = 0
        for p in loops.each(0, side):
            for q in loops.each(p + 1, side):
                first, second, cross = entries(p, q)
                is_needed = cross * cross > tolerance**2 * abs(first * second) + loops.eps**4
                with f.when(is_needed.reduce("or")):
                    sweeps_left[0] = sweep.carried[0]
                    yield p, q, _rotation(loops, second - first, cross, is_needed)
        sweep.next(sweep.carried[0] - 1)


def _rotation(loops: Loops, gap: Numeric, cross: Numeric, is_needed: Numeric) -> _Rotation:
    f = loops.f
    half, cross = f.select(is_needed, gap * 0.5, 1), f.select(is_needed, cross, 0)
    opposite = f.select(half < 0, -cross, cross)
    adjacent = abs(half) + f.intrinsic("sqrt", half * half + cross * cross)
    inverse = 1 / f.intrinsic("sqrt", adjacent * adjacent + cross * cross)
    return _Rotation(adjacent * inverse, opposite * inverse, opposite * cross / adjacent, is_needed)


def _sort_columns(loops: Loops, values: Grid, others: list[Grid], descending: bool) -> None:
    for p in loops.each(0, values.columns):
        for q in loops.each(p + 1, values.columns):
            first, second = values[0, p], values[0, q]
            is_misplaced = first < second if descending else first > second
            with loops.perhaps(is_misplaced):
                for grid in (values, *others):
                    for i in loops.each(0, grid.rows):
                        loops.swap_where(is_misplaced, grid, (i, p), (i, q))


def orient(loops: Loops, vectors: Grid, *followers: Grid) -> None:
    """Give each column the sign that the attr `oriented` means."""

    def along_weights(j: Size) -> Numeric:
        return loops.sum(
            0, vectors.rows, lambda i: vectors[i, j] * loops.number(orientation_weight(i))
        )

    for j in loops.each(0, vectors.columns):
        _negate_column(loops, along_weights(j) < 0, j, vectors, *followers)


def _negate_column(loops: Loops, mask: Numeric, j: Size, *grids: Grid) -> None:
    with loops.perhaps(mask):
        for grid in grids:
            for i in loops.each(0, grid.rows):
                grid[i, j] = loops.f.select(mask, -grid[i, j], grid[i, j])


def eigh(loops: Loops, a: Grid, values: Grid, vectors: Grid | None, *, room: int) -> Numeric:
    """`room` is the most rows that `a` may have. Vectors that nothing reads are None."""
    side, (unit, is_invalid) = a.rows, survey(loops, a, only_lower=True)
    x, scale = replace(loops.on_stack(room, room), shape=a.shape), 1 / unit
    for i in loops.each(0, side):
        for j in loops.each(0, i + 1):
            x[i, j] = a[i, j] * scale
    columns = [] if vectors is None else [vectors]
    for grid in columns:
        loops.set_identity(grid)
    pairs = _sweeps(loops, side, lambda p, q: [x[p, p], x[q, q], x[q, p]], loops.eps / 2)
    for p, q, rotation in pairs:
        _rotate_lower_triangle(loops, x, p, q, rotation)
        for grid in columns:
            rotation.turn_columns(loops, grid, p, q)
    for k in loops.each(0, side):
        values[0, k] = x[k, k] * unit
    _sort_columns(loops, values, columns, descending=False)
    for grid in columns:
        orient(loops, grid)
    return is_invalid


def _rotate_lower_triangle(loops: Loops, x: Grid, p: Size, q: Size, rotation: _Rotation) -> None:
    x[p, p] -= rotation.shift
    x[q, q] += rotation.shift
    x[q, p] = loops.f.select(rotation.is_needed, 0, x[q, p])
    for k in loops.each(0, p):
        rotation.apply(x, (p, k), (q, k))
    for k in loops.each(p + 1, q):
        rotation.apply(x, (k, p), (q, k))
    for k in loops.each(q + 1, x.rows):
        rotation.apply(x, (k, p), (k, q))


def svd(loops: Loops, a: Grid, u: Grid, values: Grid, v: Grid | None) -> Numeric:
    """Rotate the columns until they are orthogonal. Without `v`, `u` is left as scratch."""
    side, (unit, is_invalid) = a.columns, survey(loops, a, only_lower=False)
    scale, columns = 1 / unit, [u] if v is None else [u, v]
    for at in loops.each_element(a):
        u[at] = a[at] * scale
    for grid in columns[1:]:
        loops.set_identity(grid)

    def products(p: Size, q: Size) -> list[Numeric]:
        def add_row(i: Size, *sums: Numeric) -> list[Numeric]:
            x, y = u[i, p], u[i, q]
            return [total + term for total, term in zip(sums, (x * x, y * y, x * y))]

        return [*loops.fold(0, a.rows, add_row, *[loops.number(0)] * 3)]

    for p, q, rotation in _sweeps(loops, side, products, 2 * loops.eps):
        for grid in columns:
            rotation.turn_columns(loops, grid, p, q)
    for k in loops.each(0, side):
        values[0, k] = loops.f.intrinsic("sqrt", _dot(loops, u, k, k)) * unit
    _sort_columns(loops, values, [] if v is None else columns, descending=True)
    if v is not None:
        # QR makes the columns orthonormal, also those that a lack of rank has left as noise.
        with loops.in_registers(u) as x:
            for k in loops.each(0, side):
                _negate_column(loops, _reflect_column(loops, x, k) < 0, k, v)
            _multiply_reflections(loops, x)
        orient(loops, v, u)
    return is_invalid
