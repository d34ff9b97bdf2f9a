"""A gradient or a Jacobian, of which only the columns that are read get computed."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.forward.bundle import column_count
from dy2stat.program.gradients.forward.rows import NeedsReverseMode
from dy2stat.program.ir import Op, Value, current_origin
from dy2stat.program.primitive import merge_sizes
from dy2stat.program.regions import emit_like
from dy2stat.program.types import Array

_MOST_SINGLE_ENTRIES = 16


@dataclass(eq=False)
class Columns:
    """Such a derivative, or a part of it that has all the rows."""

    target: Value
    numbers: Array  # of the target's columns, in the shape of one row
    column: Callable[[int], Value]  # computes one, forwards
    backwards: Callable[[], Value] | None  # computes all; None for a Jacobian

    @functools.cached_property
    def whole(self) -> Value:
        if self.backwards:
            return self.backwards()
        if self.numbers.size > max(column_count(self.target), _MOST_SINGLE_ENTRIES):
            reason = "more than the diagonal of the Jacobian is read"
            raise NeedsReverseMode(reason, current_origin().location)
        return self.joined()

    def joined(self) -> Value:
        """All of it, forwards."""
        joined: Value = prim.concat(*map(self.column, self.numbers.ravel().tolist()), axis=1)
        if self.numbers.ndim != 2:
            joined = prim.reshape(joined, sizes=(prim.size_of(joined, 0), *self.numbers.shape[1:]))
        return joined

    def item(self, position: int) -> Value:
        return self.column(int(self.numbers.flat[position]))

    def moved_by(self, op: Op, others: Sequence[Value]) -> "Columns | None":
        """The result of an op on this, if it only moves columns, and in a way that is known."""
        if op.primitive is prim.copy:
            return self
        if op.primitive is prim.reshape:
            if not op.result.ndim or column_count(op.result) != self.numbers.size:
                return None
            numbers = self.numbers.reshape(1, *op.result.static_shape[1:])
        elif op.primitive in (prim.slice_, prim.take, prim.transpose) and op.row_operands:
            arrays = [x.constant for x in others]
            if any(array is None for array in arrays):
                return None
            operands, attrs = merge_sizes([self.numbers, *arrays], op.attrs)
            try:
                numbers = op.primitive.numpy(*operands, **attrs)
            except IndexError:
                return None  # it fails when it is run
        else:
            return None
        backwards = self.backwards and (lambda: emit_like(op, [self.whole, *others])[0])
        return Columns(self.target, numbers, self.column, backwards)
