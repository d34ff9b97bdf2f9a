"""ONNX rules for convolution and its two transposes."""

from collections.abc import Sequence
from typing import Any

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Size, Wire
from dy2stat.program.onnx.lowering import FLOAT32_ONLY, lowers

Ints = tuple[int, ...]


@lowers(prim.conv, FLOAT32_ONLY)
def _conv(
    _: Graph, x: Wire, w: Wire, *, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Wire:
    pads = [*padding[::2], *padding[1::2]]
    return x.to("Conv", w, strides=stride, pads=pads, dilations=dilation, group=groups)


@lowers(prim.conv_input, FLOAT32_ONLY)
def _conv_input(_: Graph, y: Wire, w: Wire, *, sizes: Sequence[Size], **settings: Any) -> Wire:
    stride, padding, dilation, groups = prim.ConvGeometry(**settings)
    padded = y.to("ConvTranspose", w, strides=stride, dilations=dilation, group=groups)
    # The last rows and columns of the image may lie beyond the last stride.
    padded = padded.to("Pad", [*[0] * 6, *stride], padded.like(0))
    starts = padding[::2]
    return padded.to("Slice", starts, [at + n for at, n in zip(starts, sizes[2:])], [2, 3])


@lowers(prim.conv_weight, FLOAT32_ONLY)
def _conv_weight(graph: Graph, x: Wire, y: Wire, *, sizes: Sequence[Size], **settings: Any) -> Wire:
    """A convolution of the image with the output, in which batch and channels trade places."""
    stride, padding, dilation, groups = prim.ConvGeometry(**settings)
    batch, _, *plane = x.sizes()
    images = x.reshape([batch, groups, sizes[1], *plane]).to("Transpose", perm=[2, 1, 0, 3, 4])
    images = images.reshape([sizes[1], groups * batch, *plane])
    kernels = y.to("Transpose", perm=[1, 0, 2, 3])
    taps = _conv(
        graph, images, kernels, stride=dilation, padding=padding, dilation=stride, groups=groups
    )
    return taps.to("Transpose", perm=[1, 0, 2, 3]).to("Slice", [0, 0], sizes[2:], [2, 3])
