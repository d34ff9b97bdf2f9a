"""The derivatives along all columns of a wide input, as the lanes of one array.

Forward mode runs once, along a unit vector that stands for any column. Batching then repeats what
depends on that vector for each column, so the program does not grow with their number.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.batching import Batching, Lanes
from dy2stat.program.ir import Op, Value, literal, originating
from dy2stat.program.regions import emit_like


def column_count(target: Value) -> int:
    """The elements in a row. 0 if that is not known."""
    return math.prod(size or 0 for size in target.shape[1:])


def unit_row(target: Value, column: int) -> Value:
    row = np.arange(column_count(target)) == column
    return literal(row.astype(target.dtype).reshape(1, *target.static_shape[1:]))


class Bundle:
    def __init__(self, target: Value) -> None:
        self.count = column_count(target)
        self.unit: Value = prim.copy(unit_row(target, 0))
        self.picks: dict[Op, tuple[Value, int]] = {}  # the ops that read one lane of a value
        units = np.eye(self.count, dtype=target.dtype).reshape(-1, *self.unit.static_shape)
        self._stacks = {self.unit: literal(units)}
        self._differing = {self.unit}
        self._seen_ops = len(self.unit.block.ops)

    def lane(self, value: Value, column: int) -> Value:
        """What `value` is along one column."""
        if not self._differs(value):
            return value
        picked: Value = prim.copy(prim.take(self._stacked(value), np.int64(column), axis=0))
        assert picked.producer is not None
        self.picks[picked.producer] = value, column
        return picked

    def total(self, value: Value, weights: Mapping[int, float]) -> Value:
        """A weighted sum of lanes. It is taken before each linear op, which then runs only once."""
        factors = np.zeros(self.count)
        factors[list(weights)] = list(weights.values())
        totals: dict[Value, Value] = {}

        def summed(x: Value) -> Value:
            if x in totals:
                return totals[x]
            if not self._differs(x):
                return x * float(factors.sum())
            stack = self._stacked(x)
            if not np.all(factors == 1):
                stack = stack * literal(factors.astype(x.dtype).reshape(-1, *[1] * x.ndim))
            result: Value = prim.sum_(stack, axes=(0,))
            return result

        for op in self._ancestors(value, lambda op: bool(self._linear_group(op))):
            group = self._linear_group(op)
            with originating(op.origin):
                operands = [summed(x) if i in group else x for i, x in enumerate(op.operands)]
                (totals[op.result],) = emit_like(op, operands)
        return summed(value)

    def _linear_group(self, op: Op) -> list[int]:
        differing = {i for i, x in enumerate(op.operands) if self._differs(x)}
        return next((group for group in op.linear_groups if differing <= set(group)), [])

    def _stacked(self, value: Value) -> Value:
        batching = Batching(self.count)
        for op in self._ancestors(value, lambda op: op.results[0] not in self._stacks):
            operands = [Lanes(self._stacks.get(x, x), x in self._stacks) for x in op.operands]
            with originating(op.origin):
                results = [x.spread(self.count) for x in batching.op(op, operands)]
            self._stacks.update(zip(op.results, results))
        return self._stacks[value]

    def _ancestors(self, value: Value, is_wanted: Callable[[Op], bool]) -> list[Op]:
        """In order, the wanted ops that lead to `value` through wanted ops, and differ by lane."""
        found: set[Op] = set()
        pending = [value]
        while pending:
            x = pending.pop()
            op = x.producer
            if op and op not in found and x is not self.unit and self._differs(x) and is_wanted(op):
                found.add(op)
                pending += op.operands
        return sorted(found, key=lambda op: op.serial)

    def _differs(self, value: Value) -> bool:
        ops = self.unit.block.ops
        for op in ops[self._seen_ops :]:
            if op.primitive is not prim.dim and not self._differing.isdisjoint(op.operands):
                self._differing.update(op.results)
        self._seen_ops = len(ops)
        return value in self._differing
