"""Matrices whose elements are vectors, with one problem in each lane, and loops over them.

An algorithm written with these runs as straight-line code in registers where its sizes are small
and known, and otherwise as loops over memory. It chooses by `select`, since lanes may disagree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.ops.iteration import each_vector, offset_of
from dy2stat.executor.native.site import Size
from dy2stat.program.types import DType

Position = tuple[Size, Size]


@dataclass
class Grid:
    """Element (i, j) is `lanes` numbers at `data + i * strides[0] + j * strides[1]`.

    They are read and written as `dtype`, so positions are floats until they are stored.
    """

    data: Pointer
    shape: tuple[Size, Size]
    strides: tuple[Size, Size]
    dtype: DType
    lanes: int = 1

    @property
    def rows(self) -> Size:
        return self.shape[0]

    @property
    def columns(self) -> Size:
        return self.shape[1]

    def __getitem__(self, at: Position) -> Numeric:
        return (self.data + offset_of(at, self.strides)).load(self.lanes).cast(self.dtype)

    def __setitem__(self, at: Position, value: Numeric) -> None:
        (self.data + offset_of(at, self.strides)).store(value.cast(self.data.dtype))

    def transposed(self) -> Grid:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def column(self, j: Size, lanes: int) -> Grid:
        data = self.data + offset_of([j], self.strides[1:])
        return replace(self, data=data, shape=(self.rows, 1), lanes=lanes)


@dataclass
class _InRegisters(Grid):
    """Holds what is written until `store`. Its positions are ints."""

    written: dict[Position, Numeric] = field(default_factory=dict)

    def __getitem__(self, at: Position) -> Numeric:
        return self.written[at] if at in self.written else super().__getitem__(at)

    def __setitem__(self, at: Position, value: Numeric) -> None:
        self.written[at] = value

    def store(self) -> None:
        for at, value in self.written.items():
            super().__setitem__(at, value)


@dataclass
class Loops:
    """Emits loops over positions, or if `is_unrolled`, their bodies once for each."""

    f: Function
    dtype: DType
    lanes: int
    is_unrolled: bool

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def number(self, number: Size | float) -> Numeric:
        """A constant or a position, in every lane."""
        if isinstance(number, Numeric):
            return number.cast(self.dtype).splat(self.lanes)
        return self.f.const(number, self.dtype, self.lanes)

    def each(self, start: Size, stop: Size, reverse: bool = False) -> Iterator[Size]:
        if self.is_unrolled:
            yield from range(start, stop)[:: -1 if reverse else 1]
        else:
            bounds = (start - 1, stop - 1, -1) if reverse else (stop, start, 1)
            with self.f.loop(*bounds) as loop:
                yield loop.index

    def each_element(self, grid: Grid) -> Iterator[Position]:
        for i in self.each(0, grid.rows):
            for j in self.each(0, grid.columns):
                yield i, j

    def fold(
        self, start: Size, stop: Size, step: Callable[..., Sequence[Numeric]], *state: Numeric
    ) -> Sequence[Numeric]:
        """The state after `state = step(position, *state)` for each position."""
        if self.is_unrolled:
            for position in range(start, stop):
                state = tuple(step(position, *state))
            return state
        with self.f.loop(stop, start, carry=state) as loop:
            loop.next(*step(loop.index, *loop.carried))
        return loop.results

    def minus_sum(
        self, first: Numeric, start: Size, stop: Size, term: Callable[[Size], Numeric]
    ) -> Numeric:
        return self.fold(start, stop, lambda k, total: [total - term(k)], first)[0]

    def sum(self, start: Size, stop: Size, term: Callable[[Size], Numeric]) -> Numeric:
        return self.fold(start, stop, lambda k, total: [total + term(k)], self.number(0))[0]

    @contextmanager
    def in_registers(self, grid: Grid) -> Iterator[Grid]:
        """The grid, for straight-line code to work on without storing each step."""
        if not self.is_unrolled:
            yield grid
            return
        held = _InRegisters(grid.data, grid.shape, grid.strides, grid.dtype, grid.lanes)
        yield held
        held.store()

    @contextmanager
    def perhaps(self, mask: Numeric) -> Iterator[None]:
        """Around code that changes only the lanes of `mask`: without any, loops are skipped."""
        if self.is_unrolled:
            yield
        else:
            with self.f.when(mask.reduce("or")):
                yield

    def each_column(self, *grids: Grid) -> Iterator[list[Grid]]:
        """The grids' columns in turn. Those of a lone matrix go through the lanes together."""
        if self.lanes == 1:
            for j, lanes in each_vector(self.f, grids[0].columns, self.f.target.lanes(self.dtype)):
                yield [grid.column(j, lanes) for grid in grids]
        else:
            with self.f.loop(grids[0].columns) as loop:
                yield [grid.column(loop.index, self.lanes) for grid in grids]

    def on_stack(self, rows: int, columns: int) -> Grid:
        data = self.f.stack(self.dtype, rows * columns * self.lanes)
        strides = columns * self.lanes, self.lanes
        return Grid(data, (rows, columns), strides, self.dtype, self.lanes)

    def copy(self, goal: Grid, source: Grid) -> None:
        for at in self.each_element(source):
            goal[at] = source[at]

    def set_identity(self, grid: Grid) -> None:
        for i, j in self.each_element(grid):
            grid[i, j] = self.number(i == j)

    def swap_where(self, mask: Numeric, grid: Grid, first: Position, second: Position) -> None:
        a, b = grid[first], grid[second]
        grid[first], grid[second] = self.f.select(mask, b, a), self.f.select(mask, a, b)
