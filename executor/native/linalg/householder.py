"""`qr`, `eigh` and `svd` of a matrix of any size, for code that cannot call LAPACK.

Each works on the transpose, so that the vectors which it reflects and rotates are contiguous.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.linalg import implicit_qr, orthogonal, row_updates
from dy2stat.executor.native.linalg.blocked import swap
from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.linalg.implicit_qr import Band
from dy2stat.executor.native.linalg.rotations import LOG_WORDS, PANEL, Vectors
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Matrix, call_shared, copy_transposed
from dy2stat.executor.native.rounding import ceil_div, round_up
from dy2stat.executor.native.site import Size
from dy2stat.program.types import DType

_SKEW = 16  # elements, so that the rows of a panel use all sets of the cache
_BLOCK = 32  # rows or columns that a thread takes at once


def _stride(length: Size) -> Size:
    return round_up(length, PANEL) + _SKEW


def workspace_bytes(rows: Size, columns: Size, dtype: DType) -> Size:
    return _cleared_bytes(rows, columns, dtype) + 2 * 8 * LOG_WORDS


def _cleared_bytes(rows: Size, columns: Size, dtype: DType) -> Size:
    long, short = _stride(rows), _stride(columns)
    return (columns * (long + short) + long) * dtype.itemsize + 16 * short + 128


class _Workspace(NamedTuple):
    """`left` has a row for each column of the matrix, `right` is square, and `spare` one row."""

    left: Matrix
    right: Matrix
    spare: Pointer
    band: Band
    logs: list[Pointer]  # of the rotations of `left` and of `right`

    @staticmethod
    def at(f: Function, memory: Pointer, rows: Numeric, columns: Numeric) -> "_Workspace":
        cleared = _cleared_bytes(rows, columns, memory.dtype)
        f.zero(memory.cast("uint8"), cleared)
        logs = [(memory.cast("uint8") + cleared).cast("int64") + LOG_WORDS * i for i in range(2)]
        for log in logs:
            log.store(0)
        long, short = _stride(rows), _stride(columns)
        left = Matrix(((memory.address() + 63) & -64).to_pointer(memory.dtype), long)
        right = Matrix(left.at(columns), short)
        d = (right.at(columns) + long).cast("float64")
        band = Band(d, d + (columns + 1), columns, float(np.finfo(memory.dtype).eps))
        return _Workspace(left, right, right.at(columns), band, logs)


class Householder:
    """Stands in for `Lapack`. `memory` has `workspace_bytes`, and the dtype of the matrices."""

    def __init__(
        self, f: Function, memory: Pointer, threads: int, fail_if: Callable[[Numeric], None]
    ) -> None:
        self.f, self.memory, self.threads, self.fail_if = f, memory, threads, fail_if

    def qr(self, a: Matrix, q: Matrix, r: Matrix, rows: Size, columns: Size) -> None:
        call_shared(self.f, _qr, self.memory, self.threads, a, q, r, rows, columns)

    def eigh(self, a: Matrix, values: Pointer, vectors: Matrix | None, side: Size) -> None:
        self._iterate(_eigh, a, values, [] if vectors is None else [vectors], side)

    def svd(
        self, a: Matrix, u: Matrix, values: Pointer, v: Matrix | None, rows: Size, columns: Size
    ) -> None:
        self._iterate(_svd, a, values, [] if v is None else [u, v], rows, columns)

    def _iterate(self, routine: Callable[..., None], *arguments: object) -> None:
        is_stuck = self.f.stack("bool")
        call_shared(self.f, routine, self.memory, self.threads, is_stuck, *arguments)
        self.fail_if(is_stuck.load())


def _qr(
    f: Function,
    memory: Pointer,
    threads: Numeric,
    a: Matrix,
    q: Matrix,
    r: Matrix,
    rows: Numeric,
    columns: Numeric,
) -> None:
    x, _, diagonal, *_ = _Workspace.at(f, memory, rows, columns)
    copy_transposed(f, x, a, rows, columns)
    with f.loop(columns, step=row_updates.GROUP) as group:
        first, end = group.index, f.minimum(group.index + row_updates.GROUP, columns)
        with f.loop(end, first) as step:
            diagonal[step.index] = _clear_column(f, x, step.index, end, rows, threads)
        row_updates.reflect_rest(f, x, [first, end], columns, rows, threads, step=1)
    copy_transposed(f, r, x, columns, columns)
    with f.loop(columns) as row:
        f.zero(r.at(row.index), row.index)
        r.at(row.index)[row.index] = diagonal[row.index]
    call_shared(f, row_updates.expand_reflections, x, columns, rows, threads)
    copy_transposed(f, q, x, columns, rows)


def _clear_column(
    f: Function, x: Matrix, k: Numeric, end: Numeric, rows: Numeric, threads: Numeric
) -> Numeric:
    """Reflect the columns up to `end`, which are rows of `x`. Returns the new diagonal entry."""
    head = _make_reflection(f, x.at(k) + k, rows - k)
    row_updates.reflect_rest(f, x, [k, k + 1], end, rows, threads, step=1)
    return head


def _make_reflection(f: Function, v: Pointer, count: Numeric) -> Numeric:
    head = f.stack(v.dtype)
    call_shared(f, row_updates.make_reflection, v, head, count)
    return head.load()


def _load_scaled(
    f: Function, x: Matrix, a: Matrix, rows: Numeric, columns: Numeric, symmetric: bool
) -> Numeric:
    """Fill `x` with the transpose of `a` over a power of two, which is returned."""
    dtype = a.data.dtype
    grid = Grid(a.data, (rows, columns), (columns, 1), dtype)
    unit, _ = orthogonal.survey(Loops(f, dtype, 1, is_unrolled=False), grid, only_lower=symmetric)
    copy_transposed(f, x, a, rows, columns)
    with f.loop(columns) as row:
        line = x.at(row.index)
        if symmetric:
            f.copy(line, a.at(row.index), row.index)
        call_shared(f, row_updates.scale, line, line, 1 / unit, rows)
    return unit


def _in_blocks(
    f: Function, body: Callable[..., None], x: Matrix, v: Pointer, w: Pointer, *sizes: Numeric
) -> None:
    """Call `body(f, x, v, w, first, height, width)` for blocks of the rows of `x`."""

    def block(
        f: Function, part: Numeric, data: Pointer, v: Pointer, w: Pointer, *sizes: Numeric
    ) -> None:
        (stride, rows, width), first = sizes, part * _BLOCK
        body(
            f,
            Matrix(data, stride).starting_at(first, 0),
            v,
            w,
            first,
            f.minimum(rows - first, _BLOCK),
            width,
        )

    rows, width, threads = sizes
    arguments = x.data, v, w, x.rows, rows, width
    row_updates.share_out(f, block, arguments, ceil_div(rows, _BLOCK), rows * width, threads)


def _multiply(
    f: Function, x: Matrix, v: Pointer, w: Pointer, first: Numeric, *shape: Numeric
) -> None:
    call_shared(f, row_updates.multiply, w + first, x, v, *shape)


def _subtract(
    f: Function, x: Matrix, v: Pointer, w: Pointer, first: Numeric, *shape: Numeric
) -> None:
    call_shared(f, row_updates.subtract_outer, x, [v + first], [w], *shape)


def _subtract_both(
    f: Function, x: Matrix, v: Pointer, w: Pointer, first: Numeric, *shape: Numeric
) -> None:
    call_shared(f, row_updates.subtract_outer, x, [v + first, w + first], [w, v], *shape)


def _eigh(
    f: Function,
    memory: Pointer,
    threads: Numeric,
    is_stuck: Pointer,
    a: Matrix,
    values: Pointer,
    wanted: list[Matrix],
    side: Numeric,
) -> None:
    x, basis, w, band, logs = _Workspace.at(f, memory, side, side)
    unit = _load_scaled(f, x, a, side, side, symmetric=True)
    with f.loop(side, start=1) as step:
        k = step.index
        v, rest, count = basis.at(k) + k, x.starting_at(k, k), side - k
        f.copy(v, x.at(k - 1) + k, count)
        band.e[k - 1] = _make_reflection(f, v, count).cast("float64")
        _in_blocks(f, _multiply, rest, v, w, count, count, threads)
        half = f.stack(v.dtype)
        half.store(row_updates.dot(f, v, w, count) * 0.5)
        call_shared(f, row_updates.subtract_outer, Matrix(w, 0), [half], [v], 1, count)
        _in_blocks(f, _subtract_both, rest, v, w, count, count, threads)
    with f.loop(side) as row:
        band.d[row.index] = x.at(row.index)[row.index].cast("float64")
    vectors = _expanded(f, Vectors(basis, side, logs[1], threads), side, bool(wanted))
    implicit_qr.diagonalise_tridiagonal(f, band, vectors)
    _deliver(f, band, unit, values, is_stuck, list(zip(wanted, [vectors])), descending=False)


def _svd(
    f: Function,
    memory: Pointer,
    threads: Numeric,
    is_stuck: Pointer,
    a: Matrix,
    values: Pointer,
    wanted: list[Matrix],
    rows: Numeric,
    columns: Numeric,
) -> None:
    x, basis, w, band, logs = _Workspace.at(f, memory, rows, columns)
    unit = _load_scaled(f, x, a, rows, columns, symmetric=False)
    with f.loop(columns) as step:
        band.d[step.index] = _clear_column(f, x, step.index, columns, rows, threads).cast("float64")
        k = step.index + 1
        with f.when(k < columns):
            v, rest, count = basis.at(k) + k, x.starting_at(k, k), columns - k
            with f.loop(count) as row:
                v[row.index] = rest.at(row.index)[-1]
            band.e[k - 1] = _make_reflection(f, v, count).cast("float64")
            call_shared(f, row_updates.combine, w, rest, v, count, rows - k)
            _in_blocks(f, _subtract, rest, v, w, count, rows - k, threads)
    left = _expanded(f, Vectors(x, rows, logs[0], threads), columns, bool(wanted))
    right = _expanded(f, Vectors(basis, columns, logs[1], threads), columns, bool(wanted))
    implicit_qr.diagonalise_bidiagonal(f, band, left, right)
    with f.loop(columns) as each:
        value, line = band.d[each.index], basis.at(each.index)
        band.d[each.index] = abs(value)
        with f.when(value < 0):
            call_shared(f, row_updates.scale, line, line, unit.like(-1), right.length)
    _deliver(f, band, unit, values, is_stuck, list(zip(wanted, [left, right])), descending=True)


def _expanded(f: Function, x: Vectors, count: Numeric, is_wanted: bool) -> Vectors:
    """Vectors that nothing reads get the length 0, and then cost nothing."""
    if not is_wanted:
        return x._replace(length=f.const(0))
    call_shared(f, row_updates.expand_reflections, x.rows, count, x.length, x.threads)
    return x


def _deliver(
    f: Function,
    band: Band,
    unit: Numeric,
    values: Pointer,
    is_stuck: Pointer,
    results: list[tuple[Matrix, Vectors]],
    descending: bool,
) -> None:
    """Sort the values by selection, which moves each vector at most once, and write all out."""
    d = band.d
    is_stuck.store(False)
    with f.loop(band.side) as place:
        k = place.index
        with f.loop(band.side, k + 1, carry=[d[k], k]) as other:
            (best, position), value = other.carried, d[other.index]
            wins = value > best if descending else value < best
            other.next(f.select(wins, value, best), f.select(wins, other.index, position))
        best, position = other.results
        d[position], values[k] = d[k], best.cast(values.dtype) * unit
        for _, vectors in results:
            swap(f, vectors.rows.at(k), vectors.rows.at(position), vectors.length)
        is_stuck.store(is_stuck.load() | (band.e[k] != 0))
    for goal, vectors in results:
        copy_transposed(f, goal, vectors.rows, band.side, vectors.length)
