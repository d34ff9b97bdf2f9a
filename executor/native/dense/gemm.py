"""C = A B on one thread, in tiles of C that stay in registers.

A is read a scalar at a time, so it may lie in memory in any order. B is read in vectors: a block
of it that fits the cache is first copied into panels, each as wide as a tile.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.dense.kernel import CACHE_BYTES, Sized
from dy2stat.executor.native.llvm import Function, Numeric, Pointer, Target
from dy2stat.executor.native.matrix import (
    Index,
    Matrix,
    call_shared,
    copy_transposed,
    offset_along,
)
from dy2stat.executor.native.register_block import RegisterBlock, dot_products, most_rows
from dy2stat.executor.native.rounding import ceil_div, even_block, planned_size
from dy2stat.program.sizes import Dim

_MOST_TILE_ROWS = 8  # each takes an address register
_MOST_DEPTH = 256

Size = tuple[int, int]


class RegisterTile(NamedTuple):
    rows: int
    columns: int
    widths: Size  # the columns that a tile really has, and one at the right edge; 0 if that varies


class Gemm:
    """The blocking of a matmul with a result of `rows` by `columns`, summed over `depth`."""

    def __init__(self, dtype: np.dtype, target: Target, rows: int, columns: int, depth: int):
        self.size, self.depth = (rows, columns), depth
        lanes, rows = target.lanes(dtype), planned_size(rows)
        vectors = even_block(ceil_div(planned_size(columns), lanes), target.registers // 8)
        tallest = most_rows(target.registers, vectors, spare=1 if target.has_fma else 2)
        heights = range(min(tallest, _MOST_TILE_ROWS), 0, -1)
        # A tile at the bottom edge costs as much as a full one, and each also has B to load.
        height = min(heights, key=lambda height: ceil_div(rows, height) * (height + 1))
        width = vectors * lanes
        is_free = isinstance(columns, Dim)
        widths = (width, 0) if is_free else (min(width, columns), columns % width or width)
        self.tile = RegisterTile(height, width, widths)
        self.block_depth = even_block(depth, _MOST_DEPTH, multiple=8)
        deepest = _MOST_DEPTH if isinstance(depth, Dim) else self.block_depth
        widest = max(CACHE_BYTES // (deepest * width * dtype.itemsize), 1) * width
        self.block_columns = widest if is_free else even_block(columns, widest, multiple=width)
        self.scratch = deepest * self.block_columns  # elements, for the panels

    def emit(
        self,
        f: Function,
        c: list[Matrix],
        a: list[Matrix],
        b: Matrix,
        panels: Pointer | None,
        accumulate: bool = False,
        part: tuple[Index, Index] | None = None,
        sized: Sized = int,
    ) -> None:
        """Multiply each of `a` by `b`, into each of `c`.

        Without `panels`, B is used in place, and its rows are read on to a whole vector.
        `part` is the size of C if it is only a piece of the result, cut between tiles.
        """
        blocking = self.depth, self.block_columns, self.block_depth
        sizes = *(part or map(sized, self.size)), *map(sized, blocking)
        scratch = [] if panels is None else [panels]
        adding = f.const(accumulate, "bool")
        # With a stride that is passed at run time, A shares its code with a transposed one.
        a = [x._replace(columns=f.const(1)) if x.has_contiguous_rows else x for x in a]
        call_shared(f, _multiply, c, a, b, *sizes, adding, *scratch, tile=self.tile)


def add_dot_products(f: Function, c: Matrix, a: Matrix, b: Matrix, size: Size, depth: int) -> None:
    """C += A B', with vectors along the depth: for a C too narrow to fill a tile's vectors."""
    lanes, (rows, columns) = f.target.lanes(c.data.dtype), size
    height = even_block(rows, _MOST_TILE_ROWS)
    with f.loop(rows, step=height) as first, f.loop(columns) as column:
        block = [f.minimum(first.index + row, rows - 1) for row in range(height)]
        a_rows, b_row = [a.at(row) for row in block], b.at(column.index)
        totals = dot_products(f, a_rows, [b_row], depth, lanes, is_ragged=depth % lanes != 0)
        # All are read before any is written, since rows past the end repeat the last one.
        places = [c.at(row) + column.index for row in block]
        sums = [place.load() + total.reduce("add") for place, (total,) in zip(places, totals)]
        for place, total in zip(places, sums):
            place.store(total)


def _multiply(
    f: Function,
    c: list[Matrix],
    a: list[Matrix],
    b: Matrix,
    rows: Numeric,
    columns: Numeric,
    depth: Numeric,
    block_columns: Numeric,
    block_depth: Numeric,
    accumulate: Numeric,
    panels: Pointer | None = None,
    *,
    tile: RegisterTile,
) -> None:
    f.is_glue = True
    for column, width in _blocks(f, columns, block_columns):
        for step, steps in _blocks(f, depth, block_depth):
            block, panel_stride = b.starting_at(step, column), f.const(1)
            if panels is not None:
                pack = _pack_rows if b.has_contiguous_rows else _pack_columns
                call_shared(f, pack, panels, block, steps, width, tile=tile)
                block, panel_stride = Matrix(panels, tile.columns), steps
            sizes, adding = (panel_stride, rows, width, steps), accumulate | (step > 0)
            for goal, left in zip(c, a):
                views = goal.starting_at(0, column), left.starting_at(0, step), block
                call_shared(f, _block, *views, *sizes, adding, tile=tile)


def _pack_rows(
    f: Function, panels: Pointer, b: Matrix, depth: Numeric, width: Numeric, tile: RegisterTile
) -> None:
    lanes = f.target.lanes(panels.dtype)
    with f.loop(depth) as step:
        for column, span in _blocks(f, width, tile.columns):
            source = b.at(step.index) + column
            goal = panels + (column * depth + step.index * tile.columns)
            for count in _widths(f, span, tile, lanes):
                for start, mask in _vectors(f, count, lanes, None if tile.widths[1] else span):
                    (goal + start).store((source + start).load(lanes, mask))


def _pack_columns(
    f: Function, panels: Pointer, b: Matrix, depth: Numeric, width: Numeric, tile: RegisterTile
) -> None:
    f.is_glue = True
    for column, span in _blocks(f, width, tile.columns):
        panel = Matrix(panels + column * depth, tile.columns)
        # Lanes past the last column are computed too, and a stray subnormal there is slow.
        with f.when(span % f.target.lanes(panels.dtype) != 0):
            f.zero(panel.data, depth * tile.columns)
        copy_transposed(f, panel, Matrix(b.data, b.columns).starting_at(column, 0), span, depth)


def _block(
    f: Function,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    panel_stride: Numeric,
    rows: Numeric,
    width: Numeric,
    depth: Numeric,
    adding: Numeric,
    tile: RegisterTile,
) -> None:
    """The panel of B that starts at `column` lies `column * panel_stride` into it."""
    for row, height in _blocks(f, rows, tile.rows):
        strip = _compact(f, a.starting_at(row, 0), height, depth, width > tile.columns)
        for column, span in _blocks(f, width, tile.columns):
            panel = b._replace(data=b.data + column * panel_stride)
            views = c.starting_at(row, column), strip, panel
            for count in _widths(f, span, tile, f.target.lanes(c.data.dtype)):
                edge = [] if tile.widths[1] else [span]
                call_shared(
                    f, _tile, *views, height, depth, adding, *edge, shape=(tile.rows, count)
                )


def _compact(f: Function, a: Matrix, height: Numeric, depth: Numeric, is_reread: Numeric) -> Matrix:
    """A tile's rows of A. Those of a transposed A take a cache line a step, and so are copied."""
    if not (isinstance(a.rows, Numeric) and isinstance(a.columns, Numeric)):
        return a
    with f.when(is_reread & (a.rows == 1), default=[a.data, a.columns]) as copied:
        strip = f.stack(a.data.dtype, _MOST_DEPTH * _MOST_TILE_ROWS)
        mask = f.first_lanes(height, _MOST_TILE_ROWS)
        with f.loop(depth) as step:
            column = (a.data + step.index * a.columns).load(_MOST_TILE_ROWS, mask)
            (strip + step.index * _MOST_TILE_ROWS).store(column)
        copied.give(strip, f.const(_MOST_TILE_ROWS))
    return Matrix(copied.results[0], a.rows, copied.results[1])


def _tile(
    f: Function,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    height: Numeric,
    depth: Numeric,
    adding: Numeric,
    span: Numeric | None = None,
    *,
    shape: tuple[int, int],
) -> None:
    """Rows past `height` repeat the last one, which saves compiling a second tile for the edge."""
    dtype = c.data.dtype
    lanes = f.target.lanes(dtype)
    vectors = _vectors(f, shape[1], lanes, span)
    rows: list[Index] = [0, *(f.minimum(height - 1, row) for row in range(1, shape[0]))]
    a_rows = [a.at(row) for row in rows]

    def factors(step: Numeric) -> tuple[Iterable[Numeric], list[Numeric]]:
        b_row, along = b.at(step), offset_along(a.columns, step)
        right = [(b_row + start).load(lanes) for start, _ in vectors]
        return (a_row[along] for a_row in a_rows), right

    for row in rows:
        for start, _ in vectors:
            (c.at(row) + start).prefetch()
    totals = iter(RegisterBlock(f, dtype, len(rows), [lanes] * len(vectors)).sum(factors, depth))
    for row in range(len(rows)):
        with f.when(height > row):
            c_row, sums = c.at(row), [next(totals) for _ in vectors]
            with f.when(adding, default=sums) as branch:
                before = [(c_row + start).load(lanes, mask) for start, mask in vectors]
                branch.give(*(old + new for old, new in zip(before, sums)))
            for (start, mask), total in zip(vectors, branch.results):
                (c_row + start).store(total, mask)


def _blocks(f: Function, total: Numeric, size: Index) -> Iterator[tuple[Numeric, Numeric]]:
    """Emits a loop around the `for` body: the start and the length of each block of `total`."""
    with f.while_([f.const(0)]) as loop:
        (start,) = loop.carried
        loop.proceed_if(start < total)
        length = f.minimum(total - start, size)
        yield start, length
        loop.next(start + length)


def _widths(f: Function, span: Numeric, tile: RegisterTile, lanes: int) -> Iterator[int]:
    """Emits the `for` body once for each number of columns, `span`, that a tile can have."""
    usual, last = tile.widths
    if not last:  # whole vectors, of which the last is then masked
        for count in range(lanes, usual + 1, lanes):
            with f.when((span > count - lanes) & (span <= count)):
                yield count
        return
    if usual == last:
        yield usual
        return
    branch = f.branch(span == usual)
    with branch.then():
        yield usual
    with branch.otherwise():
        yield last


def _vectors(
    f: Function, count: int, lanes: int, span: Numeric | None = None
) -> list[tuple[int, Numeric | None]]:
    """Where each vector that covers `count` elements starts, and a mask if it may not be full.

    `span` is the true count, if it is known only to end somewhere in the last vector.
    """
    last, true_count = (count - 1) // lanes * lanes, count if span is None else span
    is_full = span is None and count % lanes == 0
    mask = None if is_full else f.first_lanes(true_count - last, lanes)
    return [*((start, None) for start in range(0, last, lanes)), (last, mask)]
