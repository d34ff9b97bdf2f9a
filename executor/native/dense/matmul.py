"""Matmuls, cut into a grid of parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.dense.gemm import Gemm
from dy2stat.executor.native.dense.kernel import CACHE_BYTES, Kernel, unravel
from dy2stat.executor.native.llvm import Function, Numeric, Pointer, Target
from dy2stat.executor.native.matrix import Index, Matrix
from dy2stat.executor.native.register_block import matmul_work
from dy2stat.executor.native.rounding import ceil_div, planned_size, round_up
from dy2stat.program.sizes import is_concrete

_FEW_ROWS = 64


class MatmulTerm(NamedTuple):
    depth: int
    transpose_a: bool
    transpose_b: bool


class Matmul(Kernel):
    """`passes` results of `shape`, each a sum of `terms`.

    The operands of a term are the A of each pass, and then the B that they share.
    """

    def __init__(
        self,
        dtype: np.dtype,
        target: Target,
        threads: int,
        shape: tuple[int, ...],
        terms: Sequence[MatmulTerm],
        passes: int,
    ) -> None:
        self.terms, self.passes = terms, passes
        self.batch, (self.rows, self.columns) = math.prod(shape[:-2]), shape[-2:]
        size_of_b = self.batch * self.columns * sum(term.depth for term in terms)
        super().__init__(dtype, target, threads, matmul_work(passes * self.rows, size_of_b))
        self.gemms = [Gemm(dtype, target, self.rows, self.columns, t.depth) for t in terms]
        self.thread_scratch = max(gemm.scratch for gemm in self.gemms)
        self.height, self.width = self._part_shape(self.gemms[0])
        self.grid = ceil_div(self.columns, self.width), ceil_div(self.rows, self.height)
        self.parts = self.batch * math.prod(self.grid)

    def _part_shape(self, gemm: Gemm) -> tuple[int, int]:
        """The cut that ends soonest. A part copies its columns of B, and reads its rows of A."""
        batch, rows, columns = map(planned_size, (self.batch, self.rows, self.columns))

        def cut(grid: tuple[int, int], rows: int, columns: int) -> tuple[int, int]:
            return (
                round_up(ceil_div(rows, grid[0]), gemm.tile.rows),
                round_up(ceil_div(columns, grid[1]), gemm.tile.columns),
            )

        def duration(grid: tuple[int, int]) -> float:
            height, width = map(min, cut(grid, rows, columns), (rows, columns))
            parts = batch * ceil_div(rows, height) * ceil_div(columns, width)
            # Threads never run quite level, and the wait for the last one grows with the part.
            rounds = ceil_div(parts, self.threads) + (0.3 if self.threads > 1 else 0)
            return rounds * (self.passes * height + 12) * (width + self.lanes // 2)

        grids = [
            (down, across)
            for down in range(1, 2 * self.threads + 1)
            for across in range(1, 4 * self.threads // down + 1)
        ]
        return cut(min(grids, key=duration), self.rows, self.columns)

    def _packs(self, term: MatmulTerm) -> bool:
        """A few rows do not earn back the copy of a B that is in the cache as it lies."""
        if term.transpose_b or not is_concrete([self.columns, term.depth]):
            return True
        is_cached = self.columns * term.depth * self.dtype.itemsize <= CACHE_BYTES
        is_short = self.passes * planned_size(self.rows) <= _FEW_ROWS
        return not (is_cached and is_short and self.columns % self.lanes == 0)

    def emit_part(
        self, f: Function, part: Numeric, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        results, operands = arrays[: self.passes], iter(arrays[self.passes :])
        rows, columns, height, width = map(
            self.size, (self.rows, self.columns, self.height, self.width)
        )
        item, across, down = unravel(part, *map(self.size, (self.batch, *self.grid)))
        row, column = down * height, across * width
        size = f.minimum(rows - row, height), f.minimum(columns - column, width)
        c = [_stored(x, item, rows, columns).starting_at(row, column) for x in results]
        for i, (term, gemm) in enumerate(zip(self.terms, self.gemms)):
            depth = self.size(term.depth)
            a = [_stored(next(operands), item, rows, depth, term.transpose_a) for _ in c]
            b = _stored(next(operands), item, depth, columns, term.transpose_b)
            a, b = [x.starting_at(row, 0) for x in a], b.starting_at(0, column)
            panels = own if self._packs(term) else None
            gemm.emit(f, c, a, b, panels, accumulate=i > 0, part=size, sized=self.size)


def _stored(
    data: Pointer, item: Numeric, rows: Index, columns: Index, transpose: bool = False
) -> Matrix:
    """One of a batch of matrices that, after any transpose, are `rows` by `columns`."""
    stride = rows if transpose else columns
    return Matrix(data + item * (rows * columns), stride).transposed(transpose)
