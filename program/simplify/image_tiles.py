"""Runs a convolution over an axis of free size as one over a batch of tiles of fixed size."""

from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.primitive import Attrs
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.sizes import Dim, greatest, is_concrete
from dy2stat.program.types import replace_axis

_TILE_OUTPUTS = {2: 8, 3: 16}  # by axis
_LONE_TILE_OUTPUTS = 64  # along a signal with one axis


class _Tiling(NamedTuple):
    """Along `axis`, each of the `tiles` reads `window` pixels, `hop` past the last one's."""

    axis: int
    tiles: int
    outputs: int
    window: int
    hop: int
    before: int  # padding
    padded: int

    def _pixels(self) -> Value:
        starts = prim.reshape(prim.iota(sizes=(self.tiles,)) * self.hop, sizes=(self.tiles, 1))
        return starts + prim.iota(sizes=(self.window,))

    def _into_batch(self, x: Value) -> Value:
        """From [batch, channels, ..., count, tile, ...] to [batch * count, channels, ...]."""
        others = [axis for axis in range(1, x.ndim) if axis != self.axis]
        moved = prim.transpose(x, perm=(0, self.axis, *others))
        return prim.reshape(moved, sizes=(moved.shape[0] * self.tiles, *moved.shape[2:]))

    def _out_of_batch(self, x: Value, batch: int) -> Value:
        apart = prim.reshape(x, sizes=(batch, self.tiles, *x.shape[1:]))
        return prim.transpose(
            apart, perm=(0, *range(2, self.axis + 1), 1, *range(self.axis + 1, 5))
        )

    def cut_image(self, x: Value) -> Value:
        padded = prim.unslice(x, axis=self.axis, step=1, sizes=(self.before, self.padded))
        return self._into_batch(prim.take(padded, self._pixels(), axis=self.axis))

    def join_image(self, tiles: Value, shape: tuple[int, ...]) -> Value:
        apart = self._out_of_batch(tiles, shape[0])
        padded = prim.scatter_add(apart, self._pixels(), axis=self.axis, sizes=(self.padded,))
        return prim.slice_(padded, axis=self.axis, step=1, sizes=(self.before, shape[self.axis]))

    def cut_output(self, y: Value) -> Value:
        padded = prim.unslice(y, axis=self.axis, step=1, sizes=(0, self.tiles * self.outputs))
        sizes = replace_axis(y.shape, self.axis, self.tiles, self.outputs)
        return self._into_batch(prim.reshape(padded, sizes=sizes))

    def join_output(self, tiles: Value, shape: tuple[int, ...]) -> Value:
        sizes = replace_axis(shape, self.axis, self.tiles * self.outputs)
        padded = prim.reshape(self._out_of_batch(tiles, shape[0]), sizes=sizes)
        return prim.slice_(padded, axis=self.axis, step=1, sizes=(0, shape[self.axis]))

    def unpadded(self, attrs: Attrs) -> Attrs:
        padding = [0 if i // 2 == self.axis - 2 else n for i, n in enumerate(attrs["padding"])]
        return attrs | {"padding": tuple(padding)}


def _tiling(op: Op, image: Value, weight: Value, output: Value) -> _Tiling | None:
    axis = next((axis for axis in (2, 3) if isinstance(image.shape[axis], Dim)), None)
    if axis is None or not op.is_static or not is_concrete(weight.shape):
        return None
    outputs = _LONE_TILE_OUTPUTS if output.shape[5 - axis] == 1 else _TILE_OUTPUTS[axis]
    stride, dilation = (op.attrs[name][axis - 2] for name in ("stride", "dilation"))
    count = (output.static_shape[axis] + outputs - 1) // outputs
    window = (outputs - 1) * stride + (weight.static_shape[axis] - 1) * dilation + 1
    hop, before = outputs * stride, op.attrs["padding"][2 * (axis - 2)]
    padded = greatest((count - 1) * hop + window, before + image.static_shape[axis])
    return _Tiling(axis, count, outputs, window, hop, before, padded)


@rewrite(prim.conv)
def conv_of_tiles(op: Op) -> Value | None:
    image, weight = op.operands
    if not (tiling := _tiling(op, image, weight, op.result)):
        return None
    tiles = prim.conv(tiling.cut_image(image), weight, **tiling.unpadded(op.attrs))
    return tiling.join_output(tiles, op.result.static_shape)


@rewrite(prim.conv_input)
def conv_input_of_tiles(op: Op) -> Value | None:
    output, weight = op.operands[:2]
    if not (tiling := _tiling(op, op.result, weight, output)):
        return None
    cut, shape = tiling.cut_output(output), op.result.static_shape
    sizes = (cut.shape[0], *replace_axis(shape, tiling.axis, tiling.window)[1:])
    tiles = prim.conv_input(cut, weight, **tiling.unpadded(op.attrs) | {"sizes": sizes})
    return tiling.join_image(tiles, shape)


@rewrite(prim.conv_weight)
def conv_weight_of_tiles(op: Op) -> Value | None:
    image, output = op.operands[:2]
    if not (tiling := _tiling(op, image, op.result, output)):
        return None
    attrs = tiling.unpadded(op.attrs)
    return prim.conv_weight(tiling.cut_image(image), tiling.cut_output(output), **attrs)
