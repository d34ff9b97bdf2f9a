"""What can be said about an int that is linear in the counters of the open rolled loops."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, literal
from dy2stat.program.types import COUNT

_LONGEST_EXPRESSION = 64
_MOST_TRIPS = 2**40  # that any call will live to see


class _Linear(NamedTuple):
    slopes: Counter[Value]  # by counter
    offset: int


def extremes(a: int | Tensor, b: int | Tensor = 0) -> tuple[int, int] | None:
    """Bounds on `a - b` that hold on every trip, if there are any."""
    if (form := _difference(a, b)) is None:
        return None
    spans = [slope * (_most_trips(counter) - 1) for counter, slope in form.slopes.items()]
    return form.offset + sum(min(x, 0) for x in spans), form.offset + sum(max(x, 0) for x in spans)


def sliding_width(start: Tensor, stop: Tensor, size: int | Tensor) -> int | None:
    """The width of a window that the trips move along an axis, if it never leaves the axis."""
    starts, widths, end = extremes(start), extremes(stop, start), _difference(stop, 0)
    if not (starts and widths and end and starts[0] >= 0 and 0 <= widths[0] == widths[1]):
        return None
    trace = state.trace
    rising = [
        (trace.counters[counter], slope) for counter, slope in end.slopes.items() if slope > 0
    ]
    last = sum(((limit - 1) * slope for limit, slope in rising), literal(np.int64(end.offset)))
    fits = last <= (trace.cut(size) if isinstance(size, Tensor) else size)
    if trace.size_analysis.decide(fits) is None:
        return None
    return widths[0] if trace.decide(fits, "whether this window fits", None) else None


def _most_trips(counter: Value) -> int:
    limit = state.trace.counters[counter].constant
    return _MOST_TRIPS if limit is None else min(int(limit), _MOST_TRIPS)


def _difference(a: int | Tensor, b: int | Tensor) -> _Linear | None:
    counters, terms = state.trace.counters, [(a, 1), (b, -1)]
    if not counters or any(type(x) not in (int, TracedNumber) for x, _ in terms):
        return None
    offset = sum(x * scale for x, scale in terms if isinstance(x, int))
    pending = [(x._symbol.value, scale) for x, scale in terms if isinstance(x, TracedNumber)]
    slopes: Counter[Value] = Counter()
    for value, scale in pending:
        if value.type != COUNT or len(pending) > _LONGEST_EXPRESSION:
            return None
        if value.constant is not None:
            offset += scale * int(value.constant)
        elif value in counters:
            slopes[value] += scale
        elif (operands := _linear_operands(value)) is not None:
            pending += [(x, scale * factor) for x, factor in operands]
        else:
            return None
    return _Linear(slopes, offset)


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
