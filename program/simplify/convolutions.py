"""Computes the input gradient of a convolution with a stride of 1 as another convolution.

That goes through an image in bands that fit the cache, where `conv_input` must take whole planes.
"""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.sizes import is_concrete, likely_at_least

_FEWEST_PIXELS = 512  # in a plane; with fewer, turning the kernel round costs more than it saves
_ENOUGH_CHANNELS = 8  # to fill the rows of a register block


@rewrite(prim.conv_input, erases=True)
def convolve_with_flipped_kernel(op: Op) -> Value | None:
    y, w = op.operands[:2]
    if not op.is_static or op.attrs["stride"] != (1, 1) or not is_concrete(w.shape):
        return None
    groups, (outputs, channels, *kernel) = op.attrs["groups"], w.static_shape
    filters, (_, _, height, width) = outputs // groups, y.static_shape
    reach = [(taps - 1) * dilation for taps, dilation in zip(kernel, op.attrs["dilation"])]
    padding = tuple(reach[side // 2] - given for side, given in enumerate(op.attrs["padding"]))
    is_large = likely_at_least(height * width, _FEWEST_PIXELS)
    if min(padding) < 0 or channels < min(filters, _ENOUGH_CHANNELS) or not is_large:
        return None
    taps = kernel[0] * kernel[1]
    grouped = prim.reshape(w, sizes=(groups, filters, channels, taps))
    flipped = prim.slice_(grouped, axis=3, step=-1, sizes=(taps - 1, taps))
    swapped = prim.transpose(flipped, perm=(0, 2, 1, 3))
    turned = prim.reshape(swapped, sizes=(groups * channels, filters, *kernel))
    settings = {"stride": (1, 1), "dilation": op.attrs["dilation"], "groups": groups}
    return prim.conv(y, turned, padding=padding, **settings)
