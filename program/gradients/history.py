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
        # For each value that has not combined them all, the pieces of `whole` that it is made of.
        held = {whole: frozenset({whole})}
        for op in self.ops if self.boundary else ():
            sources = [x for x in op.operands if x in held]
            if sources and not _reduces_last_axis(op):
                pieces = frozenset().union(*(held[x] for x in sources))
                held.update((y, kept) for y in op.results if (kept := _held(op, y, pieces, whole)))
        return any(value in held for value in self.boundary)


def _reduces_last_axis(op: Op) -> bool:
    return op.primitive is prim.matmul or op.operands[0].ndim - 1 in op.attrs.get("axes", ())


def _held(op: Op, result: Value, pieces: frozenset[Value], whole: Value) -> frozenset[Value]:
    """The pieces that a result holds apart. None, once as many have met as `whole` is long."""
    if op.primitive in (prim.slice_, prim.take):
        return frozenset({result})
    if op.primitive.elementwise:
        return frozenset() if len(pieces - {whole}) == whole.shape[-1] else pieces
    return pieces if len(op.operands) - op.size_operands == 1 else frozenset({whole})
