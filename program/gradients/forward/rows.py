"""Whether an op keeps rows apart, so that one forward pass can serve them all.

The invariant: axis 0 of a value that depends on a target falls into equal runs, and run k depends
only on row k of the target.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.location import Location
from dy2stat.program.size_analysis import SizeAnalysis


class NeedsReverseMode(Exception):
    """Forward mode cannot give this derivative, or only at a higher cost."""

    def __init__(self, reason: str, location: Location) -> None:
        super().__init__(f"because of {location.file}:{location.line}: {reason}")


def has_runs(value: Value, target: Value, sizes: SizeAnalysis) -> bool:
    if not value.ndim:
        return False
    length, rows = sizes.shape(value)[0], sizes.shape(target)[0]
    return length == rows or (rows != 0 and length % rows == 0)


def keeps_rows(op: Op, varying: Collection[int], target: Value, sizes: SizeAnalysis) -> bool:
    """`varying` are the positions of the operands that depend on the target."""
    result, operands = op.results[0], [op.operands[position] for position in varying]
    if op.primitive is prim.reshape:
        return has_runs(result, target, sizes)
    if op.primitive is prim.take and op.attrs["axis"] == 0:
        return _gathers_within_rows(op, target, sizes)
    if any(sizes.shape(x)[:1] != sizes.shape(result)[:1] for x in operands):
        return False
    if op.primitive.elementwise or op.primitive in (prim.broadcast, prim.sum_to):
        return all(x.ndim == result.ndim for x in operands)
    return set(varying) <= set(op.row_operands)


def _gathers_within_rows(op: Op, target: Value, sizes: SizeAnalysis) -> bool:
    """As `take_along_axis` does, which flattens its operand and adds each row's start."""
    (table, index), rows = op.operands, sizes.shape(target)[0]
    span = _span(index) if sizes.shape(index)[:1] == (rows,) else None
    return bool(span and span.slack < span.stride and sizes.shape(table)[0] == rows * span.stride)


class _Span(NamedTuple):
    """Row k of an index lies between `k * stride` and `k * stride + slack`."""

    stride: int
    slack: int


def _span(index: Value) -> _Span | None:
    op, array = index.producer, index.constant
    if array is not None and array.size:
        rows = array.reshape(len(array) if array.ndim else 1, -1)
        stride = int(rows[1].min() - rows[0].min()) if len(rows) > 1 else 0
        offsets = rows - stride * np.arange(len(rows))[:, None]
        return _Span(stride, int(offsets.max())) if min(stride, offsets.min()) >= 0 else None
    if op is None:
        return None
    if op.primitive is prim.iota:
        return _Span(1, 0)
    if op.primitive is prim.wrap_index:
        (length,) = op.attrs["sizes"]
        return _span(op.operands[0]) or (length and _Span(0, length - 1)) or None
    is_column = op.primitive is prim.reshape and index.ndim and set(index.shape[1:]) <= {1}
    if is_column and op.operands[0].made_by(prim.iota):
        return _Span(1, 0)
    if op.primitive not in (prim.add, prim.mul):
        return None
    (a, b), (x, y) = map(_span, op.operands), op.operands
    # Broadcasting would move the rows of an operand of lower rank to another axis.
    if not (a and b) or (a.stride and x.ndim < index.ndim) or (b.stride and y.ndim < index.ndim):
        return None
    if op.primitive is prim.add:
        return _Span(a.stride + b.stride, a.slack + b.slack)
    is_scaled = y.constant is not None and y.constant.size == 1
    return _Span(a.stride * b.slack, a.slack * b.slack) if is_scaled else None
