"""A builder that sees through stacks.

The sum of a loop's terms is then a chain of adds, and an item of a stack has its rows first again.
"""

import functools
import operator

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value, current_origin
from dy2stat.program.simplify.rewriter import Rewriter
from dy2stat.program.size_analysis import SizeAnalysis
from dy2stat.program.types import replace_axis


class StackRewriter(Rewriter):
    """Also drops the broadcasts, sums and reshapes that go from free sizes to the same ones."""

    @functools.cached_property
    def sizes(self) -> SizeAnalysis:
        return SizeAnalysis(self.block)

    @functools.cached_property
    def stacks(self) -> dict[Value, tuple[int, list[Value]]]:
        """The concats to see through: each has an axis, and pieces of length 1 along it."""
        return {}

    def stack(self, pieces: list[Value], axis: int) -> Value:
        (result,) = super().append(Op(prim.concat, pieces, {"axis": axis}, current_origin()))
        self.stacks[result] = axis, pieces
        return result

    def append(self, op: Op) -> list[Value]:
        if self.parent is None and op.operands:
            if self._does_nothing(op):
                return op.operands[:1]
            if replacement := self._through_stack(op):
                return [replacement]
        return super().append(op)

    def _does_nothing(self, op: Op) -> bool:
        if op.primitive not in (prim.broadcast, prim.sum_to, prim.reshape) or not op.size_operands:
            return False
        x = op.operands[0]
        return x.shape == op.attrs["sizes"] and self.sizes.shape(x) == self._wanted_shape(op)

    def _wanted_shape(self, op: Op) -> tuple[int, ...]:
        return tuple(self.sizes.size(n) if isinstance(n, Value) else n for n in op.sizes)

    def _through_stack(self, op: Op) -> Value | None:
        if op.primitive is prim.concat:
            return self._joined(op)
        if op.operands[0] not in self.stacks:
            return None
        axis, pieces = self.stacks[op.operands[0]]
        if op.primitive is prim.sum_ and axis in op.attrs["axes"]:
            return functools.reduce(operator.add, [prim.sum_(x, **op.attrs) for x in pieces])
        if op.primitive is prim.transpose:
            moved = [prim.transpose(x, **op.attrs) for x in pieces]
            return self.stack(moved, op.attrs["perm"].index(axis))
        if op.primitive is prim.reshape:
            kept = self.sizes.shape(op.operands[0])[: axis + 1]
            if self._wanted_shape(op)[: axis + 1] == kept:
                sizes = replace_axis(op.sizes, axis, 1)
                return self.stack([prim.reshape(x, sizes=sizes) for x in pieces], axis)
        if op.primitive is prim.take and op.attrs["axis"] == axis:
            position = op.operands[1].constant
            if position is not None and not position.ndim and 0 <= position < len(pieces):
                piece = pieces[int(position)]
                return prim.reshape(piece, sizes=replace_axis(prim.shape_of(piece), axis))
        if op.primitive is prim.slice_ and op.attrs["axis"] == axis:
            start, length = op.attrs["sizes"]
            if length == 1 and start in range(len(pieces)):
                return pieces[start]
        return None

    def _joined(self, op: Op) -> Value | None:
        axis, pieces = op.attrs["axis"], []
        for x in op.operands:
            inner_axis, inner = self.stacks.get(x, (None, []))
            pieces += inner if inner_axis == axis else [x]
        is_stack = len(pieces) > 1 and all(x.shape[axis] == 1 for x in pieces)
        return self.stack(pieces, axis) if is_stack else None
