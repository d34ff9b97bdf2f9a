"""Finds the ops that treat rows independently, up to a final sum over rows.

The rows of a value are its leading axes, taken together. The other axes are its features.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.linalg.routines import ROUTINES, arithmetic, fits_lanes
from dy2stat.executor.native.math import supports
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.primitive import Primitive
from dy2stat.program.simplify.pairs import MOST_TILE_FEATURES
from dy2stat.program.sizes import Dim, is_concrete, likely_at_least
from dy2stat.program.types import Array

FEWEST_ROWS = 64
_LARGEST_WEIGHT = 256 * 1024  # bytes; each tile reads all of it, so it has to stay in cache
_MOST_TERMS = 4096  # in the matmul of two matrices of one row
_LONGEST_SUM = 32  # in that matmul, which unrolls it
_TARGETS_PER_ROW = 4  # of a scatter, whose whole result each thread clears and adds up

REDUCTIONS = (prim.sum_, prim.max_, prim.min_)
REARRANGEMENTS = (prim.slice_, prim.unslice, prim.concat, prim.transpose, prim.take)


class Rowwise(NamedTuple):
    """How an op runs on tiles. It reads `streamed` by rows, and its other operands whole."""

    rows: int
    streamed: Sequence[Value]
    is_total: bool = False  # the result is a sum over the rows


def row_axes(value: Value, rows: int) -> int:
    """How many leading axes make up `rows`, or 0 if no number of them does."""
    counts = _row_counts(value)
    return counts.index(rows) + 1 if rows in counts else 0


def feature_shape(value: Value, rows: int) -> tuple[int, ...]:
    return value.static_shape[row_axes(value, rows) :]


def is_uniform(operand: Value, result: Value, rows: int) -> bool:
    """Whether broadcasting `operand` to `result` gives each row the same."""
    leading = row_axes(result, rows) - (result.ndim - operand.ndim)
    return all(size == 1 for size in operand.shape[: max(leading, 0)])


def rearranged(op: Op, rows: int) -> Array:
    """Where each feature of the result comes from, counting through the operands from 1."""
    numbers = itertools.count(1)

    def numbered(x: Value) -> Array:
        features = feature_shape(x, rows)
        flat = np.fromiter(numbers, np.int64, math.prod(features))
        return flat.reshape((1,) * row_axes(x, rows) + features)

    pieces = pieces_of(op)
    indices = [x.constant for x in op.operands[len(pieces) :]]
    return np.ravel(op.primitive.numpy(*map(numbered, pieces), *indices, **op.attrs))


def pieces_of(op: Op) -> Sequence[Value]:
    """The operands whose elements a rearrangement moves."""
    return op.operands if op.primitive is prim.concat else op.operands[:1]


def is_gather(op: Op) -> bool:
    return op.primitive is prim.take and op.attrs["axis"] == 0


def has_row_matrices(op: Op) -> bool:
    """Whether the op works on matrices of which each row has its own."""
    return op.primitive in ROUTINES or (op.primitive is prim.matmul and op.result.ndim > 2)


def work(op: Op, rows: int) -> int:
    """Roughly, the arithmetic operations per row."""
    if op.primitive is prim.matmul:
        depth = prim.summed_size(op.operands[0].static_shape, op.attrs)
        return op.result.static_size * depth // rows
    if op.primitive in ROUTINES:
        return arithmetic(op) // rows
    widest = op.operands[0] if op.primitive in (*REDUCTIONS, prim.scatter_add) else op.result
    return widest.static_size // rows


def find_rowwise(ops: Sequence[Op]) -> dict[Op, Rowwise]:
    """The ops that can run on tiles, in their order."""
    ops = [op for op in ops if _is_eligible(op)]
    certain = {rows for op in ops if (rows := _own_rows(op))}
    found: dict[Op, Rowwise] = {}
    for op in ops:
        rule = _elementwise if op.primitive.elementwise else _RULES[op.primitive]
        for rows in _candidates(op, found, certain):
            if _has_fixed_features(op, rows) and (fit := rule(op, rows)) and _is_narrow(op, fit):
                found[op] = fit
                break
    return found


def _is_eligible(op: Op) -> bool:
    if not (op.primitive.elementwise or op.primitive in _RULES):
        return False
    values = [*op.operands, *op.results]
    return (op.primitive.elementwise or not op.size_operands) and all(
        value.type.size and value.dtype != np.float16 for value in values
    )


def _has_fixed_features(op: Op, rows: int) -> bool:
    """Whether there may be enough rows, and no other size is free but the length of a table."""
    if not isinstance(rows, Dim) and rows < FEWEST_ROWS:
        return False
    if op.primitive in REARRANGEMENTS and not is_concrete(op.attrs.get("sizes", ())):
        return False
    table = (
        op.operands[0] if is_gather(op) else op.result if op.primitive is prim.scatter_add else None
    )
    return all(
        is_concrete(x.shape[1:] if x is table else feature_shape(x, rows))
        for x in (*op.operands, *op.results)
    )


def _row_counts(value: Value) -> list[int]:
    return list(itertools.accumulate(value.static_shape, operator.mul))


def _own_rows(op: Op) -> int | None:
    """The row count of an op that leaves no choice."""
    if op.primitive is prim.matmul:
        shape = op.operands[0].static_shape
        return math.prod(shape[:-2] or shape[:1])
    if op.primitive in ROUTINES:
        return math.prod(op.operands[0].static_shape[:-2])
    if is_gather(op) or op.primitive is prim.scatter_add:
        return op.operands[1].static_size
    return None


def _candidates(op: Op, found: dict[Op, Rowwise], certain: set[int]) -> Iterator[int]:
    """Row counts to try: first those that let the op continue a chain, then those of others."""
    if rows := _own_rows(op):
        yield rows
        return
    for operand in op.operands:
        if operand.producer and (fit := found.get(operand.producer)) and not fit.is_total:
            yield fit.rows
    if op.primitive is not prim.reshape:  # outside a chain it costs nothing anyway
        counts = _row_counts(op.operands[0] if op.primitive in REDUCTIONS else op.result)
        yield from (rows for rows in reversed(counts) if rows in certain)
        size = counts[-1] if counts else 1
        yield from [rows for rows in counts if not isinstance(size // rows, Dim)][:1]


def _is_narrow(op: Op, fit: Rowwise) -> bool:
    values = fit.streamed if fit.is_total else [*fit.streamed, *op.results]
    return all(value.static_size // fit.rows <= MOST_TILE_FEATURES for value in values)


def _broadcast(op: Op, rows: int) -> Rowwise | None:
    axes = row_axes(op.result, rows)
    streamed = [x for x in op.operands if not is_uniform(x, op.result, rows)]
    for x in streamed:
        padded = (1,) * (op.result.ndim - x.ndim) + x.shape
        if padded[:axes] != op.result.shape[:axes]:
            return None
    return Rowwise(rows, streamed) if streamed else None


def _elementwise(op: Op, rows: int) -> Rowwise | None:
    dtypes = [value.dtype for value in (*op.operands, op.result)]
    return _broadcast(op, rows) if supports(op.primitive, dtypes) else None


def _reshape(op: Op, rows: int) -> Rowwise | None:
    return Rowwise(rows, op.operands) if row_axes(op.result, rows) else None


def _rearrangement(op: Op, rows: int) -> Rowwise | None:
    axes = row_axes(op.operands[0], rows)
    fit = Rowwise(rows, pieces_of(op))
    if not (0 < axes <= op.rows.axes and _is_narrow(op, fit)):
        return None
    try:
        rearranged(op, rows)
    except IndexError:
        return None  # it fails when it is run, if it ever is
    return fit


def _reduction(op: Op, rows: int) -> Rowwise | None:
    (x,) = op.operands
    reduced = [axis in op.attrs["axes"] for axis in range(row_axes(x, rows)) if x.shape[axis] != 1]
    if not reduced or not x.is_float:
        return None
    if not any(reduced):
        return Rowwise(rows, [x])
    return Rowwise(rows, [x], is_total=True) if all(reduced) and op.primitive is prim.sum_ else None


def _matmul(op: Op, rows: int) -> Rowwise | None:
    a, b = op.operands
    if a.ndim > 2:
        is_short = prim.summed_size(a.static_shape, op.attrs) <= _LONGEST_SUM
        is_small = is_short and work(op, rows) <= _MOST_TERMS
        return Rowwise(rows, [a, b]) if a.is_float and is_small else None
    is_total = op.attrs["transpose_a"]
    weight = op.result if is_total else b
    if not weight.type.is_concrete:
        return None
    if not a.is_float or (is_total and op.attrs["transpose_b"]):
        return None
    if weight.static_size * a.dtype.itemsize > _LARGEST_WEIGHT:
        return None
    if not likely_at_least(rows, max(*weight.static_shape, FEWEST_ROWS)):
        return None  # it is better off with its vectors along the features
    return Rowwise(rows, [a, b] if is_total else [a], is_total)


def _factorisation(op: Op, rows: int) -> Rowwise | None:
    return Rowwise(rows, op.operands) if fits_lanes(op) else None


def _take(op: Op, rows: int) -> Rowwise | None:
    table, index = op.operands
    if is_gather(op):
        return Rowwise(rows, [index]) if table is not index else None
    return None if index.constant is None else _rearrangement(op, rows)


def _scatter_add(op: Op, rows: int) -> Rowwise | None:
    if op.attrs["axis"] != 0 or not op.result.is_float:
        return None
    is_dense = likely_at_least(rows * _TARGETS_PER_ROW, op.attrs["sizes"][0])
    return Rowwise(rows, op.operands, is_total=True) if is_dense else None


_RULES: dict[Primitive, Callable[[Op, int], Rowwise | None]] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(REARRANGEMENTS, _rearrangement),
    **dict.fromkeys(ROUTINES, _factorisation),
    prim.broadcast: _broadcast,
    prim.reshape: _reshape,
    prim.matmul: _matmul,
    prim.take: _take,
    prim.scatter_add: _scatter_add,
}
