"""Hooks and PyLayers that would be given their gradient in parts.

A gradient program recomputes what it needs. When that is differentiated again, a rule and its copy
each get a part of what eager mode hands over as one sum. Only a linear rule cannot tell.
"""

from collections.abc import Iterable

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder, Op, Value, emit, originating

REASON = (
    "this second derivative would hand a hook or a PyLayer its gradient in parts, and what that "
    "does to a gradient is not linear"
)
HINT = "take this derivative in eager mode, or apply the hook outside the compiled function"

_ALWAYS_LINEAR = (prim.neg, prim.cast, prim.copy, prim.detach, prim.where)


def nonlinear_rules(ops: Iterable[Op]) -> list[Op]:
    """The `custom_vjp` ops that clip, square or shift a gradient. Subtler ones are missed."""
    return [op for op in ops if op.primitive is prim.custom_vjp and _is_nonlinear(op)]


def forbid_further_use(copies: Iterable[Op]) -> None:
    """Make such recomputed rules raise, if a later derivative ever reaches them."""
    for op in nonlinear_rules(copies):
        with Builder(op.regions[0]), originating(op.origin):
            emit(prim.raise_, [np.True_], prim.raise_attrs(RuntimeError(f"{REASON}; {HINT}")))


def _is_nonlinear(op: Op) -> bool:
    (rule,), count = op.regions, op.attrs["values"]
    varying = set(rule.params[count : 2 * count])
    nonlinear: set[Value] = set()
    for inner in rule.ops:
        varies = [operand in varying for operand in inner.operands]
        if any(varies) and inner.primitive is not prim.dim:
            varying.update(inner.results)
            if not _keeps_linear(inner, varies) or not nonlinear.isdisjoint(inner.operands):
                nonlinear.update(inner.results)
    return not nonlinear.isdisjoint(rule.results)


def _keeps_linear(op: Op, varies: list[bool]) -> bool:
    if op.primitive is prim.mul:
        return not all(varies)
    if op.primitive is prim.div:
        return not varies[1]
    if op.primitive in (prim.add, prim.sub):
        return not any(x.constant is not None and x.constant.any() for x in op.operands)
    return not op.primitive.elementwise or op.primitive in _ALWAYS_LINEAR
