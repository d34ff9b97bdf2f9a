"""Two-dimensional convolution and its two transposes, which are each other's derivatives.

Images are [batch, channels, height, width], and kernels [out, in / groups, height, width].
`stride` and `dilation` are (height, width) pairs; `padding` is (top, bottom, left, right).
"""

from collections.abc import Iterator
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from dy2stat.program.primitive import Attrs, Operand, Primitive, Rows, sample
from dy2stat.program.primitives.checks import FLOATS, check_sizes, common_dtype
from dy2stat.program.primitives.shapes import shape_of
from dy2stat.program.types import Array, Shape, TensorType, format_shape, may_equal

Ints = tuple[int, ...]


class ConvGeometry(NamedTuple):
    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int

    def output_shape(self, image: Shape, kernel: Shape) -> Shape:
        if (
            (len(self.stride), len(self.padding), len(self.dilation)) != (2, 4, 2)
            or min(*self.stride, *self.dilation, self.groups) < 1
            or min(self.padding) < 0
        ):
            raise ValueError(f"invalid settings: {self._asdict()}")
        misfit = ValueError(
            f"input {format_shape(image)} does not fit kernel {format_shape(kernel)} "
            f"with groups={self.groups}, padding={list(self.padding)}"
        )
        if len(image) != 4 or len(kernel) != 4 or 0 in kernel[2:]:
            raise misfit
        channels = None if kernel[1] is None else kernel[1] * self.groups
        if not may_equal(image[1:2], (channels,)) or (kernel[0] or 0) % self.groups:
            raise misfit
        plane = [self._extent(axis, image[2 + axis], kernel[2 + axis]) for axis in (0, 1)]
        if any(size is not None and size < 1 for size in plane):
            raise misfit
        return (image[0], kernel[0], *plane)

    def _extent(self, axis: int, size: int | None, taps: int | None) -> int | None:
        if size is None or taps is None:
            return None
        padded = size + self.padding[2 * axis] + self.padding[2 * axis + 1]
        return (padded - self.dilation[axis] * (taps - 1) - 1) // self.stride[axis] + 1

    def check_output(self, image: Shape, kernel: Shape, output: Shape) -> None:
        if not may_equal(self.output_shape(image, kernel), output):
            shapes = [format_shape(shape) for shape in (image, kernel, output)]
            raise ValueError("input {} and kernel {} do not give an output {}".format(*shapes))

    def taps(
        self, kernel: Ints, output: Ints
    ) -> Iterator[tuple[int, int, tuple[EllipsisType | slice, ...]]]:
        """Each position in the kernel, with the part of the padded image that it meets."""
        for i, j in np.ndindex(kernel):
            starts = (i * self.dilation[0], j * self.dilation[1])
            spans = zip(starts, self.stride, output)
            yield i, j, (..., *[slice(at, at + step * n, step) for at, step, n in spans])

    def patches(self, image: Array, kernel: Ints, output: Ints) -> Array:
        """What each output pixel sees, as [batch, groups, channels * taps, pixels]."""
        padded = np.pad(image, [(0, 0), (0, 0), self.padding[:2], self.padding[2:]])
        patches = np.empty((*image.shape[:2], *kernel, *output), image.dtype)
        for i, j, window in self.taps(kernel, output):
            patches[:, :, i, j] = padded[window]
        depth = image.shape[1] // self.groups * kernel[0] * kernel[1]
        return patches.reshape(len(image), self.groups, depth, output[0] * output[1])

    def by_group(self, x: Array, axis: int) -> Array:
        """Split `axis` into groups, and merge the axes after it."""
        rest = int(np.prod(x.shape[axis + 1 :]))
        return x.reshape(*x.shape[:axis], self.groups, x.shape[axis] // self.groups, rest)


def _conv_type(
    x: TensorType, w: TensorType, *, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> TensorType:
    shape = ConvGeometry(stride, padding, dilation, groups).output_shape(x.shape, w.shape)
    return TensorType(common_dtype(x, w, kinds=FLOATS), shape)


def _conv(x: Array, w: Array, **settings: Any) -> Array:
    geometry = ConvGeometry(**settings)
    shape: Any = geometry.output_shape(x.shape, w.shape)
    result: Array = geometry.by_group(w, 0) @ geometry.patches(x, w.shape[2:], shape[2:])
    return result.reshape(shape)


def _conv_input_type(
    y: TensorType,
    w: TensorType,
    *,
    sizes: Shape,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
) -> TensorType:
    check_sizes(sizes, 4)
    ConvGeometry(stride, padding, dilation, groups).check_output(sizes, w.shape, y.shape)
    return TensorType(common_dtype(y, w, kinds=FLOATS), sizes)


def _conv_input(y: Array, w: Array, *, sizes: Ints, **settings: Any) -> Array:
    geometry = ConvGeometry(**settings)
    geometry.check_output(sizes, w.shape, y.shape)
    batch, channels, height, width = sizes
    top, bottom, left, right = geometry.padding
    patches = geometry.by_group(w, 0).swapaxes(-1, -2) @ geometry.by_group(y, 1)
    patches = patches.reshape(batch, channels, *w.shape[2:], *y.shape[2:])
    padded = np.zeros((batch, channels, top + height + bottom, left + width + right), y.dtype)
    for i, j, window in geometry.taps(w.shape[2:], y.shape[2:]):
        padded[window] += patches[:, :, i, j]
    return padded[:, :, top : top + height, left : left + width]


def _conv_weight_type(
    x: TensorType,
    y: TensorType,
    *,
    sizes: Shape,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
) -> TensorType:
    check_sizes(sizes, 4)
    ConvGeometry(stride, padding, dilation, groups).check_output(x.shape, sizes, y.shape)
    return TensorType(common_dtype(x, y, kinds=FLOATS), sizes)


def _conv_weight(x: Array, y: Array, *, sizes: Ints, **settings: Any) -> Array:
    geometry = ConvGeometry(**settings)
    geometry.check_output(x.shape, sizes, y.shape)
    result: Array = geometry.by_group(y, 1) @ geometry.patches(x, sizes[2:], y.shape[2:]).swapaxes(
        -1, -2
    )
    return result.sum(0).reshape(sizes)


def _to_input(y: Operand, w: Operand, like: Operand, attrs: Attrs) -> Operand:
    return conv_input(y, w, **attrs | {"sizes": shape_of(like)})


def _to_weight(x: Operand, y: Operand, like: Operand, attrs: Attrs) -> Operand:
    return conv_weight(x, y, **attrs | {"sizes": shape_of(like)})


_PLAIN: Attrs = {"stride": (1, 1), "padding": (0, 0, 0, 0), "dilation": (1, 1), "groups": 1}
_FANCY: Attrs = {"stride": (2, 1), "padding": (1, 0, 1, 2), "dilation": (1, 2), "groups": 2}

conv = Primitive(
    "conv",
    _conv_type,
    _conv,
    vjp=[
        lambda grad, _, x_type, w, **attrs: _to_input(grad, w, x_type, attrs),
        lambda grad, _, x, w_type, **attrs: _to_weight(x, grad, w_type, attrs),
    ],
    linear=[0, 1],
    rows=lambda *_, **__: Rows(1),
    samples=[
        sample((2, 2, 4, 3), (3, 2, 2, 2), **_PLAIN),
        sample((1, 4, 4, 3), (2, 2, 2, 2), **_FANCY),
    ],
)

# sizes = the image's shape.
conv_input = Primitive(
    "conv_input",
    _conv_input_type,
    _conv_input,
    vjp=[
        lambda grad, _, _y, w, sizes, **settings: conv(grad, w, **settings),
        lambda grad, _, y, w_type, **attrs: _to_weight(grad, y, w_type, attrs),
    ],
    linear=[0, 1],
    rows=lambda *_, **__: Rows(1),
    samples=[sample((1, 2, 2, 4), (2, 2, 2, 2), sizes=(1, 4, 4, 3), **_FANCY)],
)

# sizes = the kernel's shape.
conv_weight = Primitive(
    "conv_weight",
    _conv_weight_type,
    _conv_weight,
    vjp=[
        lambda grad, _, x_type, y, **attrs: _to_input(y, grad, x_type, attrs),
        lambda grad, _, x, _y, sizes, **settings: conv(x, grad, **settings),
    ],
    linear=[0, 1],
    samples=[sample((1, 4, 4, 3), (1, 2, 2, 4), sizes=(2, 2, 2, 2), **_FANCY)],
)
