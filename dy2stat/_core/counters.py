"""What can be said about an int that is linear in the counters of the open rolled loops."""

from collections import Counter

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.types import COUNT

_LONGEST_EXPRESSION = 64


def extremes(a: int | Tensor, b: int | Tensor = 0) -> tuple[int, int] | None:
    """The least and the greatest value of `a - b` over all trips, if they are known."""
    trips: dict[Value, int] = state.trace.counters
    terms = [(a, 1), (b, -1)]
    if not trips or any(type(x) not in (int, TracedNumber) for x, _ in terms):
        return None
    offset = sum(x * scale for x, scale in terms if isinstance(x, int))
    pending = [(x._symbol.value, scale) for x, scale in terms if isinstance(x, TracedNumber)]
    slopes: Counter[Value] = Counter()
    for value, scale in pending:
        if value.type != COUNT or len(pending) > _LONGEST_EXPRESSION:
            return None
        if value.constant is not None:
            offset += scale * int(value.constant)
        elif value in trips:
            slopes[value] += scale
        elif (operands := _linear_operands(value)) is not None:
            pending += [(x, scale * factor) for x, factor in operands]
        else:
            return None
    spans = [slope * (trips[counter] - 1) for counter, slope in slopes.items()]
    return offset + sum(min(x, 0) for x in spans), offset + sum(max(x, 0) for x in spans)


def _linear_operands(value: Value) -> list[tuple[Value, int]] | None:
    """The operands, each with its factor, of which a value is the sum."""
    if (op := value.producer) is None:
        return None
    factors = {prim.add: (1, 1), prim.sub: (1, -1), prim.neg: (-1,), prim.cast: (1,)}
    if op.primitive in factors:
        return list(zip(op.operands, factors[op.primitive]))
    for x, y in (op.operands, op.operands[::-1]) if op.primitive is prim.mul else ():
        if y.constant is not None:
            return [(x, int(y.constant))]
    return None
