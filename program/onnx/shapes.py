"""ONNX rules for the primitives that make, rearrange or repeat elements."""

import math
from collections.abc import Sequence

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Size, Wire
from dy2stat.program.onnx.lowering import AS_IS, lowers
from dy2stat.program.types import DType, replace_axis

_UINT64 = np.dtype("uint64")

lowers(prim.constant)(lambda graph, value: graph.constant(value))
lowers(prim.dim, AS_IS)(lambda graph, x, axis: graph.lift(x.size(axis)))
lowers(prim.iota)(lambda graph, sizes: graph.arange(*sizes))
lowers(prim.reshape, AS_IS)(lambda _, x, sizes: x.reshape(sizes))
lowers(prim.broadcast, AS_IS)(lambda _, x, sizes: x.to("Expand", sizes))
lowers(prim.transpose, AS_IS)(lambda _, x, perm: x.to("Transpose", perm=perm) if perm else x)
lowers(prim.concat, AS_IS)(lambda graph, *pieces, axis: graph.node("Concat", *pieces, axis=axis))


def window(graph: Graph, start: Size, length: Size, step: int) -> Wire:
    return graph.arange(length) * step + start


@lowers(prim.slice_, AS_IS)
def slice_axis(graph: Graph, x: Wire, *, axis: int, step: int, sizes: Sequence[Size]) -> Wire:
    start, length = sizes
    if step < 0:  # Slice would take an end of -1 for the last item
        return x.to("Gather", window(graph, start, length, step), axis=axis)
    return x.to("Slice", [start], [start + length * step], [axis], [step])


def pad_axis(x: Wire, rank: int, axis: int, before: Size, after: Size, fill: int = 0) -> Wire:
    """Every axis is listed, since onnxruntime ignores `axes` when it moves a transpose past."""
    pads = [size if at == axis else 0 for size in (before, after) for at in range(rank)]
    return x.to("Pad", pads, x.like(fill))


@lowers(prim.unslice)
def _unslice(graph: Graph, x: Wire, *, axis: int, step: int, sizes: Sequence[Size]) -> Wire:
    start, total = sizes
    length = x.size(axis)
    if step == 1 and not isinstance(length, Wire) and length > 0:
        return pad_axis(x, x.ndim, axis, start, total - start - length)
    zeros = graph.zeros(replace_axis(tuple(x.sizes()), axis, total), x.dtype)
    return scatter(zeros, window(graph, start, length, step), x, axis)


def scatter(base: Wire, index: Wire, updates: Wire, axis: int, reduction: str = "none") -> Wire:
    """Write the items of `updates` along `axis` at a vector of positions."""
    # Unlike ScatterND, onnxruntime runs this on one thread, so repeated positions add up safely.
    places = index.to("Reshape", replace_axis((1,) * updates.ndim, axis, -1))
    places = places.to("Expand", updates.dims())
    return base.to("ScatterElements", places, updates, axis=axis, reduction=reduction)


@lowers(prim.random)
def _random(graph: Graph, key: Wire, *, sizes: Sequence[Size], dtype: DType) -> Wire:
    def shift(bits: Wire, count: int) -> Wire:
        return bits.to("BitShift", bits.like(count), direction="RIGHT")

    def mix(bits: Wire) -> Wire:
        for count, factor in prim.RANDOM_ROUNDS:
            bits = bits.to("BitwiseXor", shift(bits, count)) * factor
        return bits

    steps = (graph.arange(math.prod(sizes)) + 1).cast(_UINT64) * prim.RANDOM_STRIDE
    bits = mix(mix(key.cast(_UINT64)) + steps)
    digits = np.finfo(dtype).nmant + 1
    fractions: Wire = shift(bits, 64 - digits).cast(dtype) * 2.0**-digits
    return fractions.reshape(sizes)
