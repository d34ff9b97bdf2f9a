"""LU, Cholesky and substitution on grids.

A routine takes the op's operands and then its results, and returns the lanes that fail, if any can.
"""

from dataclasses import replace

from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.site import Size
from dy2stat.program.types import FLOAT64

_MOST_DOUBTED_COLUMNS = 16  # beyond, LAPACK too finds a zero pivot only where any method does


def lu(loops: Loops, a: Grid, factors: Grid, pivots: Grid) -> Numeric | None:
    if loops.is_unrolled:  # float64 costs little in registers, and it is what eager mode uses
        loops = replace(loops, dtype=FLOAT64)
        a, factors = (replace(grid, dtype=FLOAT64) for grid in (a, factors))
    with loops.in_registers(factors) as x:
        loops.copy(x, a)
        for k in loops.each(0, a.columns):
            pivots[0, k] = best = _largest_below(loops, x, k)
            _swap_row(loops, x, k, best)
            pivot = nonzero(loops, x[k, k])
            for i in loops.each(k + 1, a.rows):
                x[i, k] = factor = x[i, k] / pivot
                for j in loops.each(k + 1, a.columns):
                    x[i, j] -= factor * x[k, j]
        # Among many float32 matrices some pivot is in doubt by chance, and a fault redoes them all.
        return has_doubtful_pivot(loops, x) if loops.dtype == FLOAT64 else None


def has_doubtful_pivot(loops: Loops, factors: Grid) -> Numeric:
    """Whether a pivot is nothing but rounding error, which other roundings might have made 0.

    The step then faults, so that eager mode's own kernel decides whether the matrix is singular.
    """
    ulps = 256 if loops.dtype == FLOAT64 else 8

    def check(k: Size, found: Numeric) -> list[Numeric]:
        return [found | _is_rounding_error(loops, factors, k, ulps)]

    none = loops.f.const(False, "bool", loops.lanes)
    return loops.fold(1, _doubted_columns(loops, factors), check, none)[0]


def settle_pivots(loops: Loops, factors: Grid) -> None:
    """Where there is no eager kernel to ask, a pivot without one right digit counts as 0."""
    for k in loops.each(1, _doubted_columns(loops, factors)):
        factors[k, k] = loops.f.select(_is_rounding_error(loops, factors, k, 4), 0, factors[k, k])


def _is_rounding_error(loops: Loops, factors: Grid, k: Size, ulps: int) -> Numeric:
    terms = loops.sum(0, k, lambda i: abs(factors[k, i] * factors[i, k]))
    pivot = abs(factors[k, k])
    return (pivot > 0) & (pivot < ulps * loops.eps * terms)


def _doubted_columns(loops: Loops, factors: Grid) -> Size:
    f, side = loops.f, factors.columns
    if loops.is_unrolled:
        return side
    return f.select(f.const(_MOST_DOUBTED_COLUMNS) < side, f.const(0), side)


def nonzero(loops: Loops, pivot: Numeric) -> Numeric:
    result: Numeric = loops.f.select(pivot == 0, 1, pivot)
    return result


def _largest_below(loops: Loops, x: Grid, k: Size) -> Numeric:
    def compare(i: Size, best: Numeric, row: Numeric) -> list[Numeric]:
        size = abs(x[i, k])
        return [loops.f.maximum(best, size), loops.f.select(size > best, loops.number(i), row)]

    return loops.fold(k + 1, x.rows, compare, abs(x[k, k]), loops.number(k))[1]


def _swap_row(loops: Loops, x: Grid, k: Size, other: Numeric) -> None:
    for i in loops.each(k + 1, x.rows):
        is_chosen = other == loops.number(i)
        with loops.perhaps(is_chosen):
            for j in loops.each(0, x.columns):
                loops.swap_where(is_chosen, x, (k, j), (i, j))


def swap_rows(loops: Loops, b: Grid, pivots: Grid, result: Grid, *, reverse: bool) -> None:
    for source, goal in loops.each_column(b, result):
        with loops.in_registers(goal) as x:
            for i in loops.each(0, b.rows):
                x[i, 0] = source[i, 0]
            for k in loops.each(0, pivots.columns, reverse):
                _swap_row(loops, x, k, pivots[0, k])


def solve_triangular(
    loops: Loops,
    a: Grid,
    b: Grid,
    result: Grid,
    *,
    lower: bool,
    transpose: bool,
    unit: bool,
    check: bool,
) -> Numeric | None:
    a, is_forward = a.transposed() if transpose else a, lower != transpose

    def solve_row(x: Grid, i: Size, given: Numeric) -> None:
        start, stop = (0, i) if is_forward else (i + 1, a.rows)
        rest = loops.minus_sum(given, start, stop, lambda k: a[i, k] * x[k, 0])
        x[i, 0] = rest if unit else rest / (a[i, i] if check else nonzero(loops, a[i, i]))

    for source, goal in loops.each_column(b, result):
        with loops.in_registers(goal) as x:
            for i in loops.each(0, a.rows, reverse=not is_forward):
                solve_row(x, i, source[i, 0])
    return has_zero_pivot(loops, a) if check and not unit else None


def has_zero_pivot(loops: Loops, a: Grid) -> Numeric:
    none = loops.f.const(False, "bool", loops.lanes)
    return loops.fold(0, a.rows, lambda i, found: [found | (a[i, i] == 0)], none)[0]


def cholesky(loops: Loops, a: Grid, factor: Grid, status: Grid, *, check: bool) -> Numeric | None:
    with loops.in_registers(factor) as x:
        status[0, 0] = minor = factor_lower_triangle(loops, a, x)
        for i in loops.each(0, a.rows):
            for j in loops.each(i + 1, a.rows):
                x[i, j] = loops.number(0)
        if not check:
            with loops.perhaps(minor != 0):
                for i, j in loops.each_element(x):
                    x[i, j] = loops.f.select(minor != 0, loops.number(i == j), x[i, j])
    return minor != 0 if check else None


def factor_lower_triangle(loops: Loops, a: Grid, x: Grid) -> Numeric:
    """Cholesky's method, where `x` may be `a`. Returns the status."""

    def remainder(i: Size, j: Size) -> Numeric:
        return loops.minus_sum(a[i, j], 0, j, lambda k: x[i, k] * x[j, k])

    def column(j: Size, status: Numeric) -> list[Numeric]:
        square = remainder(j, j)
        x[j, j] = root = loops.f.intrinsic("sqrt", square)
        for i in loops.each(j + 1, a.rows):
            x[i, j] = remainder(i, j) / root
        return [loops.f.select((status == 0) & ~(square > 0), loops.number(j + 1), status)]

    return loops.fold(0, a.rows, column, loops.number(0))[0]


def matmul(
    loops: Loops, a: Grid, b: Grid, result: Grid, *, transpose_a: bool, transpose_b: bool
) -> None:
    """For tiles, where each row has its own two matrices."""
    a, b = a.transposed() if transpose_a else a, b.transposed() if transpose_b else b
    for source, goal in loops.each_column(b, result):
        factors = [source[k, 0] for k in range(a.columns)]
        with loops.f.loop(a.rows) as row:
            first, *others = (a[row.index, k] * factor for k, factor in enumerate(factors))
            goal[row.index, 0] = sum(others, first)
