"""Reading images and volumes at places that a grid gives."""

import functools
import itertools
import operator
from typing import NamedTuple

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, as_float, as_shape, check_ndim, invalid, shown
from dy2stat._ops.extents import Size, greatest, product
from dy2stat._ops.rearranging import positions, reshaped, stretched, with_axis
from dy2stat.nn.functional._arguments import (
    check_shape,
    from_channels_first,
    one_of,
    to_channels_first,
)
from dy2stat.nn.functional._resampling import neighbour_weights
from dy2stat.program import primitives as prim
from dy2stat.program.types import INT64


def affine_grid(
    theta: Tensor, out_shape: ShapeLike, align_corners: bool = True, name: str | None = None
) -> Tensor:
    """The grid for `grid_sample` that maps each place p of the output to `theta @ [*p, 1]`.

    `theta` is [batch, 2, 3] for an `out_shape` [batch, channels, height, width], and [batch, 3, 4]
    for that of a volume.
    """
    theta, shape = as_float(theta), as_shape(out_shape)
    if len(shape) not in (4, 5):
        raise invalid(f"out_shape needs 4 or 5 sizes, not {shown(shape)}")
    rank = len(shape) - 2
    check_shape("theta", theta, [shape[0], rank, rank + 1])
    columns = [reshaped(theta[:, :, k], (shape[0], *[1] * rank, rank)) for k in range(rank + 1)]
    grid = columns.pop()
    for k, (column, size) in enumerate(zip(columns, reversed(shape))):
        steps = convert(positions(size, trailing=k + 1), theta.dtype)
        places = 2 * steps / greatest(size - 1, 1) if align_corners else (2 * steps + 1) / size
        grid = grid + (places - 1) * column
    return stretched(grid, (shape[0], *shape[2:], rank))


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Read [batch, channels, height, width] at the places (x, y) in a grid [batch, h, w, 2].

    A volume takes places (x, y, z) in [batch, d, h, w, 3]. -1 and 1 are the centres of the end
    cells, or without `align_corners` their outer edges. `mode` is "bilinear", "nearest" or
    "bicubic". Outside lie "zeros", the "border" or a "reflection".
    """
    one_of("mode", mode, "bilinear", "nearest", "bicubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    x, grid = promote(x, grid, floating=True)
    check_ndim(x, 4, 5)
    batch, channels, *plane = sizes(x)
    check_shape("grid", grid, [batch, *[None] * len(plane), len(plane)])
    axes = [_Axis(size, padding_mode, align_corners) for size in plane]
    taps = [axis.taps(grid[..., -1 - k], mode) for k, axis in enumerate(axes)]
    cells = reshaped(from_channels_first(x, "NHWC"), (product([batch, *plane]), channels))
    terms = []
    for corner in itertools.product(*taps):
        index = positions(batch, trailing=len(plane))
        for tap, size in zip(corner, plane):
            index = index * size + tap.cell
        values = apply(prim.take, cells, index, axis=0)
        if padding_mode == "zeros":
            inside = functools.reduce(operator.and_, [tap.is_inside for tap in corner])
            values = apply(prim.where, with_axis(inside, -1), values, 0)
        terms.append(
            values * with_axis(functools.reduce(operator.mul, [t.weight for t in corner]), -1)
        )
    return to_channels_first(functools.reduce(operator.add, terms), "NHWC")


class _Tap(NamedTuple):
    """One of the cells along an axis that each place reads."""

    cell: Tensor
    is_inside: Tensor
    weight: Tensor


class _Axis(NamedTuple):
    size: Size
    padding_mode: str
    align_corners: bool

    def taps(self, coordinates: Tensor, mode: str) -> list[_Tap]:
        if self.align_corners:
            places = (coordinates + 1) * ((self.size - 1) / 2)
        else:
            places = (coordinates + 1) * (self.size / 2) - 0.5
        if mode != "bicubic":  # which pads each cell that it reads instead
            places = self._padded(places)
        if self.padding_mode != "reflection":  # Far outside, a place may not fit an int.
            places = _clamped(places, -3, self.size + 2)
        if mode == "nearest":
            # A weight of 1, through which the grid gets a gradient of zeros.
            return [self._tap(nearest := prim.round_(places), 1 + 0 * nearest)]
        below = ops.floor(places)
        cell = self._padded if mode == "bicubic" else lambda x: x
        weights = neighbour_weights(places - prim.detach(below), mode)
        return [self._tap(cell(below + offset), weight) for offset, weight in weights.items()]

    def _tap(self, cell: Tensor, weight: Tensor) -> _Tap:
        index = ops.clip(convert(cell, INT64), 0, self.size - 1)
        return _Tap(index, (cell >= 0) & (cell < self.size), weight)

    def _padded(self, places: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return places
        if self.padding_mode == "reflection":
            low, span = (
                (0.0, greatest(self.size - 1, 1)) if self.align_corners else (-0.5, self.size)
            )
            places = low + span - abs((places - low) % (2 * span) - span)
        return _clamped(places, 0, self.size - 1)


def _clamped(places: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """`places` within the bounds, with a slope of 0 at them, and NaN kept."""
    low, high = (convert(bound, places.dtype) for bound in (low, high))
    return apply(prim.where, places <= low, low, apply(prim.where, places >= high, high, places))
