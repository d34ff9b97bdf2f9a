"""The layout of a value that only passes from one tiled stage to others."""

from typing import NamedTuple

from dy2stat.program.types import Array


class Packing(NamedTuple):
    """Each whole tile of `height` rows lies feature by feature. The last few rows are row-major.

    A stage can then read and write such a tile where it lies, and no padding is needed.
    """

    height: int
    width: int

    def pack(self, array: Array) -> Array:
        return _transpose_tiles(array, self.height, self.width)

    def unpack(self, array: Array) -> Array:
        return _transpose_tiles(array, self.width, self.height)


def _transpose_tiles(array: Array, down: int, across: int) -> Array:
    result = array.copy()
    tiles = result.reshape(-1)[: array.size - array.size % (down * across)]
    tiles[:] = tiles.reshape(-1, down, across).swapaxes(1, 2).flatten()
    return result
