"""Runs, while tracing, the part of a rolled loop that depends on Python's numbers alone.

That tells how many trips it takes, how long its lists grow, and where its counts end, all of
which an unrolled loop would know.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.location import ConversionError
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.types import COUNT

# A sum of two ints below this cannot wrap around unseen.
_LARGEST_INT = 2**62


class Length(NamedTuple):
    """All that is known of the items of a list."""

    items: int


Known = Any
"""An array, a `Length`, or None for what only the running program knows."""


class Forecast:
    """`body` is still open. Its first params are the carries, and its first result is `proceed`."""

    def __init__(self, body: Block, initial: Sequence[Value], limit: int) -> None:
        self._known: dict[Value, Known] = {}
        self._ops: dict[Block, list[Op]] = {}  # those that have had known operands on every trip
        self.carries = [*map(self._value, initial)]
        self.trips: int | None = 0
        """None if a tensor may end the loop, and then nothing else is known either."""
        quiet_context().run(self._run, body, limit)

    def _run(self, body: Block, limit: int) -> None:
        counts = [position for position, x in enumerate(body.results[1:]) if x.type == COUNT]
        for trip in range(1, limit + 1):
            proceed, *results = self._block(body, self.carries)
            self.carries, self.trips = results[: len(self.carries)], trip
            if any(abs(results[i] or 0) >= _LARGEST_INT for i in counts):
                raise ConversionError("an int outgrows 64 bits")
            if proceed is None:
                self.carries, self.trips = [None] * len(self.carries), None
            if not proceed:
                return

    def drop_passed_checks(self) -> None:
        """Remove the `raise` ops that have been seen not to raise, on every trip."""
        for block, ops in self._ops.items() if self.trips else ():
            passed = {op for op in ops if op.primitive is prim.raise_}
            block.ops[:] = [op for op in block.ops if op not in passed]

    def _value(self, value: Value) -> Known:
        if value not in self._known:
            length = Length(value.shape[0]) if value.ndim and value.shape[0] is not None else None
            self._known[value] = length if value.constant is None else value.constant
        return self._known[value]

    def _block(self, block: Block, arguments: Sequence[Known]) -> list[Known]:
        known, ops = self._known, self._ops.get(block, block.ops)
        known.update(zip(block.params, arguments))
        kept = []
        for op in ops:
            if op.operands and (results := self._op(op, [*map(self._value, op.operands)])):
                known.update(zip(op.results, results))
                kept.append(op)
            else:
                self._forget(op)
        is_steady = block in self._ops and len(kept) == len(ops)
        self._ops[block] = kept if is_steady else _needed(kept, block.results)
        return [*map(self._value, block.results)]

    def _forget(self, op: Op) -> None:
        for result in op.results:
            self._known.pop(result, None)
        for region in op.regions:
            self._ops.pop(region, None)
            for inner in region.ops:
                self._forget(inner)

    def _op(self, op: Op, operands: list[Known]) -> list[Known] | None:
        """None if the op's results are not known, and else a list that is not empty."""
        primitive, first = op.primitive, operands[0]
        if first is None:
            return None
        if primitive is prim.cond:
            return self._block(op.regions[0 if first else 1], operands[1:]) or [None]
        if primitive is prim.raise_:
            if first:
                raise ConversionError("this line raises on some trip", at=op.location)
            return [None]
        if any(x is None for x in operands) or op.regions or primitive.effect:
            return None
        if primitive in (prim.concat, prim.dim) and op.attrs["axis"] == 0:
            count = sum(x.items if type(x) is Length else len(x) for x in operands)
            return [Length(count) if primitive is prim.concat else COUNT.dtype.type(count)]
        is_scalar = len(op.results) == 1 and not op.results[0].ndim and not op.size_operands
        if not is_scalar or Length in map(type, operands):
            return None
        return [primitive.numpy(*operands, **op.attrs)]


def _needed(ops: list[Op], results: Sequence[Value]) -> list[Op]:
    """Without those, such as an index, that only ops on tensors use."""
    needed, kept = set(results), []
    for op in reversed(ops):
        if op.has_effect or not needed.isdisjoint(op.results):
            needed.update(op.operands)
            kept.append(op)
    return kept[::-1]
