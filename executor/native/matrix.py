"""Views of memory as matrices, and copies between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from dy2stat.executor.native.llvm import Function, Numeric, Pointer

Index = Numeric | int
Axis = Index | Pointer  # a stride, or a table with the offset of each position


class Matrix(NamedTuple):
    data: Pointer
    rows: Axis
    columns: Axis = 1

    def at(self, row: Index) -> Pointer:
        """The first element of a row, if `columns` is a stride."""
        return self.data + offset_along(self.rows, row)

    def starting_at(self, row: Index, column: Index) -> Matrix:
        return self._from_row(row).transposed()._from_row(column).transposed()

    def transposed(self, really: bool = True) -> Matrix:
        return Matrix(self.data, self.columns, self.rows) if really else self

    @property
    def has_contiguous_rows(self) -> bool:
        return isinstance(self.columns, int) and self.columns == 1

    def _from_row(self, row: Index) -> Matrix:
        if isinstance(self.rows, Pointer):
            return self._replace(rows=self.rows + row)
        return self._replace(data=self.data + offset_along(self.rows, row))


def offset_along(axis: Axis, position: Index) -> Index:
    if isinstance(axis, Pointer):
        return axis[position]
    return 0 if isinstance(position, int) and position == 0 else axis * position


def call_shared(f: Function, body: Callable[..., None], *arguments: Any, **fixed: Any) -> None:
    """Emit `body(f, *arguments, **fixed)` as a call to a function of its own.

    `arguments`, sizes and strides included, are passed at run time. So ops of different sizes
    share the function, and it is compiled once.
    """
    shared = f.module.function(body.__name__.strip("_"), [])
    passed = []

    def param(argument: Any) -> Any:
        if isinstance(argument, list):
            return [param(item) for item in argument]
        if isinstance(argument, Matrix):
            data, rows = param(argument.data), param(argument.rows)
            return Matrix(
                data, rows, 1 if argument.has_contiguous_rows else param(argument.columns)
            )
        passed.append(argument)
        return shared.param(getattr(argument, "type", "int64"))

    body(shared, *map(param, arguments), **fixed)
    f.call(shared.finish(), *passed)


def copy_transposed(
    f: Function, goal: Matrix, source: Matrix, rows: Index, columns: Index, side: int = 8
) -> None:
    """Fill `goal` with the transpose of the `rows` by `columns` matrix `source`.

    It goes by squares of `side`. Larger ones fill whole cache lines, and take longer to compile.
    """
    side = min(f.target.lanes(goal.data.dtype), side)
    call_shared(f, _transpose, goal, source, rows, columns, side=side)


def _transpose(
    f: Function, goal: Matrix, source: Matrix, rows: Numeric, columns: Numeric, side: int
) -> None:
    """A square that would stick out is moved back."""
    holds_square = f.branch((rows >= side) & (columns >= side))
    with holds_square.then(), f.loop(rows, step=side) as down, f.loop(columns, step=side) as across:
        row, column = f.minimum(down.index, rows - side), f.minimum(across.index, columns - side)
        corners = goal.starting_at(column, row), source.starting_at(row, column)
        call_shared(f, _transpose_square, *corners, side=side)
    with holds_square.otherwise():
        if side > 8:
            return copy_transposed(f, goal, source, rows, columns)
        with f.loop(rows) as down, f.loop(columns) as across:
            goal.at(across.index)[down.index] = source.at(down.index)[across.index]


def _transpose_square(f: Function, goal: Matrix, source: Matrix, side: int) -> None:
    """Swap the off-diagonal blocks of every 2 by 2 of blocks, at each size of block."""
    vectors = [source.at(row).load(side) for row in range(side)]
    for size in (1 << power for power in range(side.bit_length() - 1)):
        low = [lane - size + side if lane & size else lane for lane in range(side)]
        high = [pick + size for pick in low]
        for row in (row for row in range(side) if not row & size):
            upper, lower = vectors[row], vectors[row + size]
            vectors[row], vectors[row + size] = (
                upper.shuffle(low, lower),
                upper.shuffle(high, lower),
            )
    for row, vector in enumerate(vectors):
        goal.at(row).store(vector)
