"""Rewrites that let systems share a factorisation."""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.primitive import Operand
from dy2stat.program.simplify.rewriter import rewrite


def _before_transposing(a: Value) -> Value | None:
    op = a.made_by(prim.transpose)
    swap = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    return op.operands[0] if op and op.attrs["perm"] == swap else None


@rewrite(prim.solve, prim.solve_triangular)
def absorb_transposed_matrix(op: Op) -> Operand:
    a, b = op.operands
    if source := _before_transposing(a):
        flipped = {name: not op.attrs[name] for name in op.attrs.keys() & {"lower", "transpose"}}
        return op.primitive(source, b, **op.attrs | flipped)
    return None


@rewrite(prim.det, prim.slogdet)
def ignore_transposition(op: Op) -> Operand:
    source = _before_transposing(op.operands[0])
    return source and op.primitive(source)
