"""LU, Cholesky and substitution for one matrix of any size, with vectors along its rows.

Each works on a few rows at a time. It subtracts all that earlier rows contribute, as one matmul
whose sums stay in registers, and then finishes those rows among themselves. Sizes are run-time
values, so all matrices share the code.
"""

from dy2stat.executor.native.linalg.elimination import factor_lower_triangle
from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Matrix, call_shared, copy_transposed
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.site import Size
from dy2stat.executor.native.threads import parallel

HEIGHT = 4  # rows of a block
_WORK_FOR_THREADS = 500_000  # the elements of a triangle's square, times its right-hand sides


def panel_width(f: Function, data: Pointer) -> int:
    """The columns whose sums, for one block of rows, fill the registers."""
    return f.target.lanes(data.dtype) * (4 if f.target.registers >= 32 else 2)


def _strided(f: Function, matrix: Matrix) -> Matrix:
    """With both strides passed at run time, a matrix shares its code with a transposed one."""
    return matrix._replace(columns=f.const(1)) if matrix.has_contiguous_rows else matrix


def block_rows(f: Function, matrix: Matrix, height: Numeric) -> list[Pointer]:
    """Rows past `height` repeat the last one, which saves compiling more code for the edge."""
    return [matrix.at(row and f.minimum(height - 1, row)) for row in range(HEIGHT)]


def _subtract_product(
    f: Function, c: Matrix, a: Matrix, b: Matrix, rows: Size, columns: Size, depth: Size
) -> None:
    """C -= A B."""
    call_shared(f, _subtract_blocks, c, _strided(f, a), b, rows, columns, depth)


def _subtract_blocks(
    f: Function, c: Matrix, a: Matrix, b: Matrix, rows: Numeric, columns: Numeric, depth: Numeric
) -> None:
    lanes, width = f.target.lanes(c.data.dtype), panel_width(f, c.data)
    whole = columns & -width
    with f.when(depth > 0), f.loop(rows, step=HEIGHT) as row:
        height = rows - row.index
        goals, lefts = (block_rows(f, x.starting_at(row.index, 0), height) for x in (c, a))
        for start, stop, step in ((0, whole, width), (whole, columns, lanes)):
            with f.loop(stop, start, step) as column:
                mask = f.first_lanes(columns - column.index, lanes) if step == lanes else None
                places = [goal + column.index for goal in goals]
                right = b.starting_at(0, column.index)
                _subtract_block(f, places, lefts, a.columns, right, depth, step, mask)


def _subtract_block(
    f: Function,
    goals: list[Pointer],
    lefts: list[Pointer],
    stride: Size,
    b: Matrix,
    depth: Numeric,
    width: int,
    mask: Numeric | None,
) -> None:
    lanes = f.target.lanes(b.data.dtype)
    offsets = range(0, width, lanes)
    places = [goal + offset for goal in goals for offset in offsets]
    with f.loop(depth, carry=[place.load(lanes, mask) for place in places]) as term:
        row, along = b.at(term.index), term.index * stride
        rights, totals = (
            [(row + offset).load(lanes, mask) for offset in offsets],
            iter(term.carried),
        )
        factors = (left[along].splat(lanes) for left in lefts)
        term.next(*(next(totals) - factor * right for factor in factors for right in rights))
    for place, total in zip(places, term.results):
        place.store(total, mask)


def _finish_block(
    f: Function, x: Matrix, a: Matrix, height: Numeric, columns: Numeric, *, unit: bool
) -> None:
    _solve_block(f, x, a, height, unit, columns)


def _solve_block(
    f: Function, x: Matrix, a: Matrix, height: Numeric, unit: bool, columns: Size = 1
) -> None:
    """Forward substitution within one block of rows. A zero pivot counts as 1."""
    lanes = f.target.lanes(x.data.dtype) if isinstance(columns, Numeric) else 1
    rows = block_rows(f, x, height)
    last = [row and f.minimum(height - 1, row) for row in range(HEIGHT)]
    triangle = [[a.starting_at(i, k).data[0] for k in last[: n + 1]] for n, i in enumerate(last)]
    inverses = [None if unit else 1 / f.select(row[-1] == 0, 1, row[-1]) for row in triangle]
    with f.loop(columns, step=lanes) as column:
        mask = f.first_lanes(columns - column.index, lanes) if lanes > 1 else None
        solved: list[Numeric] = []
        for row, factors, inverse in zip(rows, triangle, inverses):
            rest = (row + column.index).load(lanes, mask)
            for factor, known in zip(factors, solved):
                rest -= factor * known
            solved.append(rest if inverse is None else rest * inverse)
        for row, result in reversed(list(zip(rows, solved))):  # the repeats are overwritten
            (row + column.index).store(result, mask)


def _substitute(
    f: Function, x: Matrix, a: Matrix, side: Numeric, columns: Numeric, *, unit: bool
) -> None:
    """Forward substitution in place, a panel of columns at a time, which then stays in cache."""
    width = panel_width(f, x.data)
    with f.loop(columns, step=width) as column, f.loop(side, step=HEIGHT) as row:
        panel, span = x.starting_at(0, column.index), f.minimum(columns - column.index, width)
        block, height = panel.starting_at(row.index, 0), f.minimum(side - row.index, HEIGHT)
        _subtract_product(f, block, a.starting_at(row.index, 0), panel, height, span, row.index)
        corner = a.starting_at(row.index, row.index)
        call_shared(f, _finish_block, block, corner, height, span, unit=unit)


def solve_triangular(
    f: Function, a: Matrix, x: Matrix, side: Size, columns: Size, lower: bool, unit: bool
) -> None:
    """`x` holds the right-hand sides, and then the solutions."""
    if not lower:
        a, x = _backwards(a, x, side)
    call_shared(f, _substitute, x, _strided(f, a), side, columns, unit=unit)


def _backwards(a: Matrix, x: Matrix, side: Size) -> tuple[Matrix, Matrix]:
    """Read from its other corner, an upper triangle is a lower one."""
    corner, last = a.starting_at(side - 1, side - 1).data, x.at(side - 1)
    return Matrix(corner, _negated(a.rows), _negated(a.columns)), Matrix(last, _negated(x.rows))


def _negated(stride: Size) -> Size:
    return -stride


def solve_in_parts(
    f: Function, a: Matrix, x: Matrix, side: Size, columns: Size, threads: int, **form: bool
) -> None:
    """`solve_triangular` for a whole matrix. Threads take whole panels of columns."""
    task = f.module.function("solve_panel", ["int64", "int64", a.data.type, x.data.type])
    part, _, triangle, right = task.params
    row_stride, column_stride, height, count = (task.param("int64") for _ in range(4))
    width = panel_width(f, x.data)
    panel, span = Matrix(right + part * width, count), task.minimum(count - part * width, width)
    solve_triangular(task, Matrix(triangle, row_stride, column_stride), panel, height, span, **form)
    given: list[Size] = [a.rows, a.columns, side, columns]
    sizes = [f.const(0) + size for size in given]
    is_worth_threads = sizes[2] * side * columns >= _WORK_FOR_THREADS
    helpers = f.select(is_worth_threads, f.const(threads), 1) if threads > 1 else 1
    parallel(f, task.finish(), [a.data, x.data, *sizes], ceil_div(sizes[3], width), helpers)


def solve_vector(
    f: Function, a: Matrix, x: Pointer, side: Numeric, *, lower: bool, transpose: bool, unit: bool
) -> None:
    """`solve_triangular` for one right-hand side, with vectors along the rows as `a` is stored."""
    with f.loop(side, step=HEIGHT) as step:
        height = f.minimum(side - step.index, HEIGHT)
        first = step.index if lower != transpose else side - step.index - height
        rows, block = block_rows(f, a.starting_at(first, 0), height), Matrix(x + first, 1)
        unknowns = block_rows(f, block, height)
        span = (f.const(0), first) if lower else (first + height, side)
        if not transpose:
            _subtract_dot_products(f, unknowns, rows, x, *span)
        corner = a.starting_at(first, first).transposed(transpose)
        corner, block = (corner, block) if lower != transpose else _backwards(corner, block, height)
        _solve_block(f, block, corner, height, unit)
        if transpose:  # only the last block may be short, and it leaves nothing to update
            _subtract_multiples(f, [unknown.load() for unknown in unknowns], rows, x, *span)


def _subtract_dot_products(
    f: Function,
    goals: list[Pointer],
    rows: list[Pointer],
    x: Pointer,
    start: Numeric,
    stop: Numeric,
) -> None:
    lanes = f.target.lanes(x.dtype)
    sums = [f.const(0, x.dtype, lanes)] * len(rows)
    for begin, end, mask in whole_vectors_then_rest(f, start, stop, lanes):
        with f.loop(end, begin, lanes, carry=sums) as loop:
            known = (x + loop.index).load(lanes, mask)
            terms = ((row + loop.index).load(lanes, mask) * known for row in rows)
            loop.next(*(total + term for total, term in zip(loop.carried, terms)))
        sums = loop.results
    rests = [goal.load() - total.reduce("add") for goal, total in zip(goals, sums)]
    for goal, rest in zip(goals, rests):
        goal.store(rest)


def _subtract_multiples(
    f: Function,
    factors: list[Numeric],
    rows: list[Pointer],
    x: Pointer,
    start: Numeric,
    stop: Numeric,
) -> None:
    lanes = f.target.lanes(x.dtype)
    for begin, end, mask in whole_vectors_then_rest(f, start, stop, lanes):
        with f.loop(end, begin, lanes) as loop:
            rest = (x + loop.index).load(lanes, mask)
            for factor, row in zip(factors, rows):
                rest -= factor * (row + loop.index).load(lanes, mask)
            (x + loop.index).store(rest, mask)


def whole_vectors_then_rest(
    f: Function, start: Numeric, stop: Numeric, lanes: int
) -> list[tuple[Numeric, Numeric, Numeric | None]]:
    middle = start + ((stop - start) & -lanes)
    return [(start, middle, None), (middle, stop, f.first_lanes(stop - middle, lanes))]


def swap_rows(
    f: Function, x: Matrix, pivots: Pointer, rows: Size, columns: Size, count: Size, reverse: bool
) -> None:
    with f.loop(count) as step:
        k = count - 1 - step.index if reverse else step.index
        other = pivots[k]
        with f.when((other > k) & (other < rows)):
            swap(f, x.at(k), x.at(other), columns)


def swap(f: Function, first: Pointer, second: Pointer, count: Size) -> None:
    is_one = isinstance(count, int) and count == 1
    lanes = 1 if is_one else f.target.lanes(first.dtype)
    with f.loop(count, step=lanes) as loop:
        mask = None if is_one else f.first_lanes(count - loop.index, lanes)
        a, b = first + loop.index, second + loop.index
        x, y = a.load(lanes, mask), b.load(lanes, mask)
        a.store(y, mask)
        b.store(x, mask)


def cholesky(f: Function, a: Matrix, factor: Matrix, status: Pointer, side: Numeric) -> None:
    """Makes the upper factor, whose rows are the columns that the method works along."""
    dtype = a.data.dtype
    copy_transposed(f, factor, a, side, side)
    status[0] = 0
    with f.loop(side, step=HEIGHT) as row:
        height, done = f.minimum(side - row.index, HEIGHT), factor.starting_at(0, row.index)
        block, rest = factor.starting_at(row.index, row.index), side - row.index
        _subtract_product(f, block, done.transposed(), done, height, rest, row.index)
        corner = Grid(block.data, (height, height), (1, factor.rows), dtype)
        minor = factor_lower_triangle(Loops(f, dtype, 1, is_unrolled=False), corner, corner)
        with f.when(minor != 0, rare=True):
            status[0] = row.index + minor.cast("int64")
            f.return_early()
        right, lower = block.starting_at(0, height), block.transposed()
        call_shared(f, _finish_block, right, lower, height, rest - height, unit=False)
    with f.loop(side) as row:
        upper = factor.at(row.index)
        with f.loop(side, start=row.index + 1) as column:
            factor.at(column.index)[row.index] = upper[column.index]
        f.zero(upper + row.index + 1, side - row.index - 1)


def lu(f: Function, x: Matrix, pivots: Pointer, rows: Numeric, columns: Numeric) -> None:
    """Crout's order, in place: a panel of columns as wide as a vector, then the rows beside it."""
    lanes = f.target.lanes(x.data.dtype)
    with f.loop(columns, step=lanes) as panel:
        first, width = panel.index, f.minimum(columns - panel.index, lanes)
        corner, left, end = x.starting_at(first, first), x.starting_at(first, 0), first + width
        _subtract_product(f, corner, left, x.starting_at(0, first), rows - first, width, first)
        with f.loop(end, start=first) as column:
            pivots[column.index] = best = _largest_below(f, x, column.index, rows)
            with f.when(best != column.index):
                swap(f, x.at(column.index), x.at(best), columns)
            _eliminate_below(f, x.starting_at(0, first), column.index, first, rows, width)
        right = x.starting_at(first, end)
        _subtract_product(f, right, left, x.starting_at(0, end), width, columns - end, first)
        solve_triangular(f, corner, right, width, columns - end, lower=True, unit=True)


def _largest_below(f: Function, x: Matrix, k: Numeric, rows: Numeric) -> Numeric:
    with f.loop(rows, start=k + 1, carry=[abs(x.at(k)[k]), k]) as row:
        (best, position), size = row.carried, abs(x.at(row.index)[k])
        row.next(f.maximum(best, size), f.select(size > best, row.index, position))
    found: Numeric = row.results[1]
    return found


def _eliminate_below(
    f: Function, panel: Matrix, k: Numeric, first: Numeric, rows: Numeric, width: Numeric
) -> None:
    """Clear column k within the panel that starts at `first`, and leave the factors there."""
    lanes, lane = f.target.lanes(panel.data.dtype), k - first
    inside, before, through = (f.first_lanes(count, lanes) for count in (width, lane, lane + 1))
    pivot_row, pivot = panel.at(k).load(lanes, inside), panel.at(k)[lane]
    pivot = f.select(pivot == 0, 1, pivot)
    with f.loop(rows, start=k + 1) as row:
        place = panel.at(row.index)
        factor, old = place[lane] / pivot, place.load(lanes, inside)
        place.store(f.select(through, factor, old - factor * pivot_row), inside & ~before)
