"""C = A B on one thread, in tiles of C that stay in registers.

A is read a scalar at a time, so it may lie in memory in any order. B is read in vectors: a block
of it that fits the cache is first copied into panels, each as wide as a tile.
"""

from collections.abc import Iterator

import numpy as np

from dy2stat.executor.native.dense.kernel import CACHE_BYTES, ceil_div, even_block
from dy2stat.executor.native.dense.matrix import Index, Matrix, copy_transposed, offset_along
from dy2stat.executor.native.llvm import Function, Pointer, Target, Value

_MOST_TILE_ROWS = 8  # each takes an address register
_MOST_DEPTH = 256


class Product:
    """The blocking of a product with a result of `rows` by `columns`, summed over `depth`."""

    def __init__(self, dtype: np.dtype, target: Target, rows: int, columns: int, depth: int):
        self.dtype, self.lanes = dtype, target.lanes(dtype)
        self.rows, self.columns, self.depth = rows, columns, depth
        vectors = even_block(ceil_div(columns, self.lanes), target.registers // 8)
        spare_registers = target.registers - vectors - (1 if target.has_fma else 2)
        self.tile_rows = even_block(rows, min(spare_registers // vectors, _MOST_TILE_ROWS))
        self.tile_columns = vectors * self.lanes
        self.block_depth = even_block(depth, _MOST_DEPTH, multiple=8)
        panels = CACHE_BYTES // (self.block_depth * self.tile_columns * dtype.itemsize)
        self.block_columns = even_block(columns, panels * self.tile_columns, self.tile_columns)

    @property
    def scratch(self) -> int:
        """The number of elements that the panels take."""
        return self.block_depth * self.block_columns

    def emit(
        self,
        f: Function,
        c: Matrix,
        a: Matrix,
        b: Matrix,
        panels: Pointer | None,
        accumulate: bool = False,
        part: tuple[Index, Index] | None = None,
    ) -> None:
        """Without `panels`, B is used in place, and its rows are read on to a whole vector.

        `part` is the size of `c` if it is only a piece of the result, cut between tiles.
        """
        rows, columns = part or (self.rows, self.columns)
        for column, width in _blocks(f, columns, self.block_columns):
            for step, depth in _blocks(f, self.depth, self.block_depth):
                block = b.starting_at(step, column)
                if panels is not None:
                    self._pack(f, panels, block, depth, width)
                adding = (step > 0) | accumulate
                for row, height in _blocks(f, rows, self.tile_rows):
                    left = a.starting_at(row, step)
                    for offset, span in _blocks(f, width, self.tile_columns):
                        if panels is None:
                            right = block.starting_at(0, offset)
                        else:
                            right = self._panel(panels, offset)
                        goal = c.starting_at(row, column + offset)
                        for shape in self._tile_shapes(f, height, span):
                            _call_tile(f, shape, goal, left, right, depth, adding)

    def _panel(self, panels: Pointer, column: Index) -> Matrix:
        return Matrix(panels + column * self.block_depth, self.tile_columns)

    def _tile_shapes(self, f: Function, height: Value, span: Value) -> Iterator[tuple[int, int]]:
        for rows in _cases(f, height, self.tile_rows, self.rows):
            for columns in _cases(f, span, self.tile_columns, self.columns):
                yield rows, columns

    def _pack(self, f: Function, panels: Pointer, b: Matrix, depth: Value, width: Value) -> None:
        # Lanes past the last column are zeroed: a stray subnormal there would slow every tile.
        if b.has_contiguous_rows:
            with f.loop(depth) as step:
                for offset, span in _blocks(f, width, self.tile_columns):
                    source, goal = b.at(step.index, offset), self._panel(panels, offset)
                    for columns in _cases(f, span, self.tile_columns, self.columns):
                        for lane, mask in _vectors(f, columns, self.lanes):
                            goal.at(step.index, lane).store((source + lane).load(self.lanes, mask))
            return
        for offset, span in _blocks(f, width, self.tile_columns):
            panel = self._panel(panels, offset)
            if self.columns % self.lanes:
                with f.when(span % self.lanes != 0):
                    f.zero(panel.data, depth * self.tile_columns)
            copy_transposed(f, panel, b.starting_at(0, offset).transposed(), span, depth)


def _blocks(f: Function, total: Index, size: int) -> Iterator[tuple[Value, Value]]:
    """Emits a loop around the `for` body: the start and the length of each block of `total`."""
    with f.loop(total, step=size) as loop:
        yield loop.index, f.minimum(total - loop.index, size)


def _cases(f: Function, length: Value, size: int, total: int) -> Iterator[int]:
    """Emits the `for` body once for each `length` that a block of `total` can have."""
    if total <= size or total % size == 0:
        yield min(total, size)
        return
    branch = f.branch(length == size)
    with branch.then():
        yield size
    with branch.otherwise():
        yield total % size


def _vectors(f: Function, count: int, lanes: int) -> list[tuple[int, Value | None]]:
    """Where each vector that covers `count` elements starts, and a mask if it is not full."""
    return [
        (start, f.first_lanes(count - start, lanes) if count - start < lanes else None)
        for start in range(0, count, lanes)
    ]


def _call_tile(
    f: Function,
    shape: tuple[int, int],
    c: Matrix,
    a: Matrix,
    b: Matrix,
    depth: Value,
    adding: Value,
) -> None:
    """Strides are passed at run time, so that products of any size share their tiles' code."""
    arguments = [c.data, c.rows, *a, b.data, b.rows, depth, adding]
    tile = f.module.function("tile", [getattr(value, "type", "int64") for value in arguments])
    p = tile.params
    _tile(tile, *shape, Matrix(*p[:2]), Matrix(*p[2:5]), Matrix(*p[5:7]), *p[7:])
    f.call(tile.finish(), *arguments)


def _tile(
    f: Function,
    rows: int,
    columns: int,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    depth: Value,
    adding: Value,
) -> None:
    dtype = c.data.dtype
    lanes = f.target.lanes(dtype)
    vectors = _vectors(f, columns, lanes)
    a_rows = [a.at(row) for row in range(rows)]
    with f.loop(depth, carry=[f.const(0, dtype, lanes)] * (rows * len(vectors))) as step:
        b_row, along = b.at(step.index), offset_along(a.columns, step.index)
        right = [(b_row + start).load(lanes) for start, _ in vectors]
        totals, updated = iter(step.carried), []
        for a_row in a_rows:
            left = a_row[along].splat(lanes)
            updated += [f.fma(left, vector, next(totals)) for vector in right]
        step.next(*updated)

    places = [(c.at(row, start), mask) for row in range(rows) for start, mask in vectors]
    branch = f.branch(adding)
    with branch.then():
        for (place, mask), total in zip(places, step.results):
            place.store(place.load(lanes, mask) + total, mask)
    with branch.otherwise():
        for (place, mask), total in zip(places, step.results):
            place.store(total, mask)
