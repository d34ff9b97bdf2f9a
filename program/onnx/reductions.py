"""ONNX rules for the primitives that combine elements: reductions, scans and matmul."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.elementwise import maximum
from dy2stat.program.onnx.graph import Graph, Size, Wire
from dy2stat.program.onnx.lowering import lowers
from dy2stat.program.onnx.shapes import pad_axis
from dy2stat.program.onnx.subgraphs import repeat
from dy2stat.program.types import INT64, replace_axis

Axes = tuple[int, ...]


def _reduce(kind: str, x: Wire, axes: Axes | Wire, keep: bool = False) -> Wire:
    if isinstance(axes, tuple) and not axes:
        return x
    return x.to(kind, axes, keepdims=int(keep), noop_with_empty_axes=1)


def _scan(x: Wire, axis: int, combine: Callable[[Wire, Wire], Wire]) -> Wire:
    """The running results along an axis, by a loop in which each trip reaches twice as far back."""
    graph, length = x.graph, x.graph.lift(x.size(axis))
    places = graph.arange(length)

    def double_reach(_: Wire, carries: list[Wire]) -> list[Wire]:
        reach, totals = carries
        is_complete = (places < reach).to("Reshape", replace_axis((1,) * x.ndim, axis, -1))
        earlier = totals.to("Gather", places - reach, axis=axis)
        return [2 * reach < length, 2 * reach, is_complete.where(totals, combine(earlier, totals))]

    return repeat(graph, length, length > 1, [graph.lift(np.int64(1)), x], double_reach)[1]


def _total(kind: str, start: int, scan: Callable[[Wire, int], Wire]) -> Callable[..., Wire]:
    """onnxruntime reduces integers in float64, which rounds above 2**53. A scan is exact."""

    def rule(_: Graph, x: Wire, *, axes: Axes) -> Wire:
        if x.dtype.kind == "f":
            return _reduce(kind, x, axes)
        for axis in sorted(axes, reverse=True):
            padded = pad_axis(x, x.ndim, axis, 1, 0, start).shaped((None,) * x.ndim)
            x = scan(padded, axis).to("Gather", -1, axis=axis).shaped(padded.shape[1:])
        return x

    return rule


lowers(prim.sum_)(_total("ReduceSum", 0, lambda x, axis: x.to("CumSum", axis)))
lowers(prim.prod)(_total("ReduceProd", 1, lambda x, axis: _scan(x, axis, operator.mul)))
lowers(prim.cumsum)(lambda _, x, axis: x.to("CumSum", axis))
lowers(prim.cummax)(lambda graph, x, axis: _scan(x, axis, partial(maximum, graph)))


@lowers(prim.sum_to)
def _sum_to(graph: Graph, x: Wire, *, sizes: Sequence[Size]) -> Wire:
    added = x.ndim - len(sizes)
    padded = [1] * added + list(sizes)
    known = tuple(i for i, size in enumerate(padded) if not isinstance(size, Wire) and size == 1)
    total = _reduce("ReduceSum", x, known, keep=True)
    if any(isinstance(size, Wire) for size in sizes):  # any of those may turn out to be 1
        is_stretched = ~total.dims().equals(graph.lift(padded))
        axes = is_stretched.to("NonZero", dtype=INT64).to("Squeeze", [0])
        total = _reduce("ReduceSum", total, axes, keep=True)
    return total.reshape(sizes)


def _nan_or_zero(x: Wire, axes: Axes) -> Wire:
    """NaN for each group that holds one. ONNX does not say that a maximum keeps it."""
    return _reduce("ReduceSum", x.is_nan().where(x, 0), axes)


def _extremum(kind: str) -> Callable[..., Wire]:
    def rule(_: Graph, x: Wire, *, axes: Axes) -> Wire:
        result = _reduce(kind, x, axes)
        return result + _nan_or_zero(x, axes) if x.dtype.kind == "f" else result

    return rule


def _position(kind: str) -> Callable[..., Wire]:
    def rule(_: Graph, x: Wire, *, axis: int) -> Wire:
        position = x.to(kind, axis=axis, keepdims=0, dtype=INT64)
        if x.dtype.kind != "f":
            return position
        first_nan = x.is_nan().cast(x.dtype).to("ArgMax", axis=axis, keepdims=0, dtype=INT64)
        return _nan_or_zero(x, (axis,)).is_nan().where(first_nan, position)

    return rule


lowers(prim.max_)(_extremum("ReduceMax"))
lowers(prim.min_)(_extremum("ReduceMin"))
lowers(prim.argmax)(_position("ArgMax"))
lowers(prim.argmin)(_position("ArgMin"))


@lowers(prim.recurrence)
def _recurrence(graph: Graph, factor: Wire, term: Wire, *, axis: int) -> Wire:
    length = graph.lift(term.size(axis))

    def double_reach(_: Wire, carries: list[Wire]) -> list[Wire]:
        reach, factors, totals = carries

        def earlier(x: Wire) -> Wire:
            return pad_axis(x, term.ndim, axis, reach, 0).to("Slice", [0], [length], [axis])

        before = earlier(totals)
        totals = totals + before.equals(0).where(before, factors * before)
        following = [2 * reach, factors * earlier(factors), totals]
        return [following[0] < length, *following]

    carries = [graph.lift(np.int64(1)), factor, term]
    return repeat(graph, length, length > 1, carries, double_reach)[2]


@lowers(prim.matmul)
def _matmul(_: Graph, a: Wire, b: Wire, *, transpose_a: bool, transpose_b: bool) -> Wire:
    perm = [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2]
    left = a.to("Transpose", perm=perm) if transpose_a else a
    return left.to("MatMul", b.to("Transpose", perm=perm) if transpose_b else b)
