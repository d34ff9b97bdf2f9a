"""ONNX rules for what is left of complex numbers once they are split into parts."""

import math
from collections.abc import Sequence

from dy2stat.program import planar
from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Size, Wire
from dy2stat.program.onnx.lowering import AS_IS, lowers
from dy2stat.program.onnx.shapes import pad_axis
from dy2stat.program.types import real_dtype, replace_axis

# Only a weight can be complex here, and it is stored as its real view.
lowers(prim.as_real, AS_IS)(lambda graph, z: Wire(graph, z.name, real_dtype(z.dtype)))


@lowers(planar.fft)
def _fft(graph: Graph, *parts: Wire, axis: int, real: bool, sizes: Sequence[Size]) -> list[Wire]:
    """On [lines, points, parts], where the default axis of DFT is the same in every opset."""
    (n, count), x = sizes, parts[0]
    batch, length = replace_axis(x.sizes(), axis), x.size(axis)
    perm = (*replace_axis(range(x.ndim), axis), axis)
    lines = [p.to("Transpose", perm=perm).reshape([math.prod(batch), length, 1]) for p in parts]
    spectrum = pad_axis(graph.node("Concat", *lines, axis=2), 3, 1, 0, n - length).to("DFT")
    return [
        spectrum.to("Slice", [0, part], [count, part + 1], [1, 2])
        .reshape([*batch, count])
        .to("Transpose", perm=[*map(perm.index, range(x.ndim))])
        for part in range(1 if real else 2)
    ]
