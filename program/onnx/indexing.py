"""ONNX rules for the primitives that read or write at run-time positions."""

import math
from collections.abc import Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Size, Wire
from dy2stat.program.onnx.lowering import AS_IS, lowers
from dy2stat.program.onnx.shapes import scatter
from dy2stat.program.types import INT64

lowers(prim.take, AS_IS)(lambda _, x, index, axis: x.to("Gather", index, axis=axis))
lowers(prim.nonzero, AS_IS)(lambda _, mask: mask.to("NonZero", dtype=INT64).to("Squeeze", [0]))


@lowers(prim.wrap_index)
def _wrap_index(graph: Graph, index: Wire, *, sizes: Sequence[Size]) -> Wire:
    return graph.arange(sizes[0]).to("Gather", index)


@lowers(prim.scatter_add)
def _scatter_add(
    graph: Graph, updates: Wire, index: Wire, *, axis: int, sizes: Sequence[Size]
) -> Wire:
    shape, end = updates.sizes(), axis + index.ndim
    before, after = shape[:axis], shape[end:]
    flat = updates.reshape([*before, math.prod(shape[axis:end]), *after])
    zeros = graph.zeros([*before, *sizes, *after], updates.dtype)
    return scatter(zeros, index, flat.shaped((None,) * (len(before + after) + 1)), axis, "add")


@lowers(prim.put, AS_IS)
def _put(graph: Graph, x: Wire, index: Wire, updates: Wire, *, axis: int) -> Wire:
    if index.ndim == 0:
        return scatter(x, index, updates.to("Unsqueeze", [axis]).shaped(x.shape), axis)
    # ONNX leaves open which of repeated positions stays, so all of them write the last update.
    turns = graph.arange(index.size(0))
    last = graph.zeros([x.size(axis)], INT64).to("ScatterElements", index, turns, reduction="max")
    winners = updates.to("Gather", last.to("Gather", index), axis=axis)
    return scatter(x, index, winners.shaped(updates.shape), axis)


@lowers(prim.argsort)
def _argsort(graph: Graph, x: Wire, *, axis: int) -> Wire:
    def stable_order(keys: Wire) -> Wire:
        results = [keys.fresh(), graph.wire(INT64)]
        graph.append("TopK", [keys, [x.size(axis)]], results, axis=axis, largest=0)
        return results[1]

    if x.dtype.kind != "f":
        return stable_order(x)
    # TopK has no place for NaN: sort it as infinity, then move it behind the rest.
    is_nan = x.is_nan()
    order = stable_order(is_nan.where(math.inf, x))
    last = stable_order(is_nan.cast(INT64).to("GatherElements", order, axis=axis))
    return order.to("GatherElements", last, axis=axis)
