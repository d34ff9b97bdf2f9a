"""Moves matmuls across gathers and scatters, to the side that has fewer rows.

In a graph network that is once per node instead of once per edge. These rewrites reorder sums, so
an infinity may stand where a NaN would, but both spread as far as they did.
"""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value, literal
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.sizes import greatest, likely_at_least

_LEAST_SHRINKAGE = 4
_FEWEST_ROWS = 256


def _shrinks(index: Value, segments: int | None) -> bool:
    rows = index.type.size
    if index.ndim != 1 or not rows or not segments:
        return False
    return likely_at_least(rows, greatest(segments * _LEAST_SHRINKAGE, _FEWEST_ROWS))


def _gathered(value: Value) -> list[Value] | None:
    """The table and the index, if `value` is many rows taken from a short float matrix."""
    op = value.made_by(prim.take)
    if not op or op.attrs["axis"] != 0 or value.ndim != 2 or not value.is_float:
        return None
    table, index = op.operands
    return op.operands if _shrinks(index, table.shape[0]) else None


def _plain_matmul(value: Value) -> Op | None:
    op = value.made_by(prim.matmul)
    return op if op and not op.attrs["transpose_a"] and op.is_static else None


def _counts(index: Value, like: Value) -> Value:
    """How often `index` names each row of `like`, as a column."""
    ones = prim.broadcast(literal(np.ones((), like.dtype)), sizes=(*index.shape, 1))
    return prim.scatter_add(ones, index, axis=0, sizes=like.shape[:1])


def _where_named(index: Value, rows: Value) -> Value:
    """Zeros in the rows that `index` never names, so that no NaN in them can spread."""
    return prim.where(_counts(index, rows) > 0, rows, 0)


@rewrite(prim.matmul)
def matmul_before_gather(op: Op) -> Value | None:
    a, b = op.operands
    if op.attrs["transpose_a"] or not op.is_static or not (gathered := _gathered(a)):
        return None
    table, index = gathered
    return prim.take(prim.matmul(table, b, **op.attrs), index, axis=0)


@rewrite(prim.matmul)
def sum_segments_before_outer_product(op: Op) -> Value | None:
    if not op.attrs["transpose_a"] or op.attrs["transpose_b"] or not op.is_static:
        return None
    for order in (1, -1):
        factor, other = op.operands[::order]
        if gathered := _gathered(factor):
            table, index = gathered
            sums = prim.scatter_add(other, index, axis=0, sizes=table.shape[:1])
            return prim.matmul(*[_where_named(index, table), sums][::order], **op.attrs)
    return None


@rewrite(prim.scatter_add)
def matmul_after_scatter(op: Op) -> Value | None:
    """`scatter_add(x @ w + bias)` is `scatter_add(x) @ w` plus the bias times each row's count."""
    if op.attrs["axis"] != 0 or op.result.ndim != 2 or not op.result.is_float or not op.is_static:
        return None
    updates, index = op.operands[:2]
    bias = None
    if (addition := updates.made_by(prim.add)) and addition.operands[1].ndim == 1:
        updates, bias = addition.operands
    matmul = _plain_matmul(updates)
    if not matmul or updates.type != op.operands[0].type:
        return None
    x, weight = matmul.operands
    if not _shrinks(index, op.result.shape[0]):
        return None
    result = prim.matmul(prim.scatter_add(x, index, **op.attrs), weight, **matmul.attrs)
    return _where_named(index, result if bias is None else result + _counts(index, result) * bias)
