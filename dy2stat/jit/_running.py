"""What the generated code of a cache entry calls around the program."""

from collections.abc import Callable, Sequence

import numpy as np

from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.tracing import Trace
from dy2stat._core.writes import overwrite, update
from dy2stat._ops.sampling import Run
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import Op, Value
from dy2stat.program.location import ConversionError
from dy2stat.program.sizes import is_concrete, symbols_in, value_of
from dy2stat.program.types import Array


def write_data(target: Tensor, new: Tensor) -> None:
    if target._view is None and not target._views:
        target._data = new._data
    else:
        overwrite(target, new)


def write_recorded(target: Tensor, new: Tensor) -> None:
    update(target, lambda _: new)


def with_recording(run: Run, cleared: list[int]) -> Run:
    """Wraps the run of a function that switches gradients on, as a whole or for some inputs."""

    def record(tensors: Sequence[Tensor]) -> list[Tensor]:
        stopped = [tensors[position] for position in cleared if tensors[position]._stopped]
        for tensor in stopped:
            tensor._stopped = False
        try:
            with recording(True):
                return run(tensors)
        finally:
            for tensor in stopped:
                tensor._stopped = True

    return record


Zeros = Callable[[Sequence[Tensor]], Array]


def anchor(trace: Trace, leaf: Value, outputs: Sequence[Value]) -> Zeros | None:
    """Let gradients reach a leaf that the function makes and returns beside what it fed.

    The leaf becomes its own value plus a new input. Returns what makes that input's zeros.
    """
    op, block = leaf.made_by(prim.detach), trace.program.body
    others = [output for output in outputs if output is not leaf]
    if op is None or not ops_between(others, [leaf])[1]:
        return None
    zeros = _zeros_like(trace, leaf)
    cut = Op(prim.detach, op.operands, {}, op.origin)
    cut.serial, cut.results = op.serial - 0.5, [Value(leaf.type, block, cut)]
    block.ops.insert(block.ops.index(op), cut)
    op.primitive, op.operands = prim.add, [cut.result, block.add_param(leaf.type, "anchor")]
    return zeros


def _zeros_like(trace: Trace, leaf: Value) -> Zeros:
    shape, dtype, sources = trace.size_analysis.shape(leaf), leaf.dtype, trace.size_analysis.sources
    if is_concrete(shape):
        zeros = np.zeros(shape, dtype)
        return lambda _: zeros
    if not symbols_in(shape) <= sources.keys():
        raise ConversionError(
            "this new leaf is returned beside what was computed from it, and data decides its size",
            at=leaf.producer.location if leaf.producer else None,
            hint="call grad() inside the function, or make the leaf outside it",
        )
    places = {key: (trace.program.inputs.index(x), axis) for key, (x, axis) in sources.items()}

    def of_call(tensors: Sequence[Tensor]) -> Array:
        sizes = {key: tensors[at]._data.shape[axis] for key, (at, axis) in places.items()}
        return np.zeros([value_of(size, sizes.__getitem__) for size in shape], dtype)

    return of_call


def with_new_leaves(run: Run, anchors: dict[int, Zeros | None]) -> Run:
    """The outputs at these positions are leaves that take gradients."""

    def call(tensors: Sequence[Tensor]) -> list[Tensor]:
        leaves = {at: wrap(zeros(tensors)) for at, zeros in anchors.items() if zeros is not None}
        for leaf in leaves.values():
            leaf._stopped = False
        outputs = run([*tensors, *leaves.values()])
        for position, leaf in leaves.items():
            leaf._data, outputs[position] = outputs[position]._data, leaf
        for position in anchors:
            outputs[position]._stopped = False
        return outputs

    return call
