"""What the gradients pass tells a rule about the ops around its own."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import Op, Value, literal
from dy2stat.program.primitive import Operand
from dy2stat.program.regions import zeros_like

# The cotangent of a target, from that of an output and from what `ops_between` found for them.
Backward = Callable[[Value, Value, Value, list[Op], set[Value]], Value | None]


@dataclass
class OpHistory:
    """Implements `History` for one of the `ops` that a backward pass goes through.

    `boundary` holds the results of a closed block, whose cotangents were computed out of sight.
    """

    op: Op
    ops: Sequence[Op]
    boundary: Collection[Value]
    backward: Backward

    def pull_back(self, source: int, target: int, cotangent: Operand) -> Value | None:
        output, origin = self.op.operands[source], self.op.operands[target]
        maker = origin.producer
        if maker is None or not maker.primitive.reads_history:  # it has crossed a boundary
            return None
        ops, active = ops_between([output], [origin])
        if any(op.has_effect for op in ops):  # a hook must not run once more
            return None
        return self.backward(output, literal(cotangent), origin, ops, active) or zeros_like(origin)

    def is_exposed(self, result: int) -> bool:
        whole = self.op.results[result]
        # Each value that still has elements of `whole` apart, with the part that it holds.
        parts = {whole: whole}
        for op in self.ops if self.boundary else ():
            sources = {parts[x] for x in op.operands if x in parts}
            if sources and not _combines(op, sources - {whole}):
                kept = sources.pop() if op.primitive.elementwise and len(sources) == 1 else None
                parts.update((value, kept or value) for value in op.results)
        return any(value in parts for value in self.boundary)


def _combines(op: Op, pieces: set[Value]) -> bool:
    """Whether the op makes one number of the elements along the last axis, or of its pieces."""
    if op.primitive.elementwise:
        return len(pieces) > 1
    return op.primitive is prim.matmul or op.operands[0].ndim - 1 in op.attrs.get("axes", ())
