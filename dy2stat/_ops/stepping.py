"""A loop over axis 0 for library code, which a trace does not convert: it becomes one `loop`."""

from collections.abc import Callable, Sequence

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.tracing import Trace
from dy2stat._ops.concat_split import stack, unstack
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.ir import Value

Step = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], Tensor]]


def scan(
    step: Step, carries: Sequence[Tensor], sequences: Sequence[Tensor], reverse: bool
) -> tuple[list[Tensor], Tensor]:
    """The last carries and the stacked outputs of `step(carries, items)`, which has no effects.

    The sequences must not be empty.
    """
    if state.trace is not None:
        return _traced(state.trace, step, carries, sequences, reverse)
    current, outputs, order = list(carries), [], slice(None, None, -1 if reverse else 1)
    for items in zip(*[unstack(sequence)[order] for sequence in sequences]):
        current, output = step(current, list(items))
        outputs.append(output)
    # Copies, since a trace cannot show that the last output may also be a carry.
    return [*map(prim.copy, current)], stack(outputs[order])


def _traced(
    trace: Trace, step: Step, carries: Sequence[Tensor], sequences: Sequence[Tensor], reverse: bool
) -> tuple[list[Tensor], Tensor]:
    flags = [*map(trace.is_recorded, (*carries, *sequences))]
    initial, arrays = ([*map(trace.operand, each)] for each in (carries, sequences))
    recorded = False

    def trip(params: list[Value], items: list[Value]) -> tuple[np.bool_, list[Value], list[Value]]:
        nonlocal recorded
        given: list[Tensor] = [*map(trace.result, (*params, *items), flags)]
        following, output = step(given[: len(params)], given[len(params) :])
        recorded = any(map(trace.is_recorded, (*following, output)))
        return np.True_, [*map(trace.operand, following)], [trace.operand(output)]

    length = prim.size_of(arrays[0], 0)
    # The bound tells the gradients pass that no weight can go without a gradient.
    limit = prim.maximum(length, 1) if isinstance(length, Value) else np.int64(length)
    _, finals, (stacked,) = regions.loop(trip, initial, arrays, limit=limit, reverse=reverse)
    stacked = prim.reshape(stacked, sizes=(length, *prim.shape_of(stacked)[1:]))
    return [trace.result(final, recorded) for final in finals], trace.result(stacked, recorded)
