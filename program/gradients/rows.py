"""Proves that two values have the same number of rows, also where that number is unknown."""

from collections.abc import Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value

# A known count, or the value that stands for an unknown one.
Rows = int | Value | None


class RowCounts:
    """Show it each op of a block in turn, with `learn`."""

    def __init__(self) -> None:
        self._same_as: dict[Value, Rows] = {}

    def of(self, value: Value) -> Rows:
        if value.ndim == 0:
            return None
        rows: Rows = value if value.shape[0] is None else value.shape[0]
        while isinstance(rows, Value) and rows in self._same_as:
            rows = self._same_as[rows]
        return rows

    def learn(self, op: Op) -> None:
        if len(op.results) != 1 or op.result.shape[:1] != (None,):
            return
        counts = {self.of(source) for source in _row_sources(op)}
        if op.primitive is prim.concat and counts:  # it would have failed if they differed
            kept = counts.pop()
            self._same_as.update((other, kept) for other in counts if isinstance(other, Value))
            counts = {kept}
        if len(counts) == 1:
            self._same_as[op.result] = counts.pop()


def _row_sources(op: Op) -> list[Value]:
    """The operands that decide how many rows the result has."""
    primitive, operands = op.primitive, op.operands
    if primitive.elementwise:
        return [x for x in operands if x.ndim == op.result.ndim and x.shape[0] != 1]
    if primitive in (prim.reshape, prim.broadcast, prim.sum_to):
        size = operands[1].made_by(prim.dim)
        return size.operands if size and size.attrs["axis"] == 0 else []
    kept = [operands[position] for position in row_operands(op)]
    return kept if primitive is prim.concat else kept[:1]


def row_operands(op: Op) -> Sequence[int]:
    """The positions of the operands whose axis 0 the op carries over to its results."""
    axes, positions = op.rows
    return positions if axes else ()
