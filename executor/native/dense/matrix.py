"""Views of memory as matrices, and copies between them."""

from __future__ import annotations

from typing import NamedTuple

from dy2stat.executor.native.llvm import Function, Pointer, Value

Index = Value | int
Axis = Index | Pointer  # a stride, or a table with the offset of each position


class Matrix(NamedTuple):
    data: Pointer
    rows: Axis
    columns: Axis = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.data + offset_along(self.rows, row) + offset_along(self.columns, column)

    def starting_at(self, row: Index, column: Index) -> Matrix:
        data, axes = self.data, []
        for axis, start in ((self.rows, row), (self.columns, column)):
            if isinstance(axis, Pointer):
                axes.append(axis + start)
            else:
                data += axis * start
                axes.append(axis)  # type: ignore[arg-type]
        return Matrix(data, *axes)

    def transposed(self, really: bool = True) -> Matrix:
        return Matrix(self.data, self.columns, self.rows) if really else self

    @property
    def has_contiguous_rows(self) -> bool:
        return isinstance(self.columns, int) and self.columns == 1


def offset_along(axis: Axis, position: Index) -> Index:
    return axis[position] if isinstance(axis, Pointer) else axis * position


def copy_transposed(f: Function, goal: Matrix, source: Matrix, rows: Index, columns: Index) -> None:
    """Fill `goal` with the transpose of the `rows` by `columns` matrix `source`."""
    array = goal.data.type
    g = f.module.function("transpose", [array, "int64", array, "int64", "int64", "int64"])
    _transpose(g, Matrix(*g.params[:2]), Matrix(*g.params[2:4]), *g.params[4:])
    f.call(g.finish(), goal.data, goal.rows, source.data, source.rows, rows, columns)


def _transpose(f: Function, goal: Matrix, source: Matrix, rows: Value, columns: Value) -> None:
    side = min(f.target.lanes(goal.data.dtype), 8)
    whole_rows, whole_columns = rows & -side, columns & -side
    with f.loop(whole_rows, step=side) as row, f.loop(whole_columns, step=side) as column:
        corner = source.starting_at(row.index, column.index)
        vectors = _transpose_square([corner.at(i).load(side) for i in range(side)])
        corner = goal.starting_at(column.index, row.index)
        for i, vector in enumerate(vectors):
            corner.at(i).store(vector)
    with f.loop(rows) as row:
        first = f.select(row.index < whole_rows, whole_columns, 0)
        with f.loop(columns, start=first) as column:
            goal.at(column.index, row.index).store(source.at(row.index, column.index).load())


def _transpose_square(vectors: list[Value]) -> list[Value]:
    """Interleaving the first half with the second, log2(side) times over, transposes."""
    side = len(vectors)
    half = side // 2
    low = [lane // 2 + side * (lane % 2) for lane in range(side)]
    high = [pick + half for pick in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:])
        vectors = [first.shuffle(picks, second) for first, second in pairs for picks in (low, high)]
    return vectors
